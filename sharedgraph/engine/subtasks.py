"""Runs the sub-tasks of a node, such as its tool calls. Each can pause, fail and be resumed by itself.

- A sub-task that has finished does not run again when its node does, after a retry, a pause or a crash.
  `rounds.py` and `labels.py` say how it finds its saved row.
- A node does not end before its sub-tasks have. If one of them has paused, so does the node.

For example, a reply calls `search` and `pay`. `search` finishes, and `pay` raises an interrupt, so both
rows are saved and the node pauses. On the resume the node starts both again: `search` takes its saved
result, and only `pay` runs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sharedgraph.codec import decode, encode
from sharedgraph.concurrency.host import Host
from sharedgraph.concurrency.parallel import WorkGroup, perform_alone
from sharedgraph.concurrency.stream import Stopped
from sharedgraph.engine import caching
from sharedgraph.engine.attempts import perform
from sharedgraph.engine.clock import has_timed_out
from sharedgraph.engine.context import NodeContext
from sharedgraph.engine.message_stream import stream_returned_messages
from sharedgraph.engine.rounds import CalledTask, Subtask, SubtaskSpec, pushed_by, rounds_of
from sharedgraph.engine.run import Run
from sharedgraph.engine.saved_commands import for_saving, map_commands
from sharedgraph.engine.signals import Paused
from sharedgraph.engine.task import RUNNING_SUBTASK, as_pause, raise_outcome
from sharedgraph.engine.timeouts import within_timeouts
from sharedgraph.errors import LeaseLostError
from sharedgraph.program.callables import Action
from sharedgraph.state.isolation import copy_value
from sharedgraph.storage.cache import Cached
from sharedgraph.storage.deltas import read
from sharedgraph.storage.rows import TaskRow


async def gather(context: NodeContext, specs: Sequence[SubtaskSpec]) -> list[Any]:
    """Run sub-tasks side by side, and return their values in order."""
    run = context.run
    host = context.host
    subtasks = rounds_of(context.task).claim(run, context.task, specs)
    todo = [each for each in subtasks if each.status != "done"]
    if len(todo) == 1:
        progress = context.task.need_progress()
        todo[0].offer(progress.early_answer, progress.answers.has_early)
    eager = bool(run.committer and run.committer.eager)

    async def save(finished: list[Subtask], more: bool) -> None:
        if more and eager:
            await _save(context, finished)

    try:
        if len(todo) == 1:
            await perform_alone(partial(perform_subtask, run), todo[0], host)
        elif todo:
            limit = run.call.config.get("max_concurrency")
            group = WorkGroup(partial(perform_subtask, run), todo, host, limit, host.wakeup())
            await group.run(save, caller_works=not (eager or host.is_async))
        raise_outcome(todo)
    except BaseException:
        await _save_all(context)
        raise
    return [each.value for each in subtasks]


async def _save_all(context: NodeContext) -> None:
    if context.run.committer and not context.task.abandoned:
        await _save(context, context.task.need_progress().rounds.all())


async def _save(context: NodeContext, subtasks: Sequence[Subtask]) -> None:
    """Those that their node has left in the background go on, even once the run has ended."""
    task = context.task
    try:
        if not task.detached:
            await context.run.save_tasks(context.host, subtasks)
    except LeaseLostError:
        if not (task.detached or task.abandoned):
            raise


async def call_with_subtasks(context: NodeContext, action: Action, arg: Any) -> Any:
    """Call a task's function, and then wait for the tasks that it has called and left running."""
    task = context.task
    try:
        value = await context.call(action, arg)
    except BaseException as error:
        rounds = task.progress.rounds if task.progress else None
        if rounds and rounds.workers:
            await _settle(context, error)
        elif rounds and (as_pause(error) or isinstance(error, Exception)) and not has_timed_out():
            await _save_all(context)  # `gather` has left what finished to the task's own row.
        raise
    if task.progress and task.progress.rounds and (workers := task.progress.rounds.workers):
        await _settle(context, None)
        if id(value) in map(id, workers.futures):
            return value.result()  # As in JS, where an async function awaits what it returns.
    return value


async def _settle(context: NodeContext, error: BaseException | None) -> None:
    """Wait for a task's called tasks. Raise their pauses, or a failure that the task has not seen.

    `error` is what the task has raised itself, which comes first unless it is a pause.
    """
    if has_timed_out():
        raise Stopped  # The called tasks may by now be those of the next attempt.
    rounds = rounds_of(context.task)
    workers = rounds.workers
    called = rounds.called
    assert workers
    pause = as_pause(error) if error else None
    is_stopped = not (error is None or pause or isinstance(error, Exception))
    try:
        unread = [] if is_stopped else await workers.join(context.host)
    except BaseException:
        is_stopped = True
        raise
    finally:
        if is_stopped:
            for each in called:
                if each.status != "done":
                    each.cancel()
            workers.cancel()
    if is_stopped:
        return
    raised = [future.exception() for future in unread if not future.cancelled()]
    failure = next((each for each in raised if isinstance(each, Exception)), None)
    pauses = [each for each in (pause, *[task.pause for task in called]) if each]
    if error or failure or pauses:
        await _save_all(context)
    if error and not pause:
        return
    if failure:
        raise failure from failure.__cause__
    if pauses:
        known = {each.interrupt.id: each for paused in pauses for each in paused.open}
        raise Paused(list(known.values()), pause.own if pause else None) from None


async def perform_subtask(run: Run, subtask: Subtask, host: Host) -> None:
    subtask.rewind()
    RUNNING_SUBTASK.set(subtask)
    node = subtask.spec.node
    if node:
        await perform(NodeContext(run, subtask, host), _attempt_called, node.retry)
    else:
        await perform(NodeContext(run, subtask, host), _attempt, ())


async def _attempt(context: NodeContext) -> None:
    subtask = context.task
    assert isinstance(subtask, Subtask)
    value = await call_with_subtasks(context, subtask.spec.action, subtask.spec.arg)
    savable = None
    if context.run.committer:
        savable = copy_value(map_commands(context.run, value, partial(for_saving, subtask)))
    subtask.set_value(value, savable, pushed_by(subtask))


async def _attempt_called(context: NodeContext) -> None:
    run = context.run
    task = context.task
    assert isinstance(task, CalledTask)
    node = task.node
    spec = task.spec
    cache = run.call.cache
    key = None
    if cache and node.cache:
        key = caching.cache_key(run, node.cache, node.name, spec.action.source, spec.arg)
    cached = cache.get(key) if cache and key else None
    streams_messages = "messages" in run.listeners.modes
    given = task.arguments() if streams_messages else []
    if cached:
        value = decode(read(cached.row.update[0][1]))
        task.mark_cached()
    else:
        # An attempt may edit its arguments, and the next one must not see that.
        arguments = copy_value(spec.arg) if node.retry else spec.arg
        call = partial(call_with_subtasks, context, spec.action, arguments)
        value = copy_value(await (within_timeouts(context, node.timeout, call) if node.timeout else call()))
    pushed = pushed_by(task)
    if cache and key and node.cache and not (cached or pushed) and caching.may_reuse(run, task):
        data = encode(value, f"the result of {node.label}")
        cache.put(key, Cached(TaskRow("", 0, "", "done", (("", data),))), node.cache.ttl)
    if streams_messages:
        stream_returned_messages(context, value, given)
    task.set_value(value, map_commands(run, value, partial(for_saving, task)), pushed)
    if run.committer:
        task.encode_now()
