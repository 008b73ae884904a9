"""Gives JS's plain data the types that the port declares, so that a node gets a `Fact` and not a dict."""

import dataclasses
from collections import abc
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from typing_extensions import TypedDict

from sharedgraph.codec.fields import is_model
from sharedgraph.errors import nearest
from sharedgraph.messages import BaseMessage
from sharedgraph.porting.renames import Renames

_NOT_JSON = (date, time, timedelta, Decimal, Enum, UUID, BaseMessage, tuple, set, frozenset)


def fit(value: Any, hint: Any, renames: Renames) -> Any:
    """`value` as the declared type, or `ValueError`. A type that JSON has too is not checked."""
    value = respell(value, hint, renames)
    if value is None or not _needs_building(hint, ()):
        return value
    return _adapter(hint).validate_python([value], by_name=True)[0]


def respell(value: Any, hint: Any, renames: Renames) -> Any:
    """Rename the fields of the objects in `value` whose classes `hint` names. Other dicts hold data."""
    if hint is Any or hint is None or not isinstance(value, (dict, list)):
        return value
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return respell(value, args[0], renames)
    if origin is Union or origin is UnionType:
        return _respell_as_one_of(value, args, renames)
    if not _suits(value, hint):
        return value
    if isinstance(value, list):
        hints = (
            args if origin is tuple and len(args) == len(value) and ... not in args else args[:1] * len(value)
        )
        return (
            [respell(item, each, renames) for item, each in zip(value, hints, strict=True)] if args else value
        )
    if (fields := _fields(hint)) is None:
        return {name: respell(item, args[-1], renames) for name, item in value.items()} if args else value
    respelled = {}
    for name, item in value.items():
        found = renames.find(name, fields) or name
        if found not in fields and not _takes_any_field(hint):
            raise ValueError(f'{hint.__name__} has no field "{name}". {nearest(name, fields)}')
        if found in respelled:
            raise ValueError(f'two fields would become "{found}" of {hint.__name__}.')
        respelled[found] = respell(item, fields.get(found), renames)
    return respelled


def _respell_as_one_of(value: Any, options: tuple[Any, ...], renames: Renames) -> Any:
    errors = []
    for option in options:
        try:
            if _suits(value, option):
                return respell(value, option, renames)
        except ValueError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return value


def _suits(value: Any, hint: Any) -> bool:
    cls = get_origin(hint) or hint
    if cls is Annotated:
        return _suits(value, get_args(hint)[0])
    if not isinstance(cls, type):
        return False
    if isinstance(value, dict):
        return issubclass(cls, abc.Mapping) or _fields(cls) is not None
    return issubclass(cls, abc.Collection) and not issubclass(cls, (abc.Mapping, str, bytes))


def _takes_any_field(cls: Any) -> bool:
    return hasattr(cls, "__total__") or (is_model(cls) and cls.model_config.get("extra") == "allow")


def _fields(hint: Any) -> dict[str, Any] | None:
    cls = get_origin(hint) or hint
    return _fields_of_class(cls) if isinstance(cls, type) else None


@lru_cache(maxsize=256)
def _fields_of_class(cls: Any) -> dict[str, Any] | None:
    if is_model(cls) and not cls.__pydantic_root_model__:
        fields = cls.model_fields.items()
        return {name: field.annotation for own, field in fields for name in (own, field.alias) if name}
    try:
        return get_type_hints(cls) if dataclasses.is_dataclass(cls) or hasattr(cls, "__total__") else None
    except NameError as error:
        raise ValueError(f"the annotations of {cls.__name__} cannot be read: {error}.") from error


def _needs_building(hint: Any, within: tuple[Any, ...]) -> bool:
    cls = get_origin(hint) or hint
    if hasattr(cls, "__total__"):
        inner = () if cls in within else (_fields(cls) or {}).values()
        return any(_needs_building(each, (*within, cls)) for each in inner)
    if isinstance(cls, type) and (
        issubclass(cls, _NOT_JSON) or is_model(cls) or dataclasses.is_dataclass(cls)
    ):
        return True
    return any(_needs_building(each, within) for each in get_args(hint))


@lru_cache(maxsize=256)
def _adapter(hint: Any) -> Any:
    from pydantic import PydanticUserError, TypeAdapter

    try:
        # Pydantic takes a config only for a type that has none of its own, such as a list.
        return TypeAdapter(
            _for_pydantic(list[hint], ()), config={"arbitrary_types_allowed": True, "extra": "allow"}
        )
    except PydanticUserError as error:
        raise ValueError(f"pydantic cannot build it. {error.message}") from error


def _for_pydantic(hint: Any, within: tuple[Any, ...]) -> Any:
    """The same type without `typing.TypedDict`, which pydantic refuses before Python 3.12."""
    cls: Any = get_origin(hint) or hint
    if cls in within:
        return Any
    if hasattr(cls, "__total__"):
        fields = {name: _for_pydantic(each, (*within, cls)) for name, each in (_fields(cls) or {}).items()}
        return TypedDict(cls.__name__, fields, total=False)  # type: ignore[operator]
    is_union = cls is Union or cls is UnionType
    if get_args(hint) and (is_union or (isinstance(cls, type) and issubclass(cls, abc.Collection))):
        return (Union if is_union else cls)[tuple(_for_pydantic(each, within) for each in get_args(hint))]
    return hint
