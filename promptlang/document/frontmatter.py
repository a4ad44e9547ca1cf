"""The keys of a prompt's frontmatter, as pydantic models."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9_-]{0,63}$"
PLUGIN_PATTERN = r"^[a-z0-9_.-]+$"
VERSION_KEYS = ("promptforge", "promptlang")
ROUND_CAP_KEYS = ("tool_max_rounds", "max_tool_iterations")

ArgType = Literal["string", "boolean", "integer", "number", "array", "object"]
Keyword = Literal["thinking", "no-thinking", "frontier", "fast", "small", "creative", "chat"]
Name = Annotated[str, Field(pattern=NAME_PATTERN)]

_DEFAULT_TYPES: dict[ArgType, tuple[type, ...]] = {
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}


class _NotNull:
    """Marks a `T | None` field whose None means that the key is absent: a file may not write `null`."""

    @staticmethod
    def __get_pydantic_core_schema__(source: Any, handler: Any) -> Any:
        return handler(source)["schema"]


class _Map(BaseModel):
    # Deferred, so that a nested model is built once, as a part of `Frontmatter`.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class StoreFile(_Map):
    """A store file that the host supplies or collects."""

    path: str
    description: str


class Arg(_Map):
    """One declared argument."""

    type: ArgType
    optional: bool = Field(default=False, strict=True)
    default: Any = None
    description: Annotated[str | None, _NotNull] = None

    @field_validator("default")
    @classmethod
    def _fits_the_type(cls, default: Any, info: ValidationInfo) -> Any:
        declared = info.data.get("type")
        if default is None or declared is None:
            return default
        if type(default) not in _DEFAULT_TYPES[declared]:
            raise ValueError(f"must have the declared type `{declared}`")
        if declared == "integer" and not -(2**63) <= default < 2**63:
            raise ValueError("must be an `integer` that fits in 64 signed bits")
        if not _is_finite(default):
            raise ValueError(f"must be a JSON `{declared}`, with finite numbers only")
        return default


class Role(_Map):
    """What a prompt needs of one of its models."""

    keywords: tuple[Keyword, ...] = ()
    min_context: Annotated[int | None, Field(strict=True, ge=1, le=2**32 - 1), _NotNull] = None
    description: Annotated[str | None, _NotNull] = None

    @property
    def thinking(self) -> bool | None:
        """What the last hard keyword asks for, or None without one."""
        hard = [word for word in self.keywords if word in ("thinking", "no-thinking")]
        return hard[-1] == "thinking" if hard else None


def _add_second_spellings(schema: dict[str, Any]) -> None:
    """Pydantic's JSON Schema has only the first choice of an alias."""
    for first, second in (VERSION_KEYS, ROUND_CAP_KEYS):
        schema["properties"][second] = schema["properties"][first]
        schema.setdefault("allOf", []).append({"not": {"required": [first, second]}})


class Frontmatter(_Map):
    """The YAML map at the top of a prompt file."""

    model_config = ConfigDict(defer_build=False, json_schema_extra=_add_second_spellings)

    name: str
    description: str
    version: Annotated[int | None, Field(strict=True, ge=0), _NotNull] = Field(
        default=None, validation_alias=AliasChoices(*VERSION_KEYS)
    )
    tool_max_rounds: Annotated[int | None, Field(strict=True, le=1000), _NotNull] = Field(
        default=None, validation_alias=AliasChoices(*ROUND_CAP_KEYS)
    )
    input: Annotated[StoreFile | None, _NotNull] = None
    output: Annotated[StoreFile | None, _NotNull] = None
    plugins: tuple[Annotated[str, Field(pattern=PLUGIN_PATTERN)], ...] = Field(
        default=(), json_schema_extra={"uniqueItems": True}
    )
    include: tuple[str, ...] = ()
    args: Annotated[dict[Name, Arg] | None, _NotNull] = None
    models: dict[Name, Role] = Field(default_factory=dict)

    @property
    def declared_args(self) -> Mapping[str, Arg]:
        """`args`, or the implicit `prose` arg of a prompt without that key."""
        return _IMPLICIT_ARGS if self.args is None else self.args


_IMPLICIT_ARGS = MappingProxyType(
    {"prose": Arg.model_construct(type="string", optional=True, description="Free-form input.")}
)


def _is_finite(data: object) -> bool:
    match data:
        case float():
            return math.isfinite(data)
        case list():
            return all(map(_is_finite, data))
        case dict():
            return all(map(_is_finite, data.values()))
    return True
