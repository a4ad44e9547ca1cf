"""A run in a worker, as its server sees it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from itertools import islice
from typing import Any

from promptlang.errors import PromptlangError, RunCancelled
from promptlang.supervisor import wire
from promptlang.supervisor.process import Worker
from promptlang.supervisor.shapes import OpenQuestion, Report, WorkerLost, report_of_error

KEPT_EVENTS = 2000


class HostedRun:
    """A run that goes on whether or not anyone waits for it or reads its events."""

    def __init__(self, id: str, name: str, worker: Worker, on_end: Callable[[Report], None]) -> None:
        self.id, self.name = id, name
        self._worker, self._on_end = worker, on_end
        self._questions: dict[int, OpenQuestion] = {}
        # Each with its number among all of the run's events.
        self._events: deque[tuple[int, dict[str, Any]]] = deque(maxlen=KEPT_EVENTS)
        self._count = 0
        self.streamed: dict[int, str] = {}
        """The whole text so far of each reply that is arriving, by its effect."""
        self._changed = asyncio.Event()
        self._cancelled = False
        self._end: Report | None = None
        worker.on_news = self._hear
        worker.call("finish").add_done_callback(self._finish)

    @property
    def questions(self) -> tuple[OpenQuestion, ...]:
        """The open questions, oldest first."""
        return tuple(self._questions.values())

    def report(self) -> Report:
        return self._end or Report(self.id, "running", questions=self.questions)

    def answer(self, question_id: int, text: str | None) -> bool:
        """Answer a question, or with None fail its call. False means that it is not open."""
        if (question := self._questions.pop(question_id, None)) is None:
            return False
        self._worker.tell("answer", question=question, text=text)
        self._wake()
        return True

    def stop(self) -> None:
        """Drop the requests and calls that are out now. The prompt may catch that and go on."""
        self._worker.tell("stop")

    def cancel(self) -> None:
        """End the run, by killing its worker if need be."""
        self._cancelled = True
        self._questions.clear()
        self._worker.tell("cancel")
        asyncio.get_running_loop().call_later(wire.GRACE_SECONDS, self._worker.end)

    def file_sizes(self) -> asyncio.Future[dict[str, int] | None]:
        """The bytes of each file in the store, or None if it is not in memory. May raise `WorkerLost`."""
        return self._worker.call("file_sizes")

    def file(self, path: str) -> asyncio.Future[str | None]:
        """The text of one of those files, or None."""
        return self._worker.call("file", path=path)

    async def wait(self, timeout: float | None = None, *, or_question: bool = False) -> Report:
        """Report once the run ends, `timeout` passes, or with `or_question` a question is open."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._end is None and not (or_question and self._questions):
                    await self._changed.wait()
        return self.report()

    async def events(self) -> AsyncIterator[dict[str, Any]]:
        """The events from the start to the end, as plain data. `Skipped` counts any that were not kept."""
        seen = 0
        while seen < self._count or self._end is None:
            if seen == self._count:
                await self._changed.wait()
            latest = list(islice(reversed(self._events), self._count - seen))
            for number, event in reversed(latest):
                if number > seen:
                    yield {"type": "Skipped", "count": number - seen}
                if number >= seen:
                    seen = number + 1
                    yield event

    def _hear(self, news: wire.News) -> None:
        self._count += news.skipped
        self._events.extend(enumerate(news.events, self._count))
        self._count += len(news.events)
        if not self._cancelled:
            self._questions.update((question.id, question) for question in news.opened)
        for id in news.closed:
            self._questions.pop(id, None)
        for effect in news.void:
            self.streamed.pop(effect, None)
        for effect, text in news.streamed.items():
            self.streamed[effect] = self.streamed.get(effect, "") + text
        self._wake()

    def _finish(self, call: asyncio.Future[Report]) -> None:
        try:
            self._end = call.result()
        except PromptlangError as error:
            killed = self._cancelled and isinstance(error, WorkerLost)
            self._end = report_of_error(self.id, RunCancelled() if killed else error)
        self._questions.clear()
        self._worker.end()
        self._on_end(self._end)
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
