"""The prices of a run's models, kept in its log so that a reader can put a cost on each round."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from promptlang.host.prices import Rates, Tariff

KIND = "tariffs"


def pack_tariffs(tariffs: Iterable[Tariff]) -> list[dict[str, Any]]:
    """Say how to find each price, as looking one up takes longer than many runs do."""
    return [
        {
            "name": each.name,
            "id": each.id,
            "url": _origin(each.url),
            "given": each.given and asdict(each.given),
        }
        for each in tariffs
    ]


def unpack_tariffs(data: list[dict[str, Any]], at: datetime) -> Iterator[Tariff]:
    for each in data:
        yield Tariff(each["name"], each["id"], at, each["url"], each["given"] and Rates(**each["given"]))


def _origin(url: str | None) -> str | None:
    """The rest of an address may hold a secret."""
    return f"https://{urlsplit(url).hostname}/" if url and url.startswith("https://") else None
