"""Gives a resumed run the answers to its open questions, and the approvals that it has had."""

from collections.abc import Mapping

from promptlang.errors import PromptlangError
from promptlang.host.parking import Answers
from promptlang.journal.database import RunRecord
from promptlang.journal.questions import approved_calls, open_questions
from promptlang.journal.recorder import Recorder


def prime(
    answers: Answers, run: RunRecord, recorder: Recorder, given: Mapping[str, str | bool] | None
) -> None:
    """Check `given` against the run, whose lock `recorder` holds, so that no other resume can settle them."""
    if approved := approved_calls(run):
        answers.approved = lambda request: recorder.keys[request.id] in approved
    if given is None:
        return
    if not isinstance(given, Mapping):
        raise _refusal(f"answers should be a mapping from question id to answer, not {type(given).__name__}")
    is_approval = {each["id"]: each["approval"] for each in open_questions(run)}
    texts = {}
    for id, answer in given.items():
        if id not in is_approval:
            others = ", ".join(is_approval) or "none"
            raise _refusal(f"the run {run.id} has no open question {id!r:.80} (open: {others})")
        if isinstance(answer, bool) and is_approval[id]:
            texts[id] = "yes" if answer else "no"
        elif isinstance(answer, str):
            texts[id] = answer.encode(errors="replace").decode()
        else:
            wanted = "True, False or text" if is_approval[id] else "text"
            raise _refusal(f"the answer to {id} should be {wanted}, not {type(answer).__name__}")
    answers.give((id, texts.get(id)) for id in is_approval)


def _refusal(message: str) -> PromptlangError:
    return PromptlangError("Configuration", message)
