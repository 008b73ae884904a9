"""Keeps the state's own values away from users' code.

A value is copied on its way into the state, and again on its way to a node, a router or a stream. So an
edit in place reaches nothing else, and a run gives the same result whether or not it was saved and
loaded in between. The engine may share the state's own values freely, since it never edits one.
"""

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from copy import copy, deepcopy
from enum import Enum
from itertools import chain
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.codec.fields import is_bare_dataclass, is_bare_model, is_model
from sharedgraph.codec.instances import model_maker
from sharedgraph.codec.types import form_of
from sharedgraph.errors import SerializationError
from sharedgraph.messages import BaseMessage

ATOMS = frozenset({str, int, float, bool, bytes, type(None)})

_SHORT_LIST = 16
_new = object.__new__
_set_field = object.__setattr__


def copy_value(value: Any) -> Any:
    """A copy that can be edited at any depth. What is not data, such as a client or a lock, is shared."""
    cls = type(value)
    if cls in ATOMS:
        return value
    try:
        return _COPIERS[cls](value)
    except RecursionError:
        return _copy_object(value)  # It contains itself, which only an unsaved state allows.


def copy_part(part: Any) -> Any:
    """`copy_value` for a part of a value. If it contains itself, the whole value has to be copied at once."""
    return _COPIERS[type(part)](part)


def are_equal(one: Any, other: Any) -> bool:
    """`==`, also for values with arrays in them. Those that cannot even be saved count as different."""
    try:
        return one is other or bool(one == other)
    except (TypeError, ValueError):  # Arrays compare item by item.
        return encode_alike(one, other)


def encode_alike(one: Any, other: Any) -> bool:
    """Whether they would be saved as the same bytes, as a value and its copy are."""
    try:
        return encode(one) == encode(other)
    except SerializationError:
        return False


def _copy_list(items: list[Any]) -> list[Any]:
    if len(items) > _SHORT_LIST:
        classes = set(map(type, items))
        if classes <= ATOMS:
            return [*items]
        if classes == {dict} and ATOMS.issuperset(map(type, chain.from_iterable(map(dict.values, items)))):
            return list(map(dict.copy, items))
    copied = []
    for item in items:  # Before Python 3.12, a comprehension costs as much as copying a short list.
        copied.append(item if type(item) in ATOMS else _COPIERS[type(item)](item))
    return copied


def _copy_dict(mapping: dict[Any, Any]) -> dict[Any, Any]:
    copied = mapping.copy()
    for name, item in mapping.items():
        if type(item) not in ATOMS:
            copied[name] = _COPIERS[type(item)](item)
    return copied


def _copy_tuple(items: Any) -> Any:
    return tuple.__new__(type(items), _copy_list(items))


def copy_message(message: BaseMessage) -> BaseMessage:
    copied = _new(type(message))
    fields = copied.__dict__ = message.__dict__.copy()
    for name, item in fields.items():
        if type(item) is not str:
            fields[name] = copy_value(item)
    return copied


def _model_copier(cls: type) -> Callable[[Any], Any]:
    """Many times quicker than `model_copy(deep=True)`, which would also copy the clients that it holds."""
    make_model = model_maker(cls)

    def copy_model(model: Any) -> Any:
        if model.__pydantic_extra__:  # One call of `model_validate` can allow them.
            return _copy_any_model(model)
        fields = model.__dict__.copy()
        for name, item in fields.items():
            if type(item) not in ATOMS:
                fields[name] = _COPIERS[type(item)](item)
        return make_model(fields, model.__pydantic_fields_set__.copy())

    return copy_model


def _copy_any_model(model: Any) -> Any:
    copied = copy(model)
    for fields in (copied.__dict__, copied.__pydantic_extra__, copied.__pydantic_private__):
        if fields:
            fields.update(_copy_dict(fields))
    return copied


def _copy_by_dict(instance: Any) -> Any:
    copied = _new(type(instance))
    _set_field(copied, "__dict__", _copy_dict(instance.__dict__))
    return copied


def _copy_dataclass(instance: Any) -> Any:
    copied = copy(instance)
    for name in getattr(instance, "__dict__", instance.__dataclass_fields__):
        item = getattr(instance, name, None)
        if type(item) not in ATOMS:
            _set_field(copied, name, _COPIERS[type(item)](item))
    return copied


def _copy_object(value: Any) -> Any:
    try:
        return deepcopy(value)
    except Exception:  # It holds something that refuses to be copied, such as a lock.
        return value


def _same(value: Any) -> Any:
    return value


class _Copiers(dict[type, Callable[[Any], Any]]):
    """The function that copies each class, chosen when the class is first met."""

    def __missing__(self, cls: type) -> Callable[[Any], Any]:
        self[cls] = _choose_copier(cls)
        return self[cls]


def add_copier(cls: type, copier: Callable[[Any], Any]) -> None:
    _COPIERS[cls] = copier


def is_copied_by_dict(cls: type) -> bool:
    """Whether this is a dataclass for which a copy of the `__dict__` makes a copy of the instance."""
    return is_bare_dataclass(cls) and not hasattr(cls, "__copy__")


def _choose_copier(cls: type) -> Callable[[Any], Any]:
    if issubclass(cls, BaseMessage):
        return copy_message
    if is_bare_model(cls):
        return _model_copier(cls)
    if is_model(cls):
        return _copy_any_model
    if is_copied_by_dict(cls):
        return _copy_by_dict
    if dataclasses.is_dataclass(cls):
        return _copy_dataclass
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _copy_tuple
    if issubclass(cls, Enum):
        return _same
    form = form_of(cls)
    if form and form.nests:
        return _copy_object  # A type that the program has registered.
    # As Python itself assumes, an object that can be hashed is either fixed or known by its identity.
    if cls.__hash__ is None:
        return _copy_object
    return _same


_COPIERS = _Copiers(
    {
        **dict.fromkeys((dict, OrderedDict, defaultdict, Counter), _copy_dict),
        **dict.fromkeys((set, bytearray), copy),
        list: _copy_list,
        tuple: _copy_tuple,
        deque: lambda items: deque(_copy_list(items), items.maxlen),
    }
)
