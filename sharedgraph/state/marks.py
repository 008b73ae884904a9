"""Marks a loaded entry, so that a copy of it can be told from a new entry that is equal.

The difference matters under a reducer. With `{"n": 1}` stored, a node that hands back a copy of the state
means no change, whereas a node that returns a new `{"n": 1}` means to add one.

The mark is the identity of text. A loaded entry gets `str` objects of its own for its name and its field
names. `deepcopy`, `dict(...)`, `model_copy`, `model_dump` and validation all keep those very objects,
and a literal in the program is never one of them. `tests/state/test_copied_entries.py` holds each Python
to this.
"""

import sys
from collections.abc import Iterable
from typing import Any

from sharedgraph.codec.fields import is_model


def fresh_text(text: str) -> str:
    """An equal string that is no other's object. Slicing or `str()` could return a cached one."""
    return "".join((text, ""))


def mark_fields(entry: Any) -> Any:
    """Give a newly decoded entry field names of its own."""
    if type(entry) is dict:
        return {fresh_text(name) if type(name) is str else name: item for name, item in entry.items()}
    if is_model(type(entry)):
        marked = set(map(fresh_text, entry.__pydantic_fields_set__))
        object.__setattr__(entry, "__pydantic_fields_set__", marked)
    return entry


def shares_fields(entry: Any, loaded: Any) -> bool | None:
    """Whether `entry` was copied from `loaded`, or None if their field names cannot say."""
    ours = _field_names(loaded)
    if not ours or type(entry) is not type(loaded):
        return None
    return not set(map(id, ours)).isdisjoint(map(id, _field_names(entry)))


def is_spelt_out(name: str, entry: Any) -> bool:
    """Whether the program spelt the entry's field names, which it did not if it parsed them from JSON.

    Python has one object for each single letter, however it was made. Then the entry's name must tell.
    """
    fields = _field_names(entry)
    telling = [each for each in fields if len(each) > 1] or [each for each in [name] if len(each) > 1]
    return not (fields and telling) or any(sys.intern(fresh_text(each)) is each for each in telling)


def _field_names(entry: Any) -> list[str]:
    names: Iterable[Any] = ()
    if type(entry) is dict:
        names = entry
    elif is_model(type(entry)):
        names = entry.__pydantic_fields_set__
    return [name for name in names if type(name) is str]
