"""Reads from a pydantic class's core schema what validating each of its fields involves.

Whatever is not recognised here counts as the costly case, which is always safe.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

_PLAIN_TYPES = (bool, int, float, str)


@lru_cache(256)
def plain_fields(cls: Any) -> dict[str, type]:
    """For each field of which pydantic checks only that it is of one plain type, that type."""
    if any(option.startswith("str_") or option == "allow_inf_nan" for option in cls.model_config):
        return {}
    found: dict[str, type] = {}
    for name, schema in _field_schemas(cls).items():
        for plain in _PLAIN_TYPES:
            if schema == {"type": plain.__name__}:
                found[name] = plain
    return found


@lru_cache(256)
def fields_without_validators(cls: Any) -> set[str]:
    """The fields whose validation calls no Python function, at any depth, and so cannot edit them."""
    definitions = cls.__pydantic_core_schema__.get("definitions", ())
    unsafe: tuple[str, ...] = ("function-",)
    if _has_type(definitions, unsafe):
        unsafe += ("definition-ref",)
    return {name for name, schema in _field_schemas(cls).items() if not _has_type(schema, unsafe)}


def _field_schemas(cls: Any) -> dict[str, Any]:
    schema = cls.__pydantic_core_schema__
    if schema["type"] == "definitions":
        schema = schema["schema"]
    match schema:
        case {"type": "model", "schema": {"type": "model-fields", "fields": fields}}:
            return {name: _without_default(field["schema"]) for name, field in fields.items()}
    return {}


def _without_default(schema: Mapping[str, Any]) -> Any:
    return schema["schema"] if schema["type"] == "default" else schema


def _has_type(part: Any, prefixes: tuple[str, ...]) -> bool:
    if isinstance(part, (list, tuple)):
        return any(_has_type(each, prefixes) for each in part)
    if not isinstance(part, dict):
        return False
    kind = part.get("type")
    if kind == "default":  # Its default is data, which may even contain itself.
        return _has_type(part["schema"], prefixes)
    if isinstance(kind, str) and kind.startswith(prefixes):
        return True
    return _has_type(list(part.values()), prefixes)
