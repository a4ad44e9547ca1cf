"""The two tools' arguments: their schemas and their checks."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError

from promptlang.host.protocols import ToolError

# Lua's 10 / 2 is 5.0, and its empty list is an empty object.
_Whole = BeforeValidator(lambda value: int(value) if isinstance(value, float) and value % 1 == 0 else value)
_MaybeEmpty = BeforeValidator(lambda value: [] if value == {} else value)

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Hostname = Annotated[str, Field(min_length=1, max_length=128, pattern=r"^[^/:\s\x00-\x1f\x7f-\x9f]+$")]
_Hostnames = Annotated[list[_Hostname], Field(max_length=20), _MaybeEmpty]


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    @classmethod
    def read(cls, arguments: dict[str, Any]) -> Self:
        given = {name: v for name, v in arguments.items() if v is not None or name not in cls.model_fields}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = (f"`{'.'.join(map(str, e['loc']))}`: {e['msg']}" for e in error.errors()[:5])
            raise ToolError("Invalid argument " + "; ".join(problems), "InvalidArguments") from None

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """Return the schema without its titles and nulls, which cost a model tokens and tell it nothing."""
        schema = cls.model_json_schema()
        for field in (schema, *schema["properties"].values()):
            del field["title"]
            field.update(field.pop("anyOf", [{}])[0])
            if not field.get("default"):
                field.pop("default", None)
        return schema


class FetchArguments(_Arguments):
    url: str = Field(description="The page's full URL.")
    max_chars: Annotated[int, Field(ge=1), _Whole] | None = Field(None, description="Cut the text here.")
    raw: bool = Field(False, description="Return the whole page, not only its main article.")


class SearchArguments(_Arguments):
    query: _Text = Field(max_length=400, description="What to search for.")
    count: Annotated[int, Field(ge=1, le=20), _Whole] = Field(10, description="The most results to return.")
    freshness: Literal["pd", "pw", "pm", "py"] | None = Field(
        None, description="Only pages of the past day, week, month or year."
    )
    safesearch: Literal["off", "moderate", "strict"] | None = Field(None, description="Filter adult content.")
    country: _Text | None = Field(None, max_length=128, description="A country code, such as US.")
    search_lang: _Text | None = Field(None, max_length=128, description="A language code, such as en.")
    include_domains: _Hostnames = Field([], description="Keep only results from these hosts.")
    exclude_domains: _Hostnames = Field([], description="Drop results from these hosts.")
