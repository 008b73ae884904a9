"""Reads a thread's checkpoints for a caller. Reads never wait for a run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from sharedgraph.codec import decode
from sharedgraph.control import Interrupt
from sharedgraph.engine.interrupts import load_interrupts
from sharedgraph.engine.result import TaskResult
from sharedgraph.errors import CheckpointNotFoundError, ConfigError
from sharedgraph.program import changes
from sharedgraph.program.config import CALLER, RunnableConfig, combine, locate, thread_id_of
from sharedgraph.program.model import Frontier, Program
from sharedgraph.program.owners import caller_scope
from sharedgraph.program.schedule import list_tasks
from sharedgraph.scope import check_has_owner, check_owner
from sharedgraph.state import conversations
from sharedgraph.state.handouts import without_placeholders
from sharedgraph.state.merge import State
from sharedgraph.state.schema import Key
from sharedgraph.storage.addresses import (
    checkpoint_number,
    checkpoint_text,
    checkpoint_time,
    send_index,
    task_id,
    task_ns,
    task_path,
)
from sharedgraph.storage.deltas import Ref, read
from sharedgraph.storage.notes import Notes
from sharedgraph.storage.rows import Checkpoint, Saved, TaskRow
from sharedgraph.storage.store import page_end

if TYPE_CHECKING:
    import typing_extensions

    ValuesT = typing_extensions.TypeVar("ValuesT", default=dict[str, Any], covariant=True)
else:
    ValuesT = TypeVar("ValuesT", covariant=True)

Load = Callable[[Ref, str], Any]  # Decodes a saved value. The text says what it is, for an error.

_PAGE = 64


def _decode(ref: Ref, what: str) -> Any:
    return decode(read(ref), what)


def _load_for_caller(ref: Ref, what: str) -> Any:
    return conversations.if_recent(ref) or _decode(ref, what)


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
    result: Any = None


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

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return import_module("sharedgraph.view.notebook").show_value(self)


class Reader:
    """One call to `get_state` or `get_state_history`. Its methods call the saver, and may block.

    A server passes `load`, which may give a list of messages in the form that it sends.
    """

    def __init__(
        self, program: Program, config: Mapping[str, Any], context: Any, load: Load = _load_for_caller
    ) -> None:
        self._load_value = load
        self.saver = program.require_saver()
        self._program = program
        config = combine(program.config, config)
        self._configurable = config.get("configurable", {})
        self._context = config.get("context") if context is None else context
        self._thread_id = thread_id_of(self._configurable)
        self._ns = self._saved_ns("" if CALLER in config else self._configurable.get("checkpoint_ns") or "")
        given = self._configurable.get("checkpoint_id")
        self._checkpoint = None if given is None else checkpoint_number(given)
        self._address: dict[str, Any] = {}  # The thread id and the scope, once the owner is checked.

    def _saved_ns(self, ns: str) -> str:
        program = self._program.subgraph_at(ns)
        return program.saved_ns(ns) if program else ns

    def _check_owner(self, has_history: bool) -> None:
        """This follows the read, so that a thread which is created in between cannot slip through."""
        program = self._program
        given = self._configurable
        owner = self.saver.owner(self._thread_id)
        named = caller_scope(program, owner, given, self._context)
        check_owner(self._thread_id, owner, given, self._context)
        if has_history:
            check_has_owner(self._thread_id, owner, [key for key in program.required_keys if key in named])
        as_given = {key: given[key] for key in named if key in given}
        self._address = {"thread_id": self._thread_id, **owner, **named, **as_given}

    def _load(self) -> Saved | None:
        saved = self.saver.load(self._thread_id, self._ns, self._checkpoint)
        self._check_owner(has_history=saved is not None)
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
            self._check_owner(has_history=bool(page))
            yield from page
            if len(page) < page_size:
                return
            oldest, _ = page[-1]
            before = oldest.id

    def _metadata(self, checkpoint: Checkpoint) -> dict[str, Any]:
        metadata = describe_checkpoint(
            checkpoint.source, checkpoint.step, checkpoint.parents, checkpoint.metadata
        )
        metadata["thread_id"] = self._thread_id
        if checkpoint.run_id:
            metadata["run_id"] = checkpoint.run_id
        return metadata

    def _snapshot(self, ns: str, saved: Saved | None, current: bool, subgraphs: bool) -> StateSnapshot[Any]:
        """A `current` snapshot shows what the step's finished tasks wrote, and only the open interrupts."""
        address = self._address
        if saved is None:
            return StateSnapshot({}, (), {"configurable": {**address, "checkpoint_ns": ns}})
        checkpoint, rows = saved
        program = self._program.subgraph_at(ns) if ns else self._program
        merges = current and any(row.status == "done" for row in rows.values())
        state = _load_state(program, checkpoint, _decode if merges else self._load_value)
        listed = _list_tasks(program, checkpoint)
        origin = checkpoint.origin or checkpoint.id
        tasks = []
        for key, name in listed.items():
            row = rows.get(key)
            task = describe_task(program, address, ns, origin, name, key, row, self._load_value)
            if current and row and row.status != "paused":
                task = task._replace(interrupts=())
            if subgraphs and isinstance(task.state, dict):
                task = task._replace(state=self._inner(task.state["configurable"]["checkpoint_ns"]))
            tasks.append(task)
        if merges and program:
            state, finished = _with_finished_tasks(
                program, state, [rows[key] for key in listed if key in rows]
            )
            # If every task has finished, the step itself is still to be completed.
            listed = {key: name for key, name in listed.items() if key not in finished} or listed
        parent = checkpoint.parent
        values = without_placeholders(state.values) if ns else state.values
        return StateSnapshot(
            program.shown(values) if program else values,
            tuple(listed.values()),
            locate(address, ns, checkpoint.id, checkpoint.parents),
            self._metadata(checkpoint),
            checkpoint_time(checkpoint.id),
            locate(address, ns, parent, checkpoint.parents) if parent else None,
            tuple(tasks),
        )

    def _inner(self, ns: str) -> StateSnapshot[Any]:
        ns = self._saved_ns(ns)
        return self._snapshot(ns, self.saver.load(self._thread_id, ns), True, True)


