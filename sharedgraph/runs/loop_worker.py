"""Executes recorded runs on this process's event loop, for a server that has no broker."""

import asyncio
import logging
from collections.abc import Iterable
from contextvars import Context

from sharedgraph.concurrency.host import AsyncHost
from sharedgraph.errors import GraphDrained, StorageError
from sharedgraph.runs.queue import Runs
from sharedgraph.runs.runner import NotYet, Runner
from sharedgraph.storage.sql.database import slot
from sharedgraph.storage.sql.run_records import RunRecord

SWEEP_SECONDS = 2.0
_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 1.0

_log = logging.getLogger("sharedgraph")


class LoopWorker:
    """One task for each thread that has runs to execute. Any number of processes may each have a worker.

    Call `start` once, `wake` after each submit, and `drain` before exit, all on the event loop.
    """

    def __init__(self, runs: Runs, runners: Iterable[Runner]) -> None:
        self._runs = runs
        self._runners = {runner.name: runner for runner in runners}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._woken: set[str] = set()  # Threads that got a run after their task last looked.
        self._sweeper: asyncio.Task[None] | None = None
        self._draining = False

    def start(self) -> None:
        """From now on, take up the runs that other processes have left, and delete what has expired."""
        self._sweeper = asyncio.create_task(self._sweep())

    def wake(self, record: RunRecord) -> None:
        """See to it that the runs of this record's thread are executed."""
        thread_id = record.thread_id
        if self._draining:
            return
        if thread_id in self._tasks:
            self._woken.add(thread_id)
        else:
            # A run outlives the request that woke it, and must not inherit that request's variables.
            self._tasks[thread_id] = Context().run(asyncio.create_task, self._work(record))

    async def drain(self, timeout: float) -> None:
        """Begin no more runs, and leave to another process those that do not end within `timeout`.

        Halfway through, they are told to stop after their current step, so that no node has to run twice.
        """
        self._draining = True
        tasks = list(self._tasks.values())
        if self._sweeper:
            self._sweeper.cancel()
            tasks.append(self._sweeper)
        if tasks:
            await asyncio.wait(tasks, timeout=timeout / 2)
            for runner in self._runners.values():
                runner.drain()
            _, unfinished = await asyncio.wait(tasks, timeout=timeout / 2)
            for task in unfinished:
                task.cancel()
            await asyncio.wait(tasks)

    async def _work(self, record: RunRecord) -> None:
        thread_id = record.thread_id
        head: RunRecord | None = record
        try:
            while head and head.submission.graph in self._runners and not self._draining:
                try:
                    head = (await self._runners[head.submission.graph].execute(head, AsyncHost())).next
                except NotYet:
                    head = await self._wait_for_turn(thread_id)
                while head is None and thread_id in self._woken:
                    self._woken.discard(thread_id)
                    head = await self._runs.anext_to_run(thread_id)
        except GraphDrained:
            pass
        except StorageError as error:
            _log.warning("A run was held up, and will be taken up again: %s", error)
        finally:
            del self._tasks[thread_id]
            self._woken.discard(thread_id)

    async def _wait_for_turn(self, thread_id: str) -> RunRecord | None:
        """The thread's head, once it is worth trying. A direct call that frees a thread tells nobody."""
        wakeup = AsyncHost().wakeup()
        with self._runs.saver.runs.watcher.subscribed(slot(thread_id), wakeup.set):
            head = await self._runs.anext_to_run(thread_id)
            if head is None:
                return None
            waited = (head.read_at - max(head.updated, head.due)) / 1000
            pause = max(abs(waited) / 2, _FIRST_PAUSE) if head.status == "pending" else _LONGEST_PAUSE
            await wakeup.wait(min(pause, _LONGEST_PAUSE))
        return await self._runs.anext_to_run(thread_id)

    async def _sweep(self) -> None:
        while True:
            try:
                for record in await self._runs.astalled(self._runners, pending_for=SWEEP_SECONDS):
                    self.wake(record)
                await self._runs.adelete_expired()
            except StorageError as error:
                _log.warning("Could not look for runs that have stalled: %s", error)
            await asyncio.sleep(SWEEP_SECONDS)
