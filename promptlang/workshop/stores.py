"""The files in a run's store: asked of its worker while it runs, and else found by a replay."""

import asyncio
from contextlib import suppress
from time import monotonic

from aiohttp import web

from promptlang.supervisor import Supervisor, WorkerLost
from promptlang.workshop.runs import Runs

_KEPT_STORES = 4
# How long a replay stands for a run that is still going elsewhere.
_FRESH_SECONDS = 3


class Stores:
    def __init__(self, supervisor: Supervisor, runs: Runs) -> None:
        self._supervisor, self._runs = supervisor, runs
        self._kept: dict[object, dict[str, str]] = {}
        self._replaying = asyncio.Lock()

    async def listing(self, id: str) -> list[dict[str, object]]:
        sizes = None
        if hosted := self._supervisor.runs.get(id):
            with suppress(WorkerLost):  # it ended just now
                sizes = await hosted.file_sizes()
        if sizes is None:
            sizes = {path: len(text.encode()) for path, text in (await self._replayed(id)).items()}
        return [{"path": path, "size": sizes[path]} for path in sorted(sizes)]

    async def text(self, id: str, path: str) -> str:
        if hosted := self._supervisor.runs.get(id):
            with suppress(WorkerLost):
                if (text := await hosted.file(path)) is not None:
                    return text
        if (text := (await self._replayed(id)).get(path)) is None:
            raise web.HTTPNotFound(text=f"the run's store has no file {path!r}")
        return text

    async def _replayed(self, id: str) -> dict[str, str]:
        async with self._replaying:
            record = await asyncio.to_thread(self._runs.record, id)
            key = (
                id,
                record.attempt,
                record.status,
                record.status == "running" and monotonic() // _FRESH_SECONDS,
            )
            if key not in self._kept:
                self._kept[key] = await self._supervisor.files(id)
                if len(self._kept) > _KEPT_STORES:
                    del self._kept[next(iter(self._kept))]
            return self._kept[key]
