"""The syntax tree of a Lua fence, and the uses of globals in it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias
from weakref import WeakKeyDictionary

import tree_sitter_lua
from tree_sitter import Language, Node, Parser

from promptlang.check.findings import Edit
from promptlang.document import Block, Prompt, Section

_ESCAPE = re.compile(rb"\\(?:(\d{1,3})|x(..)|u\{(\w+)\}|z\s*|(.))", re.DOTALL)
_LETTERS = dict(zip([bytes([letter]) for letter in b"abfnrtv"], b"\a\b\f\n\r\t\v", strict=True))

# A node, then the same for its parent. `Node.parent` would search from the root each time.
_Trail: TypeAlias = "tuple[Node, _Trail] | None"


@dataclass(frozen=True, slots=True, eq=False)
class Use:
    """A global that is read, called or assigned, with the literal keys that follow it."""

    path: tuple[str, ...]
    """Such as `("tools", "add")`, for `tools.add`, `tools["add"]` and `_G.tools.add` alike."""
    node: Node
    """The expression that spells the whole path."""
    parent: Node
    assigned: bool
    call: Node | None
    """The call of it, be it direct or through `pcall` or `xpcall`."""
    arguments: tuple[Node, ...]
    """What that call passes to it."""
    function: str | None
    """The name of the outermost function around it: "" if that has none, and None outside any."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def protected(self) -> bool:
        """Whether it is called through `pcall` or `xpcall`."""
        return self.call is not None and self.call != self.parent


@dataclass(frozen=True, slots=True, eq=False)
class Chunk:
    """A parsed fence. `section` is None for a library, and nodes count bytes from `source`."""

    block: Block
    section: Section | None
    source: bytes
    root: Node
    uses: tuple[Use, ...]
    """In the order of evaluation. Comments, strings and names that a local shadows are not among them."""

    def place(self, node: Node) -> tuple[int, int]:
        """The position and the column, in characters from 1, at which a node starts."""
        return self._place(node.start_byte, *node.start_point)

    def end(self, node: Node) -> tuple[int, int]:
        """The place just after a node."""
        return self._place(node.end_byte, *node.end_point)

    def replace(self, node: Node, text: str) -> Edit:
        return Edit(*self.place(node), *self.end(node), text)

    def _place(self, offset: int, row: int, width: int) -> tuple[int, int]:
        return self.block.line + row, len(self.source[offset - width : offset].decode()) + 1


@cache
def _language() -> Language:
    return Language(tree_sitter_lua.language())


def parse_block(prompt: Prompt, block: Block) -> Node:
    """The root of a fence's tree. Its row 0 is file line `block.line`."""
    return Parser(_language()).parse(prompt.code(block)).root_node


_chunks: WeakKeyDictionary[Prompt, tuple[Chunk, ...]] = WeakKeyDictionary()


def chunks(prompt: Prompt) -> tuple[Chunk, ...]:
    """The included files, the shared library and every block in order, each parsed once for a prompt."""
    if prompt not in _chunks:
        fences: list[tuple[Block, Section | None]] = [(block, None) for block in prompt.libraries]
        fences += [(block, section) for section in prompt.walk() for block in section.blocks]
        parsed = []
        for block, section in fences:
            root = parse_block(prompt, block)
            parsed.append(Chunk(block, section, prompt.code(block), root, tuple(_uses(root))))
        _chunks[prompt] = tuple(parsed)
    return _chunks[prompt]


def text(node: Node | None) -> str:
    """The source of a node."""
    return (node.text or b"").decode(errors="replace") if node else ""


def parts(node: Node | None) -> list[Node]:
    """The named children of a node, without comments."""
    return [child for child in node.named_children if child.type != "comment"] if node else []


def literal(node: Node | None) -> str | None:
    """The value of a string literal, or None for any other expression."""
    while node and node.type == "parenthesized_expression":
        node = next(iter(parts(node)), None)
    if node is None or node.type != "string":
        return None
    content = text(node.child_by_field_name("content"))
    if text(node).startswith("["):
        return content.removeprefix("\n")
    return _ESCAPE.sub(_unescape, content.encode()).decode(errors="replace")


def _unescape(escape: re.Match[bytes]) -> bytes:
    decimal, hexadecimal, point, character = escape.groups()
    if decimal or hexadecimal:
        return bytes([int(decimal) if decimal else int(hexadecimal, 16)])
    if point:
        return chr(min(int(point, 16), 0x10FFFF)).encode(errors="replace")
    return bytes([_LETTERS[character]]) if character in _LETTERS else character or b""


