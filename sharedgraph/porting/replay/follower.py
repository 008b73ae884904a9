"""Watches a port as it runs, and pairs each of its runs and tasks with the recorded one."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from sharedgraph.control import START, UNSET, Command, Send
from sharedgraph.engine import Handoff, Paused, RunView, TaskView
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.findings import CutShort, Diverged, Findings
from sharedgraph.porting.replay.matching import Matcher, Mismatch
from sharedgraph.porting.replay.pending import claim, unanswerable
from sharedgraph.porting.replay.results import ReplayResult
from sharedgraph.porting.replay.stand_in_store import StandInStore
from sharedgraph.porting.replay.visit import Visit
from sharedgraph.porting.replay.walk import Walk
from sharedgraph.porting.sandbox import Sandbox
from sharedgraph.porting.trace import TraceError
from sharedgraph.program.model import Program

_VISIT: ContextVar[Visit | None] = ContextVar("sharedgraph_visit", default=None)


class Follower(Sandbox):
    """The sandbox of a replay, which knows the walk and the visit that running code belongs to."""

    def __init__(self, matcher: Matcher, tools_run: bool) -> None:
        self.matcher, self.tools_run, self.result = matcher, tools_run, ReplayResult()
        self.findings = Findings()
        self.store = StandInStore(matcher, self.visiting)
        super().__init__(self.store)
        self.fault: Exception | None = None  # What kept the two sides from being compared.
        self.expected: trace.Call | None = None
        self.root: Walk | None = None
        self._walks: dict[RunView, Walk] = {}
        self._visits: dict[TaskView, Visit] = {}

    def settle(self) -> None:
        with self.lock:
            while self.findings.unsettled:
                self.findings.unsettled.pop()()

    @contextmanager
    def _comparing(self) -> Iterator[None]:
        with self.lock:
            try:
                yield
            except (CutShort, TraceError):
                raise
            except Exception as error:
                # Raised as it is, it would pass for a failure of the port's node, or be caught there.
                self.fault = error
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
            outermost = self.root is None
            if self.expected and outermost:
                walk = self.root = Walk(self.findings, self.store, run, self.expected)
            else:
                walk = self._nested(run, visits)
            self._walks[run] = walk
        try:
            # Only the caller learns whether the outermost run has paused, so it finishes that walk.
            with nullcontext() if walk is self.root else self._then(walk.finish):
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
        visits = [self._visits[task]] if task in self._visits else visits
        nodes, find = [*run.program.nodes][1:], self.matcher.renames.find
        shapes = sum((visit.shapes for visit in visits), Counter[tuple[str, ...]]())
        fitting = {
            shape: calls for shape, calls in shapes.items() if all(find(node, nodes) for node in shape)
        }

        def differs(record: trace.Run) -> Mismatch | None:
            """The input only tells calls of one graph apart. What matters of it is compared as the state."""
            if record.graph.nodes not in fitting:
                return Mismatch("subgraph", list(record.graph.nodes), nodes)
            if sum(fitting.values()) == 1:
                return None
            return self.matcher.compare("subgraph.input", from_js(record.input.value), run.input)

        claimed = claim([visit.graphs for visit in visits], {"nodes": nodes, "input": run.input}, differs)
        if claimed is None:
            raise unanswerable(visits, "subgraph")
        visit, record = claimed
        return Walk(
            self.findings,
            self.store,
            run,
            record,
            visit.next_order(),
            f"{visit.walk.prefix}{visit.task.node.name}/",
        )

    @contextmanager
    def task(self, task: TaskView) -> Iterator[None]:
        if task.is_subtask or task.run not in self._walks:
            yield  # A tool call is part of its node's visit, and `update_state` is compared by its result.
            return
        with self._comparing():
            walk = self._walks[task.run]
            visit = self._visits[task] = Visit(walk, task, *walk.record_of(task), self.tools_run)
            self.result.nodes += task.node.name != START
        _VISIT.set(visit)
        try:
            with self._then(visit.finish):
                yield
        finally:
            with self.lock:
                del self._visits[task]

    def given(self, program: Program, given: trace.Given, as_update: bool = True) -> Any:
        """A recorded input, or a tool's result, as the port should get it."""
        command, renames = given.command, self.matcher.renames

        def carry(value: Any) -> Any:
            return self.matcher.carry(from_js(value))

        def update(value: Any, drop: bool = True) -> Any:
            """JS drops the keys that its state lacks, and so do we if the port lacks them too."""
            if not isinstance(value, dict):
                return carry(value)
            keys = {key: renames.find(key, program.keys) for key in value}
            return {name or key: carry(value[key]) for key, name in keys.items() if name or not drop}

        if command is None:
            return update(given.value) if as_update else carry(given.value)
        resume = command.resume if "resume" in command.model_fields_set else UNSET
        if isinstance(resume, dict) and resume and resume.keys() <= self.findings.places.keys():
            resume = {self.findings.places[id]: carry(answer) for id, answer in resume.items()}
        else:
            resume = carry(resume)
        if command.graph and (visit := _VISIT.get()) and (caller := visit.task.run.caller):
            program = caller.run.program
        goto = [
            renames.find(to, program.nodes) or to
            if isinstance(to, str)
            else Send(renames.node(program, to.node), update(to.arg, drop=False))
            for to in command.goto
        ]
        graph = command.graph and Command.PARENT
        return Command(update=update(command.update), goto=goto, resume=resume, graph=graph)
