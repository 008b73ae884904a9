"""The saver that SQLite and Postgres share."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeAlias
from weakref import WeakSet

from sharedgraph.codec import decode, encode, encode_plain
from sharedgraph.concurrency.forks import in_forked_child
from sharedgraph.errors import StorageError
from sharedgraph.storage.bodies import Damaged, seal, unseal
from sharedgraph.storage.items import moment, name_of
from sharedgraph.storage.rows import Checkpoint, OwnerRow, Row, RunRow, Saved, group_rows
from sharedgraph.storage.saver import BUSY_TIMEOUT, BaseSaver, Lease, ThreadInfo, lost, token
from sharedgraph.storage.serialize import PackedCommit, PackedRow, RowSerializer
from sharedgraph.storage.sql.assistants import AssistantTable
from sharedgraph.storage.sql.database import Client, Fenced, Rows, Transaction, slot
from sharedgraph.storage.sql.delta_cache import CachedThread, DeltaCache, Landmark, follow
from sharedgraph.storage.sql.leases import Heartbeat, SqlLease, lifetime
from sharedgraph.storage.sql.listings import ListingTable
from sharedgraph.storage.sql.runs import RESERVED, RunTable
from sharedgraph.storage.sql.store import SqlStore
from sharedgraph.storage.store import BaseStore
from sharedgraph.storage.store_backend import Change

Identity: TypeAlias = tuple[str, dict[str, str], int]  # A thread's id, owner and birth.

_NEVER = 2**63 - 1
_FEW_DELTAS = 64

_TAKE = f"""INSERT INTO {{leases}} AS lease (slot, holder, expires)
    SELECT ?, ?, {{now}} + ? WHERE ? OR NOT EXISTS ({RESERVED})
    ON CONFLICT (slot) DO UPDATE SET holder = excluded.holder, expires = excluded.expires
    WHERE lease.expires < {{now}}"""
_TAKEN = """SELECT t.id, t.writer, t.pieces, t.updated, t.body
    FROM {leases} lease LEFT JOIN {threads} t ON t.slot = lease.slot
    WHERE lease.slot = ? AND lease.holder = ?"""
_FREE = "DELETE FROM {leases} WHERE slot = ? AND holder = ?"
# Without the lease `writer` is NULL, which the table refuses. So a commit needs no answer halfway.
_STAMP = """INSERT INTO {threads} (slot, id, writer, pieces, updated, body)
    VALUES (?, ?, (SELECT holder FROM {leases} WHERE slot = ? AND holder = ? {locked}), ?, ?, ?)
    ON CONFLICT (slot) DO UPDATE SET
    writer = excluded.writer, pieces = excluded.pieces, updated = excluded.updated, body = excluded.body"""
_RECORDS = """SELECT t.id, t.writer, t.body, r.checkpoint, r.slot, r.body
    FROM {threads} t JOIN {records} r ON r.thread = t.id WHERE t.slot = ? """
_OLDER = (
    "FROM {records} WHERE thread = t.id AND ns = ? AND slot = ? AND checkpoint < ? ORDER BY checkpoint DESC"
)
_NEWEST = f"AND r.ns = ? AND r.checkpoint = (SELECT checkpoint {_OLDER} LIMIT 1)"
_PAGE = f"""AND r.ns = ? AND r.checkpoint < ?
    AND r.checkpoint >= coalesce((SELECT checkpoint {_OLDER} LIMIT 1 OFFSET ?), 0)"""
# Subqueries rather than joins, so that each link is one index lookup whatever the planner believes.
_CHAINS = """WITH RECURSIVE chain (id) AS (
    SELECT id FROM {pieces} WHERE thread = ? AND id IN (%(wanted)s) UNION
    SELECT (SELECT base FROM {pieces} WHERE thread = ? AND id = chain.id)
    FROM chain WHERE id NOT IN (%(known)s))
    SELECT id, (SELECT body FROM {pieces} WHERE thread = ? AND id = chain.id)
    FROM chain WHERE id NOT IN (%(known)s)"""
_AT_CHECKPOINT = "FROM {records} WHERE thread = ? AND ns = ? AND checkpoint = ? AND slot = ?"
# A long delta may well have been replaced since, so it is fetched only if a row turns out to need it.
_LONG_DELTA_BYTES = 16384
_NEWS = f"""SELECT r.checkpoint, r.slot, r.body FROM {{threads}} t JOIN {{records}} r ON r.thread = t.id
    WHERE t.slot = ? {_NEWEST}
    UNION ALL SELECT id, NULL, body FROM {{pieces}}
    WHERE thread = ? AND id > ? AND length(body) < {_LONG_DELTA_BYTES}
    UNION ALL SELECT 0, NULL, NULL {_AT_CHECKPOINT}"""

_savers: WeakSet["SqlSaver"] = WeakSet()


def _forget_the_parents_leases() -> None:
    for saver in _savers:
        if saver._database:
            saver._start()


in_forked_child(_forget_the_parents_leases)


class SqlSaver(Client, BaseSaver):
    """A saver on a SQL database. A subclass connects, and then calls `_start`."""

    def _start(self) -> None:
        self._heartbeat = Heartbeat(self._db)
        self._cache = DeltaCache()
        self.runs = RunTable(self._db, self._heartbeat)
        self.listings = ListingTable(self._db)
        self.assistants = AssistantTable(self._db)
        _savers.add(self)

    def shares_database(self, store: BaseStore) -> bool:
        return isinstance(store, SqlStore) and store._database is self._database

    def acquire(self, thread_id: str) -> Lease | None:
        return self._acquire(thread_id, for_run=False)

    def acquire_for_run(self, thread_id: str) -> SqlLease | None:
        """`acquire`, even if a recorded run that has lost its process is keeping others out."""
        return self._acquire(thread_id, for_run=True)

    def _acquire(self, thread_id: str, for_run: bool) -> SqlLease | None:
        place = slot(thread_id)
        holder = token()
        with self._db.transaction(durable=False) as transaction:
            transaction.add(_TAKE, place, holder, lifetime(), for_run, place)
            transaction.select(_TAKEN, place, holder)
        if not transaction.rows:
            return None
        [(thread, writer, delta_count, updated, body)] = transaction.rows
        extent = delta_count or 0, updated or 0
        cached = self._cache.of(thread or token(), writer, extent)
        cached.writers = {writer, holder}
        identity: Identity = thread_id, {}, holder
        try:
            identity = self._identity(body) if thread else identity
        except StorageError:
            # Its owner is unknown, so a run must load it, which names the damage. It can still be deleted.
            cached.heads.clear()
            cached.landmark = None
        lease = SqlLease(*identity, place, holder, cached, *extent)
        lease.writer = writer
        lease.heads = cached.heads.pop(writer, {}) if thread else {"": None}
        if cached.landmark and "" not in lease.heads:
            with suppress(StorageError):  # A load will meet it again.
                self._catch_up(lease, cached.landmark)
        self._heartbeat.add(lease)
        return lease

    def _catch_up(self, lease: SqlLease, landmark: Landmark) -> None:
        """Read what other processes have added since this one's turn in one query, where a load takes two."""
        cached = lease.cached
        known = max(landmark.deltas, default=0)
        if lease.delta_count - known > _FEW_DELTAS:
            return
        newest = lease.slot, b"", b"", b"", _NEVER
        found = self._db.read(_NEWS, *newest, cached.id, known, cached.id, b"", landmark.checkpoint, b"")
        deltas = {number: body for number, key, body in found if key is None}
        if 0 not in deltas:
            return  # The database has lost the landmark.

        def fetch(numbers: list[int]) -> Iterable[tuple[int, Any]]:
            return deltas.items() if deltas.keys() >= set(numbers) else self._chains(cached, numbers)

        cached.serializer.adopt(landmark.deltas)
        packed = [packed_row(*row) for row in found if row[1] is not None]
        lease.heads[""] = group_rows(cached.serializer.load(packed, fetch))[0]

    def release(self, lease: Lease) -> None:
        assert isinstance(lease, SqlLease)
        if self._heartbeat.remove(lease):
            self._keep_in_memory(lease)
            # It expires in any case, and the run's own result or error matters more.
            with suppress(StorageError), self._db.transaction(durable=False) as transaction:
                transaction.add(_FREE, lease.slot, lease.holder)

    def commit(
        self, lease: Lease, rows: Sequence[Row], changes: Sequence[Change] = (), last: bool = False
    ) -> None:
        assert isinstance(lease, SqlLease)
        write_items = None
        if changes:
            store = changes[0].store
            assert isinstance(store, SqlStore)
            write_items = store.writer(changes)
        try:
            with lease.lock:
                packed = lease.cached.serializer.dump(rows, lease.delta_count)
                newest = lease.updated
                lease.delta_count = packed.count  # Even if this commit fails: it may have landed unheard.
                with self._db.transaction() as transaction:
                    # Items come first. They may need answers, and no run must stall with its lease locked.
                    if write_items:
                        write_items(transaction)
                    owner = self._write(transaction, lease, packed, rows)
                    if last and not lease.lent:
                        transaction.add(_FREE, lease.slot, lease.holder)
                lease.saved_owner = owner
                lease.writer = lease.holder
                lease.cached.extent = packed.count, lease.updated
                packed.confirm()
                follow(lease.heads, rows, newest)
        except BaseException as error:
            lease.heads.clear()
            if isinstance(error, Fenced):
                raise lost(lease) from None
            raise
        if last:
            self._keep_in_memory(lease)
        if last and not lease.lent:
            self._heartbeat.remove(lease)
            lease.released = True

    def _keep_in_memory(self, lease: SqlLease) -> None:
        if lease.writer is not None:
            self._cache.keep(lease.cached, lease.writer, lease.heads)

    def _write(
        self, transaction: Transaction, lease: SqlLease, packed: PackedCommit, rows: Sequence[Row]
    ) -> Mapping[str, str]:
        owner = lease.saved_owner
        thread = lease.cached.id
        for row in rows:
            if isinstance(row, OwnerRow):
                owner = row.owner
            elif isinstance(row, Checkpoint):
                lease.updated = max(lease.updated, row.id)
        body = seal(encode_plain([lease.thread_id, dict(owner), lease.birth]))
        transaction.add(
            _STAMP, lease.slot, thread, lease.slot, lease.holder, packed.count, lease.updated, body
        )
        if owner != lease.saved_owner:
            _disown(transaction, lease)
            transaction.insert(
                "{owners}", [(_tag(*pair), thread) for pair in owner.items()], "ON CONFLICT DO NOTHING"
            )
        transaction.insert("{pieces}", [(thread, *delta) for delta in packed.deltas])
        transaction.insert(
            "{records} (thread, ns, slot, checkpoint, body)",
            [(thread, *_slots(ns, key), checkpoint, body) for ns, checkpoint, key, body in packed.rows],
            "ON CONFLICT (thread, ns, checkpoint, slot) DO UPDATE SET body = excluded.body",
        )
        return owner

    def rewrite(self, lease: Lease, rows: Sequence[Row]) -> None:
        assert isinstance(lease, SqlLease)
        # Under a new number, so that no reader and no cache can mix the old deltas with the new.
        fresh = SqlLease(
            lease.thread_id, {}, lease.birth, lease.slot, lease.holder, CachedThread(token(), None), 0, 0
        )
        packed = fresh.cached.serializer.dump(rows, 0)
        try:
            with lease.lock, self._db.transaction() as transaction:
                _disown(transaction, lease)
                self._db.erase(transaction, "records", "thread = ?", lease.cached.id)
                self._db.erase(transaction, "pieces", "thread = ?", lease.cached.id)
                self._db.erase(transaction, "threads", "slot = ?", lease.slot)
                self._write(transaction, fresh, packed, rows)
                if not rows:
                    self.runs.delete_thread(transaction, lease.slot)
                    self.listings.delete_thread(transaction, lease.slot)
                    transaction.add("DELETE FROM {threads} WHERE slot = ?", lease.slot)
                transaction.add(_FREE, lease.slot, lease.holder)
        except Fenced:
            raise lost(lease) from None
        self._heartbeat.remove(lease)
        self._cache.drop(lease.cached.id)
        self._db.clear_log()

    def add_threads(self, threads: Mapping[str, Sequence[Row]]) -> set[str]:
        """In one transaction, write the threads that neither exist nor are held, and return their ids."""
        added = set()
        with self._db.transaction() as transaction:
            for thread_id in sorted(threads):  # So that two callers cannot wait for each other.
                place = slot(thread_id)
                holder = token()
                transaction.add(_TAKE, place, holder, lifetime(), False, place)
                taken = transaction.ask(_TAKEN, place, holder)
                if taken and taken[0][0] is None:
                    lease = SqlLease(thread_id, {}, holder, place, holder, CachedThread(token(), None), 0, 0)
                    rows = threads[thread_id]
                    self._write(transaction, lease, lease.cached.serializer.dump(rows, 0), rows)
                    added.add(thread_id)
                transaction.add(_FREE, place, holder)
        return added

    def delete_thread(self, thread_id: object, *, busy_timeout: float = BUSY_TIMEOUT) -> None:
        self.runs.stop_for_deletion(name_of(thread_id, "A thread_id"))
        super().delete_thread(thread_id, busy_timeout=busy_timeout)

    def owner(self, thread_id: str) -> Mapping[str, str]:
        found = self._db.read("SELECT body FROM {threads} WHERE slot = ?", slot(thread_id))
        return self._identity(found[0][0], thread_id)[1] if found else {}

    def _identity(self, body: bytes, thread_id: str | None = None) -> Identity:
        try:
            name, owner, birth = decode(unseal(body))
        except Damaged:
            raise self._db.damaged(f'thread "{thread_id}"' if thread_id else "a row of its threads") from None
        return name, owner, birth

    def load(self, thread_id: str, ns: str, checkpoint: int | None = None) -> Saved | None:
        if checkpoint is None:
            found = self._select(thread_id, _NEWEST, slot(ns), slot(ns), b"", _NEVER)
        else:
            found = self._select(thread_id, "AND r.ns = ? AND r.checkpoint = ?", slot(ns), checkpoint)
        return next(iter(group_rows(found)), None)

    def history(self, thread_id: str, ns: str, before: int | None, limit: int) -> list[Saved]:
        before = _NEVER if before is None else before
        found = self._select(thread_id, _PAGE, slot(ns), before, slot(ns), b"", before, max(limit - 1, 0))
        return group_rows(found)[:limit]

    def find_run(self, thread_id: str, run_id: str) -> RunRow | None:
        found = self._select(
            thread_id,
            "AND r.ns = ? AND r.checkpoint = ? AND r.slot = ?",
            b"",
            RowSerializer.RUNS,
            slot(run_id),
        )
        return next((row for row in found if isinstance(row, RunRow)), None)

    def rows(self, thread_id: str) -> list[Row]:
        return self._select(thread_id, "ORDER BY r.checkpoint", apart=True)

    def _select(self, thread_id: str, clause: str, *params: Any, apart: bool = False) -> list[Row]:
        """The rows that match. Read `apart`, they come with the owner and share no deltas with runs."""
        failed = None
        while found := self._db.read(_RECORDS + clause, slot(thread_id), *params):
            thread, writer, body = found[0][:3]
            owner = self._identity(body, thread_id)[1]
            if thread == failed:
                raise self._db.damaged(f'a row of thread "{thread_id}"')
            cached = CachedThread(thread, writer) if apart else self._cache.of(thread, writer)
            packed = [packed_row(*row[3:]) for row in found]
            try:
                rows = cached.serializer.load(packed, partial(self._chains, cached))
            except Damaged:
                failed = thread  # It may only have been pruned or deleted between two queries.
                continue
            return [OwnerRow(owner), *rows] if apart else rows
        return []

    def _chains(self, cached: CachedThread, numbers: list[int]) -> Rows:
        """These deltas and their bases, as far as any that this process still has from its last turn."""
        thread = cached.id
        if (landmark := cached.landmark) and landmark.deltas:
            sql = f"{_chains_sql(numbers, landmark.deltas)} UNION ALL SELECT 0, NULL {_AT_CHECKPOINT}"
            found = self._db.read(sql, thread, thread, thread, thread, b"", landmark.checkpoint, b"")
            if (0, None) in found:
                cached.serializer.adopt(landmark.deltas)
                return found
            cached.landmark = None
        return self._db.read(_chains_sql(numbers, [0]), thread, thread, thread)

    def threads_of(
        self, scope: Mapping[str, str], start: int = 0, end: int | None = None
    ) -> list[ThreadInfo]:
        owned = "".join([" AND id IN (SELECT thread FROM {owners} WHERE slot = ?)"] * len(scope))
        found = self._db.read(
            f"SELECT body, updated FROM {{threads}} WHERE 1 = 1{owned} "
            "ORDER BY updated DESC, slot LIMIT ? OFFSET ?",
            *[_tag(*pair) for pair in scope.items()],
            _NEVER - start if end is None else end - start,
            start,
        )
        return [ThreadInfo(*self._identity(body)[:2], moment(updated // 1000)) for body, updated in found]


def packed_row(checkpoint: int, slot: bytes, body: bytes) -> PackedRow:
    """A row of `records`. Its body has its namespace and key, so it is enough to say if it has a key."""
    return PackedRow("", checkpoint, "" if slot else None, body)


def _chains_sql(wanted: Iterable[int], known: Iterable[int]) -> str:
    """A chain ends at a base that is `known`, or NULL. The numbers may be too many to be parameters."""
    return _CHAINS % {"wanted": ",".join(map(str, wanted)), "known": ",".join(map(str, known))}


@lru_cache(256)
def _slots(ns: str, key: str | None) -> tuple[bytes, bytes]:
    """The empty slot is a checkpoint's, so a task with the empty key needs another."""
    if key is None:
        return slot(ns), b""
    return slot(ns), slot(key) or b"\0"


def _tag(key: str, value: str) -> bytes:
    return slot(encode([key, value]))


def _disown(transaction: Transaction, lease: SqlLease) -> None:
    for pair in lease.saved_owner.items():
        transaction.add("DELETE FROM {owners} WHERE slot = ? AND thread = ?", _tag(*pair), lease.cached.id)
