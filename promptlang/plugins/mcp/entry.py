"""Checks one server's entry, expands its variables, and keeps its secrets out of messages."""

import os
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import BaseModel, ConfigDict, ValidationError

from promptlang.host.protocols import ToolError

_VARIABLE = re.compile(r"\$\{(?:env:([^}]+)|userHome)\}")
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_PROTOCOL_HEADERS = ("accept", "mcp-session-id", "last-event-id")
# Hiding a value such as `1` wherever it occurs would ruin a message and protect nothing.
_SHORTEST_SECRET = 4
# A shorter segment of a path is taken for a word, such as `tools`.
_SHORTEST_PATH_KEY = 12


class _Fields(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    type: str | None = None
    url: str | None = None
    headers: dict[str, str] | None = None
    command: str | None = None
    args: list[str] | None = None
    env: dict[str, str] | None = None
    cwd: str | None = None


@dataclass(frozen=True, slots=True, repr=False)
class Remote:
    url: str
    headers: dict[str, str]


@dataclass(frozen=True, slots=True, repr=False)
class Local:
    argv: list[str]
    env: dict[str, str]
    cwd: str | None


@dataclass(frozen=True, slots=True, repr=False)
class Entry:
    server: Remote | Local
    secrets: re.Pattern[str] | None

    def redact(self, text: str) -> str:
        """Hide the entry's values in text from the server, which may well repeat them."""
        return self.secrets.sub("[hidden]", text) if self.secrets else text


def check_entry(config: object) -> Entry:
    """Return the entry that `config` describes, or raise `ToolError` with a reason that holds no value."""
    fields = _fields(config)
    if fields.type == "sse":
        raise ToolError("the `sse` transport is not supported; use the server's Streamable HTTP endpoint")
    secrets: list[str] = []

    def substitute(variable: re.Match[str]) -> str:
        if (name := variable[1]) is None:
            return os.path.expanduser("~")
        if name not in os.environ:
            raise ToolError(f"the environment variable {name!r} is not set")
        secrets.append(os.environ[name])
        return os.environ[name]

    def expand(text: str) -> str:
        return _VARIABLE.sub(substitute, text)

    server: Remote | Local
    if fields.url is not None and fields.command is None:
        headers = {name: expand(value).strip(" \t") for name, value in (fields.headers or {}).items()}
        server = Remote(expand(fields.url), headers)
        _check_headers(headers)
        secrets += _url_parts(server.url)
        # A server that refuses `Bearer TOKEN` tends to quote the token alone.
        secrets += [part for value in headers.values() for part in (value, value.partition(" ")[2])]
    elif fields.command and fields.url is None:
        env = {name: expand(value) for name, value in (fields.env or {}).items()}
        argv = [expand(word) for word in (fields.command, *(fields.args or ()))]
        server = Local(argv, env, expand(fields.cwd) if fields.cwd else None)
        secrets += env.values()
    else:
        raise ToolError("the entry needs exactly one of `url` and `command`")
    return Entry(server, _any_of(secrets))


def _fields(config: object) -> _Fields:
    if not isinstance(config, dict):
        raise ToolError("the entry must be an object with `url` or `command`")
    try:
        return _Fields.model_validate(config)
    except ValidationError as error:
        problems: list[Any] = error.errors(include_input=False)
    raise ToolError("; ".join(f"`{'.'.join(map(str, p['loc']))}`: {p['msg']}" for p in problems))


def _check_headers(headers: dict[str, str]) -> None:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ToolError(f"{name!r} is not a valid header name")
        if name.lower() in _PROTOCOL_HEADERS:
            raise ToolError(f"the header {name!r} belongs to the protocol and cannot be set")
        if not _HEADER_VALUE.fullmatch(value):
            raise ToolError(f"the header {name!r} has a line break or another character not printable ASCII")


def _url_parts(url: str) -> list[str]:
    """Check a URL, and return the parts of it that may hold a key."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise ToolError("`url` is not a valid http or https URL")
    values = [value for _, value in parse_qsl(parts.query)]
    values += [segment for segment in parts.path.split("/") if len(segment) >= _SHORTEST_PATH_KEY]
    found = [url, parts.netloc, parts.path, parts.query, parts.username or "", parts.password or "", *values]
    return [*found, *map(unquote, found)]


def _any_of(secrets: list[str]) -> re.Pattern[str] | None:
    # By line, as that is how a server's standard error is read.
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    longest_first = sorted((line for line in lines if len(line) >= _SHORTEST_SECRET), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first))) if longest_first else None
