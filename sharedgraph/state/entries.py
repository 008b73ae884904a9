"""The entries of one shared key, as a run sees and writes them."""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from sharedgraph.codec import decode, encode
from sharedgraph.codec.types import Form, add_form
from sharedgraph.errors import InvalidUpdateError, SerializationError, SharedGraphError
from sharedgraph.messages import BaseMessage
from sharedgraph.state.merge import Rejected, Update
from sharedgraph.state.schema import Key, describe_invalid, is_model
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store import Change

# By entry name: the encoded entry, or the update for its reducer. None deletes.
Edits: TypeAlias = dict[str, bytes | None]
SharedWrite: TypeAlias = tuple[str, Namespace, Edits]  # The state key, whose entries they are, the edits.


# By id: each entry object that a run or its subgraphs gave to a node, with where and what it was loaded from.
Given: TypeAlias = dict[int, tuple[Any, Namespace, str, bytes]]


class Pending(dict[str, Any]):
    """Entries that are still to be written. They keep the scope that made them, whoever resumes."""

    def __init__(self, namespace: Namespace, entries: Mapping[str, Any]) -> None:
        super().__init__(entries)
        self.namespace = namespace


add_form(Pending, Form("pending", lambda each: [each.namespace, dict(each)], lambda parts: Pending(*parts)))


class Entries:
    """One scope's entries at one moment: `stored` as bytes, and `objects` as nodes get them."""

    __slots__ = ("given", "key", "namespace", "objects", "stored")

    def __init__(
        self,
        key: Key,
        namespace: Namespace,
        stored: dict[str, bytes],
        given: Given,
        earlier: "Entries | None",
    ) -> None:
        self.key, self.namespace, self.stored, self.given = key, namespace, stored, given
        known, objects = (earlier.stored, earlier.objects) if earlier else ({}, {})
        self.objects: dict[str, Any] = {
            name: objects[name]
            if known.get(name) == data
            else self.give(name, load_entry(key, name, data), data)
            for name, data in stored.items()
        }

    def give(self, name: str, entry: Any, data: bytes) -> Any:
        """Note that this object stands for what was loaded, so that handing it back is no write."""
        self.given[id(entry)] = entry, self.namespace, name, data
        return entry

    def loaded_from(self, name: object, entry: Any) -> bytes | None:
        """What this very object was loaded from, if a node was given it under that name."""
        given = self.given.get(id(entry))
        return given[3] if given and given[1:3] == (self.namespace, name) else None

    def still_is(self, name: str, entry: Any, data: bytes) -> bool:
        try:
            now = _dump_entry(self.key, entry, name)
            return now == data or now == _dump_entry(self.key, load_entry(self.key, name, data), name)
        except SharedGraphError:
            return False

    def edits(self, update: object, writer: str) -> Edits:
        """Check and encode what `writer` returned for this key, less the entries it merely handed back."""
        key = self.key
        if not isinstance(update, Mapping):
            raise InvalidUpdateError(
                f'{writer} set the shared key "{key.name}" to {type(update).__name__}. It takes a dict of '
                'entries, such as {"name": {"fact": "..."}}, and None as an entry deletes that entry.'
            )
        edits: Edits = {}
        for name, entry in update.items():
            what = f'entry {name!r} of the shared key "{key.name}", from {writer}'
            if type(name) is not str or not name:
                raise InvalidUpdateError(f"The name of {what}, must be non-empty text. Use str(...).")
            if entry is None:
                edits[name] = None
                continue
            if loaded := self.loaded_from(name, entry):
                if self.still_is(name, entry, loaded):
                    continue
                if key.entry_reducer:
                    raise InvalidUpdateError(
                        f"The {what}, was edited in place, and its reducer would add it to itself. "
                        "Return only the change."
                    )
            edits[name] = encode(entry, what) if key.entry_reducer else _dump_entry(key, entry, what)
        return edits

    def pending(self, update: Any, writer: str) -> Pending:
        return Pending(self.namespace, {name: update[name] for name in self.edits(update, writer)})

    def after(self, changes: Iterable[Change], predict: bool = False) -> "Entries":
        """These entries once `changes` are made. With `predict`, the store has not yet reduced them."""
        stored = self.stored.copy()
        for change in changes:
            if change.namespace == self.namespace:
                data = change.compute(stored.get(change.key)) if predict and change.compute else change.value
                if data is None:
                    stored.pop(change.key, None)
                else:
                    stored[change.key] = data
        return Entries(self.key, self.namespace, stored, self.given, self)


def changes_for(keys: Mapping[str, Key], updates: Iterable[Update]) -> list[Change]:
    """What the store must do for the shared writes of these updates."""
    return [
        Change(namespace, name, compute=partial(_reduce, keys[key], name, data, update))
        if data is not None and keys[key].entry_reducer
        else Change(namespace, name, data)
        for update in updates
        for key, namespace, edits in update.shared
        for name, data in edits.items()
    ]


def _reduce(key: Key, name: str, data: bytes, update: Update, stored: bytes | None) -> bytes | None:
    assert key.entry_reducer
    what = f'entry {name!r} of the shared key "{key.name}", as reduced from {update.label}'
    try:
        entry = key.entry_reducer(None if stored is None else load_entry(key, name, stored), decode(data))
        return None if entry is None else _dump_entry(key, entry, what)
    except SharedGraphError as error:
        raise Rejected(error, [update]) from None
    except Exception as cause:
        failure = InvalidUpdateError(f"The reducer raised {cause!r} on {what}.")
        failure.__cause__ = cause
        raise Rejected(failure, [update]) from None


def load_entry(key: Key, name: str, data: bytes) -> Any:
    entry = decode(data, f'entry {name!r} of the shared key "{key.name}"')
    if key.adapter is None:
        return entry
    try:
        return key.adapter.validate_python(entry, by_name=True)
    except ValueError as error:
        raise SerializationError(
            f'The stored entry {name!r} of the shared key "{key.name}" no longer fits its type: '
            f"{describe_invalid(error)}. Give new fields a default, or rewrite the entry with store.put."
        ) from error


def _dump_entry(key: Key, entry: Any, what: str) -> bytes:
    if key.adapter is not None:
        # Typed entries are stored as plain data, which `store.search` can filter and other programs can read.
        try:
            checked = key.adapter.validate_python(entry, by_name=True)
            entry = key.adapter.dump_python(checked, round_trip=True, by_alias=False, warnings=False)
            again = key.adapter.validate_python(entry, by_name=True)
        except ValueError as error:
            raise InvalidUpdateError(f"The {what}, is not valid: {describe_invalid(error)}.") from error
        if again != checked and repr(again) != repr(checked):
            raise SerializationError(
                f"The {what}, would not come back as it is. Its type must be the declared one, with no "
                "excluded fields, and with validators that leave a valid value alone."
            )
    if not (
        isinstance(entry, (dict, list, BaseMessage))
        or is_model(type(entry))
        or dataclasses.is_dataclass(entry)
    ):
        raise InvalidUpdateError(
            f"The {what}, is {type(entry).__name__}, but an entry is an object or a list. "
            'Wrap it, as in {"value": ...}.'
        )
    return encode(entry, what)
