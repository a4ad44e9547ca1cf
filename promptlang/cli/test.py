"""`promptlang test`: runs case files and reports what differed."""

import os
import threading
import traceback
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future
from functools import lru_cache
from pathlib import Path

import click

from promptlang.cli import INTERRUPTED
from promptlang.cli.terminal import printable


@click.command("test")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path), metavar="[PATH]...")
@click.option("-k", "pattern", default="", metavar="TEXT", help="Run only the cases whose name holds TEXT.")
@click.option("-v", "--verbose", is_flag=True, help="Also list the cases that pass.")
def test(paths: tuple[Path, ...], pattern: str, verbose: bool) -> None:
    """Run case files offline, with a scripted model, tools and clock.

    A folder is searched for *.cases.yaml. With no PATH, the current folder is.
    """
    suite = _Suite(paths or (Path(),), pattern, verbose)
    # Python handles a signal between its own instructions, and Lua can stay in C for ever. So the
    # cases run on another thread, and Ctrl-C ends the process without waiting for it.
    threading.Thread(target=suite.run, daemon=True).start()
    try:
        passed = suite.passed.result()
    except KeyboardInterrupt:
        try:
            click.echo(printable(f"\ninterrupted {suite.place}"), err=True)
        finally:
            os._exit(INTERRUPTED)
    raise SystemExit(0 if passed else 1)


class _Suite:
    def __init__(self, paths: Iterable[Path], pattern: str, verbose: bool) -> None:
        self.passed: Future[bool] = Future()
        self.place = "before the first case"
        self._paths = paths
        self._pattern = pattern
        self._verbose = verbose

    def run(self) -> None:
        try:
            self.passed.set_result(self._run_all())
        except BaseException as error:
            self.passed.set_exception(error)

    def _run_all(self) -> bool:
        from promptlang.document import load
        from promptlang.testing import find_case_files, read_cases, run_case

        load_prompt = lru_cache(maxsize=16)(load)
        files = find_case_files(self._paths)
        counts: Counter[str] = Counter()
        for found in (found for file in files for found in read_cases(file)):
            if found.name is not None and self._pattern.casefold() not in found.name.casefold():
                continue
            title = str(found.file) if found.name is None else f"{found.file}:{found.line}: {found.name}"
            self.place = f"in {title}"
            try:
                reasons = run_case(found, load_prompt)
            except Exception:
                reasons = [f"a fault in promptlang itself:\n{traceback.format_exc()}"]
            counts["failed" if reasons else "passed"] += 1
            self._report(title.replace("\n", "\\n"), reasons)
        if not counts:
            problem = f"no case's name holds {self._pattern!r}" if files else "found no *.cases.yaml file"
            click.echo(problem, err=True)
        passed = counts["passed"] > 0 and counts["failed"] == 0
        click.secho(f"{counts['passed']} passed, {counts['failed']} failed", fg="green" if passed else "red")
        return passed

    def _report(self, title: str, reasons: list[str]) -> None:
        if reasons:
            details = "".join("  " + reason.replace("\n", "\n    ") + "\n" for reason in reasons)
            click.echo(click.style("FAIL ", fg="red", bold=True) + printable(f"{title}\n{details}"))
        elif self._verbose:
            click.echo(click.style("ok   ", fg="green") + printable(title))
