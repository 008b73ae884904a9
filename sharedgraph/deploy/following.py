"""The caller's end of a run on a worker."""

import time
from collections.abc import AsyncGenerator, Generator
from contextvars import copy_context
from functools import partial
from math import inf
from typing import Any

from sharedgraph.codec import decode
from sharedgraph.concurrency.host import BLOCKING, AsyncHost, Host, hand_over, run_sync
from sharedgraph.deploy.failures import RunNotFoundError, StillRunningError, unpack_error
from sharedgraph.deploy.record import Record
from sharedgraph.engine.sink import Sink

_CHECK_SECONDS = 1.0


class RemoteRun:
    """A submitted run. It goes on whether or not anyone waits, and any number of callers may follow it.

    `id` is for `RemoteGraph.attach`, and `task_id` is what Celery calls it.
    """

    def __init__(self, id: str, record: Record, visibility_timeout: float) -> None:
        self.id, self.task_id = id, record.id
        self._record, self._visibility_timeout = record, visibility_timeout

    def result(self, timeout: float | None = None) -> Any:
        """Wait, and return or raise what `invoke` would. A pause adds `"__interrupt__"`."""
        return run_sync(self._follow(BLOCKING, timeout))

    async def aresult(self, timeout: float | None = None) -> Any:
        """`result`, without blocking the event loop."""
        return await self._follow(AsyncHost(), timeout)

    def stream(self, timeout: float | None = None) -> Generator[Any, None, None]:
        """Yield the chunks of the submission's `stream_mode`, from the first, until the run ends."""
        sink = Sink("values", subgraphs=False)
        return sink.iterate(partial(self._follow, timeout=timeout, sink=sink), copy_context())

    def astream(self, timeout: float | None = None) -> AsyncGenerator[Any, None]:
        """`stream`, without blocking the event loop."""
        sink = Sink("values", subgraphs=False)
        return sink.aiterate(partial(self._follow, timeout=timeout, sink=sink), copy_context())

    async def _follow(self, host: Host, timeout: float | None, sink: Sink | None = None) -> Any:
        deadline, position = time.monotonic() + (inf if timeout is None else timeout), b"0"
        while True:
            seconds = min(deadline - time.monotonic(), _CHECK_SECONDS)
            events = await host.thread(partial(self._next, position, seconds))
            for at, kind, data in events:
                position = at
                if kind == "result":
                    return None if sink else decode(data, "the run's result")
                if kind == "error" or (sink and kind == "unsent"):
                    raise unpack_error(data)
                if sink:
                    sink.ready.append(decode(data, "a chunk of the run"))
            if sink:
                await hand_over()
            # A caller who is only behind with reading catches up first.
            if time.monotonic() >= deadline and len(events) < Record.PAGE:
                raise StillRunningError(
                    f"The run has not ended after {timeout:g} s. It goes on, so wait again. If it has not "
                    "begun, check that a worker takes from its queue."
                )

    def _next(self, position: bytes, seconds: float) -> list[tuple[bytes, str, bytes]]:
        record = self._record
        if events := record.read(position, seconds):
            return events
        if record.is_pending():
            record.send_again(quiet_for=self._visibility_timeout)
            return []
        if events := record.read(position, 0):
            return events
        raise not_found(self.id)

    def __repr__(self) -> str:
        return f"<RemoteRun of task {self.task_id}>"


def not_found(id: str) -> RunNotFoundError:
    return RunNotFoundError(
        f'This caller has no run "{id}" on this thread, or Redis no longer has it. Submitting the same '
        "input with the same run_id returns its result, or finishes it."
    )
