"""The record of submitted runs, and their order. `sharedgraph.runs` describes the whole mechanism.

- A thread's unfinished runs go in the order of `position`. Only the first of them, its head, may begin.
- Each change to a thread's runs first locks the thread's row in `queues` and raises its `version`.
- A run begins while its process holds the thread's lease, and notes that lease as its `holder`. Its events
  and its end are written only under that holder, so an attempt that has been taken over adds nothing.
- From its beginning to its end a run reserves its thread, even when its process has died: see `RESERVED`.
- `request`, which has the config and the context, is erased in the transaction that ends the run.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.scope import USER_KEYS
from sharedgraph.storage.bodies import Damaged
from sharedgraph.storage.sql.database import Database, Rows, Transaction, chunks, marks, slot
from sharedgraph.storage.sql.event_bodies import whole
from sharedgraph.storage.sql.leases import Heartbeat, SqlLease
from sharedgraph.storage.sql.run_events import Log, Logs
from sharedgraph.storage.sql.run_records import COLUMNS, Action, RunRecord, Status, Submission, load_record
from sharedgraph.storage.sql.run_watcher import Watcher

GIVE_UP_SECONDS = 24 * 3600.0  # How long a run that could go waits for a worker.
_SWEEP_ROWS = 400

# Finds the run for whose sake nobody else gets a thread's lease. A run that is to be rolled back keeps
# the thread until that is done, because it removes all that was saved since the run began.
RESERVED = """SELECT 1 FROM {runs} WHERE thread = ? AND ended IS NULL AND status = 'running'
    AND coalesce(cancel, '') <> 'interrupt' AND expires > {now}"""

_SELECT = f"SELECT {COLUMNS} FROM {{runs}} "
_UNFINISHED = "WHERE thread = ? AND ended IS NULL"
_HEAD = f"{_UNFINISHED} ORDER BY position LIMIT 1"
_CHOSEN = "thread = ? AND run = coalesce(?, run) AND ended IS NULL"  # One run, or all if that is NULL.
_LOCK = "UPDATE {queues} SET version = version + 1 WHERE thread = ?"
_JOIN = """INSERT INTO {queues} AS queue VALUES (?, ?, ?, 0) ON CONFLICT (thread) DO UPDATE SET
    version = queue.version + 1,
    position = CASE WHEN queue.position < excluded.position THEN excluded.position
        ELSE queue.position + 1 END"""
_ADD = """INSERT INTO {runs}
    (run, graph, thread, position, status, attempt, created, updated, due, expires,
     keep, stays, body, request)
    SELECT ?, ?, thread, position, 'pending', 0, {now}, {now}, {now} + ?, {now} + ?, ?, ?, ?, ?
    FROM {queues} WHERE thread = ?"""
_BEGIN = f"""UPDATE {{runs}} SET status = 'running', attempt = attempt + 1,
    holder = ?, base = coalesce(base, ?), updated = {{now}}, expires = {{now}} + ?
    WHERE run = ? AND run = (SELECT run FROM {{runs}} {_HEAD})
    AND attempt = ? AND cancel IS NULL AND due <= {{now}} AND expires > {{now}}"""
_BEGUN = f"""SELECT {COLUMNS}, request, base, undo, (SELECT last_event FROM {{queues}} WHERE thread = ?)
    FROM {{runs}} WHERE run = ? AND holder = ?"""
_END = """UPDATE {runs} SET status = ?, outcome = ?, request = NULL, undo = NULL,
    ended = {now}, updated = {now}, expires = {now} + keep WHERE ended IS NULL """
_MOVE_UP = f"""UPDATE {{runs}} SET expires = {{now}} + ?
    WHERE run = (SELECT run FROM {{runs}} {_HEAD}) AND status = 'pending' AND due <= {{now}}"""
_STALLED = f"""SELECT {COLUMNS} FROM {{runs}} r WHERE ended IS NULL AND due <= {{now}}
    AND updated <= {{now}} - CASE status WHEN 'pending' THEN ? ELSE ? END
    AND NOT EXISTS (
        SELECT 1 FROM {{runs}} WHERE thread = r.thread AND ended IS NULL AND position < r.position)
    AND NOT EXISTS (SELECT 1 FROM {{leases}} WHERE slot = r.thread AND expires >= {{now}})"""


@dataclass(slots=True)
class Claim:
    """One attempt's hold on a run and its thread."""

    record: RunRecord
    lease: SqlLease
    log: Log
    request: bytes
    base: int  # The thread's newest checkpoint when the run first began.
    undo: bytes | None


