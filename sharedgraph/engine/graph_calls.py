"""Decides which saved subgraph run belongs to which of a node's calls.

A node that runs again calls its graphs again. A call goes on with the earlier one that had the same input,
wherever that came in the order. Failing that it takes the next in order, as in JS, since an input may hold
a timestamp. But if the node's shared entries have changed, it may be about something else, and starts
afresh.
"""

import threading
from collections.abc import Mapping
from typing import Any

from sharedgraph.engine.digests import digest_value
from sharedgraph.storage.addresses import call_ns
from sharedgraph.storage.notes import CallNote

_CLAIMING = threading.Lock()


class Inputs:
    """The input of one call, key by key. It is only digested if it has to be saved or compared."""

    __slots__ = ("_digests", "_values")

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._digests: dict[str, str] | None = None

    @classmethod
    def from_digests(cls, digests: dict[str, str] | None) -> "Inputs | None":
        if digests is None:
            return None
        inputs = cls({})
        inputs._digests = digests
        return inputs

    def digests(self) -> dict[str, str]:
        if self._digests is None:
            self._digests = {name: digest_value(value) for name, value in self._values.items()}
        return self._digests


class GraphCall:
    """One call of a graph, across the attempts of the task that makes it. The fields are a `CallNote`'s."""

    __slots__ = ("_given", "_noted", "began_here", "edits_seen", "held", "is_saved", "ns", "wrote_shared")

    def __init__(self, ns: str, note: CallNote | None = None) -> None:
        self.ns = ns
        self.edits_seen = note.edits_seen if note else 0
        self.wrote_shared = note.wrote_shared if note else False
        self.held = note.held if note else False
        self.is_saved = note is not None  # An earlier attempt made it, so it may have checkpoints.
        self.began_here = False  # It began in this process and has written no shared value.
        self._noted = Inputs.from_digests(note.inputs) if note else None  # What the graph has.
        self._given: Inputs | None = None  # What the present attempt gives it.

    @property
    def has_inputs(self) -> bool:
        return self._given is not None

    @property
    def is_plain(self) -> bool:
        """Whether it is a subgraph that is the node, and has had no edit and written nothing."""
        return not (self._noted or self._given or self.edits_seen or self.wrote_shared)

    def changed_inputs(self) -> set[str] | None:
        """The keys whose input differs from that of the saved call, or None if that is not recorded."""
        if self._noted is None or self._given is None:
            return None
        noted = self._noted.digests()
        return {name for name, digest in self._given.digests().items() if digest != noted.get(name)}

    def catch_up(self, edits: int) -> None:
        """Note that the graph now has this attempt's inputs, and that many of its caller's edits."""
        self._noted = self._given
        self.edits_seen = edits

    def begin(self, edits: int) -> None:
        self.catch_up(edits)
        self.began_here = True

    def note_shared_write(self) -> None:
        self.wrote_shared = True
        self.began_here = False


class GraphCalls:
    """The graphs that one task has called. `strict` says that its shared entries have changed since."""

    __slots__ = ("_earlier", "_made", "_strict")

    def __init__(self, notes: list[CallNote], strict: bool) -> None:
        self._made: list[GraphCall] = []
        self._earlier = [GraphCall(note.ns, note) for note in notes] if notes else []
        self._strict = strict

    def __len__(self) -> int:
        return len(self._made) + len(self._earlier)

    def claim(self, task_ns: str, given: Mapping[str, Any] | None, in_order: bool = False) -> GraphCall:
        """The task's next call. A graph that keeps its state is known only by its place `in_order`."""
        inputs = None if given is None else Inputs(given)
        with _CLAIMING:
            call = self._find(inputs, in_order) if self._earlier else None
            if call:
                self._earlier.remove(call)
            else:
                call = GraphCall(self._free_ns(task_ns))
            call.held = False
            call._given = inputs
            self._made.append(call)
        return call

    def start_over(self, call: GraphCall, task_ns: str) -> GraphCall:
        """A new call in the place of one that cannot go on with its present input."""
        with _CLAIMING:
            fresh = GraphCall(self._free_ns(task_ns))
            fresh._given = call._given
            call.held = True
            self._made[self._made.index(call)] = fresh
            self._earlier.append(call)
        return fresh

    @property
    def strict(self) -> bool:
        return self._strict

    def set_strict(self, strict: bool) -> None:
        self._strict = strict

    def is_for_other_input(self, call: GraphCall) -> bool:
        return self._strict and bool(call.changed_inputs())

    def _find(self, inputs: Inputs | None, in_order: bool) -> GraphCall | None:
        first = self._earlier[0]
        if in_order or inputs is None:
            return first
        if len(self._earlier) == 1 and not (self._strict or first.held):
            return first
        for each in self._earlier:
            if each._noted and each._noted.digests() == inputs.digests():
                return each
        return None if first.held or (self._strict and first._noted) else first

    def _free_ns(self, task_ns: str) -> str:
        taken = {each.ns for each in self._made + self._earlier}
        count = len(taken)
        while call_ns(task_ns, count) in taken:
            count += 1
        return call_ns(task_ns, count)

    def rewind(self) -> None:
        for call in self._made:
            call.is_saved = True
        self._earlier = self._made + self._earlier
        self._made = []

    def save(self) -> list[CallNote]:
        """The notes for the task's row. A lone call with nothing to say is found by its namespace."""
        calls = self._made + self._earlier
        if len(calls) == 1 and calls[0].is_plain:
            return []
        return [
            CallNote(
                call.ns,
                inputs.digests() if (inputs := call._noted or call._given) else None,
                call.edits_seen,
                call.wrote_shared,
                call.held or (self._strict and place >= len(self._made)),
            )
            for place, call in enumerate(calls)
        ]
