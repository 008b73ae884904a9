"""The graph that users call. Each method hands one body to a sync or an async host."""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from itertools import islice
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload
from warnings import warn

from sharedgraph.concurrency.host import BLOCKING, AsyncHost, Host, run_sync
from sharedgraph.concurrency.parallel import run_all
from sharedgraph.control import StateUpdate, to_seconds
from sharedgraph.engine import EventListener, Listener, Reader, RunHandle, StateSnapshot, StreamEvent
from sharedgraph.errors import ConfigError
from sharedgraph.graph.compiler import check_breakpoints
from sharedgraph.program.callables import Native
from sharedgraph.program.config import EventFilters, RunnableConfig, combine
from sharedgraph.program.model import Program
from sharedgraph.state.schema import Schema, is_schema, read_schema
from sharedgraph.storage.addresses import checkpoint_number, inner_ns
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import BaseStore

if TYPE_CHECKING:
    from typing import TypeAlias

    import typing_extensions
    from typing_extensions import Unpack

    from sharedgraph.control import Command
    from sharedgraph.engine import NodeContext
    from sharedgraph.graph.drawing import Drawing
    from sharedgraph.program.config import EventOptions, Options, StreamMode

    StateT = typing_extensions.TypeVar("StateT", default=Any)
    OutputT = typing_extensions.TypeVar("OutputT", default=Any)
    Config: TypeAlias = RunnableConfig | Mapping[str, Any]
    Input: TypeAlias = StateT | Mapping[str, Any] | Command[Any] | None
    Modes: TypeAlias = StreamMode | Sequence[StreamMode]
else:
    StateT, OutputT = TypeVar("StateT"), TypeVar("OutputT")

_LANGCHAIN_BRIDGE = "sharedgraph.models.langchain"


