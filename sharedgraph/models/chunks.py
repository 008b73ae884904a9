"""The pieces of a streamed reply, and how they add up to a message."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sharedgraph.codec import register_type
from sharedgraph.messages import AIMessage, Content
from sharedgraph.models.media import blocks_of
from sharedgraph.models.schemas import json_text

# Providers repeat these in each piece, whereas other text arrives a little at a time.
_LABELS = frozenset({"type", "id", "name"})
_ONLY_TEXT = frozenset({"content", "id"})
# What OpenAI and Anthropic call a reply that the model did not end itself.
_CUT_SHORT = ("length", "content_filter", "max_tokens", "model_context_window_exceeded", "refusal")


class AIMessageChunk(AIMessage):
    """A piece of a streamed reply. Pieces add up with `+`.

    Each of `tool_call_chunks` is `{"index", "name", "id", "args"}`, where `args` is a piece of JSON text.
    """

    tool_call_chunks: Sequence[Mapping[str, Any]] = ()
    _optional = AIMessage._optional | {"tool_call_chunks"}

    def __add__(self, other: "AIMessageChunk") -> "AIMessageChunk":
        calls = _merge_indexed([*self.tool_call_chunks, *other.tool_call_chunks])
        return AIMessageChunk(**join([self, other]).fields(), tool_call_chunks=calls or None)


register_type(AIMessageChunk, AIMessageChunk.fields, lambda fields: AIMessageChunk(**fields))


def join(chunks: Sequence[AIMessageChunk]) -> AIMessage:
    """The message that these pieces make, in time that is linear in their number."""
    content = _join_content([chunk.content for chunk in chunks])
    id = next((chunk.id for chunk in chunks if chunk.id), None)
    chunks = [chunk for chunk in chunks if not chunk.__dict__.keys() <= _ONLY_TEXT]
    calls = _merge_indexed([piece for chunk in chunks for piece in chunk.tool_call_chunks])
    calls += [call for chunk in chunks if not chunk.tool_call_chunks for call in chunk.tool_calls]
    return finished(
        content,
        [{"name": "", **call} for call in calls],
        {name: value for chunk in chunks for name, value in chunk.response_metadata.items()},
        id=id,
        additional_kwargs=_merge([chunk.additional_kwargs for chunk in chunks]),
        usage_metadata=next((c.usage_metadata for c in reversed(chunks) if c.usage_metadata), None),
    )


def finished(content: Content, calls: list[Any], metadata: dict[str, Any], **fields: Any) -> AIMessage:
    """A reply. If it was cut short, its last call is invalid even if what came of it can be parsed."""
    if calls and (error := cut_short(metadata)):
        *calls, last = calls
        args = last.get("args") or ""
        text = args if isinstance(args, str) else json_text(args)
        cut = {"name": last["name"], "args": text, "id": last.get("id")}
        invalid = {**cut, "type": "invalid_tool_call", "error": error}
        fields["invalid_tool_calls"] = [*fields.get("invalid_tool_calls", ()), invalid]
    if isinstance(content, list) and all(_is_plain_text(block) for block in content):
        content = "".join([block["text"] for block in content])
    return AIMessage(content, tool_calls=calls, response_metadata=metadata, **fields)


def cut_short(metadata: Mapping[str, Any]) -> str | None:
    """What to say of a reply that the model did not end itself."""
    reason = metadata.get("finish_reason") or metadata.get("stop_reason")
    return f"The reply was cut off ({reason}) before it was complete." if reason in _CUT_SHORT else None


def _is_plain_text(block: Any) -> bool:
    return (
        isinstance(block, dict) and block.get("type") == "text" and block.keys() <= {"type", "text", "index"}
    )


def _join_content(parts: Sequence[Any]) -> Content:
    """Pieces of one block share an `index`. Text that has none runs on until another block comes."""
    if set(map(type, parts)) <= {str}:
        return "".join(parts)
    blocks: list[Any] = []
    others = 0
    for part in parts:
        for block in blocks_of(part) if part else ():
            others += not _is_plain_text(block)
            blocks.append({"index": ("text", others), **block} if _is_plain_text(block) else block)
    merged = _merge_indexed(blocks)
    return [{k: v for k, v in block.items() if k != "index" or not isinstance(v, tuple)} for block in merged]


def _merge_indexed(pieces: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    groups: list[list[Mapping[str, Any]]] = []
    latest: dict[Any, list[Mapping[str, Any]]] = {}
    for piece in pieces:
        index = piece.get("index")
        if index is None or index not in latest or _is_another_call(piece, latest[index][0]):
            latest[index] = []
            groups.append(latest[index])
        latest[index].append(piece)
    return [_merge(group) for group in groups]


def _is_another_call(piece: Mapping[str, Any], first: Mapping[str, Any]) -> bool:
    """Some servers give every call of a reply the index 0."""
    return bool(piece.get("name") and piece.get("id") and first.get("id") not in (None, "", piece["id"]))


def _merge(pieces: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    columns: dict[str, list[Any]] = {}
    for piece in pieces:
        for name, value in piece.items():
            if value is not None:
                columns.setdefault(name, []).append(value)
    merged: dict[str, Any] = {}
    for name, values in columns.items():
        if name in _LABELS:
            merged[name] = next(filter(None, values), values[0])
        elif isinstance(values[0], str):
            merged[name] = "".join(values)
        elif isinstance(values[0], list):
            merged[name] = [item for value in values for item in value]
        else:
            merged[name] = values[-1]
    return merged
