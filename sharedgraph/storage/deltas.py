"""Stores an encoded value as its difference from an earlier one.

The difference is taken between bytes, so it serves every shape alike: a list that grew, a dict with
one entry changed, the copy of a conversation that a subgraph was handed. A value is stored whole again
once reading its chain would cost much more than its size, which keeps reads in line with the value
and the total in line with what changed.
"""

from collections.abc import Iterable
from itertools import chain
from typing import NoReturn, TypeAlias

from sharedgraph.codec import check_bytes
from sharedgraph.errors import SerializationError

Edit: TypeAlias = tuple[int, int, bytes]  # Replace `[start:end]` of the base with these bytes.

INLINE_BYTES = 48  # A value this short stands in its row, and is never a delta.
_WORTH_COMPARING = 256
_LINK_COST = 128  # Following a link takes about as long as decoding this many bytes.
_ANCHOR_BYTES = 48


class Delta:
    """An immutable value: `edits`, applied in order to `base`, or to no bytes if there is none.

    `cost` is the work of reading the whole chain, in bytes. `id` is for a saver to note where it put
    the delta; many rows may refer to one delta, which is stored once.
    """

    __slots__ = ("__weakref__", "base", "cost", "edits", "id")

    def __init__(
        self, base: "Delta | None", edits: tuple[Edit, ...], cost: int, id: int | None = None
    ) -> None:
        self.base = base
        self.edits = edits
        self.cost = cost
        self.id = id

    def __deepcopy__(self, memo: object) -> "Delta":
        return self

    def __reduce__(self) -> NoReturn:
        # Pickle would recurse along the chain, and store all of it again with each row.
        raise SerializationError("A saver's rows cannot be pickled. Turn them into bytes with RowSerializer.")


Ref: TypeAlias = bytes | Delta  # A short value stands in its row as it is.


class Unread:
    """The bytes of a long value, which are put together only if `bytes` is called on this."""

    __slots__ = ("_data", "_ref", "_size")

    def __init__(self, ref: Ref, size: int = 0) -> None:
        self._ref = ref
        self._size = size
        self._data = b""

    def __len__(self) -> int:
        return self._size or len(bytes(self))

    def __bytes__(self) -> bytes:
        self._data = self._data or read(self._ref)
        return self._data


Blob: TypeAlias = tuple[Ref, bytes | Unread]  # A stored value, with the bytes that it reads as.


def read(ref: Ref) -> bytes:
    """The bytes that `ref` stands for."""
    if isinstance(ref, bytes):
        return ref
    if ref.base is None:
        return ref.edits[0][2]
    links = []
    delta: Delta | None = ref
    while delta is not None:
        links.append(delta.edits)
        delta = delta.base
    return apply_edits(b"", chain.from_iterable(reversed(links)))


def apply_edits(base: bytes, edits: Iterable[Edit]) -> bytes:
    data = bytearray(base)
    for start, end, new in edits:
        data[start:end] = new
    return bytes(data)


def pack(data: bytes, like: Blob | None = None) -> Blob:
    """Store `data`, sharing what it has in common with `like`."""
    if len(data) <= INLINE_BYTES:
        return data, data
    if like is not None:
        base = like[0]
        old = bytes(like[1])
        if data == old:
            return like
        if isinstance(base, Delta) and len(data) > _WORTH_COMPARING:
            edits: list[Edit] = []
            _compare(old, 0, len(old), data, 0, len(data), edits, 8)
            if sum(len(new) for _, _, new in edits) < len(data) * 0.75:
                return _settled(_link(base, len(old), tuple(edits)), data)
    return Delta(None, ((0, 0, data),), len(data)), data


def extend(left: Blob, parts: list[Blob], empty: bytes = b"[]") -> Blob:
    """Join encoded lists without encoding or comparing the items that `left` already has.

    With `{}` as `empty` it joins JSON objects, which must share no key. It raises `SerializationError`
    if the result would be over the limit for one value.
    """
    base, old = left
    if old == empty and len(parts) == 1:
        return parts[0]
    old_size = len(old)
    added: list[bytes | memoryview] = [memoryview(bytes(data))[1:-1] for _, data in parts if data != empty]
    if not added:
        return left
    if old != empty:
        added.insert(0, b"")  # For the comma after the items that are there.
    size = old_size + sum(map(len, added)) + len(added) - 1
    check_bytes(size, "Cannot save a value with the items that were added to it: ")
    items = b",".join(added)
    if isinstance(base, bytes):
        return pack(b"".join([base[:-1], items, base[-1:]]))
    link = _link(base, old_size, ((old_size - 1, old_size - 1, items),))
    return _settled(link, Unread(link, size))


def _link(base: Delta, base_size: int, edits: tuple[Edit, ...]) -> Delta:
    cost = base.cost
    for _, end, new in edits:
        cost += _LINK_COST + len(new) + (base_size - end) // 64  # An edit moves the bytes behind it.
    return Delta(base, edits, cost)


def _settled(link: Delta, data: bytes | Unread) -> Blob:
    """The value that ends with `link`, stored whole if its chain has become too costly to read."""
    return pack(bytes(data)) if link.cost > 3 * len(data) else (link, data)


def _compare(old: bytes, a: int, b: int, new: bytes, c: int, d: int, edits: list[Edit], depth: int) -> None:
    """Add the edits that turn `old[a:b]` into `new[c:d]`, last first so that offsets stay true."""
    view = memoryview(new)
    low, high = 0, min(b - a, d - c)
    while low < high:
        size = (low + high + 1) // 2
        low, high = (size, high) if old.startswith(view[c + low : c + size], a + low) else (low, size - 1)
    a, c = a + low, c + low
    low, high = 0, min(b - a, d - c)
    while low < high:
        size = (low + high + 1) // 2
        low, high = (size, high) if old.startswith(view[d - size : d - low], b - size) else (low, size - 1)
    b, d = b - low, d - low
    if depth and min(b - a, d - c) > _WORTH_COMPARING:
        # There are changes at both ends. A stretch from between them, found on both sides, splits the job.
        for quarter in (2, 1, 3):
            middle = a + (b - a) * quarter // 4
            found = new.find(old[middle : middle + _ANCHOR_BYTES], c, d)
            if found >= 0:
                _compare(old, middle, b, new, found, d, edits, depth - 1)
                _compare(old, a, middle, new, c, found, edits, depth - 1)
                return
    if a < b or c < d:
        edits.append((a, b, new[c:d]))
