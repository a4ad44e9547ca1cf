"""Rules about the names in Lua: globals, the members of engine tables, and roles."""

from collections.abc import Iterator
from itertools import chain

from promptlang.check.findings import Finding, Severity
from promptlang.check.survey import ENVIRONMENT, Survey, defined
from promptlang.check.syntax import Chunk, Use, literal
from promptlang.document.text import shown
from promptlang.engine import interface
from promptlang.engine.legacy import REPLACEMENTS

_TAKE_A_ROLE = {"models.use", "models.get", "models.default"}


def findings(survey: Survey) -> Iterator[Finding]:
    builtin, frontmatter = interface.globals(), survey.prompt.frontmatter
    uses = [(chunk, use) for chunk in survey.chunks for use in chunk.uses]
    # A table that is held as a value may gain members where they cannot be seen.
    held = {use.path[0] for _, use in uses if len(use.path) == 1} - {"sys"}
    open_ended = bool(frontmatter.plugins or held & ENVIRONMENT)
    own = {name for chunk in survey.chunks for name in defined(chunk.uses)}
    for chunk, use in uses:
        root = use.path[0]
        if survey.rebound(use) or use.name in REPLACEMENTS or root in ENVIRONMENT:
            continue
        if root not in builtin:
            if not open_ended and (use.call or len(use.path) > 1) and survey.weigh(chunk, use, "warning"):
                advice = survey.did_you_mean(root, chain(builtin, own))
                advice = advice or "define it in this section or in the shared library"
                message = f"nothing defines the global `{shown(root)}`"
                yield Finding("unknown-global", "warning", *chunk.place(use.node), message, advice)
        elif use.name in _TAKE_A_ROLE:
            yield from _role(survey, chunk, use)
        elif (members := builtin[root]) and root not in held and use.path[1:] and use.path[1] not in members:
            # Reading an absent member gives nil, which is how code tests for one. Only `sys` raises.
            fails = use.call or len(use.path) > 2 or root == "sys"
            severity: Severity = "error" if fails else "warning"
            message = f"`{root}` has no member `{shown(use.path[1])}`"
            advice = member_advice(survey, use.path[1], members)
            yield Finding("unknown-member", severity, *chunk.place(use.node), message, advice)


def member_advice(survey: Survey, name: str, members: frozenset[str]) -> str:
    return survey.did_you_mean(name, members) or f"it has {', '.join(sorted(members))}"


def _role(survey: Survey, chunk: Chunk, use: Use) -> Iterator[Finding]:
    roles = survey.prompt.frontmatter.models
    label = literal(use.arguments[0]) if use.arguments else None
    if label is not None and label not in roles and (severity := survey.weigh(chunk, use, "error")):
        advice = survey.did_you_mean(label, roles) or f"add `{shown(label)}: {{}}` under `models:`"
        message = f"the frontmatter declares no role `{shown(label)}`"
        yield Finding("undeclared-role", severity, *chunk.place(use.arguments[0]), message, advice)
