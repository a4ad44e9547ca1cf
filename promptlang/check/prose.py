"""Rules about prose: its placeholders, and whether anything reads it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from promptlang.check.findings import Finding, Severity
from promptlang.check.flow import Flow
from promptlang.check.names import member_advice
from promptlang.check.survey import ENVIRONMENT, Survey, defined
from promptlang.check.syntax import Chunk
from promptlang.document import Prompt, Range, Section
from promptlang.document.text import shown
from promptlang.engine import interface
from promptlang.engine.prose import TOKEN

_ROOTS = ("args", "argv", "item", "sys", "var", "_VERSION")
_LITERAL_BRACES = "write \\{{ for the braces themselves"
# Code, which may well be about some other `var`, is matched only to be passed over.
_BARE = re.compile(
    r"^ {0,3}(```|~~~)(?s:.*?)(?:^ {0,3}\1|\Z)|`[^`\n]*`|\{\{(?s:.*?)(?:\}\}|\Z)"
    r"|(?<![\w./-])(?P<path>var(?:\.[A-Za-z_]\w*)+)",
    re.MULTILINE,
)
_VISIBLE = re.compile(r"<!--(?s:.*?)(?:-->|\Z)|(?P<text>\S)")

_Place = tuple[int, int]
_Problem = tuple[str, str, str]
"""A rule, a message and a suggestion."""


@dataclass(slots=True)
class _Reader:
    """The entry that fills some prose. `names` are the globals that its blocks have assigned so far."""

    section: Section
    names: set[str]
    open_ended: bool


def findings(flow: Flow) -> Iterator[Finding]:
    survey, prompt = flow.survey, flow.survey.prompt
    open_ended = any(use.name in ENVIRONMENT for use in survey.shared)
    rendered: dict[Section, _Reader] = {}
    for section in prompt.walk():
        reader = _Reader(section, set(), open_ended)
        # What stands under the title describes the prompt to people.
        expects_a_reader = section.parent and section in flow.running and not flow.is_data(section)
        for chunk in survey.blocks(section):
            reader.names.update(defined(chunk.uses))
            reader.open_ended |= any(use.name in ENVIRONMENT for use in chunk.uses)
            if severity := _reading(survey, chunk):
                for span in chunk.block.prose:
                    yield from _template(flow, reader, span, severity)
            elif expects_a_reader:
                yield from _unread(prompt, chunk.block.prose, "the block below does not read this prose")
        if expects_a_reader and not section.is_list and (section.blocks or not section.children):
            yield from _unread(prompt, section.trailing_prose, "no block follows this prose to read it")
        for reference in flow.references.made_by[section]:
            if reference.purpose == "render" and (target := flow.references.target(reference, section)):
                rendered.setdefault(target, reader)
    for target, reader in rendered.items():
        yield from _template(flow, reader, target.range, "error")


def _reading(survey: Survey, chunk: Chunk) -> Severity | None:
    """How much a mistake in the block's prose matters: None if the block cannot read it."""
    names = {use.path[0] for use in chunk.uses if use.path[0] == "prose" or use.name in ENVIRONMENT}
    if "prose" in names:
        return "error"
    library = (survey.reach(chunk), survey.ambient)
    if names or any(reach.may_read_prose for reach in library):
        # The library may read it on some paths only, so it is certain only for a function that is called.
        direct = any(use.call and use.name in survey.prose_readers for use in chunk.uses)
        return "error" if direct else "warning"
    return None


def _matches(prompt: Prompt, span: Range, pattern: re.Pattern[str]) -> Iterator[tuple[re.Match[str], _Place]]:
    """Each match with its line and column. A span starts at the start of a line."""
    text = prompt.body[slice(*span)].decode()
    line, line_start, passed = prompt.line_of(span[0]), 0, 0
    for match in pattern.finditer(text):
        line += text.count("\n", passed, match.start())
        line_start = max(line_start, text.rfind("\n", passed, match.start()) + 1)
        passed = match.start()
        yield match, (line, passed - line_start + 1)


