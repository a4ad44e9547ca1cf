"""Heading references, such as `### Grade`, and the visible set that they are looked up in."""

from promptlang.document.text import WHITESPACE, trim
from promptlang.document.tree import Section


def parse_reference(text: str) -> tuple[int, str] | None:
    """The level and name that a reference asks for, or None if it is malformed."""
    reference = trim(text)
    rest = reference.lstrip("#")
    name = rest.lstrip(WHITESPACE)
    # The reference is trimmed, so whitespace here has both a `#` before it and a name after it.
    return (len(reference) - len(rest), name) if len(name) < len(rest) else None


def find(caller: Section, level: int, name: str) -> Section | None:
    """The section of `visible(caller)` with this level and name, in constant time."""
    if level == caller.level + 1:
        return caller.children_by_name.get(name)
    if level == caller.level and caller.parent is not None and name != caller.name:
        return caller.parent.children_by_name.get(name)
    return None


def visible(caller: Section) -> list[Section]:
    """The caller's siblings without itself, then its children."""
    siblings = caller.parent.children if caller.parent else ()
    return [section for section in (*siblings, *caller.children) if section is not caller]
