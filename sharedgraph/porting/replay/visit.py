"""One task of the port beside the JS task that it should repeat."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from sharedgraph.control import END, START
from sharedgraph.engine import Handoff, Paused, TaskView, by_key
from sharedgraph.errors import InvalidMessageError
from sharedgraph.messages import to_messages
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.matching import MISSING, Mismatch
from sharedgraph.porting.replay.pending import Pending
from sharedgraph.porting.replay.walk import Walk, compare_errors


class Visit:
    """It holds what JS did that the port has yet to do."""

    def __init__(
        self, walk: Walk, task: TaskView, record: trace.Task, position: int, tools_run: bool
    ) -> None:
        self.walk, self.task, self.record, self.matcher = walk, task, record, walk.matcher
        self.findings = walk.findings
        self.step, self.order, self._events = walk.number, (*walk.order, walk.index, position), count()
        scopes = list(record.with_tools()) if tools_run else [record]
        requests = enumerate(request for scope in scopes for request in scope.models)
        uses = [use for scope in scopes for use in scope.store]
        self.models = Pending(self, "model", requests, lambda each: from_js(each[1].messages))
        self.graphs = Pending(
            self, "subgraph", (run for scope in scopes for run in scope.graphs), _describe_run
        )
        self.tools = Pending(self, "tool", record.tools, describe_tool_use)
        self.writes = Pending(self, "store.put", (use for use in uses if use.op == "put"), describe_write)
        self.reads = [use for use in uses if use.op != "put"]
        self.shapes = Counter(run.graph.nodes for run in self.graphs.items)
        self.all_reads = tuple(self.reads)

    def next_order(self) -> tuple[int, ...]:
        return (*self.order, next(self._events))

    def report(self, found: Mismatch | None, order: tuple[int, ...] = ()) -> None:
        if found:
            self.walk.report(found, self.task.node.name, self.step, order or self.next_order())

    def finish(self, error: BaseException | None) -> None:
        self.report(next(filter(None, self._checks(error)), None))

    def _checks(self, error: BaseException | None) -> Iterator[Mismatch | None]:
        record, matcher = self.record, self.matcher
        paused = error if isinstance(error, Paused) else None
        yield compare_errors(matcher, record, error)
        if paused or record.status == "paused":
            asked = paused.interrupts if paused else []
            values = [from_js(each.value) for each in record.interrupts]
            yield matcher.compare("interrupts", values, [each.value for each in asked])
            for theirs, ours in zip(record.interrupts, asked, strict=False):
                self.findings.places[str(theirs.id)] = ours.id
        if record.status == "failed":
            return
        for index, request in self.models.items:
            yield matcher.mismatch(f"model[{index}]", from_js(request.messages), MISSING)
        yield from self.graphs.omissions()
        yield from self.writes.omissions()
        if record.status == "escaped" or isinstance(error, Handoff):
            # What the command does is compared in the graph that it is for.
            sides = record.status == "escaped", isinstance(error, Handoff)
            yield matcher.compare("to_parent", *sides)
        elif record.status == "done" and error is None:
            if record.node != START:
                yield self._compare_update()
            yield from self._compare_route()

    def _compare_update(self) -> Mismatch | None:
        program, renames = self.task.run.program, self.matcher.renames
        python = by_key(self.task.update())
        written = [
            pair for pair in self.record.update if pair[1] is not None or renames.find(pair[0], python)
        ]
        js = by_key([(renames.key(program, key), from_js(value)) for key, value in written])
        for key, value in python.items():
            # Elsewhere None may stand for a missing key, but here it clears a value that JS kept.
            cleared = value is None and key not in js and self.task.run.values.get(key) is not None
            if cleared and (found := self.matcher.mismatch(f"update.{key}", MISSING, None)):
                return found
        for key in js.keys() & python.keys():
            if program.keys[key].holds_messages:
                js[key], python[key] = _as_messages(js[key]), _as_messages(python[key])
        return self.matcher.compare("update", js, python)

    def _compare_route(self) -> Iterator[Mismatch | None]:
        task, record, program = self.task, self.record, self.task.run.program

        def named(nodes: Iterable[str]) -> list[str]:
            return [self.matcher.renames.node(program, node) for node in nodes if node != END]

        sent = named(send.node for send in record.sends)
        js = [*sorted(set(named([*record.goto, *self.walk.edges.get(record.node, ())]))), *sent]
        joined = [program.gates[gate].target for gate in task.node.joins]
        python = [*sorted({*task.goto, *task.node.edges, *joined}), *[node for node, _ in task.sends()]]
        if js != python:
            yield self.matcher.mismatch("route", js or [END], python or [END])
        args = [from_js(send.arg) for send in record.sends]
        yield self.matcher.compare("sends", args, [arg for _, arg in task.sends()])


def describe_write(write: trace.StoreUse) -> dict[str, Any]:
    return {"namespace": list(write.namespace), "key": write.key, "value": from_js(write.value)}


def describe_tool_use(use: trace.ToolUse) -> dict[str, Any]:
    return {"name": use.name, "args": from_js(use.args), "id": use.id}


def _describe_run(run: trace.Run) -> dict[str, Any]:
    return {"nodes": list(run.graph.nodes), "input": from_js(run.input.value)}


def _as_messages(update: Any) -> Any:
    """It is the same update whether its messages come singly, in a list or in several writes."""
    writes = update.get("$writes", [update]) if isinstance(update, dict) else [update]
    try:
        return [message for write in writes for message in to_messages(write)]
    except InvalidMessageError:
        return update