def _unread(prompt: Prompt, spans: tuple[Range, ...], message: str) -> Iterator[Finding]:
    places = (place for span in spans for match, place in _matches(prompt, span, _VISIBLE) if match["text"])
    if place := next(places, None):
        advice = "use `prose` in a Lua block below it; if it is a note, put a blank line and `---` under it"
        yield Finding("unread-prose", "warning", *place, message, advice)


def _template(flow: Flow, reader: _Reader, span: Range, severity: Severity) -> Iterator[Finding]:
    prompt = flow.survey.prompt
    problems: dict[str, _Problem | None] = {}
    for match, place in _matches(prompt, span, TOKEN):
        escaped, path = match.groups()
        if escaped:
            continue
        if path is None:
            yield Finding("bad-placeholder", severity, *place, "no }} closes this {{", _LITERAL_BRACES)
            break
        if path not in problems:
            problems[path] = _problem(flow, reader, path.strip().split("."))
        if problem := problems[path]:
            rule, cause, advice = problem
            # A plugin's prelude may define any global, and only a run has the plugin.
            doubtful = rule == "undefined-placeholder" and prompt.frontmatter.plugins
            message = f"cannot fill {{{{ {shown(path.strip())} }}}}: {cause}"
            yield Finding(rule, "warning" if doubtful else severity, *place, message, advice)
    if prompt.body.find(b"var.", *span) >= 0:
        for match, place in _matches(prompt, span, _BARE):
            if match["path"]:
                path = shown(match["path"])
                message = f"`{path}` has no braces, so the prose holds its name and not its value"
                yield Finding("missing-braces", "warning", *place, message, f"write {{{{ {path} }}}}")


def _problem(flow: Flow, reader: _Reader, segments: list[str]) -> _Problem | None:
    survey, (root, *keys) = flow.survey, segments
    if any(not segment or segment != segment.strip() for segment in segments):
        return "bad-placeholder", "it has an empty segment, or a space next to a dot", _LITERAL_BRACES
    if root == "args" and keys:
        return "bad-placeholder", "args is a string", f"write {{{{ argv.{shown('.'.join(keys))} }}}}"
    if root in ("var", "sys") and not keys:
        return "bad-placeholder", f"{root} cannot be shown whole", "name one of its fields"
    if root == "prose":
        return "bad-placeholder", "prose cannot hold itself", "for the argument, write {{ args }}"
    if root == "sys" and keys[0] not in interface.SYS_FIELDS:
        return (
            "bad-placeholder",
            "sys has no such field",
            member_advice(survey, keys[0], interface.SYS_FIELDS),
        )
    if root == "sys" and keys[1:]:
        return "bad-placeholder", f"sys.{keys[0]} has no fields", f"write {{{{ sys.{keys[0]} }}}}"
    if root == "item" or segments == ["sys", "index"]:
        givers = {"item"} if root == "item" else {"item", "task"}
        if reader.section in flow.running and not givers & flow.purposes[reader.section]:
            cause = f"no task gives `{shown(reader.section.heading)}` one"
            return "no-item", cause, "only the section that tasks.fanout or tasks.spawn names has it"
    if root in _ROOTS or reader.open_ended or root in reader.names or root in survey.library_globals:
        return None
    if root in survey.prompt.frontmatter.declared_args:
        advice = f"write {{{{ argv.{root} }}}}"
    elif ("var", root) in survey.assigned:
        advice = f"write {{{{ var.{shown(root)} }}}}"
    elif not root.isidentifier():
        advice = f"a placeholder is a path, with no expression or index; {_LITERAL_BRACES}"
    else:
        close = survey.did_you_mean(root, chain(_ROOTS, reader.names, survey.library_globals))
        advice = close or "assign it without `local`, in this section or the shared library"
    return "undefined-placeholder", f"nothing defines the global `{shown(root)}` here", advice
