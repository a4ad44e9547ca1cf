"""`--watch`: runs a command again each time that one of its files is saved."""

import signal
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

import click

from promptlang.cli import INTERRUPTED
from promptlang.cli.terminal import printable
from promptlang.watch import changes


def rerun(
    arguments: list[str],
    files: Callable[[], Iterable[Path]],
    end: Callable[[subprocess.Popen[bytes]], None] = lambda process: None,
) -> NoReturn:
    """Run `promptlang ARGUMENTS` now and after each change, until Ctrl-C.

    Each run is a process, which is the one way to end Lua that is stuck in C when the fix is saved.
    `end` may stop the process gently before it is killed.
    """
    # Being terminated must not leave a run behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as running:
        for changed in changes(files):
            running.close()
            click.secho(printable(_heading(changed)), bold=True, err=True)
            process = subprocess.Popen([sys.executable, "-P", "-m", "promptlang", *arguments])
            running.enter_context(process)
            running.callback(process.kill)
            running.callback(end, process)
    raise SystemExit(INTERRUPTED)


def _heading(changed: list[Path]) -> str:
    if not changed:
        return "Watching for changes. Ctrl-C stops."
    others = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
    return f"\n{changed[0]}{others} changed"
