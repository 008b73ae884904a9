"""Lets a turn on a long conversation pay only for the messages that it reads.

A thread's decoded messages are in a `Transcript`, which `conversations.py` keeps between runs. Invariants:

- A transcript's messages never reach users' code. Everyone, the engine too, holds a `MessageList`, which
  gives out copies. So no edit can reach history or the next run. Code that only reads may peek.
- A transcript only grows, so the lists of several checkpoints can share one.
- An unread slot holds a stand-in; see `stand_ins.py`. The state's own lists share theirs. A list that
  users' code may get has a set to itself.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sharedgraph.codec.types import add_plain_form
from sharedgraph.concurrency.forks import ForkSafe
from sharedgraph.messages import BaseMessage
from sharedgraph.state.isolation import add_copier, copy_message, copy_value
from sharedgraph.state.reducers import ids_if_all_add
from sharedgraph.state.stand_ins import StandIns
from sharedgraph.storage.deltas import Blob, Ref

_FEW = 8  # Transcripts in a `MessageIds`, each of which a lookup has to ask.
_SPARE_SETS = 6  # Of stand-ins. A turn's node, chunks and result each hold one at the same time.

_get_slot = list.__getitem__
_set_slot = list.__setitem__
_guard = ForkSafe()


class Transcript:
    """The messages of one thread, with the place of each id."""

    __slots__ = ("_own", "_spare", "messages", "places")

    def __init__(self, messages: list[BaseMessage]) -> None:
        self.messages: list[BaseMessage] = []
        self.places: dict[str | None, int] = {}
        self._own = StandIns()
        self._spare: list[StandIns] = []
        self._add(messages)

    def _add(self, messages: list[BaseMessage]) -> None:
        for index, message in enumerate(messages, len(self.messages)):
            self.places.setdefault(message.id, index)
        self.messages += messages

    def first(self, count: int) -> "MessageList":
        """A list for the state itself."""
        with _guard.lock:
            if self._own.touched:
                self._own = StandIns()
            return self._list(count, self._own)

    def copy_of_first(self, count: int) -> "MessageList":
        """A list for users' code."""
        with _guard.lock:
            for each in self._spare:
                if not (each.are_held() or each.touched):  # Its last holder may have touched it just now.
                    return self._list(count, each)
            untouched = [each for each in self._spare if not each.touched]
            self._spare = [*untouched[1 - _SPARE_SETS :], StandIns()]
            return self._list(count, self._spare[-1])

    def _list(self, count: int, stand_ins: StandIns) -> "MessageList":
        read: set[int] = set()
        listed = MessageList(stand_ins.give(self.messages, count, read))
        list.__delitem__(listed, slice(count, None))
        listed._transcript = self
        listed._count = count
        listed._read = read
        return listed

    def continued(self, count: int, added: list[BaseMessage]) -> "MessageList":
        """The first `count` messages and then `added`. A fork of the thread gets a transcript of its own."""
        with _guard.lock:
            transcript = self if count == len(self.messages) else Transcript(self.messages[:count])
            transcript._add(copy_value(added))
        return transcript.first(count + len(added))

    def revised(self, messages: list[BaseMessage]) -> "MessageList":
        """A list on a new transcript, which shares those of the `messages` that are this one's."""
        shared = set(map(id, self.messages))
        kept = [each if id(each) in shared else copy_message(each) for each in messages]
        return Transcript(kept).first(len(kept))


