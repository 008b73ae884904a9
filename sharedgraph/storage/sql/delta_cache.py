"""Keeps the deltas and newest rows of recent threads in memory, so that a run seldom has to read them.

A database can lose commits, as a restore from a backup or a failover does, and then gives the numbers of
their deltas to others. So while this process is the thread's last writer, all of it holds if the thread's row
shows this process's `Extent`. Once another has written, the deltas hold if the database has the `Landmark`.
"""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from sharedgraph.storage.deltas import Delta
from sharedgraph.storage.rows import Checkpoint, Row, Saved, TaskRow
from sharedgraph.storage.serialize import RowSerializer

Heads: TypeAlias = dict[str, Saved | None]  # See `Lease.heads`.
Extent: TypeAlias = tuple[int, int]  # A thread's count of deltas and greatest checkpoint id, which only grow.

_CACHE_BYTES = 64 << 20
_THREAD_BYTES = 2048
_ROW_BYTES = 512


class Landmark(NamedTuple):
    """A checkpoint that this process made. If the database has it, it also has these values of it."""

    checkpoint: int
    deltas: dict[int, Delta]


class CachedThread:
    """What is in memory of one stored thread. It is valid while the thread's last writer is in `writers`."""

    def __init__(self, id: int, writer: int | None, landmark: Landmark | None = None) -> None:
        self.id = id
        self.writers = {writer}
        self.serializer = RowSerializer()
        self.heads: dict[int, Heads] = {}  # Under the writer whose commit left them so.
        self.landmark = landmark  # From before another process wrote the thread.
        self.extent: Extent = 0, 0  # As this process's latest commit left it.

    def latest_landmark(self) -> Landmark | None:
        for heads in list(self.heads.values()):
            if head := heads.get(""):
                checkpoint, _ = head
                return Landmark(checkpoint.id, self.serializer.stored_among(checkpoint.values.values()))
        return self.landmark

    def size_without_head(self) -> int:
        """About how many bytes of values it keeps in memory if the newest checkpoint is not in `heads`."""
        size = 0
        if checkpoint := self.serializer.head:
            size += _size_of([(checkpoint, {})])
        if landmark := self.landmark:
            size += sum([delta.cost for delta in landmark.deltas.values()])
        return size


class DeltaCache:
    """The threads that runs are using, and the most recently used of the others."""

    def __init__(self) -> None:
        self._all: WeakValueDictionary[int, CachedThread] = WeakValueDictionary()
        self._recent: OrderedDict[int, tuple[CachedThread, int]] = OrderedDict()
        self._size = 0
        self._lock = threading.RLock()

    def of(self, id: int, writer: int | None, extent: Extent | None = None) -> CachedThread:
        """What holds of the thread whose row says this. Whoever is going to write gives its `extent`."""
        with self._lock:
            thread = self._all.get(id)
            if thread is None or writer not in thread.writers or (extent and extent < thread.extent):
                earlier, _ = self._recent.get(id, (None, 0))
                landmark = earlier.latest_landmark() if earlier else None
                thread = self._all[id] = CachedThread(id, writer, landmark)
            return thread

    def keep(self, thread: CachedThread, writer: int, heads: Heads) -> None:
        """A run is done with the thread, and has left it as `writer` wrote it."""
        thread.heads = {writer: heads}
        size = _THREAD_BYTES + _size_of(list(heads.values()))
        if heads.get(""):
            thread.landmark = None  # The head is a later one.
        else:
            size += thread.size_without_head()
        with self._lock:
            self.drop(thread.id)
            self._recent[thread.id] = thread, size
            self._size += size
            while self._size > _CACHE_BYTES:
                self.drop(next(iter(self._recent)))

    def drop(self, id: int) -> None:
        with self._lock:
            _, size = self._recent.pop(id, (None, 0))
            self._size -= size


def follow(heads: Heads, rows: Sequence[Row], newest: int) -> None:
    """Bring `heads` up to date with a commit. `newest` is the greatest checkpoint id from before it."""
    for row in rows:
        if type(row) is Checkpoint:
            if not row.ns:
                heads.clear()  # The subgraphs of the step before will not be loaded again.
            if row.id > newest:
                newest = row.id
                heads[row.ns] = row, {}
            else:
                heads.pop(row.ns, None)  # It may have rows from earlier commits, or not be the newest.
    for row in rows:
        if type(row) is TaskRow and (head := heads.get(row.ns)) and head[0].id == row.checkpoint:
            head[1][row.key] = row


def _size_of(heads: Sequence[Saved | None]) -> int:
    """About how many bytes they keep in memory."""
    size = 0
    for checkpoint, tasks in filter(None, heads):
        named = [*checkpoint.values.items(), *checkpoint.sends]
        for task in list(tasks.values()):
            named += (*task.update, *task.questions, *task.sends)
        size += _ROW_BYTES * (1 + len(tasks))
        size += sum([len(ref) if isinstance(ref, bytes) else ref.cost for _, ref in named])
    return size
