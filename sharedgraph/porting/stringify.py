"""`JSON.stringify`, for prompts that must come out as they did in JS."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping
from datetime import date, datetime, timezone
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from sharedgraph.codec import MAX_DEPTH
from sharedgraph.codec.fields import is_model
from sharedgraph.errors import SerializationError

_SURROGATE = re.compile("[\ud800-\udfff]")
_INDEX = re.compile("0|[1-9][0-9]{0,9}")


def json_stringify(value: Any, indent: int | str | None = None) -> str:
    """The text of JS's `JSON.stringify(value, null, indent)`.

    Unlike `json.dumps`, it writes no spaces, `1` for `1.0`, `null` for NaN, non-ASCII text as it is, and
    integer keys first. It takes pydantic models, dataclasses, enums, UUIDs, decimals and dates too.
    """
    gap = (" " * min(indent, 10) if isinstance(indent, int) else indent or "")[:10]

    def write(value: Any, depth: int) -> str:
        if depth > MAX_DEPTH:
            raise SerializationError(f"The value contains itself, or is over {MAX_DEPTH} levels deep.")
        value = as_js(value)
        if isinstance(value, dict):
            colon = ": " if gap else ":"
            parts = [_quote(key) + colon + write(value[key], depth + 1) for key in sorted(value, key=_place)]
        elif isinstance(value, list):
            parts = [write(item, depth + 1) for item in value]
        else:
            return _scalar(value)
        inner, outer = ("\n" + gap * (depth + 1), "\n" + gap * depth) if gap and parts else ("", "")
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        return opening + inner + f",{inner}".join(parts) + outer + closing

    return write(value, 0)


def as_js(value: Any) -> Any:
    """What a value would be in JS, at its top level. A value with no counterpart comes back as it is."""
    if isinstance(value, Enum):
        return as_js(value.value)
    if isinstance(value, Mapping):
        return {key if type(key) is str else _key(key): item for key, item in value.items()}
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, (float, Decimal)):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, datetime):
        return value.astimezone(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    if isinstance(value, (date, UUID)):
        return str(value)
    if is_model(type(value)):
        fields = type(value).model_fields
        return {(name in fields and fields[name].serialization_alias) or name: item for name, item in value}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value


def _key(key: Any) -> str:
    key = as_js(key)
    return (
        key
        if isinstance(key, str)
        else _scalar(key)
        if isinstance(key, float)
        else json.dumps(key, default=repr)
    )


def _place(key: str) -> float:
    """JS lists the keys that could index an array first, in numeric order."""
    return int(key) if _INDEX.fullmatch(key) and int(key) < 2**32 - 1 else math.inf


def _quote(text: str) -> str:
    return _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):x}", json.dumps(text, ensure_ascii=False))


def _scalar(value: Any) -> str:
    if isinstance(value, str):
        return _quote(value)
    if value is None or isinstance(value, int):
        return json.dumps(value)
    if not isinstance(value, float):
        raise SerializationError(
            f"json_stringify cannot write a {type(value).__name__}. Give it the list or dict that JS had."
        )
    if value == 0:
        return "0"
    # Both languages print the same shortest digits, but turn to exponents at different sizes.
    return format(Decimal(repr(value)).normalize(), "f" if 1e-6 <= abs(value) < 1e21 else "e")
