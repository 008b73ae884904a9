"""Turns the steps of a JS thread into a saver's rows, and checks that the port can go on from them.

A step is *live* if a later call starts from it: the thread's newest, and the newest of each subgraph
that is unfinished or keeps its state. What the port lacks is an error there, and a note elsewhere.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace
from typing import Any

from sharedgraph.agents.tool_node import identity, latest_turn, open_calls, sent_calls
from sharedgraph.codec import decode, encode
from sharedgraph.control import START
from sharedgraph.engine import TaskResult, is_answer_map, label_by_place, labelled, make_label
from sharedgraph.porting.importer.delta_channels import COUNTERS
from sharedgraph.porting.importer.items import Entry, read_entries
from sharedgraph.porting.importer.records import ThreadError
from sharedgraph.porting.importer.steps import JsTask, JsThread, Step, split_ns
from sharedgraph.porting.importer.tool_calls import is_tool_node
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.renames import MissingNameError
from sharedgraph.program.model import Program
from sharedgraph.state.merge import Rejected, State
from sharedgraph.storage.addresses import (
    call_ns,
    gate_sources,
    gate_target,
    inner_ns,
    is_lasting,
    node_of,
    round_key,
    send_index,
    subtask_key,
    task_id,
    task_ns,
)
from sharedgraph.storage.deltas import Ref, pack, read
from sharedgraph.storage.rows import Checkpoint, Row, Saved, TaskRow

_NOT_THE_APPS = frozenset({"source", "step", "parents", "thread_id", "delta_writes_versioned", COUNTERS})


class ThreadRows:
    """`rows` has every checkpoint and task row, and `head` is the thread's newest checkpoint."""

    def __init__(
        self, thread: JsThread, note: Callable[[str], None], safe_metadata: Container[str] | None
    ) -> None:
        """Checkpoints keep the keys of their metadata that are in `safe_metadata`, or all if it is None."""
        self._thread = thread
        self._channels = thread.channels
        self._note = note
        self._safe_metadata = safe_metadata
        # Every enclosing task repeats a subgraph's question. The one that asked it is the deepest.
        by_depth = sorted(thread.tasks.values(), key=lambda task: len(task.step.space.js))
        self._askers = {id: task for task in by_depth for id, _ in task.writes.questions}
        self._saved = {step: (self._checkpoint(step), self._history(step)) for step in thread.steps.values()}
        self._live: set[Step] = set()
        for ns, space in thread.spaces.items():
            if not ns or (is_lasting(ns) and space.program):
                self._revive(space.steps[-1])
        for step, saved in self._saved.items():
            for fault in self._faults(step, saved):
                if step in self._live:
                    raise ThreadError(fault)
                note(f"In history only, where it is kept as JS had it: {fault}")
        self.rows: list[Row] = []
        for checkpoint, rows in self._saved.values():
            self.rows += (checkpoint, *rows.values())
        self.head = self._saved[thread.spaces[""].steps[-1]][0]

    def _ns(self, js: str) -> str:
        if not js:
            return ""
        above, call, count = split_ns(js)
        name, colon, js_id = call.partition(":")
        if task := self._thread.tasks.get(js_id):
            ns = task_ns(self._ns(above), task.node, task_id(task.step.id, task.key))
        else:
            node = self._channels.node(self._thread.program_at(above), name)
            ns = inner_ns(self._ns(above), node + colon + js_id)
        return call_ns(ns, int(count or 0))

    def _checkpoint(self, step: Step) -> Checkpoint:
        js = step.js
        steps = self._thread.steps
        own = {name: value for name, value in js.metadata.items() if name not in _NOT_THE_APPS}
        if self._safe_metadata is not None:
            own = {name: value for name, value in own.items() if name in self._safe_metadata}
        callers = [steps[id] for id in js.metadata.get("parents", {}).values() if id in steps]
        if js.metadata["source"] not in ("input", "loop", "update", "fork"):
            raise ThreadError(f"A checkpoint has the unknown source {js.metadata['source']!r}.")
        return Checkpoint(
            self._ns(step.space.js),
            step.id,
            step.parent.id if step.parent else None,
            js.metadata["step"],
            js.metadata["source"],
            self._values(step),
            tuple(sorted(set(step.nodes))),
            tuple(step.sends),
            step.gates,
            tuple(sorted(step.last)),
            {self._ns(caller.space.js): caller.id for caller in callers},
            self._channels.plain("metadata", from_js(own)) if own else None,
        )

    def _values(self, step: Step) -> Mapping[str, Ref]:
        """JS applies the update of a `Command` each time that it loads the checkpoint."""
        program = step.space.program
        if not (program and step.command and step.command.update):
            return step.values
        known = tuple(pair for pair in step.command.update if pair[0] in program.keys)
        command = TaskResult.load("the Command", TaskRow("", 0, "", "done", known))
        try:
            state = State.load(program.keys, step.values).merge(program.keys, [command], None)
        except Rejected as rejected:
            raise rejected.error from None
        return {**dict(step.command.update), **state.refs()}

    def _history(self, step: Step) -> dict[str, TaskRow]:
        return {
            task.key: self._row(task)
            for task in step.tasks
            if task.writes.finished or task.writes.error or task.writes.questions or task.node == START
        }

    def _row(self, task: JsTask) -> TaskRow:
        writes = task.writes
        space = task.step.space
        row = TaskRow(self._ns(space.js), task.step.id, task.key, "due", tuple(writes.update))
        row.questions = tuple(writes.questions)
        row.error = writes.error and writes.error.value
        if writes.finished:
            row.status = "done"
        elif writes.error and writes.error.turn >= writes.asked_at:
            row.status = "failed"
        elif writes.questions:
            row.status = "paused"
        if space.program and space.program.drops_unknown_keys:
            row.update = tuple(pair for pair in row.update if pair[0] in space.program.keys)
        return row

    def _called(self, task: JsTask) -> dict[str, TaskRow]:
        """The rows of a call of `task()` and, unless it has finished, of its own calls."""
        assert task.call
        row = self._row(task)
        returned = task.writes.returned
        result = returned and self._channels.result(task.node, task.call.hint, returned.value)
        row.update = labelled(label_by_place(task.call.place, task.node), result)
        if row.status == "done":
            return {task.key: row}
        return {task.key: row, **self._unfinished(task, row)}

    def _revive(self, step: Step) -> Saved:
        """Add what a step needs if it is to go on."""
        checkpoint, rows = self._saved[step]
        if step in self._live:
            return checkpoint, rows
        self._live.add(step)
        strays = [writes for writes in step.writes.values() if writes.finished or writes.questions]
        if any(writes.returned for writes in strays) or (strays and step.space.is_entrypoint):
            raise ThreadError(
                "It is half way through a task() or an entrypoint() whose name the port does not show. "
                "Give it as a rename, even if it is the same in JS: --rename fetchUser=fetch_user."
            )
        if strays:
            raise ThreadError("Its last step has results of a task that is not due. Let JS finish that step.")
        for task in step.tasks:
            row = rows.get(task.key) or TaskRow(checkpoint.ns, step.id, task.key, "due")
            if row.status == "done":
                row.goto, row.sends = tuple(task.writes.goto), tuple(task.writes.sends)
            else:
                rows.update(self._unfinished(task, row))
                rows.update(self._tool_call(task, row))
            if row.status != "due" or row.answers:
                rows[task.key] = row
        if not rows and checkpoint.source == "loop" and (step.tasks or self._stops_after(step, checkpoint)):
            # JS leaves no mark at a breakpoint, and lets a resume continue whatever stopped between steps.
            rows[""] = TaskRow(checkpoint.ns, step.id, "", "paused")
        return checkpoint, rows

    def _stops_after(self, step: Step, checkpoint: Checkpoint) -> bool:
        stops = step.space.program.config.get("interrupt_after", ()) if step.space.program else ()
        return not step.space.js and (stops == "*" or any(name in stops for name in checkpoint.last))

    def _unfinished(self, task: JsTask, row: TaskRow) -> dict[str, TaskRow]:
        """Give the row what its task waits for, and return the rows of the tasks that it has called."""
        writes = task.writes
        command = task.step.command
        called = {key: each for callee in task.called for key, each in self._called(callee).items()}
        below = [self._revive(child.steps[-1])[1] for child in task.children]
        inner = [each for rows in below for each in rows.values() if not each.is_subtask]
        inner += [called[callee.key] for callee in task.called]
        paused = [each for each in inner if each.status == "paused"]
        answers = list(writes.answers.value) if writes.answers else []
        if row.status == "paused" or (paused and not any(each.status == "failed" for each in inner)):
            questions = [question for each in paused for question in each.questions] or [
                question for question in row.questions if not self._askers[question[0]].writes.finished
            ]
            row.status, row.questions = "paused", tuple(dict(questions).items())
            row.asked = next((id for id, _ in row.questions if self._askers[id] is task), None)
        elif row.status == "failed" and command and command.answers and not below:
            # 0.3 does not save the answer of a task that then fails, and finds it in the Command again.
            alone = all(other is task or other.writes.finished for other in task.step.tasks)
            given, turn = command.answers
            unsaved = task.step.js.format < 4 and turn > (writes.answers.turn if writes.answers else -1)
            if alone and unsaved and not is_answer_map(given):
                answers.append(given)
        row.answers = tuple(
            self._channels.plain("an answer", answer) for answer in self._channels.renames.stored(answers)
        )
        return called

    def _tool_call(self, task: JsTask, row: TaskRow) -> dict[str, TaskRow]:
        """JS pauses a whole ToolNode, whereas here each call pauses by itself. One call must be the one."""
        step = task.step
        if not is_tool_node(step.space.program, task.node):
            return {}
        if task.children:
            raise ThreadError("It is half way through a graph that a tool calls. Let JS finish that call.")
        if not (row.asked or row.answers):
            return {}
        if (index := send_index(task.key)) is not None:
            given = decode(read(step.sends[index][1]))
        else:
            given = {name: decode(read(ref)) for name, ref in self._saved[step][0].values.items()}
        reply, results = latest_turn(given.get("messages", ()) if isinstance(given, dict) else ())
        calls = open_calls(reply, results) if reply else sent_calls(given)
        if len(calls) != 1:
            if row.answers:
                self._note("JS does not record which tool call was answered, so some will ask again.")
            return {}
        label = make_label(0, *identity(calls[0], reply.id if reply else None))
        call = replace(row, key=subtask_key(round_key(task.key, 0), 0), update=labelled(label))
        row.asked, row.answers = None, ()
        return {call.key: call}

    def _faults(self, step: Step, saved: Saved) -> Iterator[str]:
        """What the port lacks to go on from this step."""
        (checkpoint, rows), program = saved, step.space.program
        if program is None:
            yield self._hidden_graph(step.space.js)
            return
        if step.space.js and (program.saver is True) == (":" in step.space.js):
            caller = node_of(split_ns(checkpoint.ns)[1])
            yield f'The subgraph of "{caller}" has checkpointer=True on one side only.'
        updates = [pair for row in rows.values() if not row.is_subtask for pair in row.update]
        pairs = [*checkpoint.values.items(), *updates]
        sends = [*checkpoint.sends, *[send for row in rows.values() for send in row.sends]]
        nodes = [*checkpoint.nodes, *[name for row in rows.values() for name in row.goto]]
        for name in [*nodes, *[name for name, _ in sends], *[gate_target(gate) for gate in step.gates]]:
            if name not in program.nodes:
                yield _missing(self._channels.renames.node, program, name)
        for name, ref in pairs:
            if name not in program.keys and not program.drops_unknown_keys:
                yield _missing(self._channels.renames.key, program, name)
            elif name in program.keys and program.keys[name].shared and read(ref) not in (b"{}", b"null"):
                yield f'JS kept "{name}" in the thread, but the port makes it a SharedValue.'
        for gate in step.gates.keys() - program.gates.keys():
            sources = gate_sources(gate)
            target = gate_target(gate)
            yield (
                f'JS has a join from {sources} to "{target}", which the port lacks.'
                if sources
                else (f'JS defers "{target}", but the port lacks defer=True there.')
            )
        if misfits := self._channels.misfits:
            yield from (misfits[pair] for pair in (*pairs, *sends) if pair in misfits)

    def _hidden_graph(self, ns: str) -> str:
        if node := self._thread.node_at(ns):
            return (
                f'"{node.name}" calls a graph that the port does not list. '
                "Add it to add_node(subgraphs=[...]), or to entrypoint(subgraphs=[...])."
            )
        above, call, _ = split_ns(ns)
        program = self._thread.program_at(above)
        if program is None or above not in ("", *self._thread.spaces):
            return self._hidden_graph(above)
        return _missing(self._channels.renames.node, program, node_of(call))

    def settle_shared(self, scope: Mapping[str, str], has_store: bool) -> list[Entry]:
        """Put the shared writes that are still to land in their rows, and return those for the store.

        JS stores a step's shared writes when it completes or, outside a subgraph, pauses. A source that
        `has_store` holds those already.
        """
        entries = []
        for step, (_, rows) in self._saved.items():
            writers = [task for task in step.tasks if task.writes.shared and task.node != START]
            if not writers:
                continue
            statuses = {row.status for row in rows.values()}
            landed = step.completed or (
                "paused" in statuses and "failed" not in statuses and not step.space.js
            )
            if has_store if landed else step not in self._live:
                continue
            assert step.space.program
            for task in writers:
                for name, update in task.writes.shared:
                    key = step.space.program.keys[name]
                    found = read_entries(key, scope, update, step.id, self._channels.renames)
                    # What JS wrote is the whole entry, which a reducer must not add to the stored one.
                    if landed or key.entry_reducer:
                        entries += found
                    elif found:
                        edits = {entry.key: entry.value and entry.value.decode() for entry in found}
                        rows[task.key].shared += ((name, found[0].namespace, pack(encode(edits))[0]),)
        return entries


def _missing(require: Callable[[Program, str], Any], program: Program, name: str) -> str:
    try:
        require(program, name)
    except MissingNameError as error:
        return str(error)
    raise AssertionError(name)
