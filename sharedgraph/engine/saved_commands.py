"""Keeps copies of shared entries out of the commands that a sub-task returns and its row saves."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sharedgraph.control import Command, Send, targets_of
from sharedgraph.engine.run import Run
from sharedgraph.engine.signals import HandedUp
from sharedgraph.engine.task import Task
from sharedgraph.engine.updates import extent_of, update_pairs
from sharedgraph.state.handouts import Pending


def map_commands(run: Run, value: Any, change: Callable[[Run, Command[Any]], Command[Any]]) -> Any:
    """Change the commands in a value that are for a graph with shared entries or untracked keys."""
    if type(value) in (list, HandedUp):
        return [map_commands(run, each, change) for each in value]
    if not isinstance(value, Command):
        return value
    target = run.parent if value.graph is not None and run.parent else run
    return change(target, value) if target.shared.has_entries or target.call.program.untracked else value


def for_saving(subtask: Task, run: Run, command: Command[Any]) -> Command[Any]:
    """A saved copy of a shared entry would pass for a write, and for one of whoever resumes."""
    shared = run.shared
    label = subtask.node.label
    pairs = update_pairs(command.update, shared.keys, label, in_command=True)
    update = dict(pairs)
    saved = []
    for name, value in pairs:
        if name in run.call.program.untracked:
            continue
        if entries := shared.entries.get(name):
            written = shared.handouts.edits(value, entries, label, extent_of(update, subtask, entries))
            value = Pending(
                entries.namespace, {entry: value[entry] for entry in written}, shared.tokens.get(name, "")
            )
        elif lent := shared.lent.get(name):
            value = shared.handouts.strip(value, lent, label, extent_of(update, subtask, lent))
        saved.append((name, value))
    return replace(
        _map_sends(command, lambda arg: run.call.program.tracked(shared.capture(arg, {}))), update=saved
    )


def as_restored(run: Run, command: Command[Any], receipt: str | None) -> Command[Any]:
    for _, value in command.update:
        if type(value) is Pending:
            value.receipt = receipt
    update = dict(command.update)
    command = _map_sends(command, run.shared.expose_argument)
    return replace(command, update=update) if len(update) == len(command.update) else command


def _map_sends(command: Command[Any], change: Callable[[Any], Any]) -> Command[Any]:
    targets = targets_of(command)
    goto = [
        replace(each, arg=change(each.arg)) if isinstance(each, Send) else each for each in targets if each
    ]
    return replace(command, goto=goto)
