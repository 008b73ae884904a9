"""Gives shared entries to users' code, and recognises them when they come back.

Two rules hold here:

- An entry that comes back unchanged is no write. Otherwise it would be added to itself by a reducer, or
  would undo another thread's edit. `origins.py` has the rules for copies.
- No entry is saved in a thread. Where one travels on, in the argument of a `Send` or in a plain key of a
  subgraph, a `Placeholder` is saved instead. A saved entry would go stale, and on a thread with several
  users it would reach whoever resumes.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.codec.types import Form, add_form
from sharedgraph.errors import InvalidUpdateError
from sharedgraph.state.entries import Edits, Entries, dump_entry
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.lazy import LazyEntries, Reader, SharedEntries, given_by
from sharedgraph.state.origins import Extent, Origin, is_unchanged, origin_of_given, origin_of_other, refusal
from sharedgraph.state.view import StateView, may_be_read_unnoticed, view_of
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

    def __init__(self, namespace: Namespace, entries: Mapping[str, Any], token: str = "") -> None:
        super().__init__(entries)
        self.namespace = namespace
        self.token = token

    def parts(self) -> list[Any]:
        return [self.namespace, dict(self), self.token] if self.token else [self.namespace, dict(self)]


add_form(Placeholder, Form("loaded", lambda _: None, lambda _: Placeholder()))
add_form(Pending, Form("pending", Pending.parts, lambda parts: Pending(*parts)))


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
            if len(source.stored) >= MANY_ENTRIES and not may_be_read_unnoticed():
                copiers = _Copiers(source)
                self.copies.append(copiers.copies)
                return view_of(source.objects, copiers)
            copied = source.copies()
        else:
            if self._reader and isinstance(self.entries, LazyEntries):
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

    __slots__ = ("_by_reader", "_given", "_passed_on")

    def __init__(self) -> None:
        self._given: list[Handout] = []
        self._by_reader: dict[Reader | None, list[Handout]] = {}
        self._passed_on: dict[Reader, set[str]] = {}

    @property
    def has_given(self) -> bool:
        return bool(self._given)

    def give(self, value: Any, entries: Entries, reader: Reader | None) -> Handout:
        handout = Handout(value, entries, reader)
        self._given.append(handout)
        self._by_reader.setdefault(reader, []).append(handout)
        return handout

    def note_read(self, reader: Reader, key: str) -> None:
        """Count a key as read by code that has only passed it on."""
        self._passed_on.setdefault(reader, set()).add(key)

    def keys_read_by(self, reader: Reader) -> set[str]:
        read = {each.entries.key.name for each in self._by_reader.get(reader, ()) if each.copies}
        return read.union(self._passed_on.get(reader, ()))

    def note_copy(self, given: Any, copied: Any, entries: Entries) -> None:
        """The engine has copied or converted entries that it gave out, and gives those out in their place."""
        if not (entries.key.entry_reducer and isinstance(given, dict) and type(copied) is dict):
            return
        handouts = self._of(entries)
        for name, entry in dict.items(given):
            if name in copied and (handout := _giver(handouts, name, entry)):
                handout.copies.append({name: copied[name]})

    def strip(self, value: Any, entries: Entries, writer: str = "", extent: Extent = Extent.PART) -> Any:
        """`value` with a placeholder for each entry in it that is as it was given.

        With a `writer` it is an update, which may reach the reducer. Otherwise it is only being passed on.
        """
        if type(value) is SharedEntries:
            lazy, copies = given_by(value)
            unedited = all(is_unchanged(lazy, name, entry) for name, entry in copies.items())
            if unedited and lazy.namespace == entries.namespace:
                return Placeholder(lazy)
        if type(value) not in HOLDERS:
            return value
        handouts = self._of(entries)
        stripped = {}
        for name, entry in value.items():
            source, origin = _trace(handouts, name, entry, extent)
            if source and origin is Origin.DOUBTFUL:
                if writer:
                    raise refusal(_describe(entries, name, writer))
                if is_unchanged(source, name, entry):
                    origin = Origin.HANDED_BACK
            stripped[name] = Placeholder(source) if origin is Origin.HANDED_BACK else entry
        return stripped

    def edits(self, update: object, entries: Entries, writer: str, extent: Extent) -> Edits:
        """Check and encode what `writer` returned for a shared key, less the entries that it handed back."""
        key = entries.key
        if type(update) is Placeholder:
            return {}
        if type(update) is not dict and not isinstance(update, Mapping):
            raise InvalidUpdateError(
                f'{writer} set the shared key "{key.name}" to {type(update).__name__}. It takes a dict of '
                'entries, such as {"name": {"fact": "..."}}, and None as an entry deletes that entry.'
            )
        handouts = self._of(entries)
        edits: Edits = {}
        for name, entry in (update if type(update) is dict else _touched(update, entries)).items():
            what = _describe(entries, name, writer)
            if type(name) is not str or not name:
                raise InvalidUpdateError(f"The name of {what}, must be non-empty text. Use str(...).")
            if entry is None:
                edits[name] = None
                continue
            if type(entry) is Placeholder:
                continue
            _, origin = _trace(handouts, name, entry, extent)
            if origin is Origin.DOUBTFUL:
                raise refusal(what)
            if origin is Origin.HANDED_BACK:
                continue
            if key.entry_reducer:
                edits[name] = encode(entry, what)
            else:
                edits[name] = dump_entry(key, entry, what, entries.stored.get(name))
        return edits

    def _of(self, entries: Entries) -> list[Handout]:
        """The handouts from which an update of these entries may have been made, the newest first."""
        read: list[Handout] = []
        unread: list[Handout] = []
        for each in reversed(self._given):
            if each.entries.namespace == entries.namespace:
                (read if each.copies else unread).append(each)
        # A view that was never read matters only if no other was: C code can read a dict unnoticed.
        return read or unread[:1]


def _describe(entries: Entries, name: object, writer: str) -> str:
    return f'entry {name!r} of the shared key "{entries.key.name}", from {writer}'


def _giver(handouts: list[Handout], name: str, entry: Any) -> Handout | None:
    """The handout that gave out this very object."""
    for handout in handouts:
        source = handout.source_of(name)
        if source and source.objects[name] is entry:
            return handout
        for copies in handout.copies if source else ():
            if copies.get(name) is entry:
                return handout
    return None


def _trace(handouts: list[Handout], name: str, entry: Any, extent: Extent) -> tuple[Entries | None, Origin]:
    """Where an entry of an update came from. The graphs of one step may have seen several versions of it."""
    if (giver := _giver(handouts, name, entry)) and (source := giver.source_of(name)):
        return source, origin_of_given(source, name, entry)
    classes: dict[Entries, set[type]] = {}
    for handout in handouts:
        if source := handout.source_of(name):
            given = classes.setdefault(source, {type(source.objects[name])})
            for copies in handout.copies:
                if name in copies:
                    given.add(type(copies[name]))
            if not handout.copies:
                extent = Extent.PART  # Nobody has read the entries, so nobody has copied the state.
    for source, given in classes.items():
        origin = origin_of_other(source, name, entry, given, extent)
        if origin is not Origin.NEW:
            return source, origin
    return None, Origin.NEW
