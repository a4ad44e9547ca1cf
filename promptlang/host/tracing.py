"""Reports a run as OpenTelemetry spans under the GenAI conventions.

Spans hold names, counts and kinds of error. They never hold an error's message, which may quote a
prompt, a reply or a key.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from promptlang.engine import (
    Answer,
    Effect,
    ModelFailure,
    ModelReply,
    ModelRequest,
    Origin,
    ToolFailure,
    ToolStore,
    events,
)
from promptlang.errors import PromptlangError
from promptlang.host.driver import Perform
from promptlang.host.protocols import Model

# Where the conventions' name for a provider is not ours.
_PROVIDERS = {"gemini": "gcp.gemini", None: "custom"}
_OUTCOME = "promptlang.outcome"


def is_on() -> bool:
    """Whether the application has set a tracer provider."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


class RunTrace:
    """The spans of one run. Its tasks interleave on one thread, so each span is given its parent."""

    def __init__(self, name: str, execution: str, models: Mapping[str | None, Model]) -> None:
        self._tracer = trace.get_tracer("promptlang")
        self._name, self._execution, self._models = name, execution, models
        # By task: the span that started it, which is not the task's to end, and then its open sections.
        self._stacks: dict[str, list[Span]] = {}
        self._effects: dict[int, Span] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """The run's span, under the current one. No span of the run outlasts it."""
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": self._name,
            "promptlang.execution": self._execution,
        }
        run = self._tracer.start_span(f"invoke_workflow {self._name}", attributes=attributes)
        self._stacks["0"] = [run]
        try:
            yield
        except PromptlangError as error:
            run.set_attributes(_known({"promptlang.line": error.line}))
            _fail(run, error.kind)
            raise
        except BaseException as error:
            _fail(run, type(error).__name__ if isinstance(error, Exception) else "Cancelled")
            raise
        finally:
            for effect in list(self._effects):
                self._drop(effect)
            for stack in reversed(self._stacks.values()):
                while len(stack) > 1:
                    _end_section(stack.pop(), "stopped")
            run.end()

    def around(self, perform: Perform) -> Perform:
        """Make an effect's span current while it is performed, so that a tool's own spans nest under it."""

        async def traced(effect: Effect, store_of: Callable[[int], ToolStore]) -> Answer:
            if (span := self._effects.get(effect.id)) is None:
                return await perform(effect, store_of)
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                return await perform(effect, store_of)

        return traced

    def before(self, listener: events.Listener | None) -> events.Listener:
        """A listener that traces each event, and then passes it on."""
        if listener is None:
            return self._record

        def both(event: events.Event) -> None:
            self._record(event)
            listener(event)

        return both

    def _record(self, event: events.Event) -> None:
        """Begin, mark or end the span that an event is about."""
        origin = event.origin
        match event:
            case events.TextStreamed():
                pass  # first, as most events are these
            case events.SectionStarted(entry=entry):
                span = self._begin(f"section {origin.section}", origin, {"promptlang.entry": entry})
                self._stacks[origin.task].append(span)
            case events.SectionEnded(how=how):
                _end_section(self._stacks[origin.task].pop(), how)
            case events.TaskSpawned(task=task):
                self._stacks[task] = [self._stacks[origin.task][-1]]
            case events.TaskEnded():
                del self._stacks[origin.task]
            case events.RoundSent(request=request):
                self._effects[request.id] = self._begin_round(request)
            case events.ToolIssued(request=call):
                attributes = {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": call.tool,
                    "gen_ai.tool.type": "function",
                    "promptlang.by_model": call.turn is not None,
                }
                self._effects[call.id] = self._begin(f"execute_tool {call.tool}", origin, attributes)
            case events.ToolStarted(effect=effect) if effect in self._effects:
                self._effects[effect].add_event("promptlang.started")
            case events.RoundRetried(_, effect, attempt, delay, failure) if effect in self._effects:
                self._effects[effect].add_event(
                    "promptlang.retry",
                    {"promptlang.attempt": attempt, "promptlang.delay": delay, "error.type": _kind(failure)},
                )
            case events.RoundEnded(_, effect, answer):
                _end_round(self._effects.pop(effect), answer)
            case events.ToolLanded(_, effect, result):
                span = self._effects.pop(effect)
                if isinstance(result, ToolFailure):
                    _fail(span, "tool_error")
                span.end()
            case events.RoundDropped(_, effect) | events.ToolDropped(_, effect):
                self._drop(effect)

    def _begin(
        self, name: str, origin: Origin, attributes: dict[str, Any], kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        parent = trace.set_span_in_context(self._stacks[origin.task][-1])
        place = {
            "promptlang.task": origin.task,
            "promptlang.section": origin.section,
            "promptlang.line": origin.line,
        }
        return self._tracer.start_span(name, parent, kind, _known(attributes | place))

    def _begin_round(self, request: ModelRequest) -> Span:
        info = self._models[request.role if request.role in self._models else None].info
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(info.provider, info.provider),
            "gen_ai.request.model": info.id,
            "gen_ai.request.temperature": request.temperature,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.output.type": None if request.schema is None else "json",
            "promptlang.role": request.role,
            "promptlang.round": request.round,
        }
        return self._begin(f"chat {info.id}", request.origin, attributes, SpanKind.CLIENT)

    def _drop(self, effect: int) -> None:
        span = self._effects.pop(effect)
        span.set_attribute(_OUTCOME, "dropped")
        span.end()


def _end_section(span: Span, how: str) -> None:
    span.set_attribute(_OUTCOME, how)
    if how == "failed":
        _fail(span, "section_error")
    span.end()


def _end_round(span: Span, answer: ModelReply | ModelFailure) -> None:
    if isinstance(answer, ModelFailure):
        _fail(span, _kind(answer))
    elif answer.finish_reason is not None:
        span.set_attribute("gen_ai.response.finish_reasons", [answer.finish_reason])
    if (usage := answer.usage) is not None:
        span.set_attributes(
            {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
                "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
            }
        )
    span.end()


def _kind(failure: ModelFailure) -> str:
    return "context_overflow" if failure.overflow else str(failure.status or "model_error")


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
