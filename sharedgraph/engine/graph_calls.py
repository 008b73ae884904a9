"""Decides which saved subgraph run belongs to which of a node's calls.

A node that runs again calls its graphs again. A call goes on with the earlier one that had the same input,
wherever that came in the order. Failing that it takes the next in order, as in JS, since an input may hold
a timestamp. But if the node's shared entries have changed, it may be about something else, and starts
afresh.
"""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sharedgraph.engine.digests import digest_value
from sharedgraph.storage.addresses import call_ns
from sharedgraph.storage.notes import CallNote

_CLAIMING = threading.Lock()


class GraphCall:
    """One call of a graph, across the attempts of the task that makes it."""

    __slots__ = ("_digests", "_note", "began_here", "inputs", "is_saved")

    def __init__(self, note: CallNote, is_saved: bool) -> None:
        self._note = note
        self._digests: dict[str, str] | None = None
        self.inputs: Mapping[str, Any] | None = None  # Those of the present attempt.
        self.is_saved = is_saved  # An earlier attempt made it, so it may have checkpoints.
        self.began_here = False  # It began in this process and has written no shared value.

    @property
    def ns(self) -> str:
        return self._note.ns

    @property
    def edits_seen(self) -> int:
        return self._note.edits_seen

    @property
    def wrote_shared(self) -> bool:
        return self._note.wrote_shared

    def digests(self) -> dict[str, str] | None:
        if self._digests is None and self.inputs is not None:
            self._digests = {name: digest_value(value) for name, value in self.inputs.items()}
        return self._digests

    def changed_inputs(self) -> set[str] | None:
        """The keys whose input differs from that of the saved call, or None if that is not recorded."""
        saved = self._note.inputs
        now = self.digests()
        if saved is None or now is None:
            return None
        return {name for name in now if now[name] != saved.get(name)}

    def note(self) -> CallNote:
        if self._note.inputs is None:
            self._note = replace(self._note, inputs=self.digests())
        return self._note

    def catch_up(self, edits: int) -> None:
        """Note that the graph now has this attempt's inputs, and that many of its caller's edits."""
        self._note = replace(self._note, inputs=None, edits_seen=edits)

    def begin(self, edits: int) -> None:
        self.catch_up(edits)
        self.began_here = True

    def note_shared_write(self) -> None:
        self._note = replace(self._note, wrote_shared=True)
        self.began_here = False

    def _attempt(self, other: "GraphCall") -> "GraphCall":
        self.inputs = other.inputs
        self._digests = other._digests
        self._note = replace(self._note, held=False)
        return self


class GraphCalls:
    """The graphs that one task has called. `strict` says that its shared entries have changed since."""

    __slots__ = ("_earlier", "_made", "_strict")

    def __init__(self, notes: list[CallNote], strict: bool) -> None:
        self._made: list[GraphCall] = []
        self._earlier = [GraphCall(note, is_saved=True) for note in notes]
        self._strict = strict

    def __len__(self) -> int:
        return len(self._made) + len(self._earlier)

    def claim(self, task_ns: str, inputs: Mapping[str, Any] | None, in_order: bool = False) -> GraphCall:
        """The task's next call. A graph that keeps its state is known only by its place `in_order`."""
        new = GraphCall(CallNote(task_ns), is_saved=False)
        new.inputs = inputs
        with _CLAIMING:
            if earlier := self._find(new, in_order):
                self._earlier.remove(earlier)
                call = earlier._attempt(new)
            else:
                call = GraphCall(CallNote(self._free_ns(task_ns)), is_saved=False)._attempt(new)
            self._made.append(call)
        return call

    def start_over(self, call: GraphCall, task_ns: str) -> GraphCall:
        """A new call in the place of one that cannot go on with its present input."""
        with _CLAIMING:
            fresh = GraphCall(CallNote(self._free_ns(task_ns)), is_saved=False)._attempt(call)
            self._made[self._made.index(call)] = fresh
            self._earlier.append(GraphCall(replace(call._note, held=True), is_saved=True))
        return fresh

    def is_for_other_input(self, call: GraphCall) -> bool:
        return self._strict and bool(call.changed_inputs())

    def _find(self, new: GraphCall, in_order: bool) -> GraphCall | None:
        if not self._earlier:
            return None
        first = self._earlier[0]
        if in_order or new.inputs is None:
            return first
        for each in self._earlier:
            if each.note().inputs == new.digests():
                return each
        unknown = first.note().inputs is None
        return None if first.note().held or (self._strict and not unknown) else first

    def _free_ns(self, task_ns: str) -> str:
        count = len(self)
        if count:
            taken = {each.ns for each in (*self._made, *self._earlier)}
            while call_ns(task_ns, count) in taken:
                count += 1
        return call_ns(task_ns, count)

    def rewind(self) -> None:
        for call in self._made:
            call.is_saved = True
        self._earlier = self._made + self._earlier
        self._made = []

    def save(self) -> list[CallNote]:
        """The notes for the task's row. A first call with nothing to say is found by its namespace."""
        notes = [call.note() for call in self._made]
        notes += [replace(call.note(), held=call.note().held or self._strict) for call in self._earlier]
        if len(notes) == 1 and notes[0] == CallNote(notes[0].ns):
            return []
        return notes
