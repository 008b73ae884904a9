"""Starts the tasks of the functional API: sub-tasks that have a name, arguments and a future.

A saved result is only for a task with the same name and equal arguments, wherever that comes in the order.
A task that has not finished is also known by its place, so that it gets its answers even if an argument
is a timestamp.

For example, an entrypoint calls `charge(5)` and then pauses. If on the resume it calls `charge(5)`, it gets
the saved receipt. If it calls `charge(7)`, that runs.
"""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from sharedgraph.concurrency.host import Host
from sharedgraph.concurrency.stream import Stopped
from sharedgraph.engine import chunks
from sharedgraph.engine.context import NodeContext
from sharedgraph.engine.labels import CallName
from sharedgraph.engine.rounds import CalledTask, Subtask, SubtaskSpec, rounds_of
from sharedgraph.engine.run import Run
from sharedgraph.engine.subtasks import perform_subtask
from sharedgraph.engine.task import raise_outcome
from sharedgraph.errors import ConfigError
from sharedgraph.program.model import Node
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.view import fork

if TYPE_CHECKING:
    from sharedgraph.concurrency.futures import TaskFuture, Workers

_LEVELS_PER_STACK = 20


def start_task(
    context: NodeContext, node: Node, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> "TaskFuture[Any]":
    """Start a task, and return at once. The action of `node` gets the pair of `args` and `kwargs`."""
    assert node.action
    arguments = list(map(fork, args)), kwargs and {name: fork(each) for name, each in kwargs.items()}
    may_run_again = context.run.committer or any(each.may_be_retried for each in context.task.lineage())
    name = CallName(*arguments) if may_run_again else ""
    return start_subtask(context, SubtaskSpec(node.name, name, None, node.action, arguments, node))


def start_subtask(context: NodeContext, spec: SubtaskSpec) -> "TaskFuture[Any]":
    """Start one sub-task, and return at once. Unless its spec has a node, streams do not show it."""
    run = context.run
    caller = context.task
    if caller.status == "done":
        raise ConfigError(f'Task "{spec.kind}" was called after {caller.node.label} had returned.')
    if not caller.running or caller.abandoned:
        raise Stopped
    rounds = rounds_of(caller)
    task = rounds.claim_one(run, caller, spec)
    workers = rounds.workers or rounds.need_workers(partial(_make_workers, context))
    if run.listeners.modes and isinstance(task, CalledTask):
        if task.status == "done":
            chunks.called_task_update(run, task.node.name, task.value, cached=True)
        else:
            chunks.called_task_started(run, task, task.arguments)
    work = None if task.status == "done" else partial(_work, run, task)
    return workers.start(task.node.label, work, lambda: copy_value(task.value), task.awaitable)


def _make_workers(context: NodeContext) -> "Workers":
    from sharedgraph.concurrency.futures import Workers  # `concurrent.futures` is slow to import.

    depth = sum(1 for _ in context.task.lineage())
    limit = context.call_config.get("max_concurrency")
    return Workers(context.host.loop, limit, caller_works=depth % _LEVELS_PER_STACK != 0)


async def _work(run: Run, task: Subtask, host: Host) -> None:
    await perform_subtask(run, task, host)
    if task.parent and task.parent.abandoned:
        raise Stopped
    if task.status == "done" and run.committer and run.committer.eager:
        await run.save_tasks(host, [task])
    if run.listeners.modes and isinstance(task, CalledTask):
        if task.status == "done":
            chunks.called_task_update(run, task.node.name, task.value, task.is_cached)
        chunks.task_result(run, task, {})
    if task.status != "done":
        raise_outcome([task])
