"""Plain JSON values: making, ordering and comparing them."""

import json
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

Json: TypeAlias = Any
Spec: TypeAlias = dict[str, Any]  # A scenario, graph, node, call or outcome, as both languages read it.


def canon(value: Json) -> str:
    """Text that is equal for equal values. Key order plays no part, but `1`, `1.0` and `true` differ."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def plain(value: Any) -> Json:
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    kind = type(value).__name__
    if kind == "Overwrite":
        return {"__overwrite__": plain(value.value)}
    if kind.endswith("Message"):
        id = value.id and re.sub("^[0-9a-f-]{36}$", "*", value.id)
        return {"type": value.type, "content": value.content, "id": id}
    return value if value is None or isinstance(value, (str, int, float)) else repr(value)


def empty_to_null(value: Json) -> Json:
    return None if value == {} else value
