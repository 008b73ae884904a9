"""Writes any value as the JSON that clients of an Agent Server expect."""

import json
from base64 import b64encode
from collections import deque
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import orjson
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sharedgraph.control import UNSET
from sharedgraph.messages import BaseMessage, to_message
from sharedgraph.models.chunks import AIMessageChunk
from sharedgraph.project.redaction import redact

_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
_MESSAGE_DEFAULTS: dict[str, dict[str, Any]] = {
    "ai": {"tool_calls": (), "invalid_tool_calls": ()},
    "tool": {"status": "success"},
}


def to_json(value: Any) -> bytes:
    """One line of JSON. Messages are flat, and an object that is not data becomes the name of its class."""
    try:
        return orjson.dumps(value, plain, _OPTIONS)
    except orjson.JSONEncodeError:  # A huge integer, a lone surrogate, or a tuple as a key.
        return json.dumps(flatten(value), separators=(",", ":")).encode()


def flatten(value: Any) -> Any:
    """The value as the plain data that its JSON holds."""
    if isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        return {str(key): flatten(item) for key, item in value.items()}
    if isinstance(value, list):
        return [flatten(item) for item in value]
    if isinstance(value, orjson.Fragment):
        return json.loads(orjson.dumps(value))  # It may hold what orjson refuses, or would round.
    try:
        return orjson.loads(orjson.dumps(value, option=_OPTIONS))
    except orjson.JSONEncodeError:
        return flatten(plain(value))


def _show_message(message: BaseMessage) -> dict[str, Any]:
    shown = {
        "type": message.type,
        "id": None,
        "additional_kwargs": {},
        "response_metadata": {},
        **_MESSAGE_DEFAULTS.get(message.type, {}),
        **vars(message),
    }
    if isinstance(message, AIMessageChunk) and shown["tool_calls"] and not message.tool_call_chunks:
        # Clients add a reply's calls up from their pieces alone.
        shown["tool_call_chunks"] = [
            {**call, "type": "tool_call_chunk", "index": index, "args": to_json(call["args"]).decode()}
            for index, call in enumerate(message.tool_calls)
        ]
    return shown


def plain(value: Any) -> Any:
    """What stands for an object that orjson cannot write. It may hold more such objects."""
    if isinstance(value, BaseMessage):
        return _show_message(value)
    if is_dataclass(value) and not isinstance(value, type):
        pairs = [(field.name, getattr(value, field.name)) for field in fields(value)]
        return {name: item for name, item in pairs if item is not UNSET}
    if isinstance(value, (tuple, set, frozenset, deque)):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (bytes, bytearray)):
        return b64encode(value).decode()
    if isinstance(value, BaseException):
        return redact(f"{type(value).__name__}: {value}")
    if hasattr(value, "type") and hasattr(value, "additional_kwargs"):  # One of LangChain's messages.
        return to_message(value)
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, (Decimal, timedelta, PurePath)):
        return to_jsonable_python(value)
    if hasattr(value, "tolist"):  # An array, or one of its numbers.
        return value.tolist()
    if isinstance(value, float):
        return float(value)
    return f"<{type(value).__name__}>"  # Its `repr` could hold a secret.
