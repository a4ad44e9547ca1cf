"""Finds `models.infer(handle, ...)` and `models.loop(handle, ...)`, which are methods of the handle now."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import zip_longest
from typing import Literal

from tree_sitter import Node

from promptlang.check.findings import Edit, Finding
from promptlang.check.syntax import Chunk, Use, chunks, parts, text
from promptlang.document import Prompt, Section

_Kind = Literal["handle", "input"] | None
"""What an expression surely is. An input is a text or a message list, and so is not a table of options."""
_Bindings = dict[str, set[_Kind]]

_ROUNDS = ("models.infer", "models.loop")
_RESULTS: dict[str, _Kind] = {
    "models.get": "handle",
    "models.use": "handle",
    "models.default": "handle",
    "messages.new": "input",
}
_COMMA = re.compile(rb"\s*,[ \t]*")


def handle_findings(prompt: Prompt, is_own: Callable[[str, Chunk], bool]) -> Iterator[Finding]:
    """`is_own` says whether the prompt has redefined a global for a chunk."""
    by_section: defaultdict[Section | None, list[Chunk]] = defaultdict(list)
    for chunk in chunks(prompt):
        by_section[chunk.section].append(chunk)

    @cache
    def known(chunk: Chunk) -> dict[Node, _Kind]:
        kinds: dict[Node, _Kind] = {use.node: "input" for use in chunk.uses if use.name == "prose"}
        for use in chunk.uses:
            if use.call and not use.protected and use.name in _RESULTS and not is_own(use.name, chunk):
                kinds[use.call] = _RESULTS[use.name]
        return kinds

    @cache
    def bindings(section: Section | None) -> _Bindings:
        found: _Bindings = defaultdict(set)
        for chunk in by_section[section]:
            for name, value in _assignments(chunk.root):
                found[name].add(_kind(value, known(chunk)))
        return found

    def kind(node: Node, chunk: Chunk) -> _Kind:
        if node.type != "identifier" or node in known(chunk):
            return _kind(node, known(chunk))
        # A variable is known only if all that the section and the library ever bind to its name agree.
        kinds = bindings(chunk.section)[text(node)] | bindings(None)[text(node)]
        return next(iter(kinds)) if len(kinds) == 1 else None

    for chunk in chunks(prompt):
        for use in chunk.uses:
            if use.name in _ROUNDS and use.arguments and not is_own(use.name, chunk):
                first, *rest = (kind(argument, chunk) for argument in use.arguments[:2])
                if first == "handle" or (first is None and rest == ["input"]):
                    method = use.path[1]
                    yield Finding(
                        "handle-first",
                        "error",
                        *chunk.place(use.node),
                        f"`{use.name}` does not take a model handle first",
                        f"call the handle's own method: `handle:{method}(...)`",
                        _as_method(chunk, use) if first == "handle" else (),
                    )


def _kind(node: Node | None, known: dict[Node, _Kind]) -> _Kind:
    if node is None:
        return None
    is_joined = node.type == "binary_expression" and text(node.child_by_field_name("operator")) == ".."
    return "input" if node.type == "string" or is_joined else known.get(node)


def _assignments(root: Node) -> Iterator[tuple[str, Node | None]]:
    """Each name that is bound, with its value where the source gives one."""
    pending = [root]
    while pending:
        node = pending.pop()
        inner = parts(node)
        if node.type == "assignment_statement":
            names = inner[0].children_by_field_name("name")
            yield from ((text(name), value) for name, value in zip_longest(names, parts(inner[-1])) if name)
            inner = inner[1:]
        elif node.type in ("parameters", "variable_list", "for_numeric_clause", "function_declaration"):
            yield from ((text(name), None) for name in node.children_by_field_name("name"))
        pending += inner


def _as_method(chunk: Chunk, use: Use) -> tuple[Edit, ...]:
    """The handle's own text stays where it is, so edits inside it do not overlap these."""
    handle, method = use.arguments[0], use.path[1]
    if len(use.arguments) < 2 or use.node.type == "method_index_expression":
        return ()
    if use.protected:
        # A call would be made twice if it were repeated.
        return (chunk.replace(use.node, f"{text(handle)}.{method}"),) if handle.type == "identifier" else ()
    comma = _COMMA.match(chunk.source, handle.end_byte)
    if comma is None or b"\n" in comma[0] or b"--" in chunk.source[use.node.start_byte : handle.start_byte]:
        return ()
    line, column = chunk.end(handle)
    return (
        Edit(*chunk.place(use.node), *chunk.place(handle), ""),
        Edit(line, column, line, column + len(comma[0]), f":{method}("),
    )
