"""Has Celery's workers execute a server's runs. A server without a broker has a `LoopWorker` instead."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from functools import partial

from celery import Celery

from sharedgraph.concurrency.pool import STORAGE_THREADS, USER_THREADS
from sharedgraph.deploy.celery.register import register_runner
from sharedgraph.deploy.celery.waking import BrokerError
from sharedgraph.errors import StorageError
from sharedgraph.runs.loop_worker import SWEEP_SECONDS
from sharedgraph.runs.queue import Runs
from sharedgraph.runs.runner import Runner
from sharedgraph.storage.sql.run_records import RunRecord

_VISIBILITY_SECONDS = 60

_log = logging.getLogger("sharedgraph")


class RemoteWorker:
    """A Celery `app` on one Redis, with a task for each runner. The server and its workers both make one."""

    def __init__(self, broker: str, runs: Runs, runners: Iterable[Runner]) -> None:
        self.app = Celery(
            "sharedgraph",
            broker=broker,
            backend=broker,
            set_as_current=False,
            task_default_queue="sharedgraph",
            worker_prefetch_multiplier=1,
            broker_transport_options={"visibility_timeout": _VISIBILITY_SECONDS},
        )
        wakers = [register_runner(self.app, runner) for runner in runners]
        self._waker = wakers[0]  # Any of them wakes the runs of all.
        self._runs = runs
        self._sweeper: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._sweeper = asyncio.create_task(self._sweep())

    def wake(self, record: RunRecord) -> None:
        """Send the run's message without waiting. If that fails, a sweep sends it again."""
        USER_THREADS.start(partial(_attempt, partial(self._waker.wake, record)))

    async def drain(self, timeout: float) -> None:
        """The runs go on in the workers."""
        if self._sweeper:
            self._sweeper.cancel()
            await asyncio.wait([self._sweeper])

    async def _sweep(self) -> None:
        while True:
            await USER_THREADS.call(_attempt, self._waker.wake_stalled)
            await STORAGE_THREADS.call(_attempt, self._runs.delete_expired, finish=True)
            await asyncio.sleep(SWEEP_SECONDS)


def _attempt(work: Callable[[], None]) -> None:
    try:
        work()
    except (BrokerError, StorageError) as error:
        _log.warning("Runs are held up, and will be taken up again: %s", error)
