"""Turns a body that pauses with `hand_over` into a sync or an async iterator of its chunks."""

import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any

from sharedgraph.concurrency.host import BLOCKING, HAND_OVER, AsyncHost, Host, Wakeup, drive

Body = Callable[[Host], Coroutine[Any, Any, Any]]


class Stopped(BaseException):
    """Unwinds work that nobody waits for any more."""


class Stream:
    """The chunks on their way from one body, and from any threads that it started, to one reader."""

    __slots__ = ("_into", "_iterator", "_reader", "_wakeup", "ready")

    def __init__(self) -> None:
        self.ready: deque[Any] = deque()
        self._into = self.ready
        self._wakeup: Wakeup | None = None
        self._reader: object = None  # Who has the latest chunk, while the body waits to be asked for more.
        self._iterator: weakref.ref[Any] | None = None

    def put(self, chunk: Any) -> None:
        self._into.append(chunk)
        if self._wakeup:
            self._wakeup.set()

    def wake(self, wakeup: Wakeup | None) -> None:
        """Set `wakeup` at each chunk from now on, for a body that is waiting for its threads."""
        self._wakeup = wakeup

    def hold(self) -> None:
        """Keep later chunks back until the body has ended."""
        if self._into is self.ready:
            self._into = deque()

    @property
    def is_holding(self) -> bool:
        return self._into is not self.ready

    def drain(self) -> list[Any]:
        """Take every chunk that is left. Any that come later are dropped."""
        chunks = list(self.ready)
        if self.is_holding:
            chunks += self._into
        self.ready.clear()
        self._into = deque(maxlen=0)
        return chunks

    def is_read_by(self, reader: object) -> bool:
        """Whether the body cannot go on until this thread or asyncio task asks for the next chunk."""
        return self._reader == reader and self._iterator is not None and self._iterator() is not None

    def iterate(self, body: Body) -> Generator[Any, None, None]:
        """Run `body` as its chunks are asked for. Closing or dropping the iterator stops it."""
        iterator = self._iterate(body, copy_context())
        self._iterator = weakref.ref(iterator)
        return iterator

    def aiterate(self, body: Body) -> AsyncGenerator[Any, None]:
        """`iterate` on the running event loop."""
        iterator = self._aiterate(body, copy_context())
        self._iterator = weakref.ref(iterator)
        return iterator

    def _iterate(self, body: Body, context: Context) -> Generator[Any, None, None]:
        running = body(BLOCKING)
        ready = self.ready
        while True:
            try:
                context.run(running.send, None)
            except StopIteration:
                break
            except Exception:
                yield from self.drain()
                raise
            try:
                while ready:
                    self._reader = threading.get_ident()
                    yield ready.popleft()
                self._reader = None
            except BaseException:
                context.run(running.close)
                raise
        yield from self.drain()

    async def _aiterate(self, body: Body, context: Context) -> AsyncGenerator[Any, None]:
        from asyncio import current_task

        host = AsyncHost()
        running = body(host)
        ready = self.ready
        while True:
            try:
                if await drive(running, context) is not HAND_OVER:
                    break
            except Exception:
                for chunk in self.drain():
                    yield chunk
                raise
            try:
                while ready:
                    self._reader = current_task(host.loop)
                    yield ready.popleft()
                self._reader = None
            except BaseException:
                with suppress(Stopped):
                    await drive(running, context, Stopped())
                raise
        for chunk in self.drain():
            yield chunk
