"""Reads a thread's checkpoints for a caller. Reads never wait for a run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from sharedgraph.codec import decode
from sharedgraph.control import Interrupt
from sharedgraph.engine.job import task_ns
from sharedgraph.engine.plan import Program, due
from sharedgraph.engine.task import Recorded, load_writes
from sharedgraph.errors import CheckpointNotFoundError, ConfigError
from sharedgraph.program.config import JOB, RunnableConfig, combine, locate, thread_id_of
from sharedgraph.scope import check_owner, read_scope
from sharedgraph.state.merge import Rejected, State
from sharedgraph.state.schema import Key
from sharedgraph.storage.addresses import checkpoint_number, checkpoint_text, checkpoint_time
from sharedgraph.storage.deltas import Ref, read
from sharedgraph.storage.rows import Checkpoint, Question, Saved, TaskRow
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import page_end

if TYPE_CHECKING:
    import typing_extensions

    ValuesT = typing_extensions.TypeVar("ValuesT", default=dict[str, Any], covariant=True)
else:
    ValuesT = TypeVar("ValuesT", covariant=True)

_PAGE = 64


class TaskSnapshot(NamedTuple):
    """A task of the step after a checkpoint.

    `state` is its subgraph's config, or with `subgraphs=True` that subgraph's snapshot.
    """

    id: str
    name: str
    path: tuple[str, str | int]
    error: str | None = None
    interrupts: tuple[Interrupt, ...] = ()
    state: "RunnableConfig | StateSnapshot | None" = None
    result: dict[str, Any] | None = None


@dataclass
class StateSnapshot(Generic[ValuesT]):
    """A thread at one checkpoint. Its `config` addresses that checkpoint and carries the scope."""

    values: ValuesT
    next: tuple[str, ...]
    config: RunnableConfig
    metadata: dict[str, Any] | None = None
    created_at: str | None = None
    parent_config: RunnableConfig | None = None
    tasks: tuple[TaskSnapshot, ...] = ()

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        """The interrupts of all its tasks."""
        return tuple(interrupt for task in self.tasks for interrupt in task.interrupts)


def saver_of(program: Program) -> BaseSaver:
    if not isinstance(program.saver, BaseSaver):
        raise ConfigError(
            "This graph keeps no threads. Pass checkpointer= to compile, such as MemorySaver()."
        )
    return program.saver


def program_at(program: Program, ns: str) -> Program | None:
    """The subgraph that runs in a namespace, if the graph knows it."""
    siblings: Sequence[Program] = ()
    for part in ns.split("|") if ns else ():
        if part.isdecimal() and part not in program.nodes and siblings:
            program = siblings[min(int(part), len(siblings) - 1)]
            continue
        node = program.nodes.get(part.partition(":")[0])
        if node is None or not node.subgraphs:
            return None
        program, siblings = node.subgraphs[0], node.subgraphs
    return program


def own_ns(program: Program | None, ns: str) -> str:
    """A subgraph that keeps its state has one namespace for all its calls."""
    return (
        "|".join(part.partition(":")[0] for part in ns.split("|"))
        if program and program.saver is True
        else ns
    )


class Reader:
    """One call to `get_state` or `get_state_history`. Its methods call the saver, and may block."""

    def __init__(self, program: Program, config: Mapping[str, Any], context: Any) -> None:
        self.saver, self._root = saver_of(program), program
        config = combine(program.config, config)
        self._where = config.get("configurable", {})
        self._context = config.get("context") if context is None else context
        self._thread_id = thread_id_of(self._where)
        ns = "" if JOB in config else self._where.get("checkpoint_ns") or ""
        self._ns = own_ns(program_at(program, ns), ns)
        given = self._where.get("checkpoint_id")
        self._checkpoint = None if given is None else checkpoint_number(given)
        self._address: dict[str, Any] = {}  # The thread id and the scope, once the owner is checked.

    def _check_owner(self) -> None:
        """This follows the read, so that a thread which is created in between cannot slip through."""
        owner = self.saver.owner(self._thread_id)
        named = read_scope((*owner, *self._root.owner_keys), self._where, self._context)
        check_owner(self._thread_id, owner, named)
        as_given = {key: self._where[key] for key in named if key in self._where}
        self._address = {"thread_id": self._thread_id, **owner, **named, **as_given}

    def _load(self) -> Saved | None:
        saved = self.saver.load(self._thread_id, self._ns, self._checkpoint)
        self._check_owner()
        if saved is None and self._checkpoint is not None:
            raise CheckpointNotFoundError(
                f'Thread "{self._thread_id}" has no checkpoint {checkpoint_text(self._checkpoint)}.'
            )
        return saved

    def state(self, subgraphs: bool) -> StateSnapshot[Any]:
        return self._snapshot(self._ns, self._load(), self._checkpoint is None, subgraphs)

    def history(
        self, filter: Mapping[str, Any] | None, before: int | None, limit: int | None
    ) -> Iterator[StateSnapshot[Any]]:
        limit = page_end(limit, 0)
        if not (filter is None or isinstance(filter, Mapping)):
            raise ConfigError(f'filter is a dict of metadata, such as {{"source": "loop"}}, not {filter!r}.')
        found = self._checkpoints(before, _PAGE if filter else min(limit or _PAGE, _PAGE))
        if filter:
            found = (saved for saved in found if filter.items() <= self._metadata(saved[0]).items())
        return (self._snapshot(self._ns, saved, False, False) for saved in islice(found, limit))

    def _checkpoints(self, before: int | None, page_size: int) -> Iterator[Saved]:
        if self._checkpoint is not None and (saved := self._load()):
            yield saved
            return
        while True:
            page = self.saver.history(self._thread_id, self._ns, before, page_size)
            self._check_owner()
            yield from page
            if len(page) < page_size:
                return
            before = page[-1][0].id

    def _metadata(self, checkpoint: Checkpoint) -> dict[str, Any]:
        metadata = describe(checkpoint.source, checkpoint.step, checkpoint.parents, checkpoint.metadata)
        metadata["thread_id"] = self._thread_id
        if checkpoint.run_id:
            metadata["run_id"] = checkpoint.run_id
        return metadata

    def _snapshot(self, ns: str, saved: Saved | None, current: bool, subgraphs: bool) -> StateSnapshot[Any]:
        """A `current` snapshot shows what the step's finished tasks wrote, and only the open questions."""
        where = self._address
        if saved is None:
            return StateSnapshot({}, (), {"configurable": {**where, "checkpoint_ns": ns}})
        checkpoint, rows = saved
        program = program_at(self._root, ns) if ns else self._root
        keys = program.keys if program else {name: Key(name) for name in checkpoint.values}
        state, listed = State.load(keys, checkpoint.values), _listed(program, checkpoint)
        origin, tasks = checkpoint.origin or checkpoint.id, []
        for key, name in listed.items():
            row = rows.get(key)
            task = describe_task(program, where, ns, origin, name, key, row)
            if current and row and row.status != "paused":
                task = task._replace(interrupts=())
            if subgraphs and isinstance(task.state, dict):
                task = task._replace(state=self._inner(task.state["configurable"]["checkpoint_ns"]))
            tasks.append(task)
        if current and program and rows:
            in_order = [
                *sorted(key for key in listed if key[0] == "."),
                *[key for key in listed if key[0] == "-"],
            ]
            state, finished = _fold(program, state, [rows[key] for key in in_order if key in rows])
            # If every task has finished, the step itself is still to be completed.
            listed = {key: name for key, name in listed.items() if key not in finished} or listed
        parent, parents = checkpoint.parent, checkpoint.parents
        return StateSnapshot(
            state.values,
            tuple(listed.values()),
            locate(where, ns, checkpoint.id, parents),
            self._metadata(checkpoint),
            checkpoint_time(checkpoint.id),
            locate(where, ns, parent, parents) if parent else None,
            tuple(tasks),
        )

    def _inner(self, ns: str) -> StateSnapshot[Any]:
        ns = own_ns(program_at(self._root, ns), ns)
        return self._snapshot(ns, self.saver.load(self._thread_id, ns), True, True)


