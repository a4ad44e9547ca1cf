"""A provider on loopback that speaks chat completions and Anthropic's Messages API, with faults on demand.

    with WireServer() as server:
        server.script(Refuse(429), Reply("cut", fault="drop"), Reply("Hello"))
        server.respond = lambda seen: Reply(seen.last_text)  # or decide for each request

The request's path picks the format. A request that breaks a provider's rules gets a 400.
"""

import asyncio
import json
import re
import threading
from dataclasses import dataclass, field

from aiohttp import web

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


@dataclass(frozen=True)
class Call:
    """A tool call, whose arguments are sent in pieces. An `id` of None is left out."""

    name: str
    arguments: str = "{}"
    id: str | None = "call_1"


@dataclass(frozen=True)
class Reply:
    """A streamed reply. `signature` is the opaque field that must come back.

    Half-way through, a `fault` of "drop" cuts the connection, "end" ends the body in good order, "error"
    sends an error event, "garbage" sends what is not JSON, and "stall" goes silent. "hang up" sends nothing.
    """

    text: str = ""
    calls: tuple[Call, ...] = ()
    thinking: str = ""
    signature: str = ""
    finish: str | None = None
    input_tokens: int = 7
    output_tokens: int = 3
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    indexed: bool = True
    fault: str | None = None
    error: str = "Overloaded"


@dataclass(frozen=True)
class Refuse:
    """An HTTP error."""

    status: int
    message: str = "no"
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Events:
    """A stream of exactly these events."""

    events: list


@dataclass(frozen=True)
class Seen:
    """A request, with views of it that read the same in both formats."""

    wire: str
    path: str
    headers: dict
    body: dict

    def blocks(self, kind):
        contents = [self.body.get("system"), *(m["content"] for m in self.body["messages"])]
        contents = [[{"type": "text", "text": c}] if isinstance(c, str) else c or [] for c in contents]
        return [block for content in contents for block in content if block["type"] == kind]

    @property
    def texts(self):
        return [block["text"] for block in self.blocks("text")]

    @property
    def last_text(self):
        return self.texts[-1]

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def calls(self):
        """The id, name and arguments of each call in the history."""
        if self.wire == "anthropic":
            return [(b["id"], b["name"], b["input"]) for b in self.blocks("tool_use")]
        calls = [call for m in self.body["messages"] for call in m.get("tool_calls", ())]
        return [(c["id"], c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]

    @property
    def results(self):
        """The call id and text of each tool result."""
        if self.wire == "anthropic":
            return [(b["tool_use_id"], b.get("content", "")) for b in self.blocks("tool_result")]
        return [(m["tool_call_id"], m["content"]) for m in self.body["messages"] if m["role"] == "tool"]


class WireServer:
    """`seen` has every chat request. `models` is the model list, which is a 404 while it is empty."""

    def __init__(self):
        self.seen, self.models, self.lookups = [], [], []
        self.respond = lambda seen: Reply(f"echo: {seen.last_text}")

    def script(self, *answers):
        """Give these answers in turn, and the last one from then on."""
        waiting = list(answers)
        self.respond = lambda seen: waiting.pop(0) if len(waiting) > 1 else waiting[0]

    def base_url(self, provider):
        return self.origin if provider == "anthropic" else f"{self.origin}/v1"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._start())
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/v1/messages", self._chat)
        app.router.add_get("/v1/models{name:.*}", self._models)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _models(self, request):
        self.lookups.append(request.path)
        name = request.match_info["name"].lstrip("/")
        if found := [model for model in self.models if name in ("", model["id"])]:
            return web.json_response(found[0] if name else {"data": found})
        raise web.HTTPNotFound

    async def _chat(self, request):
        wire = "anthropic" if request.path.endswith("/messages") else "openai"
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(wire, request.path, headers, await request.json())
        self.seen.append(seen)
        broken = next(_broken_rules(seen), None)
        answer = Refuse(400, broken) if broken else self.respond(seen)
        if isinstance(answer, Refuse):
            error = {"type": "error", "error": {"message": answer.message}}
            return web.json_response(error, status=answer.status, headers=answer.headers)
        if isinstance(answer, Events):
            return web.Response(body=_encode(answer.events), content_type="text/event-stream")
        content, ending = (anthropic_events if wire == "anthropic" else openai_events)(answer)
        if answer.fault is None:
            return web.Response(body=_encode(content + ending), content_type="text/event-stream")
        return await _fail(request, answer, content)


