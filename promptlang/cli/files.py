"""The files that `--input` and `--output` name, and standard output."""

import os
import shutil
import sys
from typing import BinaryIO

import click

from promptlang.cli.terminal import printable


def read_input(stream: BinaryIO) -> str:
    """Read UTF-8 text, less the BOM and the CRs that some editors add."""
    try:
        return stream.read().decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"is not UTF-8 text (line {line}): save it as UTF-8"
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    raise click.BadParameter(f"{stream.name!r} {cause}", param_hint="--input")


def check_output(path: str) -> None:
    """Refuse a path that `write_output` would fail on, before anything is paid for. It changes nothing."""
    try:
        if not os.path.basename(path):
            raise OSError(0, "it is not a file's name")
        if not _is_special(path):
            with _draft(path) as draft:
                os.remove(draft.name)
    except OSError as error:
        raise click.BadParameter(f"cannot write {path!r}: {error.strerror}", param_hint="--output") from None


def write_output(path: str, text: str) -> None:
    """Replace a file whole or not at all. Raises OSError."""
    if _is_special(path):
        with open(path, "wb") as stream:
            stream.write(text.encode())
        return
    draft = _draft(path)
    try:
        with draft:
            if os.path.exists(path):
                shutil.copymode(path, draft.name)
            draft.write(text.encode())
        os.replace(draft.name, os.path.realpath(path))
    except BaseException:
        os.remove(draft.name)
        raise


def print_result(text: str) -> None:
    """Write to standard output with a final newline: escaped on a terminal, and else exactly, as UTF-8."""
    if text:
        shown = printable(text) if sys.stdout.isatty() else text
        click.echo(shown.encode(), nl=not text.endswith("\n"))


def _is_special(path: str) -> bool:
    """Whether the path is a device or a pipe, which must be written in place."""
    try:
        os.stat(path)  # unlike `exists`, this tells of a name that is too long or a loop of links
    except FileNotFoundError:
        return False
    return not os.path.isfile(path)


def _draft(path: str) -> BinaryIO:
    folder = os.path.dirname(os.path.realpath(path))
    return open(os.path.join(folder, f".promptlang-{os.urandom(6).hex()}"), "xb")
