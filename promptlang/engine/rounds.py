"""Model rounds: sending one, and judging beforehand whether it fits the model's window."""

from promptlang.engine import events
from promptlang.engine.effects import Message, ModelFailure, ModelReply, ModelRequest, OfferedTool
from promptlang.engine.records import size
from promptlang.engine.roles import Handle
from promptlang.engine.scheduler import interrupted
from promptlang.engine.state import Chain, Entry, Measure
from promptlang.lua import Fault, Waiting


def failed(failure: ModelFailure) -> Fault:
    return Fault(failure.message, "internal", "Completion", detail=failure.detail)


def empty(reply: ModelReply) -> Fault:
    if reply.finish_reason is None:
        return Fault("the model's reply was empty", "empty_model_reply", "Completion")
    message = f"the model's reply was empty (finish reason {reply.finish_reason})"
    return Fault(message, "empty_model_reply", "Completion", finish_reason=reply.finish_reason)


def _shared(earlier: tuple[Message, ...], later: tuple[Message, ...]) -> int:
    """Count the messages that two requests begin with."""
    if later[: len(earlier)] == earlier:
        return len(earlier)
    return next((i for i, (a, b) in enumerate(zip(earlier, later, strict=False)) if a != b), len(later))


def fits(chain: Chain, handle: Handle, messages: tuple[Message, ...], total_bytes: int) -> bool:
    """The precheck: whether a request leaves room in the window for the reply."""
    window = handle.model.context
    if window is None:
        return True
    tokens, measure = total_bytes // 4 + 4 * len(messages), chain.measure
    if measure and measure.model == handle.model.id:
        known = len(measure.messages)
        if (
            len(messages) > known
            and messages[known].role == "assistant"
            and messages[:known] == measure.messages
        ):
            rest = messages[known + 1 :]
            tokens = measure.tokens + sum(map(size, rest)) // 4 + 4 * len(rest)
    return tokens + min(handle.max_tokens or min(window // 8, 8192), window // 2) <= window


class Rounds:
    """The requests of one `models.infer` or `models.loop` call."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._origin = entry.origin()
        self._last: ModelRequest | None = None

    def ask(
        self, handle: Handle, messages: tuple[Message, ...], tools: tuple[OfferedTool, ...] = ()
    ) -> Waiting[ModelReply | ModelFailure]:
        chain, scheduler, last = self._entry.chain, self._entry.world.scheduler, self._last
        effect = scheduler.next_id()
        place = (last.loop, last.round + 1, _shared(last.messages, messages)) if last else (effect, 1, 0)
        options = handle.temperature, handle.max_tokens, handle.thinking
        request = self._last = ModelRequest(
            effect, self._origin, handle.label, messages, tools, *options, *place
        )
        if scheduler.emit:
            scheduler.emit(events.RoundSent(self._origin, request))
        [answer] = yield from scheduler.perform(chain.task, [request], "chat")
        if isinstance(answer, ModelReply):
            chain.task.turns += 1
            if usage := answer.usage:
                tokens = usage.input_tokens + usage.output_tokens - usage.reasoning_tokens
                chain.measure = Measure(handle.model.id, messages, tokens)
        elif not isinstance(answer, ModelFailure):
            raise interrupted()
        if scheduler.emit:
            turn = chain.task.turns if isinstance(answer, ModelReply) else None
            scheduler.emit(events.RoundEnded(self._origin, effect, answer, turn))
        return answer
