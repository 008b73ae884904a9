"""Turns the result of an MCP tool into a tool message's content and artifact."""

from typing import Any

from mcp import types

from sharedgraph.messages import Content
from sharedgraph.models.schemas import json_text

# What providers take. One that got anything else would refuse the conversation from then on.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def read_result(result: types.CallToolResult) -> tuple[Content, dict[str, Any] | None]:
    """The artifact keeps the structured result, and any block that a model cannot be shown."""
    artifact: dict[str, Any] = {}
    blocks = []
    for item in result.content:
        block = _block(item)
        if block is None:
            artifact.setdefault("blocks", []).append(item.model_dump(mode="json", exclude_none=True))
            block = _text(f"[The tool also gave {item.type} content, which cannot be shown.]")
        if block != _text(""):
            blocks.append(block)
    if result.structured_content is not None:
        artifact["structured_content"] = result.structured_content
        if not blocks:
            blocks.append(_text(json_text(result.structured_content)))
    if all(block["type"] == "text" for block in blocks):
        return "\n".join(block["text"] for block in blocks), artifact or None
    return blocks, artifact or None


def _block(item: types.ContentBlock) -> dict[str, Any] | None:
    match item:
        case types.TextContent():
            return _text(item.text)
        case types.ImageContent():
            return _media(item.data, item.mime_type)
        case types.ResourceLink():
            return _text(f"{item.name}: {item.uri}")
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return _text(resource.text)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _media(blob.blob, blob.mime_type)
    return None


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _media(data: str, mime_type: str | None) -> dict[str, Any] | None:
    if mime_type in _IMAGE_TYPES:
        return {"type": "image", "base64": data, "mime_type": mime_type}
    if mime_type == "application/pdf":
        return {"type": "file", "base64": data, "mime_type": mime_type}
    return None
