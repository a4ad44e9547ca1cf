"""What standard error shows while a run goes on, when it is not a terminal."""

import asyncio
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import RLock

import click

from promptlang.cli.terminal import printable
from promptlang.engine import RunInputs
from promptlang.engine.events import Event, Logged
from promptlang.host.usage import RunUsage


class Display(logging.Handler):
    """Prints the prompt's `log` messages and the library's warnings. Every line goes through `say`."""

    def __init__(self) -> None:
        super().__init__()
        self._closing = ExitStack()
        self._saying = RLock()
        # While a question has the terminal: the lines that wait, and what to do when the first comes.
        self._held: list[str] | None = None
        self._on_held: Callable[[], object] | None = None

    def say(self, text: str) -> None:
        with self._saying:
            if self._held is None:
                self._write(text)
                return
            self._held.append(text)
            if len(self._held) == 1 and self._on_held is not None:
                self._on_held()

    def _write(self, text: str) -> None:
        with suppress(BrokenPipeError):  # whoever read the log has gone, which is no reason to lose the run
            click.echo(printable(text), err=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(self.format(record))

    def on_event(self, event: Event) -> None:
        if type(event) is Logged:
            self.say(event.message)

    @contextmanager
    def showing(self, inputs: RunInputs) -> Iterator[None]:
        """Show progress for as long as the block runs."""
        with self._closing:
            self._closing.callback(self._release)
            yield

    def on_close(self, action: Callable[[], object]) -> None:
        """Do this when `showing` ends, even if the run's own thread is stuck."""
        self._closing.callback(action)

    @contextmanager
    def aside(self, make_room: Callable[[], None] | None) -> Iterator[None]:
        """Leave the terminal to a question. Lines are printed after `make_room`, or with none, at the end."""
        loop = asyncio.get_running_loop()

        def interject() -> None:
            with self._saying:
                if make_room is not None and held:
                    make_room()
                    self._flush()

        held: list[str] = []
        self.pause("question")
        with self._saying:
            self._held, self._on_held = held, lambda: loop.call_soon_threadsafe(interject)
        try:
            yield
        finally:
            self._release()
            self.resume("question")

    def _release(self) -> None:
        with self._saying:
            self._flush()
            self._held = self._on_held = None

    def _flush(self) -> None:
        if self._held:
            self._write("\n".join(self._held))
            self._held.clear()

    def pause(self, reason: str) -> None:
        """Clear the progress, and leave the terminal to something else until `resume`."""

    def resume(self, reason: str) -> None:
        """Show progress again, unless it is paused for another reason too."""

    def summarize(self, usage: RunUsage) -> None:
        """Say what the run spent."""


@contextmanager
def open_display(*, progress: bool) -> Iterator[Display]:
    """The display that suits standard error, which takes the library's log for as long as it is open."""
    display = Display()
    if progress and sys.stderr.isatty():
        from promptlang.cli.progress import LiveDisplay

        display = LiveDisplay()
    logger = logging.getLogger("promptlang")
    logger.addHandler(display)
    try:
        yield display
    finally:
        logger.removeHandler(display)
