"""Decides which values match a search's `filter`.

The test runs in Python for every backend. Databases disagree on how JSON compares, and none of them
knows that a tagged value is a date or a `Decimal`. A backend only gets a filter's `Condition`s, with which
it can rule most items out undecoded.
"""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, is_dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from sharedgraph.codec import MAX_DEPTH
from sharedgraph.errors import ConfigError

Test: TypeAlias = Callable[[Any], bool]

_MISSING: Any = object()
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", *_ORDERINGS, "$in", "$nin", "$exists")
_PLAIN_NAME = re.compile(r"[\w -]+(\.[\w -]+)*")  # It needs no escape in any database's JSON path.
# These keep a statement within the 999 parameters of an old SQLite.
_MOST_CONDITIONS = 4
_MOST_RANGES = 40
_MOST_DEPTH = 4

Path: TypeAlias = tuple[str, ...]
Range: TypeAlias = tuple[str | float | None, str | float | None]


class Condition(NamedTuple):
    """What holds for every item that a filter matches, though perhaps for others too.

    At one of the `paths` there is a value within one of the `ranges`, ends included, or else a tagged value
    lies on that path. An end is text, a number or a boolean, or None if the range is open there.
    """

    paths: list[Path]
    ranges: list[Range]

    def tags(self) -> list[Path]:
        """The paths at which a tag would be."""
        return [(*path[:depth], "$") for path in self.paths for depth in range(len(path) + 1)]


def fields_of(value: Any) -> Mapping[Any, Any]:
    """The named parts of a dict, a dataclass, a model or a message."""
    if isinstance(value, (dict, Mapping)):
        return value
    return getattr(value, "__dict__", None) or (asdict(value) if is_dataclass(type(value)) else {})


def compile_filter(filter: object, room: int = MAX_DEPTH) -> Test:
    if not isinstance(filter, (dict, Mapping)):
        raise ConfigError(f'A filter is a dict, such as {{"score": {{"$gt": 9}}}}, not {filter!r}.')
    if room < 0:
        raise ConfigError(f"The filter is nested more than {MAX_DEPTH} levels deep.")
    tests = [
        _operator(name, wanted) if str(name).startswith("$") else _field(name, wanted, room - 1)
        for name, wanted in filter.items()
    ]
    return tests[0] if len(tests) == 1 else lambda value: all(test(value) for test in tests)


def conditions_of(filter: Mapping[str, Any]) -> list[Condition]:
    """Some conditions of a filter that has compiled."""
    return list(islice(_conditions(filter, [()]), _MOST_CONDITIONS))


def _conditions(filter: Mapping[str, Any], paths: list[Path]) -> Iterator[Condition]:
    for name, wanted in filter.items():
        if name in _OPERATORS:
            if ranges := _ranges(name, wanted):
                yield Condition(paths, ranges)
        elif type(name) is str and _PLAIN_NAME.fullmatch(name):
            # A name with dots means a field of that very name, or else a nested one.
            spellings = [(name,), tuple(name.split("."))] if "." in name else [(name,)]
            inner = [path + spelling for path in paths for spelling in spellings]
            if len(inner) <= 2 and len(inner[-1]) <= _MOST_DEPTH:
                yield from _conditions(wanted if isinstance(wanted, Mapping) else {"$eq": wanted}, inner)


def _ranges(name: str, wanted: Any) -> list[Range]:
    """The ranges that an operator allows, or none if a database cannot be trusted with it."""
    values = list(wanted) if name == "$in" else [wanted]
    if name in ("$ne", "$nin", "$exists") or len(values) > _MOST_RANGES:
        return []
    ranges: list[Range] = []
    for value in values:
        if type(value) is bool or (type(value) is str and value.isprintable()):
            low = high = value
        elif type(value) in (int, float) and abs(value) < 2**53:
            margin = abs(value) * 1e-12 + 1e-300  # A database may read a number's last digit differently.
            low = value - margin
            high = value + margin
        else:
            return []
        ranges.append((None if name in ("$lt", "$lte") else low, None if name in ("$gt", "$gte") else high))
    return ranges


def required_text(conditions: list[Condition]) -> tuple[str, str] | None:
    """A top-level field and the text that it must equal."""
    for paths, ranges in conditions:
        low, high = ranges[0]
        if len(paths) == len(paths[0]) == len(ranges) == 1 and isinstance(low, str) and low == high:
            return paths[0][0], low
    return None


def _field(name: Any, wanted: Any, room: int) -> Test:
    test = (
        compile_filter(wanted, room) if wanted and isinstance(wanted, Mapping) else _operator("$eq", wanted)
    )

    def matches(value: Any) -> bool:
        found = fields_of(value).get(name, _MISSING)
        if found is _MISSING and "." in str(name):
            found = value
            for part in str(name).split("."):
                found = fields_of(found).get(part, _MISSING)
        return test(found)

    return matches


def _operator(name: str, wanted: Any) -> Test:
    if name == "$eq" and type(wanted) is str:
        return partial(operator.eq, wanted)  # Most filters ask no more.
    if name in ("$eq", "$ne"):
        return lambda value: _same(value, wanted) == (name == "$eq")
    if name in ("$in", "$nin"):
        if not isinstance(wanted, (list, tuple, set, frozenset)):
            raise ConfigError(f"{name} in a filter takes a list, not {wanted!r}.")
        return lambda value: any(_same(value, each) for each in wanted) == (name == "$in")
    if name == "$exists":
        return lambda value: (value is not _MISSING) == bool(wanted)
    if name not in _ORDERINGS:
        raise ConfigError(f'A filter has no operator "{name}". There are {", ".join(_OPERATORS)}.')

    def ordered(value: Any) -> bool:
        try:
            return (type(value) is bool) == (type(wanted) is bool) and bool(_ORDERINGS[name](value, wanted))
        except (TypeError, ArithmeticError):  # Values of unlike kinds have no order, nor has a Decimal NaN.
            return False

    return ordered


def _same(value: Any, wanted: Any) -> bool:
    """Equality as in JSON, where `true` is not 1 and a tuple is a list. A missing field equals None."""
    if type(wanted) is str:
        return bool(value == wanted)
    if value is _MISSING:
        return wanted is None
    if isinstance(value, (list, tuple)) and isinstance(wanted, (list, tuple)):
        return len(value) == len(wanted) and all(map(_same, value, wanted))
    if isinstance(value, Mapping) and isinstance(wanted, Mapping):
        return value.keys() == wanted.keys() and all(_same(value[key], wanted[key]) for key in value)
    return (type(value) is bool) == (type(wanted) is bool) and bool(value == wanted)
