"""Gives shared entries to users' code, and recognises them when they come back.

Two rules hold here:

- An entry that comes back unchanged, or a copy of one, is no write. Otherwise it would be added to itself
  by a reducer, or would undo another thread's edit.
- No entry is saved in a thread. Where one travels on, in the argument of a `Send` or in a plain key of a
  subgraph, a `Placeholder` is saved instead. A saved entry would go stale, and on a thread with several
  users it would reach whoever resumes.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from sharedgraph.codec import decode, encode
from sharedgraph.codec.fields import is_model
from sharedgraph.codec.types import Form, add_form
from sharedgraph.errors import InvalidUpdateError, SharedGraphError
from sharedgraph.state.entries import Edits, Entries, dump_entry, load_entry
from sharedgraph.state.isolation import StateView, copy_value, view_of
from sharedgraph.state.lazy import LazyEntries, Reader, SharedEntries, given_by
from sharedgraph.state.marks import is_spelt_out, shares_fields
from sharedgraph.storage.items import MANY_ENTRIES
from sharedgraph.storage.rows import Namespace

HOLDERS = (dict, StateView, SharedEntries)
"""The types in which users' code gets entries."""


class Placeholder:
    """Stands for all the entries of a shared key or, inside a dict, for the entry of that name.

    It means the `source` entries until it is saved and loaded, and after that the current ones.
    """

    __slots__ = ("source",)

    def __init__(self, source: Entries | None = None) -> None:
        self.source = source


class Pending(dict[str, Any]):
    """Entries that a saved sub-task has still to write. They keep their scope, whoever resumes."""

    receipt: str | None = None  # As in `SharedWrite`.

    def __init__(self, namespace: Namespace, entries: Mapping[str, Any]) -> None:
        super().__init__(entries)
        self.namespace = namespace


add_form(Placeholder, Form("loaded", lambda _: None, lambda _: Placeholder()))
add_form(Pending, Form("pending", lambda each: [each.namespace, dict(each)], lambda parts: Pending(*parts)))


def has_placeholders(value: Any) -> bool:
    return type(value) is Placeholder or (type(value) is dict and Placeholder in map(type, value.values()))


def without_placeholders(values: Mapping[str, Any]) -> dict[str, Any]:
    """Saved values as a reader of the thread sees them."""
    shown = {}
    for name, value in values.items():
        if type(value) is dict and has_placeholders(value):
            shown[name] = {entry: item for entry, item in value.items() if type(item) is not Placeholder}
        elif type(value) is not Placeholder:
            shown[name] = value
    return shown


def names_to_load(value: Any) -> list[str]:
    """The names in a saved value whose placeholders stand for the current entries."""
    if type(value) is not dict:
        return []
    return [name for name, item in value.items() if type(item) is Placeholder and item.source is None]


def fill(value: Any, current: Entries) -> Any:
    """`value` with the entries that its placeholders stand for. The result is not for users' code.

    All the entries of a lazy key are too many, so it has only those that its mapping has given out.
    """
    if type(value) is Placeholder:
        source = value.source or current
        return {} if isinstance(source, LazyEntries) else source.objects
    if type(value) is SharedEntries:
        return given_by(value)[1]
    if not has_placeholders(value):
        return value
    if isinstance(current, LazyEntries):
        current.load_now(names_to_load(value))
    filled = {}
    for name, item in value.items():
        if type(item) is not Placeholder:
            filled[name] = item
        elif name in (source := item.source or current).names:
            filled[source.names[name]] = source.objects[name]
    return filled


