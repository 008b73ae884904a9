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
from sharedgraph.porting.replay.agents import restates, without_jump
from sharedgraph.porting.replay.matching import MISSING, Mismatch
from sharedgraph.porting.replay.pending import Pending
from sharedgraph.porting.replay.walk import Walk, compare_errors
from sharedgraph.state.reducers import add_messages


class Visit:
    """A task of the port, with what JS did in that task and the port has yet to do."""

    def __init__(
        self, walk: Walk, task: TaskView, record: trace.Task, position: int, tools_run: bool
    ) -> None:
        self.walk = walk
        self.task = task
        self.record = record
        self.matcher = walk.matcher
        self.findings = walk.findings
        self.name = walk.prefix + task.node.name
        self.step = walk.number
        self.order = (*walk.order, walk.index, position)
        self._events = count()

        # What a tool did is expected of the port only if its code runs.
        scopes = list(record.with_tools()) if tools_run else [record]
        requests = [request for scope in scopes for request in scope.models]
        runs = [run for scope in scopes for run in scope.graphs]
        tool_uses = [use for scope in scopes for use in scope.tools]
        store_uses = [use for scope in scopes for use in scope.store]
        self.models = Pending(self, "model", enumerate(requests), lambda each: from_js(each[1].messages))
        self.graphs = Pending(self, "subgraph", runs, _describe_run)
        self.tools = Pending(self, "tool", tool_uses, describe_tool_use)
        self.writes = Pending(
            self, "store.put", [use for use in store_uses if use.op == "put"], describe_write
        )
        task_uses = [use for scope in scopes for use in scope.tasks or ()]
        self.tasks = Pending(self, "task", task_uses, _describe_task_use)
        self.reads = [use for use in store_uses if use.op != "put"]
        self.all_reads = tuple(self.reads)
        self.shapes = Counter(run.graph.nodes for run in runs)
        self.calls_made: dict[str, list[Any]] = {"models": [], "tools": []}

    def next_order(self) -> tuple[int, ...]:
        return (*self.order, next(self._events))

    def report(self, found: Mismatch | None, order: tuple[int, ...] = ()) -> None:
        if found:
            self.walk.report(found, self.task.node.name, self.step, order or self.next_order())

    def finish(self, error: BaseException | None) -> None:
        """Compare how the task ended. If that is unlike JS, all else would differ because of it."""
        ending = compare_errors(self.matcher, self.record, error) or self._compare_interrupts(error)
        if ending or self.record.status == "failed":
            self.report(ending)
            return
        for found in (*self._omissions(), *self._compare_result(error)):
            self.report(found)

    def describe(self, error: BaseException | None) -> dict[str, Any]:
        """The port's side of a `NodeCall`."""
        return {
            "status": _status(error),
            "input": self.walk.run.input if self.task.node.name == START else self.task.input(),
            **self.calls_made,
            "update": by_key(self.task.update()),
            "route": [] if error else self._route(),
            "interrupts": [each.value for each in error.interrupts] if isinstance(error, Paused) else [],
            "error": error if isinstance(error, Exception) else None,
        }

    def _compare_interrupts(self, error: BaseException | None) -> Mismatch | None:
        asked = error.interrupts if isinstance(error, Paused) else []
        for theirs, ours in zip(self.record.interrupts, asked, strict=False):
            self.findings.places[str(theirs.id)] = ours.id
        if not (isinstance(error, Paused) or self.record.status == "paused"):
            return None
        values = [from_js(each.value) for each in self.record.interrupts]
        return self.matcher.compare("interrupts", values, [each.value for each in asked])

    def _omissions(self) -> Iterator[Mismatch | None]:
        for index, request in self.models.omitted():
            yield self.matcher.mismatch(f"model[{index}]", from_js(request.messages), MISSING)
        for use in self.tools.omitted():
            # On a resume JS calls all of a node's tools again, and the port only those that had not finished.
            if use.status != "stopped" and (self.record.id, use.id) not in self.findings.finished_tools:
                yield self.matcher.mismatch("tool", describe_tool_use(use), MISSING)
        for task_use in self.tasks.omitted():
            if task_use.status != "stopped":
                yield self.matcher.mismatch("task", _describe_task_use(task_use), MISSING)
        yield from self.graphs.omissions()
        yield from self.writes.omissions()

    def _compare_result(self, error: BaseException | None) -> Iterator[Mismatch | None]:
        record = self.record
        escaped = record.status == "escaped"
        if escaped or isinstance(error, Handoff):
            # What the command does is compared in the graph that it is for.
            yield self.matcher.compare("to_parent", escaped, isinstance(error, Handoff))
        elif record.status == "done" and error is None:
            if record.node != START:
                yield from self._compare_update()
            yield from self._compare_route()

    def _compare_update(self) -> Iterator[Mismatch | None]:
        program = self.task.run.program
        renames = self.matcher.renames
        before = self.task.run.values
        python = by_key(self.task.update())
        js = {}
        written = by_key([(key, from_js(value)) for key, value in self.record.update])
        for js_key, value in without_jump(written, program).items():
            if value is not None or renames.find(js_key, python):
                js[renames.key(program, js_key)] = value
        for key in {**js, **python}:
            theirs = js.get(key, MISSING)
            ours = python.get(key, MISSING)
            if theirs is MISSING and ours is None and before.get(key) is None:
                continue  # None may stand for a missing key, unless it clears a value that JS kept.
            if ours is MISSING and restates(self.record.node):
                ours = before.get(key, MISSING)
            if program.keys[key].holds_messages and key in js and ours is not MISSING:
                theirs = _as_messages(theirs)
                ours = _as_messages(ours)
                if restates(self.record.node) and len(theirs) > len(ours):
                    ours = add_messages(before.get(key, []), ours)
            yield self.matcher.compare(f"update.{key}", theirs, ours)

    def _route(self) -> list[str]:
        task = self.task
        joined = [task.run.program.gates[gate].target for gate in task.node.joins]
        return [*sorted({*task.goto, *task.node.edges, *joined}), *[node for node, _ in task.sends()]]

    def _compare_route(self) -> Iterator[Mismatch | None]:
        record = self.record

        def named(nodes: Iterable[str]) -> list[str]:
            return [self.matcher.renames.node(self.task.run.program, node) for node in nodes if node != END]

        targets = named([*record.goto, *self.walk.edges.get(record.node, ())])
        js = [*sorted(set(targets)), *named(send.node for send in record.sends)]
        python = self._route()
        if js != python:
            yield self.matcher.mismatch("route", js or [END], python or [END])
            return
        for index, (sent, (_, arg)) in enumerate(zip(record.sends, self.task.sends(), strict=False)):
            yield self.matcher.compare(f"sends[{index}]", from_js(sent.arg), arg, kind="state")


def _status(error: BaseException | None) -> str:
    """How a task ended, in the words of a trace."""
    if isinstance(error, Paused):
        return "paused"
    if isinstance(error, Handoff):
        return "escaped"
    return "failed" if error else "done"


def describe_write(write: trace.StoreUse) -> dict[str, Any]:
    return {"namespace": list(write.namespace), "key": write.key, "value": from_js(write.value)}


def describe_tool_use(use: trace.ToolUse) -> dict[str, Any]:
    return {"name": use.name, "args": from_js(use.args), "id": use.id}


def _describe_task_use(use: trace.TaskUse) -> dict[str, Any]:
    return {"name": use.name, "args": from_js(use.args)}


def _describe_run(run: trace.Run) -> dict[str, Any]:
    return {"nodes": list(run.graph.nodes), "input": from_js(run.input.value)}


def _as_messages(update: Any) -> Any:
    """It is the same update whether its messages come singly, in a list or in several writes."""
    writes = update.get("$writes", [update]) if isinstance(update, dict) else [update]
    try:
        return [message for write in writes for message in to_messages(write)]
    except InvalidMessageError:
        return update
