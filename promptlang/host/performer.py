"""Turns one effect into its answer, by way of a model, a plugin or the clock."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from promptlang.engine import (
    Answer,
    Effect,
    Elapsed,
    ModelFailure,
    ModelReply,
    ModelRequest,
    StoreError,
    Timer,
    ToolFailure,
    ToolOutput,
    ToolRequest,
    ToolStore,
)
from promptlang.engine.events import Listener, TextStreamed, ToolStarted
from promptlang.errors import PromptlangError
from promptlang.host.protocols import Model, OnText, Plugin, Services, ToolContext, ToolError
from promptlang.host.usage import Meter

if TYPE_CHECKING:
    from promptlang.host.approval import Gate

logger = logging.getLogger("promptlang")


class Performer:
    """The models and plugins of one run. `models` is by role, with the default model under None."""

    def __init__(
        self,
        models: Mapping[str | None, Model],
        *,
        execution: str,
        services: Services,
        gate: "Gate | None" = None,
        context: object = None,
        listener: Listener | None = None,
    ) -> None:
        self._models = models
        self.plugins: Mapping[str, Plugin] = {}
        self._services = services
        self._gate = gate
        self._execution = execution
        self._context = context
        self._listener = listener
        self.meter = Meter()

    async def perform(self, effect: Effect, store_of: Callable[[int], ToolStore]) -> Answer:
        """Answer an effect. An exception from here ends the run."""
        match effect:
            case ModelRequest():
                return await self._round(effect)
            case ToolRequest():
                return await self._call(effect, partial(store_of, effect.id))
            case Timer():
                await asyncio.sleep(effect.seconds)
                return Elapsed()
        raise PromptlangError("Internal", f"this host cannot perform a {type(effect).__name__}")

    async def _round(self, request: ModelRequest) -> Answer:
        model = self._models[request.role if request.role in self._models else None]
        self.meter.requests += 1
        try:
            answer = await model.complete(request, self._on_text(request))
            if not isinstance(answer, (ModelReply, ModelFailure)):
                raise TypeError(f"complete() returned a {type(answer).__name__}, not a ModelReply")
        except PromptlangError:
            raise
        except (Exception, asyncio.CancelledError) as error:
            _report(error, f"the model {model.info.id}")
            return ModelFailure(f"the model {model.info.id} failed with {type(error).__name__}")
        if isinstance(answer, ModelReply) and answer.usage is not None:
            self.meter.add(answer.usage)
        return answer

    def _on_text(self, request: ModelRequest) -> OnText | None:
        if (listener := self._listener) is None:
            return None
        return lambda text, reasoning: listener(TextStreamed(request.origin, request.id, text, reasoning))

    async def _call(self, request: ToolRequest, open_store: Callable[[], ToolStore]) -> Answer:
        tool, listener = request.tool, self._listener
        try:
            # Every call of a catalog tool comes through here, whoever asked for it.
            if self._gate is not None and (refusal := await self._gate.check(request, listener)) is not None:
                return ToolFailure(refusal)
            if listener is not None:
                listener(ToolStarted(request.origin, request.id))
            context = ToolContext(
                self._context,
                tool,
                self._execution,
                request.origin,
                request.turn is not None,
                self._services,
                listener or _unheard,
                request.id,
                open_store,
            )
            output = await self.plugins[tool.partition("/")[0]].call(context, request.arguments)
            if not isinstance(output, ToolOutput) or not isinstance(output.text, str):
                raise TypeError(f"call() returned a {type(output).__name__}, not a ToolOutput of text")
            return output
        except ToolError as error:
            return ToolFailure(str(error).encode(errors="replace").decode())
        except (Exception, asyncio.CancelledError) as error:
            _report(error, f"the tool {tool}")
            return ToolFailure(f"the tool {tool} failed")


def _unheard(event: object) -> None:
    pass


def _report(error: BaseException, culprit: str) -> None:
    """Log an unexpected exception, but let through what a dropped effect raises because it was dropped."""
    task = asyncio.current_task()
    if isinstance(error, asyncio.CancelledError | StoreError) and task is not None and task.cancelling():
        raise error
    logger.error("%s raised an exception", culprit, exc_info=error)
