"""The worker process: serves its parent's calls, reports that it is alive, and leaves when the parent does.

The job has the main thread. Others read, write and guard, so they work while Lua is stuck in C.
"""

import asyncio
import faulthandler
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import BinaryIO, NoReturn

from promptlang.errors import PromptlangError
from promptlang.supervisor import wire
from promptlang.supervisor.jobs import Job
from promptlang.supervisor.shapes import Limits

# A beat in which the job used less of a processor than this was a pause.
_PAUSE_SHARE = 0.02
_GUARD_SECONDS = 0.05

logger = logging.getLogger("promptlang")


def main(incoming: int, outgoing: int) -> NoReturn:
    with open(incoming, "rb") as calls, open(outgoing, "wb") as replies:
        with suppress(EOFError):
            asyncio.run(_Link(calls, replies, wire.read(calls)).serve())
        _die()


class _Link:
    def __init__(self, calls: BinaryIO, replies: BinaryIO, limits: Limits) -> None:
        self._calls, self._replies, self._limits = calls, replies, limits
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._job = Job(self._send, self._outbox.empty)
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        _thread(lambda: self._read(loop))
        _thread(self._write)
        _thread(self._guard_memory)
        job, used, then = self._job, time.thread_time(), time.monotonic()
        while True:
            # This needs no interpreter lock, so it ends even an orphan in which no thread can run.
            faulthandler.dump_traceback_later(self._limits.stuck_seconds + 2 * wire.GRACE_SECONDS, exit=True)
            if self._outbox.empty():
                self._send(wire.Beat(job.busy, job.unattended, job.requests))
            await asyncio.sleep(wire.BEAT_SECONDS)
            spent, passed = time.thread_time() - used, time.monotonic() - then
            used, then = used + spent, then + passed
            job.busy = job.busy + spent if spent > passed * _PAUSE_SHARE else 0
            if not job.waiting:
                job.unattended += passed

    def _send(self, message: object) -> None:
        self._outbox.put(wire.pack(message))

    def _begin(self, call: wire.Call) -> None:
        task = asyncio.create_task(self._answer(call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, call: wire.Call) -> None:
        value = error = None
        try:
            value = await getattr(self._job, call.method)(**call.arguments)
        except PromptlangError as refusal:
            refusal.store = refusal.usage = None
            error = refusal
        except Exception as fault:
            logger.exception("a worker failed in %s", call.method)
            error = PromptlangError("Internal", f"the worker failed with {type(fault).__name__}")
        if call.id is not None:
            self._send(wire.Reply(call.id, value, error))

    def _read(self, loop: asyncio.AbstractEventLoop) -> NoReturn:
        try:
            while True:
                loop.call_soon_threadsafe(self._begin, wire.read(self._calls))
        except EOFError:  # the server has closed the pipe, or died
            _thread(lambda: self._job.leave(loop)).join(wire.GRACE_SECONDS / 2)
        except Exception:
            logger.exception("a worker could not read its server's message")
        _die()

    def _write(self) -> None:
        with suppress(OSError):  # the server is gone, as the reader will find
            while True:
                self._replies.write(self._outbox.get())
                self._replies.flush()

    def _guard_memory(self) -> None:
        if sys.platform != "win32":
            import resource

            def peak() -> int:
                unit = 1 if sys.platform == "darwin" else 1024
                return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

            # On Linux a process starts with the peak of the one that forked it.
            most = max(self._limits.memory_bytes, peak())
            while peak() <= most:
                time.sleep(_GUARD_SECONDS)
            os._exit(wire.OUT_OF_MEMORY)


def _thread(work: Callable[[], object]) -> Thread:
    thread = Thread(target=work, daemon=True)
    thread.start()
    return thread


def _die() -> NoReturn:
    """End this process and those that it started. An orderly exit could wait for a stuck thread."""
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)
