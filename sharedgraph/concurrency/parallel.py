"""Runs pieces of work side by side.

Workers take items from a queue, and call for more workers only while items are left waiting. Items that
block therefore all overlap, while ten thousand quick ones share a worker or two. Each group has its own
workers, so nested graphs cannot starve one another.
"""

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from sharedgraph.concurrency.host import Host, Wakeup, drive, hand_over, run_sync_in
from sharedgraph.concurrency.pool import USER_THREADS
from sharedgraph.concurrency.stream import Stream
from sharedgraph.errors import ResumeError

if TYPE_CHECKING:
    import asyncio

MAX_THREADS = 512


class Item(Protocol):
    """One piece of work. Performing it never raises; a failure is left in `exception`."""

    @property
    def exception(self) -> BaseException | None: ...
    @property
    def cancelled(self) -> bool: ...
    @property
    def awaitable(self) -> bool:
        """Whether it can run on an event loop without blocking it."""

    def cancel(self) -> None: ...


T = TypeVar("T", bound=Item)
Perform = Callable[[T, Host], Coroutine[Any, Any, None]]


def perform_alone(perform: Perform[T], item: T, host: Host) -> Awaitable[Any]:
    """Perform one item on the caller's own thread, unless that would block an event loop."""
    if host.is_async and item.awaitable:
        return drive(perform(item, host), copy_context())
    blocking = Host(host.loop) if host.is_async else host
    return host.thread(partial(_perform_blocking, perform, item, blocking))


def _perform_blocking(perform: Perform[T], item: T, host: Host) -> None:
    run_sync_in(copy_context(), perform(item, host))


async def perform_beside(perform: Perform[T], item: T, host: Host, stream: Stream) -> None:
    """Perform one awaitable item in an asyncio task, and hand over the chunks that come meanwhile."""
    wakeup = host.wakeup()

    async def work() -> None:
        try:
            await perform(item, host)
        finally:
            wakeup.set()

    assert host.loop
    worker = host.loop.create_task(work())
    stream.wake(wakeup)
    try:
        await host.sleep(0)  # The worker goes first. Being woken by it would take a second turn of the loop.
        while not worker.done():
            await (hand_over() if stream.ready else wakeup.wait())
    except BaseException:
        import asyncio

        if not worker.done():
            item.cancel()
            worker.cancel()
            await asyncio.wait([worker])
        raise
    finally:
        stream.wake(None)


class WorkGroup(Generic[T]):
    """Items that run side by side: in asyncio tasks if the host and some item are async, else on threads."""

    def __init__(
        self, perform: Perform[T], items: Sequence[T], host: Host, limit: int | None, wakeup: Wakeup
    ) -> None:
        self._perform = perform
        self._queue = deque(items)
        self._finished: deque[T] = deque()
        self._wakeup = wakeup
        self._context = copy_context()
        self._lock = threading.Lock()
        self._workers = 1
        self._starting = 1  # Workers that have been called for, and have not yet taken an item.
        self._failed = False
        self._tasks: dict[asyncio.Task[Any] | None, T | None] = {}  # What each asyncio task is working on.
        awaitable = sum([item.awaitable for item in items]) if host.is_async else 0
        self._host = host if awaitable else Host(host.loop)
        self._limit = limit or (len(items) if awaitable == len(items) else MAX_THREADS)

    async def run(self, report: Callable[[list[T], bool], Awaitable[None]], caller_works: bool) -> None:
        """Call `report(finished, more_to_come)` at each wakeup, until all items have ended.

        A sync caller that has no chunks to pass on and no results to save may be a worker too.
        """
        left = len(self._queue)
        try:
            if caller_works:
                self._work_on_thread()
            else:
                self._start_workers(1)
            while left:
                await self._wakeup.wait()
                finished = [self._finished.popleft() for _ in range(len(self._finished))]
                left -= len(finished)
                if self._failed and not self._queue:
                    self._cancel(everyone=False)
                await report(finished, left > 0)
        except BaseException:
            with self._lock:
                self._queue.clear()
            if self._tasks:
                import asyncio

                self._cancel(everyone=True)
                await asyncio.wait([task for task in self._tasks if task])
            raise

    def _cancel(self, everyone: bool) -> None:
        """A thread cannot be stopped, so after a sibling's failure its result is awaited and kept."""
        for task, item in self._tasks.items():
            if task and item and not item.cancelled and (everyone or item.awaitable):
                item.cancel()
                task.cancel()

    def _start_workers(self, count: int) -> None:
        for _ in range(count):
            if self._host.loop and self._host.is_async:
                self._tasks.setdefault(self._host.loop.create_task(self._work_on_loop()))
            else:
                USER_THREADS.start(self._work_on_thread)

    def _take(self, first: bool) -> T | None:
        # Most takes call for no worker, and skip the lock. Once threads queue for it, each take switches.
        if not (first or self._failed) and (self._starting or self._workers >= self._limit):
            return self._pop()
        with self._lock:
            self._starting -= first
            if self._failed:
                # Siblings that would have started at once still run. Those held back by the limit do not.
                if self._workers >= self._limit and not self._starting:
                    while held_back := self._pop():
                        self._finished.append(held_back)
                self._wakeup.set()
            item = self._pop()
            if self._starting or not self._queue:
                return item
            count = min(len(self._queue), self._workers, self._limit - self._workers)
            self._starting = count
            self._workers += count
        self._start_workers(count)
        return item

    def _pop(self) -> T | None:
        try:
            return self._queue.popleft()
        except IndexError:
            return None

    def _done(self, item: T) -> None:
        # A refused answer is the caller's mistake. Siblings that got theirs must not be cut short and rerun.
        if item.exception and not (item.cancelled or isinstance(item.exception, ResumeError)):
            self._failed = True
        self._finished.append(item)
        self._wakeup.set()

    def _work_on_thread(self) -> None:
        item = self._take(first=True)
        while item:
            run_sync_in(self._context.copy(), self._perform(item, self._host))
            if item.exception and isinstance(item.exception, KeyboardInterrupt) and _on_main_thread():
                raise item.exception
            self._done(item)
            item = self._take(first=False)

    async def _work_on_loop(self) -> None:
        from asyncio import current_task

        task = current_task()
        item = self._tasks[task] = self._take(first=True)
        while item:
            await drive(self._perform(item, self._host), self._context.copy())
            self._done(item)
            item = self._tasks[task] = self._take(first=False)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class _Call:
    """One call of `run_all`."""

    awaitable = True

    def __init__(self, call: Callable[[], Any], keep_errors: bool) -> None:
        self._call = call
        self._keep_errors = keep_errors
        self.cancelled = False
        self.exception: BaseException | None = None
        self.result: Any = None

    def cancel(self) -> None:
        self.cancelled = True

    async def perform(self, host: Host) -> None:
        try:
            self.result = await self._call() if host.is_async else self._call()
        except BaseException as error:
            if self._keep_errors and isinstance(error, Exception):
                self.result = error
            else:
                self.exception = error


async def run_all(
    calls: Sequence[Callable[[], Any]], host: Host, limit: int | None, keep_errors: bool
) -> list[Any]:
    """The results of independent calls, which are async if the host is. An error is a result if kept."""
    items = [_Call(call, keep_errors) for call in calls]

    async def ignore(finished: list[_Call], more: bool) -> None:
        pass

    await WorkGroup(_Call.perform, items, host, limit, host.wakeup()).run(ignore, not host.is_async)
    for item in items:
        if item.exception and not item.cancelled:
            raise item.exception
    return [item.result for item in items]
