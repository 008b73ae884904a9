"""`StateGraph`: collects nodes and edges."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, GenericAlias
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

from sharedgraph.control import END, START, CachePolicy, Command, RetryPolicy, TimeoutPolicy
from sharedgraph.errors import InvalidGraphError
from sharedgraph.graph.compiled import CompiledStateGraph, OutputT
from sharedgraph.graph.compiler import Blueprint, Branch, compile_program
from sharedgraph.program.callables import Action, Native
from sharedgraph.program.model import Node
from sharedgraph.state.annotation import Root
from sharedgraph.state.schema import Schema, is_schema, read_schema
from sharedgraph.storage.addresses import RESERVED_CHARACTERS

if TYPE_CHECKING:
    from datetime import timedelta
    from typing import Concatenate, TypeAlias

    import typing_extensions
    from typing_extensions import Self, TypedDict, Unpack

    from sharedgraph.storage.cache import MemoryCache
    from sharedgraph.storage.saver import BaseSaver
    from sharedgraph.storage.store import BaseStore

    T = TypeVar("T")
    DictT = TypeVar("DictT", bound=Mapping[str, Any])
    StateT = typing_extensions.TypeVar("StateT", default=Any)
    # The second form covers the first, but with it alone mypy refuses a lambda.
    NodeLike: TypeAlias = Callable[[T], Any] | Callable[Concatenate[T, ...], Any] | Native

    class NodeOptions(TypedDict, total=False):
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None
        cache_policy: CachePolicy | Literal[False] | None
        timeout: float | timedelta | TimeoutPolicy | None
        error_handler: Callable[..., Any] | None
        defer: bool
        destinations: Sequence[str] | Mapping[str, str] | None
        metadata: Mapping[str, Any] | None
        subgraphs: Sequence[CompiledStateGraph[Any, Any]]

    class CompileOptions(TypedDict, total=False):
        store: BaseStore | None
        cache: MemoryCache | None
        interrupt_before: Sequence[str] | Literal["*"] | None
        interrupt_after: Sequence[str] | Literal["*"] | None
        thread_owner: Sequence[str] | None
        unknown_keys: Literal["raise", "drop"]
        busy_timeout: float | None
        name: str
        debug: bool
else:
    StateT = TypeVar("StateT")


class StateGraph(Generic[StateT, OutputT]):
    """Builds a graph whose nodes read one state and return updates to it.

    graph = StateGraph(State).add_node("draft", draft).add_edge(START, "draft").compile()
    """

    if not TYPE_CHECKING:
        __class_getitem__ = classmethod(GenericAlias)  # Lets `StateGraph[State]` leave out the output type.

    @overload
    def __init__(
        self: StateGraph[DictT, DictT],
        state_schema: type[DictT],
        context_schema: Any = None,
        *,
        input_schema: Any = None,
    ) -> None: ...
    @overload
    def __init__(
        self: StateGraph[T, DictT],
        state_schema: type[T],
        context_schema: Any = None,
        *,
        input_schema: Any = None,
        output_schema: type[DictT],
    ) -> None: ...
    @overload
    def __init__(
        self: StateGraph[T, dict[str, Any]],
        state_schema: type[T],
        context_schema: Any = None,
        *,
        input_schema: Any = None,
        output_schema: Any = None,
    ) -> None: ...
    @overload
    def __init__(
        self: StateGraph[Any, dict[str, Any]],
        state_schema: Root,
        context_schema: Any = None,
        *,
        input_schema: Any = None,
        output_schema: Any = None,
    ) -> None: ...
    def __init__(
        self,
        state_schema: Any,
        context_schema: Any = None,
        *,
        input_schema: Any = None,
        output_schema: Any = None,
    ) -> None:
        state = read_schema(state_schema)
        given = state if input_schema is None else read_schema(input_schema)
        shown = state if output_schema is None else read_schema(output_schema)
        self._plan = Blueprint(state, given, shown, context_schema, checks_input=input_schema is not None)

    @overload
    def add_node(self, node: str, action: NodeLike[StateT], **options: Unpack[NodeOptions]) -> Self: ...
    @overload
    def add_node(
        self, node: str, action: NodeLike[T], *, input_schema: type[T] | Root, **options: Unpack[NodeOptions]
    ) -> Self: ...
    @overload
    def add_node(self, node: NodeLike[StateT], **options: Unpack[NodeOptions]) -> Self: ...
    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        input_schema: Any = None,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        cache_policy: CachePolicy | Literal[False] | None = None,
        timeout: float | timedelta | TimeoutPolicy | None = None,
        error_handler: Callable[..., Any] | None = None,
        defer: bool = False,
        destinations: Sequence[str] | Mapping[str, str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        subgraphs: Sequence[CompiledStateGraph[Any, Any]] = (),
    ) -> Self:
        """Add a function or a compiled graph, under the given name or its own.

        The node gets the keys of `input_schema`, which defaults to the schema that its first parameter
        is annotated with, or else the state's. `destinations` are where its `Command`s may go. A `defer`red
        node waits until nothing else is due. `subgraphs` are the graphs that it calls.
        `error_handler(state, error)` runs in the node's place once its retries are used up.
        """
        name = node
        if type(name) is not str:
            name, action = (node, action) if isinstance(node, str) else (_name_of(node), node)
            name = str.__str__(name)  # A member of a string enum would be saved as one.
        if not name or name in (START, END) or not RESERVED_CHARACTERS.isdisjoint(name):
            raise InvalidGraphError(
                f'{name!r} cannot name a node: a name is not empty, START or END, and has no "|" or ":".'
            )
        if name in self._plan.nodes:
            raise InvalidGraphError(f'There is already a node named "{name}".')
        if isinstance(action, StateGraph):
            raise InvalidGraphError(f'Node "{name}" is a StateGraph. Call its compile() first.')
        wrapped = Action(action, f'Node "{name}"')
        schema = read_schema(input_schema) if input_schema else _hinted_schema(wrapped) or self._plan.state
        options: dict[str, Any] = {}
        if retry_policy is not None:
            options["retry"] = retry_policies(retry_policy)
        if cache_policy is not None:
            options["cache"] = cache_policy or None
        if timeout is not None:
            options["timeout"] = TimeoutPolicy.coerce(timeout)
        if error_handler:
            options["error_handler"] = self._handler(f"__error_handler__{name}", error_handler, schema)
        if defer:
            options["defer"] = defer
        if destinations is None:
            destinations = _declared_destinations(action)
        if destinations:
            options["destinations"] = _labelled(destinations)
        if metadata is not None:
            options["metadata"] = metadata
        if wrapped.native and isinstance(wrapped.native, CompiledStateGraph):
            subgraphs = [action]
        if subgraphs:
            options["subgraphs"] = [graph.program for graph in subgraphs]
        self._plan.nodes[name] = wrapped, schema, options
        return self

    def set_node_defaults(
        self,
        *,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        cache_policy: CachePolicy | None = None,
        timeout: float | timedelta | TimeoutPolicy | None = None,
        error_handler: Callable[..., Any] | None = None,
    ) -> Self:
        """Set options for each node that lacks its own, whenever it is added. Subgraphs keep theirs."""
        given = {
            "retry": retry_policies(retry_policy),
            "cache": cache_policy,
            "timeout": TimeoutPolicy.coerce(timeout),
            "error_handler": self._handler("__default_error_handler__", error_handler, self._plan.state),
        }
        self._plan.defaults.update({name: value for name, value in given.items() if value})
        return self

    def _handler(self, name: str, function: Callable[..., Any] | None, schema: Schema) -> Node | None:
        if function is None:
            return None
        action = Action(function, f'The error handler "{name}"', handles_errors=True)
        destinations = _labelled(_declared_destinations(function))
        return Node(name, action, _hinted_schema(action) or schema, destinations=destinations)

    def add_sequence(self, nodes: Sequence[NodeLike[StateT] | tuple[str, NodeLike[StateT]]]) -> Self:
        """Add nodes, or `(name, node)` pairs, with an edge from each to the next."""
        if not nodes:
            raise InvalidGraphError("add_sequence needs at least one node.")
        previous = None
        for item in nodes:
            name, action = item if isinstance(item, tuple) else (_name_of(item), item)
            self.add_node(name, action)
            if previous:
                self.add_edge(previous, name)
            previous = name
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run `end_key` after `start_key`. Given a list, wait until all of those nodes have run."""
        if not isinstance(end_key, str):
            raise InvalidGraphError(f"An edge ends at the name of one node, not at {end_key!r}.")
        if isinstance(start_key, str):
            self._plan.edges.append((start_key, end_key))
        elif isinstance(start_key, (list, tuple)) and start_key:
            self._plan.joins.append((tuple(start_key), end_key))
        else:
            raise InvalidGraphError(
                f"An edge starts at a node's name or a list of names, not at {start_key!r}."
            )
        return self

    def add_conditional_edges(
        self, source: str, path: NodeLike[StateT], path_map: Mapping[Any, str] | Sequence[str] | None = None
    ) -> Self:
        """After `source`, go where `path(state)` says: a name, `END`, a `Send`, or a list of those.

        A dict as `path_map` translates what `path` returns, and a list limits it.
        """
        action = Action(path, f'The router of "{source}"')
        paths: dict[Hashable, str] | None = None
        if path_map is not None:
            paths = dict(path_map) if isinstance(path_map, Mapping) else {name: name for name in path_map}
        self._plan.branches.append(Branch(source, action, paths, _hinted_schema(action)))
        return self

    def set_entry_point(self, key: str) -> Self:
        """Add an edge from `START`."""
        return self.add_edge(START, key)

    def set_conditional_entry_point(
        self, path: NodeLike[StateT], path_map: Mapping[Any, str] | Sequence[str] | None = None
    ) -> Self:
        """Add conditional edges from `START`."""
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        """Add an edge to `END`."""
        return self.add_edge(key, END)

    # With a checkpointer a run may pause. Its result then has `"__interrupt__"`, and is no `OutputT`.
    @overload
    def compile(
        self, checkpointer: Literal[False] | None = None, **options: Unpack[CompileOptions]
    ) -> CompiledStateGraph[StateT, OutputT]: ...
    @overload
    def compile(
        self, checkpointer: BaseSaver | bool | None, **options: Unpack[CompileOptions]
    ) -> CompiledStateGraph[StateT, Any]: ...
    def compile(
        self,
        checkpointer: BaseSaver | bool | None = None,
        *,
        store: BaseStore | None = None,
        cache: MemoryCache | None = None,
        interrupt_before: Sequence[str] | Literal["*"] | None = None,
        interrupt_after: Sequence[str] | Literal["*"] | None = None,
        thread_owner: Sequence[str] | None = None,
        unknown_keys: Literal["raise", "drop"] = "raise",
        busy_timeout: float | None = None,
        name: str = "graph",
        debug: bool = False,
    ) -> CompiledStateGraph[StateT, Any]:
        """Check the graph and make it ready to run. Later changes to the builder do not affect it.

        A subgraph uses its parent's `checkpointer`; with `True` it also keeps its state between calls,
        and with `False` it saves nothing. `thread_owner` names the scope keys whose values own a thread.
        """
        config = {
            "interrupt_before": interrupt_before or None,
            "interrupt_after": interrupt_after or None,
            "busy_timeout": busy_timeout,
            "debug": debug or None,
        }
        program = compile_program(
            self._plan, name, checkpointer, store, cache, thread_owner, unknown_keys, config
        )
        return CompiledStateGraph(program)


