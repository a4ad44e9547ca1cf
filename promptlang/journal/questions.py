"""The questions that a run was parked with, and the calls that were allowed, as its journal has them."""

from collections.abc import Iterable
from typing import Any

from promptlang.engine import Dropped, events
from promptlang.host.parking import Question
from promptlang.journal.database import RunRecord
from promptlang.journal.recorder import Recorder
from promptlang.journal.records import Key


def record_questions(recorder: Recorder, questions: Iterable[Question]) -> None:
    data = [
        {"id": each.id, "text": each.text, "approval": each.approval is not None, "effect": each.effect}
        for each in questions
    ]
    recorder.add("parked", {"questions": data})


def open_questions(run: RunRecord) -> list[dict[str, Any]]:
    """Those of the last parking that no later attempt has settled, oldest first."""
    keys: dict[int | None, Key | None] = {}
    left: dict[Key | None, dict[str, Any]] = {}
    for entry in run.entries(None):
        if entry.kind == "effect":
            keys[entry.effect] = entry.key
        elif entry.kind == "parked":
            left = {keys.get(each["effect"]): each for each in entry.value["questions"]}
        elif entry.kind == "answer" and not isinstance(entry.value, Dropped):
            left.pop(entry.key, None)
        elif isinstance(entry.value, events.ToolStarted):
            key = keys[entry.effect]
            if key in left and left[key]["approval"]:
                del left[key]
    return list(left.values())


def approved_calls(run: RunRecord) -> set[Key]:
    """The calls that started though they needed approval, which they must therefore have had."""
    from promptlang.host.approval import Gate  # only a resume needs it

    gates = {each.number: Gate(each.settings.get("approve"), None, None) for each in run.attempts}
    effects, approved = {}, set()
    for entry in run.entries(None):
        if entry.kind == "effect":
            effects[entry.effect] = entry
        elif isinstance(entry.value, events.ToolStarted):
            call = effects[entry.effect]
            if call.key is not None and gates[entry.attempt].covers(call.value.tool):
                approved.add(call.key)
    return approved
