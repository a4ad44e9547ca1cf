"""Decides which plugins a run has: those of the caller's host or of a default one, and Python tools."""

import logging
from collections.abc import Callable, Collection, Mapping
from typing import Any

from promptlang.api.settings import Settings
from promptlang.engine import PluginInfo
from promptlang.errors import PromptlangError
from promptlang.host.context import HostContext, folded
from promptlang.host.installs import Install, survey
from promptlang.host.protocols import Services
from promptlang.host.registry import MCP, SHIPPED, SUBAGENTS, USER_INPUT, WEB, InstallError, PackageRegistry

logger = logging.getLogger("promptlang")


class Hosting:
    """The plugins of one run. Nothing is installed until `open`, and only a default host is ever closed."""

    def __init__(
        self,
        declared: Collection[str],
        settings: Settings,
        *,
        host: HostContext | None = None,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        has_operator: bool = False,
    ) -> None:
        self._declared = declared
        self._functions: list[Install] = []
        if tools:
            from promptlang.plugins.functions import function_plugins

            self._functions = [
                Install(name, "tools=", each) for name, each in function_plugins(tools).items()
            ]
        self._owned = host is None
        self._wanted: list[tuple[str, str, object]] = []
        self._servers: Mapping[str, object] = {}
        if host is None:
            self._plan(settings, has_operator)
            # Searching the environment's distributions takes longer than a short run does.
            outside = any(package not in (*SHIPPED, SUBAGENTS.name) for package, _, _ in self._wanted)
            host = HostContext(PackageRegistry.discover(entry_points=outside))
        self._host = host

    def _plan(self, settings: Settings, has_operator: bool) -> None:
        wanted: dict[str, tuple[str, object]] = {"web": (WEB, None)}
        if has_operator or "user-input" in self._declared:
            wanted["user-input"] = USER_INPUT, None
        wanted["subagents"] = SUBAGENTS.name, None
        for name, install in settings.plugins.items():
            wanted[name] = install.package_for(name), install.config
        replaced = {folded(each.name) for each in self._functions}
        self._wanted = [
            (package, name, config)
            for name, (package, config) in wanted.items()
            # Undeclared plugins are in the catalog too, and no prompt may reach the web without saying so.
            if folded(name) not in replaced and (package != WEB or name in self._declared)
        ]
        if settings.mcp is not None:
            from promptlang.plugins.mcp import read_servers

            servers = read_servers(settings.mcp)
            self._servers = {name: entry for name, entry in servers.items() if folded(name) not in replaced}

    def open(self) -> list[Install]:
        """Make the installs, and return every plugin of the run."""
        for package, name, config in self._wanted:
            try:
                self._host.install(package, name, config)
            except InstallError as error:
                if error.variant != "UnknownPackage":
                    raise
                raise InstallError(
                    error.variant,
                    f"the plugin '{name}' cannot be installed, as there is no package `{package}`: set its "
                    "`package` to one that `promptlang plugins` lists, or pip install what offers it",
                ) from None
        for name, entry in self._servers.items():
            try:
                self._host.install(MCP, name, entry)
            except InstallError as error:
                logger.warning("the MCP server %r is left out: %s", name, error)
        for each in self._functions:
            self._host.check_free(each.name)
        return self._host.installs() + self._functions

    async def survey(self, installs: list[Install], services: Services) -> tuple[PluginInfo, ...]:
        """Describe the plugins once ready, and say how to supply each declared one that is absent."""
        present = {each.name for each in installs}
        absent = [
            PluginInfo(name, problem=self._absent(name)) for name in self._declared if name not in present
        ]
        return (*await survey(installs, services), *absent)

    def _absent(self, name: str) -> str:
        functions = f"give its tools as tools={{'{name}/NAME': function}}"
        if not self._owned:
            return f"is not installed: call install(PACKAGE, {name!r}) on the host, or {functions}"
        return (
            f"is not installed: add [plugins.{name}] to promptlang.toml, give an MCP server of that name "
            f"with --mcp FILE, or from Python {functions}"
        )

    async def aclose(self) -> None:
        if self._owned:
            await self._host.aclose()

    def close(self) -> None:
        if self._owned:
            self._host.close()


def refuse_beside_host(options: Mapping[str, object]) -> None:
    for name in ("plugins", "mcp"):
        if options.get(name) is not None:
            raise PromptlangError(
                "Configuration", f"{name}= cannot go with host=; install on the host instead"
            )
