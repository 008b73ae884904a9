"""Runs the jobs of one step side by side.

Workers take jobs from a queue, and call for more workers only while jobs are left waiting. Jobs that
block therefore all overlap, while ten thousand quick ones share a worker or two. Each crew has its own
workers, so nested graphs cannot starve one another.
"""

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from sharedgraph.concurrency.host import Bell, Host, drive, run_sync
from sharedgraph.concurrency.pool import USER_THREADS

if TYPE_CHECKING:
    import asyncio


class Work(Protocol):
    """What a crew needs of a job. `perform` never raises; it leaves an `exception`."""

    cancelled: bool
    exception: BaseException | None

    @property
    def awaitable(self) -> bool: ...
    async def perform(self, host: Host) -> None: ...


J = TypeVar("J", bound=Work)

MAX_THREADS = 512


class Crew(Generic[J]):
    """Workers are asyncio tasks if the host is async and some job is too. Otherwise they are threads."""

    def __init__(self, jobs: Sequence[J], host: Host, limit: int | None, bell: Bell) -> None:
        self._queue = deque(jobs)
        self._finished: deque[J] = deque()
        self._left = len(jobs)
        self._bell = bell
        self._context = copy_context()
        self._lock = threading.Lock()
        self._workers = self._starting = 1
        self._failed = False
        self._tasks: dict[asyncio.Task[None], J | None] = {}
        awaitable = sum([job.awaitable for job in jobs]) if host.is_async else 0
        self._host = Host(host.loop) if host.is_async and not awaitable else host
        self._caller_is_async = host.is_async
        self._limit = limit or (len(jobs) if awaitable == len(jobs) else MAX_THREADS)

    async def run(self, report: Callable[[list[J], bool], Awaitable[None]], watching: bool) -> None:
        """Call `report(finished, more_to_come)` at each ring of the bell, until all jobs have ended.

        Unless it is `watching` for chunks to pass on or results to save, a sync caller works too.
        """
        try:
            if watching or self._caller_is_async:
                self._hire(1)
            else:
                self._work_on_thread()
            while self._left:
                await self._bell.wait()
                finished = [self._finished.popleft() for _ in range(len(self._finished))]
                self._left -= len(finished)
                if self._failed and not self._queue:
                    self._cancel(everyone=False)
                await report(finished, self._left > 0)
        except BaseException:
            with self._lock:
                self._queue.clear()
            if self._tasks:
                import asyncio

                self._cancel(everyone=True)
                await asyncio.wait(self._tasks)
            raise

    def _cancel(self, everyone: bool) -> None:
        """A thread cannot be stopped, so after a sibling's failure its result is awaited and kept."""
        for task, job in self._tasks.items():
            if job and not job.cancelled and (everyone or job.awaitable):
                job.cancelled = True
                task.cancel()

    def _hire(self, count: int) -> None:
        for _ in range(count):
            if self._host.loop and self._host.is_async:
                seat: list[Any] = []
                seat.append(self._host.loop.create_task(self._work_on_loop(seat)))
                self._tasks[seat[0]] = None
            else:
                USER_THREADS.start(self._work_on_thread)

    def _take(self, first: bool) -> J | None:
        with self._lock:
            self._starting -= first
            if self._failed:
                # Siblings that would have started at once still run. Those held back by the limit do not.
                if self._workers >= self._limit and not self._starting:
                    self._finished += self._queue
                    self._queue.clear()
                self._bell.ring()
            if not self._queue:
                return None
            job = self._queue.popleft()
            if self._starting or not self._queue:
                return job
            count = self._starting = min(len(self._queue), self._workers, self._limit - self._workers)
            self._workers += count
        self._hire(count)
        return job

    def _done(self, job: J) -> None:
        if job.exception and not job.cancelled:
            self._failed = True
        self._finished.append(job)
        self._bell.ring()

    def _work_on_thread(self) -> None:
        job = self._take(first=True)
        while job:
            self._context.copy().run(run_sync, job.perform(self._host))
            if (
                isinstance(job.exception, KeyboardInterrupt)
                and threading.current_thread() is threading.main_thread()
            ):
                raise job.exception
            self._done(job)
            job = self._take(first=False)

    async def _work_on_loop(self, seat: list[Any]) -> None:
        job = self._tasks[seat[0]] = self._take(first=True)
        while job:
            await drive(job.perform(self._host), self._context.copy())
            self._done(job)
            job = self._tasks[seat[0]] = self._take(first=False)
