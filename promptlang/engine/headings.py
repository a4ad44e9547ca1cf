"""Sections named by their headings: the lookup, `prompt.section` and `prompt.list`."""

from functools import lru_cache

from promptlang.document import Prompt, Section, find, parse_reference, visible
from promptlang.engine import checks
from promptlang.engine.prose import render
from promptlang.engine.state import Entry
from promptlang.lua import Fault, Native, Value

_FROM = {"from": checks.one_of("top")}


@lru_cache(maxsize=1024)
def _parsed(heading: bytes) -> tuple[int, str] | None:
    return parse_reference(heading.decode(errors="replace"))


def _written(heading: bytes) -> str:
    return heading.decode(errors="replace").strip()


def lookup(caller: Section, heading: Value, name: str) -> Section | None:
    """Find the visible section that the function `name` was asked for."""
    if type(heading) is not bytes:
        checks.refuse(heading, f"{name}: the heading", "a string")
    reference = _parsed(heading) if len(heading) < 256 else _parsed.__wrapped__(heading)
    if reference is None:
        raise Fault(
            f"{name}: `{_written(heading)}` is not a heading; write #s, a space and the name, as in `## Name`"
        )
    return find(caller, *reference)


def resolve(caller: Section, heading: Value, name: str) -> Section:
    """Find a visible section, or raise with those that there are."""
    section = lookup(caller, heading, name)
    if section is None:
        others = ", ".join(other.heading for other in visible(caller)) or "none"
        raise Fault(f"{name}: no section `{_written(heading)}` is visible from here. Visible: {others}")
    return section


def anywhere(prompt: Prompt, path: tuple[str, ...]) -> list[Section]:
    """Find the sections with the last heading of a path, below sections that have the others."""
    *outer, last = (parse_reference(heading) for heading in path)

    def fits(section: Section) -> bool:
        above, parent = [], section.parent
        while parent is not None:
            above.append((parent.level, parent.name))
            parent = parent.parent
        return bool(above) and all(reference in above for reference in outer)

    return [section for section in prompt.walk() if (section.level, section.name) == last and fits(section)]


def _section(entry: Entry, heading: Value = None, options: Value = None, *_: Value) -> str | None:
    prompt = entry.world.prompt
    chosen = checks.options(entry, options, "prompt.section", {**_FROM, "render": checks.boolean})
    section = lookup(prompt.head if "from" in chosen else entry.section, heading, "prompt.section")
    if section is None:
        return None
    return render(entry, prompt.content(section)) if chosen.get("render") else prompt.content(section)


def _list(entry: Entry, heading: Value = None, options: Value = None, *_: Value) -> list[str] | None:
    prompt = entry.world.prompt
    chosen = checks.options(entry, options, "prompt.list", _FROM)
    section = lookup(prompt.head if "from" in chosen else entry.section, heading, "prompt.list")
    if section is not None and not section.is_list:
        raise Fault(f"section `{_written(heading)}` has no pre-parsed items")
    return prompt.items(section) if section else None


NATIVES: dict[str, Native] = {"prompt.section": _section, "prompt.list": _list}
