"""Names a program's data classes: pydantic models, dataclasses, enums, named tuples and messages.

A stored name is only looked up among the data classes that are already loaded, so stored data cannot
choose code to run.
"""

import dataclasses
import sys
from binascii import crc32
from enum import Enum
from functools import lru_cache
from typing import Any

from sharedgraph.codec.fields import has_fields
from sharedgraph.errors import SerializationError
from sharedgraph.messages import BaseMessage

# Public classes that have moved, by the name under which they are stored. That name never changes.
_MOVED = {
    "sharedgraph.engine.snapshot:StateSnapshot": "sharedgraph.engine.snapshots:StateSnapshot",
    "sharedgraph.engine.snapshot:TaskSnapshot": "sharedgraph.engine.snapshots:TaskSnapshot",
    "sharedgraph.models.hooks:ModelCall": "sharedgraph.engine.instruments:ModelCall",
    "sharedgraph.engine.control:CachePolicy": "sharedgraph.control:CachePolicy",
    "sharedgraph.engine.control:RetryPolicy": "sharedgraph.control:RetryPolicy",
    "sharedgraph.agents.middleware:ModelRequest": "sharedgraph.agents.middleware.requests:ModelRequest",
    "sharedgraph.agents.middleware:ToolCallRequest": "sharedgraph.agents.middleware.requests:ToolCallRequest",
    "sharedgraph.porting.importer:ImportReport": "sharedgraph.porting.importer.report:ImportReport",
    "sharedgraph.porting.results:Difference": "sharedgraph.porting.replay.results:Difference",
    "sharedgraph.porting.results:ReplayResult": "sharedgraph.porting.replay.results:ReplayResult",
}
_STORED_NAMES = {now: stored for stored, now in _MOVED.items()}

_seen: dict[str, type] = {}
_names: dict[type, str] = {}


def _is_data_class(cls: object) -> bool:
    return isinstance(cls, type) and (issubclass(cls, (Enum, BaseMessage)) or has_fields(cls))


def name_of(cls: type) -> str:
    name = _names.get(cls)
    if name and _seen.get(name) is cls:
        return name
    name = f"{cls.__module__}:{cls.__qualname__}"
    name = _STORED_NAMES.get(name, name)
    if not _is_data_class(cls) or (dataclasses.is_dataclass(cls) and _has_builtin_base(cls)):
        raise SerializationError(_refusal(cls))
    if _listed(name) is not cls:
        # Classes that a function makes can share a name, so their fields tell them apart.
        name += _fingerprint(cls)
    _seen[name] = cls
    _names[cls] = name
    return name


def _refusal(cls: type) -> str:
    name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
    if any(base.__module__ == "pydantic.types" and "Secret" in base.__name__ for base in cls.__mro__):
        return (
            f"it holds a {name}, and a secret is never saved. Pass it in the context or the config, "
            "or save the name under which it can be looked up."
        )
    remedy = "Use plain data, a dataclass or a pydantic model"
    if name.startswith("pandas."):
        remedy = "Save its to_dict() or its to_numpy()"
    return f"it holds a {name}, which would not come back as it is. {remedy}, or call register_type."


def _has_builtin_base(cls: type) -> bool:
    """An exception or a list holds more than its fields."""
    return any(base.__module__ == "builtins" for base in cls.__mro__[:-1])


def _fingerprint(cls: type) -> str:
    for attribute in ("__pydantic_fields__", "__dataclass_fields__", "_fields", "__members__"):
        if names := getattr(cls, attribute, None):
            return f"#{crc32(' '.join(names).encode()):08x}"
    return "#"


@lru_cache(1024)
def _place(name: str) -> tuple[str, list[str]]:
    module, _, qualname = _MOVED.get(name, name).partition(":")
    return module, qualname.split(".")


def _listed(name: str) -> Any:
    module, parts = _place(name)
    found: Any = sys.modules.get(module)
    for part in parts:
        # `getattr` could run a module's `__getattr__`, and with it an import.
        found = getattr(found, "__dict__", {}).get(part)
    return found


def find(name: str) -> type:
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
