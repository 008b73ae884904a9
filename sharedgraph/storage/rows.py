"""What a saver keeps for a thread.

Rows hold only plain data and encoded values, and nobody changes one after making it, so a saver in
memory keeps them as they are. Writing a row replaces any earlier one with the same key.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from sharedgraph.storage.addresses import is_subtask_key
from sharedgraph.storage.deltas import Ref

Namespace: TypeAlias = tuple[str, ...]
Gates: TypeAlias = Mapping[str, tuple[tuple[str, ...], bool]]
Question: TypeAlias = tuple[str, Ref]  # An interrupt's id and value.
Source: TypeAlias = Literal["input", "loop", "update", "fork"]

TYPES_KEY = "__types__"  # Among the values of a dataclass state, the stamps of its keys' types.


@dataclass(slots=True)
class Checkpoint:
    """The state between two steps, and what is due next. Its key is `(ns, id)`.

    `ns` is "" for the thread's own graph and names the calling task for a subgraph. `id` is the time
    in nanoseconds since 1970, raised if need be so that the newest in a namespace has the greatest.
    """

    ns: str
    id: int
    parent: int | None
    step: int
    source: Source
    values: Mapping[str, Ref]
    nodes: tuple[str, ...]  # Due by an edge or a goto.
    sends: tuple[tuple[str, Ref], ...]  # Due by `Send`: the node and its argument.
    gates: Gates  # Joins and deferred nodes that wait: who has arrived, and whether it is released.
    last: tuple[str, ...]  # The nodes that ran most recently, from which `update_state` infers `as_node`.
    parents: Mapping[str, int]  # The checkpoint that each enclosing namespace was at.
    metadata: Ref | None = None  # The call's `config["metadata"]`.
    run_id: str | None = None
    origin: int | None = None  # Set on a fork whose tasks keep the ids that they had at this checkpoint.

    def state_values(self) -> dict[str, Ref]:
        """Its `values` that are keys of the state."""
        return {name: ref for name, ref in self.values.items() if name != TYPES_KEY}


@dataclass(slots=True)
class TaskRow:
    """How far a task of the step after a checkpoint has come. Its key is `(ns, checkpoint, key)`.

    `addresses.py` lists the kinds of key. A run's input is the update of the task of START. Once the step is
    complete, `goto`, `sends`, `shared`, `answers` and `notes` are dropped.
    """

    ns: str
    checkpoint: int
    key: str
    status: Literal["due", "paused", "failed", "done"]
    update: tuple[tuple[str, Ref], ...] = ()
    questions: tuple[Question, ...] = ()  # The latest that it or its subgraphs asked; open while paused.
    error: str | None = None  # The latest failure, which stays on record after a success.
    goto: tuple[str, ...] = ()
    sends: tuple[tuple[str, Ref], ...] = ()
    shared: tuple[tuple[str, Namespace, Ref], ...] = ()  # State key, store namespace, and entries by name.
    answers: tuple[Ref, ...] = ()
    asked: str | None = None  # The id of the question that is its own rather than a subgraph's.
    notes: str | None = None  # JSON text, which the engine needs to take the task up again.

    @property
    def is_subtask(self) -> bool:
        return is_subtask_key(self.key)

    def for_people(self) -> "TaskRow":
        """A sub-task's label is of no use to them, and its questions are in its node's row too."""
        if not self.is_subtask:
            return self
        result = (("result", self.update[0][1]),) if self.status == "done" else ()
        return replace(self, update=result, questions=())


@dataclass(slots=True)
class RunRow:
    """A call that had a `run_id`, so that repeating it does nothing twice. Its key is `id`."""

    id: str
    digest: str  # Of the input.
    status: Literal["running", "failed", "done"]  # A run that paused is done; one that crashed is running.
    answered: tuple[str, ...] = ()  # The questions that its resume answered.
    checkpoint: int | None = None  # The thread's newest checkpoint when the run began.
    result: Mapping[str, Ref] | None = None
    questions: tuple[Question, ...] | None = None  # Set if it paused.


@dataclass(slots=True)
class OwnerRow:
    """Whose thread this is, as text by scope key. A thread has one, or none."""

    owner: Mapping[str, str]


Row: TypeAlias = Checkpoint | TaskRow | RunRow | OwnerRow
Saved: TypeAlias = tuple[Checkpoint, dict[str, TaskRow]]  # With its task rows by key, in a dict of its own.


def group_rows(rows: Sequence[Row]) -> list[Saved]:
    """The checkpoints among one namespace's rows, newest first, each with its task rows."""
    checkpoints = {row.id: row for row in rows if isinstance(row, Checkpoint)}
    tasks: dict[int, dict[str, TaskRow]] = {id: {} for id in checkpoints}
    for row in rows:
        if isinstance(row, TaskRow) and row.checkpoint in tasks:
            tasks[row.checkpoint][row.key] = row
    return [(checkpoints[id], tasks[id]) for id in sorted(checkpoints, reverse=True)]


def group_rows_by_ns(rows: Sequence[Row]) -> dict[str, list[Saved]]:
    """`group_rows` for each namespace of a whole thread."""
    by_ns: dict[str, list[Row]] = {}
    for row in rows:
        if isinstance(row, (Checkpoint, TaskRow)):
            by_ns.setdefault(row.ns, []).append(row)
    return {ns: group_rows(own) for ns, own in by_ns.items()}
