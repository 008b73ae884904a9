"""Reads a thread from the rows that a JS saver wrote: which tasks were due, and what each of them wrote.

JS saves no tasks. It derives them from versioned channels, and files their writes under a hash of how
they came to be due. This file does the same. A thread may hold the rows of several releases, so each
difference between releases is told from the checkpoint at hand.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from sharedgraph.control import START
from sharedgraph.porting.importer import early_releases
from sharedgraph.porting.importer.called_tasks import Caller, add_called_tasks
from sharedgraph.porting.importer.delta_channels import DeltaChannels
from sharedgraph.porting.importer.records import JsCheckpoint, JsValue, JsWrite, ThreadError
from sharedgraph.porting.importer.steps import BRANCH, JOIN, SENDS, JsTask, JsThread, Step
from sharedgraph.porting.importer.task_functions import js_spellings
from sharedgraph.porting.importer.task_ids import PULL, PUSH, js_ns, node_task_ids, send_task_ids
from sharedgraph.porting.js_values import UNDEFINED
from sharedgraph.program.entrypoints import PREVIOUS
from sharedgraph.program.model import Program
from sharedgraph.storage.addresses import gate_name
from sharedgraph.storage.deltas import Ref

_COMMAND = "00000000-0000-0000-0000-000000000000"
_NOT_NODES = ("__interrupt__", "__input__", "__snapshot_bumps__")


def read_checkpoints(
    thread: JsThread,
    checkpoints: Sequence[JsCheckpoint],
    values: Iterable[JsValue],
    writes: Iterable[JsWrite],
) -> None:
    """Fill in `thread`. The checkpoints and their values come oldest first."""
    if not thread.root.is_entrypoint and any(
        PREVIOUS in each.versions for each in checkpoints if not each.ns
    ):
        raise ThreadError("It is the thread of an entrypoint(), and the port is a StateGraph.")
    thread.add_steps(early_releases.with_namespaces(checkpoints))
    early_releases.learn_names(thread)
    deltas = DeltaChannels(thread)
    for holders, channel, value in values:
        if value != UNDEFINED:
            steps = [thread.steps[each.id] for each in holders]
            _add_channel(thread, steps, channel, deltas.unwrap(steps[0].space, channel, value))
    for write in writes:
        # With `durability: "exit"`, or after a crash, a write may lack its checkpoint.
        if step := thread.steps.get(write.checkpoint):
            thread.add_write(step, early_releases.modern_write(thread, step, write))
    deltas.rebuild()
    for step in thread.steps.values():
        step.command = step.writes.pop(_COMMAND, None)
        if step.space.is_entrypoint:
            _add_entrypoint_task(thread, step)
        else:
            _add_tasks(thread, step)
    thread.attach_subgraphs()


def _add_channel(thread: JsThread, steps: list[Step], channel: str, value: Any) -> None:
    program = steps[0].space.program
    if channel == SENDS:
        # From 0.4 to 1.4 this is a pair, of the Sends seen so far and those that are due.
        packets = value[1] if value and type(value[0]) is list else value
        value = [thread.channels.send(program, packet) for packet in packets]
    elif channel == START and steps[0].space.is_entrypoint:
        thread.add_value(steps, channel, value)
    elif not (
        channel.startswith((START, BRANCH, JOIN)) or early_releases.is_edge(thread, steps[0], channel, value)
    ):
        thread.add_value(steps, channel, value)
        return
    for step in steps:
        step.control[channel] = value


def _input(thread: JsThread, program: Program | None, given: Any) -> list[tuple[str, Ref]]:
    """JS drops the keys of an input that its graph lacks."""
    if program is None or type(given) is not dict:
        return []
    pairs = [(thread.channels.key(program, name), value) for name, value in given.items()]
    return [
        (key.name, thread.channels.update(key, value))
        for key, value in pairs
        if key.name in program.input.keys and not key.shared and value != UNDEFINED
    ]


def _add_tasks(thread: JsThread, step: Step) -> None:
    channels = thread.channels
    program = step.space.program
    step.last = [channels.node(program, name) for name in _last_nodes(step.js)]
    step.sends += step.control.get(SENDS, ())
    if step.js.format < 4 and step.parent and step.js.metadata["source"] != "input":
        # Before 0.4, Sends stay with the writes of the step that made them.
        senders = [*[task.writes for task in step.parent.tasks], *step.parent.writes.values()]
        step.sends += [send for writes in senders for send in writes.sends]
    triggers = _triggers(thread, step)
    if step.command:
        step.sends += step.command.sends
        for node in step.command.goto:
            step.nodes.append(node)
            name = channels.js_names[program, node]
            triggers.setdefault(name, []).append(BRANCH + name)
    places = range(len(step.sends), len(step.sends) + len(triggers))
    paths: list[tuple[JsTask, str, list[Any]]] = []
    for name, fired in sorted(triggers.items()):
        node = channels.node(program, name)
        task = thread.add_task(step, node, node_task_ids(step, name, fired, places))
        if node == START and not task.writes.finished:
            task.writes.update = _input(thread, program, step.control[START])
        if early_releases.is_earliest(step.js):
            thread.tasks[early_releases.caller_id(step.js, name)] = task
        paths.append((task, name, [PULL, name]))
    for place, (node, _) in enumerate(step.sends):
        name = channels.js_names[program, node]
        task = thread.add_task(step, node, send_task_ids(step, name, place), place)
        paths += [(task, name, [PUSH, place]), (task, name, [PUSH, place, False])]  # It varies by release.
    if step.writes and not step.completed:
        for task, name, path in paths:
            add_called_tasks(thread, Caller(task, js_ns(step.js.ns, f"{name}:{task.js_id}"), path))


def _add_entrypoint_task(thread: JsThread, step: Step) -> None:
    """An entrypoint is one node, which its input makes due. JS saves its name only once it has returned."""
    assert step.space.program
    js = step.js
    node = step.space.program.name
    seen = {name: seen[START] for name, seen in js.seen.items() if START in seen and name not in _NOT_NODES}
    step.last = [node] if seen else []
    if START not in step.control or float(js.versions[START]) <= max(map(float, seen.values()), default=0):
        return
    step.nodes.append(node)
    names = [*seen, *js_spellings(node, thread.channels.renames)]
    ids = {id: name for name in names for id in node_task_ids(step, name, [START], range(1))}
    task = thread.add_task(step, node, ids)
    if not step.completed:
        for id, name in ids.items():
            add_called_tasks(thread, Caller(task, js_ns(js.ns, f"{name}:{id}"), [PULL, name]))


def _triggers(thread: JsThread, step: Step) -> dict[str, list[str]]:
    """Fill in the step's nodes and gates, and return the channels that fire each JS node."""
    js = step.js
    fired: dict[str, list[str]] = {}
    for channel, value in list(step.control.items()):
        if channel == SENDS:
            continue
        if channel == START or channel.startswith((BRANCH, JOIN)):
            targets = [channel.rpartition(":")[2]]
        else:
            targets = early_releases.targets(thread, step, channel)
        for name in targets:
            is_new = float(js.versions.get(channel, 0)) > float(js.seen.get(name, {}).get(channel, 0))
            if is_new and _arrive(thread, step, name, channel, value):
                fired.setdefault(name, []).append(channel)
    return fired


