"""Runs one node's task: calls the node or takes its cached result, and then asks its routers."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from sharedgraph.concurrency.host import Host
from sharedgraph.control import NodeError, Send
from sharedgraph.engine import caching, chunks
from sharedgraph.engine.attempts import Attempt, perform
from sharedgraph.engine.context import NodeContext
from sharedgraph.engine.message_stream import (
    note_given_messages,
    stream_returned_messages,
    stream_written_messages,
)
from sharedgraph.engine.pushing import with_pushed
from sharedgraph.engine.run import Run
from sharedgraph.engine.shared import load_lazily
from sharedgraph.engine.signals import HandedUp
from sharedgraph.engine.subtasks import call_with_subtasks
from sharedgraph.engine.task import NO_RESULT, Task
from sharedgraph.engine.timeouts import within_timeouts
from sharedgraph.engine.updates import UpdateReader
from sharedgraph.errors import (
    AsyncNodeError,
    GraphDrained,
    LeaseLostError,
    ResumeError,
    UnknownNodeError,
    is_time_limit,
)
from sharedgraph.program.entrypoints import RESULT, as_update
from sharedgraph.program.model import Packet, Router
from sharedgraph.state.entries import Entries, changes_for
from sharedgraph.state.merge import Rejected
from sharedgraph.storage.cache import CacheKey

_NEVER_HANDLED = (AsyncNodeError, GraphDrained, LeaseLostError, ResumeError)


def perform_node(run: Run, task: Task, host: Host) -> Any:
    """The coroutine that performs a task. One that has its result already only has its routers to ask."""
    attempt = _call_node if task.result is NO_RESULT else _route_result
    if task.node.error_handler or task.node.handles:
        return _perform_or_handle(run, task, host, attempt)
    return perform(NodeContext(run, task, host), attempt, task.node.retry)


async def _perform_or_handle(run: Run, task: Task, host: Host, attempt: Attempt) -> None:
    """As in JS, the handler runs in the same step, and the node does not run again after a pause."""
    error: Any = None
    if not task.node.handles:
        await perform(NodeContext(run, task, host), attempt, task.node.retry)
        error = task.exception
        if not isinstance(error, Exception) or task.abandoned or _is_for_the_caller(error):
            return
        if monotonic() >= (run.step_deadline() or inf):
            return
        if run.listeners.modes:
            chunks.task_ended(run, task)
        task.hand_to_error_handler()
    failure = NodeError(task.node.handles, error or RuntimeError(task.need_progress().notes.handled))
    if run.listeners.modes:
        chunks.handler_started(run, task)
    await perform(NodeContext(run, task, host), partial(_call_node, failure=failure), task.node.retry)


def _is_for_the_caller(error: Exception) -> bool:
    """These say that the run must end, or that its caller is at fault. The node has not failed."""
    return is_time_limit(error) or isinstance(error, _NEVER_HANDLED)


def take_from_cache(run: Run, task: Task) -> bool:
    """Give a task its cached result, and say whether there was one."""
    if task.result is not NO_RESULT or not (key := _cache_key(run, task)):
        return False
    assert run.call.cache
    if cached := run.call.cache.get(key):
        task.set_result(caching.load_result(run, task, cached))
    return cached is not None


def _cache_key(run: Run, task: Task) -> CacheKey | None:
    node = task.node
    if not (node.cache and node.action and run.call.cache):
        return None
    return caching.cache_key(run, node.cache, node.name, node.action.source, run.input_of(task))


async def _call_node(context: NodeContext, failure: NodeError | None = None) -> None:
    run = context.run
    task = context.task
    node = task.node
    assert node.action
    streams_messages = "messages" in run.listeners.modes
    if streams_messages:
        note_given_messages(context)
    action = node.action.given(failure) if failure else node.action
    program = run.call.program
    if node.timeout or program.step_timeout:
        call = partial(call_with_subtasks, context, action, run.input_of(task))
        output = await within_timeouts(context, node.timeout, call)
    else:
        output = await call_with_subtasks(context, action, run.input_of(task))
    if program.is_entrypoint:
        output = _entrypoint_update(context, output, streams_messages)
        streams_messages = False
    elif task.progress and task.progress.rounds:
        output = with_pushed(task, output)
    reader = UpdateReader(run, node.label, task)
    task.set_result(reader.read(output))
    if node.cache and caching.may_reuse(run, task) and (key := _cache_key(run, task)):
        caching.keep_result(run, task, key, node.cache)
    if streams_messages and type(output) is not HandedUp:
        stream_written_messages(context)
    if node.routers:
        await _route(context, reader)


def _entrypoint_update(context: NodeContext, returned: Any, streams_messages: bool) -> dict[str, Any]:
    update = as_update(list(returned) if type(returned) is HandedUp else returned)
    if streams_messages:
        # One copy for both keys, in which a message is the same object, and so gets the same id.
        update = deepcopy(update)
        stream_returned_messages(context, update[RESULT], list(context.task.position.state.values.values()))
    return update


async def _route_result(context: NodeContext) -> None:
    task = context.task
    if task.node.action and "messages" in context.run.listeners.modes:
        note_given_messages(context)
        stream_written_messages(context)
    if task.node.routers:
        await _route(context, UpdateReader(context.run, task.result.label, task, task.result))


async def _route(context: NodeContext, reader: UpdateReader) -> None:
    run = context.run
    task = context.task
    result = task.result
    state = run.state_after(result, alone=len(run.tasks) <= 1)
    entries = await _entries_after(context) if run.shared.entries else None
    goto: list[str] = []
    sends: list[Packet] = []
    for router in task.node.routers:
        view = run.shared.view(router.schema, state.values, task, entries)
        if task.node.timeout or run.call.program.step_timeout:
            chosen = await within_timeouts(
                context, task.node.timeout, partial(context.call, router.action, view)
            )
        else:
            chosen = await context.call(router.action, view, is_router=True)
        targets = chosen if isinstance(chosen, (list, tuple)) else [chosen]
        if router.paths is not None:
            targets = _follow(router, targets, result.label)
        more_goto, more_sends = reader.routes(targets, "router")
        goto += more_goto
        sends += more_sends
    result.add_routes(goto, sends)  # Only now, since a retry asks every router again.


async def _entries_after(context: NodeContext) -> Mapping[str, Entries]:
    """The shared entries with the writes of the task, and of the graphs that it called."""
    run = context.run
    task = context.task
    entries = run.shared.entries
    if task.progress and task.progress.wrote_shared:
        entries = await run.shared.read(run.call, context.host)
    if not task.result.shared:
        return entries
    changes = changes_for(run.call.program.keys, task.result, task.result.shared)
    for each in entries.values():
        reduced = [change.key for change in changes if change.compute and change.namespace == each.namespace]
        await load_lazily(context.host, each, reduced)
    try:
        return {name: each.after(changes, predict=True) for name, each in entries.items()}
    except Rejected as rejected:
        rejected.raise_error()


def _follow(router: Router, chosen: Sequence[Any], writer: str) -> list[Any]:
    assert router.paths is not None
    targets = []
    for each in chosen:
        try:
            targets.append(each if isinstance(each, Send) else router.paths[each])
        except (KeyError, TypeError):
            raise UnknownNodeError(
                f"The router of {writer} returned {each!r}, but its paths are {list(router.paths)}."
            ) from None
    return targets
