"""Works out, for each checkpoint of a JS thread, which tasks were due and what each of them wrote.

JS saves no tasks. It derives them from versioned channels, and files their writes under a hash.
"""

import json
from dataclasses import dataclass, field
from hashlib import sha1
from typing import Any, NamedTuple

from sharedgraph.control import END, START
from sharedgraph.engine.plan import Program, gate_name
from sharedgraph.porting.importer.channels import Channels
from sharedgraph.porting.importer.source import JsCheckpoint, JsWrite, Source, ThreadError
from sharedgraph.porting.js_values import UNDEFINED, from_js
from sharedgraph.storage.addresses import checkpoint_number
from sharedgraph.storage.deltas import Ref
from sharedgraph.storage.rows import Question

_BRANCH, _JOIN, _SENDS = "branch:to:", "join:", "__pregel_tasks"
_COMMAND = "00000000-0000-0000-0000-000000000000"


class Dated(NamedTuple):
    value: Any
    turn: int


@dataclass(slots=True)
class Writes:
    """What one task wrote. JS leaves a question or an error in place when the task later finishes."""

    finished: bool = False
    returned: bool = False  # It is a task of the functional API.
    update: list[tuple[str, Ref]] = field(default_factory=list)
    shared: list[tuple[str, Any]] = field(default_factory=list)
    goto: list[str] = field(default_factory=list)
    sends: list[tuple[str, Ref]] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    asked_at: int = -1
    answers: Dated | None = None
    error: Dated | None = None


