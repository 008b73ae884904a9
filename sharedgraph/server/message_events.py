"""Spells a message as the thread protocol does: a start, content blocks that grow by deltas, and a finish."""

from collections.abc import Callable, Hashable
from typing import Any

from sharedgraph.messages import AIMessage, BaseMessage
from sharedgraph.models.chunks import AIMessageChunk
from sharedgraph.models.media import blocks_of
from sharedgraph.models.usage import add_usage

# The blocks that are text: their type in the protocol, and the field that has the text, by their own type.
_TEXT_BLOCKS = {
    "text": ("text", "text"),
    "reasoning": ("reasoning", "reasoning"),
    "thinking": ("reasoning", "thinking"),
}


class _Block:
    """A content block that has started."""

    def __init__(self, index: int, content: dict[str, Any]) -> None:
        self.index = index
        self.content = content
        self.pieces: list[str] = []

    def finished(self) -> dict[str, Any]:
        kind = self.content["type"]
        text = "".join(self.pieces)
        if kind == "tool_call_chunk":
            call = {"id": self.content["id"], "name": self.content["name"] or "", "args": text}
            parsed = AIMessage(tool_calls=[call])
            return [*parsed.tool_calls, *parsed.invalid_tool_calls][0]
        if kind in ("text", "reasoning"):
            return {"type": kind, kind: text}
        return self.content


class MessageEvents:
    """The events of one message. Making it sends the first."""

    def __init__(self, first: BaseMessage, send: Callable[[dict[str, Any]], None]) -> None:
        self._id = first.id
        self._send_data = send
        self._blocks: dict[Hashable, _Block] = {}
        self._usage: Any = None
        self._send("message-start", id=first.id, role=first.type)

    def add(self, piece: BaseMessage) -> None:
        """Send a piece of the message, or all of it."""
        for block in blocks_of(piece.content) if piece.content else ():
            self._add_content(block)
        if not isinstance(piece, AIMessage):
            return
        if isinstance(piece, AIMessageChunk) and piece.tool_call_chunks:
            for call in piece.tool_call_chunks:
                self._add_to_call(call)
        else:
            for call in [*piece.tool_calls, *piece.invalid_tool_calls]:
                self._block(object(), call)
        if piece.usage_metadata:
            self._usage = add_usage(self._usage or {}, piece.usage_metadata)

    def _add_content(self, content: dict[str, Any]) -> None:
        place = content.get("index")
        if content.get("type") not in _TEXT_BLOCKS:
            self._block(object() if place is None else ("other", place), {"type": "non_standard", **content})
            return
        kind, field = _TEXT_BLOCKS[content["type"]]
        if text := content.get(field):
            block = self._block((kind, place), {"type": kind, kind: ""})
            self._grow(block, text, {"type": f"{kind}-delta", kind: text})

    def _add_to_call(self, call: Any) -> None:
        start = {"type": "tool_call_chunk", "id": call.get("id"), "name": call.get("name"), "args": ""}
        block = self._block(("call", call.get("index", call.get("id"))), start)
        for label in "id", "name":
            block.content[label] = block.content[label] or call.get(label)
        if text := call.get("args"):
            self._grow(block, text, {"type": "tool-call-delta", "args": text})

    def _block(self, key: Hashable, content: dict[str, Any]) -> _Block:
        if key not in self._blocks:
            self._blocks[key] = _Block(len(self._blocks), content)
            self._send("content-block-start", index=self._blocks[key].index, content=content)
        return self._blocks[key]

    def _grow(self, block: _Block, text: str, delta: dict[str, Any]) -> None:
        block.pieces.append(text)
        self._send("content-block-delta", index=block.index, delta=delta)

    def finish(self) -> None:
        for block in self._blocks.values():
            self._send("content-block-finish", index=block.index, content=block.finished())
        self._send("message-finish", **({"usage": self._usage} if self._usage else {}))

    def _send(self, event: str, **fields: Any) -> None:
        # Clients tell the messages that one node streams side by side by their `run_id`.
        self._send_data({"event": event, **fields, "run_id": self._id})
