"""Turns one effect into its answer, by way of a model, a plugin or the clock."""

import asyncio
import logging
from collections.abc import Mapping

from promptlang.engine import (
    Answer,
    Effect,
    Elapsed,
    ModelFailure,
    ModelReply,
    ModelRequest,
    Timer,
    ToolFailure,
    ToolRequest,
)
from promptlang.engine.events import Listener, TextStreamed, ToolStarted
from promptlang.errors import PromptlangError
from promptlang.host.protocols import Model, OnText, Plugin, ToolContext, ToolError
from promptlang.host.usage import Meter

logger = logging.getLogger("promptlang")


class Performer:
    """The models and plugins of one run. `models` is by role, with the default model under None."""

    def __init__(
        self,
        models: Mapping[str | None, Model],
        plugins: Mapping[str, Plugin],
        *,
        execution: str,
        context: object = None,
        listener: Listener | None = None,
    ) -> None:
        self._models = models
        self._plugins = plugins
        self._execution = execution
        self._context = context
        self._listener = listener
        self.meter = Meter()

    async def perform(self, effect: Effect) -> Answer:
        """Answer an effect. An exception from here ends the run."""
        match effect:
            case ModelRequest():
                return await self._round(effect)
            case ToolRequest():
                return await self._call(effect)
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

    async def _call(self, request: ToolRequest) -> Answer:
        if self._listener is not None:
            self._listener(ToolStarted(request.origin, request.id))
        tool = request.tool
        context = ToolContext(self._context, tool, self._execution, request.origin, request.turn is not None)
        try:
            return await self._plugins[tool.partition("/")[0]].call(context, request.arguments)
        except ToolError as error:
            return ToolFailure(str(error).encode(errors="replace").decode())
        except (Exception, asyncio.CancelledError) as error:
            _report(error, f"the tool {tool}")
            return ToolFailure(f"the tool {tool} failed")


def _report(error: BaseException, culprit: str) -> None:
    """Log an unexpected exception, but let through the cancellation of a dropped effect."""
    task = asyncio.current_task()
    if isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling():
        raise error
    logger.error("%s raised an exception", culprit, exc_info=error)
