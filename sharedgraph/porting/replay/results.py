"""What a replay found, for people and for programs."""

import json
import os
import sysconfig
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sharedgraph.messages import BaseMessage
from sharedgraph.porting.replay.matching import MISSING
from sharedgraph.porting.stringify import as_js
from sharedgraph.porting.wording import count_of

_BEFORE, _AFTER = 60, 240
_LIBRARIES = (
    f"{Path(__file__).parents[2]}{os.sep}",
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
)


@dataclass(frozen=True)
class Difference:
    """`run` counts from 1, `step` is JS's number, and a `node` in a subgraph is named as `outer/inner`."""

    run: int
    thread_id: str | None
    step: int | None
    node: str | None
    path: str
    js: Any
    python: Any
    parting: tuple[int, int] = field(default=(0, 0), repr=False, compare=False)

    def __str__(self) -> str:
        place = [
            f"run {self.run}" + ("" if self.thread_id is None else f" (thread {_show(self.thread_id)})"),
            *([] if self.step is None else [f"step {self.step}"]),
            *([] if self.node is None else [f"node {_show(self.node)}"]),
        ]
        return (
            f"The port differs in {', '.join(place)}, at {json.dumps(self.path, ensure_ascii=False)[1:-1]}:\n"
            f"  JS:     {_show(self.js, self.parting[0])}\n"
            f"  Python: {_show(self.python, self.parting[1])}{_origin(self.python)}"
        )


@dataclass
class ReplayResult:
    """The first `difference`, if there is one, and how much was compared. It is true if there is none.

    `unvisited` lists the JS nodes that no run reached, and `skipped` counts the runs of other graphs.
    """

    difference: Difference | None = None
    runs: int = 0
    nodes: int = 0
    model_calls: int = 0
    skipped: int = 0
    unvisited: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.difference is None

    def __str__(self) -> str:
        if self.difference:
            return str(self.difference)
        counts = (self.runs, "run"), (self.nodes, "node call"), (self.model_calls, "model call")
        lines = [f"The port matches JS in {', '.join(count_of(*each) for each in counts)}."]
        if self.unvisited:
            lines.append(f"No run reached {', '.join(map(_show, self.unvisited))}.")
        if self.skipped:
            lines.append(f"Skipped {count_of(self.skipped, 'run')} of other graphs.")
        return "\n".join(lines)

    def to_json(self) -> str:
        """The same as JSON. A side that has no value at the path is left out of the difference."""
        found = self.difference and {
            name: value
            for name, value in vars(self.difference).items()
            if name != "parting" and value is not MISSING
        }
        return json.dumps({"ok": bool(self), **vars(self), "difference": _data(found)}, indent=2)


def _origin(value: Any) -> str:
    """Where in the port's own code an error was raised."""
    frames = traceback.extract_tb(value.__traceback__) if isinstance(value, BaseException) else []
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    return f"\n          at {own[-1].filename}:{own[-1].lineno}, in {own[-1].name}" if own else ""


def _data(value: Any, room: int = 50) -> Any:
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    value = value.model_dump() if isinstance(value, BaseMessage) else as_js(value)
    if isinstance(value, dict) and room:
        return {key: _data(item, room - 1) for key, item in value.items()}
    if isinstance(value, list) and room:
        return [_data(item, room - 1) for item in value]
    return value if value is None or isinstance(value, (str, int, float)) else repr(value)


def _show(value: Any, parting: int = 0) -> str:
    """One line. Of a long text it has the part where the two sides differ."""
    if value is MISSING:
        return "nothing"
    if isinstance(value, str):
        start, end = max(0, parting - _BEFORE), parting + _AFTER
        text = (
            "..." * (start > 0)
            + json.dumps(value[start:end], ensure_ascii=False)
            + "..." * (end < len(value))
        )
    else:
        text = json.dumps(_data(value), ensure_ascii=False)
        text = text[: 2 * _AFTER] + "..." * (len(text) > 2 * _AFTER)
    return text.encode(errors="backslashreplace").decode()