class CompiledStateGraph(Native, Generic[StateT, OutputT]):
    """A graph that is ready to run, from any number of threads and event loops at once."""

    if not TYPE_CHECKING:
        __class_getitem__ = classmethod(GenericAlias)

    def __init__(self, program: Program) -> None:
        self.program = program

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def checkpointer(self) -> BaseSaver | bool | None:
        return self.program.saver

    @property
    def store(self) -> BaseStore | Any:
        """The graph's store, or None if it has none."""
        return self.program.store

    @property
    def step_timeout(self) -> float | None:
        """The seconds after which a step raises `StepTimeoutError`. Set it after `compile`."""
        return self.program.step_timeout

    @step_timeout.setter
    def step_timeout(self, seconds: float | None) -> None:
        self.program = replace(self.program, step_timeout=to_seconds(seconds, "step_timeout"))

    def with_config(
        self, config: Config | None = None, **keys: Unpack[RunnableConfig]
    ) -> CompiledStateGraph[StateT, OutputT]:
        """The same graph, with these defaults for every call's config."""
        merged = combine(combine(self.program.config, config), keys)
        check_breakpoints(merged, self.program.nodes)
        return CompiledStateGraph(replace(self.program, config=merged))

    def with_storage(
        self, *, checkpointer: BaseSaver | None = None, store: BaseStore | None = None
    ) -> CompiledStateGraph[StateT, OutputT]:
        """The same graph, with this checkpointer or this store in the place of its own."""
        program = self.program
        if checkpointer is not None:
            program = replace(program, saver=checkpointer)
        if store is not None:
            config = {name: value for name, value in program.config.items() if name != "store"}
            program = replace(program, store=store, config=config)
        return CompiledStateGraph(program)

    def open_run(self, input: Any, config: Config | None = None, *, detached: bool = False) -> RunHandle:
        """A handle on one call, for code that executes runs itself, such as a worker or a server."""
        if "langchain_core" in sys.modules:
            _load_langchain_bridge()
        handle = RunHandle(self.program, input, config, detached=detached)
        if config and ("interrupt_before" in config or "interrupt_after" in config):
            check_breakpoints(handle.config, self.program.nodes)
        return handle

    def _open(
        self, input: Any, config: Config | None, options: Mapping[str, Any], streams: bool
    ) -> RunHandle:
        """A call has a listener if it `streams`, or if `invoke` was asked for chunks as JS allows."""
        handle = self.open_run(input, _with_options(config, options) if options else config)
        modes = handle.config.get("stream_mode", "updates" if streams and not handle.is_nested else "values")
        if streams or modes != "values":
            # As in JS, a stream shows private keys too.
            handle.listen(Listener(modes, handle.config.get("subgraphs", False)), private_keys=streams)
        return handle

    @overload
    def invoke(
        self, input: Input[StateT], config: Config | None = None, **options: Unpack[Options]
    ) -> OutputT: ...
    @overload
    def invoke(
        self,
        input: Input[StateT],
        config: Config | None = None,
        *,
        stream_mode: Modes,
        **options: Unpack[Options],
    ) -> Any: ...
    def invoke(self, input: Any, config: Config | None = None, **options: Any) -> Any:
        """Run until the graph ends or pauses, and return its state. A pause adds `"__interrupt__"`.

        `input` is an update, a `Command`, or None to go on where the thread stopped. With a
        `stream_mode` other than `"values"`, the result is the list of chunks.
        """
        return _result(self._open(input, config, options, streams=False))

    @overload
    async def ainvoke(
        self, input: Input[StateT], config: Config | None = None, **options: Unpack[Options]
    ) -> OutputT: ...
    @overload
    async def ainvoke(
        self,
        input: Input[StateT],
        config: Config | None = None,
        *,
        stream_mode: Modes,
        **options: Unpack[Options],
    ) -> Any: ...
    async def ainvoke(self, input: Any, config: Config | None = None, **options: Any) -> Any:
        """`invoke` on the running event loop. Sync nodes run on other threads."""
        return await _aresult(self._open(input, config, options, streams=False))

    def stream(
        self,
        input: Input[StateT],
        config: Config | None = None,
        *,
        stream_mode: Modes | None = None,
        subgraphs: bool | None = None,
        **options: Unpack[Options],
    ) -> Generator[Any, None, None]:
        """Run as `invoke` does, yielding chunks: by default `{node: update}` for each finished node.

        With a list of modes a chunk is `(mode, chunk)`, and `subgraphs=True` puts its namespace in front.
        Closing or dropping the stream stops the run.
        """
        asked = {**options, "stream_mode": stream_mode, "subgraphs": subgraphs}
        return _chunks(self._open(input, config, asked, streams=True))

    def astream(
        self,
        input: Input[StateT],
        config: Config | None = None,
        *,
        stream_mode: Modes | None = None,
        subgraphs: bool | None = None,
        **options: Unpack[Options],
    ) -> AsyncGenerator[Any, None]:
        """`stream` on the running event loop."""
        asked = {**options, "stream_mode": stream_mode, "subgraphs": subgraphs}
        return _achunks(self._open(input, config, asked, streams=True))

    def stream_events(
        self,
        input: Input[StateT],
        config: Config | None = None,
        *,
        version: Literal["v2"] = "v2",
        **options: Unpack[EventOptions],
    ) -> Generator[StreamEvent, None, None]:
        """Run as `stream` does, yielding an event as each graph, node, model and tool starts and ends.

        A model's tokens are `on_chat_model_stream`, and the chunks of `stream_mode` are `on_chain_stream`.
        """
        return _chunks(self._open_events(input, config, version, dict(options)))

    def astream_events(
        self,
        input: Input[StateT],
        config: Config | None = None,
        *,
        version: Literal["v2"] = "v2",
        **options: Unpack[EventOptions],
    ) -> AsyncGenerator[StreamEvent, None]:
        """`stream_events` on the running event loop."""
        return _achunks(self._open_events(input, config, version, dict(options)))

    def _open_events(
        self, input: Any, config: Config | None, version: str, options: dict[str, Any]
    ) -> RunHandle:
        if version != "v2":
            raise ConfigError(f'The only version of events is "v2", not {version!r}.')
        filters = {name: options.pop(name, None) for name in EventFilters.__optional_keys__}
        handle = self.open_run(input, _with_options(config, options))
        modes = handle.config.get("stream_mode", "updates")
        handle.listen(EventListener(modes, handle.config.get("subgraphs", False), filters), private_keys=True)
        return handle

    async def run_in(self, context: NodeContext, state: Any) -> Any:
        return await RunHandle(self.program, state, None, as_node=context).execute(context.host)

    def batch(
        self,
        inputs: Sequence[Input[StateT]],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[Options],
    ) -> list[OutputT]:
        """`invoke` on each input, side by side, with one config for all or one for each."""
        return run_sync(self._batch(BLOCKING, inputs, config, return_exceptions, options))

    async def abatch(
        self,
        inputs: Sequence[Input[StateT]],
        config: Config | Sequence[Config] | None = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[Options],
    ) -> list[OutputT]:
        """`batch` on the running event loop."""
        return await self._batch(AsyncHost(), inputs, config, return_exceptions, options)

    async def _batch(
        self, host: Host, inputs: Sequence[Any], config: Any, keep_errors: bool, options: Any
    ) -> list[Any]:
        configs = config if isinstance(config, (list, tuple)) else [config] * len(inputs)
        if len(configs) != len(inputs):
            raise ConfigError(f"batch got {len(inputs)} inputs but {len(configs)} configs.")
        # Made in order, so that inside a node each call finds its own checkpoints again after a pause.
        runs = [self._open(input, each, options, False) for input, each in zip(inputs, configs, strict=True)]
        calls = [partial(_aresult if host.is_async else _result, run) for run in runs]
        limit = combine(self.program.config, configs[0] if configs else None).get("max_concurrency")
        return await run_all(calls, host, limit, keep_errors)

    def get_state(
        self, config: Config, *, subgraphs: bool = False, context: Any = None
    ) -> StateSnapshot[OutputT]:
        """The thread now, or at the config's `checkpoint_id`. `subgraphs=True` adds the inner states."""
        return Reader(self.program, config, context).state(subgraphs)

    async def aget_state(
        self, config: Config, *, subgraphs: bool = False, context: Any = None
    ) -> StateSnapshot[OutputT]:
        """`get_state`, without blocking the event loop."""
        reader = Reader(self.program, config, context)
        return await AsyncHost().storage(reader.saver.blocking, reader.state, subgraphs)

    def get_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
        context: Any = None,
    ) -> Iterator[StateSnapshot[OutputT]]:
        """Checkpoints, newest first: those older than `before` whose metadata matches `filter`."""
        return Reader(self.program, config, context).history(filter, _position(before), limit)

    async def aget_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
        context: Any = None,
    ) -> AsyncIterator[StateSnapshot[OutputT]]:
        """`get_state_history`, without blocking the event loop."""
        reader, host = Reader(self.program, config, context), AsyncHost()
        history = reader.history(filter, _position(before), limit)
        while some := await host.storage(reader.saver.blocking, lambda: list(islice(history, 16))):
            for snapshot in some:
                yield snapshot

    def update_state(
        self, config: Config, values: Any, as_node: str | None = None, *, context: Any = None
    ) -> RunnableConfig:
        """Apply `values` as if `as_node` (by default the last to run) had returned them.

        What follows that node becomes due. The result addresses the new checkpoint.
        """
        return run_sync(self._update(BLOCKING, config, [[StateUpdate(values, as_node)]], context))

    async def aupdate_state(
        self, config: Config, values: Any, as_node: str | None = None, *, context: Any = None
    ) -> RunnableConfig:
        """`update_state` on the running event loop."""
        return await self._update(AsyncHost(), config, [[StateUpdate(values, as_node)]], context)

    def bulk_update_state(
        self, config: Config, supersteps: Sequence[Sequence[StateUpdate]], *, context: Any = None
    ) -> RunnableConfig:
        """Save one checkpoint for each list of updates, as if their nodes had run side by side."""
        return run_sync(self._update(BLOCKING, config, supersteps, context))

    async def abulk_update_state(
        self, config: Config, supersteps: Sequence[Sequence[StateUpdate]], *, context: Any = None
    ) -> RunnableConfig:
        """`bulk_update_state` on the running event loop."""
        return await self._update(AsyncHost(), config, supersteps, context)

    async def _update(
        self, host: Host, config: Config, supersteps: Sequence[Sequence[StateUpdate]], context: Any
    ) -> RunnableConfig:
        handle = RunHandle(
            self.program, None, combine(combine({}, config), {"context": context}), detached=True
        )
        return await handle.update_state(host, supersteps)

    def export_scope(self, **scope: Any) -> dict[str, Any]:
        """All that is kept for a scope, such as `user_id="1"`: its shared entries and its threads."""
        from sharedgraph.graph.scopes import export_scope

        return export_scope(self.program, scope)

    def forget_scope(self, **scope: Any) -> None:
        """Delete a scope's shared entries, threads and cached results."""
        from sharedgraph.graph.scopes import forget_scope

        forget_scope(self.program, scope)

    def get_graph(self, *, xray: bool | int = True) -> Drawing:
        """The graph's nodes and edges, to draw or as JSON. `xray` says if, or how deep, subgraphs open."""
        from sharedgraph.graph.drawing import Drawing

        return Drawing(self.program, xray)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return import_module("sharedgraph.view.notebook").show_graph(self.program)

    def get_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> Iterator[tuple[str, CompiledStateGraph[Any, Any]]]:
        """Each subgraph with its node's name. Those that `recurse` finds are named as `"outer|inner"`."""
        found = self._subgraphs(recurse)
        return found if namespace is None else islice((each for each in found if each[0] == namespace), 1)

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, CompiledStateGraph[Any, Any]]]:
        """`get_subgraphs`, for `async for`."""
        for each in self.get_subgraphs(namespace=namespace, recurse=recurse):
            yield each

    def _subgraphs(self, recurse: bool) -> Iterator[tuple[str, CompiledStateGraph[Any, Any]]]:
        for name, node in self.program.nodes.items():
            action = node.action and node.action.native
            for program in node.subgraphs:
                graph = action if isinstance(action, CompiledStateGraph) else CompiledStateGraph(program)
                yield name, graph
                for inner_name, inner in graph._subgraphs(recurse) if recurse else ():
                    yield inner_ns(name, inner_name), inner

    def get_input_jsonschema(self) -> dict[str, Any]:
        """The JSON Schema of the graph's input."""
        return self._described(self.program.input, "Input")

    def get_output_jsonschema(self) -> dict[str, Any]:
        """The JSON Schema of the graph's result."""
        return self._described(self.program.output, "Output")

    def get_state_jsonschema(self) -> dict[str, Any]:
        """The JSON Schema of the graph's state."""
        program = self.program
        return self._described(program.output if program.is_entrypoint else program.state, "State")

    def _described(self, schema: Schema, title: str) -> dict[str, Any]:
        described = _json_schema(schema, title)
        if not self.program.is_entrypoint:
            return described
        [value] = described["properties"].values()  # Its callers see the value of its one key.
        definitions = {"$defs": described["$defs"]} if "$defs" in described else {}
        return {**definitions, **value, "title": title}

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        """The JSON Schema of the `context_schema`, if there is one. It has no defaults: they may be keys."""
        source = self.program.context_schema
        return _json_schema(read_schema(source), "Context", defaults=False) if is_schema(source) else None


