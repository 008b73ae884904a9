"""The instruments behind the `events` and `tools` stream modes, whose chunks are those of LangGraph.js.

Each graph, node, router, model call and tool call is a span. It has a start event, and an end event unless
it fails or pauses. What an event holds is a copy, so its reader cannot change the run.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import isawaitable
from typing import Any, TypedDict

import orjson

from sharedgraph.concurrency.stream import Stopped
from sharedgraph.control import START, UNSET
from sharedgraph.engine.context import CURRENT, require_context, without_secrets
from sharedgraph.engine.instruments import FunctionCall, Instrument, ModelCall, ToolCall, instruments_of
from sharedgraph.engine.listeners import Listener
from sharedgraph.engine.rounds import listed_arguments
from sharedgraph.engine.shared import hide_lazy_keys
from sharedgraph.engine.signals import HandedUp, Paused
from sharedgraph.engine.views import RunView, TaskView
from sharedgraph.errors import ConfigError
from sharedgraph.messages import AIMessage
from sharedgraph.state.isolation import copy_message, copy_value
from sharedgraph.state.reducers import new_id
from sharedgraph.state.view import fork


class StreamEvent(TypedDict):
    """One event of `stream_events`. Those of one graph, node, model call or tool call share a `run_id`."""

    event: str
    name: str
    run_id: str
    parent_ids: list[str]
    tags: list[str]
    metadata: dict[str, Any]
    data: Any


class _Span:
    """A piece of work that has events. Its `kind` is "chain", "chat_model" or "tool"."""

    __slots__ = ("input", "kind", "metadata", "name", "output", "parent_ids", "run_id", "tags")

    def __init__(
        self, kind: str, name: str, tags: Sequence[str], metadata: Mapping[str, Any], parent: "_Span | None"
    ) -> None:
        self.kind = kind
        self.name = name
        self.tags = tags
        self.metadata = metadata
        self.run_id = new_id()
        self.parent_ids: list[str] = [*parent.parent_ids, parent.run_id] if parent else []
        self.input: Any = None
        self.output: Any = UNSET


# The innermost span of each instrument. There are several if a node streams the events of a graph too.
_SPANS: ContextVar[Mapping["Events", _Span]] = ContextVar("sharedgraph_spans", default={})  # noqa: B039


class _Inside:
    """A block in which a span is its instrument's innermost."""

    __slots__ = ("_inner", "_outer")

    def __init__(self, events: "Events", span: _Span) -> None:
        self._outer = _SPANS.get()
        self._inner = {**self._outer, events: span}

    def __enter__(self) -> None:
        _SPANS.set(self._inner)

    def __exit__(self, *_: object) -> None:
        _SPANS.set(self._outer)


