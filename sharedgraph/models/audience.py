"""Hands a reply to its readers as it comes. They get copies, so no edit of theirs can reach the reply."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from sharedgraph.concurrency.stream import Stream
from sharedgraph.engine import Instrument, ModelCall, current_context, note_progress
from sharedgraph.messages import AIMessage
from sharedgraph.models.chunks import AIMessageChunk, Piece, as_chunk
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.reducers import new_id

_new = object.__new__


class Audience:
    """Those who want one reply: the caller of `stream`, a graph's `messages` stream, and instruments."""

    def __init__(self, config: Mapping[str, Any], stream: Stream | None) -> None:
        context = current_context() or current_context(config)
        self._context = None
        self.stream = stream
        if context and context.streams("messages"):
            tags = list(dict.fromkeys([*context.call_config.get("tags", ()), *config.get("tags", ())]))
            if "nostream" not in tags and "langsmith:nostream" not in tags:
                self._context = context
                self._metadata = {**context.metadata_with(config.get("metadata", {})), "tags": tags}
        self.listens = bool(stream or self._context)
        self.reply_id: str | None = None  # The first piece settles it.
        self.pieces: list[Piece] = []
        self._readers: list[Callable[[AIMessage], None]] = [stream.put] if stream else []

    def admit(self, instruments: Sequence[Instrument], call: ModelCall) -> None:
        """Tell these instruments of each chunk too."""
        self._readers += [partial(each.token, call) for each in instruments]
        call.stream = call.stream or any(each.wants_tokens for each in instruments)

    def add(self, piece: Any) -> None:
        """Pass on what the model has yielded, and keep it in `pieces`. This runs for every token."""
        if type(piece) is str:
            chunk = _new(AIMessageChunk)  # The constructor would have nothing to check.
            chunk.content = piece
            self.pieces.append(piece)
        else:
            chunk = as_chunk(piece)
            self.pieces.append(copy_value(chunk))
        self._tell(chunk)

    def add_all(self, pieces: Iterator[Any]) -> None:
        for piece in pieces:
            self.add(piece)

    def add_whole(self, reply: AIMessage) -> None:
        """Pass on a reply that did not come in pieces."""
        self._tell(copy_value(reply) if self._context or self._readers else reply)

    def _tell(self, message: AIMessage) -> None:
        message.id = self.reply_id or self._begin(message)
        if self._context:
            self._context.emit("messages", (message, self._metadata))  # This counts as progress too.
        else:
            note_progress()
        for reader in self._readers:
            reader(message)

    def _begin(self, first: AIMessage) -> str:
        self.reply_id = first.id or new_id()
        if self._context and not self._context.begin_message(self.reply_id):
            self._context = None  # This model passes on the reply of another, which has streamed it.
        return self.reply_id