class Handout:
    """One key of one view of the state. Calling it gives the copy that users' code reads."""

    __slots__ = ("_reader", "copies", "entries", "value")

    def __init__(self, value: Any, entries: Entries, reader: Reader | None) -> None:
        self.value = value  # With placeholders.
        self.entries = entries
        self.copies: list[dict[str, Any]] = []  # The entries that it gave, for each fork of the view.
        self._reader = reader

    def __call__(self) -> Any:
        if type(self.value) is Placeholder:
            source = self.value.source or self.entries
            if isinstance(source, LazyEntries):
                return SharedEntries(source, self.copies, self._reader)
            if len(source.stored) >= MANY_ENTRIES:
                copiers = _Copiers(source)
                self.copies.append(copiers.copies)
                return view_of(source.objects, copiers)
        elif self._reader and isinstance(self.entries, LazyEntries):
            self._reader.note_read(self.entries.namespace, [self._stored(name) for name in self.value])
        copied = copy_value(fill(self.value, self.entries))
        self.copies.append(copied.copy())
        return copied

    def _stored(self, name: str) -> tuple[str, bytes | None]:
        source = self.source_of(name)
        return name, source.stored[name] if source else None

    def source_of(self, name: str) -> Entries | None:
        """The entries from which it took the one of that name, if it gave such an entry."""
        item = self.value if type(self.value) is Placeholder else self.value.get(name)
        if type(item) is not Placeholder:
            return None
        source = item.source or self.entries
        return source if name in source.stored else None


class _Copiers(Mapping[str, Callable[[], Any]]):
    """For each of many entries, the function that copies it when a view first reads it."""

    def __init__(self, source: Entries) -> None:
        self.source = source
        self.copies: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Callable[[], Any]:
        return partial(self._copy, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.source.stored)

    def __len__(self) -> int:
        return len(self.source.stored)

    def _copy(self, name: str) -> Any:
        copied = self.copies[name] = copy_value(self.source.objects[name])
        return copied


def _touched(given: Any, entries: Entries) -> Any:
    """Of a lazy mapping or a view of many entries, those that were read or set. The rest are as stored."""
    if type(given) is SharedEntries:
        source, copies = given_by(given)
        return copies if source.namespace == entries.namespace else given
    copiers = given.handouts if type(given) is StateView else None
    if type(copiers) is _Copiers and copiers.source.namespace == entries.namespace:
        originals = given.originals
        return {name: entry for name, entry in dict.items(given) if entry is not originals.get(name, copiers)}
    return given


class Handouts:
    """All that was given out in one step of the outermost graph, to its nodes and its subgraphs."""

    __slots__ = ("_given",)

    def __init__(self) -> None:
        self._given: list[Handout] = []

    def give(self, value: Any, entries: Entries, reader: Reader | None) -> Handout:
        handout = Handout(value, entries, reader)
        self._given.append(handout)
        return handout

    def strip(self, value: Any, entries: Entries) -> Any:
        """`value` with a placeholder for each entry in it that is as it was given."""
        if type(value) is SharedEntries:
            lazy, copies = given_by(value)
            edited = {name: entry for name, entry in copies.items() if not _is_unchanged(lazy, name, entry)}
            if not edited and lazy.namespace == entries.namespace:
                return Placeholder(lazy)
        if type(value) not in HOLDERS:
            return value
        origins = _Origins(self._given, entries)
        stripped = {}
        for name, entry in value.items():
            source = origins.find(name, entry)[0]
            stripped[name] = Placeholder(source) if source and _is_unchanged(source, name, entry) else entry
        return stripped

    def edits(self, update: object, entries: Entries, writer: str, whole_state: bool = False) -> Edits:
        """Check and encode what `writer` returned for a shared key, less the entries that it handed back.

        `whole_state` says that the update has every key that the node was given.
        """
        key = entries.key
        if type(update) is Placeholder:
            return {}
        if not isinstance(update, Mapping):
            raise InvalidUpdateError(
                f'{writer} set the shared key "{key.name}" to {type(update).__name__}. It takes a dict of '
                'entries, such as {"name": {"fact": "..."}}, and None as an entry deletes that entry.'
            )
        origins = _Origins(self._given, entries)
        edits: Edits = {}
        for name, entry in _touched(update, entries).items():
            what = f'entry {name!r} of the shared key "{key.name}", from {writer}'
            if type(name) is not str or not name:
                raise InvalidUpdateError(f"The name of {what}, must be non-empty text. Use str(...).")
            if entry is None:
                edits[name] = None
            elif type(entry) is Placeholder or origins.is_handed_back(name, entry, what, whole_state):
                continue
            elif key.entry_reducer:
                edits[name] = encode(entry, what)
            else:
                edits[name] = dump_entry(key, entry, what, entries.stored.get(name))
        return edits


