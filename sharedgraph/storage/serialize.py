"""Turns a thread's rows into bytes for any database, and back.

A row refers to its long values, and a value is a chain of deltas that many rows share. So each delta
is stored once, apart from the rows, under a number. Invariants:

- Within a thread, a number never changes its meaning, and a delta's number is above its base's.
- `Delta.id` is only a hint. A delta counts as stored if the serializer holds that very object.
- The serializer learns of new deltas after their commit, so one that fails leaves nothing behind.
- Nothing recurses along a chain, which can have thousands of links.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from sharedgraph.codec import decode, encode
from sharedgraph.storage import bodies
from sharedgraph.storage.addresses import lasting_ns
from sharedgraph.storage.bodies import Flat
from sharedgraph.storage.deltas import Blob, Delta, Ref, pack, read
from sharedgraph.storage.rows import Checkpoint, Row, RunRow, TaskRow

Fetch: TypeAlias = Callable[[list[int]], Iterable[tuple[int, Any]]]

_WIDE = 8  # With more keys than this, the map of a state's values is itself stored as a delta.


class PackedRow(NamedTuple):
    """A row as bytes, to be stored under its first three fields.

    A checkpoint's `key` is None. A run has `ns` "", `checkpoint` `RowSerializer.RUNS` and its id as `key`.
    """

    ns: str
    checkpoint: int
    key: str | None
    body: bytes


class PackedDelta(NamedTuple):
    """A delta as bytes, to be stored under its `number`. `base` lets a database fetch a chain at once."""

    number: int
    base: int | None
    body: bytes


class RowSerializer:
    """Packs and unpacks the rows of one thread, and remembers which of its deltas are stored.

    Keep it between calls, so that a commit writes only what is new. Make another once the thread has
    been rewritten or deleted, since its numbers then mean something else.
    """

    RUNS = -1

    def __init__(self) -> None:
        self._stored: WeakValueDictionary[int, Delta] = WeakValueDictionary()
        self._maps: dict[str, Blob] = {}  # By graph, the latest map of a wide state.
        self.head: Checkpoint | None = None  # Keeps alive the deltas that the next run will need.

    def dump(self, rows: Iterable[Row], count: int) -> "PackedCommit":
        """Pack all but an `OwnerRow`. `count` is the highest number that the thread has given a delta."""
        return PackedCommit(self, rows, count)

    def load(self, rows: Sequence[PackedRow], fetch: Fetch) -> list[Row]:
        """Unpack rows, or raise `StorageError` if they are damaged.

        `fetch(numbers)` gives a `(number, body)` pair for each of those deltas. It may add others, such
        as their bases, to save later calls.
        """
        reading = _Reading(self)
        unpacked = reading.unpack(rows)
        while reading.missing:
            reading.fetch_missing(fetch)
            unpacked = reading.unpack(rows)
        return unpacked

    def _number_of(self, delta: Delta) -> int | None:
        return delta.id if delta.id and self._stored.get(delta.id) is delta else None

    def stored_among(self, refs: Iterable[Ref]) -> dict[int, Delta]:
        """Those of these values that it knows to be stored, by number."""
        return {number: ref for ref in refs if isinstance(ref, Delta) and (number := self._number_of(ref))}

    def adopt(self, stored: Mapping[int, Delta]) -> None:
        """Take over what an earlier serializer of the thread knew, if the database still has it."""
        for number, delta in stored.items():
            self._stored.setdefault(number, delta)


class PackedCommit:
    """What one commit must store: its `rows`, its new `deltas`, and the thread's new `count` of deltas."""

    def __init__(self, serializer: RowSerializer, rows: Iterable[Row], count: int) -> None:
        self.count = count
        self.deltas: list[PackedDelta] = []
        self._serializer = serializer
        self._numbers: dict[Delta, int] = {}
        self._appended: dict[bytes, int] = {}  # The new deltas that only add to a list, by what they add.
        self._maps: dict[str, Blob] = {}
        self._head: Checkpoint | None = None
        checkpoints: dict[tuple[str, int], Checkpoint] = {}
        others: dict[tuple[str, int, str], TaskRow | RunRow] = {}
        for row in rows:
            if isinstance(row, Checkpoint):
                checkpoints[row.ns, row.id] = row
            elif isinstance(row, TaskRow):
                others[row.ns, row.checkpoint, row.key] = row
            elif isinstance(row, RunRow):
                others["", RowSerializer.RUNS, row.id] = row
        # Checkpoints go first, so that an update can refer to what it appended to the state.
        self.rows: list[PackedRow] = []
        for row in checkpoints.values():
            self.rows.append(PackedRow(row.ns, row.id, None, self._dump_checkpoint(row)))
        for (ns, id, key), row in others.items():
            if isinstance(row, TaskRow):
                body = bodies.dump_task(row, self._flatten)
            else:
                body = bodies.dump_run(row, self._flatten)
            self.rows.append(PackedRow(ns, id, key, body))

    def confirm(self) -> None:
        """Tell the serializer that the database has it all, so that later commits build on it."""
        serializer = self._serializer
        for delta, number in self._numbers.items():
            delta.id = number
            serializer._stored[number] = delta
        serializer._maps.update(self._maps)
        if self._head:
            serializer.head = self._head

    def _dump_checkpoint(self, row: Checkpoint) -> bytes:
        if not row.ns:
            self._head = row
        values: Any = dict(zip(row.values, map(self._flatten, row.values.values()), strict=True))
        if len(values) > _WIDE:
            graph = lasting_ns(row.ns)
            earlier = self._maps.get(graph) or self._serializer._maps.get(graph)
            blob = self._maps[graph] = pack(encode(values), earlier)
            values = self._flatten(blob[0])
        return bodies.dump_checkpoint(row, values, self._flatten)

    def _number_of(self, delta: Delta) -> int | None:
        return self._numbers.get(delta) or self._serializer._number_of(delta)

    def _flatten(self, ref: Ref) -> Flat:
        """What stands for a value in a row. Its deltas that have no number get one."""
        if isinstance(ref, bytes):
            return ref.decode()
        if number := self._number_of(ref):
            return number
        if ref.base is None and self._appended:
            data = read(ref)
            if data[:1] + data[-1:] == b"[]" and (number := self._appended.get(b"," + data[1:-1])):
                return -number
        chain = [ref]
        base_number = None
        while (base := chain[-1].base) and not (base_number := self._number_of(base)):
            chain.append(base)
        for delta in reversed(chain):
            self.count += 1
            self._numbers[delta] = self.count
            body = bodies.dump_delta(delta, self.count, base_number)
            self.deltas.append(PackedDelta(self.count, base_number, body))
            if delta.base and len(delta.edits) == 1:
                self._appended[delta.edits[0][2]] = self.count
            base_number = self.count
        return self.count


