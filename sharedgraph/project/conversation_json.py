"""Turns a saved conversation into the JSON that clients get, and converts each message only once.

A front end is sent all of a conversation at each step of a run, and again for each checkpoint of the
history. Those versions differ in their last few messages. So the JSON of one is made from that of another,
by adding or cutting off the rest. Their stored bytes are compared first, so nothing here can be stale.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import orjson

from sharedgraph.codec import decode
from sharedgraph.messages import BaseMessage
from sharedgraph.project.json_text import to_json
from sharedgraph.storage.deltas import Delta, Ref, read

_KEPT_BYTES = 32 << 20


class _Version(NamedTuple):
    """A list of one or more messages, in both forms."""

    stored: bytes
    json: bytes

    @property
    def size(self) -> int:
        return len(self.stored) + len(self.json)


class _Versions:
    """A recent version of each conversation, for as long as a saver has its first delta in memory."""

    def __init__(self) -> None:
        self._by_first_delta: WeakKeyDictionary[Delta, _Version] = WeakKeyDictionary()
        self._size = 0

    def load(self, ref: Ref, what: str) -> Any:
        """A saved value, for `to_json`. A list of messages is JSON already, and any other is decoded."""
        stored = read(ref)
        if not isinstance(ref, Delta):
            return decode(stored, what)
        first = _first_delta(ref)
        known = self._by_first_delta.get(first)
        json = known and _derive(known, stored, what)
        if not json:
            value = decode(stored, what)
            if not _are_messages(value):
                return value
            json = to_json(value)
        if not (known and _continues(known.stored, stored)):
            self._keep(first, _Version(stored, json), instead_of=known)
        return orjson.Fragment(json)

    def _keep(self, first: Delta, version: _Version, instead_of: _Version | None) -> None:
        self._size += version.size - (instead_of.size if instead_of else 0)
        if self._size > _KEPT_BYTES:
            self._by_first_delta.clear()  # Each conversation that is still in use is converted once more.
            self._size = version.size
        self._by_first_delta[first] = version


def _first_delta(delta: Delta) -> Delta:
    while delta.base:
        delta = delta.base
    return delta


def _derive(known: _Version, stored: bytes, what: str) -> bytes | None:
    """The JSON of a stored list, if it differs from the known one only in how far it goes."""
    if stored == known.stored:
        return known.json
    if _continues(stored, known.stored):
        rest = _json_of_rest(stored, known.stored, what)
        return rest and b"".join([memoryview(known.json)[:-1], rest])
    if _continues(known.stored, stored):
        rest = _json_of_rest(known.stored, stored, what)
        if rest and known.json.endswith(rest):
            return b"".join([memoryview(known.json)[: -len(rest)], b"]"])
    return None


def _continues(longer: bytes, shorter: bytes) -> bool:
    """Whether one stored list has the items of another, and then more."""
    end = len(shorter) - 1
    return longer.startswith(b",", end) and longer.startswith(memoryview(shorter)[:end])


def _json_of_rest(longer: bytes, shorter: bytes, what: str) -> bytes | None:
    """What ends the JSON of the longer list in the place of the other's `]`, if those are messages."""
    rest = decode(b"[" + longer[len(shorter) :], what)
    return b"," + to_json(rest)[1:] if _are_messages(rest) else None


def _are_messages(value: Any) -> bool:
    return type(value) is list and bool(value) and all(isinstance(item, BaseMessage) for item in value)


load_for_client = _Versions().load