class _Origins:
    """Finds where the entries of one update came from."""

    def __init__(self, given: list[Handout], entries: Entries) -> None:
        self._entries = entries
        # A view that was never read matters only if no other was: C code can read a dict unnoticed.
        ours = [each for each in reversed(given) if each.entries.namespace == entries.namespace]
        read = [each for each in ours if each.copies]
        self._was_read = bool(read)
        self._handouts = read or ours[:1]

    def find(self, name: Any, entry: Any) -> tuple[Entries | None, bool]:
        """The entries that this one may have been copied from, and whether that is certain."""
        by_name = None
        for handout in self._handouts:
            source = handout.source_of(name)
            if source is None:
                continue
            if any(copies.get(name) is entry for copies in handout.copies):
                return source, True
            shares = shares_fields(entry, source.objects[name]) if source.key.entry_reducer else None
            if shares:
                return source, True
            if shares is None and source.names[name] is name:
                by_name = by_name or source
        return by_name, False

    def is_handed_back(self, name: str, entry: Any, what: str, whole_state: bool) -> bool:
        source, certain = self.find(name, entry)
        if source is None:
            # A copy by way of JSON has lost its marks. That is worth a refusal only under a reducer.
            may_be_copy = whole_state and self._entries.key.entry_reducer and name in self._entries.stored
            if may_be_copy and self._was_read and not is_spelt_out(name, entry):
                self._settle(self._entries, name, entry, what)
            return False
        if not (certain or whole_state):
            return self._settle(source, name, entry, what)
        if _is_unchanged(source, name, entry):
            return True
        if certain and _adds_up(source, name):
            raise InvalidUpdateError(
                f"The {what}, is the stored entry or a copy of it, edited in place, and its reducer would "
                "add it to itself. Return only the change."
            )
        return False

    @staticmethod
    def _settle(source: Entries, name: str, entry: Any, what: str) -> bool:
        """Decide about an entry that may be either a copy or new. That is refused if it would matter."""
        if not _is_unchanged(source, name, entry):
            return False
        if _adds_up(source, name):
            raise InvalidUpdateError(
                f"The {what}, equals the stored entry and looks like a copy of it, which its reducer would "
                "add to itself. Leave the key out of the update, or spell the change out as a new dict."
            )
        return True


def _is_unchanged(source: Entries, name: str, entry: Any) -> bool:
    key = source.key
    data = source.stored[name]
    try:
        if key.adapter is None and type(entry) is not type(source.objects[name]):
            entry = _as_dict(entry)  # A subgraph's state has given it a class.
        now = dump_entry(key, entry, name)
        return now == data or now == dump_entry(key, source.objects[name], name)
    except SharedGraphError:
        return False


def _as_dict(entry: Any) -> Any:
    if is_model(type(entry)):
        return entry.model_dump(exclude_unset=True)
    if dataclasses.is_dataclass(entry) and not isinstance(entry, type):
        return dataclasses.asdict(entry)
    return entry


def _adds_up(source: Entries, name: str) -> bool:
    """Whether the key's reducer would change this entry if it were given the entry itself as the update."""
    key = source.key
    data = source.stored[name]
    if key.entry_reducer is None:
        return False
    try:
        twice = key.entry_reducer(load_entry(key, name, data), decode(data))
    except Exception:
        return True
    return not _is_unchanged(source, name, twice)