class MessageList(list[Any]):
    """A list of messages that copies each from a transcript when it is first read.

    Adding to its end is left to `list`. Any method that would move or compare its slots reads them all.
    """

    _transcript: Transcript
    _count = 0  # So many of its first slots stand for the transcript's messages,
    _read: set[int]  # but for these, which have their copies.
    _blob: Blob | None = None  # How it is saved, if it is a state's own.
    _copy_of: Ref | None = None  # The saved value that it was at first, if it is a copy.

    def __getitem__(self, where: Any) -> Any:
        found = _get_slot(self, where)  # First, so that a bad index gets the error that a list gives.
        if not self._count:
            return found
        places = range(len(self))[where]
        self._copy_in(places if isinstance(places, range) else [places])
        return _get_slot(self, where)

    def __iter__(self) -> Iterator[Any]:
        self._read_all()
        return list.__iter__(self)

    def __reversed__(self) -> Iterator[Any]:
        return (self[index] for index in reversed(range(len(self))) if index < len(self))

    def __radd__(self, other: Any) -> Any:
        self._read_all()
        return NotImplemented  # The other list can now read the slots itself.

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy or a pickle of it is a plain list."""
        return list, (), None, iter(self)

    def _copy_in(self, places: Iterable[int]) -> None:
        messages = self._transcript.messages
        read = self._read
        with _guard.lock:
            for index in places:
                if index < self._count and index not in read:
                    _set_slot(self, index, copy_message(messages[index]))
                    read.add(index)

    def _read_all(self) -> None:
        if self._count:
            with _guard.lock:
                originals = self._transcript.messages[: self._count]
                copies = list(map(copy_message, originals))
                for index in self._read if copies else ():
                    copies[index] = _get_slot(self, index)
                _set_slot(self, slice(len(copies)), copies)
                self._count = 0


def _reading_all(method: Callable[..., Any]) -> Callable[..., Any]:
    def read_and_call(*args: Any, **options: Any) -> Any:
        for each in args:
            if type(each) is MessageList:
                each._read_all()
        return method(*args, **options)

    return read_and_call


for _name in (
    *("__add__", "__iadd__", "__mul__", "__rmul__", "__imul__", "__setitem__", "__delitem__"),
    *("__contains__", "__eq__", "__ne__", "__repr__"),
    *("clear", "copy", "count", "extend", "index", "insert", "pop", "remove", "reverse", "sort"),
):
    setattr(MessageList, _name, _reading_all(getattr(list, _name)))


def _copy_list(listed: MessageList) -> list[Any]:
    with _guard.lock:
        count = listed._count
        if not count:
            return list(map(copy_value, listed))
        copied = listed._transcript.copy_of_first(count)
        copied._read.update(listed._read)
        copied._copy_of = saved_ref(listed)
    for index in copied._read:
        _set_slot(copied, index, copy_value(_get_slot(listed, index)))
    list.extend(copied, map(copy_value, _get_slot(listed, slice(count, None))))
    return copied


add_copier(MessageList, _copy_list)
add_plain_form(MessageList, list)


def peek_messages(messages: Any) -> Any:
    """A `MessageList` as a plain list, without the cost of copies. Do not edit them or give them out."""
    if type(messages) is not MessageList:
        return messages
    with _guard.lock:
        count = messages._count
        peeked = messages._transcript.messages[:count] if count else []
        for index in messages._read if count else ():
            peeked[index] = _get_slot(messages, index)
        peeked += _get_slot(messages, slice(count, None))
    return peeked


def with_own_stand_ins(values: dict[str, Any]) -> dict[str, Any]:
    """A finished run's values. Its caller may have them all, but for a list that shares its stand-ins."""
    for name, value in values.items():
        if type(value) is MessageList and value._count:
            values[name] = _copy_list(value)
    return values


def saved_ref(value: Any) -> Ref | None:
    """How a value is saved, if it is a state's conversation or a copy of one, and cannot have been edited."""
    if _is_unread(value):
        return value._blob[0] if value._blob else value._copy_of  # type: ignore[no-any-return]
    return None


def _is_unread(value: Any) -> bool:
    return type(value) is MessageList and 0 < value._count == len(value) and not value._read


class MessageIds:
    """A set of the ids of messages, which takes in a long conversation without looking at each."""

    __slots__ = ("_counts", "_ids")

    def __init__(self) -> None:
        self._ids: set[str | None] = set()
        self._counts: dict[Transcript, int] = {}  # It also has so many of each one's first messages.

    def __contains__(self, id: str | None) -> bool:
        counts = list(self._counts.items())
        return id in self._ids or any(each.places.get(id, count) < count for each, count in counts)

    def add(self, id: str | None) -> None:
        self._ids.add(id)

    def add_all(self, value: Any) -> None:
        """Add the messages in a value of the state, which may be one or a list."""
        if _is_unread(value) and (value._transcript in self._counts or len(self._counts) < _FEW):
            with _guard.lock:
                self._counts[value._transcript] = max(len(value), self._counts.get(value._transcript, 0))
            return
        items = peek_messages(value) if isinstance(value, list) else [value]
        self._ids.update([item.id for item in items if isinstance(item, BaseMessage)])

    def without_old_start(self, value: Any) -> Any:
        """A value less the conversation that it continues, if that was added. Do not edit its messages."""
        if _is_unread(value):
            return value._transcript.messages[self._counts.get(value._transcript, 0) : len(value)]
        return value


# The functions below take the state's own list, which nobody has edited.


def appended(own: MessageList, added: list[BaseMessage]) -> MessageList | None:
    """`own + added`, unless `add_messages` would do more than that."""
    places = own._transcript.places
    count = len(own)
    ids = ids_if_all_add(added)
    if ids is None:
        return None
    for id in ids:
        if places.get(id, count) < count:
            return None
    return own._transcript.continued(count, added)


def blob_if_it_continues(value: Any, own: Any) -> Blob | None:
    """How `value` is saved, if it is another state's own list that begins with all of `own`.

    That is so of a conversation on its way into a subgraph, and on its way back.
    """
    if not (type(value) is type(own) is MessageList and value._blob and own._blob):
        return None
    transcript = own._transcript
    if len(transcript.places) < len(transcript.messages):
        return None  # `add_messages` would merge the messages that share an id.
    return value._blob if value._transcript is transcript and len(value) >= len(own) else None
