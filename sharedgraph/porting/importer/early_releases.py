"""Reads the forms that releases of 0.2 saved, before each node had one `branch:to:` channel.

| Edge | Channel |
|---|---|
| From START | `start:target`, and later `__start__:target` |
| From a router or a `Command` | `branch:source:router:target` |
| Any other | The source's own name, which every finished node writes. Only the graph knows the targets. |
"""

from collections.abc import Sequence
from typing import Any

from sharedgraph.control import START
from sharedgraph.porting.importer.records import JsCheckpoint, JsWrite
from sharedgraph.porting.importer.steps import BRANCH, JsThread, Step

_NAMING_THEIR_TARGET = ("start:", f"{START}:", "branch:")


def is_earliest(checkpoint: JsCheckpoint) -> bool:
    """Whether it is from a release, such as 0.2.5, that files all calls of a subgraph under its node."""
    return checkpoint.format == 1 and "parents" not in checkpoint.metadata


def caller_id(checkpoint: JsCheckpoint, node: str) -> str:
    """Stands for the id of the node's task in the step after this checkpoint."""
    return f"{checkpoint.id}.{node}"


def with_namespaces(checkpoints: Sequence[JsCheckpoint]) -> list[tuple[str, JsCheckpoint]]:
    """Pair each checkpoint with a namespace that names the calling task, as later releases do."""
    pairs = []
    latest: dict[str, tuple[str, JsCheckpoint]] = {}
    for checkpoint in checkpoints:
        ns = checkpoint.ns
        above, _, node = ns.rpartition("|")
        if ns and is_earliest(checkpoint) and ":" not in ns and above in latest:
            caller_ns, caller = latest[above]
            ns = f"{caller_ns}|{node}:{caller_id(caller, node)}".removeprefix("|")
        latest[checkpoint.ns] = ns, checkpoint
        pairs.append((ns, checkpoint))
    return pairs


def learn_names(thread: JsThread) -> None:
    """Note how JS spells each node that any checkpoint names, for `targets` to find it by the port's name."""
    if all(step.js.format != 1 for step in thread.steps.values()):
        return
    for step in thread.steps.values():
        edges = [channel for channel in step.js.versions if channel.startswith(_NAMING_THEIR_TARGET)]
        for name in [*step.js.seen, *edges]:
            thread.channels.node(step.space.program, name.rpartition(":")[2])


def is_edge(thread: JsThread, step: Step, channel: str, value: Any) -> bool:
    """Whether a channel with this value is one of the table's, rather than a state key."""
    if channel.startswith(_NAMING_THEIR_TARGET):
        return True
    if value != channel:
        return False
    if channel in step.space.steps[-1].js.seen:
        return True
    program = step.space.program
    return step.js.format == 1 and not (program and thread.channels.renames.find(channel, program.keys))


def modern_write(thread: JsThread, step: Step, write: JsWrite) -> JsWrite:
    """The write as a later release would have made it. The port follows plain edges by itself."""
    if step.js.format != 1:
        return write
    program = step.space.program
    if write.channel == "__interrupt__" and type(write.value) is dict:
        # This may be the only place that spells the node's JS name, which its task's id is a hash of.
        depth = len(step.js.ns.split("|")) if step.js.ns else 0
        for call in write.value.get("ns", [])[depth : depth + 1]:
            thread.channels.node(program, call.partition(":")[0])
    if not is_edge(thread, step, write.channel, write.value):
        return write
    if write.channel.startswith(_NAMING_THEIR_TARGET):
        return write._replace(channel=BRANCH + write.channel.rpartition(":")[2])
    thread.channels.node(program, write.channel)
    return write._replace(channel="__no_writes__")


def targets(thread: JsThread, step: Step, channel: str) -> list[str]:
    """The JS nodes that one of the table's channels leads to."""
    if _is_left_over(step, channel):
        del step.control[channel]
        return []
    if channel.startswith(_NAMING_THEIR_TARGET):
        return [channel.rpartition(":")[2]]
    channels = thread.channels
    program = step.space.program
    seen = step.space.steps[-1].js.seen
    nodes = {channels.node(program, name) for name in seen if channel in seen[name] and name[:2] != "__"}
    source = channels.node(program, channel)
    if program and source in program.nodes:
        nodes.update(program.nodes[source].edges)
    # The JS name of a node that has left no trace is unknown, and nothing is filed under it.
    return sorted(channels.js_names.get((program, node), node) for node in nodes)


def _is_left_over(step: Step, channel: str) -> bool:
    """A later release does not clear a channel that it does not know, so Postgres goes on showing it."""
    parent = step.parent
    if parent is None or parent.js.versions.get(channel) != step.js.versions.get(channel):
        return False
    return step.js.metadata["source"] in ("loop", "input") or channel not in parent.control
