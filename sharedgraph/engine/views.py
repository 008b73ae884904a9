"""What an instrument can read of a run and its tasks. The values are the engine's own: do not edit them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sharedgraph.control import Send
from sharedgraph.engine.metadata import run_metadata, task_metadata, task_tags
from sharedgraph.engine.run import Run
from sharedgraph.engine.task import Task
from sharedgraph.program.model import Node, Program
from sharedgraph.state.isolation import copy_value
from sharedgraph.storage.rows import Namespace


@dataclass(slots=True, unsafe_hash=True)
class RunView:
    """A run, as it is at each moment. Two views of one run are equal."""

    _run: Run
    input: Any = field(default=None, compare=False)  # Only the view that `Instrument.run` gets has it.

    @property
    def program(self) -> Program:
        return self._run.call.program

    @property
    def config(self) -> Mapping[str, Any]:
        return self._run.call.config

    @property
    def metadata(self) -> dict[str, Any]:
        return run_metadata(self._run)

    @property
    def caller(self) -> "TaskView | None":
        """The task that called it, if it is a subgraph."""
        run = self._run
        return TaskView(run.parent, run.caller) if run.parent and run.caller else None

    def lineage(self) -> Iterator["RunView"]:
        """This run, and then each that it is nested in."""
        return map(RunView, self._run.lineage())

    @property
    def checkpoint(self) -> int:
        return self._run.position.id

    @property
    def parent_checkpoint(self) -> int | None:
        return self._run.position.parent_id

    @property
    def values(self) -> Mapping[str, Any]:
        return self._run.shared.expose(self._run.position.state.values)

    def output(self) -> Any:
        """Its result so far."""
        run = self._run
        return self.program.shown(run.shared.expose(run.output(run.position.state)))

    def namespace_of(self, shared_key: str) -> Namespace | None:
        entries = self._run.shared.entries.get(shared_key)
        return entries.namespace if entries else None

    @property
    def tasks(self) -> "tuple[TaskView, ...]":
        """Those of its present step."""
        return tuple([TaskView(self._run, task) for task in self._run.tasks])


@dataclass(slots=True, unsafe_hash=True)
class TaskView:
    """A node's task or a sub-task, as it is at each moment. Two views of one task are equal."""

    _run: Run
    _task: Task

    @property
    def run(self) -> RunView:
        return RunView(self._run)

    @property
    def node(self) -> Node:
        return self._task.node

    @property
    def is_subtask(self) -> bool:
        return self._task.is_subtask

    @property
    def is_called(self) -> bool:
        """Whether it is a task of the functional API. Any other sub-task is a tool call."""
        return self._task.is_called

    def called_with(self) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of a task that `is_called`."""
        args, kwargs = self._task.spec.arg  # type: ignore[attr-defined]
        return args, kwargs

    def returned(self) -> Any:
        """The value of a task that `is_called`, once it has one."""
        return self._task.value  # type: ignore[attr-defined]

    @property
    def node_task(self) -> "TaskView":
        """The task itself or, for a sub-task, that of its node."""
        return next(TaskView(self._run, task) for task in self._task.lineage() if not task.is_subtask)

    @property
    def ns(self) -> str:
        return self._task.ns

    @property
    def step(self) -> int:
        return self._task.position.step + 1

    @property
    def metadata(self) -> dict[str, Any]:
        return task_metadata(self._run, self._task)

    @property
    def tags(self) -> list[str]:
        return task_tags(self._run, self._task)

    @property
    def is_current(self) -> bool:
        """Whether its run has yet to complete its step."""
        return self._task.position is self._run.position

    @property
    def status(self) -> str:
        return self._task.status

    def input(self) -> Any:
        """A copy of what its node is called with."""
        return self._run.input_of(self._task)

    def update(self) -> list[tuple[str, Any]]:
        """A copy of its update as it was returned."""
        shared = self._run.shared
        pairs = self._task.result.shown
        if shared.has_entries:
            pairs = [(name, shared.expose({name: value})[name]) for name, value in pairs]
        return [(name, copy_value(value)) for name, value in pairs]

    @property
    def goto(self) -> Sequence[str]:
        return self._task.result.goto

    def sends(self) -> list[tuple[str, Any]]:
        """The node and a copy of the argument of each `Send`."""
        sends = [(node, arg.arg if type(arg) is Send else arg) for node, arg, _ in self._task.result.sends]
        return [(node, self._run.shared.expose_argument(arg)) for node, arg in sends]
