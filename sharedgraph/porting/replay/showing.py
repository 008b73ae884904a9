"""Shows the values of a replay's report, as JSON data or on one line."""

import json
import os
import sysconfig
import traceback
from pathlib import Path
from typing import Any

from sharedgraph.messages import BaseMessage
from sharedgraph.porting.replay.matching import MISSING
from sharedgraph.porting.stringify import as_js

_BEFORE = 60  # Characters around the place where two texts part.
_AFTER = 240
_LIBRARIES = (
    f"{Path(__file__).parents[2]}{os.sep}",
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
)


def as_data(value: Any, room: int = 50) -> Any:
    """A value as JSON holds it. A key whose value is `MISSING` is left out."""
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    value = value.model_dump() if isinstance(value, BaseMessage) else as_js(value)
    if isinstance(value, dict) and room:
        return {key: as_data(item, room - 1) for key, item in value.items() if item is not MISSING}
    if isinstance(value, list) and room:
        return [as_data(item, room - 1) for item in value]
    if value is None or isinstance(value, (str, int, float)):
        return value
    return repr(value)


def show(value: Any, parting: int = 0) -> str:
    """One line. Of a long text it has the part where the two sides differ."""
    if value is MISSING:
        return "nothing"
    if isinstance(value, str):
        start = max(0, parting - _BEFORE)
        end = parting + _AFTER
        text = json.dumps(value[start:end], ensure_ascii=False)
        if start > 0:
            text = "..." + text
        if end < len(value):
            text += "..."
    else:
        text = json.dumps(as_data(value), ensure_ascii=False)
        if len(text) > 2 * _AFTER:
            text = text[: 2 * _AFTER] + "..."
    return text.encode(errors="backslashreplace").decode()


def origin(value: Any) -> str | None:
    """Where in the port's own code an error was raised."""
    if not isinstance(value, BaseException):
        return None
    for frame in reversed(traceback.extract_tb(value.__traceback__)):
        if not frame.filename.startswith(_LIBRARIES):
            return f"{frame.filename}:{frame.lineno}, in {frame.name}"
    return None
