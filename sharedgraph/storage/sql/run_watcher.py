"""Tells the threads and tasks of one process that a thread's runs have changed.

A change that this process makes is passed on at once. Those of other processes come by LISTEN where
the database has it. Otherwise (SQLite, or Postgres behind a pooler) one background thread polls for all
who wait, so the number of queries does not grow with the number of readers. It polls slowly beside LISTEN
too, because a notification is lost if the connection is. A wake-up is only ever a hint to read again.
"""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from sharedgraph.errors import StorageError
from sharedgraph.storage.sql.database import Database, Transaction, chunks, marks

_POLL_SECONDS = 0.05
_POLL_SECONDS_PER_THREAD = 0.0002  # Polling slows down rather than take more than a few percent of a core.
_LISTEN_SECONDS = 1.0
_IDLE_SECONDS = 30  # Listening takes a connection, which is not worth opening for each run.


class Watcher:
    """The subscriptions of one process to the runs of threads, which are named by their slots."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._sender = os.urandom(8).hex()
        self._lock = threading.RLock()
        self._readers: dict[bytes, set[Callable[[], None]]] = {}
        self._holders: dict[int, tuple[bytes, Callable[[], None]]] = {}  # A thread, and how to stop its run.
        self._versions: dict[bytes, int | None] = {}
        self._watching = False
        self._last_used = 0.0

    @contextmanager
    def subscribed(self, thread: bytes, wake: Callable[[], None]) -> Iterator[None]:
        """Call `wake` after each change to the thread's runs. Subscribe first and read second."""
        with self._lock:
            self._readers.setdefault(thread, set()).add(wake)
            self._start()
        try:
            yield
        finally:
            with self._lock:
                self._readers[thread].discard(wake)
                if not self._readers[thread]:
                    del self._readers[thread]

    @contextmanager
    def holding(self, thread: bytes, holder: int, stop: Callable[[], None]) -> Iterator[None]:
        """Call `stop` if the run that this lease holds is cancelled, deleted or taken over."""
        with self._lock:
            self._holders[holder] = thread, stop
            self._start()
        try:
            yield
        finally:
            with self._lock:
                del self._holders[holder]

    def announce(self, transaction: Transaction, thread: bytes) -> None:
        """Tell other processes of a change, when the transaction commits."""
        self._database.notify(transaction, f"{self._sender} {thread.hex()}")

    def wake_readers(self, threads: Collection[bytes]) -> None:
        with self._lock:
            callbacks = [wake for thread in threads for wake in self._readers.get(thread, ())]
        for wake in callbacks:
            wake()

    def check_holders(self, threads: Collection[bytes] | None) -> None:
        """Stop the runs that must not go on, among those that this process holds on these threads, or all."""
        with self._lock:
            held = {
                holder: (thread, stop)
                for holder, (thread, stop) in self._holders.items()
                if threads is None or thread in threads
            }
        for holders in chunks(held):
            slots = [held[holder][0] for holder in holders]
            going_on = self._database.read(
                f"SELECT holder FROM {{runs}} WHERE thread IN ({marks(slots)}) "
                "AND ended IS NULL AND cancel IS NULL",
                *slots,
            )
            for holder in set(holders).difference(row[0] for row in going_on):
                held[holder][1]()

    def _start(self) -> None:
        self._last_used = time.monotonic()
        if not self._watching:
            threading.Thread(target=self._watch, name="sharedgraph-runs", daemon=True).start()
            self._watching = True

    def _is_needed(self) -> bool:
        return bool(self._database.users) and bool(
            self._readers or self._holders or time.monotonic() < self._last_used + _IDLE_SECONDS
        )

    def _watch(self) -> None:
        while True:
            try:
                self._listen_and_poll()
            except StorageError:
                time.sleep(_LISTEN_SECONDS)
            with self._lock:
                if not self._is_needed():
                    self._watching = False
                    return

    def _listen_and_poll(self) -> None:
        with ExitStack() as stack:
            receive = None
            with suppress(StorageError):  # The server may have no connection to spare.
                receive = stack.enter_context(self._database.listen())
            while self._is_needed():
                self._poll()
                if receive:
                    self._pass_on(receive, until=time.monotonic() + _LISTEN_SECONDS)
                else:
                    watched = len(self._readers) + len(self._holders)
                    time.sleep(_POLL_SECONDS + _POLL_SECONDS_PER_THREAD * watched)

    def _pass_on(self, receive: Callable[[float], list[str]], until: float) -> None:
        while (seconds := until - time.monotonic()) > 0:
            threads = set()
            for message in receive(seconds):
                sender, _, thread = message.partition(" ")
                if sender != self._sender:
                    with suppress(ValueError):  # Anyone may send to the channel.
                        threads.add(bytes.fromhex(thread))
            if threads:
                self.wake_readers(threads)
                self.check_holders(threads)

    def _poll(self) -> None:
        with self._lock:
            versions: dict[bytes, int | None] = dict.fromkeys(self._readers)
        for slots in chunks(versions):
            query = f"SELECT thread, version FROM {{queues}} WHERE thread IN ({marks(slots)})"
            for thread, version in self._database.read(query, *slots):
                versions[thread] = version
        # A thread that is seen for the first time may have changed since its reader subscribed.
        changed = versions.items() - self._versions.items()
        self._versions = versions
        self.wake_readers([thread for thread, _ in changed])
        self.check_holders(None)
