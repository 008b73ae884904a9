"""One task of the port beside the JS task that it should repeat."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any, TypeVar

from sharedgraph.engine.control import END, START
from sharedgraph.engine.job import Paused, ToParent
from sharedgraph.engine.snapshot import by_key
from sharedgraph.engine.task import Task
from sharedgraph.errors import InvalidMessageError
from sharedgraph.messages import to_messages
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.matching import MISSING, Mismatch
from sharedgraph.porting.recording import TraceError
from sharedgraph.porting.walk import Diverged, Walk, compare_errors

T = TypeVar("T")


class Visit:
    """The lists hold what JS did that the port has yet to do."""

    def __init__(self, walk: Walk, task: Task, record: trace.Task, position: int, tools_run: bool) -> None:
        self.walk, self.task, self.record, self.matcher = walk, task, record, walk.matcher
        self.step, self.order, self._events = walk.number, (*walk.order, walk.index, position), count()
        scopes = list(record.with_tools()) if tools_run else [record]
        self.models = list(enumerate(request for scope in scopes for request in scope.models))
        self.graphs = [run for scope in scopes for run in scope.graphs]
        self.tools = list(record.tools)
        self.reads = [use for scope in scopes for use in scope.store if use.op != "put"]
        self.writes = [use for scope in scopes for use in scope.store if use.op == "put"]
        self.all_reads = tuple(self.reads)

    def next_order(self) -> tuple[int, ...]:
        return (*self.order, next(self._events))

    def report(self, found: Mismatch | None) -> None:
        if found:
            self.walk.report(found, self.task.node.name, self.step, self.next_order())

    def finish(self, error: BaseException | None) -> None:
        self.report(next(filter(None, self._checks(error)), None))

    def _checks(self, error: BaseException | None) -> Iterator[Mismatch | None]:
        record, matcher = self.record, self.matcher
        paused = error if isinstance(error, Paused) else None
        yield compare_errors(matcher, record, error)
        if paused or record.status == "paused":
            asked = [question.interrupt for question in paused.questions] if paused else []
            values = [from_js(each.value) for each in record.interrupts]
            yield matcher.compare("interrupts", values, [each.value for each in asked])
            for theirs, ours in zip(record.interrupts, asked, strict=False):
                self.walk.follower.places[str(theirs.id)] = ours.id
        if record.status == "failed":
            return
        for index, request in self.models:
            yield matcher.mismatch(f"model[{index}]", from_js(request.messages), MISSING)
        for run in self.graphs:
            yield matcher.mismatch("subgraph", list(run.graph.nodes), MISSING)
        for write in self.writes:
            yield matcher.mismatch("store.put", describe_write(write), MISSING)
        if record.status == "escaped" or isinstance(error, ToParent):
            # What the command does is compared in the graph that it is for.
            sides = record.status == "escaped", isinstance(error, ToParent)
            yield matcher.compare("to_parent", *sides)
        elif record.status == "done" and error is None:
            if record.node != START:
                yield self._compare_update()
            yield from self._compare_route()

    def _compare_update(self) -> Mismatch | None:
        program, renames = self.task.run.program, self.matcher.renames
        python = by_key(self.task.shown)
        written = [
            pair for pair in self.record.update if pair[1] is not None or renames.find(pair[0], python)
        ]
        js = by_key([(renames.key(program, key), from_js(value)) for key, value in written])
        for key, value in python.items():
            # Elsewhere None may stand for a missing key, but here it clears a value that JS kept.
            cleared = value is None and key not in js and self.task.run.state.values.get(key) is not None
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
        python = [*sorted({*task.goto, *task.node.edges, *joined}), *[node for node, _, _ in task.sends]]
        if js != python:
            yield self.matcher.mismatch("route", js or [END], python or [END])
        args = [from_js(send.arg) for send in record.sends]
        yield self.matcher.compare("sends", args, [arg for _, arg, _ in task.sends])


def describe_write(write: trace.StoreUse) -> dict[str, Any]:
    return {"namespace": list(write.namespace), "key": write.key, "value": from_js(write.value)}


def _as_messages(update: Any) -> Any:
    """It is the same update whether its messages come singly, in a list or in several writes."""
    writes = update.get("$writes", [update]) if isinstance(update, dict) else [update]
    try:
        return [message for write in writes for message in to_messages(write)]
    except InvalidMessageError:
        return update


def claim(
    visits: list[Visit], pending: Callable[[Visit], list[T]], differs: Callable[[T], Mismatch | None]
) -> tuple[Visit, T] | None:
    """Take what JS did that equals what the port is doing. Failing that, take the next and report it.

    Calls that a node makes side by side come in any order. There are several visits to choose from
    only if a node has started a thread without its context.
    """
    first = None
    for visit in visits:
        for index, item in enumerate(pending(visit)):
            found = differs(item)
            if found is None:
                return visit, pending(visit).pop(index)
            first = first or (visit, found)
    if first is None:
        return None
    visit, found = first
    visit.report(found)
    return visit, pending(visit).pop(0)


def unexpected(visits: list[Visit], kind: str, python: Any) -> BaseException:
    """Report a call that JS did not make, and return what to raise, as there is nothing to answer it with."""
    if not visits:
        return TraceError(f"A {kind} was called outside the nodes of a replay, where nothing is recorded.")
    visits[0].report(Mismatch(kind, MISSING, python))
    return Diverged()
