"""Runs a user's graph in a check, with its real savers, stores and caches out of reach."""

import asyncio
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from sharedgraph.engine.observers import OBSERVERS, Observer
from sharedgraph.engine.run import Run
from sharedgraph.models.hooks import HOOKS, Hook
from sharedgraph.storage.cache import MemoryCache
from sharedgraph.storage.memory_saver import MemorySaver
from sharedgraph.storage.store import BaseStore

T = TypeVar("T")

_ENTRANCES = ("get", "search", "list_namespaces", "write")  # A user's every call goes through these.
_ONE_AT_A_TIME = threading.Lock()


class Sandbox(Observer):
    """It holds for the whole process, because a node may start a thread that lacks the run's context."""

    def __init__(self, store: BaseStore) -> None:
        self._store, self._saver, self._cache = store, MemorySaver(), MemoryCache()
        self._diverted = [store]
        self._undo = ExitStack()
        self.lock = threading.RLock()

    @contextmanager
    def watching(self, hook: Hook) -> Iterator[None]:
        with _ONE_AT_A_TIME, self._undo:
            OBSERVERS.append(self)
            self._undo.callback(OBSERVERS.remove, self)
            HOOKS.append(hook)
            self._undo.callback(HOOKS.remove, hook)
            yield

    def divert(self, store: BaseStore | None) -> None:
        """Send a store's calls to ours, for the nodes that use it by name rather than ask for it."""
        with self.lock:
            if store and store not in self._diverted:
                self._diverted.append(store)
                for name in _ENTRANCES:
                    setattr(store, name, getattr(self._store, name))
                    self._undo.callback(delattr, store, name)

    def confine(self, run: Run, outermost: bool) -> None:
        """The `outermost` run is on memory already. One that a node starts may bring a saver of its own."""
        self.divert(run.store)
        self.divert(run.program.store)
        run.store, run.cache = run.store and self._store, run.cache and self._cache
        if run.saver and not (outermost or run.parent):
            run.saver = self._saver


def complete(work: Coroutine[Any, Any, T]) -> T:
    """Checks await the graph, because that serves sync and async nodes and tools alike."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(work)
    # A notebook or an async test has a loop of its own in this thread.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()
