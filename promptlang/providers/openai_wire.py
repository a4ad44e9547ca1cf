"""The chat completions format: a request to bytes, and streamed chunks to a reply."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from promptlang.engine import Message, ModelInfo, ModelReply, ModelRequest, ToolCall, Usage
from promptlang.host.protocols import OnText
from promptlang.providers.endpoint import RequestFailed, stream_error

_MEMO = "openai"
_CALL_FIELDS = frozenset({"index", "id", "type", "function"})
_CUT_SHORT = {"length": "the token limit", "content_filter": "the provider's content filter"}


@dataclass(frozen=True, slots=True)
class Dialect:
    """What differs between servers: the output limit's field, and the fields that switch thinking."""

    max_tokens: str
    thinking: Mapping[bool, Mapping[str, Any]]


OPENAI = Dialect(
    "max_completion_tokens", {True: {"reasoning_effort": "medium"}, False: {"reasoning_effort": "none"}}
)
COMPATIBLE = Dialect(
    "max_tokens", {on: {"chat_template_kwargs": {"enable_thinking": on}} for on in (True, False)}
)


def encode_request(request: ModelRequest, model: ModelInfo, dialect: Dialect) -> bytes:
    """The body of a streamed request."""
    body: dict[str, Any] = {"model": model.id, "stream": True, "stream_options": {"include_usage": True}}
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.parameters},
            }
            for t in request.tools
        ]
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.max_tokens is not None:
        body[dialect.max_tokens] = request.max_tokens
    if request.thinking is not None and model.thinks not in ("never", "always"):
        body.update(dialect.thinking[request.thinking])
    try:
        messages = b",".join([m.memo.get(_MEMO) or _encode_message(m) for m in request.messages])
        return b'%b,"messages":[%b]}' % (orjson.dumps(body)[:-1], messages)
    except orjson.JSONEncodeError as error:
        raise RequestFailed("the request cannot be written as JSON", str(error)) from None


def _encode_message(message: Message) -> bytes:
    record: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        record["tool_calls"] = [_call_record(call) for call in message.tool_calls]
    if message.tool_call_id is not None:
        record["tool_call_id"] = message.tool_call_id
    # orjson's result can hold a buffer many times its length, which a long conversation would keep.
    encoded = message.memo[_MEMO] = bytes(memoryview(orjson.dumps(record)))
    return encoded


def _call_record(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments or "{}"}
    extra = call.provider_data if isinstance(call.provider_data, dict) else {}
    return {**extra, "id": call.id, "type": "function", "function": function}


@dataclass(slots=True)
class _PartialCall:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


class ReplyReader:
    """Puts one reply together from its chunks."""

    __slots__ = ("_calls", "_done", "_finish_reason", "_on_text", "_open", "_text", "_usage")

    def __init__(self, on_text: OnText | None) -> None:
        self._on_text = on_text
        self._text: list[str] = []
        self._calls: list[_PartialCall] = []
        self._open: dict[int | None, _PartialCall] = {}
        self._finish_reason: str | None = None
        self._usage: Usage | None = None
        self._done = False

    def feed(self, events: list[bytes]) -> bool:
        """Take in events, and say whether the stream is over."""
        pieces: list[tuple[str, bool]] = []
        try:
            for event in events:
                if event == b"[DONE]":
                    self._done = True
                    break
                self._add_chunk(orjson.loads(event), pieces)
        except (ValueError, TypeError, LookupError, AttributeError):
            raise RequestFailed(
                "the model's reply is malformed", event.decode(errors="replace"), transient=True
            ) from None
        # Outside the `try`, so that a fault in the listener is not blamed on the provider.
        if self._on_text is not None:
            for text, is_reasoning in pieces:
                self._on_text(text, is_reasoning)
        return self._done

    def _add_chunk(self, chunk: Any, pieces: list[tuple[str, bool]]) -> None:
        if chunk.get("error"):
            raise stream_error(chunk)
        if usage := chunk.get("usage"):
            self._usage = _read_usage(usage)
        if not (choices := chunk.get("choices")):
            return
        choice = choices[0]
        if reason := choice.get("finish_reason"):
            self._finish_reason = _string(reason)
        if not (delta := choice.get("delta")):
            if not (delta := choice.get("message")):
                return
            self._done = self._done or "delta" not in choice
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            pieces.append((_string(thought), True))
        if text := delta.get("content"):
            self._text.append(_string(text))
            pieces.append((text, False))
        for fragment in delta.get("tool_calls") or ():
            self._add_fragment(fragment)

    def _add_fragment(self, fragment: Any) -> None:
        function = fragment.get("function") or {}
        index, call_id, name = fragment.get("index"), fragment.get("id"), function.get("name")
        call = self._open.get(index)
        if call is None or (name and call.name and _starts_another(call, fragment)):
            call = self._open[index] = self._open[None] = _PartialCall(_string(call_id or ""))
            self._calls.append(call)
        if name:
            call.name = _string(name)
        if arguments := function.get("arguments"):
            call.arguments.append(arguments if type(arguments) is str else orjson.dumps(arguments).decode())
        if not _CALL_FIELDS.issuperset(fragment):
            call.extra.update((k, v) for k, v in fragment.items() if k not in _CALL_FIELDS and v is not None)

    def reply(self, history: tuple[Message, ...]) -> ModelReply:
        """The reply, if all of it came. Its calls get ids that nothing in `history` has."""
        if self._finish_reason == "error":
            raise RequestFailed("the provider reported an error during its reply", transient=True)
        if not self._done and self._finish_reason is None:
            raise RequestFailed("the model's reply ended before it was whole", transient=True)
        calls = self._whole_calls(history) if self._calls else ()
        return ModelReply("".join(self._text), calls, self._finish_reason, self._usage)

    def _whole_calls(self, history: tuple[Message, ...]) -> tuple[ToolCall, ...]:
        taken = {message.tool_call_id for message in history}
        cut_by = _CUT_SHORT.get(self._finish_reason or "")
        calls = []
        for call in self._calls:
            arguments = "".join(call.arguments).strip()
            if cut_by and call is self._calls[-1] and not _is_json(arguments):
                raise RequestFailed(f"the model's tool call was cut off by {cut_by}")
            call_id = call.id if call.id.strip() and call.id not in taken else f"call_{os.urandom(12).hex()}"
            taken.add(call_id)
            calls.append(ToolCall(call_id, call.name, arguments or "{}", call.extra or None))
        return tuple(calls)


def _starts_another(call: _PartialCall, fragment: Any) -> bool:
    """Whether a fragment with a name begins a call after `call`.

    Some servers give all calls one index or none, and one id or none. Others repeat the name and the id
    in every fragment of one call.
    """
    function, call_id = fragment["function"], fragment.get("id")
    if function["name"] != call.name or (call_id and call_id != call.id):
        return True
    if not call_id and fragment.get("index") is None:
        return True
    if call_id and not function.get("arguments"):
        return False
    closed = bool(call.arguments) and call.arguments[-1].rstrip().endswith("}")
    return closed and _is_json("".join(call.arguments))


def _is_json(text: str) -> bool:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    return True


def _string(value: object) -> str:
    if type(value) is not str:
        raise TypeError(value)
    return value


def _read_usage(usage: Any) -> Usage:
    return Usage(
        int(usage.get("prompt_tokens") or 0),
        int(usage.get("completion_tokens") or 0),
        int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
        int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0),
    )