def retry_policies(given: RetryPolicy | Sequence[RetryPolicy] | None) -> Sequence[RetryPolicy]:
    return (given,) if isinstance(given, RetryPolicy) else given or ()


def _labelled(destinations: Sequence[str] | Mapping[str, str]) -> dict[str, str | None]:
    return dict(destinations) if isinstance(destinations, dict) else dict.fromkeys(destinations)


def _name_of(action: Any) -> str:
    name = getattr(action, "name", None) or getattr(action, "__name__", None)
    if name is None and callable(action) and not isinstance(action, partial):
        name = type(action).__name__
    if not isinstance(name, str):
        raise InvalidGraphError(f'{action!r} has no name. Use add_node("name", action).')
    return name


def resolve_hint(hint: Any, action: Any) -> Any:
    """Evaluate a postponed annotation. One that cannot be, such as a local class, tells us nothing."""
    if not isinstance(hint, str):
        return hint
    module = sys.modules.get(getattr(getattr(action, "func", action), "__module__", ""))
    names = getattr(action, "__globals__", None) or getattr(module, "__dict__", {})
    if hint.isidentifier():
        return names.get(hint)
    with suppress(Exception):
        return get_type_hints(type("_", (), {"__annotations__": {"hint": hint}}), names)["hint"]
    return None


def _hinted_schema(action: Action) -> Schema | None:
    hint = action.hint and resolve_hint(action.hint, action.source)
    return read_schema(hint) if hint and is_schema(hint) else None


def _declared_destinations(action: Any) -> Sequence[str]:
    """The names in a return annotation such as `Command[Literal["a", "b"]]`."""
    if type(action) is not FunctionType:
        while isinstance(action, partial):
            action = action.func
        if callable(action) and not hasattr(action, "__code__"):
            action = action.__call__
    hint = getattr(action, "__annotations__", {}).get("return")
    if hint is None or type(hint) is type or (isinstance(hint, str) and "Command" not in hint):
        return ()
    hint = resolve_hint(hint, action)
    commands = [each for each in (hint, *get_args(hint)) if get_origin(each) is Command]
    return [name for each in commands for name in _literal_names(get_args(each)[0])]


def _literal_names(hint: Any) -> list[str]:
    """The text in a `Literal`, a union of those, or a `type` alias of either."""
    if isinstance(hint, str):
        return [hint]
    parts = [hint.__value__] if hasattr(hint, "__value__") else get_args(hint)
    return [name for part in parts for name in _literal_names(part)]
