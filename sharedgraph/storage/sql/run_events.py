"""The logs of the runs that this process is executing, and how they reach the `events` table.

Publishing an event costs no query. Readers in this process get it from memory at once. A background
job writes what all runs have published in the last 50 ms in one transaction, with one row for each run,
and a run's last events are written with its end. A short run thus adds no commit for its events.

An event's id is its time in microseconds, raised if need be. So the ids that a crash lost before they
were written are not used again, and a reader who had seen them misses nothing when it rejoins.
"""

import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter

from sharedgraph.concurrency.pool import USER_THREADS
from sharedgraph.errors import StorageError
from sharedgraph.storage.sql.database import Database, Transaction, slot
from sharedgraph.storage.sql.event_bodies import (
    Packer,
    StoredEvent,
    base_id,
    dump_row,
    load_row,
    unpack,
    whole,
)
from sharedgraph.storage.sql.run_records import Event, RunRecord
from sharedgraph.storage.sql.run_watcher import Watcher

_FLUSH_SECONDS = 0.05
_KEPT_BYTES = 64 << 10  # Of written events, for readers in this process who are a little behind.
_UNWRITTEN_BYTES = 4 << 20  # Past this, the run waits for the database.
_ROW_BYTES = 256 << 10
_PAGE_ROWS = 16
_PAGE_BYTES = 4 << 20
_EVENT_BYTES = 160  # What an event takes in memory beside its data.

_WRITE = """INSERT INTO {events} SELECT run, ?, ? FROM {runs} WHERE run = ? AND holder = ? AND ended IS NULL
    ON CONFLICT DO NOTHING"""
_ADVANCE = """UPDATE {queues} SET version = version + 1,
    last_event = CASE WHEN last_event < ? THEN ? ELSE last_event END WHERE thread = ?"""