def _uses(root: Node) -> Iterator[Use]:
    """Resolve every name. It keeps its own stack, as a long chain of `+` nests deeper than Python may."""
    is_local: defaultdict[str, list[bool]] = defaultdict(list)
    scopes: list[list[str]] = [[]]

    def shadowed(name: str) -> bool:
        return bool(is_local[name] and is_local[name][-1])

    if root.has_error:
        # Lua compiled it, so the grammar has a gap. What lies in the gap may use any global.
        yield Use(("_G",), root, root, False, None, (), None)
    pending: list[tuple[_Step, _Trail, str | None]] = [(root, None, None)]
    while pending:
        step, trail, function = pending.pop()
        if isinstance(step, tuple):
            name, local = step
            is_local[name].append(local)
            scopes[-1].append(name)
        elif isinstance(step, str):
            if step == "open":
                scopes.append([])
            else:
                for name in scopes.pop():
                    is_local[name].pop()
        elif step.type == "identifier":
            # Under a local `_ENV`, a free name is a field of that table.
            if trail and not shadowed(text(step)) and not shadowed("_ENV"):
                guards = [guard for guard in ("pcall", "xpcall") if not shadowed(guard)]
                yield _use(step, trail, function, guards)
        else:
            if function is None and step.type in ("function_declaration", "function_definition"):
                function = text(step.child_by_field_name("name"))
            trail = (step, trail)
            pending += [(inner, trail, function) for inner in reversed(_steps(step))]


# A node to visit, a scope's start or end, or a name to declare and whether it is a local.
_Step: TypeAlias = Node | Literal["open", "close"] | tuple[str, bool]


def _steps(node: Node) -> list[_Step]:
    def fields(*names: str) -> list[Node]:
        return [child for name in names for child in node.children_by_field_name(name)]

    def declare(owner: Node | None, local: bool = True) -> list[_Step]:
        return [(text(name), local) for name in owner.children_by_field_name("name")] if owner else []

    match node.type:
        case "block":
            return ["open", *parts(node), "close"]
        case "repeat_statement":
            return ["open", *parts(node.child_by_field_name("body")), *fields("condition"), "close"]
        case "for_statement":
            clause = fields("clause")[0]
            if clause.type == "for_generic_clause":
                names, *ranges = parts(clause)
            else:
                names, ranges = clause, parts(clause)[1:]
            return [*ranges, "open", *declare(names), *fields("body"), "close"]
        case "function_declaration" | "function_definition":
            keyword, named = node.children[0].type, fields("name")
            before = declare(node, keyword == "local") if keyword != "function" else []
            own: list[_Step] = [("self", True) for name in named if name.type == "method_index_expression"]
            parameters = declare(node.child_by_field_name("parameters"))
            return [*before, *named, "open", *own, *parameters, *fields("body"), "close"]
        case "variable_declaration" if parts(node):
            local, inner = node.children[0].type == "local", parts(node)[0]
            if inner.type != "assignment_statement":
                return declare(inner, local)
            names, *values = parts(inner)
            return [*values, *declare(names, local), *([] if local else [names])]
        case "assignment_statement":
            return [*reversed(parts(node))]
        case "dot_index_expression" | "method_index_expression":
            return [*fields("table")]
        case "field" if node.children[0].type != "[":
            return [*fields("value")]
        case "string" | "attribute" | "goto_statement" | "label_statement" | "ERROR":
            return []
    return [*parts(node)]


def _use(node: Node, trail: tuple[Node, _Trail], function: str | None, guards: list[str]) -> Use:
    path, (parent, above) = [text(node)], trail
    while above and parent.type.endswith("_index_expression") and parent.child_by_field_name("table") == node:
        key = parent.child_by_field_name("method" if parent.type.startswith("method") else "field")
        name = literal(key) if parent.type.startswith("bracket") else text(key)
        if name is None:
            break
        path.append(name)
        node, (parent, above) = parent, above
    while len(path) > 1 and path[0] in ("_G", "_ENV"):
        del path[0]
    call, arguments = None, []
    if parent.type == "function_call":
        call, arguments = parent, parts(parent.child_by_field_name("arguments"))
    elif parent.type == "arguments" and above:
        guard = text(above[0].child_by_field_name("name")) if _calls_a_name(above[0]) else None
        if guard in guards and parts(parent)[0] == node:
            call, arguments = above[0], parts(parent)[1 if guard == "pcall" else 2 :]
    assigned = parent.type in ("variable_list", "function_declaration")
    return Use(tuple(path), node, parent, assigned, call, tuple(arguments), function)


def _calls_a_name(call: Node) -> bool:
    callee = call.child_by_field_name("name")
    return callee is not None and callee.type == "identifier"