async def _fail(request, reply, content):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    if reply.fault != "hang up":
        await response.prepare(request)
        await response.write(_encode(content))
    match reply.fault:
        case "drop" | "hang up":
            request.transport.close()
        case "error":
            error = {"type": "error", "error": {"type": "overloaded_error", "message": reply.error}}
            await response.write(_encode([error]))
        case "garbage":
            await response.write(_encode(["{not json"]))
        case "stall":
            await asyncio.Event().wait()
    return response


def _encode(events):
    def lines(event):
        if isinstance(event, str):
            return f"data: {event}\n\n"
        return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"

    return "".join(map(lines, events)).encode()


def _pieces(text):
    size = max(4, len(text) // 8)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _finish(reply):
    return reply.finish or ("tool_calls" if reply.calls else "stop")


def openai_events(reply):
    """The chunks that carry a reply, and those that end it."""
    deltas = [{"role": "assistant", "content": None}]
    deltas += [{"reasoning_content": piece} for piece in _pieces(reply.thinking)]
    deltas += [{"content": piece} for piece in _pieces(reply.text)]
    for number, call in enumerate(reply.calls):
        index = {"index": number} if reply.indexed else {}
        first = {**index, "type": "function", "function": {"name": call.name, "arguments": ""}}
        if call.id is not None:
            first["id"] = call.id
        if reply.signature:
            first["extra_content"] = {"google": {"thought_signature": reply.signature}}
        rest = [{**index, "function": {"arguments": piece}} for piece in _pieces(call.arguments)]
        deltas += [{"tool_calls": [fragment]} for fragment in (first, *rest)]
    usage = {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
    last = {"choices": [{"index": 0, "delta": {}, "finish_reason": _finish(reply)}]}
    content = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return content, [last, {"choices": [], "usage": usage}, "[DONE]"]


def block_events(index, start, *deltas):
    """The events of one content block of the Messages API."""
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def anthropic_events(reply):
    """The events that carry a reply, and those that end it."""

    def deltas(kind, key, text):
        return [{"type": f"{kind}_delta", key: piece} for piece in _pieces(text)]

    blocks = []
    if reply.thinking or reply.signature:
        start = {"type": "thinking", "thinking": "", "signature": ""}
        signature = {"type": "signature_delta", "signature": reply.signature}
        blocks.append([start, *deltas("thinking", "thinking", reply.thinking), signature])
    if reply.text:
        blocks.append([{"type": "text", "text": ""}, *deltas("text", "text", reply.text)])
    for call in reply.calls:
        start = {"type": "tool_use", "name": call.name, "input": {}} | ({"id": call.id} if call.id else {})
        blocks.append([start, *deltas("input_json", "partial_json", call.arguments)])
    usage = {
        "input_tokens": reply.input_tokens - reply.cached_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "output_tokens": 1,
    }
    content = [{"type": "message_start", "message": {"content": [], "usage": usage}}, {"type": "ping"}]
    for index, block in enumerate(blocks):
        content += block_events(index if reply.indexed else 0, *block)
    last = {
        "type": "message_delta",
        "delta": {"stop_reason": _STOP_REASONS.get(_finish(reply), reply.finish)},
        "usage": {
            "input_tokens": None,
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"thinking_tokens": reply.reasoning_tokens},
        },
    }
    return content, [last, {"type": "message_stop"}]


def _broken_rules(seen):
    ids = [call[0] for call in seen.calls]
    for name in seen.tools + [call[1] for call in seen.calls]:
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
            yield f"bad tool name {name}"
    if len(set(seen.tools)) < len(seen.tools) or len(set(ids)) < len(ids):
        yield "tool names and call ids must be unique"
    if sorted(ids) != sorted(result[0] for result in seen.results):
        yield "each call needs one result"
    if seen.wire != "anthropic":
        return
    if "max_tokens" not in seen.body or "anthropic-version" not in seen.headers:
        yield "max_tokens and anthropic-version are required"
    if not all(re.fullmatch(r"[a-zA-Z0-9_-]+", call_id) for call_id in ids):
        yield "bad call id"
    if not all(text.strip() for text in seen.texts):
        yield "text content blocks must contain non-whitespace text"
    if not seen.body["messages"]:
        yield "at least one message is required"
    asked = 0
    for message in seen.body["messages"]:
        if message["role"] not in ("user", "assistant") or not message["content"]:
            yield "a message must be a user's or an assistant's, and have content"
        kinds = [block["type"] for block in message["content"]]
        if kinds[:asked] != ["tool_result"] * asked:
            yield "all results must lead the message after their calls"
        asked = kinds.count("tool_use")
