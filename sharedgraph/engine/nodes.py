"""Runs one node's task: calls the node or takes its cached result, and then asks its routers."""

from collections.abc import Mapping
from typing import Any

from sharedgraph.concurrency.host import Host
from sharedgraph.control import Send
from sharedgraph.engine import caching
from sharedgraph.engine.attempts import perform
from sharedgraph.engine.context import NodeContext
from sharedgraph.engine.metadata import task_tags
from sharedgraph.engine.run import Run
from sharedgraph.engine.shared import load_lazily
from sharedgraph.engine.signals import HandedUp
from sharedgraph.engine.subtasks import call_with_subtasks
from sharedgraph.engine.task import NO_RESULT, Task
from sharedgraph.engine.updates import UpdateReader
from sharedgraph.errors import UnknownNodeError
from sharedgraph.messages import BaseMessage
from sharedgraph.program.model import Packet, Router
from sharedgraph.state.entries import Entries, changes_for
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.merge import Rejected
from sharedgraph.storage.cache import CacheKey


def perform_node(run: Run, task: Task, host: Host) -> Any:
    """The coroutine that performs a task. One that has its result already only has its routers to ask."""
    attempt = _call_node if task.result is NO_RESULT else _route_result
    return perform(NodeContext(run, task, host), attempt, task.node.retry)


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


async def _call_node(context: NodeContext) -> None:
    run = context.run
    task = context.task
    node = task.node
    assert node.action
    streams_messages = "messages" in run.listeners.modes
    if streams_messages:
        _note_given_messages(context)
    output = await call_with_subtasks(context, node.action, run.input_of(task))
    task.set_result(UpdateReader(run, node.label, task).read(output))
    if node.cache and caching.may_reuse(run, task) and (key := _cache_key(run, task)):
        caching.keep_result(run, task, key, node.cache)
    if streams_messages and type(output) is not HandedUp:
        _stream_new_messages(context)
    if node.routers:
        await _route(context)


async def _route_result(context: NodeContext) -> None:
    task = context.task
    if task.node.action and "messages" in context.run.listeners.modes:
        _note_given_messages(context)
        _stream_new_messages(context)
    if task.node.routers:
        await _route(context)


def _given_values(task: Task) -> Mapping[str, Any]:
    given = task.packet[1] if task.packet else task.position.state.values
    return given if isinstance(given, Mapping) else {"": given}


def _note_given_messages(context: NodeContext) -> None:
    given = caching.messages_in(_given_values(context.task).values())
    context.run.family.streamed.update([message.id for message in given])


def _stream_new_messages(context: NodeContext) -> None:
    """As in JS, the `messages` stream also has the messages that a node made without a model."""
    task = context.task
    shown = [value for name, value in task.result.shown if name not in context.run.shared.entries]
    for (name, value, _), returned in zip(task.result.writes, shown, strict=True):
        messages = _returned_as_messages(value, returned)
        # A message without an id is old if it is part of the list that the node was given and hands back.
        before = caching.messages_in([_given_values(task).get(name)]) if _lack_ids(messages) else []
        if messages[: len(before)] == before:
            messages = messages[len(before) :]
        for message in messages:
            if message.type != "remove" and not _was_streamed(context, message):
                metadata = {"tags": task_tags(context.run, task), "name": task.node.name, **context.metadata}
                context.emit_message(copy_value(message), metadata)


def _returned_as_messages(written: Any, returned: Any) -> list[BaseMessage]:
    """The messages of one write. As in JS, one that the node gave as a dict, a pair or text is left out."""
    messages = caching.messages_in([written])
    forms = returned if isinstance(returned, list) else [returned]
    if len(forms) != len(messages):
        return messages
    return [
        each for each, form in zip(messages, forms, strict=True) if not isinstance(form, (dict, tuple, str))
    ]


def _lack_ids(messages: list[BaseMessage]) -> bool:
    return not all(message.id for message in messages)


def _was_streamed(context: NodeContext, message: BaseMessage) -> bool:
    if message.id:
        return context.has_streamed(message.id)
    progress = context.task.progress
    return bool(progress and progress.calls and context.run.listeners.for_subgraph().want("messages"))


async def _route(context: NodeContext) -> None:
    run = context.run
    task = context.task
    result = task.result
    state = run.state_after(result, alone=len(run.tasks) <= 1)
    entries = await _entries_after(context) if run.shared.entries else None
    reader = UpdateReader(run, result.label, task, result)
    goto: list[str] = []
    sends: list[Packet] = []
    for router in task.node.routers:
        view = run.shared.view(router.schema, state.values, task, entries)
        chosen = await context.call(router.action, view, is_router=True)
        targets = chosen if isinstance(chosen, (list, tuple)) else [chosen]
        if router.paths is not None:
            targets = [_follow(router, target, result.label) for target in targets]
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
        raise rejected.error from rejected.error.__cause__


def _follow(router: Router, chosen: Any, writer: str) -> Any:
    assert router.paths is not None
    if isinstance(chosen, Send):
        return chosen
    try:
        return router.paths[chosen]
    except (KeyError, TypeError):
        raise UnknownNodeError(
            f"The router of {writer} returned {chosen!r}, but its paths are {list(router.paths)}."
        ) from None
