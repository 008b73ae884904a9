"""Works out from a trace what each JS node was given. A trace holds only what each step changed."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sharedgraph.control import START
from sharedgraph.porting import trace


@dataclass(frozen=True)
class Position:
    """What JS held between two steps."""

    values: Mapping[str, Any] = field(default_factory=dict)
    # The updates of `Command` inputs. Until a node writes such a key, the trace lacks its merged value.
    edits: Mapping[str, Any] = field(default_factory=dict)
    sends: tuple[trace.Sent, ...] = ()


@dataclass(frozen=True)
class NodeInput:
    """A task that JS ran, with all that it takes to run it again alone."""

    number: int  # Of the app's call, from 1.
    call: trace.Call
    caller: "NodeInput | None"  # The task that called its graph, if that is a subgraph.
    run: trace.Run
    step: trace.Step
    task: trace.Task
    position: Position
    shared: Mapping[str, trace.Shared]
    sent: trace.Sent | None

    @property
    def takes_input(self) -> bool:
        """Whether the task is given its run's input, and not the state."""
        return self.task.node == START or self.run.graph.is_entrypoint


def node_inputs(calls: Iterable[tuple[int, trace.Call]], in_tools: bool) -> Iterator[NodeInput]:
    """Each task, and after it those of the graphs that it called. `in_tools` adds those of its tools."""
    history = _History(in_tools)
    for number, call in calls:
        if call.type == "update":
            history.note_update(call)
        else:
            yield from history.read(number, call, call, None)


class _History:
    """The positions that the calls so far have passed through."""

    def __init__(self, in_tools: bool) -> None:
        self._in_tools = in_tools
        self._at_checkpoint: dict[str | None, Position] = {}
        self._latest: dict[tuple[str | None, tuple[str, ...]], Position] = {}  # By thread and graph.
        self._finished: dict[str, trace.Task] = {}

    def note_update(self, call: trace.Call) -> None:
        if call.status != "done":
            return
        position = Position(call.after or {})
        self._at_checkpoint[call.checkpoint] = position
        if not call.config.configurable.get("checkpoint_ns"):
            self._latest[call.thread_id, call.graph.nodes] = position

    def read(
        self, number: int, call: trace.Call, run: trace.Run, caller: NodeInput | None
    ) -> Iterator[NodeInput]:
        if not run.steps:
            return
        position = self._start(call, run)
        shared = run.shared
        for step in run.steps:
            self._at_checkpoint[step.checkpoint] = position
            sends: dict[str, deque[trace.Sent]] = defaultdict(deque)
            for each in position.sends:
                sends[each.node].append(each)
            for task in step.tasks:
                sent = sends[task.node].popleft() if task.sent and sends[task.node] else None
                if task.status not in (None, "stopped"):
                    given = NodeInput(number, call, caller, run, step, task, position, shared, sent)
                    yield given
                    yield from self._read_subgraphs(given)
            position = self._after(position, step)
            shared = {**shared, **step.shared}
        self._at_checkpoint[run.checkpoint] = position
        self._latest[call.thread_id, run.graph.nodes] = position

    def _read_subgraphs(self, caller: NodeInput) -> Iterator[NodeInput]:
        for scope in caller.task.with_tools() if self._in_tools else [caller.task]:
            for run in scope.graphs:
                yield from self.read(caller.number, caller.call, run, caller)

    def _start(self, call: trace.Call, run: trace.Run) -> Position:
        first = run.steps[0]
        latest = self._latest.get((call.thread_id, run.graph.nodes))
        known = self._at_checkpoint.get(first.checkpoint)
        if run is not call:
            if first.tasks[0].node == START or run.graph.is_entrypoint:
                return Position()
            return known or latest or Position()
        if call.thread != "saved":
            known = Position()
        if checkpoint := call.config.configurable.get("checkpoint_id"):
            known = known or self._at_checkpoint.get(checkpoint)
        position = known or latest or Position(call.before or {})
        command = call.input.command
        if command is None:
            return position
        sends = [target for target in command.goto if isinstance(target, trace.Sent)]
        edits = {**position.edits, **(command.update or {})}
        return replace(position, edits=edits, sends=(*position.sends, *sends))

    def _after(self, position: Position, step: trace.Step) -> Position:
        for task in step.tasks:
            if task.status == "done":
                self._finished[task.id] = task
        if step.state is None:
            return position
        # Some of the step's tasks may have finished in an earlier call, before a sibling paused.
        tasks = [self._finished.get(task.id, task) for task in step.tasks]
        return Position(
            {**position.values, **step.state},
            {key: value for key, value in position.edits.items() if key not in step.state},
            tuple(sent for task in tasks for sent in task.sends),
        )