def _load_state(program: Program | None, checkpoint: Checkpoint, load: Load) -> State:
    if program is None:
        state = State.load({name: Key(name) for name in checkpoint.state_values()}, checkpoint.values)
    else:
        state = State.load(program.keys, checkpoint.values, program.upgrader, load_messages=load)
    if state.unreadable:
        state.require_readable()
    return state


def _list_tasks(program: Program | None, checkpoint: Checkpoint) -> dict[str, str]:
    if not (program and checkpoint.gates):
        return list_tasks(program, checkpoint)
    sends = tuple([(name, None, ref) for name, ref in checkpoint.sends])
    return list_tasks(program, changes.fit(program, Frontier(checkpoint.nodes, sends, checkpoint.gates, ())))


def _with_finished_tasks(program: Program, state: State, rows: list[TaskRow]) -> tuple[State, set[str]]:
    """Apply the updates of the tasks that have finished, less any that a crash kept from being rejected."""
    # Nodes apply by name, and then sends in the order that they have here.
    rows.sort(key=lambda row: (1, "") if send_index(row.key) is not None else (0, row.key))
    done = [
        TaskResult.load(row.key, row)
        for row in rows
        if row.status == "done" and all(name in program.keys for name, _ in row.update)
    ]
    state, rejections = state.merge_what_fits(program.keys, done, program.validate, preview=True)
    rejected = {culprit.label for each in rejections for culprit in each.culprits}
    return state, {result.label for result in done} - rejected


def describe_checkpoint(
    source: str, step: int, parents: Mapping[str, int], metadata: Ref | None
) -> dict[str, Any]:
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
    address: Mapping[str, Any],
    ns: str,
    origin: int,
    name: str,
    key: str,
    row: TaskRow | None,
    load: Load = _decode,
) -> TaskSnapshot:
    id = task_id(origin, key)
    node = program.nodes.get(name) if program else None
    state: RunnableConfig | None = None
    if node and node.subgraphs and node.subgraphs[0].saver is not False:
        calls = Notes.load(row.notes).calls if row and row.notes else ()
        state = {
            "configurable": {**address, "checkpoint_ns": calls[0].ns if calls else task_ns(ns, name, id)}
        }
    if row is None:
        return TaskSnapshot(id, name, task_path(key), state=state)
    result = _describe_result(row, load) if row.status == "done" else None
    if program and result:
        result = program.shown(result)
    asked = load_interrupts(row.questions) if row.questions else ()
    return TaskSnapshot(id, name, task_path(key), row.error, asked, state, result)


def _describe_result(row: TaskRow, load: Load) -> dict[str, Any]:
    update = by_key([(key, load(ref, f'an update to "{key}"')) for key, ref in row.update])
    return without_placeholders(update) if row.ns else update


def by_key(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """An update as a dict. As in JS, a key that was written more than once lists its `$writes`."""
    if len(update := dict(pairs)) == len(pairs):
        return update
    grouped: dict[str, list[Any]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else {"$writes": values} for name, values in grouped.items()}
