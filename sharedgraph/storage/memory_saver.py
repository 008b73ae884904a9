"""A saver that lives as long as its process."""

import threading
from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sharedgraph.storage.items import moment
from sharedgraph.storage.rows import Checkpoint, OwnerRow, Row, RunRow, Saved, TaskRow
from sharedgraph.storage.saver import BaseSaver, Lease, ThreadInfo, lost, token
from sharedgraph.storage.store_backend import Change


@dataclass(slots=True)
class _Thread:
    birth: int
    owner: Mapping[str, str] = field(default_factory=dict)
    ids: dict[str, list[int]] = field(default_factory=dict)
    checkpoints: dict[tuple[str, int], Checkpoint] = field(default_factory=dict)
    tasks: dict[tuple[str, int], dict[str, TaskRow]] = field(default_factory=dict)
    runs: dict[str, RunRow] = field(default_factory=dict)

    def saved(self, ns: str, checkpoint: int) -> Saved:
        return self.checkpoints[ns, checkpoint], dict(self.tasks.get((ns, checkpoint), ()))


_NO_THREAD = _Thread(0)


class MemorySaver(BaseSaver):
    """Keeps threads in memory, encoded as a database would, so a test on it predicts production."""

    blocking = False
    durable = False

    def __init__(self) -> None:
        self._threads: dict[str, _Thread] = {}
        self._leases: dict[str, Lease] = {}
        self._lock = threading.RLock()

    def acquire(self, thread_id: str) -> Lease | None:
        with self._lock:
            if thread_id in self._leases:
                return None
            thread = self._threads.get(thread_id, _NO_THREAD)
            lease = self._leases[thread_id] = Lease(thread_id, thread.owner, thread.birth or token())
            return lease

    def release(self, lease: Lease) -> None:
        with self._lock:
            if self._leases.get(lease.thread_id) is lease:
                del self._leases[lease.thread_id]

    def commit(
        self, lease: Lease, rows: Sequence[Row], changes: Sequence[Change] = (), last: bool = False
    ) -> None:
        with self._lock:
            if self._leases.get(lease.thread_id) is not lease:
                raise lost(lease)
            thread = self._threads.get(lease.thread_id)
            if thread is None:
                thread = self._threads[lease.thread_id] = _Thread(lease.birth)
            for row in rows:
                if isinstance(row, TaskRow):
                    thread.tasks.setdefault((row.ns, row.checkpoint), {})[row.key] = row
                elif isinstance(row, Checkpoint):
                    key = row.ns, row.id
                    if key not in thread.checkpoints:
                        insort(thread.ids.setdefault(row.ns, []), row.id)
                    thread.checkpoints[key] = row
                elif isinstance(row, RunRow):
                    thread.runs[row.id] = row
                else:
                    thread.owner = row.owner
            if last:
                del self._leases[lease.thread_id]
                lease.released = True

    def owner(self, thread_id: str) -> Mapping[str, str]:
        with self._lock:
            return self._threads.get(thread_id, _NO_THREAD).owner

    def load(self, thread_id: str, ns: str, checkpoint: int | None = None) -> Saved | None:
        with self._lock:
            thread = self._threads.get(thread_id, _NO_THREAD)
            if checkpoint is None:
                return thread.saved(ns, thread.ids[ns][-1]) if ns in thread.ids else None
            return thread.saved(ns, checkpoint) if (ns, checkpoint) in thread.checkpoints else None

    def history(self, thread_id: str, ns: str, before: int | None, limit: int) -> list[Saved]:
        with self._lock:
            thread = self._threads.get(thread_id, _NO_THREAD)
            ids = thread.ids.get(ns, [])
            end = len(ids) if before is None else bisect_left(ids, before)
            return [thread.saved(ns, id) for id in reversed(ids[max(0, end - limit) : end])]

    def find_run(self, thread_id: str, run_id: str) -> RunRow | None:
        return self._threads.get(thread_id, _NO_THREAD).runs.get(run_id)

    def rows(self, thread_id: str) -> list[Row]:
        with self._lock:
            if (thread := self._threads.get(thread_id)) is None:
                return []
            tasks = [row for step in thread.tasks.values() for row in step.values()]
            return [OwnerRow(thread.owner), *thread.runs.values(), *thread.checkpoints.values(), *tasks]

    def rewrite(self, lease: Lease, rows: Sequence[Row]) -> None:
        with self._lock:
            self.commit(lease, ())
            del self._threads[lease.thread_id]
            if rows:
                self.commit(lease, rows)
            self.release(lease)

    def threads_of(
        self, scope: Mapping[str, str], start: int = 0, end: int | None = None
    ) -> list[ThreadInfo]:
        with self._lock:
            found = [
                (max([ids[-1] for ids in thread.ids.values()], default=0), name, dict(thread.owner))
                for name, thread in self._threads.items()
                if scope.items() <= thread.owner.items()
            ]
        page = sorted(found, reverse=True)[start:end]
        return [ThreadInfo(name, owner, moment(updated // 1000)) for updated, name, owner in page]


InMemorySaver = MemorySaver
"""Another name for `MemorySaver`."""
