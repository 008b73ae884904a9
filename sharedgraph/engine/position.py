"""Where a run stands, and which saved checkpoints its caller has asked for."""

from collections.abc import Mapping
from typing import Any

from sharedgraph.program.model import NOTHING_DUE, Frontier
from sharedgraph.state.merge import State
from sharedgraph.storage.addresses import checkpoint_number, is_inside
from sharedgraph.storage.rows import Checkpoint, Source, TaskRow

NO_ROWS: Mapping[str, TaskRow] = {}

_NO_STATE = State({}, None)


class Position:
    """A run between two steps: a checkpoint with its values decoded. A run moves on by getting a new one.

    Task ids derive from `origin`. `rows` are those that an earlier call left for the coming step, and
    `resumed` says that such a call may have begun that step.
    """

    __slots__ = (
        "frontier",
        "id",
        "ns",
        "origin",
        "parent_id",
        "parents",
        "resumed",
        "rows",
        "source",
        "state",
        "step",
    )

    def __init__(
        self,
        ns: str,
        parents: Mapping[str, int],
        id: int = 0,
        origin: int = 0,
        step: int = -2,
        state: State = _NO_STATE,
        frontier: Frontier = NOTHING_DUE,
        source: Source = "input",
        parent_id: int | None = None,
        rows: Mapping[str, TaskRow] = NO_ROWS,
        resumed: bool = False,
    ) -> None:
        self.ns = ns
        self.parents = parents
        self.id = id
        self.origin = origin
        self.step = step
        self.state = state
        self.frontier = frontier
        self.source = source
        self.parent_id = parent_id
        self.rows = rows
        self.resumed = resumed

    def at(
        self, checkpoint: Checkpoint, state: State, frontier: Frontier, rows: Mapping[str, TaskRow] = NO_ROWS
    ) -> "Position":
        """The position of the same run at this checkpoint."""
        origin = checkpoint.origin or checkpoint.id
        return Position(
            self.ns,
            self.parents,
            checkpoint.id,
            origin,
            checkpoint.step,
            state,
            frontier,
            checkpoint.source,
            checkpoint.parent,
            rows,
        )

    def starting(self, state: State) -> "Position":
        """The position of the same run before its first checkpoint."""
        return Position(self.ns, self.parents, 0, 0, self.step, state)

    def as_resumed(self) -> "Position":
        return Position(
            self.ns,
            self.parents,
            self.id,
            self.origin,
            self.step,
            self.state,
            self.frontier,
            self.source,
            self.parent_id,
            self.rows,
            resumed=True,
        )

    def replace(self, **changes: Any) -> "Position":
        return Position(**{**{name: getattr(self, name) for name in self.__slots__}, **changes})


class Targets:
    """The checkpoints that a call's config addresses, by namespace.

    In a replay, a subgraph that keeps its state starts from before the checkpoint `replay_before`.
    """

    __slots__ = ("_ids", "replay_before")

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self.replay_before: int | None = None

    def read(self, configurable: Mapping[str, Any]) -> None:
        if configurable.get("checkpoint_id") is not None:
            texts = dict(configurable.get("checkpoint_map") or {})
            texts[configurable.get("checkpoint_ns") or ""] = configurable["checkpoint_id"]
            self._ids = {ns: checkpoint_number(text) for ns, text in texts.items()}

    def get(self, ns: str) -> int | None:
        return self._ids.get(ns)

    def of_subgraphs(self) -> list[tuple[str, int]]:
        return [(ns, id) for ns, id in self._ids.items() if ns]

    def any_inside(self, ns: str) -> bool:
        return any(is_inside(each, ns) for each in self._ids)

    def start_replay(self, checkpoint: Checkpoint, stale: bool) -> None:
        """Note the checkpoint at which the outermost graph starts."""
        if not self._ids:
            return
        if checkpoint.source in ("update", "fork"):
            self.replay_before = checkpoint.parent or checkpoint.id
        elif stale:
            self.replay_before = checkpoint.id

    def reached(self, ns: str) -> None:
        self._ids.pop(ns, None)

    def clear(self) -> None:
        self._ids = {}
