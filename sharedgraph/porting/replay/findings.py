"""What a replay has learnt so far, and the two ways in which it stops the port."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from sharedgraph.errors import SharedGraphError
from sharedgraph.porting import trace
from sharedgraph.porting.replay.matching import Mismatch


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
