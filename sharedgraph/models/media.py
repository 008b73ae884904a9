"""Reads an image or a file from a content block in OpenAI's, Anthropic's or LangChain's form."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple

from sharedgraph.messages import Content

_IMAGES = ("image", "image_url")
_FILES = ("file", "document", "text-plain")


class Media(NamedTuple):
    """An image or a file. It has an address, the id that a provider gave it, or plain text."""

    is_image: bool
    url: str | None
    file_id: str | None
    text: str | None
    filename: str
    detail: str | None


def blocks_of(content: Content) -> list[Any]:
    parts = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def read_media(block: Mapping[str, Any]) -> Media | None:
    """The block's image or file, or None for any other block."""
    if block.get("type") not in (*_IMAGES, *_FILES):
        return None
    source = _source(block)
    url = media_url(block)
    file_id = source.get("file_id") or source.get("fileId")
    if source.get("source_type") == "id":
        file_id = source["id"]
    text = source.get("text")
    if source.get("type") == "text":
        text = source["data"]
    elif url and url.startswith("data:text/") and ";base64," in url:
        # Providers take only a PDF as bytes.
        text = b64decode(url.partition(",")[2]).decode("utf-8-sig", errors="replace")
    if not (url or file_id or text):
        return None
    fields = {**block.get("metadata", {}), **block.get("extras", {}), **block, **source}
    filename = fields.get("filename") or "document.pdf"
    return Media(block["type"] in _IMAGES, url, file_id, text, filename, fields.get("detail"))


def media_url(block: Mapping[str, Any]) -> str | None:
    """The address of the block's image or file: a `data:` URL if it holds the bytes itself."""
    if block.get("type") not in (*_IMAGES, *_FILES):
        return None
    source = _source(block)
    data = source.get("base64") or source.get("data")
    kind = source.get("media_type") or source.get("mime_type") or source.get("mimeType")  # The last is JS's.
    if isinstance(data, bytes):
        data = b64encode(data).decode()
    if data and kind and "text" not in (source.get("type"), source.get("source_type")):
        return f"data:{kind};base64,{data}"
    return source.get("url") or source.get("file_data")


def _source(block: Mapping[str, Any]) -> Mapping[str, Any]:
    source = block.get("image_url") or block.get("source") or block.get("file") or block
    return {"url": source} if isinstance(source, str) else source