class _Reading:
    """One load. A pass over its rows notes the deltas that are `missing`, and the next pass has them."""

    def __init__(self, serializer: RowSerializer) -> None:
        self.missing: set[int] = set()
        self._serializer = serializer
        self._found: dict[int, Delta] = {}  # Keeps them alive, which the serializer does not.

    def unpack(self, rows: Sequence[PackedRow]) -> list[Row]:
        unpacked: list[Row] = []
        for _, checkpoint, key, body in rows:
            if checkpoint == RowSerializer.RUNS:
                unpacked.append(bodies.load_run(body, self._ref))
            elif key is None:
                unpacked.append(bodies.load_checkpoint(body, checkpoint, self._values, self._ref))
            else:
                unpacked.append(bodies.load_task(body, checkpoint, self._ref))
        return unpacked

    def fetch_missing(self, fetch: Fetch) -> None:
        fetched: dict[int, Any] = {}
        links: dict[int, bodies.Link] = {}
        while asked := self.missing:
            fetched.update(fetch(sorted(asked)))
            self.missing = set()
            for number in asked:
                while number and number not in links and not self._known(number):
                    if number not in fetched and number not in asked:
                        self.missing.add(number)
                        break
                    link = links[number] = bodies.load_link(fetched.get(number), number)
                    number = link.base
        for number in sorted(links):
            link = links[number]
            delta = Delta(self._found.get(link.base), link.edits, link.cost, number)
            self._found[number] = self._serializer._stored.setdefault(number, delta)

    def _known(self, number: int) -> Delta | None:
        delta = self._found.get(number) or self._serializer._stored.get(number)
        if delta:
            self._found[number] = delta
        return delta

    def _ref(self, flat: Flat) -> Ref:
        if isinstance(flat, str):
            return flat.encode()
        delta = self._known(abs(flat))
        if delta is None:
            self.missing.add(abs(flat))
            return b"{}"
        if flat > 0:
            return delta
        appended = delta.edits[0][2]
        return pack(b"[" + appended[1:] + b"]")[0]

    def _values(self, ns: str, values: Any) -> Any:
        if isinstance(values, dict):
            return values
        ref = self._ref(values)
        data = read(ref)
        self._serializer._maps[lasting_ns(ns)] = ref, data
        return decode(data)