def _arrive(thread: JsThread, step: Step, name: str, channel: str, value: Any) -> bool:
    """Note a channel that the node has not seen, and say whether that makes the node due."""
    program = step.space.program
    node = thread.channels.node(program, name)
    released = True
    is_deferred = channel != START and type(value) is list and len(value) == 2 and type(value[1]) is bool
    if is_deferred:
        value, released = value
    sources: list[str] = []
    arrived: list[str] = []
    if channel.startswith(JOIN):
        if not value:
            return False
        sources = [thread.channels.node(program, each) for each in channel.split(":")[1].split("+")]
        arrived = sorted(thread.channels.node(program, each) for each in value)
    elif not is_deferred:
        step.nodes.append(node)
        return True
    is_ready = released and set(sources) <= set(arrived)
    step.gates[_gate(program, sources, node)] = tuple(arrived), is_ready
    return is_ready


def _gate(program: Program | None, sources: list[str], target: str) -> str:
    """The port may list the sources of a join in another order."""
    gates = program.gates.items() if program else ()
    same = (name for name, gate in gates if gate.target == target and gate.sources == set(sources))
    return next(same, gate_name(sources, target))


def _last_nodes(js: JsCheckpoint) -> list[str]:
    """The nodes that ran most recently, judged as JS's `updateState` does."""
    latest = {
        name: max(map(float, seen.values()))
        for name, seen in js.seen.items()
        if seen and name not in _NOT_NODES
    }
    newest = max(latest.values(), default=0)
    return [name for name, version in latest.items() if version == newest]
