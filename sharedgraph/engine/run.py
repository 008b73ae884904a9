"""One graph's run: plan a step, run its tasks, apply their writes, save, and repeat."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from contextvars import copy_context
from dataclasses import replace
from time import time_ns
from typing import Any, Literal, TypeVar

from sharedgraph.engine import events
from sharedgraph.engine.config import JOB, NOT_INHERITED, POSITION, combine, make_context
from sharedgraph.engine.control import INTERRUPT, START
from sharedgraph.engine.crew import Crew
from sharedgraph.engine.host import BLOCKING, Host, drive, finish, hand_over
from sharedgraph.engine.job import Job, Paused, Question, raise_outcome
from sharedgraph.engine.journal import Journal
from sharedgraph.engine.observers import OBSERVERS
from sharedgraph.engine.plan import Frontier, Program, advance, due
from sharedgraph.engine.runtime import CURRENT_JOB
from sharedgraph.engine.sink import Sink, Stopped
from sharedgraph.engine.task import Task
from sharedgraph.engine.tree import Tree
from sharedgraph.errors import ConfigError, GraphRecursionError, StorageError
from sharedgraph.state.entries import Entries, changes_for
from sharedgraph.state.merge import Rejected, State
from sharedgraph.state.schema import Schema
from sharedgraph.state.shared import id_text
from sharedgraph.storage.pieces import Blob, Ref
from sharedgraph.storage.rows import Checkpoint, Row, Source, TaskRow
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import Change, Receipt

T = TypeVar("T")

RECURSION_LIMIT = 25
_EMPTY: Mapping[Any, Any] = {}


class Run:
    """`opening.py` puts it at its first checkpoint, and `loop` takes it from there."""

    host: Host = BLOCKING
    input: Any = None
    ns = ""
    journal: Journal | None = None
    ended = False
    sink: Sink | None = None  # Its own caller's.
    sinks: tuple[Sink, ...] = ()  # All that get its steps, which `modes` sums up.
    live_sinks: tuple[Sink, ...] = ()  # All that get what its nodes emit.
    modes: frozenset[str] = frozenset()
    state: State
    entries: Mapping[str, Entries] = _EMPTY
    scope: Mapping[str, str] = _EMPTY
    frontier = Frontier()
    # The current checkpoint. Task ids derive from `origin`, and no new id may be below `newest`.
    id = origin = newest = 0
    step = -2
    source: Source = "input"
    parent_id: int | None = None
    parents: Mapping[str, int] = _EMPTY
    metadata: Ref | None = None
    rows: Mapping[str, TaskRow] = _EMPTY
    tasks: Sequence[Task] = ()
    takes_spare = False
    may_have_run = False  # The current step may have been begun by an earlier call.
    has_output = False  # As in JS, there is no result until something writes a key of the output.

    def __init__(
        self,
        program: Program,
        config: Mapping[str, Any] | None,
        caller: Job | None = None,
        nests: bool = True,
    ) -> None:
        self.program = program
        self.config = combine(program.config, config)
        caller = caller or self.config.get(JOB) or CURRENT_JOB.get()
        self.parent = parent = self._join(caller, config) if nests and caller and caller.running else None
        self.configurable: Mapping[str, Any] = self.config.get("configurable", _EMPTY)
        self.context = make_context(program.context_schema, self.config.get("context"))
        self.limit: int = self.config.get("recursion_limit", RECURSION_LIMIT)
        self.store = self.config.get("store", program.store)
        self.cache = program.cache
        self.shown = program.output.keys
        self.saver: BaseSaver | None
        if parent:
            above = parent.run
            self.tree: Tree = above.tree
            self.saver = None if program.saver is False else above.saver
            self.cache = above.cache or self.cache
            if above.live_sinks:
                self.sinks = tuple([each for each in above.sinks if each.subgraphs])
                self.live_sinks = above.live_sinks
                self.modes = self.modes.union(*[each.modes for each in self.sinks])
        elif program.saver is True:
            raise ConfigError("checkpointer=True is for a subgraph. Give the outermost graph a saver.")
        else:
            self.tree, self.saver = Tree(self), program.saver or None

    def listen(self, sink: Sink, everything: bool) -> None:
        """Send chunks to the caller. As in JS, a stream shows `everything`, private keys included."""
        self.sink = sink
        self.sinks, self.live_sinks = (sink, *self.sinks), (sink, *self.live_sinks)
        self.modes |= sink.modes
        if everything:
            self.shown = self.program.keys

    def _join(self, caller: Job, config: Mapping[str, Any] | None) -> Job | None:
        """Inherit from the node that calls this graph, and return its job if the run is part of it."""
        self.config = combine({**self.program.config, **caller.run.inherited(self.program.config)}, config)
        job: Job | None = caller
        while job:
            job.passed_keys = job.passed_keys.union(self.program.keys)
            job = job.parent
        thread_id = id_text(self.config["configurable"].get("thread_id"))
        elsewhere = thread_id != id_text(caller.run.configurable.get("thread_id"))
        return None if elsewhere and isinstance(self.program.saver, BaseSaver) else caller

    def inherited(self, defaults: Mapping[str, Any] = _EMPTY) -> dict[str, Any]:
        """The part of the config that nodes and nested graphs get."""
        config = {name: value for name, value in self.config.items() if name not in NOT_INHERITED}
        configurable = config["configurable"] = {**defaults.get("configurable", _EMPTY), **self.configurable}
        for name in POSITION:
            configurable.pop(name, None)
        if self.context is not None:
            config["context"] = self.context
        if self.store is not None:
            config["store"] = self.store
        return config

    def lineage(self) -> Iterator["Run"]:
        """This run, and then each that it is nested in."""
        yield self
        if self.parent:
            yield from self.parent.run.lineage()

    def whole_scope(self) -> frozenset[tuple[str, str]]:
        """Every scope and owner value that this run's results may depend on."""
        scopes = [self.tree.owner, *[run.scope for run in self.lineage()]]
        return frozenset(pair for scope in scopes for pair in scope.items())

    def view(self, schema: Schema, state: State, entries: Mapping[str, Entries]) -> Any:
        """The state as a node or router with this schema gets it."""
        keys = schema.keys
        values = state.values.copy() if len(keys) == len(self.program.keys) else pick(state.values, keys)
        if entries:
            values.update({name: each.objects.copy() for name, each in entries.items() if name in keys})
        return values if schema.cls is None else schema.build(values)

    def like(self, name: str, is_input: bool) -> Blob | None:
        """The saved value that a write to this key most likely resembles."""
        blobs = self.parent.run.state.blobs if is_input and self.parent else self.state.blobs
        return blobs.get(name) if blobs else None

    async def read_entries(self, host: Host) -> Mapping[str, Entries]:
        entries = {}
        for key in self.program.shared:
            assert key.shared and self.store
            namespace = key.shared.namespace(key.name, self.scope)
            stored = await host.storage(self.store.blocking, self.store.entries, namespace)
            entries[key.name] = Entries(key, namespace, stored, self.entries.get(key.name))
        return entries

    def plan(self) -> Sequence[Task]:
        """Make the tasks that are due, with the progress that their rows record."""
        program, frontier = self.program, self.frontier
        tasks = []
        for name in due(program, frontier.nodes, frontier.gates) if frontier.gates else frontier.nodes:
            node = program.nodes.get(name) or program.node(name, "The saved thread")
            tasks.append(Task(self, node, "." + name, node.action))
        if frontier.sends:
            for index, (name, arg, _) in enumerate(frontier.sends):
                node = program.nodes.get(name) or program.node(name, "The saved thread")
                task = Task(self, node, f"-{index}", node.action)
                task.sent, task.arg = True, arg
                tasks.append(task)
        if self.rows:
            for task in tasks:
                if task.key in self.rows:
                    task.resume_from(self.rows[task.key])
        self.tasks = tasks
        return tasks

    def next_checkpoint(self, source: Source, state: State, frontier: Frontier) -> Checkpoint:
        journal = self.journal
        return Checkpoint(
            self.ns,
            max(time_ns(), self.newest + 1),
            self.id or None,
            self.step + 1,
            source,
            state.refs(),
            frontier.nodes,
            tuple([(name, ref) for name, _, ref in frontier.sends]) if frontier.sends else (),
            frontier.gates,
            frontier.last,
            self.parents,
            self.metadata,
            journal.call.id if journal and journal.call else None,
        )

    def move_to(self, checkpoint: Checkpoint, state: State, frontier: Frontier) -> None:
        self.id, self.origin = checkpoint.id, checkpoint.origin or checkpoint.id
        self.newest = max(self.newest, checkpoint.id)
        self.step, self.source, self.parent_id = checkpoint.step, checkpoint.source, checkpoint.parent
        self.state, self.frontier, self.rows = state, frontier, _EMPTY

    async def attend(self, host: Host, work: Callable[["Run"], Awaitable[T]], observed: bool = True) -> T:
        """Do `work`, and free the thread however that ends."""
        self.host = host
        try:
            if not (OBSERVERS and observed):
                return await work(self)
            with ExitStack() as stack:
                for observer in OBSERVERS:
                    stack.enter_context(observer.run(self))
                return await work(self)
        finally:
            self.ended, self.tasks = True, self.tasks if self.parent else ()
            if self.parent is None and self.tree.turn:
                await self.tree.turn.leave()

    async def loop(self, last_step: int) -> dict[str, Any]:
        """Run steps until none is due or the run pauses, and return the result."""
        try:
            halt = None
            while halt != "after":
                if self.step > last_step:
                    raise GraphRecursionError(
                        f"The run took its {self.limit} steps without ending. If it is meant to take more, "
                        'raise "recursion_limit" in the config.'
                    )
                if self.modes:
                    events.step_planned(self, starts=halt is None)
                if halt or not self.tasks:
                    break
                await self._run_tasks()
                halt = await self.complete_step(last_step)
            if halt:
                raise Paused(())
            if self.journal and not self.journal.closed:
                await self.journal.save_jobs(self.host, (), self._ending(self.state), last=not self.parent)
            return self.output(self.state)
        except Paused as pause:
            return await self._pause(pause)
        except BaseException:
            await self._give_up()
            raise

    def output(self, state: State) -> dict[str, Any]:
        return pick(state.values, self.shown) if self.has_output else {}

    async def _run_tasks(self) -> None:
        tasks, sink, host = self.tasks, self.sink, self.host
        if self.parent and self.parent.abandoned:
            raise Stopped
        if self.cache:
            # As in JS, the cache is read before any task starts, so no hit depends on a sibling's speed.
            for task in sorted([t for t in tasks if t.look_up()], key=lambda task: not task.sent):
                await self.perform_alone(task, host)
                if self.modes:
                    events.task_ended(self, task)
                if task.status != "done":
                    raise_outcome([task])
        if sink and sink.ready:
            await hand_over()
        if len(tasks) == 1 and not (sink and sink.live):
            task = tasks[0]
            if task.status != "done":
                if not host.is_async:
                    copy_context().run(finish, task.perform(host))
                else:
                    await self.perform_alone(task, host)
                if self.modes:
                    events.task_ended(self, task)
            if task.status == "done":
                return
        elif todo := [task for task in tasks if task.status != "done"]:
            bell = host.bell()
            if sink:
                sink.bell = bell
            crew = Crew(todo, host, self.config.get("max_concurrency"), bell)
            await crew.run(self._report, watching=bool(self.sinks or (self.journal and self.journal.eager)))
            if sink:
                sink.bell = None
        if any(task.status != "done" for task in tasks):
            raise_outcome(tasks)

    @staticmethod
    async def perform_alone(job: Job, host: Host) -> None:
        if not host.is_async:
            copy_context().run(finish, job.perform(host))
        elif job.awaitable:
            await drive(job.perform(host), copy_context())
        else:
            await host.thread(lambda: finish(job.perform(Host(host.loop))))

    async def _report(self, finished: list[Task], more: bool) -> None:
        if self.modes:
            for task in finished:
                events.task_ended(self, task)
        if more and finished and self.journal and self.journal.eager:
            await self.journal.save_jobs(self.host, finished)
        if more and self.sink and self.sink.ready:
            await hand_over()

    async def complete_step(self, last_step: int | None = None) -> Literal["before", "after", None]:
        """Apply and save a step whose tasks are all done. Say if a breakpoint stops the run here."""
        program, tasks, journal = self.program, self.tasks, self.journal
        halt: Literal["before", "after", None] = None
        try:
            state = tasks[0].merged or self.state.merge(program.keys, tasks, program.validate)
            frontier = advance(program, self.frontier, tasks)
            wrote = (self.modes or not self.has_output) and self._writes_output(tasks)
            self.has_output = self.has_output or bool(wrote)
            if last_step is not None and (
                "interrupt_before" in self.config or "interrupt_after" in self.config
            ):
                halt = self._breakpoint(frontier, self.step < last_step)
            changes = changes_for(program.keys, tasks) if self.entries else ()
            if journal:
                checkpoint = self.next_checkpoint("loop", state, frontier)
                rows: list[Row] = [task.final_row(self.id) for task in tasks]
                rows.append(checkpoint)
                if halt:
                    rows.append(TaskRow(self.ns, checkpoint.id, "", "paused"))
                last = (
                    last_step is not None
                    and not self.parent
                    and bool(
                        halt
                        or not (frontier.nodes or frontier.sends or frontier.gates or self.step >= last_step)
                    )
                )
                if last:
                    rows += self._ending(state, () if halt else None)
                if changes:
                    await self.commit_shared(changes, rows, last)
                elif journal.at_exit and not last:
                    journal.hold(rows)
                else:
                    await self.host.storage(journal.saver.blocking, journal.write, rows, tasks, (), last)
                self.move_to(checkpoint, state, frontier)
            else:
                if changes:
                    await self.commit_shared(changes, ())
                self.id = self.origin = max(time_ns(), self.id + 1)
                self.step, self.state, self.frontier = self.step + 1, state, frontier
        except Rejected as rejected:
            raise blame(rejected) from rejected.error.__cause__
        self.takes_spare = self.may_have_run = False
        self.plan()
        if self.entries and any(task.wrote_shared for task in tasks):
            self.entries = await self.read_entries(self.host)
        if wrote and self.modes:
            events.values(self, state)
        return halt

    def _writes_output(self, tasks: Sequence[Task]) -> bool:
        for task in tasks:
            for name, _ in task.shown:
                if name in self.shown:
                    return True
        return False

    def _breakpoint(self, frontier: Frontier, goes_on: bool) -> Literal["before", "after", None]:
        def hits(option: str, names: list[str]) -> bool:
            stops = self.config.get(option, ())
            return any(name != START and (stops == "*" or name in stops) for name in names)

        if hits("interrupt_after", [task.node.name for task in self.tasks]):
            return "after"
        coming = [*due(self.program, frontier.nodes, frontier.gates), *[send[0] for send in frontier.sends]]
        return "before" if goes_on and hits("interrupt_before", coming) else None

    async def commit_shared(
        self, changes: Sequence[Change], rows: Sequence[Row], last: bool = False, is_step: bool = True
    ) -> None:
        """Write to the store and the saver so that both happen, once, or neither does.

        In one database that is a transaction. In two, the finished tasks are saved first, and the store
        keeps a receipt, so whoever finds them after a crash can complete the step without doubling it.
        """
        journal, store, host, applied = self.journal, self.store, self.host, True
        assert store
        job = self.parent
        if job and job.abandoned:
            raise Stopped
        while job:
            job.wrote_shared = True
            if (above := job.run.journal) and above.at_exit:
                await above.commit(host, ())
            job = job.parent or job.run.parent
        if journal and journal.saver.shares_database(store):
            for change in changes:
                change.store = store
            await journal.commit(host, rows, self.tasks, changes, last)
        else:
            receipt = Receipt(self.tree.thread_id, self.ns, self.id) if journal and is_step else None
            if journal and is_step and journal.saver.blocking:
                await journal.save_jobs(host, self.tasks)
            applied = await host.storage(store.blocking, store.apply, changes, receipt)
            if journal:
                await journal.commit(host, rows, self.tasks, last=last)
        if applied and not last:
            self.entries = {name: each.after(changes) for name, each in self.entries.items()}

    def fold(self) -> tuple[State, Exception | None]:
        """The state with the finished tasks of an unfinished step. Those that it rejects are due again."""
        error = None
        while done := [task for task in self.tasks if task.status == "done"]:
            try:
                return self.state.merge(self.program.keys, done, self.program.validate), error
            except Rejected as rejected:
                error = error or rejected.error
                blame(rejected)
        return self.state, error

    async def _pause(self, pause: Paused) -> dict[str, Any]:
        state, error = self.fold()
        if error:
            await self._give_up()
            raise error
        wrote = self._writes_output([task for task in self.tasks if task.status == "done"])
        self.has_output |= wrote
        if self.journal and not self.journal.closed:
            await self.journal.save_jobs(
                self.host, self.tasks, self._ending(state, pause.questions), last=not self.parent
            )
        if self.parent:
            raise pause
        if wrote:
            events.values(self, state)
        if not pause.questions:
            events.interrupts(self, ())
        return {**self.output(state), INTERRUPT: [question.interrupt for question in pause.questions]}

    async def _give_up(self) -> None:
        """Keep what has finished. The error that ended the run matters more than one from saving."""
        journal = self.journal
        if journal and not journal.closed:
            self.fold()
            ending = [replace(journal.call, status="failed")] if journal.call else []
            with suppress(StorageError):
                await journal.save_jobs(self.host, self.tasks, ending)

    def _ending(self, state: State, questions: Sequence[Question] | None = None) -> list[Row]:
        """The row that lets a repeat of this call return the same result."""
        if not (self.journal and self.journal.call):
            return []
        asked = None if questions is None else tuple((q.interrupt.id, q.ref) for q in questions)
        result = state.refs() if self.has_output else {}
        return [replace(self.journal.call, status="done", result=result, questions=asked)]


def pick(values: dict[str, Any], keys: Mapping[str, object]) -> dict[str, Any]:
    return {name: values[name] for name in keys if name in values}


def blame(rejected: Rejected) -> Exception:
    """Mark the tasks whose updates were rejected as failed, and return the error."""
    for culprit in rejected.culprits:
        assert isinstance(culprit, Task)
        culprit.fail(rejected.error)
    return rejected.error
