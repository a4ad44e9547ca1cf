"""Holds a run's events until its caller reads them."""

import asyncio
from collections import deque
from contextlib import suppress
from threading import get_ident

from promptlang.engine.events import Event

# The caller may never read, so this many are kept for one that has not begun to.
UNREAD_EVENTS = 10_000


class Feed:
    """A queue with one reader. The run never waits for it, and any thread may `put`."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = get_ident()
        self._events: deque[Event] = deque(maxlen=UNREAD_EVENTS)
        self._changed = asyncio.Event()
        self._closed = False

    def put(self, event: Event) -> None:
        if get_ident() == self._thread:
            self._events.append(event)
            self._changed.set()
        else:
            with suppress(RuntimeError):  # the loop has closed, so the run is over
                self._loop.call_soon_threadsafe(self.put, event)

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def keep_all(self) -> None:
        self._events = deque(self._events)

    async def get(self) -> Event | None:
        """The next event, or None after the last."""
        while not self._events:
            if self._closed:
                return None
            self._changed.clear()
            await self._changed.wait()
        return self._events.popleft()
