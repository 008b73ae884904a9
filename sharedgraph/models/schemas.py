"""Describes a tool to a model as `{"name", "description", "parameters"}`, whatever form it came in."""

import json
import re
import sys
from collections.abc import Callable, Container, Mapping
from types import UnionType
from typing import Any, Union, get_args, get_origin, is_typeddict

from sharedgraph.errors import ConfigError

_SCHEMA_KEYS = ("parameters", "schema", "input_schema")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_DATA = ("default", "const", "enum", "examples")
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def tool_schema(tool: Any) -> dict[str, Any]:
    """Read a tool of ours or of LangChain's, a function, a data class or a dict."""
    if isinstance(tool, Mapping):
        return _from_dict(tool.get("function", tool))
    if isinstance(tool, type):
        parameters = json_schema(tool)
        description = parameters.pop("description", "")
        # A generic class is named like "Page[int]".
        name = re.sub(r"\W+", "_", tool.__name__.rstrip("]"))
        return {"name": name, "description": description, "parameters": parameters}
    if hasattr(tool, "tool_call_schema"):
        if hasattr(tool, "_run"):
            from sharedgraph.models.signature import langchain_signature

            parameters = langchain_signature(tool).schema
        else:
            parameters = tool.tool_call_schema
        return {"name": tool.name, "description": tool.description, "parameters": parameters}
    from sharedgraph.models.signature import Signature, name_of

    if callable(tool) and (name := name_of(tool)):
        signature = Signature(tool, name)
        return {"name": name, "description": signature.description, "parameters": signature.schema}
    raise ConfigError(f"A tool is a function, a class or a dict with a name and a schema, not {tool!r}.")


def _from_dict(tool: Mapping[str, Any]) -> dict[str, Any]:
    if "properties" in tool or tool.get("type") == "object":
        parameters = {key: value for key, value in tool.items() if key not in ("title", "description")}
        tool = {
            "name": tool.get("title", "output"),
            "description": tool.get("description"),
            "schema": parameters,
        }
    elif tool.get("type") not in (None, "function", "custom"):
        return dict(tool)  # A tool that the provider defines, such as its web search.
    if not isinstance(tool.get("name"), str):
        raise ConfigError(f'A tool given as a dict needs a "name", but this one has only {sorted(tool)}.')
    schema = next((tool[key] for key in _SCHEMA_KEYS if key in tool), {"type": "object", "properties": {}})
    if not isinstance(schema, Mapping):
        schema = json_schema(schema)
        schema.pop("description", None)
    rest = {key: value for key, value in tool.items() if key not in (*_SCHEMA_KEYS, "type")}
    return {**rest, "description": tool.get("description") or "", "parameters": schema}


def json_text(args: Any) -> str:
    """A call's arguments as JSON. orjson would refuse an integer of more than 64 bits."""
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
