"""A trace: a header, a line for each run, and an end mark. Format 2 adds the lines of `trace_values.py`.

The app's own values stay as JS serialised them until they are used.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from sharedgraph.errors import SharedGraphError
from sharedgraph.porting.trace_values import ValueReader, ValueWriter, dump
from sharedgraph.state.schema import describe_invalid

_TYPE = "sharedgraph-trace"
_FORMATS = (1, 2)


class TraceError(SharedGraphError, ValueError):
    """An app could not be recorded, or a trace cannot be replayed."""


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False)


class Sent(_Part):
    node: str
    arg: Any = None


class Commanded(_Part):
    update: Any = None
    goto: list[str | Sent]
    resume: Any = None
    graph: str | None = None


class Given(_Part):
    """A run's input or a tool's result."""

    value: Any = None
    command: Commanded | None = None


class Failure(_Part):
    name: Any
    message: str
    code: Any = None


class Asked(_Part):
    id: str | None = None
    value: Any = None


class Ending(_Part):
    """How something ended. It has no status if it never began, and is `stopped` if it was cut short."""

    status: Literal["done", "paused", "failed", "escaped", "stopped"] | None = None
    error: Failure | None = None
    interrupts: list[Asked] = Field(default_factory=list)


class Request(Ending):
    definition: Any = None  # For `scaffold`, which checks each kind of definition itself.
    messages: list[Any]
    tools: list[dict[str, Any]] | None = None  # None if the model does not show them.
    tool_choice: Any = None
    output_schema: dict[str, Any] | None = None
    model: Any = None
    settings: dict[str, Any] | None = None  # Such as the temperature. None if the model does not show them.
    streamed: bool | None = None  # Whether its tokens went to the graph's stream. None if nobody listened.
    chunked: bool = False  # Whether the node itself read the reply piece by piece.
    reply: Any = None


class StoredItem(_Part):
    namespace: tuple[str, ...]
    key: str
    value: Any
    score: float | None = None
    created_at: AwareDatetime | None = None
    updated_at: AwareDatetime | None = None


class StoreUse(_Part):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    op: Literal["get", "search", "put"]
    namespace: tuple[str, ...]
    key: str | None = None
    value: Any = None
    query: str | None = None
    filter: dict[str, Any] | None = None
    limit: int | None = 10
    offset: int = 0
    items: list[StoredItem] = Field(default_factory=list)
    complete: bool = False  # A search that found all there was.


class TaskUse(Ending):
    """A call of a `task` of the functional API. What it did is recorded as its caller's."""

    name: str
    args: list[Any]
    value: Any = None


class Scope(Ending, Given):
    """What a node or a tool did on the way to its result."""

    models: list[Request]
    tools: list["ToolUse"]
    graphs: list["Run"]
    store: list[StoreUse]
    tasks: list[TaskUse] | None = None  # None in a trace that is older than their recording.

    def with_tools(self) -> Iterator["Scope"]:
        yield self
        for tool in self.tools:
            yield from tool.with_tools()


class ToolUse(Scope):
    name: str
    definition: Any = None
    id: str | None = None
    args: Any = None
    takes: list[str] = Field(default_factory=list)  # The arguments in its schema, if that is a zod object.


class Task(Scope):
    node: str
    id: str
    ns: str = ""  # Where the checkpoints of its subgraph are.
    sent: bool
    update: list[tuple[str, Any]] = Field(default_factory=list)
    goto: list[str] = Field(default_factory=list)
    sends: list[Sent] = Field(default_factory=list)


class Shared(_Part):
    namespace: tuple[str, str, str, str]
    entries: dict[str, Any]


class Step(_Part):
    number: int
    checkpoint: str
    tasks: Annotated[list[Task], Field(min_length=1)]
    state: dict[str, Any] | None = None  # The keys that it wrote, as they then were. None if it never ended.
    shared: dict[str, Shared] = Field(default_factory=dict)


class Shape(_Part):
    version: str
    nodes: tuple[str, ...]
    keys: tuple[str, ...]
    outputs: list[str]
    edges: list[tuple[str, str]]

    @property
    def is_entrypoint(self) -> bool:
        return "__previous__" in self.keys


