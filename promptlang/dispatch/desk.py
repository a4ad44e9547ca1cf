"""Stands in for a run's model and operator, keeping each request and question until someone answers it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from promptlang.engine import ModelInfo, ModelReply, ModelRequest, events
from promptlang.host.parking import Question
from promptlang.host.protocols import OnText


@dataclass(slots=True)
class Activity:
    """A `models.infer` or `models.loop` call. `line` is its section's, and `request` its latest."""

    id: str
    number: int
    line: int | None
    request: ModelRequest
    in_calls: bool = False
    """Whether its last answer was tool calls."""


@dataclass(frozen=True, slots=True)
class Round:
    """A request that awaits a worker. `task` ends once the driver has its answer, or has dropped it."""

    activity: Activity
    request: ModelRequest
    answer: asyncio.Future[ModelReply]
    task: asyncio.Task[Any]


class Desk:
    """What one attempt of a session waits for. `changed` is set whenever that may have changed.

    A resume issues every request again, in the recorded order, so numbering them as they come gives each
    activity the same id in every attempt. `answer_of` gives a gate's recorded answer.
    """

    info = ModelInfo("worker", "dispatch", structured=True)

    def __init__(self, answer_of: Callable[[str], str | None]) -> None:
        self.changed = asyncio.Event()
        self.has_rested = False
        self.activities: dict[str, Activity] = {}
        self.rounds: dict[str, Round] = {}
        self.gates: dict[str, tuple[Question, asyncio.Future[str]]] = {}
        self._answer_of = answer_of
        self._by_loop: dict[int, Activity] = {}
        self._by_effect: dict[int, Activity] = {}
        self._entered: dict[str, dict[str, events.SectionStarted]] = {}

    def rested(self) -> None:
        """Hear that the run has done all that it can with the answers so far."""
        # A turn later, the tasks of its last step have brought their requests here.
        asyncio.get_running_loop().call_soon(self._rest)

    def _rest(self) -> None:
        self.has_rested = True
        self.changed.set()

    def awaited(self) -> set[int]:
        """The effects that only an outside answer can move."""
        return {each.request.id for each in self.open_rounds()} | {each.effect for each in self.questions()}

    def open_round(self, activity: str) -> Round | None:
        found = self.rounds.get(activity)
        return None if found is None or found.answer.done() else found

    def open_rounds(self) -> list[Round]:
        """Those not yet answered or dropped, of the oldest activity first."""
        found = (each for each in self.rounds.values() if not each.answer.done())
        return sorted(found, key=lambda each: each.activity.number)

    def questions(self) -> list[Question]:
        found = (question for question, answer in self.gates.values() if not answer.done())
        return sorted(found, key=lambda each: each.effect)

    def hear(self, event: events.Event) -> None:
        match event:
            case events.SectionStarted():
                self._entered.setdefault(event.origin.task, {})[event.entry] = event
            case events.SectionEnded():
                self._entered.get(event.origin.task, {}).pop(event.entry, None)
            case events.TaskEnded():
                self._entered.pop(event.origin.task, None)
            case events.RoundSent(request=request):
                activity = self._by_loop.get(request.loop) or self._begin(request)
                self._by_effect[request.id], activity.request = activity, request
            case events.RoundEnded(answer=answer):
                activity = self._by_effect.pop(event.effect)
                activity.in_calls = isinstance(answer, ModelReply) and bool(answer.calls)

    def _begin(self, request: ModelRequest) -> Activity:
        # A request names its section, but several may have that name.
        entered = reversed(self._entered.get(request.origin.task, {}).values())
        line = next((e.origin.line for e in entered if e.origin.section == request.origin.section), None)
        number = len(self.activities) + 1
        activity = self._by_loop[request.loop] = Activity(f"a{number}", number, line, request)
        self.activities[activity.id] = activity
        return activity

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        activity, task = self._by_loop[request.loop], asyncio.current_task()
        assert task is not None
        waiting = Round(activity, request, asyncio.get_running_loop().create_future(), task)
        self.rounds[activity.id] = waiting
        self.changed.set()
        try:
            reply = await waiting.answer
        finally:
            del self.rounds[activity.id]
        activity.in_calls = bool(reply.calls)
        return reply

    async def ask(self, question: Question) -> str:
        if (given := self._answer_of(question.id)) is not None:
            return given
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.gates[question.id] = question, answer
        self.changed.set()
        try:
            return await answer
        finally:
            del self.gates[question.id]

    async def aclose(self) -> None:
        """A desk has no connections."""
