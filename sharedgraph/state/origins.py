"""Decides whether an entry in an update is new, or is the stored entry coming back.

| The update holds | Without a reducer that adds | With one |
|---|---|---|
| The object that was given out, unchanged | No write | No write |
| An unchanged copy | No write | Refused |
| The object or a copy, edited | A write | Refused |
| Anything else, even if it equals the stored entry | A write | A write |

A copy is known by the marks of `marks.py`. A reducer that merges may also stamp a time or a version, or sort
a list. It takes an edited copy like any other that does not add.
"""

import dataclasses
from collections.abc import Collection
from contextlib import suppress
from datetime import date
from enum import Enum, auto
from typing import Any

from sharedgraph.codec import decode, encode
from sharedgraph.codec.fields import is_model
from sharedgraph.errors import InvalidUpdateError, SharedGraphError
from sharedgraph.state.entries import Entries, dump_entry, load_entry
from sharedgraph.state.marks import fields_in, holds, is_literal, looks_parsed, shares_fields


class Origin(Enum):
    NEW = auto()
    HANDED_BACK = auto()
    DOUBTFUL = auto()  # It was made from the stored entry, to which the reducer would add it.


class Extent(Enum):
    """How much of the state an update has. One that has all of it may be a copy of the state."""

    PART = auto()
    PARSED = auto()  # All, under a key that the program did not spell, as when it came from JSON.
    MODEL = auto()  # All, as a pydantic model, whose validation may have rebuilt the entries.
    DUMP = auto()  # All of a pydantic state, as a dict.


def refusal(what: str) -> InvalidUpdateError:
    return InvalidUpdateError(
        f"The {what}, looks like the stored entry, copied or edited in place, and its reducer would add it "
        "to itself. To keep the entry as it is, leave it out of the update. To change it, return only the "
        'change, and spell out its names, as in {"turns": {"count": 1}}. If the change is one of the '
        "entry's own numbers, pass it through int() or float()."
    )


def origin_of_given(source: Entries, name: str, entry: Any) -> Origin:
    """For the very object that users' code was given."""
    if is_unchanged(source, name, entry):
        return Origin.HANDED_BACK
    if source.key.entry_reducer and _summed_fields(source, name, entry, edited=True) != []:
        return Origin.DOUBTFUL
    return Origin.NEW


def origin_of_other(
    source: Entries, name: str, entry: Any, classes: Collection[type], extent: Extent
) -> Origin:
    """For any other object. `classes` are those in which the entry of that name was given out."""
    has_its_name = source.names[name] is name
    if not source.key.entry_reducer:
        if has_its_name and is_unchanged(source, name, entry):
            return Origin.HANDED_BACK
        return Origin.NEW

    loaded = source.objects[name]
    has_its_fields = shares_fields(entry, loaded)
    values = fields_in(entry)
    held = {field for field, value in fields_in(loaded).items() if holds(values.get(field), value)}
    may_be_wiped = _may_be_wiped(name, entry, has_its_name, classes, extent)
    if not (has_its_fields or held or may_be_wiped):
        return Origin.NEW

    unchanged = is_unchanged(source, name, entry)
    summed = _summed_fields(source, name, entry, edited=not unchanged)
    if summed == []:
        return Origin.HANDED_BACK if unchanged else Origin.NEW
    if has_its_fields or (may_be_wiped and unchanged) or not held.isdisjoint(summed or ()):
        return Origin.DOUBTFUL
    return Origin.NEW


def _may_be_wiped(
    name: str, entry: Any, has_its_name: bool, classes: Collection[type], extent: Extent
) -> bool:
    """Whether it may be a copy by way of validation or JSON, which wipe the marks of fields and values."""
    has_other_class = any(cls is not type(entry) for cls in classes)
    if has_its_name:
        return has_other_class or extent is Extent.MODEL
    if extent is Extent.DUMP and has_other_class and not is_literal(name):
        return True
    return extent is not Extent.PART and looks_parsed(name, entry)


def is_unchanged(source: Entries, name: str, entry: Any) -> bool:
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


def _summed_fields(source: Entries, name: str, like: Any, edited: bool) -> list[Any] | None:
    """The fields that the reducer changes if the update is the stored entry, in the form of `like`.

    For an `edited` update, only those count whose new value comes from the update's.
    It is None if the reducer takes no such update.
    """
    key = source.key
    data = source.stored[name]
    is_instance = type(like) is type(source.objects[name])

    def reduce(update: bytes) -> bytes:
        assert key.entry_reducer
        given = load_entry(key, name, update) if is_instance else decode(update)
        return dump_entry(key, key.entry_reducer(load_entry(key, name, data), given), name)

    try:
        twice = reduce(data)
        changed = _differing_fields(dump_entry(key, source.objects[name], name), twice)
    except Exception:
        return None
    if changed and edited:
        with suppress(Exception):
            from_update = _differing_fields(twice, reduce(_emptied(data, changed)))
            values = fields_in(decode(twice))
            stamps = {
                field
                for field in _differing_fields(twice, reduce(data))
                if isinstance(values[field], (str, int, float, date))
            }
            changed &= from_update - stamps
    return list(changed)


def _emptied(data: bytes, fields: Collection[Any]) -> bytes:
    """An encoded entry with zero or nothing in these fields. It raises if one has no such value."""
    entry = decode(data)
    if type(entry) is list:
        return encode([])
    for field in entry.keys() & fields:
        if not isinstance(entry[field], date):
            entry[field] = type(entry[field])()
    return encode(entry)


def _differing_fields(first: bytes, second: bytes) -> set[Any]:
    before = fields_in(decode(first))
    after = fields_in(decode(second))
    return {field for field in {**before, **after} if before.get(field) != after.get(field)}
