"""Where requests go, the limits on their replies, and how a failed one is reported."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import orjson

from promptlang.engine import ModelFailure
from promptlang.errors import PromptlangError

_OVERFLOW = re.compile(
    "context (length|window|size)|context_length_exceeded|too many tokens|prompt is too long", re.IGNORECASE
)
_CAUSES = {
    401: "the provider refused the credentials",
    403: "the provider denied these credentials access",
    404: "the provider has no such model or address",
    408: "the provider timed out",
    429: "the provider's rate limit or quota was reached",
}
_MAX_DETAIL = 1000


@dataclass(frozen=True, slots=True)
class ReplyLimits:
    """How large a reply may be, and how many seconds may pass with none of it arriving."""

    max_bytes: int
    silence: float | None


@dataclass(frozen=True, slots=True)
class Endpoint:
    """An address that streams replies. `key` is whatever in `headers` must stay secret."""

    url: str
    headers: dict[str, str] = field(repr=False)
    key: str = field(repr=False)
    limits: ReplyLimits


class RequestFailed(Exception):
    """A request gave no whole reply. `detail` may quote the provider, and so hold a key."""

    def __init__(self, message: str, detail: str | None = None, *, overflow: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.detail = detail
        self.overflow = overflow

    def report(self, key: str = "") -> ModelFailure:
        """The failure, with its detail on one printable line and free of `key`."""
        detail = self.detail or ""
        if key:
            # Servers that need no key are given one like "x", which is also a part of ordinary words.
            edge = r"(?<!\w){}(?!\w)" if len(key) < 8 else "{}"
            detail = re.sub(edge.format(re.escape(key)), "[key]", detail)
        line = " ".join(detail[:_MAX_DETAIL].split())
        printable = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
        return ModelFailure(self.message, printable or None, self.overflow)


def join_url(base_url: str, path: str) -> str:
    """`path` under a base URL, whose query is kept. Errors never quote the URL, which can hold a secret."""
    try:
        parts = urlsplit(base_url.strip())
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise PromptlangError(
            "Configuration",
            "the model's base URL must be an http or https URL, like http://localhost:8080/v1",
        )
    if parts.username is not None:
        raise PromptlangError("Configuration", "the model's base URL must not hold a user name or password")
    return parts._replace(path=parts.path.rstrip("/") + path, fragment="").geturl()


def clean_key(key: str | None) -> str:
    """A key that is fit for a header, less the line end that a key read from a file has."""
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise PromptlangError("Configuration", "the model's API key must be printable ASCII on one line")
    return key


def refusal(status: int, body: bytes) -> RequestFailed:
    """The failure that an HTTP status and its body stand for."""
    text = body.decode(errors="replace")
    overflow = status in (400, 413) and _OVERFLOW.search(text) is not None
    if overflow:
        cause = "the request is too large for the model's context window"
    elif status in _CAUSES:
        cause = _CAUSES[status]
    elif status < 400:
        cause = "the provider redirected the request, and redirects are not followed"
    else:
        cause = "the provider rejected the request" if status < 500 else "the provider had a server error"
    try:
        detail = explanation(orjson.loads(text))
    except orjson.JSONDecodeError:
        detail = text
    return RequestFailed(f"{cause} (HTTP {status})", detail, overflow=overflow)


def explanation(error: Any) -> str:
    """The sentence in a provider's JSON error, however it is wrapped."""
    while True:
        match error:
            case str():
                return error
            case {"error": dict(inner)} | {"message": str(inner)} | {"error": str(inner)} | [inner]:
                error = inner
            case _:
                return orjson.dumps(error).decode()
