"""The metadata and tags that say where a chunk or an event comes from, with the keys that JS gives them."""

from typing import Any

from sharedgraph.control import START
from sharedgraph.engine.run import Run
from sharedgraph.engine.task import Task
from sharedgraph.program.schedule import open_gates
from sharedgraph.state.isolation import copy_value
from sharedgraph.storage.addresses import gate_sources

# Only these are copied from `configurable`, whose other keys may be secrets.
_IDS = ("thread_id", "run_id", "assistant_id", "graph_id")


def run_metadata(run: Run) -> dict[str, Any]:
    given = run.call.config.get("metadata")
    metadata: dict[str, Any] = copy_value(given) if given else {}
    configurable = run.call.configurable
    for name in _IDS:
        if name in configurable:
            metadata[name] = configurable[name]
    return metadata


def task_metadata(run: Run, task: Task) -> dict[str, Any]:
    node_task = task.of_node
    metadata = run_metadata(run)
    if node_task.node.metadata:
        metadata.update(copy_value({**node_task.node.metadata}))
    task = task.named
    ns = task.ns
    metadata["langgraph_node"] = task.node.name
    metadata["langgraph_step"] = task.position.step + 1
    metadata["langgraph_triggers"] = (trigger(run, task),)
    metadata["langgraph_path"] = task.path
    metadata["langgraph_checkpoint_ns"] = ns
    metadata["checkpoint_ns"] = ns
    return metadata


def task_tags(run: Run, task: Task) -> list[str]:
    tags = [f"graph:step:{task.position.step + 1}", *run.call.config.get("tags", ())]
    if task.node.name == START:
        tags.append("langsmith:hidden")
    return tags


def trigger(run: Run, task: Task) -> str:
    """The channel that JS would have started this task for."""
    name = task.node.name
    frontier = task.position.frontier
    if task.sent or task.is_called or task.node.handles:
        return "__pregel_push"
    if name == START or run.call.program.is_entrypoint:
        return START
    if name not in frontier.nodes:
        gates = open_gates(run.call.program, frontier.gates)
        gate = min((gate for gate, target in gates.items() if target == name), default=None)
        if gate and gate_sources(gate):
            return f"join:{gate}"
    return f"branch:to:{name}"
