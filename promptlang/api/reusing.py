"""Turns `reuse=` into a run's seed, start time and source of old answers."""

from collections.abc import Callable
from dataclasses import replace

from promptlang.api.journalling import Journalling
from promptlang.engine import Input, Pending, RunInputs
from promptlang.errors import PromptlangError
from promptlang.journal.database import Journal
from promptlang.journal.reuse import Reuse


class Reusing:
    """The old runs of a new one. They are read at once, so that pruning them later does no harm."""

    def __init__(
        self, runs: object, journal: Journalling | None, objection: Callable[[str, str], str | None] | None
    ) -> None:
        names = [runs] if isinstance(runs, str) else runs
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise PromptlangError("Configuration", "reuse should be a run's id or 'last', or a list of them")
        if journal is None:
            raise PromptlangError("Configuration", "reuse needs a journal to find the run in: give journal=")
        self._journal = journal
        with Journal(journal.path) as opened:
            records = [opened.find(name) for name in names]
            self._inputs = records[0].inputs
            self.answers = Reuse(records, objection)

    def inherited(self, inputs: RunInputs, seed: int | None) -> RunInputs:
        """Without these, a request that holds a random number, the time or untrusted text would differ."""
        old = self._inputs
        return replace(inputs, seed=old.seed if seed is None else seed, started_at=old.started_at)

    def __call__(self, pending: Pending, /) -> list[Input]:
        assert self._journal.recorder is not None
        return self.answers.recall(self._journal.recorder, pending)