class Config(_Part):
    configurable: dict[str, Any] = Field(default_factory=dict)
    context: dict[str, Any] | None = None
    recursion_limit: int | None = None
    interrupt_before: list[str] | Literal["*"] | None = None
    interrupt_after: list[str] | Literal["*"] | None = None


class Run(Ending):
    graph: Shape
    definition: Any = None
    input: Given
    shared: dict[str, Shared] = Field(default_factory=dict)
    steps: list[Step] = Field(default_factory=list)
    checkpoint: str | None = None

    def scopes(self) -> Iterator[Scope]:
        """Each of its tasks and tool calls, and those of the graphs that they called."""
        for step in self.steps:
            for task in step.tasks:
                for scope in task.with_tools():
                    yield scope
                    for run in scope.graphs:
                        yield from run.scopes()


class Call(Run):
    """A run that the app itself began, or an `updateState`. Times are milliseconds since 1970."""

    type: Literal["run", "update"]
    config: Config
    thread: Literal["new", "saved"] | None = None  # None without a checkpointer.
    before: dict[str, Any] | None = None  # A saved thread's state, when the process first met it.
    as_node: str | None = None
    after: dict[str, Any] | None = None
    launched: float
    started: float
    ended: float
    zone: int  # Minutes east of UTC.

    @property
    def thread_id(self) -> str | None:
        thread_id = self.config.configurable.get("thread_id")
        return None if thread_id is None else str(thread_id)


def write_trace(path: str | os.PathLike[str], runs: Iterable[dict[str, Any]]) -> int:
    """Write runs as the recorder gives them, and return their number."""
    # A lone surrogate becomes its JSON escape.
    with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:

        def write(line: dict[str, Any]) -> None:
            file.write(dump(line) + "\n")

        write({"type": _TYPE, "format": _FORMATS[-1]})
        values = ValueWriter(write)
        count = 0
        for run in runs:
            write(values.shorten(run))
            count += 1
        write({"type": "end", "runs": count})
    return count


def read_trace(path: str | os.PathLike[str]) -> list[Call]:
    """The calls of a trace, in the order in which they began."""
    calls = []
    count = None
    lines = _lines(path)
    format = _format(path, _parse(next(lines, (0, ""))[1]))
    values = ValueReader()
    for number, line in lines:
        data = _parse(line, values.resolve if format > 1 else None)
        if not data or count is not None:
            raise TraceError(f"Line {number} of {path} is cut short or damaged. Record the app again.")
        if data.get("type") == "end":
            count = data.get("runs")
        elif data.keys() == {"type", "id", "value"} and type(data["id"]) is int:
            values.add(data)
        else:
            try:
                calls.append(Call.model_validate(data))
            except ValidationError as error:
                raise TraceError(
                    f"Line {number} of {path} is not a run: {describe_invalid(error)}."
                ) from None
    if count != len(calls):
        lacks = "its end mark" if count is None else f"the {count} runs that its end mark counts"
        raise TraceError(f"{path} is cut short: it lacks {lacks}. Record the app again.")
    return sorted(calls, key=lambda call: call.started)


def _lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, str]]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            yield from ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
    except UnicodeDecodeError as error:
        raise TraceError(f"{path} is not a whole trace in UTF-8: {error}. Record the app again.") from None


def _parse(line: str, resolve: Callable[[dict[str, Any]], Any] | None = None) -> dict[str, Any]:
    """A line's object, which is empty if the line is damaged or refers to a value that is missing."""
    try:
        data = json.loads(line, object_hook=resolve)
    except (ValueError, RecursionError, LookupError, TypeError):
        return {}
    return data if isinstance(data, dict) else {}


def _format(path: object, header: dict[str, Any]) -> int:
    if header.get("type") != _TYPE:
        raise TraceError(f"{path} is not a trace. Make one with `sharedgraph record`.")
    if header.get("format") not in _FORMATS:
        raise TraceError(
            f"{path} has trace format {header.get('format')!r}, but this sharedgraph reads formats up to "
            f"{_FORMATS[-1]}. Upgrade it, or record the app again."
        )
    return int(header["format"])
