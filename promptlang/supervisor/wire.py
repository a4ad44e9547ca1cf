"""The messages between a server and its worker: each a pickle, after its length."""

import asyncio
import pickle
from dataclasses import dataclass
from typing import Any, BinaryIO

from promptlang.supervisor.shapes import OpenQuestion

BEAT_SECONDS = 0.25
# How long a worker gets to end by itself.
GRACE_SECONDS = 2.0
OUT_OF_MEMORY = 77  # an exit status
_HEAD = 8


@dataclass(frozen=True, slots=True)
class Call:
    """Asks for a method of the worker's job. With no `id`, there is no reply."""

    id: int | None
    method: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Reply:
    id: int
    value: Any = None
    error: Exception | None = None


@dataclass(frozen=True, slots=True)
class Beat:
    """The worker's event loop turned. The figures are those that `Limits` bounds."""

    busy: float
    unattended: float
    requests: int


@dataclass(frozen=True, slots=True)
class News:
    """A run's latest events, after `skipped` others, and changes to its open questions.

    `streamed` has each reply's new text by its effect, to add after dropping the text of those in `void`.
    """

    events: list[dict[str, Any]]
    skipped: int
    opened: list[OpenQuestion]
    closed: list[int]
    void: set[int]
    streamed: dict[int, str]


def pack(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(_HEAD) + data


def read(stream: BinaryIO) -> Any:
    """The next message. Raises EOFError at the end."""
    return pickle.loads(stream.read(int.from_bytes(stream.read(_HEAD))))


async def aread(stream: asyncio.StreamReader) -> Any:
    """The next message. Raises EOFError at the end."""
    return pickle.loads(await stream.readexactly(int.from_bytes(await stream.readexactly(_HEAD))))
