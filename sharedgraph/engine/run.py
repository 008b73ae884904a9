"""One call of one graph: what it was given and inherited, and the checkpoint that it stands at."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from time import time_ns
from typing import Any, TypeVar

from sharedgraph.codec import decode
from sharedgraph.concurrency.host import BLOCKING, Host
from sharedgraph.engine.job import Job
from sharedgraph.engine.journal import Journal
from sharedgraph.engine.observers import OBSERVERS
from sharedgraph.engine.parts import by_round
from sharedgraph.engine.plan import Frontier, Packet, Program, due
from sharedgraph.engine.runtime import CURRENT_JOB
from sharedgraph.engine.sink import Sink
from sharedgraph.engine.task import Task
from sharedgraph.engine.tree import Tree
from sharedgraph.errors import ConfigError
from sharedgraph.program.config import JOB, NOT_INHERITED, POSITION, combine, make_context
from sharedgraph.scope import id_text
from sharedgraph.state.arguments import with_entries
from sharedgraph.state.entries import Entries
from sharedgraph.state.merge import State
from sharedgraph.state.schema import Schema
from sharedgraph.storage.deltas import Blob, Ref, read
from sharedgraph.storage.rows import Checkpoint, Source, TaskRow
from sharedgraph.storage.saver import BaseSaver

T = TypeVar("T")

RECURSION_LIMIT = 25
_EMPTY: Mapping[Any, Any] = {}


class Run:
    """`opening.py` puts it at its first checkpoint, and `loop.py` takes it from there."""

    host: Host = BLOCKING
    input: Any = None
    ns = ""
    journal: Journal | None = None
    ended = False
    sink: Sink | None = None  # Its own caller's.
    sinks: tuple[Sink, ...] = ()  # All that get its steps, which `modes` sums up.
    live_sinks: tuple[Sink, ...] = ()  # All that get its `custom` chunks.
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
    _grouped: tuple[object, Mapping[str, list[TaskRow]]] = _EMPTY, _EMPTY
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
            self.ns = parent.next_graph_ns()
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
        if self.program.scope_keys:
            for job in caller.lineage():
                job.used_scope = True
        thread_id = id_text(self.config["configurable"].get("thread_id"))
        elsewhere = thread_id != id_text(caller.run.configurable.get("thread_id"))
        if not (elsewhere and isinstance(self.program.saver, BaseSaver)):
            return caller
        self.config["store"] = self.program.store or self.config.get("store")
        return None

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
        run: Run | None = self
        while run:
            yield run
            run = run.parent.run if run.parent else None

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
            # Entries that this call has decoded already are reused, or each subgraph would decode them all.
            kind, tree = (id(key.entry_type), namespace), self.tree
            entries[key.name] = Entries(key, namespace, stored, tree.given, tree.latest.get(kind))
            tree.latest[kind] = entries[key.name]
        return entries

    def packet(self, node: str, ref: Ref) -> Packet:
        """Load a saved `Send`."""
        return node, with_entries(decode(read(ref), f'the argument sent to "{node}"'), self.entries), ref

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

    def rows_of_parts(self) -> Mapping[str, list[TaskRow]]:
        if self._grouped[0] is not self.rows:
            self._grouped = self.rows, by_round(self.rows)
        return self._grouped[1]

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

    def move_to(
        self, checkpoint: Checkpoint, state: State, frontier: Frontier, rows: Mapping[str, TaskRow] = _EMPTY
    ) -> None:
        self.id, self.origin = checkpoint.id, checkpoint.origin or checkpoint.id
        self.newest = max(self.newest, checkpoint.id)
        self.step, self.source, self.parent_id = checkpoint.step, checkpoint.source, checkpoint.parent
        self.state, self.frontier, self.rows = state, frontier, rows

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

    def output(self, state: State) -> dict[str, Any]:
        return pick(state.values, self.shown) if self.has_output else {}


def pick(values: dict[str, Any], keys: Mapping[str, object]) -> dict[str, Any]:
    return {name: values[name] for name in keys if name in values}
