"""Cuts the body at its headings, and each part into Lua fences and the prose between them."""

import re
from dataclasses import dataclass, field

from promptlang.document.body import Body
from promptlang.document.markdown import Element
from promptlang.document.text import shown
from promptlang.document.tree import Block

_BLOCK = "```lua"
_LIBRARY = "```lua shared"
_CLOSER = "```"
_COMMONMARK_CLOSER = re.compile(r" {0,3}`{3,}[ \t]*")


@dataclass(slots=True)
class Part:
    """A heading and the lines up to `end`. `prose` lists the line spans that no block has taken."""

    heading: Element
    end: int
    blocks: list[Block] = field(default_factory=list)
    library: Block | None = None
    prose: list[tuple[int, int]] = field(default_factory=list)


def label(level: int, name: str) -> str:
    """How a message names a section or the title."""
    return f"{'the H1 body of' if level == 1 else 'section'} `{'#' * level} {shown(name)}`"


def split(body: Body, elements: list[Element]) -> list[Part]:
    """One part for the title and each heading after it. Raises the earliest `Fence` error."""
    groups: list[tuple[Element, list[Element]]] = []
    for element in elements:
        if element.kind == "heading" and (groups or element.level == 1):
            groups.append((element, []))
        elif groups:
            groups[-1][1].append(element)
        elif element.kind == "fence":
            _check_note(body, element)

    parts = []
    no_library_because = None
    for index, (heading, contents) in enumerate(groups, 1):
        part = Part(heading, groups[index][0].start if index < len(groups) else body.line_count)
        if heading.level > 1:
            no_library_because = f"belongs in the H1 body, not in {label(heading.level, heading.name)}"
        no_library_because = _fill(body, part, contents, no_library_because)
        parts.append(part)
    return parts


def _fill(body: Body, part: Part, contents: list[Element], no_library_because: str | None) -> str | None:
    """Find the part's fences and prose. Returns why no library may follow, if that is so."""
    where = label(part.heading.level, part.heading.name)
    prose_start = part.heading.end
    for element in contents:
        opener = body.line(element.start)
        if element.kind == "html":
            _check_html(body, element, where)
            continue
        if element.kind == "break":
            part.prose.clear()
        elif opener == _BLOCK:
            spans = [*part.prose, (prose_start, element.start)]
            part.blocks.append(_block(body, element, where, spans))
            part.prose.clear()
        elif opener == _LIBRARY:
            if no_library_because:
                raise body.fault("Fence", f"this `lua shared` fence {no_library_because}", element.start)
            part.library = _block(body, element, where, [])
            part.prose.append((prose_start, element.start))
            no_library_because = f"is a second one: the first is on line {part.library.line - 1}"
        else:
            _check_near_miss(body, element, where)
            continue
        prose_start = element.end
    part.prose.append((prose_start, part.end))
    return no_library_because


def _block(body: Body, fence: Element, where: str, prose: list[tuple[int, int]]) -> Block:
    closer = _closer(body, fence, where)
    if body.line(closer) != _CLOSER:
        message = f"a Lua fence in {where} must close with exactly {_CLOSER}, with nothing else on the line"
        raise body.fault("Fence", message, closer)
    source = body.range(fence.start + 1, closer)
    return Block(source, body.first_line + fence.start + 1, tuple(body.range(*span) for span in prose))


def _closer(body: Body, fence: Element, where: str) -> int:
    last = min(fence.end, body.line_count) - 1
    if not _COMMONMARK_CLOSER.fullmatch(body.line(last)):
        raise body.fault("Fence", f"a Lua fence in {where} is never closed with {_CLOSER}", fence.start)
    return last


def _check_note(body: Body, fence: Element) -> None:
    opener = body.line(fence.start)
    if opener == _LIBRARY:
        raise body.fault(
            "Fence", "this `lua shared` fence belongs in the H1 body, below the title", fence.start
        )
    if opener == _BLOCK:
        # Left open, it would hide the title, and "no H1" would send the author the wrong way.
        _closer(body, fence, "the notes above the title")


def _check_near_miss(body: Body, fence: Element, where: str) -> None:
    squeezed = "".join(body.line(fence.start).split()).lower()
    for exact in (_BLOCK, _LIBRARY):
        if squeezed == exact.replace(" ", ""):
            message = (
                f"a fence in {where} would not run: its opening line must be exactly {exact}, in lower case, "
                "with no indent and no extra spaces (to show Lua as prose, use ~~~lua)"
            )
            raise body.fault("Fence", message, fence.start)


def _check_html(body: Body, html: Element, where: str) -> None:
    if body.line(html.start).lstrip().startswith("<!--"):
        return
    for index in range(html.start, min(html.end, body.line_count)):
        if body.line(index) in (_BLOCK, _LIBRARY):
            message = (
                f"a Lua fence in {where} would not run, because it is inside the HTML block that starts on "
                f"line {body.first_line + html.start}: end the HTML and put a blank line above the fence"
            )
            raise body.fault("Fence", message, index)
