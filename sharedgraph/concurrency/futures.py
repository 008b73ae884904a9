"""Runs work that is started one piece at a time, and gives a future for each piece.

Handing work to a thread or an asyncio task costs several times what a quick piece does. So a piece waits
until a worker takes it, or until its result is asked for, in which case the asker runs it. As in
`parallel.py`, a worker is called for whenever pieces are left waiting, so those that block all overlap.
"""

import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sharedgraph.concurrency.host import AsyncHost, Host, drive, run_sync_in, running_loop
from sharedgraph.concurrency.parallel import MAX_THREADS
from sharedgraph.concurrency.pool import USER_THREADS
from sharedgraph.errors import AsyncNodeError

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
Work = Callable[[Host], Coroutine[Any, Any, None]]


class TaskFuture(Future[T]):
    """The result of a task that is under way. Sync code calls `result()`, and async code awaits it."""

    # A `Future`'s own lock and lists cost a fifth of a quick task, and a piece that its asker runs needs none
    # of them. So they are made only once one of that class's methods, or a function such as `wait`, asks.

    def __init__(self, label: str, work: Work | None, read: Callable[[], T], workers: "Workers") -> None:
        """`read` gives the result once `work` has ended."""
        self.was_read = False
        self._label = label
        self._work = work
        self._read = read
        self._workers = workers
        self._context = copy_context()
        self._started = self._succeeded = work is None
        self._is_whole = False  # It has the fields of a `Future`, which must be kept up from then on.

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if "_workers" not in vars(self):  # `copy` asks a blank instance for `__setstate__`.
                return super().__getattribute__(name)
            with self._workers._lock:
                if not self._is_whole:
                    whole = Future()
                    if self._started:
                        whole.set_running_or_notify_cancel()
                    if self._succeeded:
                        whole.set_result(None)
                    vars(self).update(vars(whole), _is_whole=True)
            return super().__getattribute__(name)

    def result(self, timeout: float | None = None) -> T:
        """Wait, and return or raise what the task did. If it has paused, so does the caller."""
        self._before_blocking(timeout)
        if not self._succeeded:
            super().result(timeout)
        return self._read()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait, and return what the task raised, if anything."""
        self._before_blocking(timeout)
        return super().exception(timeout)

    def cancel(self) -> bool:
        """Keep the task from starting, or cancel it if it is async. A thread cannot be stopped."""
        return super().cancel() or (not self.done() and self._workers.cancel_running(self))

    def __await__(self) -> Generator[Any, None, T]:
        yield from self._workers.wait_on_loop(self).__await__()
        return self.result()

    def _before_blocking(self, timeout: float | None) -> None:
        if not self._succeeded:
            if self._workers.would_block_loop() and not self.done():
                raise AsyncNodeError(
                    f"In async code, await the future of {self._label}. Do not call result()."
                )
            if timeout is None:
                self._workers.run_on_this_thread(self)
        self.was_read = self.was_read or timeout is None or self.done()

    def _ended(self) -> Future[None]:
        """A future that only says when this one has ended. Cancelling it does not affect the work."""
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()
        self.add_done_callback(lambda _: ended.set_result(None))
        return ended

    async def _run(self, host: Host) -> None:
        with self._workers._lock:
            self._started = True
            is_whole = self._is_whole
        if self._work is None or (is_whole and not self.set_running_or_notify_cancel()):
            return
        try:
            await self._work(host)
        except BaseException as error:
            self.set_exception(error)
            return
        with self._workers._lock:
            self._succeeded = True
            is_whole = self._is_whole
        if is_whole:
            self.set_result(None)  # type: ignore[arg-type]


class Workers:
    """Runs the work of one caller: at most `limit` async pieces at once, and as many sync ones.

    `loop` is the event loop of the run, if it has one. Without `caller_works` every piece gets a worker,
    and so a stack of its own.
    """

    def __init__(
        self, loop: "asyncio.AbstractEventLoop | None", limit: int | None, caller_works: bool
    ) -> None:
        self.futures: list[TaskFuture[Any]] = []
        self._host = Host(loop)
        self._limit = limit
        self._caller_works = caller_works
        self._lock = threading.RLock()
        self._queue: deque[TaskFuture[Any]] = deque()
        self._free = limit or MAX_THREADS  # How many more sync pieces may run now.
        self._is_calling = False  # A worker has been called for, and has not yet looked at the queue.
        self._on_loop: _LoopWorkers | None = None

    def start(self, label: str, work: Work | None, read: Callable[[], T], is_async: bool) -> TaskFuture[T]:
        """Without `work`, the piece has its result already."""
        future = TaskFuture(label, work, read, self)
        self.futures.append(future)
        if work is None:
            return future
        if is_async and (loop := running_loop()):
            if not (self._on_loop and self._on_loop.host.loop is loop):
                self._on_loop = _LoopWorkers(self._limit)
            self._on_loop.start(future)
        else:
            with self._lock:
                self._queue.append(future)
                self._call_worker()
        return future

    def would_block_loop(self) -> bool:
        if not (self._on_loop or self._host.loop):
            return False
        loop = running_loop()
        return loop is not None and (loop is self._host.loop or self._on_loop is not None)

    def run_on_this_thread(self, future: TaskFuture[Any]) -> None:
        """Run a sync piece, if it is the next in the queue."""
        with self._lock:
            if not (self._caller_works and self._free and self._queue and self._queue[0] is future):
                return
            self._take()
        self._run_taken(future)

    async def wait_on_loop(self, future: TaskFuture[Any]) -> None:
        if self._caller_works and self._on_loop and self._on_loop.take(future):
            await self._on_loop.run(future)
        elif not (future._succeeded or future.done()):
            import asyncio

            await asyncio.wrap_future(future._ended())

    async def join(self, host: Host) -> list[TaskFuture[Any]]:
        """Wait for every piece, those that are started meanwhile too. Return those that were never read."""
        for future in self.futures:
            if future._succeeded:
                continue
            if host.is_async:
                import asyncio

                await asyncio.wrap_future(future._ended())
            else:
                self.run_on_this_thread(future)
                future._ended().result()
        return [future for future in self.futures if not future.was_read]

    def cancel(self) -> None:
        for future in self.futures:
            future.cancel()

    def release(self) -> None:
        """Let go of the futures, which have all ended, and which refer back to this."""
        self.futures = []

    def cancel_running(self, future: TaskFuture[Any]) -> bool:
        return self._on_loop is not None and self._on_loop.cancel(future)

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
        run_sync_in(future._context, future._run(self._host))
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


class _LoopWorkers:
    """The async pieces of one caller. They all run on one event loop."""

    def __init__(self, limit: int | None) -> None:
        import asyncio

        self.host = AsyncHost()
        self._current_task = partial(asyncio.current_task, self.host.loop)
        self._turns = asyncio.Semaphore(limit) if limit else None
        self._waiting: dict[TaskFuture[Any], bool] = {}  # In the order started.
        self._running: dict[TaskFuture[Any], asyncio.Task[Any] | None] = {}
        self._is_calling = False

    def start(self, future: TaskFuture[Any]) -> None:
        self._waiting[future] = True
        if not self._is_calling:
            self._is_calling = True
            # Two turns of the loop from now, when the tasks of an `asyncio.gather` have taken theirs.
            loop = self.host.loop
            loop.call_soon(loop.call_soon, self._start_waiting)

    def take(self, future: TaskFuture[Any]) -> bool:
        """Whether the piece has yet to start, in which case the asker must `run` it."""
        return running_loop() is self.host.loop and self._waiting.pop(future, False)

    async def run(self, future: TaskFuture[Any]) -> None:
        self._running[future] = self._current_task()
        try:
            if self._turns:
                async with self._turns:
                    await drive(future._run(self.host), future._context)
            else:
                await drive(future._run(self.host), future._context)
        except BaseException:
            future.cancel()  # It was waiting for its turn.
            raise
        finally:
            del self._running[future]

    def cancel(self, future: TaskFuture[Any]) -> bool:
        """Cancel the asyncio task that is running a piece. Any thread may call this."""
        task = self._running.get(future)
        if task is None:
            return False
        with suppress(RuntimeError):  # Its loop has closed.
            self.host.loop.call_soon_threadsafe(lambda: future.done() or task.cancel())
        return True

    def _start_waiting(self) -> None:
        self._is_calling = False
        for future in self._waiting:
            task = self._running[future] = self.host.loop.create_task(self.run(future))
            # A task that is cancelled before its first step never runs its coroutine.
            task.add_done_callback(partial(_cancel_unstarted, future))
        self._waiting = {}


def _cancel_unstarted(future: TaskFuture[Any], _: object) -> None:
    future.cancel()
