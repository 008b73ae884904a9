"""Turns a stored value into the type that its field has been given since it was saved.

Only the containers and scalars that are listed here are converted. Handing a whole annotation to
pydantic would run the program's validators on stored data, and `ImportString` would import from it.
"""

from collections import abc
from collections.abc import Callable
from datetime import date, datetime
from enum import Enum, EnumMeta
from functools import lru_cache
from types import UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

FromDict: TypeAlias = Callable[[type, dict[str, Any]], Any]

_SCALARS = {
    *("builtins.bool", "builtins.bytes", "builtins.float", "builtins.int", "builtins.str"),
    *("datetime.date", "datetime.datetime", "datetime.time", "datetime.timedelta"),
    *("decimal.Decimal", "uuid.UUID", "pathlib.Path"),
}
# pydantic's classes that are only checks on a plain type, and have no instances.
_CHECKS: dict[str, type] = {
    "EmailStr": str,
    **dict.fromkeys(["PastDate", "FutureDate"], date),
    **dict.fromkeys(["AwareDatetime", "NaiveDatetime", "PastDatetime", "FutureDatetime"], datetime),
}
_COLLECTIONS = (list, tuple, set, frozenset)


class Misfit(ValueError):
    """The value is not of that type, and cannot become it."""


def retype(value: Any, hint: Any, from_dict: FromDict) -> Any:
    """`value` as a `hint`: the very same object if it is one already, or if the hint cannot be checked.

    `from_dict` makes an instance of a data class from its fields, and raises `Misfit` for other classes.
    """
    origin = get_origin(hint)
    args = get_args(hint)
    if origin is Annotated:
        return retype(value, args[0], from_dict)
    if origin is Union or origin is UnionType:
        return _retype_union(value, args, from_dict)
    if origin is Literal:
        if value not in args:
            raise Misfit
        return value
    if inner := getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None):
        return retype(value, inner, from_dict)  # A `NewType`, or a `type` statement.
    cls = origin or hint
    if cls is Any or not isinstance(cls, type) or getattr(cls, "_is_protocol", False):
        return value
    if cls.__module__.startswith("pydantic."):
        cls = _CHECKS.get(cls.__name__, cls)
    if hasattr(cls, "__required_keys__"):  # A `TypedDict`, which `isinstance` refuses.
        cls = dict
        args = ()
    if type(value) is dict and cls in (dict, abc.Mapping, abc.MutableMapping) and args:
        pairs = [(retype(k, args[0], from_dict), retype(v, args[1], from_dict)) for k, v in value.items()]
        return value if _are_same(pairs, value.items()) else dict(pairs)
    if type(value) in _COLLECTIONS and (cls in _COLLECTIONS or cls is abc.Sequence):
        return _retype_collection(value, cls, args, from_dict)
    if isinstance(value, cls):
        return value
    if type(value) is dict:
        return from_dict(cls, value)
    return _retype_scalar(value, cls)


def _are_same(new: abc.Iterable[tuple[Any, Any]], old: abc.Iterable[tuple[Any, Any]]) -> bool:
    return all(a is c and b is d for (a, b), (c, d) in zip(new, old, strict=True))


def _retype_union(value: Any, members: tuple[Any, ...], from_dict: FromDict) -> Any:
    """A member that the value already is comes before any that it could become."""
    converted = []
    for member in members:
        try:
            converted.append(retype(value, member, from_dict))
        except Misfit:
            continue
        if converted[-1] is value:
            return value
    if not converted:
        raise Misfit
    return converted[0]


def _retype_collection(value: Any, cls: Any, args: tuple[Any, ...], from_dict: FromDict) -> Any:
    hints = [args[0] if args else Any] * len(value)
    if cls is tuple and args and args[-1] is not ...:
        hints = list(args)
    if len(hints) != len(value):
        raise Misfit
    items = [retype(item, hint, from_dict) for item, hint in zip(value, hints, strict=True)]
    if isinstance(value, cls) and all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return items if cls is abc.Sequence else cls(items)


def _retype_scalar(value: Any, cls: Any) -> Any:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(cls, EnumMeta):
        members: abc.Iterable[Enum] = cls
        for member in members:
            if member.value == value:
                return member
    elif f"{cls.__module__.partition('.')[0]}.{cls.__name__}" in _SCALARS:
        try:
            return _parser(cls)(value)
        except ValueError:
            pass
    raise Misfit


@lru_cache(len(_SCALARS))
def _parser(cls: type) -> Callable[[Any], Any]:
    from pydantic import TypeAdapter

    return TypeAdapter(cls).validate_python
