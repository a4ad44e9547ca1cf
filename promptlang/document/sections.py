"""Checks the order of the headings, recognises lists, and links the sections into a tree."""

from itertools import pairwise

from promptlang.document.body import Body
from promptlang.document.parts import Part, label
from promptlang.document.text import trim
from promptlang.document.tree import LIST_MARKER, Section
from promptlang.errors import ParseError


def build_tree(body: Body, parts: list[Part]) -> Section:
    """The H1 body with all the sections below it. Raises the earliest `Structure`, then `List`, error."""
    _check_headings(body, parts)
    sections = [_section(body, part) for part in parts]
    families: dict[Section, list[Section]] = {}
    ancestors = sections[:1]
    for section in sections[1:]:
        ancestors[section.level - 1 :] = [section]
        families.setdefault(ancestors[-2], []).append(section)
    # Links run both ways, so the frozen sections can only be given them once all exist.
    link = object.__setattr__
    for parent, children in families.items():
        link(parent, "children", tuple(children))
        link(parent, "children_by_name", {child.name: child for child in children})
        for child, following in pairwise([*children, None]):
            link(child, "parent", parent)
            link(child, "next", following)
    return sections[0]


def _check_headings(body: Body, parts: list[Part]) -> None:
    if not parts:
        raise ParseError("Structure", "the prompt has no title: it needs one H1 heading, such as `# Title`")
    # For each open level, the line of every name used there.
    lines_by_name: list[dict[str, int]] = []
    for part in parts:
        level, name, line = part.heading.level, part.heading.name, body.first_line + part.heading.start
        depth = len(lines_by_name)
        lines_by_name = [*lines_by_name, {}][:level]
        if level == 1 and depth:
            first = body.first_line + parts[0].heading.start
            problem = f"a second H1: a prompt has one title, and that is on line {first}"
        elif not name:
            problem = f"this H{level} heading (level {level}, `{'#' * level}`) has no name"
        elif level > depth + 1:
            problem = f"{label(level, name)} skips a level: an H{level} cannot follow an H{depth}"
        elif (first := lines_by_name[-1].setdefault(name, line)) != line:
            problem = f"{label(level, name)} is on lines {first} and {line}: siblings need different names"
        else:
            continue
        raise body.fault("Structure", problem, part.heading.start)


def _section(body: Body, part: Part) -> Section:
    heading = part.heading
    return Section(
        name=heading.name,
        level=heading.level,
        line=body.first_line + heading.start,
        heading=f"{'#' * heading.level} {heading.name}",
        range=body.range(heading.end, part.end),
        blocks=tuple(part.blocks),
        is_list=heading.level > 1 and not part.blocks and _is_list(body, part),
        trailing_prose=tuple(body.range(*span) for span in part.prose),
    )


def _is_list(body: Body, part: Part) -> bool:
    has_items, bare = False, None
    for index in range(*part.prose[-1]):
        if line := trim(body.line(index)):
            marker = LIST_MARKER.match(line)
            if marker is None:
                return False
            has_items = True
            if bare is None and marker.end() == len(line):
                bare = index
    if bare is not None:
        where = label(part.heading.level, part.heading.name)
        raise body.fault("List", f"the list in {where} has an empty item", bare)
    return has_items
