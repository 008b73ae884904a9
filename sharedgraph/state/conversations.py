"""Keeps the long conversations of recent threads decoded, so that the next turn need not decode them.

A conversation is found by its stored value, and goes once the saver lets go of that value.
"""

from typing import Any
from weakref import WeakKeyDictionary

from sharedgraph.codec import decode
from sharedgraph.concurrency.forks import ForkSafe, in_forked_child
from sharedgraph.messages import BaseMessage
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.message_list import MessageList, Transcript
from sharedgraph.storage.deltas import Blob, Delta, Edit, Ref, Unread, read

_LONG = 32  # Fewer messages are as quickly decoded and copied.
_KEPT_BYTES = 32 << 20  # As they are encoded.

# For the latest value of each recent thread: its transcript, its length, and its size in bytes.
_recent: WeakKeyDictionary[Delta, tuple[Transcript, int, int]] = WeakKeyDictionary()
_added_bytes = 0  # Since `_recent` was last cut down to size.
_guard = ForkSafe()

in_forked_child(_recent.clear)


def if_recent(ref: Ref) -> MessageList | None:
    """A stored value for a reader outside any run, if it is a conversation that is decoded already."""
    if isinstance(ref, Delta) and (known := _recent.get(ref)):
        transcript, count, _ = known
        return transcript.copy_of_first(count)
    return None


def load(ref: Delta, what: str) -> tuple[Any, Blob]:
    """The stored value of a key that holds messages. It is a `MessageList` if it is a long conversation."""
    if known := _recent.get(ref):
        transcript, count, size = known
        own = transcript.first(count)
        own._blob = ref, Unread(ref, size)
        return own, own._blob
    if caught_up := _catch_up(ref, what):
        return caught_up
    data = read(ref)
    value = decode(data, what)
    if not _is_long_conversation(value):
        return value, (ref, data)
    own = Transcript(value).first(len(value))
    blob = ref, Unread(ref, len(data))
    keep(own, blob, instead_of=ref)
    return own, blob


def _catch_up(ref: Delta, what: str) -> tuple[MessageList, Blob] | None:
    """A recent conversation with the messages that another process has added, if that is all it did."""
    edits: list[Edit] = []
    base = ref
    while not (known := _recent.get(base)):
        if base.base is None or len(base.edits) != 1:
            return None
        edits += base.edits
        base = base.base
    transcript, count, size = known
    items = []
    for start, end, new in reversed(edits):
        if not (start == end == size - 1 and new.startswith(b",")):
            return None
        items.append(new)
        size += len(new)
    added = decode(b"[%s]" % b"".join(items)[1:], what)
    if not all_have_ids(added):
        return None
    own = transcript.continued(count, added)
    blob = ref, Unread(ref, size)
    keep(own, blob, instead_of=base)
    return own, blob


def revised(own: MessageList, messages: list[BaseMessage]) -> list[BaseMessage]:
    """The state's next list, of the `messages` that a step has left by replacing or removing some."""
    if _is_long_conversation(messages):
        return own._transcript.revised(messages)
    return list(map(copy_value, messages))


def _is_long_conversation(value: Any) -> bool:
    return type(value) is list and len(value) >= _LONG and all_have_ids(value)


def all_have_ids(messages: Any) -> bool:
    return type(messages) is list and all(isinstance(each, BaseMessage) and each.id for each in messages)


def keep(own: list[BaseMessage], blob: Blob, instead_of: Ref) -> None:
    """Keep a conversation decoded in place of its earlier value. If it is now short, only drop that."""
    global _added_bytes
    ref, data = blob
    with _guard.lock:
        if isinstance(instead_of, Delta):
            _, _, replaced = _recent.pop(instead_of, (None, 0, 0))
            _added_bytes -= replaced
        if not isinstance(own, MessageList):
            return
        own._blob = blob
        _added_bytes += len(data)
        if _added_bytes > _KEPT_BYTES // 8:
            _added_bytes = 0
            _drop_the_oldest()
        if isinstance(ref, Delta):
            _recent[ref] = own._transcript, len(own), len(data)


def _drop_the_oldest() -> None:
    room = _KEPT_BYTES
    for ref, (_, _, size) in reversed(list(_recent.items())):
        room -= size
        if room < 0:
            del _recent[ref]
