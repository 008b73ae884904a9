"""Sends to the `messages` stream the messages that a task made without a model, as JS does."""

from collections.abc import Mapping, Sequence
from typing import Any

from sharedgraph.engine.caching import messages_in
from sharedgraph.engine.context import NodeContext
from sharedgraph.engine.metadata import task_tags
from sharedgraph.engine.task import Task
from sharedgraph.messages import BaseMessage
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.message_list import peek_messages
from sharedgraph.state.reducers import new_id


def note_given_messages(context: NodeContext) -> None:
    """A message that a node was given is not new, even if the node hands it back."""
    for value in _given_values(context.task).values():
        context.run.family.streamed.add_all(value)


def stream_written_messages(context: NodeContext) -> None:
    """Send the new messages in a node's update."""
    task = context.task
    shown = [value for name, value in task.result.shown if name not in context.run.shared.entries]
    for (name, value, _), returned in zip(task.result.writes, shown, strict=True):
        messages = _returned_as_messages(context.run.family.streamed.without_old_start(value), returned)
        # A message without an id is old if it is part of the list that the node was given and hands back.
        before = messages_in([peek_messages(_given_values(task).get(name))]) if _lack_ids(messages) else []
        if messages[: len(before)] == before:
            messages = messages[len(before) :]
        for message in messages:
            if not _was_streamed(context, message):
                _send(context, message)


def stream_returned_messages(context: NodeContext, value: Any, given: Sequence[Any]) -> None:
    """Send the new messages that an entrypoint or its task has returned. Each gets an id if it has none."""
    old = [message for each in given for message in _messages_within(each)]
    old_ids = {message.id for message in old}
    for message in _messages_within(value):
        if message.id is None and message not in old:
            message.id = new_id()
        if message.id and message.id not in old_ids and not context.has_streamed(message.id):
            _send(context, message)


def _send(context: NodeContext, message: BaseMessage) -> None:
    if message.type != "remove":
        task = context.task
        metadata = {"tags": task_tags(context.run, task), "name": task.node.name, **context.metadata}
        context.emit_message(copy_value(message), metadata)


def _messages_within(value: Any) -> list[BaseMessage]:
    return messages_in(value.values() if isinstance(value, dict) else [value])


def _given_values(task: Task) -> Mapping[str, Any]:
    given = task.packet[1] if task.packet else task.position.state.values
    return given if isinstance(given, Mapping) else {"": given}


def _returned_as_messages(written: Any, returned: Any) -> list[BaseMessage]:
    """The messages of one write. As in JS, one that the node gave as a dict, a pair or text is left out."""
    messages = messages_in([written])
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
