"""Turns what a tool returned into the content that a model reads."""

from typing import Any

from pydantic_core import to_json

from sharedgraph.messages import Content

# What marks a dict in a returned list as a content block, and not as the tool's own data. These are
# the forms of OpenAI, Anthropic, LangChain and LangChain.js.
_BLOCK_KEYS = {
    "text": {"text"},
    "image_url": {"image_url"},
    "image": {"source", "base64", "source_type", "mime_type", "mimeType"},
    "document": {"source"},
    "file": {"file", "base64", "source_type"},
}
# A listing of files or pictures may have a "type" and a "url" too, but beside keys that no block has.
_MEDIA_KEYS = {"url", "data", "file_id", "fileId", "mime_type", "mimeType", "filename", "detail"}
_COMMON_KEYS = {"type", "id", "index", "extras", "metadata"}


def content_of(result: Any) -> Content:
    """Text and content blocks as they are, and anything else as JSON."""
    if isinstance(result, str):
        return str.__str__(result)  # Plain text, since a subclass such as numpy's could not be saved.
    if isinstance(result, list) and result and all(map(_is_block, result)):
        return result
    return to_json(result, fallback=_plain, bytes_mode="base64").decode()


def _is_block(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    kind = str(item.get("type"))
    if not _BLOCK_KEYS.get(kind, set()).isdisjoint(item):
        return True
    return kind in ("image", "file") and item.keys() <= _MEDIA_KEYS | _COMMON_KEYS and _has_source(item)


def _has_source(block: dict[str, Any]) -> bool:
    """Whether a provider could get the bytes. It would refuse the whole conversation if not."""
    if "url" in block:
        return str(block["url"]).startswith(("https://", "http://", "data:"))
    if "data" in block:
        return "mime_type" in block or "mimeType" in block
    return "file_id" in block or "fileId" in block


def _plain(value: Any) -> Any:
    """JSON data for a value that pydantic does not know. `str` would cut a long array or table short."""
    if hasattr(value, "to_frame") and hasattr(value, "iloc"):  # A pandas Series.
        value = value.to_frame()
    if hasattr(value, "iloc"):
        # Unlike a list of records, this keeps the index and any columns that share a name.
        return value.astype(object).where(value.notna(), None).to_dict("split")
    if hasattr(value, "to_dicts"):  # A polars DataFrame.
        return value.to_dicts()
    if hasattr(value, "tolist"):  # A numpy array or scalar, whose dates would come out as bare numbers.
        is_time = getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m")
        return (value.astype(str) if is_time else value).tolist()
    return str(value)
