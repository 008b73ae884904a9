"""JSON schemas in the subsets that providers enforce."""

from collections.abc import Mapping
from typing import Any

from sharedgraph.errors import ConfigError
from sharedgraph.models.protocol import wire_name
from sharedgraph.models.schemas import json_text, map_subschemas

# What OpenAI's strict mode refuses. The model is told of these in words, and a class still checks them.
_UNENFORCED = (
    "contains",
    "dependentRequired",
    "maxContains",
    "maxProperties",
    "minContains",
    "minProperties",
    "not",
    "propertyNames",
    "uniqueItems",
)
_FORMATS = ("date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid")
_TYPED = frozenset({"type", "anyOf", "oneOf", "allOf", "$ref", "enum", "const"})


def openai_function(tool: Mapping[str, Any], strict: bool) -> dict[str, Any]:
    """A tool as both of OpenAI's protocols describe a function."""
    function = {**tool, "name": wire_name(tool["name"])}
    if tool.get("strict", strict):
        require_closed(tool)
        function.update(parameters=_for_openai(tool["parameters"]), strict=True)
    return function


def openai_format(schema: Mapping[str, Any], strict: bool) -> dict[str, Any]:
    """An output schema as both of OpenAI's protocols describe one."""
    wanted = openai_function(schema, strict)
    wanted["schema"] = wanted.pop("parameters")
    return wanted


def anthropic_schema(tool: Mapping[str, Any]) -> dict[str, Any]:
    from anthropic import transform_schema

    require_closed(tool)
    return transform_schema(dict(tool["parameters"]))


def require_closed(tool: Mapping[str, Any]) -> None:
    if not is_closed(tool["parameters"]):
        # Closing such an object would let the model give only an empty one.
        raise ConfigError(
            f'A provider cannot enforce the schema of "{tool["name"]}", which has a dict with free keys '
            "or a value of any type. Give it fixed fields, or do not ask for a strict schema."
        )


def is_closed(schema: Mapping[str, Any]) -> bool:
    """Whether every value in the schema has a type, and every object fixed fields."""
    if not schema.keys() & _TYPED:
        return False
    if schema.get("type") == "object" and "properties" not in schema:
        return schema.get("additionalProperties") is False
    if schema.get("type") == "array" and not (schema.get("items") or schema.get("prefixItems")):
        return False
    children: list[Any] = []
    map_subschemas(schema, children.append, drop=("additionalProperties", *_UNENFORCED))
    return all(is_closed(child) for child in children)


def _for_openai(schema: Mapping[str, Any]) -> dict[str, Any]:
    strict = map_subschemas(schema, _for_openai, drop=("default", "discriminator", *_UNENFORCED))
    notes = {name: schema[name] for name in _UNENFORCED if name in schema}
    if strict.get("format") not in (None, *_FORMATS):
        notes["format"] = strict.pop("format")
    if "prefixItems" in strict:
        notes["prefixItems"] = strict.pop("prefixItems")
        strict["items"] = {"anyOf": notes["prefixItems"]}
    if notes:
        strict["description"] = f"{strict.get('description', '')} {json_text(notes)}".strip()
    if "oneOf" in strict:
        strict["anyOf"] = strict.pop("oneOf")
    if len(strict.get("allOf", ())) == 1:
        strict["anyOf"] = strict.pop("allOf")
    if "$ref" in strict and len(strict) > 1:
        strict["anyOf"] = [{"$ref": strict.pop("$ref")}]  # A reference may have nothing beside it.
    if "properties" in strict:
        strict.update(required=list(strict["properties"]), additionalProperties=False)
    return strict