class Events(Instrument):
    """Sends the events of one call, and of all that it calls, to a listener of the `events` mode.

    `filters` are the `include_…` and `exclude_…` arguments of `stream_events`.
    """

    wants_tokens = True
    edits_messages = False

    def __init__(self, listener: Listener, filters: Mapping[str, Any] = {}) -> None:
        self._listener = listener
        self._filters = {name: names for name, names in filters.items() if names is not None}
        for name, names in self._filters.items():
            if not isinstance(names, (list, tuple, set, frozenset)):
                raise ConfigError(f"{name} must be a list of text, not {names!r}.")
        self._root: _Span | None = None
        self._nodes: dict[TaskView, _Span] = {}  # The latest attempt of each running task.
        self._models: dict[int, _Span] = {}  # By the identity of the call.

    @contextmanager
    def run(self, run: RunView) -> Iterator[None]:
        config = run.config
        # An unnamed graph goes by JS's name for it, which clients look for.
        name = config.get("run_name") or ("LangGraph" if run.program.name == "graph" else run.program.name)
        span = _Span("chain", name, config.get("tags", ()), run.metadata, self._innermost())
        if self._root is None:
            self._root = span
            span.run_id = str(config.get("run_id") or span.run_id)
        elif caller := CURRENT.get():
            span.metadata = {**caller.metadata, **span.metadata}
        self._start(span, _copy(run.input))
        with _Inside(self, span):
            yield
        if span is self._root:
            self._send(span, "on_chain_end", {"output": _copy(run.output())})
        else:
            self._end(span, _copy(run.output()))

    @contextmanager
    def task(self, task: TaskView) -> Iterator[None]:
        if task.node.name == START:
            self._start_node(task, dict(task.update()))
        try:
            yield
        finally:
            span = self._nodes.pop(task, None)
        if span and type(span.output) is not HandedUp:  # In JS a handoff ends its node as an error does.
            self._end(span, _output_of(task, span.output))

    @contextmanager
    def function(self, call: FunctionCall) -> Iterator[None]:
        task = call.task
        if call.is_router:
            node = self._nodes.get(task) or self._innermost()
            span = _Span("chain", "RunnableLambda", task.tags[1:], task.metadata, node)
            self._start(span, _copy(call.input))
            with _Inside(self, span):
                yield
            self._end(span, _copy(call.result))
        elif task.is_subtask and not task.is_called:
            yield  # It is a tool call, which has events of its own.
        else:
            input = listed_arguments(call.input) if task.is_called else _copy(call.input)
            span = self._start_node(task, input)
            with _Inside(self, span):
                yield
            span.output = call.result  # The node ends after its routers.

    @contextmanager
    def model(self, call: ModelCall) -> Iterator[None]:
        span = self._span_in_task(
            "chat_model", call.name or type(call.model).__name__, call.tags, call.metadata
        )
        self._models[id(call)] = span
        self._start(span, {"messages": [copy_value(call.messages)]})
        try:
            yield
        finally:
            del self._models[id(call)]
        self._end(span, copy_value(call.reply))

    def token(self, call: ModelCall, chunk: AIMessage) -> None:
        context = CURRENT.get()
        if context and context.is_abandoned:
            raise Stopped
        self._send(self._models[id(call)], "on_chat_model_stream", {"chunk": copy_message(chunk)})

    @contextmanager
    def tool(self, call: ToolCall) -> Iterator[None]:
        span = self._span_in_task("tool", call.name, (), {})
        self._start(span, copy_value(call.args))
        try:
            with _Inside(self, span):
                yield
        except (Exception, Paused) as error:
            text = "GraphInterrupt" if isinstance(error, Paused) else str(without_secrets(error))
            self._send(span, "on_tool_error", {"input": span.input, "error": text})
            raise
        self._end(span, _copy(call.result))

    def custom_event(self, name: str, data: Any) -> None:
        if span := self._innermost() or self._root:
            self._send(span, "on_custom_event", copy_value(data), name)

    def chunk(self, chunk: Any) -> None:
        """Send a chunk of the outermost graph's own stream."""
        assert self._root
        self._send(self._root, "on_chain_stream", {"chunk": chunk})

    def _innermost(self) -> _Span | None:
        return _SPANS.get().get(self)

    def _span_in_task(self, kind: str, name: str, tags: Sequence[str], metadata: Mapping[str, Any]) -> _Span:
        context = require_context(name)
        tags = list(dict.fromkeys([*context.call_config.get("tags", ()), *tags]))
        return _Span(kind, name, tags, context.metadata_with(metadata), self._innermost())

    def _start_node(self, task: TaskView, input: Any) -> _Span:
        span = _Span("chain", task.node.name, task.tags, task.metadata, self._innermost())
        self._nodes[task] = span
        self._start(span, input)
        return span

    def _start(self, span: _Span, input: Any) -> None:
        span.input = input
        self._send(span, f"on_{span.kind}_start", {"input": input})

    def _end(self, span: _Span, output: Any) -> None:
        self._send(span, f"on_{span.kind}_end", {"output": output, "input": span.input})

    def _send(self, span: _Span, event: str, data: Any, name: str = "") -> None:
        if self._filters and not self._passes(span, name):
            return
        payload: StreamEvent = {
            "event": event,
            "name": name or span.name,
            "run_id": span.run_id,
            "parent_ids": list(span.parent_ids),
            "tags": list(span.tags),
            "metadata": dict(span.metadata),
            "data": data,
        }
        self._listener.send("", "events", payload)

    def _passes(self, span: _Span, name: str) -> bool:
        """An event passes if any `include_…` names it, or there is none, and no `exclude_…` names it."""
        traits = {"names": [span.name, name], "types": [span.kind], "tags": span.tags}
        matches: dict[str, list[bool]] = {"include": [], "exclude": []}
        for argument, wanted in self._filters.items():
            verb, _, trait = argument.partition("_")
            matches[verb].append(any(each in wanted for each in traits[trait]))
        return (not matches["include"] or any(matches["include"])) and not any(matches["exclude"])


