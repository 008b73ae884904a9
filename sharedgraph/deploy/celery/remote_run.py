"""The caller's end of a run on a worker."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from contextlib import aclosing, suppress
from functools import partial
from math import inf
from typing import Any

from sharedgraph.codec import decode
from sharedgraph.concurrency.host import BLOCKING, AsyncHost, Host, run_sync
from sharedgraph.deploy.celery.waking import BrokerError, Waker, task_id_of
from sharedgraph.errors import StorageError
from sharedgraph.runs.failures import RunCancelledError, RunNotFoundError, StillRunningError, unpack_error
from sharedgraph.runs.following import Follower
from sharedgraph.runs.queue import Runs
from sharedgraph.storage.awaitable import awaitable
from sharedgraph.storage.sql.run_records import Event, RunRecord

_CHECK_SECONDS = 1.0
_OUTAGE_SECONDS = 60.0  # How long a caller waits for a database that is down.


class RemoteRun:
    """A submitted run. It goes on whether or not anyone waits, and any number of callers may follow it.

    `id` is for `RemoteGraph.attach`, and `task_id` is what Celery calls it.
    """

    def __init__(self, record: RunRecord, runs: Runs, waker: Waker) -> None:
        self.id = record.submission.id
        self.task_id = task_id_of(record)
        self._record = record
        self._runs = runs
        self._waker = waker

    def result(self, timeout: float | None = None) -> Any:
        """Wait, and return or raise what `invoke` would. A pause adds `"__interrupt__"`."""
        return run_sync(self._result(BLOCKING, timeout))

    async def aresult(self, timeout: float | None = None) -> Any:
        """`result`, without blocking the event loop."""
        return await self._result(AsyncHost(), timeout)

    def stream(self, timeout: float | None = None) -> Generator[Any, None, None]:
        """Yield the chunks of the submission's `stream_mode`, from the first, until the run ends."""
        chunks = self._chunks(BLOCKING, timeout)
        try:
            with suppress(StopAsyncIteration):
                while True:
                    yield run_sync(_next(chunks))
        finally:
            run_sync(chunks.aclose())

    async def astream(self, timeout: float | None = None) -> AsyncGenerator[Any, None]:
        """`stream`, without blocking the event loop."""
        async with aclosing(self._chunks(AsyncHost(), timeout)) as chunks:
            async for chunk in chunks:
                yield chunk

    def cancel(self) -> None:
        """Stop the run, without waiting for that. Its thread keeps the steps that have finished."""
        self._runs.cancel(self._record)

    acancel = awaitable(cancel, waits=True)

    async def _result(self, host: Host, timeout: float | None) -> Any:
        with self._runs.follow(self._record, host, after=None) as follower:
            await self._read(follower, host, timeout, time.monotonic())
        return decode(self._outcome(follower), "the run's result")

    async def _chunks(self, host: Host, timeout: float | None) -> AsyncGenerator[Any, None]:
        start = time.monotonic()
        with self._runs.follow(self._record, host) as follower:
            while not follower.done:
                for event in await self._read(follower, host, timeout, start):
                    if event.kind == "unsent":
                        raise unpack_error(event.data)
                    yield decode(event.data, "a chunk of the run")
        self._outcome(follower)

    async def _read(self, follower: Follower, host: Host, timeout: float | None, start: float) -> list[Event]:
        """Wait for events or for the end. A caller who is only behind with reading does not time out."""
        deadline = start + (inf if timeout is None else timeout)
        last_answer = time.monotonic()
        while True:
            try:
                events = await follower.read(min(deadline - time.monotonic(), _CHECK_SECONDS))
                if events or follower.done:
                    return events
                last_answer = time.monotonic()
                await host.thread(partial(self._look_after, follower.record))
            except RunNotFoundError:
                raise not_found(self.id) from None
            except StorageError:
                if time.monotonic() >= min(deadline, last_answer + _OUTAGE_SECONDS):
                    raise
                await host.sleep(_CHECK_SECONDS / 4)
            if time.monotonic() >= deadline:
                raise StillRunningError(
                    f"The run has not ended after {timeout:g} s. It goes on, so wait again. If it has not "
                    "begun, check that a worker takes from its queue."
                )

    def _look_after(self, record: RunRecord) -> None:
        try:
            self._waker.look_after(record.thread_id)
        except BrokerError:
            if not record.attempt:  # A run that has begun can end without the broker.
                raise

    def _outcome(self, follower: Follower) -> bytes:
        if follower.outcome is None:
            raise not_found(self.id)
        if follower.record.status in ("error", "timeout"):
            raise unpack_error(follower.outcome)
        if follower.record.status == "interrupted":
            raise RunCancelledError("The run was cancelled. Read the thread to see how far it came.")
        return follower.outcome

    def __repr__(self) -> str:
        return f"<RemoteRun of task {self.task_id}>"


async def _next(chunks: AsyncIterator[Any]) -> Any:
    return await anext(chunks)


def not_found(id: str) -> RunNotFoundError:
    return RunNotFoundError(
        f'This caller has no run "{id}" on this thread, or it has expired or been deleted. Submitting the '
        "same input with the same run_id returns its result, or finishes it."
    )
