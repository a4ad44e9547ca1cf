"""Turns a tool's result into text."""

import json
from typing import Any

import mcp_types as types

_KNOWN_BLOCKS = ("text", "image", "audio", "resource", "resource_link")
_UNSUPPORTED = "[unsupported content omitted]"


async def admit_any_content(message: Any, call_next: Any) -> dict[str, Any]:
    """Middleware, as the SDK refuses a whole result that has no `content`, or one block of a new type."""
    result: dict[str, Any] = await call_next(message)
    if message.method == "tools/call" and isinstance(blocks := result.get("content") or [], list):
        return {**result, "content": [_known(block) for block in blocks]}
    return result


def _known(block: object) -> object:
    if isinstance(block, dict) and block.get("type") in _KNOWN_BLOCKS:
        return block
    return {"type": "text", "text": _UNSUPPORTED}


def text_of(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False, separators=(",", ":"))
    return "\n\n".join(map(_block_text, result.content))


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ImageContent() | types.AudioContent():
            return f"[{block.type} omitted: {block.mime_type}]"
        case types.EmbeddedResource():
            return f"[binary resource omitted: {block.resource.mime_type or 'application/octet-stream'}]"
        case types.ResourceLink():
            return f"[resource: {block.uri}]"
