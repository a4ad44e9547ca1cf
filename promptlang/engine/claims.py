"""Finds conflicting uses of the store from a run's structure, so that timing never matters.

Identities form a tree, and each is joined only into the one that it forked from. So a claim can be
carried up through the joins that have happened, and compared with a fork on the way down.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from promptlang.engine.paths import Pattern, parents


@dataclass(slots=True, eq=False)
class Identity:
    """A task or a tool call. `forked` and `joined` are readings of its parent's `clock`."""

    name: str
    parent: Identity | None = None
    forked: int = 0
    joined: int | None = None
    clock: int = 0

    def fork(self, name: str) -> Identity:
        self.clock += 1
        return Identity(name, self, self.clock)

    def join(self) -> None:
        if self.joined is None and self.parent is not None:
            self.joined = self.parent.clock

    def follows(self, other: Identity, time: int) -> bool:
        """Whether what `other`, which is not joined, did at `time` precedes this identity's next step."""
        below: Identity = self
        while below is not other and below.parent is not None:
            if below.parent is other:
                return time < below.forked
            below = below.parent
        return below is other


class Conflict(Exception):
    """Two unordered identities used one path, and at least one of them changed it."""


# The latest claim of each identity: its time, and the name of the identity that first made it.
_Holders: TypeAlias = dict[Identity, tuple[int, str]]


class Claims:
    """All the claims of a run, by path."""

    def __init__(self) -> None:
        self._claims: dict[str, dict[str, _Holders]] = {"read": {}, "write": {}, "touch": {}, "glob": {}}
        self._changed: defaultdict[str, set[str]] = defaultdict(set)
        # Patterns by the length of their fixed prefix, then by that prefix.
        self._patterns: defaultdict[int, dict[str, dict[str, Pattern]]] = defaultdict(dict)

    def read(self, who: Identity, path: str) -> None:
        self._check(who, "read", path, ("write", "touch"))
        self._add(who, "read", path)

    def write(self, who: Identity, path: str) -> None:
        above = list(parents(path))
        self._check(who, "write", path, ("write", "read", "touch"))
        self._check_patterns(who, "write", path)
        for directory in above:
            self._check(who, "touch", directory, ("write", "read"))
            self._check_patterns(who, "touch", directory)
        self._add(who, "write", path)
        for directory in above:
            self._add(who, "touch", directory)
        for place in (path, *above):
            directory, _, name = place.rpartition("/")
            self._changed[directory].add(name)

    def glob(self, who: Identity, pattern: Pattern) -> None:
        for path in sorted(pattern.search(lambda directory: self._changed.get(directory, ()))):
            self._check(who, "glob", path, ("write", "touch") if pattern.directories else ("write",))
        self._patterns[len(pattern.prefix)].setdefault(pattern.prefix, {})[pattern.text] = pattern
        self._add(who, "glob", pattern.text)

    def _add(self, who: Identity, kind: str, key: str) -> None:
        self._claims[kind].setdefault(key, {})[who] = who.clock, who.name

    def _check_patterns(self, who: Identity, kind: str, path: str) -> None:
        for length, by_prefix in self._patterns.items():
            for pattern in by_prefix.get(path[:length], {}).values():
                if (kind == "write" or pattern.directories) and pattern.matches(path):
                    self._check(who, kind, path, ("glob",), pattern.text)

    def _check(
        self, who: Identity, kind: str, path: str, against: Iterable[str], key: str | None = None
    ) -> None:
        for other_kind in against:
            holders = self._claims[other_kind].get(key or path)
            if not holders:
                continue
            # Claims that were joined into one identity are kept as one, so that checks stay short.
            merged: _Holders = {}
            for holder, claim in holders.items():
                time, name = claim
                while holder.joined is not None and holder.parent is not None:
                    time = holder.joined
                    holder = holder.parent
                if not who.follows(holder, time):
                    raise Conflict(
                        f"store conflict on '{path}': {_CLAIMS[kind]} by {who.name} is concurrent with "
                        f"{_CLAIMS[other_kind]} by {name}; give each its own path, or join one first"
                    )
                merged[holder] = max(merged.get(holder, (time, name)), (time, name))
            self._claims[other_kind][key or path] = merged


_CLAIMS = {
    "read": "a read",
    "write": "a write",
    "touch": "a touch (a write below it)",
    "glob": "a read (a glob)",
}
