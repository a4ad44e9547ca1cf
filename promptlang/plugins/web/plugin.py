"""The plugin object, which lists the tools and routes their calls."""

import logging
from collections.abc import Sequence
from importlib.metadata import version
from ssl import SSLContext
from typing import Any

from promptlang.engine import ToolOutput, ToolSpec
from promptlang.host.protocols import Plugin, Services, ToolContext
from promptlang.plugins.web.arguments import FetchArguments, SearchArguments
from promptlang.plugins.web.config import Config, provider_from_environment
from promptlang.plugins.web.policy import Resolver
from promptlang.plugins.web.workers import Workers

_log = logging.getLogger(__name__)

_FETCH = "Fetch a web page and return its main article as Markdown. Also reads plain text, JSON and XML."
_SEARCH = "Search the web. Returns JSON with each result's title, URL and description."


class Web(Plugin):
    """Each call has its own connections, so nothing here belongs to one event loop."""

    def __init__(self, name: str, config: Config, services: Services) -> None:
        self._name = name
        self._policy = config.fetch
        self._provider = config.search or provider_from_environment()
        self._resolver = services.get("promptforge/resolver", Resolver) or Resolver()
        self._tls = services.get("promptforge/tls", SSLContext)
        self._user_agent = config.fetch.user_agent or f"promptlang/{version('promptlang')}"
        self._workers = Workers()
        parameters = FetchArguments.parameters()
        parameters["properties"]["max_chars"]["maximum"] = config.fetch.max_chars
        self._tools = [ToolSpec(f"{name}/fetch", _FETCH, parameters, repeatable=True)]
        if self._provider:
            self._tools.append(
                ToolSpec(f"{name}/search", _SEARCH, SearchArguments.parameters(), repeatable=True)
            )
        else:
            _log.info("%s/search is off; to enable it, set BRAVE_API_KEY or SEARXNG_URL", name)

    def tools(self) -> Sequence[ToolSpec]:
        return self._tools

    async def call(self, context: ToolContext[Any], arguments: dict[str, Any]) -> ToolOutput:
        # These import aiohttp, which a run that calls neither tool may not need.
        from promptlang.plugins.web import fetch, http, search

        if self._provider and context.tool == f"{self._name}/search":
            query = SearchArguments.read(arguments)
            async with http.session(self._user_agent, self._tls) as session:
                return ToolOutput(await search.search(session, self._provider, query))
        request = FetchArguments.read(arguments)
        guard = fetch.Guard(self._policy, self._resolver)
        async with http.session(self._user_agent, self._tls, guard, self._policy.connect_timeout) as session:
            return ToolOutput(await fetch.fetch(session, self._policy, self._workers, request))

    async def aclose(self) -> None:
        self._workers.close()
