"""Performs a node's task or a sub-task: tries it as often as its retry policy allows, and records the end."""

from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Any

from sharedgraph.concurrency.pool import WAITING_LOOP
from sharedgraph.concurrency.stream import Stopped
from sharedgraph.control import RetryPolicy
from sharedgraph.engine.clock import has_timed_out, note_progress
from sharedgraph.engine.context import CURRENT, NodeContext, without_secrets
from sharedgraph.engine.instruments import PROCESS_INSTRUMENTS, FunctionCall, around, instruments_of
from sharedgraph.engine.trail import add_note, debug_log
from sharedgraph.engine.views import TaskView
from sharedgraph.errors import ResumeError
from sharedgraph.program.callables import Action

Attempt = Callable[[NodeContext], Awaitable[None]]


class _WatchedContext(NodeContext):
    """The context of a task that has instruments. One that has none need not look for them at each call."""

    __slots__ = ()

    async def call(self, action: Action, arg: Any, is_router: bool = False) -> Any:
        call = FunctionCall(TaskView(self.run, self.task), arg, is_router)
        with around(instruments_of(self.call_config), lambda each: each.function(call)):
            call.result = await super().call(action, arg, is_router)
        return call.result


async def perform(context: NodeContext, attempt: Attempt, retry: Sequence[RetryPolicy]) -> None:
    """Make the attempts, in a `contextvars` context of their own. This never raises."""
    CURRENT.set(context)
    if context.host.loop and not context.host.is_async:
        WAITING_LOOP.set(context.host.loop)
    task = context.task
    task.begin()
    if task.parent:
        note_progress()
    try:
        if PROCESS_INSTRUMENTS or "instruments" in context.run.call.config:
            await _watched(_WatchedContext(context.run, task, context.host), attempt, retry)
        elif retry:
            await _with_retries(context, attempt, retry)
        else:
            await attempt(context)
    except BaseException as error:
        if has_timed_out():
            return  # The next attempt of its node may be running this very sub-task.
        if isinstance(error, Exception):
            if not task.is_subtask:
                _leave_trail(context, error)
            without_secrets(error)
        task.end_with(error, context.run.family.resume)
    else:
        task.finish()


async def _watched(context: _WatchedContext, attempt: Attempt, retry: Sequence[RetryPolicy]) -> None:
    CURRENT.set(context)
    view = TaskView(context.run, context.task)
    with around(instruments_of(context.call_config), lambda each: each.task(view)):
        await _with_retries(context, attempt, retry)


def _leave_trail(context: NodeContext, error: Exception) -> None:
    label = context.task.node.label
    step = context.run.step_name
    add_note(error, label, step)
    if log := debug_log():
        log.debug("%s: %s raised %s", step, label, type(error).__name__)


async def _with_retries(context: NodeContext, attempt: Attempt, retry: Sequence[RetryPolicy]) -> None:
    failures = 0
    while True:
        context.count_attempt()
        try:
            return await attempt(context)
        except Exception as error:
            failures += 1
            policy = next((policy for policy in retry if policy.covers(error)), None)
            if policy is None or failures >= policy.max_attempts:
                raise
            delay = policy.delay(failures)
            deadline = context.run.step_deadline()
            if isinstance(error, ResumeError) or (deadline and monotonic() + delay >= deadline):
                raise
            if log := debug_log():
                place = context.run.step_name, context.task.node.label
                log.debug(
                    "%s: %s raised %s; attempt %d in %.2f s",
                    *place,
                    type(error).__name__,
                    failures + 1,
                    delay,
                )
        await context.host.sleep(delay)
        if context.task.abandoned:
            raise Stopped
        context.task.rewind()
