"""One run of the port, nested or not, beside the JS run that it should repeat, step by step."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

from sharedgraph.codec import decode
from sharedgraph.control import START
from sharedgraph.engine import Paused, RunView, TaskView
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.agents import without_jump
from sharedgraph.porting.replay.findings import CutShort, Diverged, Finding, Findings, stub_in
from sharedgraph.porting.replay.matching import MISSING, Matcher, Mismatch
from sharedgraph.porting.replay.recorded_store import RecordedStore
from sharedgraph.program.model import Program
from sharedgraph.storage.addresses import checkpoint_text


class Walk:
    """A run of the port, paired with a recorded one.

    Differences are sorted by `order`, so the first is the same however parallel tasks interleave.
    """

    def __init__(
        self,
        findings: Findings,
        store: RecordedStore,
        run: RunView,
        record: trace.Run,
        order: tuple[int, ...] = (),
        prefix: str = "",
    ) -> None:
        self.findings = findings
        self.store = store
        self.matcher = store.matcher
        self.run = run
        self.record = record
        self.order = order
        self.prefix = prefix
        self.nodes = {
            node: self.matcher.renames.node(run.program, node) for node in (START, *record.graph.nodes)
        }
        self.edges: dict[str, list[str]] = {}
        for source, target in record.graph.edges:
            self.edges.setdefault(source, []).append(target)
        self.index = -1
        self.number: int | None = None
        self._tasks: Sequence[TaskView] = ()
        self._open: trace.Step | None = None
        self._records: dict[TaskView, tuple[trace.Task, int]] = {}
        alone = all(len(each.tasks) <= 1 for each in run.lineage())
        for key, shared in record.shared.items():
            store.load_shared(self._namespace(key, shared), shared.entries, alone)

    def report(
        self, found: Mismatch | None, node: str | None, step: int | None = None, order: tuple[int, ...] = ()
    ) -> None:
        if found:
            name = self.prefix + node if node else self.prefix.removesuffix("/") or None
            place = order or (*self.order, self.index, len(self._tasks))
            self.findings.found.append(Finding(place, self.number if step is None else step, name, found))

    def record_of(self, task: TaskView) -> tuple[trace.Task, int]:
        """What JS did in this task, and the task's place in its step."""
        if not (self._tasks and self._tasks[0].is_current):
            self._close_step()
            self._open_step(self.run.tasks)
        if task not in self._records:
            raise CutShort("The recording ends here.") if self.record.status == "stopped" else Diverged
        record, position = self._records[task]
        if record.status is None:
            # JS may have finished it before a failure that, in the port, came too soon for it.
            record = self.findings.finished.get(record.id, record)
        if record.status in (None, "stopped") and not (self._open and self._open.state is not None):
            raise CutShort("JS did not finish this task.")
        return record, position

    def _open_step(self, tasks: Sequence[TaskView]) -> None:
        self._tasks = tasks
        self._records = {}
        names = sorted(task.node.name for task in tasks)
        step = self._next_step(names)
        if step is None and self.record.status == "stopped":
            return
        if step is None or self._names(step) != names:
            self._report_other_nodes(step, names)
        differs = self.findings.found or self.findings.unsettled
        if step is None or (differs and not self.prefix) or self._names(step) != names:
            return
        self._open = step
        places = self.findings.places
        places.setdefault(step.checkpoint, checkpoint_text(self.run.checkpoint))
        waiting: dict[str, deque[trace.Task]] = defaultdict(deque)
        for record in sorted(step.tasks, key=lambda record: record.sent):
            waiting[self.nodes[record.node]].append(record)
        for position, task in enumerate(tasks):
            record = waiting[task.node.name].popleft()
            self._records[task] = record, position
            places[record.ns] = task.ns
            if record.status == "done":
                self.findings.finished[record.id] = record

    def _next_step(self, names: list[str]) -> trace.Step | None:
        """Pass over the steps that run nothing in the port: the input, and one that a pause had finished."""
        for index in range(self.index + 1, len(self.record.steps)):
            step = self.record.steps[index]
            self.index = index
            self.number = step.number
            is_input = step.tasks[0].node == START
            ran = not is_input and any(task.status for task in step.tasks)
            if ran or self._names(step) == names:
                return step
            if is_input and self.run.parent_checkpoint:
                self.findings.places.setdefault(step.checkpoint, checkpoint_text(self.run.parent_checkpoint))
            self._compare_state(step, ())
        self.index = len(self.record.steps)
        return None

    def _names(self, step: trace.Step) -> list[str]:
        return sorted(self.nodes.get(task.node, task.node) for task in step.tasks)

    def _report_other_nodes(self, step: trace.Step | None, python: list[str]) -> None:
        """The routes that led here agreed, so the fault lies in when a node waits or the run pauses."""
        js = self._names(step) if step else []
        odd = min(name for name in {*js, *python} if js.count(name) != python.count(name))
        number = None
        if step:
            number = step.number
        elif self.number is not None:
            number = self.number + 1
        self.report(Mismatch("nodes", js, python), odd, number, (*self.order, self.index, -1))

    def _close_step(self) -> None:
        step = self._open
        self._open = None
        if step and not self._tasks[0].is_current:
            self._compare_state(step, self._tasks)

    def _compare_state(self, step: trace.Step, tasks: Sequence[TaskView]) -> None:
        """A key that differs after its updates agreed has another reducer or another default."""

        def blame(key: str, found: Mismatch | None) -> None:
            if found:
                writers = (task.node.name for task in tasks if any(name == key for name, _ in task.update()))
                self.report(found, next(writers, self._names(step)[0]))

        program = self.run.program
        state = without_jump(step.state or {}, program)
        for key, found in compare_values(self.matcher, program, state, self.run.values):
            blame(key, found)
        for key, shared in step.shared.items():
            blame(self.matcher.renames.key(self.run.program, key), self._compare_shared(key, shared))

    def _compare_shared(self, js_key: str, shared: trace.Shared) -> Mismatch | None:
        key = self.matcher.renames.key(self.run.program, js_key)
        namespace = self._namespace(js_key, shared)
        python = self.run.namespace_of(key) or MISSING
        if python != namespace:
            return self.matcher.mismatch(f"store.{key}.namespace", namespace, python)
        # Any further entry is from a subgraph or a sibling, whose writes a JS run does not see.
        stored = self.store.entries(namespace)
        js_names = map(self.matcher.fresh.translate, shared.entries)
        names = [self.matcher.renames.match("fields", name, stored) for name in js_names]
        values = {name: decode(stored[name]) for name in names if name}
        return self.matcher.compare(f"store.{key}", from_js(shared.entries), values)

    def _namespace(self, key: str, shared: trace.Shared) -> tuple[str, ...]:
        _, scope, _, owner = shared.namespace
        program = self.run.program
        renames = self.matcher.renames
        scope = renames.match("config", scope, program.scope_keys) or scope
        return "scoped", scope, renames.key(program, key), self.matcher.with_ids(owner)

    def finish(self, error: BaseException | None) -> None:
        record = self.record
        paused = isinstance(error, Paused)
        self._close_step()
        if record.checkpoint:
            self.findings.places.setdefault(record.checkpoint, checkpoint_text(self.run.checkpoint))
        if record.status == "stopped" and (error is None or isinstance(error, CutShort)):
            return
        culprits = [task.node.name for task in self._tasks if task.status == "failed"]
        self.report(compare_errors(self.matcher, record, error), culprits[0] if culprits else None)
        if isinstance(error, Exception) and not self._tasks:
            return  # It failed on its input or its config, and may have no state to compare.
        if step := self._next_step([]):
            self._report_other_nodes(step, [])
        elif paused != (record.status == "paused"):
            self.report(self.matcher.mismatch("paused", not paused, paused), None)


def compare_errors(matcher: Matcher, record: trace.Ending, error: BaseException | None) -> Mismatch | None:
    """Both sides must fail or neither. Each language words its errors in its own way."""
    js = describe_error(record) or MISSING
    if stub_in(error):
        return Mismatch("error", js, error)  # Code that is not written matches nothing, not even a failure.
    if isinstance(error, Exception) == (record.status == "failed"):
        return None
    return matcher.mismatch("error", js, error if isinstance(error, Exception) else MISSING)


def describe_error(record: trace.Ending) -> str | None:
    return f"{record.error.name}: {record.error.message}" if record.error else None


def compare_values(
    matcher: Matcher, program: Program, js: Mapping[str, Any], python: Mapping[str, Any]
) -> list[tuple[str, Mismatch | None]]:
    """Each key that JS has set, beside the port's."""
    pairs = [
        (matcher.renames.key(program, key), value)
        for key, value in js.items()
        if value is not None or matcher.renames.find(key, python)
    ]
    return [
        (key, matcher.compare(f"state.{key}", from_js(value), python.get(key, MISSING)))
        for key, value in pairs
    ]
