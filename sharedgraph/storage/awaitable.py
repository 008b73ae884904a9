"""Derives the `a…` form of a method, so that savers and stores need no twins."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from sharedgraph.concurrency.pool import STORAGE_THREADS, USER_THREADS

S = TypeVar("S")
T = TypeVar("T")
P = ParamSpec("P")


def awaitable(
    method: Callable[Concatenate[S, P], T], waits: bool = False
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """A method that `waits` for a run stays out of the bounded pool, which that run needs to finish."""

    @wraps(method, updated=())
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        work: Callable[[], T] = partial(getattr(self, method.__name__), *args, **kwargs)
        if waits:
            return await USER_THREADS.call(work)
        return await STORAGE_THREADS.call(work, finish=True) if self.blocking else work()

    call.__name__ = "a" + method.__name__
    call.__doc__ = f"`{method.__name__}`, without blocking the event loop."
    return call
