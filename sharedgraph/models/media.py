"""Reads an image or a file from a content block in OpenAI's, Anthropic's or LangChain's form."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from sharedgraph.messages import Content


def blocks_of(content: Content) -> list[Any]:
    parts = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def media_url(block: Mapping[str, Any]) -> str | None:
    """The address of the block's image or file: a `data:` URL if it holds the bytes itself."""
    if block.get("type") not in ("image", "image_url", "file", "document"):
        return None
    source = block.get("image_url") or block.get("source") or block.get("file") or block
    if isinstance(source, str):
        return source
    data = source.get("base64") or source.get("data")
    kind = source.get("media_type") or source.get("mime_type") or source.get("mimeType")  # The last is JS's.
    if isinstance(data, bytes):
        data = b64encode(data).decode()
    if data and kind and "text" not in (source.get("type"), source.get("source_type")):
        return f"data:{kind};base64,{data}"
    return source.get("url") or source.get("file_data")
