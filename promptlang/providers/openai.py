"""A model behind any OpenAI-compatible chat endpoint."""

from urllib.parse import urlsplit

from promptlang.engine import ModelFailure, ModelInfo, ModelReply, ModelRequest
from promptlang.host.protocols import OnText
from promptlang.providers.connections import Connections
from promptlang.providers.endpoint import Endpoint, ReplyLimits, RequestFailed, clean_key, join_url
from promptlang.providers.openai_wire import COMPATIBLE, OPENAI, ReplyReader, encode_request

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
        self._connections = Connections(self._endpoint)

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply | ModelFailure:
        if self._lacks_key:
            return ModelFailure(
                f"openai:{self.info.id} has no credentials: set OPENAI_API_KEY,"
                " or set OPENAI_BASE_URL to a server that needs no key"
            )
        reader = ReplyReader(on_text)
        try:
            transport = await self._connections.transport()
            await transport.post(encode_request(request, self.info, self._dialect), reader.feed)
            return reader.reply(request.messages)
        except RequestFailed as failure:
            return failure.report(self._endpoint.key)

    async def aclose(self) -> None:
        await self._connections.aclose()