def _copy(value: Any) -> Any:
    return hide_lazy_keys(fork(value))


def _output_of(task: TaskView, returned: Any) -> Any:
    """A copy of a node's output, whose messages have the ids that they have been given in the state."""
    if task.node.name == START:
        return dict(task.update())
    if type(returned) is not dict and isawaitable(returned):
        returned = returned.result()  # type: ignore[attr-defined]  # The future of a task that it called.
    if type(returned) is not dict or task.is_subtask or task.run.program.is_entrypoint:
        return _copy(returned)
    taken = dict(task.update())  # Of several writes to a key, the last is the one that was returned.
    return {name: taken[name] if name in taken else copy_value(value) for name, value in returned.items()}


class EventListener(Listener):
    """The stream of `stream_events`: events, among which the chunks of its `modes` are `on_chain_stream`."""

    __slots__ = ("events",)

    def __init__(self, modes: Any, subgraphs: bool, filters: Mapping[str, Any]) -> None:
        super().__init__(modes, subgraphs)
        self.modes |= {"events"}
        self.expect_live_chunks()
        self.events = Events(self, filters)

    def send(self, ns: str, mode: str, payload: Any) -> None:
        if mode == "events":
            self.put(payload)
        else:
            self.events.chunk(self.shaped(ns, mode, payload))


class _ToolProgress(Instrument):
    """Sends the chunks of the `tools` mode."""

    edits_messages = False

    @contextmanager
    def tool(self, call: ToolCall) -> Iterator[None]:
        context = require_context(call.name)

        def emit(event: str, **fields: Any) -> None:
            context.emit("tools", {"event": event, "toolCallId": call.id, "name": call.name, **fields})

        emit("on_tool_start", input=orjson.dumps(call.args, str, orjson.OPT_NON_STR_KEYS).decode())
        try:
            yield
        except Exception as error:
            emit("on_tool_error", error=str(without_secrets(error)))
            raise
        emit("on_tool_end", output=copy_value(call.result))


_TOOL_PROGRESS = _ToolProgress()


def instruments_for(listener: Listener) -> list[Instrument]:
    """What makes the chunks of those of its modes that the engine does not make itself."""
    instruments: list[Instrument] = []
    if "events" in listener.modes:
        instruments.append(listener.events if isinstance(listener, EventListener) else Events(listener))
    if "tools" in listener.modes:
        instruments.append(_TOOL_PROGRESS)
    return instruments


def dispatch_custom_event(name: str, data: Any, *, config: Mapping[str, Any] | None = None) -> None:
    """Send an `on_custom_event` to `stream_events`. From another thread, pass the node's `config`."""
    if not isinstance(name, str):
        raise ConfigError(f"The name of a custom event is text, not {name!r}.")
    context = require_context("dispatch_custom_event", config)
    if context.is_abandoned:
        raise Stopped
    for instrument in instruments_of(context.call_config):
        instrument.custom_event(name, data)


async def adispatch_custom_event(name: str, data: Any, *, config: Mapping[str, Any] | None = None) -> None:
    """`dispatch_custom_event` for code that awaits it, as LangChain's does."""
    dispatch_custom_event(name, data, config=config)
