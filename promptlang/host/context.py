"""The plugins that an application keeps across runs."""

import asyncio
import logging
import re
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Self

from promptlang.errors import PromptlangError
from promptlang.host.installs import Install, build
from promptlang.host.protocols import Plugin, Services
from promptlang.host.registry import SEGMENT, SUBAGENTS, InstallError, PackageRegistry, shown

logger = logging.getLogger("promptlang")

# How long a plugin gets to close.
CLOSE_SECONDS = 10.0


class HostContext:
    """Installs of the packages that a registry holds now. Any runs, threads and event loops may share it.

    `services` are the host-wide ones, which only a package's `construct` sees.
    """

    def __init__(self, registry: PackageRegistry, services: Mapping[str, object] | None = None) -> None:
        self._entries = registry.snapshot()
        self._services = Services(services)
        self._installs: dict[str, Install] = {}
        self._lock = threading.RLock()
        self._closed: Future[None] | None = None

    def install(self, package: str, name: str | None = None, config: object = None) -> str:
        """Install a package, and return its local name: by default, the second segment of its own.

        If the config is refused or `construct` fails, the plugin is installed as unavailable.
        """
        if package not in self._entries:
            raise InstallError(
                "UnknownPackage",
                f"Plugin package `{package}` is not in the registry; "
                "add it with PackageRegistry.add before building the HostContext",
            )
        name = package.partition("/")[2] if name is None else name
        if not isinstance(name, str) or not re.fullmatch(SEGMENT, name):
            raise InstallError("InvalidName", f"`{name}` is not a Plugin name: use only a-z 0-9 - _ and .")
        if (package == SUBAGENTS.name) != (name == "subagents"):
            raise InstallError(
                "ReservedName",
                f"Plugin package `{package}` cannot be installed as {name}: "
                "a native Plugin keeps its own name, and no other package may take it",
            )
        with self._lock:
            self._check_open()
            self.check_free(name)
            load = self._entries[package].load
            self._installs[folded(name)] = build(name, package, load, config, self._services)
        return name

    def check_free(self, name: str) -> None:
        """Raise `NameTaken` if a model could not tell this name from an installed one."""
        if (taken := self._installs.get(folded(name))) is not None:
            raise InstallError(
                "NameTaken", f"The Plugin name `{name}` is taken: `{taken.name}` is already installed"
            )

    def installs(self) -> list[Install]:
        """What is installed now, oldest first."""
        with self._lock:
            self._check_open()
            return list(self._installs.values())

    async def aclose(self) -> None:
        """Close every plugin, once. It returns only when they are closed, even if it is cancelled."""
        with self._lock:
            first = self._closed is None
            closed = self._closed = self._closed or Future()
        if not first:
            await asyncio.wait([asyncio.wrap_future(closed)], timeout=CLOSE_SECONDS)
            return
        try:
            if closing := [
                _close(each.name, each.plugin)
                for each in self._installs.values()
                if each.plugin is not None and type(each.plugin).aclose is not Plugin.aclose
            ]:
                work = asyncio.gather(*closing)
                try:
                    await asyncio.shield(work)
                except asyncio.CancelledError:
                    await work
                    raise
        finally:
            closed.set_result(None)

    def close(self) -> None:
        """Do as `aclose` does, and wait."""
        # On a thread, as the caller's may be running an event loop.
        thread = threading.Thread(target=lambda: asyncio.run(self.aclose()), daemon=True)
        thread.start()
        thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        names = [each.name for each in list(self._installs.values())]
        return f"HostContext({shown(self._entries)}, installed={names})"

    def _check_open(self) -> None:
        if self._closed is not None:
            raise PromptlangError("Configuration", "the HostContext is closed")


def folded(name: str) -> str:
    return name.replace("-", "_").replace(".", "_")


async def _close(name: str, plugin: Plugin) -> None:
    try:
        async with asyncio.timeout(CLOSE_SECONDS):
            await plugin.aclose()
    except Exception:
        logger.exception("the plugin '%s' did not close", name)
