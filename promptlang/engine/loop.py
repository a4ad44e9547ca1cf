"""`models.infer`, `models.loop` and the compactors."""

from collections.abc import Callable
from typing import NoReturn

from promptlang.engine import checks, subagents, toolcalls
from promptlang.engine.effects import Message, ModelFailure
from promptlang.engine.messages import MessageList
from promptlang.engine.records import size
from promptlang.engine.roles import Handle, required_model
from promptlang.engine.rounds import Rounds, empty, failed, fits
from promptlang.engine.state import Entry
from promptlang.engine.tools import scope
from promptlang.lua import Fault, Native, Value, Waiting, type_name


def _infer(entry: Entry, handle: Handle | None, name: str, prompt: Value, options: Value) -> Waiting[str]:
    text = checks.text(prompt, f"{name}: prompt")
    checks.options(entry, options, name, {})
    answer = yield from Rounds(entry).ask(handle or required_model(entry), (Message("user", text),))
    if isinstance(answer, ModelFailure):
        raise failed(answer)
    if answer.calls:
        raise Fault(f"{name}: the model asked for a tool, but only models.loop runs tools")
    if not answer.text.strip():
        raise empty(answer)
    return answer.text


def _loop(entry: Entry, handle: Handle | None, name: str, messages: Value, options: Value) -> Waiting[None]:
    if type_name(options) not in ("nil", "function", "table"):
        checks.refuse(options, f"{name}: the second argument", "an options table or a compactor function")
    compactor = options if type_name(options) == "function" else None
    if compactor is None:
        compactor = checks.options(entry, options, name, {"compactor": checks.function}).get("compactor")
    if not isinstance(messages, MessageList):
        checks.refuse(messages, f"{name}: the list", "from messages.new()")
    declared = entry.world.prompt.frontmatter.tool_max_rounds
    cap = max(1, entry.world.inputs.limits.tool_max_rounds if declared is None else declared)
    rounds, tool_rounds = Rounds(entry), 0
    while tool_rounds < cap:
        if entry.chain.notices:
            messages.extend([Message("user", notice) for notice in subagents.take_notices(entry)])
        model, offered = handle or required_model(entry), scope(entry)
        request, total_bytes = messages.request()
        if not fits(entry.chain, model, request, total_bytes):
            yield from _compact(entry, messages, compactor, "precheck", None)
            continue
        answer = yield from rounds.ask(model, request, tuple(offered.values()))
        if isinstance(answer, ModelFailure):
            if not answer.overflow:
                raise failed(answer)
            yield from _compact(entry, messages, compactor, "provider", answer.detail)
        elif answer.calls:
            messages.extend((yield from toolcalls.run_round(entry, answer, offered)))
            tool_rounds += 1
        else:
            text = answer.text if answer.text.strip() else ""
            if not text and not (tool_rounds and answer.finish_reason == "stop"):
                raise empty(answer)
            messages.extend([Message("assistant", text, provider_data=answer.provider_data)])
            return
    message = (
        f"the tool loop reached its cap of {cap} rounds without a final reply; tool_max_rounds sets the cap"
    )
    raise Fault(message, "tool_loop_exhausted", "Tool")


def _compact(
    entry: Entry, messages: MessageList, compactor: Value, reason: str, detail: str | None
) -> Waiting[None]:
    if compactor is None:
        raise _exhausted(reason, detail)
    before = _request_size(messages)
    yield from entry.world.vm.run_function(entry, compactor, reason)
    if _request_size(messages) >= before:
        raise Fault(
            "the compactor returned without making the request smaller; to give up, call compactors.fail"
        )


def _request_size(messages: MessageList) -> int:
    """Measure the request in bytes, at the precheck's 4 tokens a message. Providers count images too."""
    return sum(size(message, images=True) + 16 for message in messages.request()[0])


def _exhausted(reason: str, detail: str | None = None) -> Fault:
    message = f"the request is too large for the model's context window (reason: {reason})"
    return Fault(message, "context_exhausted", "ContextExhausted", detail=detail, reason=reason)


def _fail(_: Entry, reason: Value = None, *__: Value) -> NoReturn:
    raise _exhausted(checks.one_of("precheck", "provider")(reason, "compactors.fail: reason"))


def _both_forms(method: str, run: Callable[..., Waiting[object]]) -> dict[str, Native]:
    """Offer a function in `models`, for the section's model, and as a method of handles."""
    name = f"models.{method}"

    def function(entry: Entry, first: Value = None, options: Value = None, *surplus: Value) -> object:
        if isinstance(first, Handle):
            raise Fault(f"{name} does not take a handle; write handle:{method}(...)")
        checks.at_most(2, name, surplus)
        return run(entry, None, name, first, options)

    def on_handle(
        entry: Entry, this: Value = None, first: Value = None, options: Value = None, *surplus: Value
    ) -> object:
        if not isinstance(this, Handle):
            raise Fault(f"{method} is a method of a handle: write handle:{method}(...), with a colon")
        checks.at_most(2, f"handle:{method}", surplus)
        return run(entry, this, f"handle:{method}", first, options)

    return {name: function, f"{Handle.name}:{method}": on_handle}


NATIVES: dict[str, Native] = {
    **_both_forms("infer", _infer),
    **_both_forms("loop", _loop),
    "compactors.fail": _fail,
}