def _listed(program: Program | None, checkpoint: Checkpoint) -> dict[str, str]:
    """The node of each task by its key, in JS's order: sends, and then the others as they were declared."""
    names = due(program, checkpoint.nodes, checkpoint.gates) if program else checkpoint.nodes
    if program and len(names) > 1:
        names = sorted(names, key=lambda name: node.place if (node := program.nodes.get(name)) else 0)
    listed = {f"-{i}": send[0] for i, send in enumerate(checkpoint.sends)} if checkpoint.sends else {}
    for name in names:
        listed["." + name] = name
    return listed


def _fold(program: Program, state: State, rows: list[TaskRow]) -> tuple[State, set[str]]:
    """Apply the updates of the tasks that have finished, less any that a crash kept from being rejected."""
    done = [
        Recorded(row.key, load_writes(row))
        for row in rows
        if row.status == "done" and all(name in program.keys for name, _ in row.update)
    ]
    while done:
        try:
            merged = state.merge(program.keys, done, program.validate, preview=True)
            return merged, {each.label for each in done}
        except Rejected as rejected:
            culprits = set(rejected.culprits)
            done = [each for each in done if each not in culprits]
    return state, set()


def describe(source: str, step: int, parents: Mapping[str, int], metadata: Ref | None) -> dict[str, Any]:
    """A checkpoint's metadata."""
    own = decode(read(metadata), "a checkpoint's metadata") if metadata else {}
    return {
        **own,
        "source": source,
        "step": step,
        "parents": {ns: checkpoint_text(id) for ns, id in parents.items()} if parents else {},
    }


def describe_task(
    program: Program | None,
    where: Mapping[str, Any],
    ns: str,
    origin: int,
    name: str,
    key: str,
    row: TaskRow | None,
) -> TaskSnapshot:
    id = checkpoint_text(origin) + key
    path = ("__pregel_pull", name) if key[0] == "." else ("__pregel_push", int(key[1:]))
    node = program.nodes.get(name) if program else None
    state: RunnableConfig | None = None
    if node and node.subgraphs and node.subgraphs[0].saver is not False:
        state = {"configurable": {**where, "checkpoint_ns": task_ns(ns, name, id)}}
    if row is None:
        return TaskSnapshot(id, name, path, state=state)
    result = None
    if row.status == "done":
        result = by_key([(key, decode(read(ref), f'an update to "{key}"')) for key, ref in row.update])
    asked = load_interrupts(row.questions) if row.questions else ()
    return TaskSnapshot(id, name, path, row.error, asked, state, result)


def load_interrupts(questions: Iterable[Question]) -> tuple[Interrupt, ...]:
    return tuple([Interrupt(decode(read(ref), "an interrupt"), id) for id, ref in questions])


def by_key(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """An update as a dict. As in JS, a key that was written more than once lists its `$writes`."""
    if len(update := dict(pairs)) == len(pairs):
        return update
    grouped: dict[str, list[Any]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else {"$writes": values} for name, values in grouped.items()}
