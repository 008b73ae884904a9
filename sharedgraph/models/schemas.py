"""Describes a tool to a model as `{"name", "description", "parameters"}`, whatever form it came in."""

from collections.abc import Mapping
from typing import Any

from sharedgraph.errors import ConfigError

_SCHEMA_KEYS = ("parameters", "schema", "input_schema")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs")
_DATA = ("default", "const", "enum", "examples")


def tool_schema(tool: Any) -> dict[str, Any]:
    """Read a tool of ours or of LangChain's, a function, a data class or a dict."""
    if isinstance(tool, Mapping):
        return _from_dict(tool.get("function", tool))
    if isinstance(tool, type):
        parameters = json_schema(tool)
        description = parameters.pop("description", "")
        return {"name": tool.__name__, "description": description, "parameters": parameters}
    if hasattr(tool, "tool_call_schema"):
        return _from_dict(
            {"name": tool.name, "description": tool.description, "schema": tool.tool_call_schema}
        )
    if callable(tool):
        from sharedgraph.models.signature import Signature

        signature = Signature(tool, tool.__name__)
        return {"name": tool.__name__, "description": signature.description, "parameters": signature.schema}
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


def adapter_for(cls: Any) -> Any:
    """The pydantic `TypeAdapter` of a type."""
    from pydantic import TypeAdapter

    return TypeAdapter(cls)


def json_schema(cls: Any) -> dict[str, Any]:
    """The JSON schema of a type, without titles, and with references only where it is recursive."""
    schema = adapter_for(cls).json_schema()
    definitions, kept = schema.pop("$defs", {}), {}

    def tidy(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [tidy(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        name = node.get("$ref", "").removeprefix("#/$defs/")
        if name in within:
            kept[name] = None
        elif name in definitions:
            rest = {key: value for key, value in node.items() if key != "$ref"}
            return tidy({**definitions[name], **rest}, (*within, name))
        tidied = {}
        for key, value in node.items():
            if key in _NAMED_SCHEMAS:
                tidied[key] = {field: tidy(item, within) for field, item in value.items()}
            elif key not in ("title", "discriminator"):
                tidied[key] = value if key in _DATA else tidy(value, within)
        return tidied

    tidied: dict[str, Any] = tidy(schema, ())
    if kept:
        tidied["$defs"] = {name: tidy(each, tuple(definitions)) for name, each in definitions.items()}
    return tidied
