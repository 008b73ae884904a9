"""The entries of one shared key: as the store has them, and as a step changes them."""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import orjson

from sharedgraph.codec import decode, encode, is_tagged
from sharedgraph.codec.fields import is_model
from sharedgraph.errors import InvalidUpdateError, SerializationError, SharedGraphError
from sharedgraph.messages import BaseMessage
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.marks import fresh_text, fresh_texts, mark
from sharedgraph.state.merge import Rejected, Update
from sharedgraph.state.schema import Key, describe_invalid, names_of_field
from sharedgraph.storage.items import MANY_ENTRIES
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store_backend import Change

E = TypeVar("E", bound="Entries")
Edits: TypeAlias = dict[str, bytes | None]
"""By entry name: the encoded entry, or the update for its reducer. None deletes."""


class SharedWrite(NamedTuple):
    """A task's edits to one shared key. They keep the scope that made them, whoever completes the step."""

    key: str
    namespace: Namespace
    edits: Edits
    receipt: str | None = None  # Set if a copy of the thread has this write pending too.
    token: str = ""  # Set on a thread that the scope does not own; see `scope_tokens.py`.


class Entries:
    """One scope's entries at one moment: `stored` as bytes, and `objects` decoded. It never changes.

    The objects carry the marks of `marks.py`, and users' code gets only copies of them.
    """

    __slots__ = ("_json", "key", "names", "namespace", "objects", "stored")

    def __init__(self, key: Key, namespace: Namespace) -> None:
        self.key = key
        self.namespace = namespace
        self.stored: dict[str, bytes] = {}
        self.names: dict[str, str] = {}  # The marked text of each name.
        self.objects: dict[str, Any] = {}
        self._json = b""  # All the entries as one list, if they were decoded that way.

    @staticmethod
    def of(key: Key, namespace: Namespace, stored: dict[str, bytes], earlier: "Entries | None") -> "Entries":
        """Decode the entries, but for those that `earlier` has already."""
        entries = Entries(key, namespace)
        if earlier and not earlier.is_read_as(key):
            earlier = None
        if earlier and list(earlier.stored.items()) == list(stored.items()) and type(earlier) is Entries:
            return earlier
        if not (earlier and earlier.stored) and entries._add_plain(stored):
            return entries
        for name, data in stored.items():
            if earlier and earlier.stored.get(name) == data:
                marked = entries.names[name] = earlier.names[name]
                entries.objects[marked] = earlier.objects[name]
                entries.stored[name] = data
            else:
                entries.add(name, data)
        return entries

    def _add_plain(self, stored: dict[str, bytes]) -> bool:
        """Decode a few entries in one go, and say whether they are plain enough for that."""
        if self.key.entry_reducer or self.key.adapter or len(stored) >= MANY_ENTRIES:
            return False
        json = b"[%s]" % b",".join(stored.values())
        try:
            objects = [] if is_tagged(json) else orjson.loads(json)
        except orjson.JSONDecodeError:
            return False  # `add` names the entry that is damaged.
        if len(objects) != len(stored):
            return False
        names = fresh_texts(stored)
        self.stored = stored
        self.names = dict(zip(stored, names))  # noqa: B905 - The keyword costs as much as the work.
        self.objects = dict(zip(names, objects))  # noqa: B905
        self._json = json
        return True

    def copies(self) -> dict[str, Any]:
        """All the entries, for users' code."""
        if self._json:  # Decoding is several times quicker than copying.
            return dict(zip(self.objects, orjson.loads(self._json)))  # noqa: B905
        copied: dict[str, Any] = copy_value(self.objects)
        return copied

    def add(self, name: str, data: bytes) -> None:
        """Decode an entry, while these are being made or loaded."""
        entry = load_entry(self.key, name, data)
        marked = self.names[name] = fresh_text(name)
        self.objects[marked] = mark(entry, self.key.adapter is not None) if self.key.entry_reducer else entry
        self.stored[name] = data  # Last, since other threads take it to mean that the rest is there.

    def is_read_as(self, key: Key) -> bool:
        """Whether another graph's key of the same name would decode them alike."""
        return key is self.key or (key.entry_type, key.shared) == (self.key.entry_type, self.key.shared)

    def was(self, name: str, entry: Any, text: str | None) -> bool:
        """Whether `entry` is what this encoded one loads as."""
        return text is not None and bool(entry == load_entry(self.key, name, text.encode()))

    def after(self, changes: Iterable[Change], predict: bool = False) -> "Entries":
        """These entries once `changes` are made. With `predict`, the store has not yet reduced them."""
        entries = self
        edits: Edits = {}
        for change in changes:
            if change.namespace != self.namespace:
                continue
            data = change.value
            if predict and change.compute:
                data = change.compute(edits.get(change.key, entries.stored.get(change.key)))
            if data is not None and change.key in edits and edits[change.key] is None:
                entries = entries.edited(edits, predict)  # Once deleted, it loses its place.
                edits = {}
            edits[change.key] = data
        return entries.edited(edits, predict) if edits else entries

    def edited(self, edits: Mapping[str, bytes | None], pending: bool = False) -> "Entries":
        """These entries with some replaced or deleted. `pending` says that the store has yet to follow."""
        if all(self.stored.get(name) == data for name, data in edits.items()):
            return self
        edited = self._copy()
        edited._edit(edits)
        return edited

    def _empty(self) -> Any:
        return Entries(self.key, self.namespace)

    def _copy(self: E) -> E:
        copied: E = self._empty()
        copied.stored = self.stored.copy()
        copied.names = self.names.copy()
        copied.objects = self.objects.copy()
        return copied

    def _edit(self, edits: Mapping[str, bytes | None]) -> None:
        replaced = False
        for name, data in edits.items():
            if data is None and name in self.stored:
                del self.stored[name], self.names[name], self.objects[name]
            elif data is not None and data != self.stored.get(name):
                replaced = replaced or name in self.stored
                self.add(name, data)
        if replaced:  # A dict keeps its old object for a key, which would be the old entry's mark.
            self.objects = dict(zip(self.names.values(), self.objects.values(), strict=True))


