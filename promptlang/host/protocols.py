"""What the host needs of a model and of a tool."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, runtime_checkable

from promptlang.engine import ModelFailure, ModelInfo, ModelReply, ModelRequest, Origin, ToolOutput, ToolSpec

T = TypeVar("T")

# Takes a piece of text, and whether it is reasoning.
OnText: TypeAlias = Callable[[str, bool], object]


@runtime_checkable
class Model(Protocol):
    """A model that answers rounds. One object may serve many requests at once."""

    @property
    def info(self) -> ModelInfo:
        """What is known of the model, with no I/O."""

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply | ModelFailure:
        """Answer one round. A failure is returned, not raised. A dropped round is cancelled."""

    async def aclose(self) -> None:
        """Release the model's connections."""


@dataclass(frozen=True, slots=True)
class ToolContext(Generic[T]):
    """What a tool knows of one call. `context` is the run's `context=`, which no model sees or sets."""

    context: T
    tool: str
    execution: str
    origin: Origin
    by_model: bool


class ToolError(Exception):
    """A tool failed, and the message is safe for a model. Any other exception is hidden from it."""


class Plugin(Protocol):
    """The tools under one name. One object may serve many calls and runs at once."""

    def tools(self) -> Sequence[ToolSpec]:
        """List the tools. A run reads this once."""

    async def call(self, context: ToolContext[Any], arguments: dict[str, Any]) -> ToolOutput:
        """Run the tool that `context` names, or raise `ToolError`. A dropped call is cancelled."""
