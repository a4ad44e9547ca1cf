"""What differs between the servers that speak the chat completions format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


def _switch(name: str, on: object, off: object) -> dict[bool, dict[str, Any]]:
    return {True: {name: on}, False: {name: off}}


_EFFORT = _switch("reasoning_effort", "medium", "none")
_TEMPLATE = _switch("chat_template_kwargs", {"enable_thinking": True}, {"enable_thinking": False})


@dataclass(frozen=True, slots=True)
class Preset:
    """An OpenAI-compatible provider: where it is, and how it wants a request.

    `thinking` has the fields that switch thinking on and off, and `body` those of every request.
    `schemas` says what `response_format` does there: the model is `shown` the schema and held to it,
    or is at best `held` to it, so that the text must state it too, or the field is `unknown`.
    `call_fields` go on a reply's first call if this provider did not make it.
    """

    base_url: str
    key_variables: tuple[str, ...] = ()
    url_variable: str | None = None
    needs_key: bool = False
    max_tokens: str = "max_tokens"
    thinking: Mapping[bool, Mapping[str, Any]] = field(default_factory=lambda: _EFFORT)
    body: Mapping[str, Any] = field(default_factory=dict)
    schemas: Literal["shown", "held", "unknown"] = "held"
    schemas_with_tools: bool = False
    tool_choice: bool = True
    call_fields: Mapping[str, Any] = field(default_factory=dict)
    lists_windows: bool = True


PRESETS = {
    "openai": Preset(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        needs_key=True,
        max_tokens="max_completion_tokens",
        schemas="shown",
        schemas_with_tools=True,
        lists_windows=False,
    ),
    "ollama": Preset("http://localhost:11434/v1", ("OLLAMA_API_KEY",), "OLLAMA_HOST", tool_choice=False),
    "llamacpp": Preset(
        "http://localhost:8080/v1", ("LLAMA_API_KEY",), "LLAMACPP_BASE_URL", thinking=_TEMPLATE
    ),
    "vllm": Preset("http://localhost:8000/v1", ("VLLM_API_KEY",), "VLLM_BASE_URL", thinking=_TEMPLATE),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "GEMINI_BASE_URL",
        needs_key=True,
        schemas="shown",
        # Gemini refuses an unsigned call. This is Google's stand-in for a call that another model made.
        call_fields={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
        lists_windows=False,
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        "OPENROUTER_BASE_URL",
        needs_key=True,
        thinking=_switch("reasoning", {"enabled": True}, {"enabled": False}),
        # Otherwise it can cut the middle out of a long conversation and say nothing.
        body={"plugins": [{"id": "context-compression", "enabled": False}]},
    ),
}


def preset_at(host: str) -> Preset:
    """The ways of the server that `openai:` is pointed at, as far as its host tells."""
    if host.endswith((".api.openai.com", ".openai.azure.com")):
        return PRESETS["openai"]
    hosted = (each for each in PRESETS.values() if each.base_url.startswith(f"https://{host}/"))
    return next(hosted, PRESETS["vllm"])
