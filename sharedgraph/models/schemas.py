"""JSON schemas and validators for Python types."""

import json
import sys
from collections.abc import Callable, Container, Mapping
from types import UnionType
from typing import Any, Union, get_args, get_origin, is_typeddict

import orjson

_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_DATA = ("default", "const", "enum", "examples")
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def json_text(args: Any) -> str:
    """A call's arguments as JSON."""
    try:
        return orjson.dumps(args).decode()
    except orjson.JSONEncodeError:  # Such as for an integer of more than 64 bits.
        return _ENCODER.encode(args)


def adapter_for(cls: Any) -> Any:
    """The pydantic `TypeAdapter` of a type."""
    from pydantic import TypeAdapter

    return TypeAdapter(portable(cls))


def portable(hint: Any, within: tuple[Any, ...] = ()) -> Any:
    """The type with each `typing.TypedDict` in it remade, as pydantic refuses those before Python 3.12."""
    if sys.version_info >= (3, 12) or hint in within:
        return hint
    import typing_extensions

    if is_typeddict(hint):
        fields = typing_extensions.get_type_hints(hint, include_extras=True)
        make: Any = typing_extensions.TypedDict
        remade = make(
            hint.__name__, {name: portable(field, (*within, hint)) for name, field in fields.items()}
        )
        remade.__doc__, remade.__required_keys__ = hint.__doc__, hint.__required_keys__
        return remade
    args = tuple(portable(arg, within) for arg in get_args(hint))
    if args == get_args(hint):
        return hint
    return (Union if isinstance(hint, UnionType) else get_origin(hint))[args if args[1:] else args[0]]


def json_schema(cls: Any) -> dict[str, Any]:
    """The JSON schema of a type, without titles, and with references only where it is recursive."""
    from sharedgraph.models.field_notes import SchemaWithNotes

    schema = adapter_for(cls).json_schema(schema_generator=SchemaWithNotes)
    definitions = schema.pop("$defs", {})
    recursive = False

    def tidy(node: Any, within: tuple[str, ...]) -> Any:
        nonlocal recursive
        name = node.get("$ref", "").removeprefix("#/$defs/")
        if name in within:
            recursive = True
        elif name in definitions:
            rest = {key: value for key, value in node.items() if key != "$ref"}
            return tidy({**definitions[name], **rest}, (*within, name))
        return map_subschemas(node, lambda item: tidy(item, within), drop=("title", "discriminator"))

    tidied: dict[str, Any] = tidy(schema, ())
    if recursive:
        tidied["$defs"] = {name: tidy(each, tuple(definitions)) for name, each in definitions.items()}
    return tidied


def map_subschemas(node: Mapping[str, Any], fn: Callable[[Any], Any], drop: Container[str]) -> dict[str, Any]:
    """Apply `fn` one level down. A field may be named like a keyword, so where a key stands matters."""

    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [visit(item) for item in value]
        return fn(value) if isinstance(value, Mapping) else value

    mapped: dict[str, Any] = {}
    for key, value in node.items():
        if key in _NAMED_SCHEMAS:
            mapped[key] = {field: visit(item) for field, item in value.items()}
        elif key not in drop:
            mapped[key] = value if key in _DATA else visit(value)
    return mapped
