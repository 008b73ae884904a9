"""Reads a thread from the rows that a JS saver wrote: which tasks were due, and what each of them wrote.

JS saves no tasks. It derives them from versioned channels, and files their writes under a hash of how
they came to be due. This file does the same. A thread may hold the rows of several releases, so each
difference between releases is told from the checkpoint at hand.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sharedgraph.control import END, START
from sharedgraph.porting.importer import early_releases
from sharedgraph.porting.importer.delta_channels import DeltaChannels
from sharedgraph.porting.importer.ids import uuid5
from sharedgraph.porting.importer.records import JsCheckpoint, JsValue, JsWrite, ThreadError
from sharedgraph.porting.importer.steps import BRANCH, JOIN, SENDS, JsThread, Space, Step
from sharedgraph.porting.js_values import UNDEFINED
from sharedgraph.program.entrypoints import PREVIOUS
from sharedgraph.program.model import Program
from sharedgraph.storage.addresses import gate_name
from sharedgraph.storage.deltas import Ref

_COMMAND = "00000000-0000-0000-0000-000000000000"
_NOT_NODES = ("__interrupt__", "__input__", "__snapshot_bumps__")
stringify = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def read_checkpoints(
    thread: JsThread,
    checkpoints: Sequence[JsCheckpoint],
    values: Iterable[JsValue],
    writes: Iterable[JsWrite],
) -> None:
    """Fill in `thread`. The checkpoints and their values come oldest first."""
    thread.add_steps(early_releases.with_namespaces(checkpoints))
    for space in thread.spaces.values():
        _check_kind(space)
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
        _add_tasks(thread, step)
    thread.attach_subgraphs()


def _check_kind(space: Space) -> None:
    """An entrypoint's thread cannot go on in a StateGraph, nor the other way round."""
    channels = {channel for step in space.steps for channel in step.js.versions}
    if space.program is None:
        return
    if space.program.is_entrypoint and not channels <= {START, END, PREVIOUS, SENDS}:
        raise ThreadError("JS ran it as a StateGraph, but the port is an entrypoint().")
    if not space.program.is_entrypoint and channels & {END, PREVIOUS}:
        raise ThreadError("JS ran it as an entrypoint(), but the port is a StateGraph.")


def _add_channel(thread: JsThread, steps: list[Step], channel: str, value: Any) -> None:
    program = steps[0].space.program
    if program and program.is_entrypoint and channel != SENDS:
        thread.add_value(steps, channel, value)
        return
    if channel == SENDS:
        # From 0.4 to 1.4 this is a pair, of the Sends seen so far and those that are due.
        packets = value[1] if value and type(value[0]) is list else value
        value = [thread.channels.send(program, packet) for packet in packets]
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
    step.command = step.writes.pop(_COMMAND, None)
    if program and program.is_entrypoint:
        _add_entrypoint_task(thread, step, program.name)
        return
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
    for name, fired in sorted(triggers.items()):
        node = channels.node(program, name)
        task = thread.add_task(step, node, _node_task_ids(step, name, fired, places))
        if node == START and not task.writes.finished:
            task.writes.update = _input(thread, program, step.control[START])
        if early_releases.is_earliest(step.js):
            thread.tasks[early_releases.caller_id(step.js, name)] = task
    for place, (node, _) in enumerate(step.sends):
        thread.add_task(step, node, _send_task_ids(step, channels.js_names[program, node], place), place)


def _add_entrypoint_task(thread: JsThread, step: Step, node: str) -> None:
    """An entrypoint is due for as long as its checkpoint holds its input."""
    step.last = [node]
    if START not in step.values:
        return
    step.nodes.append(node)
    # Only a thread that has finished a call says what JS names it.
    names = [*step.space.steps[-1].js.seen, *js_spellings(thread, node)]
    ids = {id: name for name in names for id in _node_task_ids(step, name, [START], range(1))}
    for id in ids.keys() & step.writes.keys():
        thread.channels.js_names[step.space.program, node] = ids[id]
    thread.add_task(step, node, ids)


def js_spellings(thread: JsThread, name: str) -> list[str]:
    """What JS may call an entrypoint or a task that the port has under this name."""
    first, *rest = name.split("_")
    renamed = [js for js, given in thread.channels.renames.given.items() if given == name]
    return list(dict.fromkeys([*renamed, name, first + "".join(map(str.capitalize, rest))]))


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


def _node_task_ids(step: Step, name: str, fired: list[str], places: range) -> Iterator[str]:
    """The ids that a release may have given to a node's task, the likeliest first."""
    for channel in fired:
        yield _task_id(step, name, str(step.js.metadata["step"] + 1), name, "__pregel_pull", [channel])
    if step.js.format < 4:
        if len(fired) > 1:
            yield _task_id(
                step, name, str(step.js.metadata["step"] + 1), name, "__pregel_pull", sorted(fired)
            )
        yield from _early_task_ids(step, name, sorted(fired), places)


def _send_task_ids(step: Step, name: str, place: int) -> Iterator[str]:
    yield _task_id(step, name, str(step.js.metadata["step"] + 1), name, "__pregel_push", str(place))
    yield from _early_task_ids(step, name, [SENDS], [place])


def _early_task_ids(step: Step, name: str, triggers: list[str], places: Iterable[int]) -> Iterator[str]:
    """The first releases of 0.2 hash a task's place in its step, which for a node is not saved."""
    if not early_releases.is_earliest(step.js):
        return
    for place in places:
        description = {
            "langgraph_step": step.js.metadata["step"] + 1,
            "langgraph_node": name,
            "langgraph_triggers": triggers,
            "langgraph_task_idx": place,
        }
        yield _task_id(step, name, description)


def _task_id(step: Step, node: str, *parts: Any) -> str:
    js = step.js
    return uuid5(js.id, stringify([f"{js.ns}|{node}" if js.ns else node, *parts]))