class RunTable:
    """The runs in a saver's database. Its methods block, and may be called from any thread."""

    def __init__(self, database: Database, heartbeat: Heartbeat) -> None:
        self._database = database
        self._heartbeat = heartbeat
        self.watcher = Watcher(database)
        self.logs = Logs(database, self.watcher)

    # Reading

    def get(self, key: bytes) -> RunRecord | None:
        return self._first(self._database.read(_SELECT + "WHERE run = ?", key))

    def get_with_outcome(self, key: bytes) -> tuple[RunRecord, bytes | None] | None:
        rows = self._database.read(f"SELECT {COLUMNS}, outcome FROM {{runs}} WHERE run = ?", key)
        if not rows:
            return None
        packed = rows[0][-1]
        return self._all(rows)[0], packed and self.logs.unpack(key, packed, {})

    def head(self, thread_id: str) -> RunRecord | None:
        """The first of the thread's runs that has not ended."""
        return self._first(self._database.read(_SELECT + _HEAD, slot(thread_id)))

    def after(self, thread_id: str, position: int) -> RunRecord | None:
        """The thread's next run after that position, unless its events have expired."""
        clause = "WHERE thread = ? AND position > ? AND expires > {now} ORDER BY position LIMIT 1"
        return self._first(self._database.read(_SELECT + clause, slot(thread_id), position))

    def of_thread(
        self, thread_id: str, status: Status | None = None, limit: int = 2**62, offset: int = 0
    ) -> list[RunRecord]:
        """A page of the thread's runs, newest first."""
        clause = "WHERE thread = ? AND status = coalesce(?, status) ORDER BY position DESC LIMIT ? OFFSET ?"
        return self._all(self._database.read(_SELECT + clause, slot(thread_id), status, limit, offset))

    def of_scope(self, scope: Mapping[str, str]) -> list[RunRecord]:
        """The runs that were submitted with these values."""
        if not self._database.has_table(self._database.read, "runs"):
            return []  # It has format 1, and was opened read-only.
        clause = "WHERE thread IN (SELECT thread FROM {submitters} WHERE slot = ?) ORDER BY created, position"
        records = self._all(self._database.read(_SELECT + clause, _tag(*min(scope.items()))))
        return [record for record in records if scope.items() <= record.submission.scope.items()]

    def count_unfinished(self, user: str) -> int:
        """How many runs have not ended, on the threads to which this user has submitted any."""
        tags = [_tag(key, user) for key in USER_KEYS]
        query = f"""SELECT count(*) FROM {{runs}} r WHERE ended IS NULL
            AND EXISTS (SELECT 1 FROM {{submitters}} WHERE thread = r.thread AND slot IN ({marks(tags)}))"""
        return int(self._database.read(query, *tags)[0][0])

    def last_event(self, thread_id: str) -> int:
        """The id of the thread's latest event that has been written, or 0."""
        rows = self._database.read("SELECT last_event FROM {queues} WHERE thread = ?", slot(thread_id))
        return int(rows[0][0]) if rows else 0

    def request(self, key: bytes) -> bytes | None:
        rows = self._database.read("SELECT request FROM {runs} WHERE run = ?", key)
        return rows[0][0] if rows else None

    def rollback_data(self, key: bytes) -> tuple[bytes, int, bytes | None] | None:
        """A run's `request`, `base` and `undo`, if it is to be rolled back."""
        query = (
            "SELECT request, base, undo FROM {runs} WHERE run = ? AND ended IS NULL AND cancel = 'rollback'"
        )
        rows = self._database.read(query, key)
        return rows[0] if rows else None

    def _all(self, rows: Rows) -> list[RunRecord]:
        try:
            return [load_record(row) for row in rows]
        except Damaged:
            raise self._database.damaged("the record of a run") from None

    def _first(self, rows: Rows) -> RunRecord | None:
        return next(iter(self._all(rows)), None)

    # A run's life

    def add(
        self, submission: Submission, request: bytes, delay: float, admit: Callable[[list[RunRecord]], None]
    ) -> RunRecord:
        """Record a run durably. `admit` sees the unfinished runs ahead of it, and may raise."""
        thread = slot(submission.thread_id)
        now = time.time_ns() // 1000
        body = submission.dump()
        with self._database.transaction() as transaction:
            transaction.add(_JOIN, thread, now, now)
            ahead = self._all(transaction.ask(_SELECT + _UNFINISHED, thread))
            admit(ahead)
            action = submission.strategy
            if ahead and (action == "interrupt" or action == "rollback"):
                self._cancel(transaction, thread, action, None)
                self.watcher.announce(transaction, thread)
            transaction.add(
                _ADD,
                submission.key,
                slot(submission.graph),
                _milliseconds(delay),
                _milliseconds(delay + GIVE_UP_SECONDS),
                _milliseconds(submission.keep_events),
                int(submission.keep_record),
                body,
                request,
                thread,
            )
            tags = [(thread, _tag(*pair)) for pair in submission.scope.items()]
            transaction.insert("{submitters}", tags, "ON CONFLICT DO NOTHING")
            transaction.select(_SELECT + "WHERE run = ?", submission.key)
        self.watcher.wake_readers([thread])
        if ahead:
            self.watcher.check_holders([thread])
        return self._all(transaction.rows)[0]

    def begin(self, record: RunRecord, lease: SqlLease) -> Claim | None:
        """Mark the run as running under this lease, if it may begin and nobody began it since it was read."""
        with self._database.transaction(durable=False) as transaction:
            transaction.add(_LOCK, lease.slot)
            patience = _milliseconds(GIVE_UP_SECONDS)
            transaction.add(
                _BEGIN, lease.holder, lease.updated, patience, record.key, lease.slot, record.attempt
            )
            self.watcher.announce(transaction, lease.slot)
            transaction.select(_BEGUN, lease.slot, record.key, lease.holder)
        begun = self._first(transaction.rows)
        if begun is None:
            return None
        request, base, undo, last_event = transaction.rows[0][-4:]
        log = Log(self.logs, begun, lease.holder, last_event)
        self.logs.open[begun.key] = log
        self.watcher.wake_readers([lease.slot])
        return Claim(begun, lease, log, request, base, undo)

    def save_undo(self, claim: Claim, undo: bytes) -> None:
        """Keep what a rollback needs. The commit that it undoes comes next, and makes this durable."""
        with self._database.transaction(durable=False) as transaction:
            update = "UPDATE {runs} SET undo = ? WHERE run = ? AND holder = ? AND ended IS NULL"
            transaction.add(update, undo, claim.record.key, claim.lease.holder)

    def end(self, claim: Claim, status: Status, outcome: bytes) -> RunRecord | None:
        """Save the run's last events and its end, free its thread, and return the thread's next head.

        A run that is to be rolled back does not end, and so is that head. A success need not wait for the
        disk: if it is lost, the run begins again, and finds its result in the thread.
        """
        key = claim.record.key
        lease = claim.lease
        packed = claim.log.pack_outcome(outcome)
        self.logs.stop_flushing(claim.log)
        with self._database.transaction(durable=status != "success") as transaction:
            claim.log.write(transaction)
            unless = "AND run = ? AND holder = ? AND coalesce(cancel, '') <> 'rollback'"
            transaction.add(_END + unless, status, packed, key, lease.holder)
            transaction.add(_MOVE_UP, _milliseconds(GIVE_UP_SECONDS), lease.slot)
            transaction.add("DELETE FROM {leases} WHERE slot = ? AND holder = ?", lease.slot, lease.holder)
            self.watcher.announce(transaction, lease.slot)
            transaction.select(
                f"{_SELECT} WHERE run = ? AND holder = ? AND status = ? "
                f"OR run = (SELECT run FROM {{runs}} {_HEAD})",
                key,
                lease.holder,
                status,
                lease.slot,
            )
        self._heartbeat.remove(lease)
        head = None
        for record in self._all(transaction.rows):
            if record.ended:
                claim.log.ending = record, outcome
            else:
                head = record
        self.logs.close(claim.log)
        self.watcher.wake_readers([lease.slot])
        return head

    def end_unclaimed(self, record: RunRecord, status: Status, outcome: bytes) -> None:
        """End a run from outside, unless it has begun again since it was read or is to be rolled back."""
        with self._changing(record.thread_id) as (transaction, thread):
            unless = (
                "AND run = ? AND attempt = ? AND (coalesce(cancel, '') <> 'rollback' OR expires <= {now})"
            )
            transaction.add(_END + unless, status, whole(outcome), record.key, record.attempt)
            transaction.add(_MOVE_UP, _milliseconds(GIVE_UP_SECONDS), thread)

    def cancel(self, thread_id: str, action: Action, key: bytes | None = None) -> None:
        """Cancel one run of a thread, or all. A pending run ends here. A running one is told to stop."""
        with self._changing(thread_id) as (transaction, thread):
            self._cancel(transaction, thread, action, key)

    def _cancel(self, transaction: Transaction, thread: bytes, action: Action, key: bytes | None) -> None:
        if action == "rollback":
            self._database.erase(transaction, "runs", f"{_CHOSEN} AND status = 'pending'", thread, key)
        else:
            pending = f"AND {_CHOSEN} AND status = 'pending'"
            transaction.add(_END + pending, "interrupted", whole(b""), thread, key)
        # The first request stands. After an interrupt, others may have built on the run's checkpoints.
        transaction.add(
            f"UPDATE {{runs}} SET cancel = ? WHERE {_CHOSEN} AND cancel IS NULL", action, thread, key
        )

    def stop_for_deletion(self, thread_id: str, key: bytes | None = None) -> None:
        """Cancel one run of a thread, or all, so that none keeps the thread from whoever deletes it."""
        if self.head(thread_id) is None:
            return
        with self._changing(thread_id) as (transaction, thread):
            self._cancel(transaction, thread, "interrupt", key)
            transaction.add(f"UPDATE {{runs}} SET cancel = 'interrupt' WHERE {_CHOSEN}", thread, key)

    def withdraw(self, record: RunRecord) -> bool:
        """Delete a run unless it has begun, and say whether it is gone."""
        with self._changing(record.thread_id) as (transaction, thread):
            self._database.erase(transaction, "runs", "run = ? AND status = 'pending'", record.key)
            _drop_if_empty(transaction, thread)
        return self.get(record.key) is None

    def delete(self, record: RunRecord) -> None:
        """Delete a run and its events, whatever its status."""
        with self._changing(record.thread_id) as (transaction, thread):
            self._delete(transaction, thread, [record.key])

    def delete_thread(self, transaction: Transaction, thread: bytes) -> None:
        """Delete all of a thread's runs, as part of the transaction that deletes the thread."""
        transaction.add(_LOCK, thread)
        self._database.erase(
            transaction, "events", "run IN (SELECT run FROM {runs} WHERE thread = ?)", thread
        )
        self._database.erase(transaction, "runs", "thread = ?", thread)
        _drop_if_empty(transaction, thread)

    def forget(self, records: Iterable[RunRecord], scope: Mapping[str, str]) -> None:
        """Delete a scope's runs, even from threads that others share, and the index entries that name it."""
        by_thread: dict[str, list[RunRecord]] = {}
        for record in records:
            by_thread.setdefault(record.thread_id, []).append(record)
        for thread_id, own in by_thread.items():
            with self._changing(thread_id) as (transaction, thread):
                self._delete(transaction, thread, [record.key for record in own])
                left = self._all(transaction.ask(_SELECT + "WHERE thread = ?", thread))
                in_use = {pair for record in left for pair in record.submission.scope.items()}
                for pair in scope.items() - in_use:
                    transaction.add(
                        "DELETE FROM {submitters} WHERE thread = ? AND slot = ?", thread, _tag(*pair)
                    )

    def _delete(self, transaction: Transaction, thread: bytes, keys: Iterable[bytes]) -> None:
        for some in chunks(keys):
            for table in ("runs", "events"):
                self._database.erase(transaction, table, f"run IN ({marks(some)})", *some)
        _drop_if_empty(transaction, thread)

    @contextmanager
    def _changing(self, thread_id: str) -> Iterator[tuple[Transaction, bytes]]:
        thread = slot(thread_id)
        with self._database.transaction() as transaction:
            transaction.add(_LOCK, thread)
            yield transaction, thread
            self.watcher.announce(transaction, thread)
        self.watcher.wake_readers([thread])
        self.watcher.check_holders([thread])

    # Housekeeping

    def take_stalled(
        self, graphs: Iterable[str], pending_for: float, running_for: float, thread_id: str | None
    ) -> list[RunRecord]:
        """Some heads of free threads that nobody has woken for that many seconds. They count as woken now.

        Runs of other `graphs` are left to those who can wake them, unless they only need to be ended.
        """
        slots = [slot(name) for name in graphs]
        known = marks(slots) or "NULL"
        query = f"{_STALLED} AND (graph IN ({known}) OR cancel IS NOT NULL OR expires <= {{now}})"
        params: list[Any] = [_milliseconds(pending_for), _milliseconds(running_for), *slots]
        if thread_id is not None:
            query += " AND thread = ?"
            params.append(slot(thread_id))
        records = self._all(self._database.read(query + " ORDER BY updated LIMIT ?", *params, _SWEEP_ROWS))
        if keys := [record.key for record in records]:
            with self._database.transaction(durable=False) as transaction:
                transaction.add(
                    "UPDATE {runs} SET updated = {now} WHERE run IN (SELECT run FROM {runs} "
                    f"WHERE run IN ({marks(keys)}) AND ended IS NULL {{unless_locked}})",
                    *keys,
                )
        return records

    def delete_expired(self) -> bool:
        """Delete some of the events, outcomes and records that have expired. Say whether there are more."""
        rows = self._database.read(
            "SELECT run, thread FROM {runs} WHERE ended IS NOT NULL AND expires <= (SELECT {now}) LIMIT ?",
            _SWEEP_ROWS,
        )
        if not rows:
            return False
        with self._database.transaction(durable=False) as transaction:
            threads = _lock_free_queues(transaction, {thread for _, thread in rows})
            if keys := [key for key, thread in rows if thread in threads]:
                chosen = f"run IN ({marks(keys)})"
                self._database.erase(transaction, "events", chosen, *keys)
                self._database.erase(transaction, "runs", f"{chosen} AND stays = 0", *keys)
                transaction.add(f"UPDATE {{runs}} SET outcome = NULL, expires = NULL WHERE {chosen}", *keys)
                _drop_if_empty(transaction, *threads)
        return len(keys) == _SWEEP_ROWS


def _lock_free_queues(transaction: Transaction, threads: Collection[bytes]) -> set[bytes]:
    slots: Sequence[bytes] = list(threads)
    query = f"SELECT thread FROM {{queues}} WHERE thread IN ({marks(slots)}) {{unless_locked}}"
    return {thread for (thread,) in transaction.ask(query, *slots)}


def _drop_if_empty(transaction: Transaction, *threads: bytes) -> None:
    for table in ("{submitters}", "{queues}"):
        transaction.add(
            f"DELETE FROM {table} AS gone WHERE thread IN ({marks(threads)}) "
            "AND NOT EXISTS (SELECT 1 FROM {runs} WHERE thread = gone.thread)",
            *threads,
        )


def _tag(key: str, value: str) -> bytes:
    return slot(encode([key, value]))


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
