"""Tells which fields of a data class a deploy has renamed or retyped since an instance was saved.

Python does not hold a field to its annotation, so a value that does not match proves no change. Each
saved instance therefore has a stamp for each field: a short checksum of its name and its type. Only a
field whose stamp is missing is converted, and so a class that is unchanged gives back what was saved.
"""

import dataclasses
import sys
from binascii import b2a_base64, crc32
from contextlib import suppress
from functools import lru_cache
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

_STAMP_LENGTH = 4


class Layout(NamedTuple):
    """The fields of a class: their types by name, and their stamps end to end in the same order."""

    hints: dict[str, Any]
    stamps: str
    is_bare_model: bool
    is_bare_dataclass: bool


def is_model(cls: object) -> bool:
    """Whether this is a pydantic model, which it cannot be until the program has imported pydantic."""
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(cls, type(pydantic.BaseModel))


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_field_defaults")


def has_fields(cls: type) -> bool:
    return is_model(cls) or is_named_tuple(cls) or dataclasses.is_dataclass(cls)


@lru_cache(1024)
def layout_of(cls: Any) -> Layout:
    if is_model(cls):
        hints = {name: field.annotation for name, field in cls.__pydantic_fields__.items()}
    elif dataclasses.is_dataclass(cls):
        hints = _resolved(cls, {field.name: field.type for field in dataclasses.fields(cls)})
    elif is_named_tuple(cls):
        hints = _resolved(cls, dict.fromkeys(cls._fields, Any))
    else:
        hints = {}
    stamps = "".join([_stamp(name, hint) for name, hint in hints.items()])
    return Layout(hints, stamps, is_bare_model(cls), is_bare_dataclass(cls))


def is_bare_model(cls: Any) -> bool:
    """Whether this is a pydantic model whose instances can hold nothing but its fields."""
    if not is_model(cls):
        return False
    has_more = cls.__private_attributes__ or cls.model_config.get("extra") == "allow"
    return not (has_more or cls.__pydantic_root_model__)


class _OnlyADict:
    pass


def is_bare_dataclass(cls: Any) -> bool:
    """Whether this is a dataclass whose instances are their `__dict__`: no slots, descriptors or C base."""
    if not hasattr(cls, "__dataclass_fields__"):
        return False
    names = [field.name for field in dataclasses.fields(cls)]
    attributes = [vars(base).get(name) for base in cls.__mro__ for name in names]
    return (
        cls.__basicsize__ == _OnlyADict.__basicsize__
        and cls.__dictoffset__ == _OnlyADict.__dictoffset__
        and not any(hasattr(type(each), "__set__") for each in attributes)
    )


def _stamp(name: str, hint: Any) -> str:
    checksum = crc32(f"{name}:{_spelling(hint)}".encode(errors="replace"))
    return b2a_base64(checksum.to_bytes(4, "big")[:3], newline=False).decode()


def _spelling(hint: Any) -> str:
    """A type as text that is the same in every process and version of Python, which its `repr` is not."""
    origin = get_origin(hint)
    args = get_args(hint)
    if origin is Annotated:
        return _spelling(args[0])
    if origin is Union or origin is UnionType:
        return "|".join(sorted(map(_spelling, args)))
    if origin is Literal:
        return "|".join(sorted(map(repr, args)))
    if origin is not None:
        return _spelling(origin) + "".join([f"[{_spelling(arg)}]" for arg in args])
    if hint is Any:
        return "Any"
    return getattr(hint, "__name__", None) or str(hint)


def _resolved(cls: Any, written: dict[str, Any]) -> dict[str, Any]:
    """Annotations that are text, as types. They stay as text, and go unchecked, if they cannot be."""
    try:
        hints = get_type_hints(cls)
    except Exception:  # Evaluating an annotation can raise anything.
        return written
    return {name: hints.get(name, hint) for name, hint in written.items()}


def retyped_fields(cls: type, stamps: str) -> list[str]:
    """The fields that did not have their present name and type when an instance got these stamps."""
    layout = layout_of(cls)
    stored = set(_split(stamps))
    now = zip(layout.hints, _split(layout.stamps), strict=True)
    return [name for name, stamp in now if stamp not in stored]


def _split(stamps: str) -> list[str]:
    return [stamps[at : at + _STAMP_LENGTH] for at in range(0, len(stamps), _STAMP_LENGTH)]


def follow_aliases(cls: type, body: dict[str, Any]) -> None:
    """Move a value from a name that the class no longer has to the field that has that name as an alias."""
    fields = getattr(cls, "__pydantic_fields__", {})
    for name, field in fields.items():
        alias = field.validation_alias or field.alias
        for choice in getattr(alias, "choices", [alias]):
            first, *rest = getattr(choice, "path", [choice])
            if name in body or first in fields or first not in body:
                continue
            if not rest:
                body[name] = body.pop(first)
            else:
                with suppress(LookupError, TypeError, AttributeError):
                    body[name] = _follow(body[first], rest)
            if name in body and first in body.get("__unset__", ()):
                body["__unset__"].append(name)


def _follow(value: Any, path: list[str | int]) -> Any:
    for step in path:
        value = getattr(value, str(step)) if has_fields(type(value)) else value[step]
    return value
