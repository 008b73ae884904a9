"""What every wire protocol does: write one request, and read its reply. There is no I/O here.

Whatever a provider attaches to a reply and wants back is saved in the message. It goes back only to
the server that wrote it, which `Origin` tells. A message's own text and calls are what is sent, so an
edit to them counts.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, ClassVar, NamedTuple

from sharedgraph.engine import ModelCall
from sharedgraph.messages import BaseMessage
from sharedgraph.models.chunks import Piece
from sharedgraph.models.schemas import json_text
from sharedgraph.models.usage import add_usage

# The key in `additional_kwargs` of what a provider attached to each call, by the call's id.
CALL_FIELDS = "tool_call_fields"

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


class NoReply(Exception):
    """The server reported a failure in place of a reply. The argument is what it sent."""


class Origin(NamedTuple):
    """Who wrote a reply. One provider's name may stand for several servers."""

    provider: str
    server: str

    def wrote(self, message: BaseMessage) -> bool:
        metadata = message.__dict__.get("response_metadata", {})
        # Replies from LangChain, JS or an earlier release name only their provider.
        server = metadata.get("model_server", self.server)
        return bool(metadata.get("model_provider") == self.provider and server == self.server)


class Exchange(ABC):
    """One call in one protocol. A whole reply is read into pieces too, so it equals a streamed one."""

    path: ClassVar[str]
    reply_field: ClassVar[str]  # What every reply has, and no error or web page.

    def __init__(self, call: ModelCall, origin: Origin) -> None:
        self.call = call
        self.origin = origin
        self.finished = False
        self._usage: dict[str, Any] = {}

    @abstractmethod
    def request(self) -> dict[str, Any]:
        """The body of the request."""

    @abstractmethod
    def read_reply(self, reply: dict[str, Any]) -> Sequence[Piece]:
        """The pieces of a reply that came whole."""

    @abstractmethod
    def read_event(self, event: dict[str, Any]) -> Sequence[Piece]:
        """The pieces in the next event of a stream."""

    def finish(self, reply: Mapping[str, Any], reason: str | None) -> dict[str, Any]:
        """Note that the reply is complete, and return its `response_metadata`."""
        self.finished = True
        return {
            # This is not the message's id: some servers repeat theirs, and `add_messages` would overwrite.
            "id": reply.get("id"),
            "model_name": reply.get("model"),
            "model_provider": self.origin.provider,
            "model_server": self.origin.server,
            "finish_reason": reason,
        }

    def usage_since(self, total: dict[str, Any]) -> dict[str, Any]:
        """Servers report running totals, whereas the usage of chunks adds up."""
        increase = add_usage(total, self._usage, times=-1)
        self._usage = total
        return increase

    def call_piece(self, index: int, args: Any, id: str | None = None, name: str | None = None) -> Any:
        """One of `tool_call_chunks`, under the tool's own name."""
        if name:
            names = (tool["name"] for tool in self.call.tools if "name" in tool)
            name = next((own for own in names if wire_name(own) == name), name)
        return {"index": index, "id": id, "name": name, "args": args}


def wire_name(name: str, limit: int = 64) -> str:
    """A tool's name or a call's id as providers accept it. A digest keeps changed ones apart."""
    is_safe = (name.isascii() and name.isidentifier()) or not _UNSAFE.search(name)  # The first is quicker.
    if is_safe and 0 < len(name) <= limit:
        return name
    digest = sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{_UNSAFE.sub('_', name)[: limit - 9]}_{digest}"


def attached(message: BaseMessage) -> Mapping[str, Any]:
    """A message's `additional_kwargs`, without making an empty dict for each message of a long thread."""
    return message.__dict__.get("additional_kwargs") or {}


def arguments_text(call: Mapping[str, Any]) -> str:
    # Some servers parse the arguments of earlier calls, and would refuse the thread for one broken call.
    return "{}" if "error" in call else json_text(call["args"])


def is_function(tool: Mapping[str, Any]) -> bool:
    """Any other tool is in a provider's own form, and is sent as it is."""
    return "type" not in tool and "parameters" in tool
