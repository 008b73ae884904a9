"""`push_message`: streams a message now, and adds it to the update that its node returns later."""

from collections.abc import Mapping
from typing import Any

from sharedgraph.control import Command, Send
from sharedgraph.engine.context import require_context
from sharedgraph.engine.rounds import pushed_by, rounds_of
from sharedgraph.engine.task import Task
from sharedgraph.errors import InvalidUpdateError
from sharedgraph.messages import BaseMessage, to_message
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.reducers import new_id


def push_message(
    message: Any, *, state_key: str | None = "messages", config: Mapping[str, Any] | None = None
) -> BaseMessage:
    """Send a message to the `messages` stream at once, and write it to `state_key` when the node ends.

    With `state_key=None` it is only streamed. The result is the message, with an id if it had none.
    """
    context = require_context("push_message", config)
    if state_key is not None and state_key not in context.program.keys:
        raise InvalidUpdateError(
            f'push_message cannot write to "{state_key}", which is not a key of the state. '
            "Pass state_key=None to only stream the message."
        )
    pushed: BaseMessage = copy_value(to_message(message))
    pushed.id = pushed.id or new_id()
    context.emit_message(copy_value(pushed))
    if state_key is not None:
        rounds_of(context.task).push(state_key, copy_value(pushed))
    return pushed


def with_pushed(task: Task, output: Any) -> Any:
    """A node's output, after the messages that it and its sub-tasks have pushed."""
    pushed = pushed_by(task)
    if not pushed:
        return output
    has_parts = isinstance(output, (list, tuple)) and any(
        isinstance(each, (Command, Send)) for each in output
    )
    first = Command[Any](update=[(key, [message]) for key, message in pushed])
    return [first, *output] if has_parts else [first, output]
