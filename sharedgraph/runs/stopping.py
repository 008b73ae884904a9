"""Stops a run that is under way, from any thread.

The run unwinds as a cancelled `ainvoke` or a dropped stream does, and keeps the tasks that have finished.
An async node is cancelled. A sync node cannot be, so the run either leaves it behind or stops after it.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from sharedgraph.concurrency.host import Host, Wakeup

T = TypeVar("T")


class Cancelled(BaseException):
    """Unwinds a run that has been told to stop."""


class Stopper:
    """Runs one body until it ends, or raises `Cancelled` once `stop` has taken effect."""

    def __init__(self, is_too_late: Callable[[], bool]) -> None:
        self._is_too_late = is_too_late
        self._asked = False
        self._delivered = False
        self.timed_out = False
        self.wake: Callable[[], object] | None = None  # Interrupts what the body is waiting for.

    def stop(self) -> None:
        self._asked = True
        if self.wake:
            with suppress(RuntimeError):  # Its event loop has closed.
                self.wake()

    def _time_out(self) -> None:
        self.timed_out = not self._asked
        self.stop()

    @contextmanager
    def time_limit(self, host: Host, seconds: float | None) -> Iterator[None]:
        """Stop the body if the block lasts that long."""
        if seconds is None:
            yield
            return
        timer: asyncio.TimerHandle | threading.Timer
        if host.is_async:
            timer = asyncio.get_running_loop().call_later(seconds, self._time_out)
        else:
            timer = threading.Timer(seconds, self._time_out)
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def is_due(self) -> bool:
        """True only once, because the run must still be able to wait and to save while it unwinds."""
        if not self._asked or self._delivered or self._is_too_late():
            return False
        self._delivered = True
        return True

    async def run(self, host: Host, body: Callable[[Host], Coroutine[Any, Any, T]]) -> T:
        if not host.is_async:
            return await body(_StoppableHost(host.loop, self))
        loop = asyncio.get_running_loop()
        task = loop.create_task(body(host))

        def cancel() -> None:
            if self.is_due():
                task.cancel()

        self.wake = lambda: loop.call_soon_threadsafe(cancel)
        cancel()
        try:
            return await task
        except asyncio.CancelledError:
            if self._delivered:
                raise Cancelled from None
            raise


class _StoppableHost(Host):
    """A blocking host that raises `Cancelled` where the run's own thread has just saved or waited."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None, stopper: Stopper) -> None:
        super().__init__(loop)
        self._stopper = stopper
        self._thread = threading.get_ident()

    def _check(self) -> None:
        if threading.get_ident() == self._thread and self._stopper.is_due():
            raise Cancelled

    def wakeup(self) -> Wakeup:
        if threading.get_ident() != self._thread:
            return Wakeup()
        wakeup = _StoppableWakeup(self._check)
        self._stopper.wake = wakeup.set
        return wakeup

    async def sleep(self, seconds: float) -> None:
        await self.wakeup().wait(seconds)

    async def storage(self, blocking: bool, fn: Callable[..., T], *args: Any) -> T:
        result = fn(*args)
        self._check()
        return result


class _StoppableWakeup(Wakeup):
    def __init__(self, check: Callable[[], None]) -> None:
        super().__init__()
        self._check = check

    async def wait(self, timeout: float | None = None) -> None:
        self._check()
        await super().wait(timeout)
        self._check()
