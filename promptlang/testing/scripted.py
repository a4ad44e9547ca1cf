"""A run of the real engine on a virtual clock, with its requests answered by the caller."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC
from decimal import Decimal
from typing import TypeAlias

from promptlang.api.settings import resolve
from promptlang.document import Prompt
from promptlang.engine import (
    Answer,
    Dropped,
    Elapsed,
    Failed,
    Focus,
    Input,
    Limits,
    MemoryStore,
    ModelInfo,
    ModelRequest,
    Outcome,
    Pending,
    PluginInfo,
    Run,
    RunInputs,
    Timer,
    ToolRequest,
    ToolSpec,
)
from promptlang.engine.events import Event, Logged
from promptlang.errors import PromptlangError
from promptlang.host.protocols import Services
from promptlang.host.slots import Slots
from promptlang.plugins import user_input
from promptlang.testing.cases import OPERATOR_TOOL, Setup
from promptlang.testing.scripts import Request, Scripts, Unscripted, as_text

# Gives a request's answer and the seconds until it lands, or raises `Unscripted`.
Responder: TypeAlias = Callable[[Request], tuple[Answer, float]]


@dataclass(frozen=True, slots=True)
class Transcript:
    """What a scripted run did. `calls` are the tool calls that started."""

    outcome: Outcome | Unscripted
    store: MemoryStore
    log: list[str] = field(default_factory=list)
    requests: list[ModelRequest] = field(default_factory=list)
    calls: list[ToolRequest] = field(default_factory=list)
    elapsed: float = 0


def run_scripted(
    prompt: Prompt, setup: Setup, respond: Responder | None = None, *, lines: set[int] | None = None
) -> Transcript:
    """Run a prompt to its end. Unless `respond` is given, the set-up's scripts answer its requests.

    `lines` gains the file lines on which Lua ran.
    """
    store = MemoryStore(setup.store)
    try:
        settings = resolve(dict(setup.limits), env=setup.env)
        inputs = _inputs(setup, settings.limits(prompt, setup.env))
    except PromptlangError as error:
        return Transcript(Failed(error.kind, error.message), store)
    host = _Host(respond or Scripts(setup).answer, Slots(settings.max_tool_calls))
    run = Run(prompt, inputs, store=store, listener=host.hear, lines=lines)
    outcome: Outcome | Unscripted
    try:
        state = run.step()
        while isinstance(state, Pending):
            state = run.step(host.advance(state))
        outcome = state
    except Unscripted as unscripted:
        outcome = unscripted
        run.cancel()
        run.step()
    return Transcript(outcome, store, host.log, host.requests, host.calls, float(host.now))


class _Host:
    """Starts effects and lands their answers one at a time: by due time, then in the order issued."""

    def __init__(self, respond: Responder, slots: Slots) -> None:
        # Decimal, so that 0.1 + 0.2 falls on the same instant as 0.3.
        self.now = Decimal(0)
        self.log: list[str] = []
        self.requests: list[ModelRequest] = []
        self.calls: list[ToolRequest] = []
        self._respond = respond
        self._slots = slots
        self._due: list[tuple[Decimal, int]] = []
        self._answers: dict[int, Answer] = {}

    def hear(self, event: Event) -> None:
        if isinstance(event, Logged):
            self.log.append(event.message)

    def advance(self, pending: Pending) -> list[Input]:
        """Act on a step's effects, and return the next step's inputs."""
        withdrawn = set(pending.withdrawn)
        for gone in withdrawn:
            self._slots.remove(gone)
            self._answers.pop(gone, None)
        for effect in pending.effects:
            match effect:
                case _ if effect.id in withdrawn:
                    pass
                case Timer():
                    self._schedule(effect.id, Elapsed(), effect.seconds)
                case ToolRequest():
                    self._slots.add(effect)
                case _:
                    if isinstance(effect, ModelRequest):
                        self.requests.append(effect)
                    self._schedule(effect.id, *self._respond(effect))
        for call in self._slots.start():
            self.calls.append(call)
            self._schedule(call.id, *self._respond(call))
        if withdrawn:
            return [(gone, Dropped()) for gone in pending.withdrawn]
        return [self._land()]

    def _schedule(self, effect: int, answer: Answer, delay: float) -> None:
        self._answers[effect] = answer
        heapq.heappush(self._due, (self.now + Decimal(repr(delay)), effect))

    def _land(self) -> Input:
        while self._due:
            instant, effect = heapq.heappop(self._due)
            if effect in self._answers:
                self.now = instant
                self._slots.remove(effect)
                return effect, self._answers.pop(effect)
        raise RuntimeError("the run is waiting, but it is owed no answer")


def _inputs(setup: Setup, limits: Limits) -> RunInputs:
    focus = None
    if setup.section is not None:
        item = (setup.item,) if "item" in setup.model_fields_set else ()
        focus = Focus(tuple(setup.section), item, setup.var)
    inputs = RunInputs(
        args=as_text(setup.args),
        default_model=ModelInfo("scripted", context=setup.context, thinks="on request"),
        plugins=_plugins(setup),
        limits=limits,
        seed=setup.seed,
        focus=focus,
        stubs=frozenset(setup.stubs),
    )
    if (start := setup.started_at) is None:
        return inputs
    return replace(inputs, started_at=start if start.tzinfo else start.replace(tzinfo=UTC))


def _plugins(setup: Setup) -> tuple[PluginInfo, ...]:
    specs = [ToolSpec(tool) for tool in setup.tools]
    preludes = {}
    if setup.operator is not None:
        name = OPERATOR_TOOL.partition("/")[0]
        specs += user_input.UserInput(name, None, Services({})).tools()
        preludes[name] = user_input.package.prelude
    tools: dict[str, list[ToolSpec]] = {name: [] for name in setup.plugins}
    for spec in specs:
        tools.setdefault(spec.id.partition("/")[0], []).append(spec)
    return tuple(PluginInfo(name, tuple(own), preludes.get(name)) for name, own in tools.items())