def changes_for(keys: Mapping[str, Key], update: Update, writes: Iterable[SharedWrite]) -> list[Change]:
    """What the store must do for these shared writes of `update`."""
    changes = []
    for write in writes:
        key = keys[write.key]
        for name, data in write.edits.items():
            if data is not None and key.entry_reducer:
                compute = partial(_reduce, key, name, data, update)
                changes.append(Change(write.namespace, name, compute=compute))
            else:
                changes.append(Change(write.namespace, name, data))
    return changes


def _reduce(key: Key, name: str, data: bytes, update: Update, stored: bytes | None) -> bytes | None:
    assert key.entry_reducer
    what = f'entry {name!r} of the shared key "{key.name}", as reduced from {update.label}'
    try:
        before = None if stored is None else load_entry(key, name, stored)
        entry = key.entry_reducer(before, decode(data))
        return None if entry is None else dump_entry(key, entry, what, stored)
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


def dump_entry(key: Key, entry: Any, what: str, replaced: bytes | None = None) -> bytes:
    """Check and encode an entry that takes the place of the stored one, `replaced`."""
    if key.adapter is not None:
        entry = _as_plain_data(key, entry, what, replaced)
    is_object = isinstance(entry, (dict, list, BaseMessage)) or is_model(type(entry))
    if not (is_object or dataclasses.is_dataclass(entry)):
        raise InvalidUpdateError(
            f"The {what}, is {type(entry).__name__}, but an entry is an object or a list. "
            'Wrap it, as in {"value": ...}.'
        )
    return encode(entry, what)


def _as_plain_data(key: Key, entry: Any, what: str, replaced: bytes | None) -> Any:
    """Typed entries are stored as plain data, which `store.search` can filter and other programs can read."""
    try:
        checked = key.adapter.validate_python(entry, by_name=True)
        plain = key.adapter.dump_python(checked, round_trip=True, by_alias=False, warnings=False)
        again = key.adapter.validate_python(plain, by_name=True)
    except ValueError as error:
        raise InvalidUpdateError(f"The {what}, is not valid: {describe_invalid(error)}.") from error
    if again != checked and repr(again) != repr(checked):
        raise SerializationError(
            f"The {what}, would not come back as it is. Its type must be the declared one, with no "
            "excluded fields, and with validators that leave a valid value alone."
        )
    if replaced is not None:
        stored = decode(replaced)
        try:
            loaded = key.adapter.validate_python(stored, by_name=True)
        except ValueError:
            return plain
        _keep_unknown_fields(stored, loaded, plain, checked)
    return plain


def _keep_unknown_fields(stored: Any, loaded: Any, plain: Any, checked: Any) -> None:
    """Add to `plain` the fields of `stored` that this program's classes lack, as a newer program wrote them.

    `loaded` and `checked` are the same two values as instances.
    """
    if type(loaded) is not type(checked) or type(stored) is not type(plain):
        return
    if type(stored) is list and type(loaded) is list:
        # An item that has changed cannot be told from a new one.
        for item, instance in zip(plain, checked, strict=False):
            if instance in loaded:
                _keep_unknown_fields(stored[loaded.index(instance)], instance, item, instance)
    elif type(stored) is dict and type(loaded) is dict:
        for name in stored.keys() & loaded.keys() & plain.keys() & checked.keys():
            _keep_unknown_fields(stored[name], loaded[name], plain[name], checked[name])
    elif type(stored) is dict and (fields := _fields_of_class(type(loaded))):
        known = {each for name, field in fields.items() for each in names_of_field(name, field)}
        known.update(getattr(loaded, "__pydantic_extra__", None) or ())
        for name, item in stored.items():
            if name not in known:
                plain.setdefault(name, item)
            elif name in fields and name in plain:
                _keep_unknown_fields(item, getattr(loaded, name), plain[name], getattr(checked, name))


def _fields_of_class(cls: type) -> Mapping[str, Any]:
    return getattr(cls, "__pydantic_fields__", None) or getattr(cls, "__dataclass_fields__", {})
