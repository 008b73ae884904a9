"""Gives a JSON schema one spelling, whether zod 3, zod 4 or pydantic wrote it."""

from typing import Any

_SAFE = 2**53 - 1
_NOISE = ("$schema", "$defs", "definitions", "title", "discriminator")
# What a library writes where the author said nothing.
_UNSAID: dict[str, tuple[Any, ...]] = {
    "additionalProperties": (False, True, {}),
    "propertyNames": ({"type": "string"},),
    "minimum": (-_SAFE,),
    "maximum": (_SAFE,),
    "description": ("",),
    "default": (None, [], {}),
    "items": ({},),
    "properties": ({},),
    "required": ([],),
}


def canonical(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema of a tool's arguments or of an answer. Its own description is the tool's, so it goes."""
    spelled = _spell(schema, schema, (id(schema),))
    spelled.pop("description", None)
    return spelled


def _spell(node: Any, root: dict[str, Any], within: tuple[int, ...]) -> dict[str, Any]:
    if not isinstance(node, dict):
        return {}

    def inner(child: Any) -> dict[str, Any]:
        return _spell(child, root, within)

    schema = {key: value for key, value in node.items() if key not in _NOISE}
    if "$ref" in schema:
        target = _follow(root, schema.pop("$ref"))
        if id(target) in within:
            return {"$ref": "recursive"}
        # The name of a class is no part of its schema, and pydantic reaches a recursive one by reference.
        return _spell({**target, **schema}, root, (*within, id(target)))
    if len(schema.get("allOf", ())) == 1:
        return inner({**schema.pop("allOf")[0], **schema})
    if isinstance(schema.get("type"), list):
        kinds = schema.pop("type")
        own = {key: schema.pop(key) for key in list(schema) if key not in ("description", "default")}
        schema["anyOf"] = [{"type": kind} if kind == "null" else {**own, "type": kind} for kind in kinds]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "enum" in schema:
        schema.pop("type", None)
    if "format" in schema:
        schema.pop("pattern", None)  # zod 4 spells the format out again.
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    if "prefixItems" in schema:
        schema = {
            **{key: schema[key] for key in schema if not key.endswith("tems")},
            "prefixItems": schema["prefixItems"],
        }
        schema["prefixItems"] = [inner(item) for item in schema["prefixItems"]]
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = inner(schema[key])
    if "properties" in schema:
        _spell_object(schema, {name: inner(field) for name, field in schema["properties"].items()})
    if options := schema.pop("anyOf", None) or schema.pop("oneOf", None):
        schema = {**_union([inner(option) for option in options]), **schema}
    return {key: value for key, value in schema.items() if value not in _UNSAID.get(key, ())}


def _spell_object(schema: dict[str, Any], fields: dict[str, dict[str, Any]]) -> None:
    written = schema["properties"]
    required = [name for name in schema.get("required", ()) if "default" not in written.get(name, {})]
    for name, field in fields.items():
        if name not in required:
            field.pop("nullable", None)  # `X | None = None` is how pydantic says `.optional()`.
    schema["properties"], schema["required"] = fields, sorted(required)


def _union(options: list[dict[str, Any]]) -> dict[str, Any]:
    # zod 3 writes `.optional()` inside a union as `not: {}`.
    kept = [option for option in options if option not in ({"type": "null"}, {"not": {}})]
    nullable = {"nullable": True} if {"type": "null"} in options else {}
    if kept and all(option.keys() == {"enum"} for option in kept):
        return {"enum": [value for option in kept for value in option["enum"]], **nullable}
    return {
        **(kept[0] if len(kept) == 1 else {"anyOf": sorted(kept, key=lambda o: str(o.get("type")))}),
        **nullable,
    }


def _follow(root: Any, pointer: str) -> Any:
    for part in pointer.split("/")[1:]:
        root = (
            root[int(part)]
            if isinstance(root, list)
            else root.get(part.replace("~1", "/").replace("~0", "~"), {})
        )
    return root
