"""The three ways to run a prompt: blocking, awaited, or started with a handle."""

import asyncio
import contextvars
import threading
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any, Unpack

from promptlang.api.execution import Execution
from promptlang.api.options import Args, Options, Source
from promptlang.api.result import Result


async def arun(prompt: Source, args: Args = None, **options: Unpack[Options]) -> Result:
    """Run a prompt, or the file at a path. `args` is text, or a mapping that is sent as JSON.

    A failed run raises `PromptlangError`. Cancelling the awaiting task cancels the run.
    """
    return await Execution(prompt, args, options).result()


def run(prompt: Source, args: Args = None, **options: Unpack[Options]) -> Result:
    """Do as `arun` does, and wait. Inside a running event loop, the run gets a thread of its own."""
    execution = Execution(prompt, args, options)
    if not _loop_is_running():
        return _on_new_loop(execution)
    try:
        return in_background(execution).result()
    except KeyboardInterrupt:  # it must leave nothing running
        execution.cancel()
        execution.close_plugins()
        raise
    finally:
        execution.cancel()


class RunHandle:
    """A run under way. Await it for the result. `stop` and `cancel` are safe from any thread."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._task = asyncio.get_running_loop().create_task(execution.result())

    def __await__(self) -> Generator[Any, None, Result]:
        return self._task.__await__()

    def stop(self) -> None:
        """Drop the requests and calls that are out now. Each raises `cancelled`, which a prompt may catch."""
        self._execution.stop()

    def cancel(self) -> None:
        """End the run with `RunCancelled`, whatever the prompt catches."""
        self._execution.cancel()


def start(prompt: Source, args: Args = None, **options: Unpack[Options]) -> RunHandle:
    """Begin a run on the running event loop, and return a handle that can stop or cancel it."""
    return RunHandle(Execution(prompt, args, options))


def in_background(execution: Execution) -> Future[Result]:
    """Run on a daemon thread, which leaves the calling thread free to take signals."""
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(_on_new_loop(execution))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return future


def _on_new_loop(execution: Execution) -> Result:
    # Given a factory, the runner leaves the thread's current event loop as the caller set it.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(execution.result())


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
