"""Models by name. Nothing heavy is imported, and nothing is opened, until the first request."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Literal

from promptlang.engine import ModelInfo
from promptlang.errors import PromptlangError
from promptlang.host.protocols import Model

__all__ = ["connect"]


def connect(
    name: str | None,
    *,
    env: Mapping[str, str],
    base_url: str | None = None,
    api_key: str | None = None,
    context: int | None = None,
    thinks: Literal["never", "always", "on request"] | None = None,
    max_reply_bytes: int = 16 << 20,
    silence_timeout: float = 120,
    notify: Callable[[str], None] | None = None,
) -> Model | None:
    """The model that `name` stands for.

    With no name it is the embedded model if the `local` extra is installed, and else None.
    `notify` takes a line for the person who runs the prompt.
    """
    if name is None and find_spec("xllamacpp") is None:
        return None
    provider, _, model = ("local" if name is None else name).partition(":")
    if provider == "openai" and model.strip():
        from promptlang.providers.endpoint import ReplyLimits
        from promptlang.providers.openai import OpenAIModel

        return OpenAIModel(
            ModelInfo(model, provider, context, thinks),
            base_url if base_url is not None else env.get("OPENAI_BASE_URL") or None,
            api_key if api_key is not None else env.get("OPENAI_API_KEY"),
            ReplyLimits(max_reply_bytes, silence_timeout),
        )
    raise PromptlangError(
        "Configuration",
        f"{name!r} is not a model name; use openai:NAME, local, local:FILE.gguf or local:OWNER/REPO",
    )
