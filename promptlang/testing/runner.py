"""Runs a case, and says why it failed."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from promptlang.document import Prompt, load, parse
from promptlang.document.text import shown
from promptlang.engine import Failed, MemoryStore
from promptlang.errors import ParseError, PromptlangError
from promptlang.testing.casefile import Invalid, Ready
from promptlang.testing.expect import Difference, differences
from promptlang.testing.scripted import Transcript, run_scripted

if TYPE_CHECKING:
    from promptlang.testing.coverage import Coverage


def run_case(
    found: Ready | Invalid, load_prompt: Callable[[Path], Prompt] = load, coverage: "Coverage | None" = None
) -> list[str]:
    """Return the reasons why a case fails, and none if it passes.

    With a caching `load_prompt`, the cases of one prompt file share a parse.
    """
    if isinstance(found, Invalid):
        return list(found.faults)
    case = found.case
    try:
        prompt = parse(case.source or "") if found.prompt is None else load_prompt(found.prompt)
    except ParseError as error:
        run = Transcript(
            Failed(f"Parse/{error.parse_kind}", error.message, error.line), MemoryStore(case.store)
        )
        return [_located(each, found, error.excerpt) for each in differences(case.expect, run)]
    except PromptlangError as error:
        return [str(error)]
    run = run_scripted(prompt, case, lines=None if coverage is None else coverage.lines_of(prompt))
    # The one parse error that waits for a run is a missing version key.
    if isinstance(run.outcome, Failed) and run.outcome.kind == "Parse":
        run = replace(run, outcome=replace(run.outcome, kind="Parse/Structure"))
    return [_located(each, found, _line_of(prompt, each.line)) for each in differences(case.expect, run)]


def _line_of(prompt: Prompt, line: int | None) -> str | None:
    return None if line is None else "".join(prompt.source.split("\n")[line - 1 : line])


def _located(difference: Difference, found: Ready, excerpt: str | None) -> str:
    if difference.line is None:
        return difference.text
    place = (
        f"line {difference.line} of `source`" if found.prompt is None else f"{found.prompt}:{difference.line}"
    )
    return f"{difference.text}\nat {place}" + (f": {shown(excerpt.strip())}" if excerpt else "")
