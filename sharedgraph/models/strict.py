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
_MOST_OPTIONAL = 24
_MOST_UNIONS = 16
_TYPED = frozenset({"type", "anyOf", "oneOf", "allOf", "$ref", "enum", "const"})


def openai_function(tool: Mapping[str, Any], strict: bool) -> dict[str, Any]:
    """A tool as both of OpenAI's protocols describe a function."""
    function = {**tool, "name": wire_name(tool["name"])}
    if tool.get("strict", strict):
        _require_closed(tool)
        function.update(parameters=_for_openai(tool["parameters"]), strict=True)
    return function


def openai_format(schema: Mapping[str, Any], strict: bool) -> dict[str, Any]:
    """An output schema as both of OpenAI's protocols describe one."""
    wanted = openai_function(schema, strict)
    wanted["schema"] = wanted.pop("parameters")
    return wanted


def anthropic_schema(tool: Mapping[str, Any]) -> dict[str, Any]:
    from anthropic import transform_schema

    _require_closed(tool)
    return transform_schema(dict(tool["parameters"]))


def anthropic_can_enforce(schema: Mapping[str, Any]) -> bool:
    """Anthropic refuses a schema that is recursive, or has too many optional fields or unions."""
    if "$defs" in schema or "definitions" in schema or not _is_closed(schema):
        return False
    optional = 0
    unions = 0
    for node in _walk(schema):
        optional += len(node.get("properties", {}).keys() - set(node.get("required", ())))
        unions += "anyOf" in node or "oneOf" in node or isinstance(node.get("type"), list)
    return optional <= _MOST_OPTIONAL and unions <= _MOST_UNIONS


def _require_closed(tool: Mapping[str, Any]) -> None:
    if not _is_closed(tool["parameters"]):
        # Closing such an object would let the model give only an empty one.
        raise ConfigError(
            f'A provider cannot enforce the schema of "{tool["name"]}", which has a dict with free keys '
            "or a value of any type. Give it fixed fields, or do not ask for a strict schema."
        )


def _is_closed(schema: Mapping[str, Any]) -> bool:
    """Whether every value in the schema has a type, and every object fixed fields."""
    return not any(_is_open(node) for node in _walk(schema))


def _is_open(node: Mapping[str, Any]) -> bool:
    if node.get("type") == "object":
        return "properties" not in node and node.get("additionalProperties") is not False
    if node.get("type") == "array":
        return not (node.get("items") or node.get("prefixItems"))
    return _TYPED.isdisjoint(node)


def _walk(schema: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The schema and all those inside it that a provider would enforce."""
    nodes = [schema]
    for node in nodes:
        map_subschemas(node, nodes.append, drop=("additionalProperties", *_UNENFORCED))
    return nodes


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
