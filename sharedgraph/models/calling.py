"""Calls users' sync or async code from a body that is written once for both hosts."""

from collections.abc import Callable
from functools import partial
from inspect import iscoroutine, iscoroutinefunction
from typing import Any

from sharedgraph.engine.host import BLOCKING, Host
from sharedgraph.engine.runtime import CURRENT_JOB


async def call_user(host: Host, label: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Return `fn`'s result, keeping it off the event loop unless it is async."""
    if host.is_async and not iscoroutinefunction(fn):
        result = await host.thread(partial(fn, *args, **kwargs))
    else:
        result = fn(*args, **kwargs)
    return await host.wait_for(result, label) if iscoroutine(result) else result


def blocking_host() -> Host:
    """The host of a sync call. On a worker thread of an async run it can still reach that run's loop."""
    job = CURRENT_JOB.get()
    if job is None or job.host.loop is None:
        return BLOCKING
    from asyncio import _get_running_loop

    return BLOCKING if _get_running_loop() else Host(job.host.loop)
