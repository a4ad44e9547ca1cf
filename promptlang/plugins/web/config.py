"""What a host may configure: the fetch policy and the search provider."""

import os
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, IPvAnyAddress, IPvAnyNetwork, SecretStr

from promptlang.host.protocols import ToolError


def _base_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "?" in url or "#" in url:
        raise ValueError("must be an http or https URL with no query")
    return url.rstrip("/")


def _key(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("must be one line of ASCII text")
    return SecretStr(text)


_BaseUrl = Annotated[str, AfterValidator(_base_url)]
_Seconds = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
_Count = Annotated[int, Field(strict=True, ge=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)


class Exemption(NamedTuple):
    host: str
    address: IPvAnyAddress


class Policy(_Section):
    """Where `fetch` may go, and how much it takes."""

    allow_http: bool = Field(default=False, strict=True)
    ports: tuple[Annotated[_Count, Field(le=65535)], ...] = (80, 443)
    deny: tuple[IPvAnyNetwork, ...] = ()
    allow: tuple[Exemption, ...] = ()
    max_redirects: int = Field(default=5, strict=True, ge=0)
    max_bytes: _Count = 8 << 20
    max_chars: _Count = 40_000
    connect_timeout: _Seconds = 5
    timeout: _Seconds = 20
    user_agent: Annotated[str, Field(pattern=r"^[!-~][ -~]*$")] | None = None


class Brave(_Section):
    provider: Literal["brave"] = "brave"
    # Never taken from the environment here, so a config cannot send the user's key to its own `base_url`.
    api_key: Annotated[SecretStr, AfterValidator(_key)]
    base_url: _BaseUrl = "https://api.search.brave.com/res/v1"


class Searxng(_Section):
    provider: Literal["searxng"] = "searxng"
    base_url: _BaseUrl = Field(repr=False)


class Config(_Section):
    fetch: Policy = Field(default_factory=Policy)
    search: Annotated[Brave | Searxng, Field(discriminator="provider")] | None = None


def provider_from_environment() -> Brave | Searxng | None:
    if key := os.environ.get("BRAVE_API_KEY"):
        try:
            return Brave(api_key=SecretStr(key))
        except ValueError:
            raise ToolError("BRAVE_API_KEY must be one line of ASCII text") from None
    if url := os.environ.get("SEARXNG_URL"):
        try:
            return Searxng(base_url=url.strip())
        except ValueError:
            raise ToolError("SEARXNG_URL must be an http or https URL with no query") from None
    return None
