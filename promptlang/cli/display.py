"""What standard error shows while a run goes on, when it is not a terminal."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from promptlang.cli.terminal import printable
from promptlang.engine import RunInputs
from promptlang.engine.events import Event, Logged
from promptlang.host.usage import RunUsage


class Display(logging.Handler):
    """Prints the prompt's `log` messages and the library's warnings. Every line goes through `say`."""

    def say(self, text: str) -> None:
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
        yield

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
