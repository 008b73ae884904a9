"""The store that SQLite and Postgres share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from sharedgraph.errors import ConfigError
from sharedgraph.storage.items import Record, Vector, check_size, namespace_at, now, path_of
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.sql.database import Client, Rows, Transaction, chunks, marks, slot
from sharedgraph.storage.store import BaseStore, Change, Place, Receipt, Write

_PAGE = 500
_ALL = 2**62
_OTHER_DIMS = 2  # No score is this high, so such an item comes first and is noticed.

_COLUMNS = "namespace, key, value, created, updated, expires, ttl"
_LIVE = "(expires IS NULL OR expires > ?)"
_UNDER = f"namespace >= ? AND namespace < ? AND {_LIVE}"
_OVERWRITE = """ON CONFLICT (slot) DO UPDATE SET value = excluded.value, updated = excluded.updated,
    expires = excluded.expires, ttl = excluded.ttl, dims = excluded.dims, vectors = excluded.vectors"""


class SqlStore(Client, BaseStore):
    """A store on a SQL database. A subclass connects."""

    def entries(self, namespace: Namespace) -> dict[str, bytes]:
        check_size(namespace)
        # Sorted here, because ORDER BY could tempt a planner to walk the whole table in that order.
        found = self._db.read(
            f"SELECT seq, key, value FROM {{items}} WHERE namespace = ? AND {_LIVE}",
            path_of(namespace),
            now(),
        )
        return {key.decode(errors="surrogatepass"): value for _, key, value in sorted(found)}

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
        embedded: Sequence[Sequence[Vector]],
        transaction: Transaction,
        receipt: Receipt | None = None,
    ) -> bool:
        self._db.lock(transaction, [_slot(change.namespace, change.key) for change in changes])
        if receipt:
            row = slot(receipt.thread_id), slot(receipt.ns), receipt.step
            if transaction.ask("SELECT 1 FROM {receipts} WHERE thread = ? AND ns = ? AND step >= ?", *row):
                return False
            transaction.add("DELETE FROM {receipts} WHERE thread = ? AND ns = ? AND step < ?", *row)
            transaction.insert("{receipts}", [row])
        self._write_items(transaction, self.resolve(changes, embedded, partial(_fetch, transaction.ask)))
        return True

    def _write_items(self, transaction: Transaction, writes: Sequence[Write]) -> None:
        deleted: set[bytes] = set()
        rows: dict[bytes, tuple[Any, ...]] = {}  # A statement may write an item only once.
        for (namespace, key), record, vectors in writes:
            place = _slot(namespace, key)
            if record is None:
                deleted.add(place)
                rows.pop(place, None)
            else:
                name = path_of(namespace), key.encode(errors="surrogatepass")
                embedding = (len(vectors[0]), self._db.pack(vectors)) if vectors else (None, None)
                rows[place] = (place, *name, *record[2:], *embedding)
        for chunk in chunks(deleted):
            transaction.add(f"DELETE FROM {{items}} WHERE slot IN ({marks(chunk)})", *chunk)
        for chunk in chunks(rows):
            # What has expired is gone, so the item that follows it is new.
            transaction.add(
                f"DELETE FROM {{items}} WHERE slot IN ({marks(chunk)}) AND expires + 0 <= ?", *chunk, now()
            )
        transaction.insert(f"{{items}} (slot, {_COLUMNS}, dims, vectors)", list(rows.values()), _OVERWRITE)

    def erase(self, namespaces: Sequence[Namespace], thread_ids: Sequence[str]) -> None:
        with self._db.transaction() as transaction:
            self._db.lock(transaction, None)
            for chunk in chunks(map(path_of, namespaces)):
                self._db.erase(transaction, "items", f"namespace IN ({marks(chunk)})", *chunk)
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
        return _fetch(self._db.read, namespace, key)

    def scan(self, prefix: Namespace, start: int, end: int | None) -> Iterable[Record]:
        # The sum keeps a planner from walking the whole table in order to find one user's few items.
        numbers = (
            f"SELECT seq FROM {{items}} WHERE {_UNDER} ORDER BY seq{' + 0' * bool(prefix)} LIMIT ? OFFSET ?"
        )
        params = *_bounds(prefix), now(), _ALL if end is None else end - start, start
        if end is None:
            return (record for _, record in self._records(prefix, self._db.read(numbers, *params)))
        found = self._db.read(f"SELECT seq, {_COLUMNS} FROM {{items}} WHERE seq IN ({numbers})", *params)
        return [_record(row[1:]) for row in sorted(found)]

    def rank(
        self, prefix: Namespace, query: Vector, start: int, end: int | None
    ) -> Iterable[tuple[Record, float]]:
        ranked = self._db.read(
            f"SELECT seq, dims, CASE WHEN dims = ? THEN {self._db.similarity()} ELSE {_OTHER_DIMS} END "
            f"AS score FROM {{items}} WHERE {_UNDER} AND dims IS NOT NULL "
            "ORDER BY score DESC, seq LIMIT ?",
            len(query),
            self._db.pack([query]),
            *_bounds(prefix),
            now(),
            _ALL if end is None else end,
        )
        if ranked and ranked[0][1] != len(query):
            raise ConfigError(
                f'Some items were embedded with {ranked[0][1]} dimensions, but "dims" is {len(query)}. '
                "Search with the model that embedded them, or put them again."
            )
        return ((record, row[2]) for row, record in self._records(prefix, ranked[start:]))

    def _records(self, prefix: Namespace, rows: Rows) -> Iterator[tuple[tuple[Any, ...], Record]]:
        """Each row with the item whose number it starts with. They are read only as they are needed."""
        for chunk in chunks(rows, _PAGE):
            numbers = ",".join([str(row[0]) for row in chunk])
            found = self._db.read(f"SELECT seq, {_COLUMNS} FROM {{items}} WHERE seq IN ({numbers})")
            records = {row[0]: _record(row[1:]) for row in found}
            for row in chunk:
                # If an item has been deleted meanwhile, SQLite may have given its number to another user's.
                if (record := records.get(row[0])) and record.namespace[: len(prefix)] == prefix:
                    yield row, record

    def namespaces(self, prefix: Namespace, label: str | None, expired: bool = False) -> Iterable[Namespace]:
        low, high = _bounds(prefix)
        while True:
            found = self._db.read(
                f"SELECT DISTINCT namespace FROM {{items}} WHERE {_UNDER} AND {{holds_label}} "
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


def _bounds(prefix: Namespace) -> tuple[bytes, bytes]:
    path = path_of(prefix)
    return path, path + b"\xff"  # UTF-8 has no such byte.


def _record(row: Sequence[Any]) -> Record:
    return Record(namespace_at(row[0]), row[1].decode(errors="surrogatepass"), *row[2:])


def _fetch(ask: Callable[..., Rows], namespace: Namespace, key: str) -> Record | None:
    found = ask(f"SELECT {_COLUMNS} FROM {{items}} WHERE slot = ? AND {_LIVE}", _slot(namespace, key), now())
    return _record(found[0]) if found else None
