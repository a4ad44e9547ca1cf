"""Asks a person at a terminal, with line editing. Keys meant for one question never answer another."""

import asyncio
import os
import select
import signal
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from promptlang.cli.display import Display
from promptlang.cli.terminal import legible
from promptlang.host.approval import spelled_out
from promptlang.host.operator import Question

# Someone who has pressed no key for this long has seen that their question is gone.
QUIET_SECONDS = 1.0

_LFLAG, _CC = 3, 6
_PASTE_MODE_OFF = "\x1b[?2004l"


class _Keys(Vt100Input):
    @contextmanager
    def raw_mode(self) -> Iterator[None]:
        """Leave Ctrl-C a signal while editing: it must work even when Lua keeps the editor from running."""
        with super().raw_mode():
            modes = termios.tcgetattr(fd := self.fileno())
            modes[_LFLAG] |= termios.ISIG
            modes[_CC][termios.VSUSP] = modes[_CC][termios.VQUIT] = os.fpathconf(fd, "PC_VDISABLE")
            termios.tcsetattr(fd, termios.TCSANOW, modes)
            yield


class Keyboard:
    """The terminal, from the first question until the display stops showing the run."""

    def __init__(self, display: Display, descriptor: int) -> None:
        self._display = display
        self._fd = descriptor
        # Questions go where the keys come from, so they are seen even if standard error goes to a file.
        writable = 2 if os.isatty(2) else os.open(os.ttyname(descriptor), os.O_WRONLY | os.O_NOCTTY)
        self._screen = open(writable, "w", errors="backslashreplace", closefd=False)  # noqa: SIM115
        self._keys = open(descriptor, closefd=False)  # noqa: SIM115
        self._console = Console(file=self._screen, highlight=False)
        self._history = InMemoryHistory()
        self._withdrawn_at: float | None = None
        self._editing = False
        self._modes = termios.tcgetattr(descriptor)
        display.on_close(self._restore)
        # Between questions, keys wait unseen for the next one, as their echo would break up the progress.
        modes = termios.tcgetattr(descriptor)
        modes[_LFLAG] &= ~(termios.ECHO | termios.ICANON)
        modes[_CC][termios.VMIN], modes[_CC][termios.VTIME] = 1, 0
        termios.tcsetattr(descriptor, termios.TCSANOW, modes)

    async def ask(self, question: Question) -> str:
        keys = _Keys(self._keys)
        output = Vt100_Output.from_pty(self._screen, term=os.environ.get("TERM"), enable_bell=False)
        output.enable_cpr = False  # a terminal's late report of the cursor would arrive as keys
        if question.approval is not None or self._withdrawn_at is not None:
            await self._discard_keys(keys)
        with create_app_session(keys, output):
            session: PromptSession[str] = PromptSession(
                history=self._history if question.approval is None else None,  # no yes from the up arrow
                enable_suspend=True,
            )
            # Nothing may come between a call's arguments and its answer, or push them off the screen.
            with self._display.aside(None if question.approval else lambda: _clear(session)):
                return await self._edit(session, self._show(question))

    async def _edit(self, session: PromptSession[str], label: str) -> str:
        self._editing = True
        try:
            return await session.prompt_async(
                [("bold", label)],
                handle_sigint=False,
                set_exception_handler=False,
            )
        except asyncio.CancelledError:
            self._withdrawn_at = monotonic()
            self._console.print(Text("The question was withdrawn.", style="dim"))
            raise
        except KeyboardInterrupt:  # Ctrl-C came as a plain key, so it has not yet reached the command
            os.kill(os.getpid(), signal.SIGINT)
            return await asyncio.Future[str]()  # until the run is cancelled
        finally:
            self._editing = False

    def _show(self, question: Question) -> str:
        """Print the question behind a bar, which its text cannot get past. Returns the answer's label."""
        width = max(self._console.width - 2, 2)
        if (call := question.approval) is None:
            text = Text(legible(question.text).strip("\n"))
            rows = [row.plain for row in text.wrap(self._console, width)] if text else []
            colour, label = "cyan", "> "
        else:
            rows = [row for line in spelled_out(call).split("\n") for row in chop_cells(line, width)]
            above = f" ({len(rows):,} lines: scroll up)" if len(rows) >= self._console.height - 1 else ""
            colour, label = "yellow", f"Allow {call.tool}{above}? [y/N] "
        bar = "│ " if self._console.encoding.startswith("utf") else "| "
        if rows:
            shown = Text("\n").join(Text.assemble((bar, colour), row) for row in rows)
            self._console.print(shown, soft_wrap=True)
        return label

    async def _discard_keys(self, keys: Vt100Input) -> None:
        """Drop what was typed before this question was shown, and wait for the typist to stop."""
        get_typeahead(keys)
        last_key = self._withdrawn_at
        while True:
            if select.select([self._fd], [], [], 0)[0] and os.read(self._fd, 1 << 16):
                last_key = monotonic()
            if last_key is None or monotonic() - last_key >= QUIET_SECONDS:
                break
            await asyncio.sleep(0.02)
        self._withdrawn_at = None

    def _restore(self) -> None:
        """Give the terminal back, less unread keys, which the shell would take for a command."""
        with suppress(OSError, termios.error):  # the terminal has gone
            if self._editing:  # the run is stuck, so the editor cannot do it
                print(_PASTE_MODE_OFF, file=self._screen, flush=True)
            termios.tcsetattr(self._fd, termios.TCSAFLUSH, self._modes)


def _clear(session: PromptSession[str]) -> None:
    """Take the answer off the screen, to be drawn again below whatever is printed now."""
    session.app.renderer.erase()
    session.app.invalidate()
