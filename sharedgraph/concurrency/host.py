"""The little that differs between a sync and an async run.

The engine is one `async def` body that waits only through a host. The blocking host never suspends,
so `run_sync` runs that body to its end with a single `send`, and needs no event loop.
"""

import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context
from functools import partial
from inspect import iscoroutine, iscoroutinefunction
from queue import Empty, SimpleQueue
from types import coroutine
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from sharedgraph.concurrency.pool import STORAGE_THREADS, USER_THREADS, WAITING_LOOP
from sharedgraph.errors import AsyncNodeError

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

HAND_OVER = object()
_ENDED = object()


def run_sync(body: Coroutine[Any, Any, T]) -> T:
    """Run a body whose host is blocking."""
    try:
        body.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    _refuse_to_wait(body)


def run_sync_in(context: Context, body: Coroutine[Any, Any, None]) -> None:
    """`run_sync` in `context`. Since the body has no result, its end needs no exception."""
    if context.run(next, body.__await__(), _ENDED) is not _ENDED:
        context.run(_refuse_to_wait, body)


def _refuse_to_wait(body: Coroutine[Any, Any, Any]) -> NoReturn:
    body.close()
    raise AsyncNodeError("Something awaited the event loop in a sync run. Use ainvoke or astream.")


@coroutine
def hand_over() -> Generator[Any, None, None]:
    """Suspend a streaming run so that its caller can take the chunks so far."""
    yield HAND_OVER


@coroutine
def drive(
    body: Coroutine[Any, Any, Any], context: Context, error: BaseException | None = None
) -> Generator[Any, Any, Any]:
    """Await `body` in `context`, without the cost of an asyncio task. Give `HAND_OVER` if it pauses so."""
    steps = body.__await__()
    while True:
        try:
            signal = context.run(next, steps, _ENDED) if error is None else context.run(body.throw, error)
        except StopIteration:
            return None
        if signal is _ENDED:
            return None
        if signal is HAND_OVER:
            return HAND_OVER
        try:
            error = None
            yield signal
        except BaseException as thrown:
            error = thrown


class Wakeup:
    """A signal with which any thread wakes the one that waits. One that comes before the wait is not lost."""

    def __init__(self) -> None:
        self._is_set = False
        self._signals: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._signals.put(None)

    async def wait(self, timeout: float | None = None) -> None:
        with suppress(Empty):
            self._signals.get(timeout=timeout)
            self._is_set = False


class Host:
    """The blocking host. It has a `loop` when it runs the sync nodes of an async run on other threads."""

    is_async = False
    is_away = False  # An async run is on a storage thread, as `trip.py` describes.

    def __init__(self, loop: "asyncio.AbstractEventLoop | None" = None) -> None:
        self.loop = loop

    def wakeup(self) -> Wakeup:
        return Wakeup()

    async def come_back(self) -> None:
        """Go on on the event loop, if the run `is_away`."""

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def storage(self, blocking: bool, fn: Callable[..., T], *args: Any) -> T:
        """Call a saver or a store."""
        if self.loop:
            WAITING_LOOP.set(self.loop)
        return fn(*args)

    async def thread(self, fn: Callable[[], T]) -> T:
        """Call users' sync code, which may block."""
        return fn()

    async def wait_for(self, awaitable: Awaitable[T], label: str) -> T:
        """Get the result of users' async code."""
        if self.loop is None:
            getattr(awaitable, "close", bool)()
            raise AsyncNodeError(
                f"{label} is async, but invoke and stream have no event loop. Use ainvoke or astream."
            )
        import asyncio

        return asyncio.run_coroutine_threadsafe(_await(awaitable), self.loop).result()


def running_loop() -> "asyncio.AbstractEventLoop | None":
    """The event loop that is running on this thread. A sync program does not import asyncio to ask."""
    ask = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return ask() if ask else None


async def _await(awaitable: Awaitable[T]) -> T:
    return await awaitable


BLOCKING = Host()


class _LoopWakeup(Wakeup):
    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._loop = loop
        self._is_set = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            if running_loop() is self._loop:
                self._wake()
            else:
                with suppress(RuntimeError):  # The loop closed after abandoning this thread.
                    self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, timeout: float | None = None) -> None:
        if not self._is_set:
            self._waiter = self._loop.create_future()
            timer = None if timeout is None else self._loop.call_later(timeout, self._wake)
            try:
                await self._waiter
            finally:
                if timer:
                    timer.cancel()
        self._is_set = False


class AsyncHost(Host):
    """The host of `ainvoke` and `astream`. It keeps blocking work off the event loop."""

    is_async = True
    loop: "asyncio.AbstractEventLoop"

    def __init__(self) -> None:
        import asyncio

        self.loop = asyncio.get_running_loop()

    def wakeup(self) -> Wakeup:
        return _LoopWakeup(self.loop)

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    async def storage(self, blocking: bool, fn: Callable[..., T], *args: Any) -> T:
        # A cancelled run must know that its write has ended before it frees the thread.
        return await STORAGE_THREADS.call(fn, *args, finish=True) if blocking else fn(*args)

    async def thread(self, fn: Callable[[], T]) -> T:
        return await USER_THREADS.call(fn)

    async def wait_for(self, awaitable: Awaitable[T], label: str) -> T:
        return await awaitable


async def call_user(host: Host, label: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Return `fn`'s result, keeping it off the event loop unless it is async."""
    if host.is_async and not iscoroutinefunction(fn):
        result = await host.thread(partial(fn, *args, **kwargs))
    else:
        result = fn(*args, **kwargs)
    return await host.wait_for(result, label) if iscoroutine(result) else result
