"""Pairs the calls of a port's node with those of the JS node, in whatever order they come."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from sharedgraph.porting.replay.findings import Diverged, Findings
from sharedgraph.porting.replay.matching import MISSING, Matcher, Mismatch
from sharedgraph.porting.trace import TraceError


class Reporter(Protocol):
    """What pending calls need of the visit that they belong to."""

    matcher: Matcher
    findings: Findings

    def next_order(self) -> tuple[int, ...]: ...

    def report(self, found: Mismatch | None, order: tuple[int, ...] = ()) -> None: ...


T = TypeVar("T")
V = TypeVar("V", bound=Reporter)


class Stray(NamedTuple):
    """A call that equals none of JS's. Only its siblings show whether it is wrong or surplus."""

    python: Any
    differs: Callable[[Any], Mismatch | None]
    homes: list["Pending[Any, Any]"]
    thread: int


class Pending(Generic[V, T]):
    """The calls of one kind that JS made in one task, and the port has yet to make."""

    def __init__(self, visit: V, kind: str, items: Iterable[T], describe: Callable[[T], Any]) -> None:
        self.visit = visit
        self.kind = kind
        self.items = list(items)
        self.describe = describe
        self.strays: list[Stray] = []
        self._order: tuple[int, ...] = ()
        self._lent = 0  # So many of the first items have answered a stray.

    def take(self, differs: Callable[[T], Mismatch | None]) -> T | None:
        for index in chain(range(self._lent, len(self.items)), range(self._lent)):
            if differs(self.items[index]) is None:
                self._lent -= index < self._lent
                return self.items.pop(index)
        return None

    def lend(self) -> T | None:
        """The next item, which is still there for the call that equals it."""
        if self._lent == len(self.items):
            return None
        self._lent += 1
        return self.items[self._lent - 1]

    def add(self, stray: Stray) -> None:
        if not self.strays:
            self._order = self.visit.next_order()
            self.visit.findings.unsettled.append(self.settle)
        self.strays.append(stray)

    def omitted(self) -> list[T]:
        """The calls that the port has not made. One that answered a stray is reported with that stray."""
        return self.items[self._lent :]

    def omissions(self) -> Iterator[Mismatch | None]:
        for item in self.omitted():
            yield self.visit.matcher.mismatch(self.kind, self.describe(item), MISSING)

    def settle(self) -> None:
        """Report the strays, now that every call that equals one of JS's has taken it."""
        if self.items:
            stray = self._meant_as(self.items[0])
            found = stray.differs(self.items[0]) or Mismatch(self.kind, MISSING, stray.python)
            self.visit.report(found, self._order)
        elif surplus := [stray for stray in self.strays if not any(home.items for home in stray.homes)]:
            self.visit.report(Mismatch(self.kind, MISSING, surplus[0].python), self._order)

    def _meant_as(self, item: T) -> Stray:
        """The first stray, or the most alike if they came from several threads and so in no set order."""
        if len({stray.thread for stray in self.strays}) == 1:
            return self.strays[0]
        js = _words(self.describe(item))

        def distance(stray: Stray) -> int:
            python = _words(stray.python)
            return ((js - python) + (python - js)).total()

        return min(self.strays, key=distance)


def claim(
    homes: list[Pending[V, T]], python: Any, differs: Callable[[T], Mismatch | None]
) -> tuple[V, T] | None:
    """Take what JS did that equals what the port is doing. Failing that, borrow the next, if any is left.

    There are several `homes` to choose from only if a node has started a thread without its context.
    """
    for home in homes:
        if (item := home.take(differs)) is not None:
            return home.visit, item
    stray = Stray(python, differs, homes, threading.get_ident())
    for home in homes:
        home.add(stray)
    return next(((home.visit, item) for home in homes if (item := home.lend()) is not None), None)


def unanswerable(visits: Sequence[Reporter], kind: str) -> BaseException:
    """What to raise for a call that nothing recorded can answer."""
    if visits:
        return Diverged()
    return TraceError(f"A {kind} was called outside the nodes of a replay, where nothing is recorded.")


def _words(value: Any) -> Counter[str]:
    return Counter(re.findall(r"\w+", repr(value)))
