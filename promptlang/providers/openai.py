"""A model behind any OpenAI-compatible chat endpoint."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from promptlang.engine import ModelFailure, ModelInfo, ModelReply, ModelRequest
from promptlang.host.protocols import OnText
from promptlang.providers.endpoint import Endpoint, ReplyLimits, RequestFailed, clean_key, join_url
from promptlang.providers.openai_wire import COMPATIBLE, OPENAI, ReplyReader, encode_request

if TYPE_CHECKING:
    from promptlang.providers.transport import Transport

_OPENAI_HOST = "api.openai.com"


class OpenAIModel:
    """Streams chat completions. Each event loop that uses it has its own connections."""

    def __init__(self, info: ModelInfo, base_url: str | None, key: str | None, limits: ReplyLimits) -> None:
        url = join_url(f"https://{_OPENAI_HOST}/v1" if base_url is None else base_url, "/chat/completions")
        host, key = urlsplit(url).hostname or "", clean_key(key)
        self.info = info
        self._endpoint = Endpoint(url, {"Authorization": f"Bearer {key}"} if key else {}, key, limits)
        self._dialect = OPENAI if host.endswith((_OPENAI_HOST, ".openai.azure.com")) else COMPATIBLE
        self._lacks_key = host == _OPENAI_HOST and not key
        self._open: dict[asyncio.AbstractEventLoop, tuple[Transport, AsyncGenerator[None, None]]] = {}

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply | ModelFailure:
        if self._lacks_key:
            return ModelFailure(
                f"openai:{self.info.id} has no credentials: set OPENAI_API_KEY,"
                " or set OPENAI_BASE_URL to a server that needs no key"
            )
        reader = ReplyReader(on_text)
        try:
            transport = await self._transport()
            await transport.post(encode_request(request, self.info, self._dialect), reader.feed)
            return reader.reply(request.messages)
        except RequestFailed as failure:
            return failure.report(self._endpoint.key)

    async def aclose(self) -> None:
        if opened := self._open.get(asyncio.get_running_loop()):
            await opened[1].aclose()

    async def _transport(self) -> Transport:
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            from promptlang.providers.transport import Transport

            self._open[loop] = opened = Transport(self._endpoint), self._lifetime(loop)
            await anext(opened[1])
        return self._open[loop][0]

    async def _lifetime(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        """Close a loop's connections when this is closed, which a loop does as it shuts down."""
        try:
            yield
        finally:
            await self._open.pop(loop)[0].aclose()
