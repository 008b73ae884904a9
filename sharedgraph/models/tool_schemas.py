"""Describes a tool to a model as `{"name", "description", "parameters"}`, whatever form it came in."""

import re
from collections.abc import Mapping
from typing import Any

from sharedgraph.errors import ConfigError
from sharedgraph.models.schemas import json_schema

_SCHEMA_KEYS = ("parameters", "schema", "input_schema")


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
