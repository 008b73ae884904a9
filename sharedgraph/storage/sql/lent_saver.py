"""Lets the engine run a graph under a lease that a recorded run has already taken."""

from collections.abc import Callable, Sequence

from sharedgraph.storage.rows import Row
from sharedgraph.storage.saver import Lease
from sharedgraph.storage.sql.leases import SqlLease
from sharedgraph.storage.sql.saver import SqlSaver
from sharedgraph.storage.store_backend import Change


class LentSaver(SqlSaver):
    """A saver for one attempt at a run. It hands out that attempt's lease, and never frees it.

    The lease ends in the transaction that ends the run, so nobody can take the run up again in between.
    Being another object also keeps the run out of this process's line for the thread. That line may be
    headed by a direct call which is waiting for this very run.
    """

    def __init__(
        self, saver: SqlSaver, lease: SqlLease, before_commit: Callable[[Sequence[Row]], None]
    ) -> None:
        vars(self).update(vars(saver))
        lease.lent = True
        lease.released = True  # So that the engine spends no call on releasing it.
        self.finished = False  # Whether the run's last commit has been made.
        self._saver = saver
        self._lease = lease
        self._before_commit = before_commit

    def acquire(self, thread_id: str) -> Lease | None:
        if thread_id == self._lease.thread_id:
            return self._lease
        return self._saver.acquire(thread_id)

    def release(self, lease: Lease) -> None:
        if lease is not self._lease:
            self._saver.release(lease)

    def commit(
        self, lease: Lease, rows: Sequence[Row], changes: Sequence[Change] = (), last: bool = False
    ) -> None:
        if lease is not self._lease:
            self._saver.commit(lease, rows, changes, last)
            return
        self._before_commit(rows)
        self._saver.commit(lease, rows, changes, last)
        self.finished = last
