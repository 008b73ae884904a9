"""A JS thread as steps and tasks under the port's names, whatever its source.

A reader adds the checkpoints, then their values and writes, then each step's tasks, and last attaches
the subgraphs. `checkpoints.py` does that from saved rows, and `states.py` from a server's answers.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha1
from typing import Any, NamedTuple

from sharedgraph.control import END
from sharedgraph.porting.importer.channels import Channels
from sharedgraph.porting.importer.records import JsCheckpoint, JsWrite, ThreadError
from sharedgraph.porting.js_values import UNDEFINED, from_js
from sharedgraph.program.entrypoints import PREVIOUS, RESULT
from sharedgraph.program.model import Node, Program
from sharedgraph.storage.addresses import checkpoint_number, node_key, send_key
from sharedgraph.storage.deltas import Ref
from sharedgraph.storage.rows import Question

# JS's own channels.
BRANCH = "branch:to:"
JOIN = "join:"
SENDS = "__pregel_tasks"


class Dated(NamedTuple):
    value: Any
    turn: int


@dataclass(slots=True)
class Writes:
    """What one task wrote. JS leaves an interrupt or an error in place when the task later finishes."""

    path: str = ""
    finished: bool = False
    returned: Dated | None = None  # The result of a call of `task()`.
    update: list[tuple[str, Ref]] = field(default_factory=list)
    shared: list[tuple[str, Any]] = field(default_factory=list)
    goto: list[str] = field(default_factory=list)
    sends: list[tuple[str, Ref]] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    asked_at: int = -1
    answers: Dated | None = None
    error: Dated | None = None


class Call(NamedTuple):
    """A call of `task()`: its place among its caller's calls, and the type of its result in the port."""

    place: int
    hint: Any


@dataclass(slots=True, eq=False)
class JsTask:
    """A node's task, or a `call` of `task()`. `children` are the subgraphs that it called."""

    step: "Step"
    key: str
    node: str
    writes: Writes
    children: list["Space"] = field(default_factory=list)
    called: list["JsTask"] = field(default_factory=list)
    call: Call | None = None
    js_id: str = ""


@dataclass(slots=True, eq=False)
class Step:
    """A checkpoint and the step after it."""

    js: JsCheckpoint
    space: "Space"
    id: int
    parent: "Step | None"
    values: dict[str, Ref] = field(default_factory=dict)
    control: dict[str, Any] = field(default_factory=dict)  # JS's own channels.
    writes: dict[str, Writes] = field(default_factory=dict)  # By task id; in the end, those of no task.
    command: Writes | None = None  # What a `Command` that was given as input wrote.
    nodes: list[str] = field(default_factory=list)
    sends: list[tuple[str, Ref]] = field(default_factory=list)
    gates: dict[str, tuple[tuple[str, ...], bool]] = field(default_factory=dict)
    last: list[str] = field(default_factory=list)  # The nodes that ran most recently.
    tasks: list[JsTask] = field(default_factory=list)
    completed: bool = False


@dataclass(slots=True, eq=False)
class Space:
    """One JS namespace: the thread's own graph, or a subgraph's. `program` is None if the port hides it."""

    js: str
    program: Program | None
    steps: list[Step] = field(default_factory=list)

    @property
    def is_entrypoint(self) -> bool:
        return bool(self.program and self.program.is_entrypoint)


