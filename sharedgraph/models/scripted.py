"""A model that says what it is told to, for tests and examples."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sharedgraph.concurrency.host import Host
from sharedgraph.engine import ModelCall
from sharedgraph.messages import AIMessage, BaseMessage, to_message
from sharedgraph.models.base import ChatModel
from sharedgraph.models.chunks import AIMessageChunk
from sharedgraph.models.errors import ModelError
from sharedgraph.state.isolation import copy_value


class ScriptedModel(ChatModel):
    """Gives its `replies` in turn, or what a function makes of the messages. It streams word by word.

    A reply is an `AIMessage` or text, or an exception to raise. `calls` has each `ModelCall` it got.

        model = ScriptedModel(["Hello!", AIMessage(tool_calls=[{"name": "search", "args": {"q": "tea"}}])])
    """

    provider = "scripted"
    model_name = "scripted"

    def __init__(self, replies: Iterable[Any] | Callable[[list[Any]], Any]) -> None:
        self._script = replies if callable(replies) else None
        self._replies = [] if callable(replies) else [replies] if isinstance(replies, str) else list(replies)
        self._lock = threading.Lock()
        self.calls: list[ModelCall] = []

    @property
    def prompts(self) -> list[list[BaseMessage]]:
        """The messages of each call so far."""
        return [call.messages for call in self.calls]

    def generate(self, call: ModelCall) -> Any:
        with self._lock:
            turn = len(self.calls)
            self.calls.append(call)
        if self._script:
            return self._script(call.messages)
        if turn >= len(self._replies):
            raise ModelError(
                f"The ScriptedModel has {len(self._replies)} replies, but this is call {turn + 1}."
            )
        return self._replies[turn]

    async def generate_on(self, call: ModelCall, host: Host) -> Any:
        # Only a function can block, so a list needs no other thread.
        reply = await super().generate_on(call, host) if self._script else self.generate(call)
        if isinstance(reply, BaseException):
            raise reply
        reply = AIMessage(reply) if isinstance(reply, str) else copy_value(reply and to_message(reply))
        streams = call.stream and isinstance(reply, AIMessage) and not reply.invalid_tool_calls
        return _pieces(reply) if streams else reply


def _pieces(reply: AIMessage) -> Iterator[AIMessageChunk | str]:
    fields = reply.fields()
    content = fields.pop("content")
    *words, last = (re.findall(r"\S+\s*|\s+", content) if isinstance(content, str) else ()) or [content]
    # The first piece gives the others their id, and the last has the calls and the usage.
    first = [AIMessageChunk(word, id=reply.id) for word in words[:1]]
    return iter([*first, *words[1:], AIMessageChunk(last, **fields)])
