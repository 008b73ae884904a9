"""Turns a thread's rows into the steps that a page lists, and the path that those took.

- A step is a checkpoint, with the tasks that led to it from its parent. The tasks' rows are the parent's.
- Tasks that led to no checkpoint, because they paused, failed or are still due, make an unfinished step.
- Steps are in the order of time, on whichever branch. A subgraph's are inside the step that called it.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from sharedgraph.control import END, START
from sharedgraph.program.model import Program
from sharedgraph.program.schedule import list_tasks
from sharedgraph.storage.addresses import (
    BREAKPOINT_KEY,
    checkpoint_text,
    checkpoint_time,
    is_called_key,
    node_of,
    node_task_of,
    ns_path,
)
from sharedgraph.storage.deltas import Ref, read
from sharedgraph.storage.rows import Checkpoint, Row, Saved, TaskRow, group_rows_by_ns
from sharedgraph.view.changes import Change, Comparer
from sharedgraph.view.diagram import NodePath, Route
from sharedgraph.view.values import SHORT, Repeats, load


class Task(NamedTuple):
    """A node's task or a sub-task. Its `error` and `interrupts` stay on record once it is done."""

    name: str
    status: str
    error: str | None = None
    interrupts: Mapping[str, Any] = MappingProxyType({})
    update: Sequence[tuple[str, Any]] = ()  # Only where the step's changes do not say who wrote what.
    is_subtask: bool = False


@dataclass
class Step:
    """One entry of a timeline. Its `checkpoint` is the one that it made or, if it is unfinished, began at."""

    kind: Literal["loop", "input", "update", "fork", "unfinished"]
    number: int
    checkpoint: Checkpoint
    graph: NodePath
    tasks: list[Task] = field(default_factory=list)
    subgraphs: list[list["Step"]] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    forked_from: Checkpoint | None = None
    is_left_behind: bool = False  # The thread went on from an earlier checkpoint.
    at_breakpoint: bool = False

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(task.name for task in self.tasks if not task.is_subtask))

    @property
    def status(self) -> str:
        if self.kind != "unfinished":
            return "done"
        statuses = {task.status for task in self.tasks}
        if "failed" in statuses:
            return "failed"
        return "paused" if "paused" in statuses or self.at_breakpoint else "due"

    @property
    def is_worth_showing(self) -> bool:
        """A run begins by changing nothing, and a subgraph by taking its caller's state."""
        is_routine = self.kind == "input" or (self.graph and self.nodes == [START])
        return bool(self.changes or self.forked_from) or not is_routine

    @property
    def checkpoint_id(self) -> str:
        return checkpoint_text(self.checkpoint.id)

    @property
    def time(self) -> str:
        return checkpoint_time(self.checkpoint.id)


