"""Runs work that is started one piece at a time, and gives a future for each piece.

Handing work to a thread costs several times what a quick piece does. So a piece waits in a queue until a
worker takes it, or until its result is asked for, in which case the asker runs it. As in `parallel.py`,
one more worker is called for whenever pieces are left waiting, so those that block all overlap.
"""

import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from sharedgraph.concurrency.host import AsyncHost, Host, run_sync, running_loop
from sharedgraph.concurrency.parallel import MAX_THREADS
from sharedgraph.concurrency.pool import USER_THREADS
from sharedgraph.errors import AsyncNodeError

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
Work = Callable[[Host], Coroutine[Any, Any, None]]


class TaskFuture(Future[T]):
    """The result of a task that is under way. Sync code calls `result()`, and async code awaits it."""

    def __init__(self, label: str, work: Work | None, read: Callable[[], T], workers: "Workers") -> None:
        """`read` gives the result once `work` has ended. Without work it has one already."""
        super().__init__()
        self.was_read = False
        self._label = label
        self._work = work
        self._read = read
        self._workers = workers
        self._context = copy_context()
        self._on_loop: asyncio.Task[None] | None = None

    def result(self, timeout: float | None = None) -> T:
        """Wait, and return or raise what the task did. If it has paused, so does the caller."""
        self._before_blocking(timeout)
        super().result(timeout)
        return self._read()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait, and return what the task raised, if anything."""
        self._before_blocking(timeout)
        return super().exception(timeout)

    def __await__(self) -> Generator[Any, None, T]:
        if not self.done():
            import asyncio

            yield from (self._on_loop or asyncio.wrap_future(self._ended())).__await__()
        return self.result()

    def _before_blocking(self, timeout: float | None) -> None:
        if not self.done():
            if self._workers.would_block_loop():
                raise AsyncNodeError(
                    f"In async code, await the future of {self._label}. Do not call result()."
                )
            if timeout is None:
                self._workers.run_now(self)
        self.was_read = self.was_read or timeout is None or self.done()

    def _ended(self) -> Future[None]:
        """A future that only says when this one has ended. Cancelling it does not affect the work."""
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()
        self.add_done_callback(lambda _: ended.set_result(None))
        return ended

    async def _run(self, host: Host) -> None:
        if self._work and self.set_running_or_notify_cancel():
            try:
                await self._work(host)
            except BaseException as error:
                self.set_exception(error)
            else:
                self.set_result(None)  # type: ignore[arg-type]

    def _cancel_unstarted(self, _: object) -> None:
        """An asyncio task that is cancelled before its first step never runs its coroutine."""
        self.cancel()


class Workers:
    """Runs the work of one caller: at most `limit` async pieces at once, and as many sync ones.

    `loop` is the event loop of the run, if it has one. Without `caller_works` every sync piece gets a
    worker, and so a stack of its own.
    """

    def __init__(
        self, loop: "asyncio.AbstractEventLoop | None", limit: int | None, caller_works: bool
    ) -> None:
        self.futures: list[TaskFuture[Any]] = []
        self._host = Host(loop)
        self._limit = limit
        self._caller_works = caller_works
        self._lock = threading.Lock()
        self._queue: deque[TaskFuture[Any]] = deque()
        self._free = limit or MAX_THREADS  # How many more sync pieces may run now.
        self._is_calling = False  # A worker has been called for, and has not yet looked at the queue.
        self._turns: asyncio.Semaphore | None = None

    def start(self, label: str, work: Work | None, read: Callable[[], T], is_async: bool) -> TaskFuture[T]:
        future = TaskFuture(label, work, read, self)
        self.futures.append(future)
        if work is None:
            future.set_result(None)  # type: ignore[arg-type]
        elif is_async and (loop := running_loop()):
            future._on_loop = loop.create_task(self._run_on_loop(future))
            future._on_loop.add_done_callback(future._cancel_unstarted)
        else:
            with self._lock:
                self._queue.append(future)
                self._call_worker()
        return future

    def would_block_loop(self) -> bool:
        loop = running_loop()
        if loop is None:
            return False
        return loop is self._host.loop or any(future._on_loop for future in self.futures)

    def run_now(self, future: TaskFuture[Any]) -> None:
        """Run a piece on this thread, if it is the next in the queue."""
        with self._lock:
            if not (self._caller_works and self._free and self._queue and self._queue[0] is future):
                return
            self._take()
        self._run_taken(future)

    async def join(self, host: Host) -> list[TaskFuture[Any]]:
        """Wait for every piece, those that are started meanwhile too. Return those that were never read."""
        unread = []
        for future in self.futures:
            if not future.was_read:
                unread.append(future)
            if future.done():
                continue
            if host.is_async:
                import asyncio

                await asyncio.wrap_future(future._ended())
            else:
                self.run_now(future)
                future._ended().result()
        return [future for future in unread if not future.was_read]

    def cancel(self) -> None:
        """Drop what has not started, and cancel what is async. A thread cannot be stopped."""
        for future in self.futures:
            future.cancel()
            if task := future._on_loop:
                with suppress(RuntimeError):  # Its loop has closed.
                    task.get_loop().call_soon_threadsafe(task.cancel)

    async def _run_on_loop(self, future: TaskFuture[Any]) -> None:
        if self._limit is None:
            return await future._run(AsyncHost())
        if self._turns is None:
            import asyncio

            self._turns = asyncio.Semaphore(self._limit)
        async with self._turns:
            await future._run(AsyncHost())

    def _call_worker(self) -> None:
        if self._queue and self._free and not self._is_calling:
            self._is_calling = True
            USER_THREADS.start(self._work)

    def _take(self) -> TaskFuture[Any]:
        self._free -= 1
        future = self._queue.popleft()
        self._call_worker()
        return future

    def _run_taken(self, future: TaskFuture[Any]) -> None:
        future._context.run(run_sync, future._run(self._host))
        with self._lock:
            self._free += 1
            self._call_worker()

    def _work(self) -> None:
        with self._lock:
            self._is_calling = False
        while True:
            with self._lock:
                if not (self._queue and self._free):
                    return
                future = self._take()
            self._run_taken(future)
