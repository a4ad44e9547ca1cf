"""Decides which lines of a prompt count for coverage.

A statement counts on its first line, if the compiler gave it an instruction. It ran if Lua reported any
of its own lines, since Lua may put all of a statement's instructions on its later lines.
"""

from collections.abc import Iterator

from tree_sitter import Node

from promptlang.check.syntax import parse_block
from promptlang.document import Block, Include, Prompt
from promptlang.lua import Fault
from promptlang.lua.program import program_of
from promptlang.testing.bytecode import inner_lines

_HEADED = {"if_statement", "elseif_statement", "while_statement", "for_statement"}
_SILENT = {"do_statement", "label_statement", "empty_statement"}
_JUMPS = {"break_statement", "goto_statement"}
_COMPOUND = _HEADED | _SILENT | {"repeat_statement"}


def executable_lines(prompt: Prompt) -> dict[int, frozenset[int]]:
    """Map each position that counts to those whose events show that it ran."""
    blocks = [block for section in prompt.walk() for block in section.blocks]
    blocks += prompt.libraries
    active = _lines_with_instructions(prompt, blocks)
    found: dict[int, frozenset[int]] = {}
    for block in blocks:
        for parts in _statements(parse_block(prompt, block)):
            own = {block.line + row for token in _tokens(parts) for row in _rows(token)}
            if witnesses := own & active:
                found[min(own)] = found.get(min(own), frozenset()) | witnesses
    return found


def _lines_with_instructions(prompt: Prompt, blocks: list[Block]) -> set[int]:
    program = program_of(prompt)
    try:
        chunks = {(program.group(block)[1], _offset(block)) for block in blocks}
    except Fault:
        # The run will report it. Until then, every statement counts.
        return {block.line + row for block in blocks for row in range(prompt.code(block).count(b"\n") + 1)}
    return {offset + line for chunk, offset in chunks for line in inner_lines(chunk)}


def _offset(block: Block) -> int:
    return block.line - 1 if isinstance(block, Include) else 0


def _statements(root: Node) -> Iterator[list[Node]]:
    """Yield the nodes of each simple statement, and of the head of each branch and loop."""
    pending = [root]
    while pending:
        node = pending.pop()
        children = [child for child in node.named_children if child.type != "comment"]
        pending += children
        if node.type == "elseif_statement":
            yield _head(node)
        elif node.type in ("chunk", "block"):
            for before, statement in zip([None, *children], children, strict=False):
                if statement.type in _HEADED:
                    yield _head(statement)
                elif statement.type == "repeat_statement":
                    yield [part for part in statement.children if part.type != "repeat"]
                elif statement.type in _JUMPS:
                    if _is_never_bypassed(before, node):
                        yield [statement]
                elif statement.type not in _SILENT:
                    yield [statement]


def _head(statement: Node) -> list[Node]:
    parts = statement.children
    end = next((place for place, part in enumerate(parts) if part.type in ("then", "do")), len(parts))
    return parts[: end + 1]


def _is_never_bypassed(before: Node | None, block: Node) -> bool:
    """Whether no jump lands on a `break` or `goto`, given the statement before it in its block.

    Lua sends such a jump straight on to the final target, so the line could run with no event.
    """
    if before is not None:
        words = {token.type for token in _tokens([before])}
        return before.type == "function_call" or not (before.type in _COMPOUND or words & {"and", "or"})
    owner = block.parent
    if owner is None or owner.type not in _HEADED:
        return False
    words = {token.type for token in _tokens(_head(owner))}
    return "or" not in words and not words >= {"not", "and"}


def _tokens(nodes: list[Node]) -> Iterator[Node]:
    """Yield the leaves below the nodes, without comments or the statements nested in them."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node.type in ("block", "comment"):
            continue
        if children := node.children:
            pending += children
        else:
            yield node


def _rows(token: Node) -> range:
    return range(token.start_point[0], token.end_point[0] + 1)
