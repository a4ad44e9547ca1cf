"""Finds the files that a recorded run left in its store, by replaying it."""

import asyncio
from collections.abc import Mapping
from os import PathLike

from promptlang.api.replaying import Replay
from promptlang.errors import PromptlangError

_LAST_STEP_SECONDS = 1


class Retracing(Replay):
    """Unlike a replay, it takes the step after a cut-short run's last answer, as that may write files."""

    def __init__(self, run: str, journal: PathLike[str]) -> None:
        super().__init__(run, journal)
        self._last_step_may_spin, self._may_spin = self._may_spin, False

    async def files(self) -> dict[str, str]:
        limit = asyncio.create_task(self._limit_last_step())
        try:
            return _copied((await self.result()).store)
        except PromptlangError as error:
            if error.kind == "Diverged" or error.store is None:
                raise
            return _copied(error.store)
        finally:
            limit.cancel()

    async def _limit_last_step(self) -> None:
        if self._last_step_may_spin:
            while not self._playback.exhausted:
                await asyncio.sleep(0.1)
            await asyncio.sleep(_LAST_STEP_SECONDS)
            self.cancel()


def _copied(store: object) -> dict[str, str]:
    assert isinstance(store, Mapping), "a replay's store is in memory"
    return dict(store)
