"""Decides which saved subgraph run belongs to which of a node's calls.

A node that runs again calls its graphs again. `GraphCalls._find` matches each call in three steps:

1. Saved calls of another graph are set aside.
2. A call goes on with the saved one that had the same input, wherever that came in the order.
3. Failing that it takes the next in order, as in JS, since an input may hold a timestamp.

It starts afresh in place of the third step if it may be about something else:

- Someone else has changed the shared entries that the node read (`strict`).
- An edit or the node's own graphs have changed what it sees, and it shows signs of taking another way:
  it names another entry, it has passed over an earlier call or answer, or it has built other code.

For example, a node calls `pay` for each of a user's bills, and `pay` deletes the bill. After a pause the
node's first call is for the second bill. That must not get the result of the call for the first.
"""

import threading
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from sharedgraph.codec.digests import digest_value, encode_and_digest
from sharedgraph.errors import ResumeError
from sharedgraph.program.identity import Identity, Likeness
from sharedgraph.storage.addresses import call_ns
from sharedgraph.storage.notes import CallNote

# The graphs that may be that of a saved call. Changes to what a node sees may have led it to another.
_FITS = frozenset(Likeness) - {Likeness.OTHER}
_FITS_AFTER_CHANGES = frozenset({Likeness.SAME, Likeness.OTHER_SETUP})


class _SavedGraph(NamedTuple):
    names: list[str]
    definition: str


class Inputs:
    """What one call is made with. It is only digested if it has to be saved or compared.

    `subjects` are the keys whose value is the name of a shared entry. `entries` is as in `CallNote`.
    `read_changes` says that the caller may have read something else than when it last ran.
    """

    __slots__ = ("_digests", "_graph", "_values", "are_texts_taken", "entries", "read_changes", "subjects")

    def __init__(
        self,
        values: Mapping[str, Any],
        graph: Identity | _SavedGraph,
        entries: str = "",
        subjects: Collection[str] = (),
    ) -> None:
        self._values = values
        self._graph = graph
        self._digests: dict[str, str] | None = None
        self.entries = entries
        self.subjects = subjects
        self.read_changes = False
        self.are_texts_taken = False

    @classmethod
    def from_note(cls, note: CallNote) -> "Inputs | None":
        if note.inputs is None:
            return None
        inputs = cls({}, _SavedGraph(note.graph, note.definition), note.entries)
        inputs._digests = note.inputs
        return inputs

    def digests(self) -> dict[str, str]:
        if self._digests is None:
            self._digests = {name: digest_value(value) for name, value in self._values.items()}
        return self._digests

    def take_texts(self) -> list[bytes]:
        """All that the caller gives the graph, as JSON or text. The digests are made on the way."""
        assert isinstance(self._graph, Identity)
        texts = [each.encode(errors="replace") for each in self._graph.texts_from_node()]
        digests = {}
        for name, value in self._values.items():
            data, digests[name] = encode_and_digest(value)
            texts.append(value if type(value) is bytes else b'"%b":%b' % (name.encode(), data))
        self._digests = digests
        self.are_texts_taken = True
        return texts

    def saved_graph(self) -> _SavedGraph:
        if isinstance(self._graph, Identity):
            return _SavedGraph(self._graph.names, self._graph.definition_to_save())
        return self._graph

    def likeness_to(self, earlier: "Inputs") -> Likeness:
        assert isinstance(self._graph, Identity)
        if self._graph is earlier._graph:
            return Likeness.SAME
        likeness = self._graph.compare(*earlier.saved_graph())
        if likeness in (Likeness.OTHER_BUILD, Likeness.OTHER_SETUP) and not self.read_changes:
            return Likeness.SAME  # It differs by the time of day, say.
        return likeness

    def has_the_subjects_of(self, other: "Inputs") -> bool:
        return all(self.digests()[name] == other.digests().get(name) for name in self.subjects)