class Timeline:
    """The `steps` of a thread, its `newest` checkpoint, and the `route` that it took through the graph."""

    def __init__(self, program: Program, rows: Sequence[Row]) -> None:
        self._program = program
        self._comparer = Comparer()
        self._repeats = Repeats()
        histories = {ns: saved[::-1] for ns, saved in group_rows_by_ns(rows).items()}
        self._saved = {(ns, saved[0].id): saved for ns, history in histories.items() for saved in history}
        self._calls = _calls_by_checkpoint(histories)
        self._completed = {
            (checkpoint.ns, checkpoint.parent)
            for checkpoint, _ in self._saved.values()
            if checkpoint.source == "loop"
        }
        self.route = Route()
        self.newest = histories[""][-1][0]
        self.steps = list(self._steps(histories[""], {}))

    def _parent(self, checkpoint: Checkpoint) -> Saved | None:
        return self._saved.get((checkpoint.ns, checkpoint.parent or 0))

    def _steps(self, history: list[Saved], given: Mapping[str, Ref]) -> Iterator[Step]:
        """The steps of the thread, or of one call of a subgraph. `given` is its caller's state."""
        current = self._current_branch(history)
        previous = None
        for saved in history:
            checkpoint, _ = saved
            step = self._step_to(checkpoint, given)
            parent = self._parent(checkpoint)
            if parent and previous and parent[0] is not previous:
                step.forked_from = parent[0]
            steps = [step] if step.is_worth_showing else []
            if (checkpoint.ns, checkpoint.id) not in self._completed:
                steps += self._unfinished_step(saved)
            for step in steps:
                step.is_left_behind = checkpoint.id not in current
                yield step
            previous = checkpoint

    def _current_branch(self, history: list[Saved]) -> set[int]:
        ids = {history[-1][0].id}
        for checkpoint, _ in reversed(history):
            if checkpoint.id in ids and checkpoint.parent:
                ids.add(checkpoint.parent)
        return ids

    def _step_to(self, checkpoint: Checkpoint, given: Mapping[str, Ref]) -> Step:
        step = Step(checkpoint.source, checkpoint.step, checkpoint, _graph_path(checkpoint.ns))
        parent = self._parent(checkpoint)
        if checkpoint.source == "loop":
            step.subgraphs = self._subgraphs(parent[0]) if parent else []
            if parent and parent[0].step == checkpoint.step - 1:
                step.tasks = self._tasks(parent, step)
                self._note_route(step, parent[0].last)
            else:  # The steps before it were pruned, or never saved.
                step.tasks = [Task(name, "done") for name in checkpoint.last]
                self._note_route(step, ())
            if not self._due(checkpoint):
                self.route.add(step.graph, step.nodes, END, "done")
        before = {**given, **_values_of(parent[0])} if parent else given
        for change in self._comparer.changes(before, _values_of(checkpoint)):
            step.changes.append(change._replace(value=self._repeats.fold(change.value)))
        return step

    def _unfinished_step(self, saved: Saved) -> list[Step]:
        checkpoint, rows = saved
        step = Step("unfinished", checkpoint.step + 1, checkpoint, _graph_path(checkpoint.ns))
        step.subgraphs = self._subgraphs(checkpoint)
        step.tasks = self._tasks(saved, step)
        step.at_breakpoint = BREAKPOINT_KEY in rows
        if not (step.tasks or step.at_breakpoint):
            return []
        self._note_route(step, checkpoint.last)
        return [step]

    def _note_route(self, step: Step, sources: Sequence[str]) -> None:
        for task in step.tasks:
            if not task.is_subtask:
                self.route.add(step.graph, () if task.name == START else sources, task.name, task.status)

    def _due(self, checkpoint: Checkpoint) -> dict[str, str]:
        program = self._program.subgraph_at(checkpoint.ns)
        if program and not checkpoint.gates.keys() <= program.gates.keys():
            program = None  # The graph has changed since.
        return list_tasks(program, checkpoint)

    def _tasks(self, saved: Saved, step: Step) -> list[Task]:
        checkpoint, rows = saved
        is_finished = step.kind != "unfinished"
        asked_inside = _interrupt_ids(step)
        due = self._due(checkpoint)
        tasks = []
        for key, name in due.items():
            if key in rows:
                tasks.append(self._task(name, rows[key], asked_inside, len(due) > 1 or not is_finished))
            else:
                tasks.append(Task(name, "done" if is_finished else "due"))
        for key, row in rows.items():
            # A finished step has its tools' results among its changes.
            if row.is_subtask and (is_called_key(key) or not is_finished):
                kind = "task" if is_called_key(key) else "call"
                name = f"{kind} in {due.get(node_task_of(key), 'a node')}"
                tasks.append(self._task(name, row.for_people(), asked_inside, with_update=True))
        return tasks

    def _task(self, name: str, row: TaskRow, asked_inside: set[str], with_update: bool) -> Task:
        own = [(id, ref) for id, ref in row.questions if id not in asked_inside]
        interrupts = {id: self._repeats.fold(load(read(ref))) for id, ref in own}
        update = [(key, _glimpse(read(ref))) for key, ref in row.update] if with_update else []
        return Task(name, row.status, row.error, interrupts, update, row.is_subtask)

    def _subgraphs(self, checkpoint: Checkpoint) -> list[list[Step]]:
        calls = self._calls.pop((checkpoint.ns, checkpoint.id), {})
        found = [list(self._steps(history, checkpoint.state_values())) for history in calls.values()]
        return [steps for steps in found if steps]


def _calls_by_checkpoint(
    histories: Mapping[str, list[Saved]],
) -> dict[tuple[str, int], dict[str, list[Saved]]]:
    """Subgraphs' checkpoints, by the checkpoint that their caller was at and then by their namespace."""
    ids = {ns: [checkpoint.id for checkpoint, _ in history] for ns, history in histories.items()}
    inner = [saved for ns, history in histories.items() if ns for saved in history]
    calls: dict[tuple[str, int], dict[str, list[Saved]]] = defaultdict(lambda: defaultdict(list))
    for saved in sorted(inner, key=lambda saved: saved[0].id):
        checkpoint, _ = saved
        outer = max(checkpoint.parents, key=lambda ns: len(ns_path(ns)), default="")
        if ids.get(outer):
            # That checkpoint may never have been saved. The one before it then stands in.
            place = bisect_right(ids[outer], checkpoint.parents.get(outer, 0))
            calls[outer, ids[outer][max(place - 1, 0)]][checkpoint.ns].append(saved)
    return calls


def _values_of(checkpoint: Checkpoint) -> Mapping[str, Ref]:
    """The very first checkpoint has only the defaults, which then show as a part of the first input."""
    return {} if checkpoint.source == "input" and checkpoint.step < 0 else checkpoint.state_values()


def _interrupt_ids(step: Step) -> set[str]:
    """Those that the step shows so far. A task's row repeats the interrupts of its subgraphs."""
    inner = [_interrupt_ids(each) for steps in step.subgraphs for each in steps]
    return {id for task in step.tasks for id in task.interrupts}.union(*inner)


def _graph_path(ns: str) -> NodePath:
    return tuple(node_of(part) for part in ns_path(ns) if not part.isdecimal())


def _glimpse(data: bytes) -> Any:
    """A stored value, or only its end if it is long: that is where a conversation has its news."""
    if len(data) <= SHORT:
        return load(data)
    return "…" + data[-SHORT:].decode(errors="ignore")
