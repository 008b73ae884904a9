"""Gives up on users' code once its node's timeout, or its step's, has passed.

The code runs apart from its task, which only waits for it. Async code is then cancelled. Sync code is left
to end on its thread, and `clock.py` keeps it from having any effect on the run.
"""

from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import Any, Literal

from sharedgraph.concurrency.host import run_sync
from sharedgraph.concurrency.pool import USER_THREADS
from sharedgraph.control import TimeoutPolicy
from sharedgraph.engine.clock import CLOCK, Clock
from sharedgraph.engine.context import NodeContext
from sharedgraph.errors import NodeTimeoutError, StepTimeoutError

_CLEANUP_SECONDS = 1  # How long cancelled code gets to run its `finally` blocks and save its subgraphs.

_Limit = tuple[float, Literal["run", "idle", "step"], float]  # When it passes, its kind, and its seconds.


async def within_timeouts(
    context: NodeContext, policy: TimeoutPolicy | None, call: Callable[[], Awaitable[Any]]
) -> Any:
    """The result of `call()`, or `NodeTimeoutError` or `StepTimeoutError`."""
    host = context.host
    wakeup = host.wakeup()
    clock = Clock(policy is not None and policy.refresh_on == "auto", CLOCK.get())
    began = clock.last_progress
    ended: list[tuple[float, Any, BaseException | None]] = []

    async def work() -> None:
        CLOCK.set(clock)
        try:
            value = await call()
            ended.append((monotonic(), value, None))
        except BaseException as error:
            ended.append((monotonic(), None, error))
        wakeup.set()

    worker = None
    if host.is_async and host.loop:
        worker = host.loop.create_task(work())
    else:
        USER_THREADS.start(partial(copy_context().run, run_sync, work()))
    try:
        while True:
            deadline, kind, seconds = min(_limits(context, policy, began, clock))
            # Code that blocked the event loop may have ended, but too late.
            now = ended[0][0] if ended else monotonic()
            if now >= deadline:
                name = context.task.node.name
                if kind == "step":
                    raise StepTimeoutError(
                        f'Node "{name}" had not ended by the step_timeout of {seconds:g} s.'
                    )
                raise NodeTimeoutError(name, kind, seconds, now - began)
            if ended:
                break
            await wakeup.wait(deadline - now)
    except BaseException:
        try:
            if worker and worker.cancel():
                import asyncio

                await asyncio.wait([worker], timeout=_CLEANUP_SECONDS)
        finally:
            clock.expire()
        raise
    _, value, error = ended.pop()
    if error:
        raise error
    return value


def _limits(context: NodeContext, policy: TimeoutPolicy | None, began: float, clock: Clock) -> list[_Limit]:
    limits: list[_Limit] = []
    if seconds := context.program.step_timeout:
        limits.append((context.run.step_deadline() or began + seconds, "step", seconds))
    if policy and (seconds := policy.seconds("run")):
        limits.append((began + seconds, "run", seconds))
    if policy and (seconds := policy.seconds("idle")):
        limits.append((clock.last_progress + seconds, "idle", seconds))
    return limits