class Log:
    """The recent events of one attempt at a run. Any thread may publish and read."""

    def __init__(self, logs: "Logs", record: RunRecord, holder: int, last_id: int) -> None:
        self.record = record
        self.holder = holder
        self.readers: set[Callable[[], None]] = set()
        self.ending: tuple[RunRecord, bytes] | None = None  # The record and the outcome, once saved.
        self._logs = logs
        self._lock = threading.RLock()
        self._events: list[Event] = []
        self._packer = Packer()
        self._differences: dict[int, bytes] = {}  # The packed data of those that are not stored whole, by id.
        self._bytes = 0
        self._last_id = last_id
        self._written_id = last_id
        self._dropped_id = last_id if record.attempt > 1 else 0  # Later events are all in memory.

    def publish(self, kind: str, data: bytes) -> None:
        with self._lock:
            self._last_id = max(time.time_ns() // 1000, self._last_id + 1)
            self._events.append(Event(self._last_id, kind, data))
            self._bytes += len(data) + _EVENT_BYTES
            if difference := self._packer.difference(data, self._last_id):
                self._differences[self._last_id] = difference
        self.wake_readers()
        self._logs.flush_soon(self)
        if self._bytes > _UNWRITTEN_BYTES:
            with suppress(StorageError):  # The run's next commit fails too, and stops it.
                self._logs.flush([self])

    def wake_readers(self) -> None:
        for wake in tuple(self.readers):
            wake()

    def read(self, after: int) -> list[Event] | None:
        """The events after that id, or None if some of them are only in the database."""
        with self._lock:
            if after < self._dropped_id:
                return None
            return self._events[bisect_right(self._events, after, key=attrgetter("id")) :]

    def write(self, transaction: Transaction) -> int:
        """Lock the thread's queue, add the events that are not known to be written, and give the last id.

        Two transactions may both write an event. Readers skip the ids that they have had.
        """
        with self._lock:
            events = [
                StoredEvent(id, kind, self._differences.get(id) or whole(data))
                for id, kind, data in self.read(self._written_id) or ()
            ]
            last_id = self._last_id
        transaction.add(_ADVANCE, last_id, last_id, slot(self.record.thread_id))
        row = []
        size = 0
        for event in events:
            row.append(event)
            size += len(event.packed) + _EVENT_BYTES
            if size > _ROW_BYTES or event is events[-1]:
                transaction.add(_WRITE, event.id, dump_row(row), self.record.key, self.holder)
                row = []
                size = 0
        return last_id

    def pack_outcome(self, outcome: bytes) -> bytes:
        with self._lock:
            return self._packer.difference(outcome) or whole(outcome)

    def written(self, last_id: int) -> None:
        """Note that the events up to this id are in the database, and drop the oldest from memory."""
        with self._lock:
            self._written_id = max(self._written_id, last_id)
            count = 0
            for event in self._events:
                if self._bytes <= _KEPT_BYTES or event.id > self._written_id:
                    break
                self._bytes -= len(event.data) + _EVENT_BYTES
                self._dropped_id = event.id
                self._differences.pop(event.id, None)
                count += 1
            del self._events[:count]


class Logs:
    """The open logs of one process, by the key of their run."""

    def __init__(self, database: Database, watcher: Watcher) -> None:
        self.open: dict[bytes, Log] = {}
        self._database = database
        self._watcher = watcher
        self._lock = threading.RLock()
        self._unwritten: set[Log] = set()
        self._flushing = False

    def stop_flushing(self, log: Log) -> None:
        """The run's end is about to write the rest of its events."""
        with self._lock:
            self._unwritten.discard(log)

    def close(self, log: Log) -> None:
        with self._lock:
            self._unwritten.discard(log)
            if self.open.get(log.record.key) is log:
                del self.open[log.record.key]
        log.wake_readers()

    def flush_soon(self, log: Log) -> None:
        if log in self._unwritten:
            return  # The flush that takes it out reads its events afterwards.
        with self._lock:
            if self.open.get(log.record.key) is log:
                self._unwritten.add(log)
                if not self._flushing:
                    self._flushing = True
                    USER_THREADS.start(self._keep_flushing)

    def _keep_flushing(self) -> None:
        while True:
            time.sleep(_FLUSH_SECONDS)
            with self._lock:
                logs = list(self._unwritten)
                self._unwritten.clear()
                if not logs:
                    self._flushing = False
                    return
            try:
                self.flush(logs)
            except StorageError:
                for log in logs:
                    self.flush_soon(log)

    def flush(self, logs: Sequence[Log]) -> None:
        # One order for the locks, so that two processes cannot deadlock.
        ordered = sorted(logs, key=attrgetter("record.thread_id"))
        last_ids = []
        with self._database.transaction(durable=False) as transaction:
            for log in ordered:
                last_ids.append(log.write(transaction))
                self._watcher.announce(transaction, slot(log.record.thread_id))
        for log, last_id in zip(ordered, last_ids, strict=True):
            log.written(last_id)

    def page(self, key: bytes, after: int) -> list[Event]:
        """The run's next events from the database: a few megabytes at most, unless one event is more."""
        events = []
        bases: dict[int, bytes] = {}
        size = 0
        for id, kind, packed in self._stored(key, after, _PAGE_ROWS):
            if id > after:
                data = self.unpack(key, packed, bases)
                if data is None or size > _PAGE_BYTES:
                    break
                events.append(Event(id, kind, data))
                after = id
                size += len(data)
        return events

    def unpack(self, key: bytes, packed: bytes, bases: dict[int, bytes]) -> bytes | None:
        """An event's data or an outcome, or None if its base has just expired. It fills `bases`."""
        base = base_id(packed)
        if not base:
            return unpack(packed)
        if base not in bases:
            found = [event.packed for event in self._stored(key, base - 1, 1) if event.id == base]
            if not found:
                return None
            bases[base] = unpack(found[0])
        return unpack(packed, bases[base])

    def _stored(self, key: bytes, after: int, rows: int) -> Iterator[StoredEvent]:
        """The events of the first rows that have any after that id."""
        query = "SELECT body FROM {events} WHERE run = ? AND last > ? ORDER BY last LIMIT ?"
        for (body,) in self._database.read(query, key, after, rows):
            yield from load_row(body)
