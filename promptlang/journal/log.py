"""Decodes a run's rows in order, as each may refer to those before it."""

import json
from dataclasses import replace
from typing import Any
from zlib import crc32

from promptlang.engine import Stop
from promptlang.journal.codec import untagged
from promptlang.journal.effects import unpack
from promptlang.journal.records import Entry, Key


def checksum(kind: str, effect: int | None, data: bytes) -> int:
    """SQLite checks its own structure, but would hand back a damaged answer as a good one."""
    return crc32(data, crc32(f"{kind} {'' if effect is None else effect} ".encode()))


class Log:
    """The entries of one run so far. A row that makes no sense raises ValueError or LookupError."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._effects: dict[tuple[int, int | None], Entry] = {}
        self._answers: dict[tuple[int, int | None], Entry] = {}

    def add(
        self, seq: int, attempt: int, time: float, kind: str, effect: int | None, text: bytes, crc: int
    ) -> None:
        if seq != len(self.entries) + 1:
            raise ValueError(f"row {len(self.entries) + 1} is missing")
        if checksum(kind, effect, text) != crc:
            raise ValueError(f"the checksum of row {seq} is wrong")
        data, place = json.loads(text), (attempt, effect)
        head = seq, attempt, time, kind
        match kind:
            case "effect":
                value = unpack(data, lambda earlier: self.entries[earlier - 1].value)
                key = Key(value.origin.task, data["digest"], data["occurrence"])
                entry = self._effects[place] = Entry(*head, value, effect, key, data.get("model"))
            case "answer":
                asked = self._effects[place]
                if (recalled := data.get("recalled")) is None:
                    value, reused = untagged(data), data.get("reused")
                    entry = Entry(*head, value, effect, asked.key, asked.model, asked.time, None, reused)
                else:
                    original = self.entries[recalled - 1]
                    entry = replace(
                        original, seq=seq, attempt=attempt, effect=effect, key=asked.key, recalled=recalled
                    )
                self._answers[place] = entry
            case "stop":
                entry = Entry(*head, Stop())
            case "event":
                entry = Entry(*head, self._event(data, place), effect)
            case _:
                entry = Entry(*head, data, effect)
        self.entries.append(entry)

    def _event(self, data: dict[str, Any], place: tuple[int, int | None]) -> Any:
        match data["type"]:
            case "RoundSent" | "ToolIssued":
                request = self._effects[place].value
                return untagged(data | {"origin": request.origin, "request": request})
            case "RoundEnded" | "ToolLanded":
                answer = untagged(data["answer"]) if "answer" in data else self._answers[place].value
                return untagged(data | {"answer": answer})
            case "RunEnded":
                return untagged(data | {"outcome": untagged(data["outcome"])})
        return untagged(data)
