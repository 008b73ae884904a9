"""Carries chunks from a run, and from the threads of its nodes, to whoever streams it."""

import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context
from typing import Any, get_args

from sharedgraph.concurrency.host import BLOCKING, HAND_OVER, AsyncHost, Bell, Host, drive
from sharedgraph.errors import ConfigError
from sharedgraph.program.config import StreamMode

Body = Callable[[Host], Coroutine[Any, Any, Any]]

_MODES = get_args(StreamMode)
LIVE_MODES = frozenset({"custom", "messages"})


class Stopped(BaseException):
    """Unwinds work that nobody waits for any more."""


class Sink:
    """One caller's stream."""

    bell: Bell | None = None  # Set while the run waits for its tasks.
    reader: object = None  # Who has the latest chunk, while the run waits to be asked for the next.
    stream: "weakref.ref[Any] | None" = None

    def __init__(self, modes: Any, subgraphs: bool) -> None:
        self._several = isinstance(modes, (list, tuple))
        named = modes if self._several else [modes]
        for mode in named or [modes]:
            if mode not in _MODES:
                raise ConfigError(f"{mode!r} is not a stream mode. The modes are {', '.join(_MODES)}.")
        self.modes = frozenset(named)
        self.subgraphs = subgraphs
        # Whether chunks can come while a node runs, in which case it must not run on the caller's thread.
        self.live = subgraphs or not LIVE_MODES.isdisjoint(named)
        self.ready: deque[Any] = deque()
        self._into = self.ready

    def put(self, ns: str, mode: str, payload: Any) -> None:
        if mode not in self.modes:
            return
        if self.subgraphs:
            path = tuple(ns.split("|")) if ns else ()
            payload = (path, mode, payload) if self._several else (path, payload)
        elif self._several:
            payload = mode, payload
        self._into.append(payload)
        if self.bell:
            self.bell.ring()

    def hold(self) -> None:
        """Keep later chunks back until the run has ended, so that the caller can resume from its loop."""
        if self._into is self.ready:
            self._into = deque()

    def drain(self) -> list[Any]:
        chunks = [*self.ready] if self._into is self.ready else [*self.ready, *self._into]
        self.modes = frozenset()
        return chunks

    def iterate(self, body: Body, context: Context) -> Generator[Any, None, None]:
        run, ready = body(BLOCKING), self.ready
        while True:
            try:
                context.run(run.send, None)
            except StopIteration:
                break
            except Exception:
                yield from self.drain()
                raise
            try:
                while ready:
                    self.reader = threading.get_ident()
                    yield ready.popleft()
                self.reader = None
            except BaseException:
                context.run(run.close)
                raise
        yield from self.drain()

    async def aiterate(self, body: Body, context: Context) -> AsyncGenerator[Any, None]:
        from asyncio import current_task

        run, ready = body(AsyncHost()), self.ready
        while True:
            try:
                if await drive(run, context) is not HAND_OVER:
                    break
            except Exception:
                for chunk in self.drain():
                    yield chunk
                raise
            try:
                while ready:
                    self.reader = current_task()
                    yield ready.popleft()
                self.reader = None
            except BaseException:
                with suppress(Stopped):
                    await drive(run, context, Stopped())
                raise
        for chunk in self.drain():
            yield chunk
