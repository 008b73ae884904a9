"""One run of one graph: the parts that it is made of, and the tasks of its coming step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

from sharedgraph.codec import decode
from sharedgraph.concurrency.host import BLOCKING, Host
from sharedgraph.control import RunControl, Send, TimeoutPolicy
from sharedgraph.engine.call import Call
from sharedgraph.engine.commit import Committer
from sharedgraph.engine.graph_calls import GraphCall
from sharedgraph.engine.interrupts import Resume
from sharedgraph.engine.listeners import NOBODY, Listener, Listeners
from sharedgraph.engine.position import Position, Targets
from sharedgraph.engine.result import TaskResult
from sharedgraph.engine.session import Session
from sharedgraph.engine.shared import SharedState, only
from sharedgraph.engine.task import Task
from sharedgraph.engine.trail import describe_step
from sharedgraph.program.config import combine
from sharedgraph.program.schedule import due
from sharedgraph.state.entries import load_entry
from sharedgraph.state.merge import Rejected, State
from sharedgraph.state.message_list import MessageIds
from sharedgraph.storage.addresses import send_key
from sharedgraph.storage.rows import Row, TaskRow

_AT_THE_START = Position("", {})
_NO_STOPS: frozenset[str] = frozenset()


class Family:
    """What a run shares with the runs nested in it."""

    __slots__ = (
        "control",
        "deadlines",
        "finished_subgraphs",
        "lasting_callers",
        "resume",
        "session",
        "stops",
        "streamed",
        "targets",
        "unsaved_runs",
    )

    def __init__(self, call: Call) -> None:
        self.session = Session(call)
        self.resume = Resume()
        self.targets = Targets()
        self.streamed = MessageIds()  # The messages that the `messages` stream need not show again.
        self.lasting_callers: dict[str, Task] = {}  # The latest caller of each subgraph that keeps its state.
        self.unsaved_runs: dict[str, Run] = {}  # Without a saver, the runs that a retry may have to continue.
        self.control: RunControl | None = call.config.get("control")
        self.stops: frozenset[str] = _NO_STOPS  # Why its runs have stopped between steps: breakpoint, drain.
        self.deadlines: dict[Run, float] = {}  # When the step of each run with a `step_timeout` must end.
        self.finished_subgraphs: list[Run] = []  # Those that `durability="exit"` may yet have to save.

    def need_control(self) -> RunControl:
        """Any node may ask for a drain, even if the caller gave no control."""
        self.control = self.control or RunControl()
        return self.control

    def note_stop(self, why: str) -> None:
        with self.session.writing:
            self.stops |= {why}


class Run:
    """A graph that is running. A nested run has a `parent`, whose task `caller` made `graph_call`."""

    __slots__ = (
        "call",
        "caller",
        "committer",
        "family",
        "graph_call",
        "has_output",
        "host",
        "listeners",
        "parent",
        "position",
        "shared",
        "tasks",
    )

    def __init__(
        self,
        call: Call,
        parent: "Run | None" = None,
        caller: Task | None = None,
        graph_call: GraphCall | None = None,
    ) -> None:
        self.call = call
        self.parent = parent
        self.caller = caller
        self.graph_call = graph_call
        self.family: Family = parent.family if parent else Family(call)
        self.host = BLOCKING
        self.listeners: Listeners = parent.listeners.for_subgraph() if parent else NOBODY
        self.committer: Committer | None = None
        self.shared: SharedState = SharedState(call.program, parent.shared if parent else None)
        self.position = _AT_THE_START
        self.tasks: Sequence[Task] = ()
        self.has_output = False  # As in JS, there is no result until something writes a key of the output.

    def lineage(self) -> Iterator["Run"]:
        """This run, and then each that it is nested in."""
        run: Run | None = self
        while run:
            yield run
            run = run.parent

    @property
    def is_unsaved_on_a_thread(self) -> bool:
        """Whether it is an unsaved subgraph of a saved thread, which runs again whenever its caller does."""
        return self.committer is None and self.family.session.is_held

    @property
    def is_saved_with_caller(self) -> bool:
        """Whether it is a subgraph whose last rows can wait for the commit of its calling task.

        Nothing may come between the two: no users' code, no other task, and no wait for a stream's reader.
        """
        parent = self.parent
        committer = self.committer
        if not (self.call.is_node and parent and committer and committer.eager):
            return False
        if len(parent.tasks) != 1 or parent.tasks[0] is not self.caller:
            return False
        node = parent.tasks[0].node
        if node.routers or node.retry or node.error_handler or node.timeout:
            return False
        if parent.listeners.own and parent.listeners.own.live:
            return False
        # Nor may anyone need the rows sooner: a reader of its chunks, or the next call if it keeps its state.
        return not (self.listeners.modes or self.call.program.saver is True or committer.has_rows_of_callers)

    # Setting it up, and ending it

    def run_on(self, host: Host) -> None:
        self.host = host

    def listen(self, listener: Listener, private_keys: bool) -> None:
        self.listeners = self.listeners.adding(listener, self.call.program.keys if private_keys else None)

    def add_instruments(self, instruments: Sequence[object]) -> None:
        self.call = replace(self.call, config=combine(self.call.config, {"instruments": instruments}))

    def open_committer(self) -> Committer:
        self.committer = Committer(self.call, self.family.session, self.caller)
        return self.committer

    def start_over(self, graph_call: GraphCall) -> None:
        self.graph_call = graph_call

    def switch_graph(self, call: Call) -> None:
        """Become a run of a subgraph on the same thread, to edit that subgraph."""
        self.call = call
        self.shared = SharedState(call.program, None)

    def end(self) -> None:
        """Tell any task whose thread goes on that nobody waits for it."""
        if self.call.program.step_timeout:
            self.family.deadlines.pop(self, None)
        for task in self.tasks:
            if task.status != "done":
                task.cancel()
        if self.parent is None:
            self.shared.copier.clear()  # A chunk that somebody keeps would keep all that it remembers.

    @property
    def step_name(self) -> str:
        """The coming step, as logs and notes call it."""
        path = "|".join([run.caller.node.name for run in self.lineage() if run.caller][::-1])
        return describe_step(self.position.step + 1, path, self.family.session.thread_id)

    # Moving on

    def start_step_clock(self, seconds: float) -> None:
        self.family.deadlines[self] = monotonic() + seconds

    def step_deadline(self) -> float | None:
        return self.family.deadlines.get(self)

    def move_to(self, position: Position) -> None:
        self.position = position

    def plan(self) -> Sequence[Task]:
        """Make the tasks that are due, with the progress that their rows record."""
        program = self.call.program
        position = self.position
        frontier = position.frontier
        tasks = []
        for name in due(program, frontier.nodes, frontier.gates) if frontier.gates else frontier.nodes:
            node = program.nodes.get(name) or program.node(name, "The saved thread")
            tasks.append(Task(position, node, node.key, self.caller))
        if frontier.sends:
            for index, packet in enumerate(frontier.sends):
                node = program.nodes.get(packet[0]) or program.node(packet[0], "The saved thread")
                if type(timed := packet[1]) is Send and timed.timeout:
                    node = replace(node, timeout=TimeoutPolicy.coerce(timed.timeout))
                    packet = node.name, timed.arg, packet[2]
                tasks.append(Task(position, node, send_key(index), self.caller, packet))
        if position.rows:
            for task in tasks:
                if task.key in position.rows:
                    self._restore(task, position.rows[task.key])
        self.tasks = tasks
        return tasks

    def take_over(self, earlier: "Run") -> None:
        """Go on with the unsaved run that an earlier attempt of the calling node left."""
        self.position = earlier.position
        self.has_output = earlier.has_output
        finished = {task.key: task for task in earlier.tasks if task.status == "done"}
        self.tasks = [finished.get(task.key, task) for task in self.plan()]

    def _restore(self, task: Task, row: TaskRow) -> None:
        program = self.call.program
        task.restore(row, self.family.resume, self.shared)
        if row.status != "done" and task.node.action:
            return  # It has no result. That of START is the input, which is kept whatever its status.
        # A result that names a key or a node which the graph has since lost is worked out again.
        # So is one for a key that has become shared, or is shared no longer.
        keys = {name: False for name, _ in row.update} | {name: True for name, _, _ in row.shared}
        nodes = [*row.goto, *[name for name, _ in row.sends]]
        fits = program.nodes.keys() >= set(nodes) and all(
            name in program.keys and bool(program.keys[name].shared) == is_shared
            for name, is_shared in keys.items()
        )
        if fits:
            task.set_result(self.load_result(task.node.label, row))
            if row.status == "done":
                task.finish(saved=True)

    def load_result(self, label: str, row: TaskRow) -> TaskResult:
        """A result that was saved or cached."""
        result = TaskResult.load(label, row)
        for write in result.shared:
            entries = self.shared.entries.get(write.key)
            # On a thread with several users, the one who resumes is not shown another's entries.
            if entries and write.namespace == entries.namespace:
                key = entries.key
                shown = {
                    name: data and (decode(data) if key.entry_reducer else load_entry(key, name, data))
                    for name, data in write.edits.items()
                }
                result.shown.append((write.key, shown))
        return result

    def note_output(self, tasks: Sequence[Task]) -> bool:
        """Say whether these tasks wrote a key that the caller is shown."""
        shown = self.shown_keys
        for task in tasks:
            for name, _ in task.result.shown:
                if name in shown:
                    self.has_output = True
                    return True
        return False

    def set_has_output(self, has_output: bool) -> None:
        self.has_output = has_output

    # Reading its state

    @property
    def shown_keys(self) -> Mapping[str, object]:
        return self.listeners.shown or self.call.program.output.keys

    def output(self, state: State) -> dict[str, Any]:
        """The state's own values of the keys that the caller is shown."""
        return only(state.values, self.shown_keys) if self.has_output else {}

    def input_of(self, task: Task) -> Any:
        """What a task's node is called with."""
        if task.packet:
            return self.shared.expose_argument(task.packet[1], task)
        return self.shared.view(task.node.schema, task.position.state.values, task)

    def state_after(self, result: TaskResult, alone: bool = True) -> State:
        """The state with one result applied. If that is `alone` in its step, it is the step's outcome too."""
        if result.merged:
            return result.merged
        try:
            state = self.position.state.merge(
                self.shared.keys, [result], self.shared.validate, preview=not alone
            )
        except Rejected as rejected:
            rejected.raise_error()
        if alone:
            result.keep_merged(state)
        return state

    # Saving tasks in the middle of a step

    async def save_tasks(
        self, host: Host, tasks: Sequence[Task], more: Sequence[Row] = (), last: bool = False
    ) -> None:
        """Save how far these tasks have come, with `more` rows."""
        assert self.committer
        tasks = [task for task in tasks if task.unsaved]
        rows: list[Row] = [self._row_of(task) for task in tasks]
        await self.committer.commit_if_any(host, [*rows, *more], tasks, last)

    def _row_of(self, task: Task) -> TaskRow:
        if task.status == "done":
            return task.row(self.family.resume, "", "")
        seen, left = self._digests_for(task)
        return (
            task.running_row(seen, left) if task.status == "due" else task.row(self.family.resume, seen, left)
        )

    def _digests_for(self, task: Task) -> tuple[str, str]:
        if not self.shared.has_entries:
            return "", ""
        earlier = ""
        if task.progress:
            earlier = task.progress.notes.entries_for_calls
            self.shared.note_dumps(task.of_node, task.progress.calls.new_texts())
        return self.shared.digests_for(task.of_node, earlier)

    def rows_of_callers(self) -> list[TaskRow]:
        """The rows of the tasks that this run is nested in, as long as they wait for it."""
        rows: list[TaskRow] = []
        for run in self.lineage():
            outer = run.parent
            if outer is None or run.caller is None or run.caller.detached:
                break
            if outer.committer:
                rows.append(run.caller.running_row(*outer._digests_for(run.caller)))
        return rows
