"""Adds a row to the log of a run that has ended, and so has no recorder."""

from time import time
from typing import Any

from promptlang.journal.codec import dumps
from promptlang.journal.database import RunRecord
from promptlang.journal.log import checksum
from promptlang.journal.records import JournalError


def annex(run: RunRecord, kind: str, data: Any) -> None:
    """Commit a row after the last attempt's end. This takes the lock, as a driver numbers its own rows."""
    file, text = run.journal.file, dumps(data)
    if not file.locks.acquire(run.id):
        raise JournalError(f"the run {run.id} is in use by another process; try again")
    try:
        with file.transaction() as db:
            db.execute(
                "INSERT INTO entries SELECT id + 1, attempt, ?, ?, NULL, CAST(? AS TEXT), ? FROM entries"
                " WHERE id > ? AND id < ? ORDER BY id DESC LIMIT 1",
                [time(), kind, text, checksum(kind, None, text), *run.span],
            )
    finally:
        file.locks.release(run.id)