def _json_schema(schema: Schema, title: str, defaults: bool = True) -> dict[str, Any]:
    from sharedgraph.graph.json_schemas import json_schema

    return json_schema(schema, title, defaults)


@cache
def _load_langchain_bridge() -> None:
    """Nodes may call LangChain. This plug-in lets it take our messages, find the config and stream tokens."""
    try:
        import_module(_LANGCHAIN_BRIDGE)
    except Exception as error:  # The graph may not use LangChain at all.
        warn(
            f"sharedgraph cannot work with this version of LangChain: {error!r}", RuntimeWarning, stacklevel=1
        )


def _with_options(config: Config | None, options: Mapping[str, Any]) -> Config:
    """A dict's own keys need no check here, since the run checks them all."""
    return combine(config if type(config) is dict else combine({}, config), options)


def _result(handle: RunHandle) -> Any:
    return list(_chunks(handle)) if handle.listener else run_sync(handle.execute(BLOCKING))


async def _aresult(handle: RunHandle) -> Any:
    if handle.listener:
        return [chunk async for chunk in _achunks(handle)]
    return await handle.execute(AsyncHost())


def _chunks(handle: RunHandle) -> Generator[Any, None, None]:
    assert handle.listener
    return handle.listener.iterate(handle.execute_for_chunks)


def _achunks(handle: RunHandle) -> AsyncGenerator[Any, None]:
    assert handle.listener
    return handle.listener.aiterate(handle.execute_for_chunks)


def _position(config: Config | None) -> int | None:
    if config is None:
        return None
    return checkpoint_number(combine({}, config).get("configurable", {}).get("checkpoint_id"))
