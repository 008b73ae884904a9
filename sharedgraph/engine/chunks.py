"""The chunks that a run streams between and after its tasks, in the shapes that LangGraph.js gives them."""

from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from typing import Any

from sharedgraph.control import INTERRUPT, START, Interrupt
from sharedgraph.engine.commit import own_metadata
from sharedgraph.engine.metadata import trigger
from sharedgraph.engine.run import Run
from sharedgraph.engine.shared import hide_lazy_keys
from sharedgraph.engine.signals import Handoff
from sharedgraph.engine.snapshots import by_key, describe_checkpoint, describe_task
from sharedgraph.engine.task import Task
from sharedgraph.program.config import locate
from sharedgraph.program.entrypoints import PREVIOUS
from sharedgraph.program.schedule import list_tasks
from sharedgraph.state.isolation import ATOMS, copy_value
from sharedgraph.state.merge import State

_DETAILED = frozenset({"tasks", "checkpoints", "debug"})


def values(run: Run, state: State) -> None:
    if "values" in run.listeners.modes:
        run.listeners.send(
            run.position.ns, "values", run.call.program.shown(run.shared.show(run.output(state)))
        )


def interrupts(run: Run, asked: Sequence[Interrupt]) -> None:
    run.listeners.hold()
    ns = run.position.ns
    if not asked:
        # As in JS, a call that addresses a subgraph's checkpoint reports a breakpoint in that one's name.
        ns = max(run.call.configurable.get("checkpoint_map") or (), key=len, default="") or ns
    for mode in ("updates", "values"):
        run.listeners.send(ns, mode, {INTERRUPT: list(asked)})


def step_planned(run: Run, starts: bool) -> None:
    """Send what comes before a step's tasks run. At a breakpoint the step never `starts`."""
    position = run.position
    detailed = not _DETAILED.isdisjoint(run.listeners.modes)
    if detailed and run.committer:
        _detail(run, "checkpoints", "checkpoint", position.step, _checkpoint(run))
    if not (starts and (detailed or position.rows)):
        return
    tasks = [task for task in _as_js_lists_them(run) if task.node.name != START]
    for task in tasks:
        if task.status == "done":
            _update(run, task)
    if detailed and any(task.status != "done" for task in tasks):
        for task in tasks:
            _detail(run, "tasks", "task", position.step + 1, _task_start(run, task, run.input_of(task)))


def handler_started(run: Run, task: Task) -> None:
    if not _DETAILED.isdisjoint(run.listeners.modes):
        _detail(run, "tasks", "task", task.position.step + 1, _task_start(run, task, run.input_of(task)))


def _as_js_lists_them(run: Run) -> list[Task]:
    position = run.position
    tasks = {task.key: task for task in run.tasks}
    return [tasks[key] for key in list_tasks(run.call.program, position.frontier, position.resumed)]


def task_ended(run: Run, task: Task) -> None:
    if task.node.name == START:
        return
    if task.status == "done":
        _update(run, task)
    elif task.pause and (asked := task.pause.interrupts):
        interrupts(run, asked)
    elif task.status != "failed" and not isinstance(task.exception, Handoff):
        return
    if task.result.cached or _DETAILED.isdisjoint(run.listeners.modes):
        return
    written = _shown(run, task) if task.status == "done" else []
    hidden = (PREVIOUS, *run.shared.entries)
    task_result(run, task, by_key([(name, value) for name, value in written if name not in hidden]))


def task_result(run: Run, task: Task, result: dict[str, Any]) -> None:
    payload = {
        "id": task.id,
        "name": task.node.name,
        "result": result,
        "interrupts": task.pause.interrupts if task.pause else [],
        "error": task.exception,  # As in JS, a node that leaves for the parent graph ends with an error.
    }
    _detail(run, "tasks", "task_result", task.position.step + 1, payload)


def _shown(run: Run, task: Task) -> list[tuple[str, Any]]:
    """A copy of a task's update."""
    shown = []
    for name, value in task.result.shown:
        if name in run.shared.lent:
            value = run.shared.show({name: value}).get(name, {})
        shown.append((name, value if type(value) in ATOMS else copy_value(value)))
    return shown


def _update(run: Run, task: Task) -> None:
    if "updates" not in run.listeners.modes:
        return
    program = run.call.program
    pairs = _shown(run, task)
    keys = run.shown_keys
    if keys is not program.keys:
        pairs = [(name, value) for name, value in pairs if name in keys or name in run.shared.entries]
    native = task.node.action and task.node.action.native
    for group in native.split_update(pairs) if native else [pairs]:
        update: Any = dict(group)
        if len(update) < len(group):
            update = [{name: value} for name, value in group]
        _send_update(run, task.node.name, program.shown(update), task.result.cached)


def called_task_started(run: Run, task: Task, arguments: Callable[[], Any]) -> None:
    if not _DETAILED.isdisjoint(run.listeners.modes):
        _detail(run, "tasks", "task", task.position.step + 1, _task_start(run, task, arguments()))


def called_task_update(run: Run, name: str, value: Any, cached: bool) -> None:
    if "updates" in run.listeners.modes:
        _send_update(run, name, copy_value(value), cached)


def _send_update(run: Run, name: str, update: Any, cached: bool) -> None:
    chunk = {name: update}
    if cached:
        chunk["__metadata__"] = {"cached": True}
    run.listeners.send(run.position.ns, "updates", chunk)


def _detail(run: Run, mode: str, kind: str, step: int, payload: dict[str, Any]) -> None:
    ns = run.position.ns
    run.listeners.send(ns, mode, payload)
    if "debug" in run.listeners.modes:
        now = datetime.now(timezone.utc).isoformat()
        run.listeners.send(ns, "debug", {"step": step, "type": kind, "timestamp": now, "payload": payload})


def _task_start(run: Run, task: Task, input: Any) -> dict[str, Any]:
    config = run.call.config
    metadata = copy_value(own_metadata({**config.get("metadata", {}), **(task.node.metadata or {})}))
    if tags := config.get("tags"):
        metadata["tags"] = list(tags)
    return {
        "id": task.id,
        "name": task.node.name,
        "input": hide_lazy_keys(input),
        "triggers": [trigger(run, task)],
        "interrupts": [],
        "metadata": metadata,
    }


def _checkpoint(run: Run) -> dict[str, Any]:
    assert run.committer
    at = run.position
    session = run.family.session
    address = {"thread_id": session.thread_id, **session.owner}
    tasks = _as_js_lists_them(run)
    described = [
        describe_task(
            run.call.program, address, at.ns, at.origin, task.node.name, task.key, at.rows.get(task.key)
        )
        for task in tasks
    ]
    return {
        "config": locate(address, at.ns, at.id, at.parents),
        "parent_config": locate(address, at.ns, at.parent_id, at.parents) if at.parent_id else None,
        "values": run.call.program.shown(run.shared.show(at.state.values)),
        "metadata": describe_checkpoint(at.source, at.step, at.parents, run.committer.metadata),
        "next": [task.node.name for task in tasks],
        "tasks": [task._asdict() for task in described],
    }
