"""Decides which values match a search's `filter`.

This runs in Python for every backend. Databases disagree on how JSON compares, and none of them
knows that a tagged value is a date or a `Decimal`.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any, TypeAlias

from sharedgraph.codec import MAX_DEPTH
from sharedgraph.errors import ConfigError

Test: TypeAlias = Callable[[Any], bool]

_MISSING: Any = object()
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", *_ORDERINGS, "$in", "$nin", "$exists")


def fields_of(value: Any) -> Mapping[Any, Any]:
    """The named parts of a dict, a dataclass, a model or a message."""
    if isinstance(value, (dict, Mapping)):
        return value
    return getattr(value, "__dict__", None) or (asdict(value) if is_dataclass(type(value)) else {})


def compile_filter(filter: object, room: int = MAX_DEPTH) -> Test:
    if not isinstance(filter, Mapping):
        raise ConfigError(f'A filter is a dict, such as {{"score": {{"$gt": 9}}}}, not {filter!r}.')
    if room < 0:
        raise ConfigError(f"The filter is nested more than {MAX_DEPTH} levels deep.")
    tests = [
        _operator(name, wanted) if str(name).startswith("$") else _field(name, wanted, room - 1)
        for name, wanted in filter.items()
    ]
    return tests[0] if len(tests) == 1 else lambda value: all(test(value) for test in tests)


def required_text(filter: Mapping[str, Any]) -> tuple[str, str] | None:
    """A field and the text that it must equal, by which most values can be ruled out undecoded."""
    for name, wanted in filter.items():
        if type(wanted) is str and type(name) is str and "." not in name and not name.startswith("$"):
            return name, wanted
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
