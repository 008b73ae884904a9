"""The chunks that a run streams, in the shapes that LangGraph.js gives them."""

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from sharedgraph.control import INTERRUPT, START, Interrupt
from sharedgraph.engine.job import ToParent
from sharedgraph.engine.plan import open_gates
from sharedgraph.engine.snapshot import by_key, describe, describe_task
from sharedgraph.program.config import locate
from sharedgraph.state.merge import State

if TYPE_CHECKING:
    from sharedgraph.engine.run import Run
    from sharedgraph.engine.task import Task

_DETAILED = frozenset({"tasks", "checkpoints", "debug"})


def emit(run: "Run", mode: str, payload: Any, ns: str = "") -> None:
    for sink in run.sinks:
        sink.put(ns or run.ns, mode, payload)


def values(run: "Run", state: State) -> None:
    if "values" in run.modes:
        emit(run, "values", run.output(state))


def interrupts(run: "Run", asked: Sequence[Interrupt]) -> None:
    for sink in run.sinks:
        sink.hold()
    # As in JS, a call that addresses a subgraph's checkpoint reports a breakpoint in that subgraph's name.
    ns = "" if asked else max(run.configurable.get("checkpoint_map", ()), key=len, default="")
    for mode in ("updates", "values"):
        emit(run, mode, {INTERRUPT: list(asked)}, ns)


def step_planned(run: "Run", starts: bool) -> None:
    detailed = not _DETAILED.isdisjoint(run.modes)
    if detailed and run.journal:
        _detail(run, "checkpoints", "checkpoint", run.step, _checkpoint(run))
    if not (starts and (detailed or run.may_have_run)):
        return
    tasks = [task for task in _as_js_lists_them(run) if task.node.name != START]
    for task in tasks:
        if task.status == "done":
            _update(run, task)
    if detailed and any(task.status != "done" for task in tasks):
        for task in tasks:
            _detail(run, "tasks", "task", run.step + 1, _task_start(run, task))


def _as_js_lists_them(run: "Run") -> list["Task"]:
    """Sends come first. In a step that was loaded, the other nodes follow in the order declared."""
    pulled = [task for task in run.tasks if not task.sent]
    if run.may_have_run and len(pulled) > 1:
        pulled.sort(key=lambda task: task.node.place)
    return [*[task for task in run.tasks if task.sent], *pulled]


def task_ended(run: "Run", task: "Task") -> None:
    if task.node.name == START:
        return
    asked = [question.interrupt for question in task.pause.questions] if task.pause else []
    if task.status == "done":
        _update(run, task)
    elif asked:
        interrupts(run, asked)
    elif task.status != "failed" and not isinstance(task.exception, ToParent):
        return
    if not (task.cached or _DETAILED.isdisjoint(run.modes)):
        result = (
            by_key([pair for pair in task.shown if pair[0] not in run.entries])
            if task.status == "done"
            else {}
        )
        # As in JS, a node that leaves for the parent graph ends with an error.
        payload = {
            "id": task.id,
            "name": task.node.name,
            "result": result,
            "interrupts": asked,
            "error": task.exception,
        }
        _detail(run, "tasks", "task_result", run.step + 1, payload)


def _update(run: "Run", task: "Task") -> None:
    if "updates" not in run.modes:
        return
    pairs = task.shown
    if run.shown is not run.program.keys:
        pairs = [pair for pair in pairs if pair[0] in run.shown or pair[0] in run.entries]
    update: Any = dict(pairs)
    if len(update) < len(pairs):
        update = [{name: value} for name, value in pairs]
    chunk = {task.node.name: update}
    if task.cached:
        chunk["__metadata__"] = {"cached": True}
    emit(run, "updates", chunk)


def _detail(run: "Run", mode: str, kind: str, step: int, payload: dict[str, Any]) -> None:
    emit(run, mode, payload)
    if "debug" in run.modes:
        now = datetime.now(timezone.utc).isoformat()
        emit(run, "debug", {"step": step, "type": kind, "timestamp": now, "payload": payload})


def _task_start(run: "Run", task: "Task") -> dict[str, Any]:
    name, trigger = task.node.name, f"branch:to:{task.node.name}"
    if task.sent:
        trigger = "__pregel_push"
    elif name not in run.frontier.nodes:
        gate = min(
            gate for gate, target in open_gates(run.program, run.frontier.gates).items() if target == name
        )
        trigger = trigger if gate.startswith(":") else f"join:{gate}"
    metadata = {key: value for key, value in task.metadata.items() if not str(key).startswith("langgraph_")}
    if tags := run.config.get("tags"):
        metadata["tags"] = list(tags)
    return {
        "id": task.id,
        "name": name,
        "input": task.input,
        "triggers": [trigger],
        "interrupts": [],
        "metadata": metadata,
    }


def _checkpoint(run: "Run") -> dict[str, Any]:
    address = {"thread_id": run.tree.thread_id, **run.tree.owner}
    tasks = _as_js_lists_them(run)
    return {
        "config": locate(address, run.ns, run.id, run.parents),
        "parent_config": locate(address, run.ns, run.parent_id, {}) if run.parent_id else None,
        "values": dict(run.state.values),
        "metadata": describe(run.source, run.step, run.parents, run.metadata),
        "next": [task.node.name for task in tasks],
        "tasks": [
            describe_task(
                run.program, address, run.ns, run.origin, task.node.name, task.key, task.saved
            )._asdict()
            for task in tasks
        ],
    }
