"""The stored form of a run's events and of its outcome. `docs/format.md` describes it.

A run may publish its whole state at each step, and again as its outcome. So long data is stored as its
difference from an earlier event of the same attempt, its base. A base is always stored whole.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sharedgraph.storage.bodies import dump_edits, load_edits, seal, unseal
from sharedgraph.storage.deltas import Blob, Delta, apply_edits, pack

_LONG_BYTES = 4096
_BASE = struct.Struct("<Q")  # The id of the base, or 0.
_HEADER = struct.Struct("<QII")  # An event's id, and the lengths of its kind and its packed data.


class StoredEvent(NamedTuple):
    """An event whose data is `packed`: the id of its base, and then the data itself or the edits."""

    id: int
    kind: str
    packed: bytes


class Packer:
    """Packs one attempt's data. Its base is the longest event that it has had to store whole."""

    def __init__(self) -> None:
        self._base_id = 0
        self._base: Blob | None = None

    def difference(self, data: bytes, id: int | None = None) -> bytes | None:
        """The packed form of the data, unless that is `whole(data)`. Only an event has an `id`."""
        if len(data) < _LONG_BYTES:
            return None
        delta, _ = blob = pack(data, self._base)
        assert isinstance(delta, Delta)
        if blob is self._base:
            return _BASE.pack(self._base_id)
        if delta.base:
            return dump_edits(_BASE.pack(self._base_id), delta.edits)
        if id and (self._base is None or len(data) > len(self._base[1])):
            self._base_id = id
            self._base = blob
        return None


def whole(data: bytes) -> bytes:
    """Data that is packed without a base."""
    return _BASE.pack(0) + data


def base_id(packed: bytes) -> int:
    return int(_BASE.unpack_from(packed)[0])


def unpack(packed: bytes, base: bytes = b"") -> bytes:
    """The data, given that of its base if it has one."""
    if not base_id(packed):
        return packed[_BASE.size :]
    return apply_edits(base, load_edits(packed, _BASE.size))


def dump_row(events: Iterable[StoredEvent]) -> bytes:
    parts: list[bytes] = []
    for id, kind, packed in events:
        name = kind.encode()
        parts += _HEADER.pack(id, len(name), len(packed)), name, packed
    return seal(b"".join(parts))


def load_row(body: object) -> Iterator[StoredEvent]:
    data = unseal(body)
    end = 0
    while end < len(data):
        id, kind_size, packed_size = _HEADER.unpack_from(data, end)
        start = end + _HEADER.size + kind_size
        end = start + packed_size
        yield StoredEvent(id, data[start - kind_size : start].decode(), data[start:end])
