"""Holds threads across processes, with rows that expire unless a heartbeat renews them.

Nothing here belongs to a connection, so it works through PgBouncer and outlasts a server's restart.
Expiry only lets another run in. What keeps a stalled holder from writing is the check in its commit.
"""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from weakref import WeakSet

from sharedgraph.errors import StorageError
from sharedgraph.storage.saver import Lease
from sharedgraph.storage.sql.database import Database, chunks, marks
from sharedgraph.storage.sql.delta_cache import CachedThread

LEASE_SECONDS = 10.0
_BEATS = 5  # In the life of a lease, so that it survives a few that are late.


class SqlLease(Lease):
    """A lease, with what the thread's row said. Only its holder can change that row."""

    def __init__(
        self,
        thread_id: str,
        owner: Mapping[str, str],
        birth: int,
        slot: bytes,
        holder: int,
        cached: CachedThread,
        delta_count: int,
        updated: int,
    ) -> None:
        super().__init__(thread_id, owner, birth)
        self.slot = slot
        self.holder = holder
        self.cached = cached
        self.delta_count = delta_count
        self.updated = updated
        self.saved_owner = owner
        self.writer: int | None = None  # The holder that last wrote the thread, if it exists.
        self.lent = False  # A recorded run frees it, rather than the graph's last commit.
        self.since = time.monotonic()
        self.lock = threading.Lock()  # Nested runs commit side by side, and must not number deltas alike.


def lifetime() -> int:
    return round(LEASE_SECONDS * 1000)


class Heartbeat:
    """Renews a saver's leases from a thread that runs only while there are some."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: WeakSet[SqlLease] = WeakSet()  # A lease that nothing refers to is left to expire.
        self._lock = threading.RLock()
        self._beating = False

    def add(self, lease: SqlLease) -> None:
        with self._lock:
            self._held.add(lease)
            if not self._beating:
                threading.Thread(target=self._beat, name="sharedgraph-leases", daemon=True).start()
                self._beating = True

    def remove(self, lease: SqlLease) -> bool:
        """Stop renewing it, and say whether it was being renewed."""
        with self._lock:
            held = lease in self._held
            self._held.discard(lease)
            return held

    def _beat(self) -> None:
        while True:
            time.sleep(LEASE_SECONDS / _BEATS)
            with self._lock:
                if not (self._held and self._database.users):
                    self._beating = False
                    return
                old = time.monotonic() - LEASE_SECONDS / _BEATS / 2
                due = [(lease.slot, lease.holder) for lease in self._held if lease.since < old]
            for chunk in chunks(due, 400):
                slots, holders = zip(*chunk, strict=True)
                # The next beat tries again. If a lease is lost meanwhile, its run finds out when it commits.
                with suppress(StorageError), self._database.transaction(durable=False) as transaction:
                    transaction.add(
                        "UPDATE {leases} SET expires = {now} + ? WHERE slot IN (SELECT slot FROM {leases} "
                        f"WHERE slot IN ({marks(slots)}) AND holder IN ({marks(holders)}) {{unless_locked}})",
                        lifetime(),
                        *slots,
                        *holders,
                    )
