"""The pieces of a streamed reply, and how they add up to a message."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeAlias

from sharedgraph.codec import register_type
from sharedgraph.messages import AIMessage, BaseMessage, Content
from sharedgraph.models.errors import ModelError
from sharedgraph.models.media import blocks_of
from sharedgraph.models.schemas import json_text
from sharedgraph.models.usage import add_usage

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from sharedgraph.messages import AIMessageFields
# Text streams plain, and its citations come after it, in a block where this key counts its characters.
CITED_LENGTH = "cited_length"

# Providers repeat these in each piece, whereas other text arrives a little at a time.
_LABELS = frozenset({"type", "id", "name"})
_ONLY_TEXT = frozenset({"content", "id"})
# What providers call a reply that the model did not end itself.
_CUT_SHORT = (
    "content_filter",
    "incomplete",
    "insufficient_system_resource",
    "length",
    "max_tokens",
    "model_context_window_exceeded",
    "refusal",
)
_BROKE_SCHEMA = "schema_enforcement_failed"


class AIMessageChunk(AIMessage):
    """A piece of a streamed reply. Pieces add up with `+`, and so does their usage.

    Each of `tool_call_chunks` is `{"index", "name", "id", "args"}`, where `args` is a piece of JSON text.
    """

    tool_call_chunks: Sequence[Mapping[str, Any]] = ()
    _optional = AIMessage._optional | {"tool_call_chunks"}

    if TYPE_CHECKING:

        def __init__(
            self,
            content: Content = "",
            *,
            tool_call_chunks: Sequence[Mapping[str, Any]] | None = None,
            **fields: Unpack[AIMessageFields],
        ) -> None: ...

    def __add__(self, other: AIMessageChunk) -> AIMessageChunk:
        calls = _merge_indexed([*self.tool_call_chunks, *other.tool_call_chunks])
        return AIMessageChunk(**join([self, other]).fields(), tool_call_chunks=calls or None)


register_type(AIMessageChunk, AIMessageChunk.fields, lambda fields: AIMessageChunk(**fields))


Piece: TypeAlias = AIMessageChunk | str
"""A part of a reply. Most are only text, which is cheaper to keep and to join than a chunk."""


def as_chunk(piece: Any) -> AIMessageChunk:
    """Read what a model has yielded."""
    if isinstance(piece, str):
        return AIMessageChunk(piece)
    if isinstance(piece, AIMessageChunk):
        return piece
    if isinstance(piece, AIMessage):
        return AIMessageChunk(**piece.fields())
    raise ModelError(f"A model yields AIMessageChunks or text, not {piece!r}.")


def join(pieces: Sequence[Piece], id: str | None = None) -> AIMessage:
    """The message that these pieces make, in time that is linear in their number."""
    parts: list[Content] = []
    chunks: list[AIMessageChunk] = []
    runs: Iterator[tuple[type, Any]] = groupby(pieces, type)
    for cls, run in runs:
        if issubclass(cls, str):
            parts.append("".join(run))
            continue
        for chunk in run:
            parts.append(chunk.content)
            chunks.append(chunk)
    content = _join_content(parts)
    id = id or next((chunk.id for chunk in chunks if chunk.id), None)
    chunks = [chunk for chunk in chunks if not chunk.__dict__.keys() <= _ONLY_TEXT]
    calls = _merge_indexed([piece for chunk in chunks for piece in chunk.tool_call_chunks])
    calls += [call for chunk in chunks if not chunk.tool_call_chunks for call in chunk.tool_calls]
    counts = [chunk.usage_metadata for chunk in chunks if chunk.usage_metadata]
    return finished(
        content,
        [{"name": "", **call} for call in calls],
        {name: value for chunk in chunks for name, value in chunk.response_metadata.items()},
        id=id,
        additional_kwargs=_merge([chunk.additional_kwargs for chunk in chunks]) or None,
        usage_metadata=reduce(add_usage, counts) if counts else None,
    )


def finished(content: Content, calls: list[Any], metadata: dict[str, Any], **fields: Any) -> AIMessage:
    """A reply, with the calls that must not run among its invalid ones, even if they can be parsed.

    Those are the last call of a reply that was cut short, and every call of one that broke its schema.
    """
    if calls and (error := cut_short(metadata)):
        sound = 0 if _reason(metadata) == _BROKE_SCHEMA else len(calls) - 1
        spoiled = [_invalid(call, error) for call in calls[sound:]]
        fields["invalid_tool_calls"] = [*fields.get("invalid_tool_calls", ()), *spoiled]
        calls = calls[:sound]
    if isinstance(content, list) and all(_is_plain_text(block) for block in content):
        content = "".join([block["text"] for block in content])
    return AIMessage(content, tool_calls=calls or None, response_metadata=metadata or None, **fields)


def cut_short(metadata: Mapping[str, Any]) -> str | None:
    """What to say of a reply that the model did not end itself."""
    reason = _reason(metadata)
    if reason == _BROKE_SCHEMA:
        return f"The reply broke its schema ({reason}), so it was discarded."
    if reason in _CUT_SHORT:
        return f"The reply was cut off ({reason}) before it was complete."
    return None


def is_paused(reply: BaseMessage) -> bool:
    """Whether the provider paused its own tools' work, and goes on when it gets this reply back."""
    return bool(_reason(vars(reply).get("response_metadata", {})) == "pause_turn")


def _reason(metadata: Mapping[str, Any]) -> Any:
    return metadata.get("finish_reason") or metadata.get("stop_reason")


def _invalid(call: Mapping[str, Any], error: str) -> dict[str, Any]:
    args = call.get("args") or ""
    text = args if isinstance(args, str) else json_text(args)
    return {
        "name": call["name"],
        "args": text,
        "id": call.get("id"),
        "type": "invalid_tool_call",
        "error": error,
    }


def _is_plain_text(block: Any) -> bool:
    return (
        isinstance(block, dict) and block.get("type") == "text" and block.keys() <= {"type", "text", "index"}
    )


def _join_content(parts: Sequence[Any]) -> Content:
    """Pieces of one block share an `index`. Text that has none runs on until another block comes."""
    if set(map(type, parts)) <= {str}:
        return "".join(parts)
    pieces = [block for part in parts if part for block in blocks_of(part)]
    blocks: list[Any] = []
    for runs_on, group in groupby(pieces, key=lambda block: "index" not in block and _is_plain_text(block)):
        if runs_on:
            blocks.append({"type": "text", "text": "".join([block["text"] for block in group])})
            continue
        for block in group:
            blocks.append(_take_cited_text(block, blocks) if CITED_LENGTH in block else block)
    return _merge_indexed(blocks)


def _take_cited_text(citations: Mapping[str, Any], earlier: list[Any]) -> dict[str, Any]:
    """Move the text that a block cites from the end of the earlier blocks into that block."""
    block = dict(citations)
    length = block.pop(CITED_LENGTH)
    if length and earlier and _is_plain_text(earlier[-1]):
        text = earlier.pop()["text"]
        block["text"] = text[-length:]
        if uncited := text[:-length]:
            earlier.append({"type": "text", "text": uncited})
    return block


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
    """One dict from its pieces. Text and lists are joined, and any other field has its latest value."""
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