class GraphCall:
    """One call of a graph, across the attempts of the task that makes it. The fields are a `CallNote`'s."""

    __slots__ = (
        "_given",
        "_noted",
        "began_here",
        "edits_seen",
        "held",
        "is_saved",
        "ns",
        "receipts",
        "wrote_shared",
    )

    def __init__(self, ns: str, note: CallNote | None = None) -> None:
        self.ns = ns
        self.edits_seen = note.edits_seen if note else 0
        self.wrote_shared = note.wrote_shared if note else False
        self.held = note.held if note else False
        self.receipts = note.receipts if note else ""
        self.is_saved = note is not None  # An earlier attempt made it, so it may have checkpoints.
        self.began_here = False  # It began in this process and has written no shared value.
        self._noted = Inputs.from_note(note) if note else None  # What the graph has.
        self._given: Inputs | None = None  # What the present attempt gives it.

    @property
    def has_inputs(self) -> bool:
        return self._given is not None

    @property
    def is_plain(self) -> bool:
        """Whether it is a subgraph that is the node, and has had no edit and written nothing."""
        return not (self._noted or self._given or self.edits_seen or self.wrote_shared)

    @property
    def has_other_entries(self) -> bool:
        """Whether it is now given other shared entries than it was, or is made for another user."""
        return bool(self._noted and self._given and self._noted.entries != self._given.entries)

    @property
    def has_other_setup(self) -> bool:
        """Whether its node has read changes, and has now set its agent up otherwise."""
        return bool(self._given and self.likeness(self._given) is Likeness.OTHER_SETUP)

    def likeness(self, inputs: Inputs) -> Likeness:
        return inputs.likeness_to(self._noted) if self._noted else Likeness.SAME

    def changed_inputs(self) -> set[str] | None:
        """The keys whose input differs from that of the saved call, or None if that is not recorded."""
        if self._noted is None or self._given is None:
            return None
        noted = self._noted.digests()
        return {name for name, digest in self._given.digests().items() if digest != noted.get(name)}

    def had_the_input(self, inputs: Inputs) -> bool:
        return self._noted is not None and self._noted.digests() == inputs.digests()

    def check_not_repeated_by(self, inputs: Inputs) -> None:
        """Refuse a call to another build of its graph that may be this one, and would repeat its writes."""
        if self.wrote_shared and self.had_the_input(inputs):
            raise ResumeError(
                "A node has built a graph with the names and the input of a saved call that wrote shared "
                "values, but with other code or values. It may or may not be the same call. Give different "
                "graphs different names, with compile(name=...), or build each once, outside the node. Then "
                "go on with invoke(None, config)."
            )

    def was_given(self, name: str, value: Any) -> bool:
        return self._noted is None or self._noted.digests().get(name) in (None, digest_value(value))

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

    def note(self, held: bool) -> CallNote:
        note = CallNote(self.ns, None, self.edits_seen, self.wrote_shared, self.held or held)
        note.receipts = self.receipts
        if inputs := self._noted or self._given:
            note.inputs = inputs.digests()
            note.graph, note.definition = inputs.saved_graph()
            note.entries = inputs.entries
        return note


class GraphCalls:
    """The graphs that one task has called. `strict` says that others have changed its entries since."""

    __slots__ = ("_earlier", "_lock", "_made", "_strict")

    def __init__(self, notes: list[CallNote], strict: bool) -> None:
        self._made: list[GraphCall] = []
        self._earlier = [GraphCall(note.ns, note) for note in notes] if notes else []
        self._strict = strict
        self._lock = threading.Lock()  # A node may call graphs from several threads.

    def __len__(self) -> int:
        return len(self._made) + len(self._earlier)

    def claim(self, task_ns: str, inputs: Inputs | None, in_order: bool, sees_changes: bool) -> GraphCall:
        """The task's next call. A graph that keeps its state is known only by its place `in_order`."""
        with self._lock:
            call = None
            if self._earlier:
                call = self._earlier[0] if in_order or inputs is None else self._find(inputs, sees_changes)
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
        with self._lock:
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

    def hold_earlier(self) -> None:
        """The task has taken another way, so its saved calls are only for the same input."""
        for call in self._earlier:
            call.held = call.held or call._noted is not None

    def is_for_other_input(self, call: GraphCall) -> bool:
        return self._strict and bool(call.changed_inputs())

    def new_texts(self) -> Iterator[bytes]:
        """What the task has given to its graphs since this was last read."""
        for call in self._made + self._earlier:
            if call._given and not call._given.are_texts_taken:
                yield from call._given.take_texts()

    def _find(self, inputs: Inputs, sees_changes: bool) -> GraphCall | None:
        """The saved call that a call with these inputs goes on with, by the steps at the top of this file."""
        likenesses = {each: each.likeness(inputs) for each in self._earlier}
        fitting = _FITS_AFTER_CHANGES if sees_changes else _FITS
        candidates = [each for each, likeness in likenesses.items() if likeness in fitting]
        if len(self._earlier) == 1 and candidates and not (sees_changes or candidates[0].held):
            return candidates[0]  # Steps 2 and 3 agree, so the input need not be digested.
        closest = sorted(candidates, key=lambda each: likenesses[each] is Likeness.OTHER_SETUP)
        if same := next((each for each in closest if each.had_the_input(inputs)), None):
            if sees_changes:
                self._hold_those_before(same)
            return same
        if sees_changes:
            for each, likeness in likenesses.items():
                if likeness is Likeness.OTHER_BUILD:
                    each.check_not_repeated_by(inputs)
        if candidates and self._may_stand_in(candidates[0], inputs, sees_changes):
            return candidates[0]
        return None

    def _hold_those_before(self, call: GraphCall) -> None:
        for passed in self._earlier[: self._earlier.index(call)]:
            passed.held = True

    def _may_stand_in(self, call: GraphCall, inputs: Inputs, sees_changes: bool) -> bool:
        """Whether a saved call with another input may still be about the same thing."""
        if call.held:
            return False
        if call._noted is None or not sees_changes:
            return True
        return not self._strict and inputs.has_the_subjects_of(call._noted)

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
        return [call.note(held=self._strict and place >= len(self._made)) for place, call in enumerate(calls)]
