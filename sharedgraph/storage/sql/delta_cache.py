"""Knows which pieces a stored thread has, so that each is written once and seldom read again.

A piece's `id` is only a hint: it is stored if the thread's shelf holds that very object under that
number. Pieces reach a shelf after their commit, so one that failed leaves nothing behind.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

from sharedgraph.codec import decode, encode
from sharedgraph.storage import serialize
from sharedgraph.storage.deltas import Blob, Delta, Ref, pack, read
from sharedgraph.storage.rows import Checkpoint, Row, RunRow, Saved, TaskRow
from sharedgraph.storage.serialize import Flat
from sharedgraph.storage.sql.database import Rows, slot

RUNS = -1  # Stands in the `checkpoint` column for the rows of runs.

_CACHE_BYTES = 64 << 20
_SHELF_BYTES = 2048
_WIDE = 8  # With more keys than this, the map of a state's values is itself stored as a difference.


class Shelf:
    """The pieces of one thread that are in memory. They are valid while its last writer is in `writers`."""

    def __init__(self, thread: int, writer: int | None) -> None:
        self.thread, self.writers = thread, {writer}
        self.pieces: WeakValueDictionary[int, Delta] = WeakValueDictionary()
        self.maps: dict[str, Blob] = {}  # By graph, the latest map of a wide state.
        self.head: Checkpoint | None = None  # Keeps alive the pieces that the next run will need.
        self.newest: dict[int, Saved] = {}  # What a load gives, under the writer whose commit made it so.


class Shelves:
    """The shelves that runs are using, and the most recently used of the others."""

    def __init__(self) -> None:
        self._all: WeakValueDictionary[int, Shelf] = WeakValueDictionary()
        self._recent: OrderedDict[int, tuple[Shelf, int]] = OrderedDict()
        self._size = 0
        self._lock = threading.RLock()

    def of(self, thread: int, writer: int | None) -> Shelf:
        with self._lock:
            shelf = self._all.get(thread)
            if shelf is None or writer not in shelf.writers:
                shelf = self._all[thread] = Shelf(thread, writer)
            return shelf

    def keep(self, shelf: Shelf, head: Checkpoint) -> None:
        size = _SHELF_BYTES + sum(
            [len(ref) if isinstance(ref, bytes) else ref.cost for ref in head.values.values()]
        )
        with self._lock:
            self.drop(shelf.thread)
            shelf.head, self._recent[shelf.thread] = head, (shelf, size)
            self._size += size
            while self._size > _CACHE_BYTES:
                self.drop(next(iter(self._recent)))

    def drop(self, thread: int) -> None:
        with self._lock:
            self._size -= self._recent.pop(thread, (None, 0))[1]


def _graph(ns: str) -> str:
    """A namespace less its task ids."""
    return ns and "|".join([part.partition(":")[0] for part in ns.split("|")])


class Packer:
    """Works out the `records` and `pieces` of one commit. New pieces are numbered from `count` + 1."""

    def __init__(self, shelf: Shelf, count: int, rows: Iterable[Row]) -> None:
        self._shelf, self.count = shelf, count
        self.pieces: Rows = []
        self._numbers: dict[Delta, int] = {}
        self._appended: dict[bytes, int] = {}
        self._maps: dict[str, Blob] = {}
        latest: dict[tuple[str, int, str | None], Row] = {}
        for row in rows:
            if isinstance(row, Checkpoint):
                latest[row.ns, row.id, None] = row
            elif isinstance(row, TaskRow):
                latest[row.ns, row.checkpoint, row.key] = row
            elif isinstance(row, RunRow):
                latest["", RUNS, row.id] = row
        # Checkpoints go first, so that an update can refer to what it appended to the state.
        self.records: Rows = [
            (shelf.thread, slot(ns), checkpoint, b"" if key is None else slot(key) or b"\0", self._body(row))
            for (ns, checkpoint, key), row in sorted(latest.items(), key=lambda pair: pair[0][2] is not None)
        ]

    def committed(self) -> None:
        for piece, number in self._numbers.items():
            piece.id, self._shelf.pieces[number] = number, piece
        self._shelf.maps.update(self._maps)

    def _body(self, row: Row) -> bytes:
        if isinstance(row, TaskRow):
            return serialize.dump_task(row, self._dump)
        if isinstance(row, RunRow):
            return serialize.dump_run(row, self._dump)
        assert isinstance(row, Checkpoint)
        values: Any = {name: self._dump(ref) for name, ref in row.values.items()}
        if len(values) > _WIDE:
            graph = _graph(row.ns)
            blob = self._maps[graph] = pack(
                encode(values), self._maps.get(graph) or self._shelf.maps.get(graph)
            )
            values = self._dump(blob[0])
        return serialize.dump_checkpoint(row, values, self._dump)

    def _number(self, piece: Delta) -> int | None:
        hint = piece.id
        return hint if hint and self._shelf.pieces.get(hint) is piece else self._numbers.get(piece)

    def _dump(self, ref: Ref) -> Flat:
        if isinstance(ref, bytes):
            return ref.decode()
        if number := self._number(ref):
            return number
        if ref.base is None and self._appended:
            data = read(ref)
            if data[:1] + data[-1:] == b"[]" and (number := self._appended.get(b"," + data[1:-1])):
                return -number
        chain, piece = [ref], ref.base
        while piece and not (number := self._number(piece)):
            chain.append(piece)
            piece = piece.base
        for piece in reversed(chain):
            self.count = self._numbers[piece] = self.count + 1
            self.pieces.append(
                (self._shelf.thread, self.count, number, serialize.dump_piece(piece, self.count, number))
            )
            number = self.count
            if piece.base and len(piece.edits) == 1:
                self._appended[piece.edits[0][2]] = number
        return self.count


class Unpacker:
    """Rebuilds rows from records. If that leaves pieces `missing`, `add` them and rebuild again."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._fetched: dict[int, Delta] = {}
        self.missing: set[int] = set()

    def rows(self, records: Iterable[tuple[int, bytes, bytes]]) -> list[Row]:
        return [
            serialize.load_run(body, self._load)
            if checkpoint == RUNS
            else serialize.load_task(body, checkpoint, self._load)
            if key
            else serialize.load_checkpoint(body, checkpoint, self._load_values, self._load)
            for checkpoint, key, body in records
        ]

    def add(self, pieces: Rows) -> None:
        for number, body in sorted(pieces, key=lambda row: row[0]):
            piece = serialize.load_piece(body, number, self._fetched)
            self._fetched[number] = self._shelf.pieces.setdefault(number, piece)
        if not self.missing <= self._fetched.keys():
            raise serialize.Damaged
        self.missing.clear()

    def _load(self, flat: Flat) -> Ref:
        if isinstance(flat, str):
            return flat.encode()
        piece = self._fetched.get(abs(flat)) or self._shelf.pieces.get(abs(flat))
        if piece is None:
            self.missing.add(abs(flat))
            return b"{}"
        return piece if flat > 0 else pack(b"[" + piece.edits[0][2][1:] + b"]")[0]

    def _load_values(self, ns: str, values: Any) -> Any:
        if isinstance(values, dict):
            return values
        ref = self._load(values)
        self._shelf.maps[_graph(ns)] = ref, (data := read(ref))
        return decode(data)
