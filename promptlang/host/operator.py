"""Puts a run's questions to its operator, one at a time and oldest first."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from promptlang.engine import Origin, ToolRequest, events
from promptlang.errors import PromptlangError
from promptlang.host.protocols import ToolError
from promptlang.host.threads import called


@dataclass(frozen=True, slots=True)
class Question:
    """What the operator is asked. `text` may be a model's, and is empty if the prompt gave none.

    `effect` is the id of the tool call that waits. `approval` is that call, if it is waiting to be allowed.
    """

    text: str
    origin: Origin
    effect: int = 0
    approval: ToolRequest | None = None

    def __str__(self) -> str:
        return self.text


Operator: TypeAlias = Callable[[Question], str | Awaitable[str]]


class Broker:
    """The line of one run's open questions."""

    def __init__(self, callback: Operator) -> None:
        if not callable(callback):
            raise PromptlangError(
                "Configuration", f"operator should be a function, not {type(callback).__name__}"
            )
        self._callback = callback
        self._turn = asyncio.Lock()  # fair: its waiters wake in the order that they came

    async def ask(self, question: Question, emit: events.Listener | None = None) -> str:
        """Wait for the answer, or raise `ToolError`. Cancelling the wait closes the question."""
        if emit is not None:
            emit(events.QuestionOpened(question.origin, question.effect, question.text))
        try:
            async with self._turn:
                answer = await called(self._callback, question)
        except EOFError:
            raise ToolError("the operator's input has ended, so there is no answer") from None
        finally:
            if emit is not None:
                emit(events.QuestionClosed(question.origin, question.effect))
        if not isinstance(answer, str):
            raise TypeError(f"the operator returned {type(answer).__name__}, not text")
        return answer.encode(errors="replace").decode()
