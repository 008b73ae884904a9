"""The store that SQLite and Postgres share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from math import inf
from random import SystemRandom
from typing import Any, NamedTuple, TypeAlias

from sharedgraph.errors import ConfigError
from sharedgraph.storage.filters import Condition
from sharedgraph.storage.items import (
    MANY_ENTRIES,
    Changed,
    Record,
    Vector,
    Version,
    check_size,
    is_shared,
    namespace_at,
    now,
    path_of,
)
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.sql.database import Client, Rows, Transaction, chunks, marks, slot
from sharedgraph.storage.store import BaseStore
from sharedgraph.storage.store_backend import Change, Place, Receipt, Vectors, Write

Ranked: TypeAlias = tuple[Any, ...]  # An item's `seq`, `dims` and score.

OTHER_DIMS = 2  # No score is this high, so such an item comes first and is noticed.
LIVE = "(expires IS NULL OR expires > ?)"
UNDER = f"namespace >= ? AND namespace < ? AND {LIVE}"

_PAGE = 500
_FIRST_PAGE = 125  # Of a search that stops once it has enough. Later pages double.
_ALL = 2**62
_RANDOM = SystemRandom()

_COLUMNS = "namespace, key, value, created, updated, expires, ttl"
_INTO = f"{{items}} (slot, {_COLUMNS}, fields, dims, vectors, version)"
_ROW = "?, " * 11 + "(SELECT number FROM {versions} WHERE slot = ?)"
_OVERWRITE = """ON CONFLICT (slot) DO UPDATE SET value = excluded.value, updated = excluded.updated,
    expires = excluded.expires, ttl = excluded.ttl, fields = excluded.fields, dims = excluded.dims,
    vectors = excluded.vectors, version = excluded.version"""
# A namespace gets its version with the write that may make it large. Its writers take turns, so none is
# under way unnoticed then, and its numbers become visible in rising order.
_NEXT_VERSION = """INSERT INTO {versions} AS v SELECT ?, ?, 1
    WHERE EXISTS (SELECT 1 FROM {versions} WHERE slot = ?)
    OR ? <= (SELECT count(*) FROM (SELECT 1 FROM {items} WHERE namespace = ? LIMIT ?) counted)
    ON CONFLICT (slot) DO UPDATE
    SET number = v.number + 1, epoch = CASE WHEN ? THEN excluded.epoch ELSE v.epoch END"""
# One statement, so that the version and the items are of one moment. The version's row sorts first.
_WITH_VERSION = """SELECT seq, key, value, expires, 0 FROM {items} WHERE namespace = ? AND %s
    UNION ALL SELECT -1, NULL, NULL, epoch, number FROM {versions} WHERE slot = ?"""


class Where(NamedTuple):
    """A part of a WHERE clause."""

    sql: str = "TRUE"
    params: Sequence[Any] = ()


_ANY = Where()


class SqlStore(Client, BaseStore):
    """A store on a SQL database. A subclass connects, scores vectors and looks into JSON."""

    @abstractmethod
    def _ranked(self, prefix: Namespace, query: Vector, end: int | None, where: Where) -> Iterable[Ranked]:
        """The live, embedded items under a prefix, best first, and so first any of other dimensions."""

    @abstractmethod
    def _meets(self, condition: Condition) -> Where:
        """SQL that holds at least for the items that meet the condition."""

    def _where(self, conditions: list[Condition]) -> Where:
        if not conditions:
            return _ANY
        parts = [self._meets(condition) for condition in conditions]
        sql = " AND ".join([f"({part.sql})" for part in parts])
        # Neither database reads the JSON for NUL as Python does.
        params = [b"\\u0000", *[param for part in parts for param in part.params]]
        return Where(f"CASE WHEN {{value_holds}} THEN TRUE ELSE {sql} END", params)

    @property
    def _columns(self) -> str:
        return _COLUMNS if self._db.is_format_1 else f"{_COLUMNS}, fields"

    def entries(self, namespace: Namespace) -> dict[str, bytes]:
        check_size(namespace)
        # Sorted here, because ORDER BY could tempt a planner to walk the whole table in that order.
        found = self._db.read(
            f"SELECT seq, key, value FROM {{items}} WHERE namespace = ? AND {LIVE}",
            path_of(namespace),
            now(),
        )
        return {key.decode(errors="surrogatepass"): value for _, key, value in sorted(found)}

    def entries_since(self, namespace: Namespace, version: Version | None) -> Changed:
        if self._db.is_format_1:
            return super().entries_since(namespace, version)
        check_size(namespace)
        path = path_of(namespace)
        if version:
            changed = _changed(self._db.read(_WITH_VERSION % "version > ?", path, version.number, slot(path)))
            found = changed.version
            if found and found.epoch == version.epoch and found.number >= version.number:
                expires = min(version.expires, found.expires)
                if expires > now():
                    return Changed(changed.entries, False, found._replace(expires=expires))
        return _changed(self._db.read(_WITH_VERSION % LIVE, path, now(), slot(path)))

    def apply(self, changes: Sequence[Change], receipt: Receipt | None = None) -> bool:
        write = self.writer(changes)
        with self._db.transaction() as transaction:
            return write(transaction, receipt)

    def writer(self, changes: Sequence[Change]) -> Callable[..., bool]:
        """Do what must precede a transaction, and return the function that makes the changes in one."""
        self.sweep_if_due()
        return partial(self._write_in, changes, self.embed_changes(changes))

    def _write_in(
        self,
        changes: Sequence[Change],
        embedded: Sequence[Vectors],
        transaction: Transaction,
        receipt: Receipt | None = None,
    ) -> bool:
        self._db.lock(transaction, [_lock_of(change.namespace, change.key) for change in changes])
        if receipt:
            row = slot(receipt.thread_id), slot(receipt.ns), receipt.step
            found = "SELECT 1 FROM {receipts} WHERE thread = ? AND ns IN (?, ?) AND step >= ?"
            if transaction.ask(found, row[0], row[1], slot(receipt.fence.ns), receipt.step):
                return False
            transaction.add("DELETE FROM {receipts} WHERE thread = ? AND ns = ? AND step < ?", *row)
            transaction.insert("{receipts}", [row])
        self._write_items(transaction, self.resolve(changes, embedded, partial(self._fetch, transaction.ask)))
        return True

    def _write_items(self, transaction: Transaction, writes: Sequence[Write]) -> None:
        deleted: set[bytes] = set()
        rows: dict[bytes, tuple[Any, ...]] = {}  # A statement may write an item only once.
        shared: dict[
            bytes, list[Record | None]
        ] = {}  # The writes to each shared key's namespace, by its path.
        for (namespace, key), record, vectors in writes:
            place = _slot(namespace, key)
            path = path_of(namespace)
            version = None
            if is_shared(namespace):
                version = slot(path)
                shared.setdefault(path, []).append(record)
            if record is None:
                deleted.add(place)
                rows.pop(place, None)
            else:
                name = key.encode(errors="surrogatepass")
                rows[place] = (place, path, name, *record[2:], *self._embedding(vectors), version)
        for path, records in shared.items():
            version = slot(path)
            enough = max(0, MANY_ENTRIES - len(records))
            epoch = _RANDOM.getrandbits(63)
            transaction.add(_NEXT_VERSION, version, epoch, version, enough, path, enough, None in records)
        for chunk in chunks(deleted):
            transaction.add(f"DELETE FROM {{items}} WHERE slot IN ({marks(chunk)})", *chunk)
        for chunk in chunks(rows):
            # What has expired is gone, so the item that follows it is new.
            transaction.add(
                f"DELETE FROM {{items}} WHERE slot IN ({marks(chunk)}) AND expires + 0 <= ?", *chunk, now()
            )
        transaction.insert(_INTO, list(rows.values()), _OVERWRITE, _ROW)

    def _embedding(self, vectors: Vectors) -> tuple[int | None, Any]:
        """An item's `dims` and `vectors`."""
        if vectors:
            return len(vectors[0]), self._db.pack(vectors)
        return None if vectors is None else 0, None

    def erase(self, namespaces: Sequence[Namespace], thread_ids: Sequence[str]) -> None:
        with self._db.transaction() as transaction:
            self._db.lock(transaction, None)
            for chunk in chunks(map(path_of, namespaces)):
                self._db.erase(transaction, "items", f"namespace IN ({marks(chunk)})", *chunk)
                transaction.add(f"DELETE FROM {{versions}} WHERE slot IN ({marks(chunk)})", *map(slot, chunk))
            for chunk in chunks(map(slot, thread_ids)):
                transaction.add(f"DELETE FROM {{receipts}} WHERE thread IN ({marks(chunk)})", *chunk)

    def sweep_ttl(self) -> int:
        expired, time, count = "SELECT seq FROM {items} WHERE expires <= ? LIMIT 1000", now(), 0
        while self._db.read(expired, time):
            with self._db.transaction(durable=False) as transaction:
                found = [seq for (seq,) in transaction.ask(expired + " {unless_locked}", time)]
                if not found:
                    break
                transaction.add(f"DELETE FROM {{items}} WHERE seq IN ({','.join(map(str, found))})")
            count += len(found)
        return count

    def fetch(self, namespace: Namespace, key: str) -> Record | None:
        return self._fetch(self._db.read, namespace, key)

    def _fetch(self, ask: Callable[..., Rows], namespace: Namespace, key: str) -> Record | None:
        sql = f"SELECT {self._columns} FROM {{items}} WHERE slot = ? AND {LIVE}"
        found = ask(sql, _slot(namespace, key), now())
        return _record(found[0]) if found else None

    def scan(self, prefix: Namespace, start: int, end: int | None) -> Iterable[Record]:
        if end is None:
            return self._scan_in_pages(prefix, start, _ANY)
        found = self._db.read(
            f"SELECT seq, {self._columns} FROM {{items}} WHERE seq IN ({_numbers_under(prefix)})",
            *bounds(prefix),
            now(),
            0,
            end - start,
            start,
        )
        return [_record(row[1:]) for row in sorted(found)]

    def first_records(self, namespace: Namespace, limit: int | None) -> Iterable[Record]:
        if limit is None:
            return super().first_records(namespace, limit)
        # Given `=`, a planner could walk the whole table in the order of `seq`.
        path = path_of(namespace)
        found = self._db.read(
            f"SELECT {self._columns} FROM {{items}} WHERE namespace BETWEEN ? AND ? AND {LIVE} "
            "ORDER BY namespace, seq LIMIT ?",
            path,
            path,
            now(),
            min(limit, _ALL),
        )
        return map(_record, found)

    def candidates(self, prefix: Namespace, conditions: list[Condition]) -> Iterable[Record]:
        return self._scan_in_pages(prefix, 0, self._where(conditions))

    def _scan_in_pages(self, prefix: Namespace, start: int, where: Where) -> Iterator[Record]:
        numbers = self._numbers(prefix, start)
        return (record for _, record in self._records(prefix, numbers, where, _FIRST_PAGE))

    def _numbers(self, prefix: Namespace, start: int) -> Iterator[tuple[Any, ...]]:
        """Those of the items under a prefix, in order. Most searches have enough before the second query."""
        ask = partial(self._db.read, _numbers_under(prefix), *bounds(prefix), now())
        first = ask(0, _PAGE, start)
        yield from first
        if len(first) == _PAGE:
            yield from ask(first[-1][0], _ALL, 0)

    def rank(
        self, prefix: Namespace, query: Vector, start: int, end: int | None, conditions: list[Condition]
    ) -> Iterable[tuple[Record, float]]:
        def checked(row: Ranked) -> Ranked:
            if row[1] != len(query):
                raise ConfigError(
                    f'Some items were embedded with {row[1]} dimensions, but "dims" is {len(query)}. '
                    "Search with the model that embedded them, or call store.reindex() to embed them again."
                )
            return row

        ranked = islice(map(checked, self._ranked(prefix, query, end, self._where(conditions))), start, None)
        # Small pages, since a caller with a filter stops once it has enough.
        page = _PAGE if end else 20
        return ((record, row[2]) for row, record in self._records(prefix, ranked, _ANY, page))

    def _records(
        self, prefix: Namespace, rows: Iterable[tuple[Any, ...]], where: Where, page: int
    ) -> Iterator[tuple[tuple[Any, ...], Record]]:
        """Each row with the item whose number it starts with. They are read only as they are needed.

        Others may write meanwhile. An item that is deleted and put back gets a new number, and SQLite may
        give a deleted item's number to any other, even another user's.
        """
        rows = iter(rows)
        given: set[Place] = set()
        while chunk := list(islice(rows, page)):
            page = min(2 * page, _PAGE)
            numbers = ",".join([str(row[0]) for row in chunk])
            found = self._db.read(
                f"SELECT seq, {self._columns} FROM {{items}} WHERE seq IN ({numbers}) AND {where.sql}",
                *where.params,
            )
            by_number = {row[0]: row for row in found}
            for row in chunk:
                if row[0] in by_number:
                    record = _record(by_number[row[0]][1:])
                    place = record.namespace, record.key
                    if record.namespace[: len(prefix)] == prefix and place not in given:
                        given.add(place)
                        yield row, record

    def unembedded(self, prefix: Namespace, dims: int | None, limit: int | None) -> list[Place]:
        lacking = "dims IS NULL" if dims is None else f"(dims IS NULL OR dims NOT IN (0, {dims}))"
        found = self._db.read(
            f"SELECT namespace, key FROM {{items}} WHERE {UNDER} AND {lacking} LIMIT ?",
            *bounds(prefix),
            now(),
            _ALL if limit is None else limit,
        )
        return [(namespace_at(path), key.decode(errors="surrogatepass")) for path, key in found]

    def set_vectors(self, embedded: Sequence[tuple[Record, Sequence[Vector]]]) -> None:
        with self._db.transaction(durable=False) as transaction:
            self._db.lock(transaction, [_lock_of(record.namespace, record.key) for record, _ in embedded])
            for record, vectors in embedded:
                transaction.add(
                    "UPDATE {items} SET dims = ?, vectors = ? WHERE slot = ? AND updated = ? AND value = ?",
                    *self._embedding(vectors),
                    _slot(record.namespace, record.key),
                    record.updated,
                    record.value,
                )

    def namespaces(self, prefix: Namespace, label: str | None, expired: bool = False) -> Iterable[Namespace]:
        low, high = bounds(prefix)
        while True:
            found = self._db.read(
                f"SELECT DISTINCT namespace FROM {{items}} WHERE {UNDER} AND {{holds_label}} "
                f"ORDER BY namespace LIMIT {_PAGE}",
                low,
                high,
                -_ALL if expired else now(),
                path_of((label or "",)),
            )
            yield from [namespace_at(path) for (path,) in found]
            if len(found) < _PAGE:
                return
            low = found[-1][0] + b"\0"

    def labels_after(self, prefix: Namespace) -> Iterator[str]:
        """The labels that follow a prefix. Each takes one look-up, however much lies under it."""
        low, high = bounds(prefix)
        first = "SELECT namespace FROM {items} WHERE namespace > ? AND namespace < ? ORDER BY 1 LIMIT 1"
        while found := self._db.read(first, low, high):
            label = namespace_at(found[0][0])[len(prefix)]
            yield label
            _, low = bounds((*prefix, label))

    def restart_ttl(self, places: Sequence[Place], time: int) -> None:
        with self._db.transaction(durable=False) as transaction:
            for chunk in chunks([_slot(*place) for place in places]):
                transaction.add(
                    "UPDATE {items} SET expires = ttl + ? WHERE seq IN (SELECT seq FROM {items} WHERE "
                    f"slot IN ({marks(chunk)}) AND ttl IS NOT NULL AND expires + 0 > ? {{unless_locked}})",
                    time,
                    *chunk,
                    time,
                )