@dataclass(slots=True, eq=False)
class JsTask:
    step: "Step"
    key: str
    node: str
    writes: Writes
    children: list["Space"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Step:
    """A checkpoint and the step after it, under the port's names."""

    js: JsCheckpoint
    space: "Space"
    id: int
    values: dict[str, Ref] = field(default_factory=dict)
    control: dict[str, Any] = field(default_factory=dict)  # JS's own channels.
    writes: dict[str, Writes] = field(default_factory=dict)  # By task id; in the end, those of no task.
    command: Writes | None = None  # What a `Command` that was given as input wrote.
    nodes: list[str] = field(default_factory=list)
    sends: list[tuple[str, Ref]] = field(default_factory=list)
    gates: dict[str, tuple[tuple[str, ...], bool]] = field(default_factory=dict)
    tasks: list[JsTask] = field(default_factory=list)
    completed: bool = False


@dataclass(slots=True, eq=False)
class Space:
    """One JS namespace: the thread's own graph, or a subgraph's. `program` is None if the port hides it."""

    js: str
    program: Program | None
    steps: list[Step] = field(default_factory=list)


class JsThread:
    """Reads one thread. `steps` are oldest first, and `tasks` are by their ids in JS."""

    def __init__(self, source: Source, thread_id: str, root: Program, channels: Channels) -> None:
        self.root, self.channels = root, channels
        self.spaces: dict[str, Space] = {}
        self.steps: dict[tuple[str, str], Step] = {}
        self.tasks: dict[str, JsTask] = {}
        checkpoints = source.checkpoints(thread_id)
        self._newest = {checkpoint.ns: checkpoint for checkpoint in checkpoints}
        if "" not in self._newest:
            raise ThreadError("The source has no checkpoint of this thread.")
        for checkpoint in checkpoints:
            self._add(checkpoint)
        for holders, channel, value in source.values(thread_id, checkpoints):
            if value != UNDEFINED:
                self._hold([self.steps[each.ns, each.id] for each in holders], channel, value)
        for write in source.writes(thread_id):
            # With `durability: "exit"`, or after a crash, a write may lack its checkpoint.
            if step := self.steps.get((write.ns, write.checkpoint)):
                self._write(step, write)
        for step in self.steps.values():
            self._plan(step)
        for space in self.spaces.values():
            self._attach(space)

    def _add(self, checkpoint: JsCheckpoint) -> None:
        if checkpoint.metadata.keys() & {"counters_since_delta_snapshot", "delta_writes_versioned"}:
            raise ThreadError("It uses a DeltaChannel, which sharedgraph does not have.")
        if "__previous__" in checkpoint.versions or END in checkpoint.versions:
            raise ThreadError("It uses entrypoint(), and sharedgraph has only StateGraph.")
        if any(
            name.startswith(("start:", "branch:")) and not name.startswith(_BRANCH)
            for name in checkpoint.versions
        ):
            raise ThreadError("A LangGraph.js before 0.3 wrote part of it, with edges in an older form.")
        if checkpoint.ns not in self.spaces:
            self.spaces[checkpoint.ns] = Space(checkpoint.ns, self.program_at(checkpoint.ns))
        space = self.spaces[checkpoint.ns]
        id = max(checkpoint_number(checkpoint.id), space.steps[-1].id + 1 if space.steps else 0)
        space.steps.append(Step(checkpoint, space, id))
        self.steps[checkpoint.ns, checkpoint.id] = space.steps[-1]

    def program_at(self, ns: str) -> Program | None:
        if not ns:
            return self.root
        above, call, count = split_ns(ns)
        parent = self.program_at(above)
        node = parent and parent.nodes.get(self.channels.node(parent, call.partition(":")[0]))
        if not (node and node.subgraphs):
            return None
        # A node may call its graphs in any order, so the one that knows the most names is meant.
        expected = node.subgraphs[min(count, len(node.subgraphs) - 1)]
        names = (
            [each.removeprefix(_BRANCH) for each in self._newest[ns].versions] if ns in self._newest else []
        )

        def known(program: Program) -> int:
            own = {*program.keys, *program.nodes}
            return sum(self.channels.renames.find(name, own) is not None for name in names)

        return max([expected, *node.subgraphs], key=known) if len(node.subgraphs) > 1 else expected

    def _hold(self, steps: list[Step], channel: str, value: Any) -> None:
        program = steps[0].space.program
        if channel == _SENDS:
            value = [self.channels.send(program, packet) for packet in value]
        elif channel == START:
            value = self._input(program, value)
        elif not channel.startswith((_BRANCH, _JOIN)):
            key = self.channels.key(program, channel)
            ref = self.channels.state(program, key, value)
            for step in steps:
                if key.name in step.values:
                    raise ThreadError(f'Two of its keys would become "{key.name}". Rename one.')
                step.values[key.name] = ref
            return
        for step in steps:
            step.control[channel] = value

    def _input(self, program: Program | None, given: Any) -> list[tuple[str, Ref]]:
        """JS drops the keys of an input that its graph lacks."""
        pairs = [(self.channels.key(program, n), v) for n, v in given.items()] if type(given) is dict else []
        return [
            (key.name, self.channels.update(key, value))
            for key, value in pairs
            if program and key.name in program.input.keys and not key.shared and value != UNDEFINED
        ]

    def _write(self, step: Step, write: JsWrite) -> None:
        channel, value, program = write.channel, write.value, step.space.program
        writes = step.writes.get(write.task) or step.writes.setdefault(write.task, Writes())
        if channel == "__interrupt__":
            writes.asked_at = write.turn
            writes.questions += [
                self._question(write, each) for each in (value if type(value) is list else [value])
            ]
        elif channel == "__resume__":
            writes.answers = Dated(from_js(value), write.turn)
        elif channel == "__error__":
            writes.error = Dated(f"{value.get('name', 'Error')}: {value.get('message')}"[:2000], write.turn)
        else:
            writes.finished = True
            if channel == _SENDS:
                writes.sends.append(self.channels.send(program, value))
            elif channel.startswith(_BRANCH) and channel != _BRANCH + END:
                writes.goto.append(self.channels.node(program, channel.removeprefix(_BRANCH)))
            elif channel == "__return__":
                writes.returned = True
            elif not channel.startswith((_BRANCH, _JOIN, "__")):
                key = self.channels.key(program, channel)
                if key.shared:
                    writes.shared.append((key.name, value))
                elif value != UNDEFINED or not key.reducer:
                    writes.update.append((key.name, self.channels.update(key, value)))

    def _question(self, write: JsWrite, asked: dict[str, Any]) -> Question:
        # Early releases of 0.3 gave an interrupt no id. Its `ns` is the same at every level that repeats it.
        id = (
            asked.get("id") or asked.get("interrupt_id") or _digest(str(asked.get("ns", write.task)).encode())
        )
        return id, self.channels.plain("an interrupt", from_js(asked.get("value")))

    def _plan(self, step: Step) -> None:
        js, program = step.js, step.space.program
        parent = self.steps.get((js.ns, js.parent or ""))
        if parent and js.metadata["source"] == "loop":
            parent.completed = True
        step.command = step.writes.pop(_COMMAND, None)
        step.sends += step.control.get(_SENDS, ())
        if js.format < 4 and parent and js.metadata["source"] != "input":
            senders = [*[task.writes for task in parent.tasks], *parent.writes.values()]
            step.sends += [send for writes in senders for send in writes.sends]
        triggers = self._triggers(step)
        if step.command:
            step.sends += step.command.sends
            for name in step.command.goto:
                step.nodes.append(name)
                spelt = self.channels.js_names[program, name]
                triggers.setdefault(spelt, []).append(_BRANCH + spelt)
        for name, fired in sorted(triggers.items()):
            ids = [_task_id(js, name, "__pregel_pull", [channel]) for channel in fired]
            node = self.channels.node(program, name)
            self._add_task(step, "." + node, node, ids)
        for index, (node, _) in enumerate(step.sends):
            name = self.channels.js_names[program, node]
            self._add_task(step, f"-{index}", node, [_task_id(js, name, "__pregel_push", str(index))])

    def _add_task(self, step: Step, key: str, node: str, ids: list[str]) -> None:
        found = [step.writes.pop(id) for id in ids if id in step.writes]
        task = JsTask(step, key, node, found[0] if found else Writes())
        if node == START and not task.writes.finished:
            task.writes.update = step.control[START]
        step.tasks.append(task)
        self.tasks.update(dict.fromkeys(ids, task))

    def _triggers(self, step: Step) -> dict[str, list[str]]:
        """Fill in the step's nodes and gates, and return the channels that fire each JS node."""
        js, program, fired = step.js, step.space.program, dict[str, list[str]]()
        for channel, value in step.control.items():
            name = channel.rpartition(":")[2]
            if channel == _SENDS or _newest(js.versions, channel) <= _newest(js.seen.get(name, {}), channel):
                continue
            node, is_join = self.channels.node(program, name), channel.startswith(_JOIN)
            deferred = channel != START and type(value) is list and len(value) == 2 and type(value[1]) is bool
            if is_join or deferred:
                sources = channel.split(":")[1].split("+") if is_join else []
                arrived = (value[0] if deferred else value) if is_join else []
                if is_join and not arrived:
                    continue
                ready = set(sources) <= set(arrived) and (not deferred or value[1])
                names = tuple(sorted(self.channels.node(program, each) for each in arrived))
                step.gates[self._gate(program, sources, node)] = names, ready
                if not ready:
                    continue
            else:
                step.nodes.append(node)
            fired.setdefault(name, []).append(channel)
        return fired

    def _gate(self, program: Program | None, js_sources: list[str], target: str) -> str:
        """The port may list the sources of a join in another order."""
        sources = [self.channels.node(program, name) for name in js_sources]
        gates = program.gates.items() if program else ()
        same = (name for name, gate in gates if gate.target == target and gate.sources == set(sources))
        return next(same, gate_name(sources, target))

    def _attach(self, space: Space) -> None:
        """Give a subgraph to the task that called it. One that keeps its state names only the checkpoint."""
        above, call, _ = split_ns(space.js)
        name, _, task_id = call.partition(":")
        if task_id:
            callers = [self.tasks[task_id]] if task_id in self.tasks else []
        else:
            parents = space.steps[-1].js.metadata.get("parents", {})
            above = max(parents, key=len, default=above)
            step = self.steps.get((above, parents.get(above, "")))
            node = self.channels.node(step.space.program, name) if step else None
            callers = [task for task in step.tasks if task.node == node] if step else []
        for task in callers:
            task.children.append(space)


def split_ns(ns: str) -> tuple[str, str, int]:
    """The enclosing namespace, the `node:task` that called the subgraph, and its count of earlier calls."""
    above, _, last = ns.rpartition("|")
    if above and last.isdecimal():
        above, _, call = above.rpartition("|")
        return above, call, int(last)
    return above, last, 0


def last_nodes(js: JsCheckpoint) -> list[str]:
    """The nodes that ran most recently, judged as JS's `updateState` does."""
    latest = {
        name: max(map(float, seen.values()))
        for name, seen in js.seen.items()
        if seen and name not in ("__interrupt__", "__input__")
    }
    newest = max(latest.values(), default=0)
    return [name for name, version in latest.items() if version == newest]


def _newest(versions: dict[str, Any], channel: str) -> float:
    return float(versions.get(channel, 0))


def _task_id(js: JsCheckpoint, node: str, kind: str, cause: Any) -> str:
    parts = [f"{js.ns}|{node}" if js.ns else node, str(js.metadata["step"] + 1), node, kind, cause]
    name = json.dumps(parts, separators=(",", ":"), ensure_ascii=False).encode()
    h = _digest(bytes.fromhex(js.id.replace("-", "")) + name)  # A version 5 UUID.
    return f"{h[:8]}-{h[8:12]}-5{h[13:16]}-{'89ab'[int(h[16], 16) % 4]}{h[17:20]}-{h[20:]}"


def _digest(data: bytes) -> str:
    return sha1(data, usedforsecurity=False).hexdigest()[:32]
