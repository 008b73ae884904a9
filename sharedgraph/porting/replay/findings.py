"""What a replay has learnt so far, and the two ways in which it stops the port."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sharedgraph.errors import SharedGraphError
from sharedgraph.porting import trace
from sharedgraph.porting.replay.matching import Mismatch
from sharedgraph.program.model import Program


class Diverged(BaseException):
    """Ends a replay that has found a difference. It is no `Exception`, so the port's handlers let it pass."""


class CutShort(SharedGraphError):
    """Stands for work that JS did not finish, because a sibling failed or the caller went away."""


class Finding(NamedTuple):
    """A difference and its place. `order` is the same however parallel tasks interleave."""

    order: tuple[int, ...]
    step: int | None
    node: str | None
    mismatch: Mismatch


@dataclass
class Findings:
    """The differences of the current run, and what has been paired so far between JS and the port."""

    found: list[Finding] = field(default_factory=list)
    # Each adds to `found` a difference that cannot be named until the run's other calls are in.
    unsettled: list[Callable[[], None]] = field(default_factory=list)
    # The port's id for each JS checkpoint, task and interrupt.
    places: dict[str, str] = field(default_factory=dict)
    # The tasks that JS finished, by their ids.
    finished: dict[str, trace.Task] = field(default_factory=dict)
    # The tool calls that the port finished, by the ids of their JS task and of the call.
    finished_tools: set[tuple[str, str | None]] = field(default_factory=set)

    def add_last(self, node: str | None, found: Mismatch | None) -> None:
        """Add a difference that belongs to no step, and so comes after all that do."""
        if found:
            self.found.append(Finding((sys.maxsize,), None, node, found))


@dataclass
class Observations:
    """What a replay has seen of the port, apart from its differences."""

    # The port's graph for each JS graph, which is known by its nodes.
    programs: dict[tuple[str, ...], Program] = field(default_factory=dict)
    tools_not_run: set[str] = field(default_factory=set)
    notes: set[str] = field(default_factory=set)
    # What the port did for each recorded task, by the `id()` of that. It is None if nobody will ask.
    sides: dict[int, dict[str, Any]] | None = None


def stub_in(error: object) -> NotImplementedError | None:
    """The error of code that is not written yet, which the engine wraps if a reducer raised it."""
    for each in (error, getattr(error, "__cause__", None)):
        if isinstance(each, NotImplementedError):
            return each
    return None