class JsThread:
    """One thread. `steps` (oldest first) and `tasks` are by their ids in JS, and `spaces` by namespace."""

    def __init__(self, root: Program, channels: Channels) -> None:
        self.root = root
        self.channels = channels
        self.spaces: dict[str, Space] = {}
        self.steps: dict[str, Step] = {}
        self.tasks: dict[str, JsTask] = {}
        self._newest: dict[str, JsCheckpoint] = {}

    def add_steps(self, checkpoints: Sequence[tuple[str, JsCheckpoint]]) -> None:
        """Add checkpoints, oldest first, each with the namespace that it belongs to."""
        self._newest.update(checkpoints)
        for ns, checkpoint in checkpoints:
            if ns not in self.spaces:
                self.spaces[ns] = Space(ns, self.program_at(ns))
            space = self.spaces[ns]
            id = checkpoint_number(checkpoint.id)
            if space.steps:
                id = max(id, space.steps[-1].id + 1)
            parent = self.steps.get(checkpoint.parent or "")
            if parent and parent.space is not space:
                parent = None
            if parent and checkpoint.metadata["source"] == "loop":
                parent.completed = True
            step = Step(checkpoint, space, id, parent)
            space.steps.append(step)
            self.steps[checkpoint.id] = step

    def program_at(self, ns: str) -> Program | None:
        """The port's graph for a JS namespace."""
        if not ns:
            return self.root
        node = self.node_at(ns)
        if not (node and node.subgraphs):
            return None
        if len(node.subgraphs) == 1:
            return node.subgraphs[0]
        # A node may call its graphs in any order, so the one that knows the most names is meant.
        channels = self._newest[ns].versions if ns in self._newest else ()
        names = [channel.removeprefix(BRANCH) for channel in channels]

        def known(program: Program) -> int:
            own = {*program.keys, *program.nodes}
            return sum(self.channels.renames.find(name, own) is not None for name in names)

        expected = node.subgraphs[min(split_ns(ns)[2], len(node.subgraphs) - 1)]
        return max([expected, *node.subgraphs], key=known)

    def node_at(self, ns: str) -> Node | None:
        """The port's node that called the subgraph of a JS namespace, itself or through `task()`."""
        above, call, _ = split_ns(ns)
        if above and above not in self._newest:  # No graph ran there, so `call` is a task of that node.
            return self.node_at(above)
        parent = self.program_at(above)
        if parent and parent.is_entrypoint:
            return parent.nodes[parent.name]
        return parent.nodes.get(self.channels.node(parent, call.partition(":")[0])) if parent else None

    def add_value(self, steps: Sequence[Step], channel: str, value: Any) -> None:
        """Give a state key its value in some steps of one namespace."""
        program = steps[0].space.program
        key = self.channels.key(program, channel)
        ref = self.channels.state(program, key, value)
        for step in steps:
            if key.name in step.values:
                raise ThreadError(f'Two of its keys would become "{key.name}". Rename one.')
            step.values[key.name] = ref

    def add_write(self, step: Step, write: JsWrite) -> None:
        channel = write.channel
        value = write.value
        if write.task not in step.writes:
            step.writes[write.task] = Writes(write.path)
        writes = step.writes[write.task]
        if channel == "__interrupt__":
            writes.asked_at = write.turn
            asked = value if type(value) is list else [value]
            writes.questions += [self._question(write, each) for each in asked]
        elif channel == "__resume__":
            writes.answers = Dated(from_js(value), write.turn)
        elif channel == "__return__":
            writes.finished = True
            writes.returned = Dated(value, write.turn)
        elif channel == "__error__":
            writes.error = Dated(f"{value.get('name', 'Error')}: {value.get('message')}"[:2000], write.turn)
        else:
            self._add_result(step.space.program, writes, channel, value)

    def _add_result(self, program: Program | None, writes: Writes, channel: str, value: Any) -> None:
        writes.finished = True
        if channel == SENDS:
            writes.sends.append(self.channels.send(program, value))
        elif channel.startswith(BRANCH) and channel != BRANCH + END:
            writes.goto.append(self.channels.node(program, channel.removeprefix(BRANCH)))
        elif channel in (RESULT, PREVIOUS) or not channel.startswith((BRANCH, JOIN, "__")):
            key = self.channels.key(program, channel)
            if key.shared:
                writes.shared.append((key.name, value))
            elif value != UNDEFINED or not key.reducer:
                writes.update.append((key.name, self.channels.update(key, value)))

    def _question(self, write: JsWrite, asked: dict[str, Any]) -> Question:
        id = asked.get("id") or asked.get("interrupt_id")
        if not id:
            # Early releases gave an interrupt no id. Its `ns` is the same at every level that repeats it.
            id = sha1(str(asked.get("ns", write.task)).encode(), usedforsecurity=False).hexdigest()[:32]
        return id, self.channels.plain(
            "an interrupt", self.channels.renames.stored(from_js(asked.get("value")))
        )

    def add_task(self, step: Step, node: str, ids: Iterable[str], send: int | None = None) -> JsTask:
        """Add the task of a node, or of the step's Send at this place. JS knows it by one of `ids`."""
        task = JsTask(step, node_key(node) if send is None else send_key(send), node, Writes())
        step.tasks.append(task)
        for id in ids:
            self.tasks[id] = task
            task.js_id = task.js_id or id
            if id in step.writes:
                task.js_id = id
                task.writes = step.writes.pop(id)
                break
        return task

    def attach_subgraphs(self) -> None:
        """Give each subgraph to the task that called it."""
        for space in self.spaces.values():
            for task in self._callers(space):
                task.children.append(space)

    def discard(self) -> None:
        """Break its reference cycles. Collecting them would take a tenth of an import's time."""
        for space in self.spaces.values():
            for step in space.steps:
                step.tasks.clear()
            space.steps.clear()

    def _callers(self, space: Space) -> list[JsTask]:
        name, _, task_id = split_ns(space.js)[1].partition(":")
        if task_id:
            return [self.tasks[task_id]] if task_id in self.tasks else []
        # A subgraph that keeps its state names only the checkpoint of its caller.
        parents = space.steps[-1].js.metadata.get("parents")
        step = self.steps.get(parents[max(parents, key=len)]) if parents else None
        if step is None:
            return []
        node = self.channels.node(step.space.program, name)
        return [task for task in step.tasks if task.node == node]


def split_ns(ns: str) -> tuple[str, str, int]:
    """The enclosing namespace, the `node:task` that called the subgraph, and its count of earlier calls."""
    above, _, last = ns.rpartition("|")
    if above and last.isdecimal():
        above, _, call = above.rpartition("|")
        return above, call, int(last)
    return above, last, 0
