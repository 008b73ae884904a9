"""Hands finished work up to the parent graph, beside a `Command.PARENT`.

The graph that hands off ends at once, so the results of the tools that ran beside the handoff would
otherwise be lost. Their shared writes are not handed up: `store_writes.py` commits those.
"""

from collections.abc import Collection, Iterable
from typing import Any

from sharedgraph.control import Command
from sharedgraph.engine.caching import messages_in
from sharedgraph.engine.result import TaskResult
from sharedgraph.engine.run import Run
from sharedgraph.engine.signals import Handoff
from sharedgraph.messages import BaseMessage, ToolMessage


def sent_beside_handoff(run: Run) -> list[TaskResult]:
    """The results of tool calls that were sent one by one to the node that hands off."""
    nodes = [task.node for task in run.tasks if task.sent and isinstance(task.exception, Handoff)]
    return [task.result for task in run.tasks if task.sent and task.status == "done" and task.node in nodes]


def hand_up(run: Run, results: Iterable[TaskResult], taken: Collection[str]) -> list[Command[Any]]:
    """A command with these results, if the parent has a key for any. The handoff writes the `taken` keys."""
    assert run.parent
    keys = run.parent.call.program.keys
    update = []
    written = set(taken)
    for name, value, _ in [write for result in results for write in result.writes]:
        key = keys.get(name)
        if key is None or (name in written and not (key.reducer or key.shared)):
            continue
        if key.holds_messages and name not in written and type(value) is list:
            value = [*_replies_that_parent_lacks(run, name, value), *value]
        written.add(name)
        update.append((name, run.shared.expose({name: value})[name]))
    return [Command(update=update)] if update else []


def _replies_that_parent_lacks(run: Run, name: str, messages: list[Any]) -> list[BaseMessage]:
    """A provider refuses a tool's result without its call."""
    assert run.parent
    call_ids = {each.tool_call_id for each in messages if isinstance(each, ToolMessage)}
    known = {each.id for each in messages_in([run.parent.position.state.values.get(name)])}
    for message in reversed(messages_in([run.position.state.values.get(name)])):
        if any(call["id"] in call_ids for call in getattr(message, "tool_calls", ())):
            return [] if message.id in known else [message]
    return []
