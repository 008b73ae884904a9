"""Reads values as LangGraph.js serialises them: JSON with `lc: 1` objects and `lc: 2` records.

| JS | Python |
|---|---|
| A message, or a chunk of one | The message class of that name |
| `undefined` | A missing key in a dict, and None anywhere else |
| `Set`, `Map` | `set`, `dict`; a list of the items or pairs if Python cannot hash them or tell them apart |
| `Uint8Array` | `bytes` |
| `RegExp` | Its text, `/source/flags` |
| `Error` | `{"name": ..., "message": ...}` |
| Any other LangChain object | The dict of its fields |
"""

import json
from collections.abc import Callable
from typing import Any

import orjson

from sharedgraph.codec import MAX_DEPTH
from sharedgraph.errors import SerializationError
from sharedgraph.messages import to_message

UNDEFINED = {"lc": 2, "type": "undefined"}

_ROLES = {
    "HumanMessage": "human",
    "AIMessage": "ai",
    "SystemMessage": "system",
    "ToolMessage": "tool",
    "RemoveMessage": "remove",
    "ChatMessage": None,  # It names its own role.
}
_CLASSES = {role or "generic": name for name, role in _ROLES.items()}
# What JS keeps on a message for its own use, or repeats in another field.
_BOOKKEEPING = frozenset({"type", "tool_call_chunks", "lc_direct_tool_output"})
_NOTHING: tuple[Any, ...] = ({}, [], None, UNDEFINED)


def parse(text: str | bytes) -> Any:
    """JSON text as plain data."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass  # JS writes lone surrogates, which orjson refuses.
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SerializationError(f"A saved value is not readable JSON: {error}.") from error


def from_js(value: Any, room: int = MAX_DEPTH) -> Any:
    """The Python value for parsed JSON that JS serialised. `value` is left as it is."""
    cls = type(value)
    if cls is not dict and cls is not list:
        return value
    if room < 0:
        raise SerializationError(f"A JS value is nested more than {MAX_DEPTH} levels deep.")
    if cls is list:
        return [from_js(item, room - 1) for item in value]
    if "lc" in value:
        if value == UNDEFINED:
            return None
        if value.get("type") == "constructor" and isinstance(value.get("id"), list) and value["id"]:
            if value["lc"] == 1 and isinstance(value.get("kwargs"), dict):
                return _object(value["id"], value["kwargs"], room)
            if value["lc"] == 2 and isinstance(value.get("args"), list) and value["args"]:
                return _record(value["id"][-1], from_js(value["args"], room))
    elif len(value) == 1 and type(value.get("__lc_escaped__")) is dict:
        value = value["__lc_escaped__"]  # The program's own object, which happens to have an `lc` key.
    fields = {}
    for key, item in value.items():
        if type(item) is str:  # Most are, and an import spends much of its time here.
            fields[key] = item
        elif item != UNDEFINED:
            fields[key] = from_js(item, room - 1)
    return fields


def as_saved_message(fields: dict[str, Any]) -> dict[str, Any]:
    """A message in a server's flat form as JS saves it. Any other object comes back as it is."""
    if "content" in fields and "additional_kwargs" in fields and str(fields.get("type")) in _CLASSES:
        return {
            "lc": 1,
            "type": "constructor",
            "id": ["messages", _CLASSES[fields["type"]]],
            "kwargs": fields,
        }
    return fields


def _object(path: list[Any], fields: dict[str, Any], room: int) -> Any:
    name = str(path[-1]).removesuffix("Chunk")
    if name not in _ROLES or "messages" not in path:
        return from_js(fields, room)
    kept = {"role": _ROLES[name], "content": ""}
    for key, item in fields.items():
        if key in _BOOKKEEPING:
            continue
        if type(item) is str:
            kept[key] = item
        elif key == "content" or item not in _NOTHING:
            kept[key] = from_js(item, room - 1)
    if "content_blocks" in kept:
        kept["content"] = kept.pop("content_blocks")
    return to_message(kept)


def _record(name: Any, args: list[Any]) -> Any:
    if name == "Set":
        return _collect(set, args[0])
    if name == "Map":
        return _collect(dict, args[0])
    if name == "Uint8Array":
        return bytes(args[0])
    if name == "RegExp":
        return "/" + "/".join(args)
    if str(name).endswith("Error"):
        return {"name": name, "message": args[0]}
    raise SerializationError(f"A JS value holds a {name}, which has no counterpart in Python.")


def _collect(kind: Callable[[Any], Any], items: list[Any]) -> Any:
    try:
        collected = kind(items)
    except TypeError:
        return items
    return collected if len(collected) == len(items) else items  # `1` and `true` are one key in Python.
