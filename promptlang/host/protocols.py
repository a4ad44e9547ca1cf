"""What the host needs of a model and of a tool."""

from collections.abc import Callable
from typing import Protocol, TypeAlias, runtime_checkable

from promptlang.engine import ModelFailure, ModelInfo, ModelReply, ModelRequest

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
