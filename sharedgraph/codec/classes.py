"""Saves a program's data classes by name: pydantic models, dataclasses, enums, named tuples, messages.

A stored name is only looked up among the classes that are already loaded, and an instance is filled
in without its `__init__` or validators, so stored data cannot choose code to run.
"""

import dataclasses
import sys
from binascii import crc32
from enum import Enum
from functools import cached_property
from typing import Any

from sharedgraph.errors import SerializationError
from sharedgraph.messages import BaseMessage

# Public classes that have moved, by the name under which they are stored. That name never changes.
_MOVED = {
    "sharedgraph.engine.control:CachePolicy": "sharedgraph.control:CachePolicy",
    "sharedgraph.engine.control:RetryPolicy": "sharedgraph.control:RetryPolicy",
    "sharedgraph.porting.importer:ImportReport": "sharedgraph.porting.importer.importing:ImportReport",
    "sharedgraph.porting.results:Difference": "sharedgraph.porting.replay.results:Difference",
    "sharedgraph.porting.results:ReplayResult": "sharedgraph.porting.replay.results:ReplayResult",
}
_STORED_NAMES = {now: stored for stored, now in _MOVED.items()}

_seen: dict[str, type] = {}


def _is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(cls, pydantic.BaseModel)


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_field_defaults")


def _is_data_class(cls: object) -> bool:
    return isinstance(cls, type) and (
        issubclass(cls, (Enum, BaseMessage))
        or dataclasses.is_dataclass(cls)
        or _is_model(cls)
        or _is_named_tuple(cls)
    )


def name_of(cls: type) -> str:
    name = f"{cls.__module__}:{cls.__qualname__}"
    name = _STORED_NAMES.get(name, name)
    if _seen.get(name) is cls:
        return name
    if not _is_data_class(cls) or (dataclasses.is_dataclass(cls) and _has_builtin_base(cls)):
        raise SerializationError(
            f"it holds a {name.replace(':', '.').removeprefix('builtins.')}, which would not come back "
            "as it is. Use plain data, a dataclass or a pydantic model, or call register_type."
        )
    if _listed(name) is not cls:
        # Classes that a function makes can share a name, so their fields tell them apart.
        name += _fingerprint(cls)
    _seen[name] = cls
    return name


def _has_builtin_base(cls: type) -> bool:
    """An exception or a list holds more than its fields."""
    return any(base.__module__ == "builtins" for base in cls.__mro__[:-1])


def _fingerprint(cls: type) -> str:
    for attribute in ("__pydantic_fields__", "__dataclass_fields__", "_fields", "__members__"):
        if names := getattr(cls, attribute, None):
            return f"#{crc32(' '.join(names).encode()):08x}"
    return "#"


def dump(value: Any) -> Any:
    cls = type(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, BaseMessage):
        return value.fields()
    if isinstance(value, tuple):
        return dict(zip(cls._fields, value, strict=True))
    if _is_model(cls):
        fields = {name: item for name, item in vars(value).items() if name in cls.__pydantic_fields__}
        if unset := fields.keys() - value.__pydantic_fields_set__:
            fields["__unset__"] = sorted(unset)
        if value.__pydantic_private__:
            fields["__private__"] = value.__pydantic_private__
        return {**fields, **(value.__pydantic_extra__ or {})}
    names = [field.name for field in dataclasses.fields(cls)]
    # What `__post_init__` derived is saved too, since it will not run again.
    names += [n for n in getattr(value, "__dict__", ()) if type(getattr(cls, n, None)) is not cached_property]
    return {name: getattr(value, name) for name in names if name != "__orig_class__" and hasattr(value, name)}


def load(name: str, body: Any) -> Any:
    cls: Any = _find(name)
    if issubclass(cls, Enum):
        return cls(body)
    if _is_named_tuple(cls):
        given = {**cls._field_defaults, **body}
        _require(name, [field for field in cls._fields if field not in given])
        return tuple.__new__(cls, [given[field] for field in cls._fields])
    if _is_model(cls):
        return _load_model(name, cls, body)
    value = object.__new__(cls)
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if field.name in body:
            object.__setattr__(value, field.name, body.pop(field.name))
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default)
        elif field.init:
            _require(name, [field.name])
    getattr(value, "__dict__", {}).update(body)
    return value


def _load_model(name: str, cls: Any, body: dict[str, Any]) -> Any:
    unset, private = body.pop("__unset__", ()), body.pop("__private__", None)
    given = body.keys() - unset
    fields: dict[str, Any] = {}
    for key, field in cls.__pydantic_fields__.items():
        if key in body:
            fields[key] = body.pop(key)
        elif field.is_required():
            _require(name, [key])
        else:
            fields[key] = field.get_default(call_default_factory=True, validated_data=fields)
    extra = body if cls.model_config.get("extra") == "allow" else None
    value = object.__new__(cls)
    object.__setattr__(value, "__dict__", fields)
    object.__setattr__(value, "__pydantic_fields_set__", given if extra else given - body.keys())
    if not cls.__pydantic_root_model__:
        object.__setattr__(value, "__pydantic_extra__", extra)
        object.__setattr__(
            value, "__pydantic_private__", private or ({} if cls.__private_attributes__ else None)
        )
    return value


def _require(name: str, missing: list[str]) -> None:
    if missing:
        raise SerializationError(
            f'{name.partition("#")[0].replace(":", ".")} has gained the field "{missing[0]}" '
            "since it was saved. Give it a default."
        )


def _listed(name: str) -> Any:
    module, _, qualname = _MOVED.get(name, name).partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        # `getattr` could run a module's `__getattr__`, and with it an import.
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _find(name: str) -> type:
    found = _listed(name)
    if found is not None and (found is _seen.get(name) or _is_data_class(found)):
        return found  # type: ignore[no-any-return]
    if name not in _seen:
        _seen[name] = _search(name)
    return _seen[name]


def _search(name: str) -> type:
    """Find a class that its module does not list, such as one defined in a function."""
    module, _, qualname = name.partition("#")[0].partition(":")
    loaded: list[type] = [object]
    visited = {id(object)}
    for cls in loaded:
        subclasses: list[type] = type.__subclasses__(cls)
        fresh = [sub for sub in reversed(subclasses) if id(sub) not in visited]
        visited.update(map(id, fresh))
        loaded += fresh
    named = [
        cls
        for cls in loaded
        if cls.__qualname__ == qualname and cls.__module__ == module and _is_data_class(cls)
    ]
    exact = [cls for cls in named if name.endswith(_fingerprint(cls))]
    if exact or len(set(map(_fingerprint, named))) == 1:
        return (exact or named)[0]
    raise SerializationError(
        f"it holds a {module}.{qualname}, and this program has loaded "
        + (
            "several classes of that name, none with those fields."
            if named
            else "no data class of that name. Import it first, or leave an alias if it has moved."
        )
    )
