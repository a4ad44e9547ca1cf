"""Turns what a worker sends into a model's reply, refusing a slip that would otherwise fail the session."""

import json
from collections.abc import Mapping, Sequence

from promptlang.dispatch.shapes import DispatchError
from promptlang.engine import ModelReply, ModelRequest, ToolCall


def model_reply(request: ModelRequest, reply: object, calls: object) -> ModelReply:
    """A reply that is not text is sent as JSON. The engine holds it to the schema."""
    text = "" if reply is None else clean(reply) if isinstance(reply, str) else _json(reply, "reply")
    if calls is not None and (isinstance(calls, str) or not isinstance(calls, Sequence)):
        raise DispatchError("calls should be a list, each with a name and arguments")
    if calls:
        made = tuple(_call(request, call, number) for number, call in enumerate(calls, 1))
        return ModelReply(text, made, "tool_calls")
    # After tool calls, a loop takes an empty reply as its end.
    may_be_empty = reply is not None and request.round > 1 and request.messages[-1].role == "tool"
    if not text.strip() and not may_be_empty:
        raise DispatchError("give a reply that is not empty" + (", or calls" if request.tools else ""))
    return ModelReply(text, (), "stop")


def clean(text: str) -> str:
    """Text with no lone surrogate, which JSON can carry and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def _call(request: ModelRequest, call: object, number: int) -> ToolCall:
    offered = [tool.name for tool in request.tools]
    if not offered or not request.calls_allowed:
        raise DispatchError("this round takes no tool calls: give a reply")
    if not isinstance(call, Mapping) or call.keys() - {"id", "name", "arguments"}:
        raise DispatchError(f"call {number} should be an object with a name and arguments, and nothing else")
    name, arguments = call.get("name"), call.get("arguments")
    if name not in offered:
        raise DispatchError(f"the tool {name!r:.80} is not on offer. On offer: {', '.join(offered)}")
    if not isinstance(arguments, dict | None):
        raise DispatchError(f"the arguments of call {number} should be an object")
    return ToolCall(f"call_{request.id}_{number}", str(name), _json(arguments or {}, f"call {number}"))


def _json(value: object, subject: str) -> str:
    try:
        return clean(json.dumps(value, ensure_ascii=False, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise DispatchError(f"{subject} is not JSON data: {error}") from None
