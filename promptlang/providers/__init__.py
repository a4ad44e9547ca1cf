"""Models by name. Nothing heavy is imported, and nothing is opened, until the first request."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal

from promptlang.engine import ModelInfo
from promptlang.errors import PromptlangError
from promptlang.host.protocols import Model
from promptlang.providers.endpoint import ReplyLimits
from promptlang.providers.local import LocalModel, is_installed, is_source
from promptlang.providers.openai import OpenAIModel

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
    info, limits = ModelInfo("", None, context, thinks), ReplyLimits(max_reply_bytes, silence_timeout)
    if name is None:
        return LocalModel(None, info, limits, env, notify) if is_installed() else None
    provider, _, model = name.partition(":")
    if provider == "openai" and model.strip():
        return OpenAIModel(
            replace(info, id=model, provider=provider),
            base_url if base_url is not None else env.get("OPENAI_BASE_URL") or None,
            api_key if api_key is not None else env.get("OPENAI_API_KEY"),
            limits,
        )
    if name == "local" or (provider == "local" and is_source(model)):
        return LocalModel(model or None, info, limits, env, None)
    raise PromptlangError(
        "Configuration",
        f"{name!r} is not a model name; use openai:NAME, local, local:FILE.gguf or local:OWNER/REPO",
    )
