"""Marks a loaded entry, so that an update which was made from it can be told from a new one.

The difference matters under a reducer. With `{"n": 1}` stored, a node that returns a new `{"n": 1}` means to
add one, whereas a copy of the entry would be added to itself.

A mark is an object's identity. A loaded entry gets objects of its own for its name, its field names and its
values. Copies and dumps keep those very objects, and a literal in the program is never one of them.
`tests/state/test_copied_entries.py` holds each Python to this.

A mark shows where an update came from, but not what was meant: `dict(entry)` and `{f: 1 for f in entry}` can
be the same in every respect. So `origins.py` refuses a marked update, and never drops it.
"""

import dataclasses
import sys
from collections.abc import Iterable, Iterator
from copy import copy
from enum import Enum
from itertools import repeat
from typing import Any

from sharedgraph.codec.fields import is_model
from sharedgraph.codec.types import add_plain_form


def fresh_text(text: str) -> str:
    """An equal string that is no other's object. Slicing or `str()` could return a cached one."""
    return "".join((text, ""))


def fresh_texts(texts: Iterable[str]) -> list[str]:
    return list(map("".join, zip(texts, repeat(""))))


class _Number:
    """A number of a typed entry, or a sum with one. Python shares small integers, so they need a class.

    A dump or a `dataclasses.replace` of a typed entry keeps nothing else of it.
    """

    plain: Any
    origin: object = None  # For a sum, the entry's own number.

    def __add__(self, other: Any) -> Any:
        return self._derived(self.plain(self) + other)

    def __radd__(self, other: Any) -> Any:
        return self._derived(other + self.plain(self))

    def __sub__(self, other: Any) -> Any:
        difference = self.plain(self) - other
        return difference if isinstance(other, _Number) else self._derived(difference)

    def _derived(self, result: Any) -> Any:
        if type(result) not in _NUMBERS:
            return result
        derived = _NUMBERS[type(result)](result)
        derived.origin = self if self.origin is None else self.origin
        return derived

    def __copy__(self) -> "_Number":
        return self

    def __deepcopy__(self, memo: object) -> "_Number":
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain, (self.plain(self),)


class _Int(_Number, int):
    plain = int


class _Float(_Number, float):
    plain = float


_NUMBERS: dict[type, Any] = {int: _Int, float: _Float}
add_plain_form(_Int, int)
add_plain_form(_Float, float)


def mark(entry: Any, is_typed: bool) -> Any:
    """Mark an entry that nothing else holds. One that is not typed stays plain data."""
    entry = _mark_values(entry, is_typed)
    if type(entry) is dict:
        return {fresh_text(name) if type(name) is str else name: item for name, item in entry.items()}
    if is_model(type(entry)):
        marked = set(map(fresh_text, entry.__pydantic_fields_set__))
        object.__setattr__(entry, "__pydantic_fields_set__", marked)
    return entry


def _mark_values(value: Any, numbers: bool) -> Any:
    cls = type(value)
    if cls is str:
        return fresh_text(value)
    if cls in _NUMBERS:
        return _NUMBERS[cls](value) if numbers else value
    if cls is list:
        return [_mark_values(item, numbers) for item in value]
    if cls is dict:
        return {name: _mark_values(item, numbers) for name, item in value.items()}
    attributes = _attributes(value)
    if attributes and not isinstance(value, Enum):
        value = copy(value)  # A field's default may be an object of the program's own.
        for name, item in attributes.items():
            object.__setattr__(value, name, _mark_values(item, numbers))
    return value


def fields_in(entry: Any) -> dict[Any, Any]:
    """An entry's values by field. A list is one field."""
    if isinstance(entry, dict):
        return entry
    return _attributes(entry) or {"": entry}


def _attributes(value: Any) -> dict[str, Any]:
    if is_model(type(value)):
        return dict(vars(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return {}


def holds(value: Any, loaded: Any) -> bool:
    """Whether `value` has in it all the marked values of `loaded`, and there is one."""
    marks = set(_value_marks(loaded))
    return bool(marks) and marks.issubset(_value_marks(value))


def _value_marks(value: Any) -> Iterator[int]:
    if isinstance(value, _Number):
        yield id(value if value.origin is None else value.origin)
    elif type(value) is str and value:
        yield id(value)
    elif isinstance(value, list):
        for item in value:
            yield from _value_marks(item)
    else:
        for item in (value if isinstance(value, dict) else _attributes(value)).values():
            yield from _value_marks(item)


def shares_fields(entry: Any, loaded: Any) -> bool:
    """Whether `entry` has a field name from `loaded`."""
    return not set(map(id, _field_names(loaded))).isdisjoint(map(id, _field_names(entry)))


def is_literal(text: str) -> bool:
    """Whether the program spelt this name. A single letter cannot tell, since parsers share those too."""
    return len(text) > 1 and sys.intern(fresh_text(text)) is text


def looks_parsed(name: str, entry: Any) -> bool:
    """Whether the program spelt neither the entry's name nor a field's, as when all came from JSON."""
    fields = _field_names(entry)
    names = [name, *fields] if fields else []
    return any(len(each) > 1 for each in names) and not any(map(is_literal, names))


def _field_names(entry: Any) -> list[str]:
    names: Iterable[Any] = ()
    if type(entry) is dict:
        names = entry
    elif is_model(type(entry)):
        names = entry.__pydantic_fields_set__
    return [name for name in names if type(name) is str]
