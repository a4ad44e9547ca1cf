"""The `search` tool: asks Brave or SearXNG, and reduces the answer to a few clean rows."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from html import unescape
from itertools import islice
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
import orjson
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from promptlang.host.protocols import ToolError
from promptlang.plugins.web import http
from promptlang.plugins.web.arguments import SearchArguments
from promptlang.plugins.web.config import Brave, Searxng

_SECONDS = 30
_MAX_BYTES = 4 << 20
_ERROR_BYTES = 2000
_ROWS_PER_SITE = 2
_TIME_RANGES = {"pd": "day", "pw": "week", "pm": "month", "py": "year"}
_SAFE_LEVELS = {"off": 0, "moderate": 1, "strict": 2}
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_TRACKER = re.compile(r"utm_.*|fbclid|gclid|mc_cid|mc_eid")


class _Row(BaseModel):
    """A row under Brave's names or SearXNG's."""

    title: str | None = None
    url: str | None = None
    description: str | None = Field(None, validation_alias=AliasChoices("description", "content"))
    age: str | None = Field(None, validation_alias=AliasChoices("age", "publishedDate"))
    extra_snippets: list[str] | None = None


class _SearxngReply(BaseModel):
    results: list[_Row]


class _BraveWeb(BaseModel):
    results: list[_Row] | None = None


class _BraveReply(BaseModel):
    web: _BraveWeb | None = None


async def search(session: aiohttp.ClientSession, provider: Brave | Searxng, asked: SearchArguments) -> str:
    ask = (
        _brave(session, provider, asked)
        if isinstance(provider, Brave)
        else _searxng(session, provider, asked)
    )
    try:
        rows = await ask
    except ValidationError:
        raise ToolError("The search provider's reply is malformed", "Backend") from None
    results = list(islice(_results(rows, asked), asked.count))
    return orjson.dumps({"query": asked.query, "results": results}).decode()


async def _brave(session: aiohttp.ClientSession, provider: Brave, asked: SearchArguments) -> list[_Row]:
    # More rows than were asked for, since the filters drop some.
    query = {"q": asked.query, "count": min(asked.count * 3, 20), "extra_snippets": "true"}
    query |= asked.model_dump(include={"freshness", "safesearch", "country", "search_lang"})
    body = await _get(session, f"{provider.base_url}/web/search", query, provider.api_key.get_secret_value())
    web = _BraveReply.model_validate_json(body).web
    return web.results or [] if web else []


async def _searxng(session: aiohttp.ClientSession, provider: Searxng, asked: SearchArguments) -> list[_Row]:
    query = {
        "q": asked.query,
        "format": "json",
        "time_range": _TIME_RANGES.get(asked.freshness or ""),
        "safesearch": _SAFE_LEVELS.get(asked.safesearch or ""),
        "language": asked.search_lang and "-".join(filter(None, (asked.search_lang, asked.country))),
    }
    return _SearxngReply.model_validate_json(
        await _get(session, f"{provider.base_url}/search", query)
    ).results


async def _get(session: aiohttp.ClientSession, url: str, query: dict[str, Any], key: str = "") -> bytes:
    headers = {"Accept": "application/json"} | ({"X-Subscription-Token": key} if key else {})
    given = {name: value for name, value in query.items() if value is not None}
    try:
        async with (
            asyncio.timeout(_SECONDS),
            session.get(url, params=given, headers=headers, allow_redirects=False) as reply,
        ):
            if not 200 <= reply.status < 300:
                excerpt = await _excerpt(reply, key)
                raise ToolError(f"The search provider answered HTTP {reply.status}: {excerpt}", "Backend")
            body = await http.read(reply, _MAX_BYTES)
    except http.BadBody as error:
        raise ToolError(f"The search provider's reply is malformed: {error}", "Backend") from None
    except http.NETWORK_ERRORS as error:
        raise ToolError(f"The search failed: {http.cause(error)}", "Transport") from None
    if len(body) > _MAX_BYTES:
        raise ToolError("The search provider's reply is over the limit of 4 MiB", "Backend")
    return body


async def _excerpt(reply: aiohttp.ClientResponse, key: str) -> str:
    body = b""
    with suppress(*http.NETWORK_ERRORS):
        body = await http.read(reply, _ERROR_BYTES + len(key))
    # Masked before the cut, and at the same length, so that the cut cannot leave part of a key.
    text = body.replace(key.encode(), b"*" * len(key))[:_ERROR_BYTES].decode(errors="replace")
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def _results(rows: Iterable[_Row], asked: SearchArguments) -> Iterator[dict[str, object]]:
    seen: Counter[str] = Counter()
    for row in rows:
        url = _untracked(row.url or "")
        host = _host(url)
        if not host or (asked.include_domains and not _within(host, asked.include_domains)):
            continue
        if _within(host, asked.exclude_domains):
            continue
        site = host.removeprefix("www.")
        seen[site] += 1
        if seen[site] > _ROWS_PER_SITE and not asked.include_domains:
            continue
        snippets = filter(None, (_clean(snippet, 1024) for snippet in row.extra_snippets or ()))
        optional = {"age": _clean(row.age, 64), "site_name": site, "extra_snippets": [*islice(snippets, 8)]}
        always = {"title": _clean(row.title, 512), "url": url, "description": _clean(row.description, 4096)}
        yield {**always, **{name: value for name, value in optional.items() if value}}


def _clean(text: str | None, limit: int) -> str:
    text = text or ""
    with suppress(ValueError):  # A character reference of thousands of digits.
        text = unescape(text)
    return " ".join(filter(None, (_CONTROLS.sub("", word) for word in text.split())))[:limit]


def _untracked(url: str) -> str:
    """Drop the tracking parameters, and leave every other character as it is."""
    rest, mark, fragment = url.strip().partition("#")
    path, _, query = rest.partition("?")
    kept = "&".join(p for p in query.split("&") if not _TRACKER.fullmatch(unquote(p.partition("=")[0])))
    return f"{path}{'?' if kept else ''}{kept}{mark}{fragment}"


def _host(url: str) -> str | None:
    """Return the host of a URL that is fit to show."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    fit = parts.scheme in ("http", "https") and len(url) <= 2048 and not _CONTROLS.search(url)
    # A browser ends the host at a backslash, so the domain filters would judge another site than it opens.
    fit = fit and "\\" not in parts.netloc
    return (parts.hostname or "").removesuffix(".") if fit else None


def _within(host: str, domains: Iterable[str]) -> bool:
    return any(f".{host}".endswith(f".{domain.lower().strip('.')}") for domain in domains)
