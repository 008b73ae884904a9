"""Keeps the deltas of recent threads in memory, so that each is written once and seldom read again."""

import threading
from collections import OrderedDict
from weakref import WeakValueDictionary

from sharedgraph.storage.rows import Checkpoint, Saved
from sharedgraph.storage.serialize import RowSerializer

_CACHE_BYTES = 64 << 20
_THREAD_BYTES = 2048


class CachedThread:
    """What is in memory of one stored thread. It is valid while the thread's last writer is in `writers`."""

    def __init__(self, id: int, writer: int | None) -> None:
        self.id = id
        self.writers = {writer}
        self.serializer = RowSerializer()
        self.newest: dict[int, Saved] = {}  # What a load gives, under the writer whose commit made it so.


class DeltaCache:
    """The threads that runs are using, and the most recently used of the others."""

    def __init__(self) -> None:
        self._all: WeakValueDictionary[int, CachedThread] = WeakValueDictionary()
        self._recent: OrderedDict[int, tuple[CachedThread, int]] = OrderedDict()
        self._size = 0
        self._lock = threading.RLock()

    def of(self, id: int, writer: int | None) -> CachedThread:
        with self._lock:
            thread = self._all.get(id)
            if thread is None or writer not in thread.writers:
                thread = self._all[id] = CachedThread(id, writer)
            return thread

    def keep(self, thread: CachedThread, head: Checkpoint) -> None:
        size = _THREAD_BYTES + sum(
            [len(ref) if isinstance(ref, bytes) else ref.cost for ref in head.values.values()]
        )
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
