"""Reads a run's events as they come, in any process."""

import time
from contextlib import ExitStack
from math import inf

from sharedgraph.concurrency.host import Host
from sharedgraph.runs.failures import RunNotFoundError
from sharedgraph.storage.sql.database import slot
from sharedgraph.storage.sql.run_events import Log
from sharedgraph.storage.sql.run_records import Event, RunRecord
from sharedgraph.storage.sql.runs import RunTable

_LOOK_SECONDS = 5.0  # In case a wake-up was lost.
_BEGIN_SECONDS = 0.02


class Follower:
    """One reader's place in one run's log. Use it in a `with` block, and `read` until it is `done`.

    It keeps only that place, so a slow reader neither holds the run up nor piles up events.
    `after` is the id of the last event that the reader has had: 0 for all events, and None to skip them.
    """

    def __init__(self, table: RunTable, record: RunRecord, host: Host, after: int | None) -> None:
        self.record = record
        self.after = after
        self.done = False  # The run has ended, `record` says how, and every event has been read.
        self.outcome: bytes | None = None  # Set when it is done, unless it has expired.
        self._key = record.key
        self._table = table
        self._host = host
        self._wakeup = host.wakeup()
        self._log: Log | None = None
        self._is_caught_up = (
            False  # Its last read took all of an open log, which wakes it when there is more.
        )
        self._subscriptions = ExitStack()

    def __enter__(self) -> "Follower":
        thread = slot(self.record.thread_id)
        self._subscriptions.enter_context(self._table.watcher.subscribed(thread, self._wakeup.set))
        return self

    def __exit__(self, *_: object) -> None:
        self._attach(None)
        self._subscriptions.close()

    async def read(self, timeout: float = inf) -> list[Event]:
        """The next events. There are none if the run is done or the timeout has passed.

        It raises `RunNotFoundError` if the run has been deleted or rolled back.
        """
        deadline = time.monotonic() + timeout
        if timeout > 0 and self._is_caught_up:
            await self._wakeup.wait(min(timeout, _LOOK_SECONDS))
        elif timeout > 0 and self.record.status == "pending" and self._key not in self._table.logs.open:
            # A new run is about to begin, most likely here. Asking the database would only hold it up.
            await self._wakeup.wait(min(timeout, _BEGIN_SECONDS))
        while True:
            events = self._read_from_memory()
            self._is_caught_up = bool(events) and not self.done
            if events is None:
                events = await self._host.storage(True, self._read_from_database)
            if events:
                self.after = events[-1].id
            seconds = deadline - time.monotonic()
            if events or self.done or seconds <= 0:
                return events
            await self._wakeup.wait(min(seconds, _LOOK_SECONDS))

    def _read_from_memory(self) -> list[Event] | None:
        """None, unless this process executes the run and still has the events."""
        open_log = self._table.logs.open.get(self._key)
        if open_log is not self._log and not (self._log and self._log.ending):
            self._attach(open_log)
        if self._log is None:
            return None
        ending = self._log.ending  # Read first, so that no event can slip in before it.
        events = [] if self.after is None else self._log.read(self.after)
        if events is not None:
            self.record = self._log.record
            if ending:
                self.record, self.outcome = ending
                self.done = True
        return events

    def _attach(self, log: Log | None) -> None:
        if self._log:
            self._log.readers.discard(self._wakeup.set)
        self._log = log
        if log and self.after is not None:
            log.readers.add(self._wakeup.set)

    def _read_from_database(self) -> list[Event]:
        # The record comes first: if it has ended, all of the events were there before it.
        found = self._table.get_with_outcome(self._key)
        if found is None:
            raise RunNotFoundError(f'Run "{self.record.submission.id}" has been deleted or has expired.')
        record, outcome = found
        self.record = record
        if record.ended and record.expired:
            self.done = True
            return []
        events = []
        if self.after is not None and record.attempt:
            events = self._table.logs.page(record.key, self.after)
        if record.ended and not events:
            self.outcome = outcome
            self.done = True
        return events
