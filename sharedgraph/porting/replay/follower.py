"""Watches a port as it runs, and pairs each of its runs and tasks with the recorded one."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from sharedgraph.control import INTERRUPT, START
from sharedgraph.engine import Handoff, Paused, RunView, TaskView
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.feeding import Feeder
from sharedgraph.porting.replay.findings import CutShort, Diverged, Finding, Findings, Observations
from sharedgraph.porting.replay.matching import Matcher, Mismatch
from sharedgraph.porting.replay.pending import claim, unanswerable
from sharedgraph.porting.replay.stand_in_store import StandInStore
from sharedgraph.porting.replay.visit import Visit
from sharedgraph.porting.replay.walk import Walk, compare_errors
from sharedgraph.porting.sandbox import Sandbox
from sharedgraph.porting.trace import TraceError

_VISIT: ContextVar[Visit | None] = ContextVar("sharedgraph_visit", default=None)


class Follower(Sandbox):
    """The sandbox of a replay, which knows the walk and the visit that running code belongs to."""

    def __init__(self, matcher: Matcher, tools_run: bool, seen: Observations) -> None:
        self.matcher = matcher
        self.tools_run = tools_run
        self.seen = seen
        self.findings = Findings()
        self.feeder = Feeder(matcher, self.findings.places)
        self.store = StandInStore(matcher, self.visiting)
        super().__init__(self.store)
        self.node_calls = 0
        self.model_calls = 0
        self.root: Walk | None = None
        self._expected: trace.Run | None = None
        self._fault: Exception | None = None  # What kept the two sides from being compared.
        self._walks: dict[RunView, Walk] = {}
        self._visits: dict[TaskView, Visit] = {}

    async def follow(
        self, graph: CompiledStateGraph, record: trace.Run, input: Any, config: dict[str, Any]
    ) -> None:
        """Run the port, and compare that run with `record`."""
        self._expected = record
        self.root = None
        with suppress(Diverged):
            error = await _run(graph, record, input, config)
            if self.root:
                self.root.finish(error)
            else:
                self.findings.add_last(None, compare_errors(self.matcher, record, error))
        self._expected = None

    def take_findings(self) -> list[Finding]:
        """The differences since the last time, in their order."""
        if self._fault:
            raise self._fault
        with self.lock:
            while self.findings.unsettled:
                self.findings.unsettled.pop()()
            found = sorted(self.findings.found, key=lambda each: each.order)
            self.findings.found.clear()
        return found

    @contextmanager
    def _comparing(self) -> Iterator[None]:
        with self.lock:
            try:
                yield
            except (CutShort, TraceError):
                raise
            except Exception as error:
                # Raised as it is, it would pass for a failure of the port's node, or be caught there.
                self._fault = error
                raise Diverged from error

    @contextmanager
    def visiting(self) -> Iterator[list[Visit]]:
        """Hold the lock, and give the task that the running code belongs to, or all that it may."""
        with self._comparing():
            visit = _VISIT.get()
            yield [visit] if visit else list(reversed(self._visits.values()))

    @contextmanager
    def run(self, run: RunView) -> Iterator[None]:
        with self.visiting() as visits:
            if self._expected and self.root is None:
                walk = self.root = Walk(self.findings, self.store, run, self._expected)
            else:
                walk = self._nested(run, visits)
                self.seen.programs[walk.record.graph.nodes] = run.program
            self._walks[run] = walk
        try:
            if walk is self.root:
                yield  # Only `follow` learns whether the outermost run has paused, so it finishes that walk.
            else:
                with self._then(walk.finish):
                    yield
        finally:
            del self._walks[run]

    @contextmanager
    def _then(self, finish: Callable[[BaseException | None], None]) -> Iterator[None]:
        """Call `finish` with how the block ended, unless it was cancelled or the replay is over."""
        try:
            yield
        except (Exception, Paused, Handoff) as error:
            with self._comparing():
                finish(error)
            raise
        with self._comparing():
            finish(None)

    def _nested(self, run: RunView, visits: list[Visit]) -> Walk:
        task = run.caller.node_task if run.caller else None
        if task in self._visits:
            visits = [self._visits[task]]
        nodes = [name for name in run.program.nodes if name != START]
        fitting: Counter[tuple[str, ...]] = Counter()
        for visit in visits:
            for shape, calls in visit.shapes.items():
                if all(self.matcher.renames.find(node, nodes) for node in shape):
                    fitting[shape] += calls

        def differs(record: trace.Run) -> Mismatch | None:
            """The input only tells calls of one graph apart. What matters of it is compared as the state."""
            if record.graph.nodes not in fitting:
                return Mismatch("subgraph", list(record.graph.nodes), nodes)
            if fitting.total() == 1:
                return None
            return self.matcher.compare(
                "subgraph.input", from_js(record.input.value), run.input, kind="state"
            )

        claimed = claim([visit.graphs for visit in visits], {"nodes": nodes, "input": run.input}, differs)
        if claimed is None:
            raise unanswerable(visits, "subgraph")
        visit, record = claimed
        return Walk(self.findings, self.store, run, record, visit.next_order(), f"{visit.name}/")

    @contextmanager
    def task(self, task: TaskView) -> Iterator[None]:
        if task.is_subtask or task.run not in self._walks:
            yield  # A tool call is part of its node's visit, and `update_state` is compared by its result.
            return
        with self._comparing():
            walk = self._walks[task.run]
            record, position = walk.record_of(task)
            visit = self._visits[task] = Visit(walk, task, record, position, self.tools_run)
            if task.node.name != START:
                self.node_calls += 1

        def finish(error: BaseException | None) -> None:
            visit.finish(error)
            if self.seen.sides is not None:
                self.seen.sides[id(record)] = visit.describe(error)

        _VISIT.set(visit)
        try:
            with self._then(finish):
                yield
        finally:
            with self.lock:
                del self._visits[task]


async def _run(
    graph: CompiledStateGraph, record: trace.Run, input: Any, config: dict[str, Any]
) -> BaseException | None:
    """Run a graph, listening for tokens if JS's caller did. Return the failure or pause that it ends with."""
    try:
        if any(request.streamed is not None for scope in record.scopes() for request in scope.models):
            chunks = graph.astream(input, config, stream_mode=["values", "messages"], subgraphs=True)
            paused = any([_is_pause(chunk) async for _, mode, chunk in chunks if mode == "values"])
        else:
            paused = _is_pause(await graph.ainvoke(input, config, stream_mode="values"))
    except Exception as error:
        return error
    return Paused() if paused else None


def _is_pause(result: Any) -> bool:
    return isinstance(result, dict) and INTERRUPT in result
