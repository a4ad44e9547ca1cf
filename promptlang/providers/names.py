"""Tool names and call ids in a form that every provider takes, and the way back."""

import re
from collections.abc import Iterable
from functools import lru_cache

from promptlang.engine import OfferedTool

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    """A legal name for a tool. It depends on the name alone, so an encoded message stays good."""
    # The end of a long name says the most: its start is the plugin's.
    return name if _NAME.fullmatch(name) else f"_{_legal(name)[-50:]}_{_digest(name)[:12]}"


def own_names(tools: Iterable[OfferedTool]) -> dict[str, str]:
    """The tools' own names by their wire names, for those that differ."""
    return {wire: tool.name for tool in tools if (wire := wire_name(tool.name)) != tool.name}


def wire_id(call_id: str) -> str:
    """A legal id for a call and its result. No reply quotes an id, so there is no way back."""
    return call_id if _ID.fullmatch(call_id) else f"call_{_digest(call_id)[:32]}"


def _legal(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)


def _digest(text: str) -> str:
    from hashlib import sha256

    return sha256(text.encode(errors="surrogatepass")).hexdigest()
