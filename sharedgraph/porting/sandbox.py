"""Runs a user's graph in a check, with its real savers, stores and caches out of reach."""

import asyncio
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from sharedgraph.engine import Instrument, Resources, watching
from sharedgraph.program.model import Program
from sharedgraph.storage.cache import MemoryCache
from sharedgraph.storage.memory_saver import MemorySaver
from sharedgraph.storage.store import BaseStore

T = TypeVar("T")

_ENTRANCES = ("get", "search", "list_namespaces", "write")  # A user's every call goes through these.
_ONE_AT_A_TIME = threading.Lock()


class Sandbox(Instrument):
    """It holds for the whole process, because a node may start a thread that lacks the run's context."""

    def __init__(self, store: BaseStore) -> None:
        self._store = store
        self._saver = MemorySaver()
        self._cache = MemoryCache()
        self._own_savers: list[MemorySaver] = []
        self._diverted = [store]
        self._undo = ExitStack()
        self.lock = threading.RLock()

    @contextmanager
    def active(self, calls: Instrument) -> Iterator[None]:
        """Confine every run for the length of the block, in which `calls` watches models and tools."""
        with _ONE_AT_A_TIME, self._undo:
            self._undo.enter_context(watching(self))
            self._undo.enter_context(watching(calls))
            yield

    def new_saver(self) -> MemorySaver:
        """A saver for the checked graph."""
        self._own_savers.append(MemorySaver())
        return self._own_savers[-1]

    def divert(self, store: BaseStore | None) -> None:
        """Send a store's calls to ours, for the nodes that use it by name rather than ask for it."""
        with self.lock:
            if store and store not in self._diverted:
                self._diverted.append(store)
                for name in _ENTRANCES:
                    setattr(store, name, getattr(self._store, name))
                    self._undo.callback(delattr, store, name)

    def resources(self, program: Program, resources: Resources, nested: bool) -> Resources:
        """The checked graph is on memory already. One that a node calls may bring a saver of its own."""
        saver, store, cache = resources
        self.divert(store)
        self.divert(program.store)
        if saver and not (nested or saver in self._own_savers):
            saver = self._saver
        return Resources(saver, store and self._store, cache and self._cache)


def complete(work: Coroutine[Any, Any, T]) -> T:
    """Checks await the graph, because that serves sync and async nodes and tools alike."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(work)
    # A notebook or an async test has a loop of its own in this thread.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()
