"""The command that goes on with a run that did not finish."""

import shlex

from promptlang.api.execution import Execution
from promptlang.errors import PromptlangError

# These come of the prompt or its arguments, which a resume keeps.
_HOPELESS = ("Parse", "Version", "Determinism")
_LEADS = {
    "Budget": "To go on, add a higher limit to",
    "Unfinished": "To go on, add your choice to",
}


def resume_advice(execution: Execution, output: str | None, error: PromptlangError | None) -> str | None:
    """What to tell the user after a failure, or with no error after Ctrl-C."""
    if execution.journal is None or execution.run_id is None or (error and error.kind in _HOPELESS):
        return None
    if error and error.kind == "RequirementsUnmet" and not execution.usage().requests:
        return None
    from promptlang.journal.database import default_path
    from promptlang.journal.records import JournalError

    words = ["promptlang", "resume", execution.run_id]
    try:
        usual = str(default_path().absolute())
    except JournalError:
        usual = None
    if execution.journal.path != usual:
        words += ["--journal", execution.journal.path]
    if output is not None:
        words += ["--output", output]
    lead = _LEADS.get(error.kind if error else "", "To go on")
    return f"{lead}: {shlex.join(words)}"
