"""A tool call's store, made safe to use from any thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from threading import get_ident
from typing import TypeVar

from promptlang.engine import StoreError, ToolStore
from promptlang.engine.store import Access

T = TypeVar("T")


class CallStore(ToolStore):
    """Does each operation on the run's own thread and event loop.

    `current` gives the engine's store for the call, or None once it has ended. `after` follows each use.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        thread: int,
        current: Callable[[], ToolStore | None],
        after: Callable[[], None],
    ) -> None:
        self._current = current
        self._after = after
        self._loop = loop
        self._thread = thread

    def _use(self, operation: Callable[[Access], T]) -> T:
        if get_ident() != self._thread:
            return self._from_afar(operation)
        if (store := self._current()) is None:
            raise _ended()
        try:
            return store._use(operation)
        finally:
            self._after()

    def _from_afar(self, operation: Callable[[Access], T]) -> T:
        future: Future[T] = Future()

        def work() -> None:
            try:
                future.set_result(self._use(operation))
            except Exception as error:
                future.set_exception(error)

        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(work)
        # A loop that closes drops what it has not yet run, and tells no one.
        while not future.done():
            if self._loop.is_closed():
                raise _ended()
            wait([future], 0.1)
        return future.result()


def _ended() -> StoreError:
    return StoreError("permission_denied", "the tool call has ended")
