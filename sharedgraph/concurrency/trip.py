"""Lets an async run make all of its first calls to the database in one trip to a thread.

Before its first node, a run takes its thread, loads it and saves its input. Leaving the event loop for each
of those costs more than the call itself, and under load each return waits behind other work.
"""

from collections.abc import Callable, Coroutine, Generator
from types import coroutine
from typing import Any, TypeVar

from sharedgraph.concurrency.host import AsyncHost
from sharedgraph.concurrency.pool import STORAGE_THREADS

T = TypeVar("T")


class TripHost(AsyncHost):
    """The host of one run, which begins on a storage thread. Once it is back, it is like any `AsyncHost`.

    While it `is_away`, the run may wait for nothing but `storage`.
    """

    _cancellation: BaseException | None = None

    @coroutine
    def begin_away(self, body: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
        """Await `body`, of which a thread runs all that precedes `come_back`."""
        from asyncio import CancelledError

        self.is_away = True
        try:
            ended = yield from STORAGE_THREADS.call(_advance, body, finish=True).__await__()
        except CancelledError as cancellation:
            if self.is_away:
                raise  # The body has ended.
            self._cancellation = cancellation
            ended = None
        finally:
            self.is_away = False
        return ended[0] if ended else (yield from body.__await__())

    async def come_back(self) -> None:
        if self.is_away:
            self.is_away = False
            await _suspend()
            if self._cancellation:
                raise self._cancellation

    async def storage(self, blocking: bool, fn: Callable[..., T], *args: Any) -> T:
        return await super().storage(blocking and not self.is_away, fn, *args)


def _advance(body: Coroutine[Any, Any, T]) -> tuple[T] | None:
    """Run a body until it suspends, or give its result if it ends first."""
    try:
        body.send(None)
    except StopIteration as done:
        return (done.value,)
    return None


@coroutine
def _suspend() -> Generator[None, None, None]:
    yield
