"""What passes between a callback that parks a run, the driver, and the caller who resumes it."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import NoReturn

from promptlang.engine import Failed, Origin, ToolRequest
from promptlang.errors import PromptlangError, RunParked

PARKED = "Parked"


@dataclass(frozen=True, slots=True)
class Question:
    """What the operator is asked. `text` may be a model's, and is empty if the prompt gave none.

    `effect` is the id of the tool call that waits. `approval` is that call, if it is waiting to be allowed.
    """

    text: str
    origin: Origin
    effect: int = 0
    approval: ToolRequest | None = None

    @property
    def id(self) -> str:
        """What names this question among those of its run, even if another has the same text."""
        return f"{self.effect}-{_subject(self)}"

    def __str__(self) -> str:
        return self.text


class Park(Exception):
    """Raise this from an operator or approver to end the run for now, with its question left open."""


class Unanswered(BaseException):
    """Takes a parked question to the driver, past the handlers that would fail its tool call."""

    def __init__(self, question: Question) -> None:
        self.question = question


def park(question: Question) -> NoReturn:
    """An operator that parks the run at every question."""
    raise Park


def parked(questions: Sequence[Question]) -> Failed:
    """The outcome of a run that has these questions open."""
    count = "a question" if len(questions) == 1 else f"{len(questions)} questions"
    return Failed(PARKED, f"the run is parked, with {count} open", questions[0].origin.line)


def parking_error(outcome: Failed, questions: tuple[Question, ...], run_id: str | None) -> PromptlangError:
    """What the caller of a parked run gets."""
    if run_id is None:
        message = "a callback raised Park, but a run with no journal cannot be resumed: give it journal="
        return PromptlangError("Configuration", message, line=outcome.line)
    return RunParked(f"{outcome.message}; resume it as {run_id}", questions, line=outcome.line)


class Answers:
    """What a resumed run need not ask. `approved` says whether an earlier attempt allowed a call."""

    def __init__(self) -> None:
        self.approved: Callable[[ToolRequest], bool] = lambda request: False
        self._left: dict[str, deque[str | None]] = {}

    def give(self, answers: Iterable[tuple[str, str | None]]) -> None:
        """Take the ids of the questions that were left open, each with its answer or None.

        They are matched by task, text and order, as effect ids shift when a resume asks a failure again.
        """
        for id, answer in answers:
            self._left.setdefault(id.partition("-")[2], deque()).append(answer)

    def take(self, question: Question) -> str | None:
        """Give an answer out once, so that a yes cannot allow a later call that looks the same."""
        left = self._left.get(_subject(question)) if self._left else None
        return left.popleft() if left else None


def _subject(question: Question) -> str:
    about = (question.origin.task, question.text, question.approval is not None)
    return blake2b(ascii(about).encode(), digest_size=6).hexdigest()
