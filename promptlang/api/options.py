"""The keyword arguments of a run, as types."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from promptlang.document import Prompt
from promptlang.engine import Store
from promptlang.engine.events import Listener
from promptlang.host.protocols import Model

Source: TypeAlias = Prompt | str | PathLike[str]
Args: TypeAlias = str | Mapping[str, Any] | None


class ModelTable(TypedDict):
    """A model by name, with where to reach it and what is known of it."""

    name: str
    base_url: NotRequired[str]
    api_key: NotRequired[str]
    api_key_env: NotRequired[str]
    context: NotRequired[int]
    thinks: NotRequired[Literal["never", "always", "on request"]]


class RunOptions(TypedDict, total=False):
    """What a run takes that no settings file can hold. None means absent."""

    tools: Mapping[str, Callable[..., Any]] | None
    input: str | None
    store: Store | Mapping[str, str] | None
    context: object
    on_event: Listener | None
    config: str | PathLike[str] | Literal[False] | None


class Options(RunOptions, total=False):
    """All keyword arguments of a run: those above, and the settings. None means absent."""

    model: str | ModelTable | Model | None
    models: Mapping[str, str | ModelTable | Model] | None
    base_url: str | None
    api_key: str | None
    timeout: float | None
    seed: int | None
    tool_max_rounds: int | None
    max_tool_calls: int | None
    max_tasks: int | None
    max_started_tasks: int | None
    max_lua_memory: int | None
    max_store_bytes: int | None
    max_reply_bytes: int | None
    silence_timeout: float | None