def _slot(namespace: Namespace, key: str) -> bytes:
    return slot(path_of((*namespace, key)))


def _lock_of(namespace: Namespace, key: str) -> bytes:
    """The entries of one shared key and scope have one lock, which guards their version too."""
    return slot(path_of(namespace)) if is_shared(namespace) else _slot(namespace, key)


def bounds(prefix: Namespace) -> tuple[bytes, bytes]:
    path = path_of(prefix)
    return path, path + b"\xff"  # UTF-8 has no such byte.


def json_path(path: Sequence[str]) -> str:
    return "$" + "".join([f'."{name}"' for name in path])


def _record(row: Sequence[Any]) -> Record:
    return Record(namespace_at(row[0]), row[1].decode(errors="surrogatepass"), *row[2:])


def _numbers_under(prefix: Namespace) -> str:
    # The sum keeps a planner from walking the whole table in order to find one user's few items.
    number = "seq + 0" if prefix else "seq"
    return f"SELECT seq FROM {{items}} WHERE {UNDER} AND {number} > ? ORDER BY {number} LIMIT ? OFFSET ?"


def _changed(rows: Rows) -> Changed:
    """Make sense of the rows of `_WITH_VERSION`."""
    rows.sort()
    version = None
    if rows and rows[0][1] is None:
        *_, epoch, number = rows.pop(0)
        version = Version(epoch, number, min([row[3] for row in rows if row[3]], default=inf))
    return Changed({row[1].decode(errors="surrogatepass"): row[2] for row in rows}, True, version)
