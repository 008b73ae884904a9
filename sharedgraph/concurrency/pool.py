"""Pools of reusable threads.

`ThreadPoolExecutor` does not fit: its threads never retire, and it joins them at exit, so Ctrl-C
would wait for every abandoned node.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from sharedgraph.concurrency.forks import in_forked_child

T = TypeVar("T")
Work = Callable[[], object]

_IDLE_SECONDS = 30

WAITING_LOOP: ContextVar[Any] = ContextVar("sharedgraph_waiting_loop", default=None)
"""On a thread that works for an async call, that call's event loop."""


class Pool:
    """Starts work at once on an idle or new thread, and queues only past `limit` threads."""

    def __init__(self, limit: float = float("inf")) -> None:
        self._limit = limit
        self._reset()
        in_forked_child(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._idle: list[SimpleQueue[Work]] = []
        self._backlog: deque[Work] = deque()
        self._size = 0

    def start(self, work: Work) -> None:
        """Run `work`, which must not raise, on another thread."""
        with self._lock:
            if self._idle:
                self._idle.pop().put(work)
            elif self._size >= self._limit:
                self._backlog.append(work)
            else:
                inbox: SimpleQueue[Work] = SimpleQueue()
                inbox.put(work)
                threading.Thread(target=self._work, args=(inbox,), name="sharedgraph", daemon=True).start()
                self._size += 1

    def _work(self, inbox: "SimpleQueue[Work]") -> None:
        while True:
            try:
                inbox.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with self._lock:
                    if inbox.empty():
                        self._idle.remove(inbox)
                        self._size -= 1
                        return
                continue
            with self._lock:
                if self._backlog:
                    inbox.put(self._backlog.popleft())
                else:
                    self._idle.append(inbox)

    async def call(self, fn: Callable[..., T], *args: Any, finish: bool = False) -> T:
        """Await `fn(*args)` on a thread. With `finish`, a cancellation waits until the call has ended."""
        import asyncio

        loop = asyncio.get_running_loop()
        context = copy_context()
        context.run(WAITING_LOOP.set, loop)
        result: list[T] = []
        failure: list[BaseException] = []
        done = loop.create_future()

        def work() -> None:
            try:
                result.append(context.run(fn, *args))
            except BaseException as error:
                failure.append(error)
            with suppress(RuntimeError):  # The loop closed after abandoning this call.
                loop.call_soon_threadsafe(wake)

        def wake() -> None:
            if not done.done():
                done.set_result(None)

        self.start(work)
        try:
            await done
        except asyncio.CancelledError:
            while finish and not (result or failure):
                done = loop.create_future()
                with suppress(asyncio.CancelledError):
                    await done
            raise
        if failure:
            raise failure.pop()
        return result.pop()


# Users' code may wait for nested graphs, so a bound on its pool could deadlock. Storage calls wait
# only for the database, where more threads than connections would gain nothing.
USER_THREADS = Pool()
STORAGE_THREADS = Pool(limit=32)
