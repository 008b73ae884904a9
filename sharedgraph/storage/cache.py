"""Remembers the results of nodes that have a `CachePolicy`."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from sharedgraph.storage.rows import TaskRow


class CacheKey(NamedTuple):
    """Which function was called, for whom, and on what."""

    node: Hashable
    scope: frozenset[tuple[str, str]]  # Without it, one user would be given another's result.
    input: str  # A digest.


class Cached(NamedTuple):
    """A result, encoded."""

    row: TaskRow
    new_messages: frozenset[str] = frozenset()  # The ids of the messages that it added to its thread.


class MemoryCache:
    """A node cache for `compile(cache=...)`. Past `max_size` results, the least recently used goes."""

    def __init__(self, max_size: int = 10_000) -> None:
        self._max_size = max_size
        self._results: OrderedDict[CacheKey, tuple[Cached, float]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: CacheKey) -> Cached | None:
        with self._lock:
            found = self._results.pop(key, None)
            if found is None or found[1] <= time.monotonic():
                return None
            self._results[key] = found
            return found[0]

    def put(self, key: CacheKey, result: Cached, ttl: float | None) -> None:
        with self._lock:
            self._results[key] = result, float("inf") if ttl is None else time.monotonic() + ttl
            if len(self._results) > self._max_size:
                self._results.popitem(last=False)

    def clear(self, scope: Mapping[str, str] | None = None) -> None:
        """Forget every result, or those computed for a scope that has these values."""
        wanted = frozenset((scope or {}).items())
        with self._lock:
            for key in [key for key in self._results if wanted <= key.scope]:
                del self._results[key]
