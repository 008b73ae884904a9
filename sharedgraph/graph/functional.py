"""The functional API: a graph written as one function, whose tasks are saved as they finish."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial, update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, get_args, get_origin, overload

from sharedgraph.control import END, START, CachePolicy, RetryPolicy, TimeoutPolicy
from sharedgraph.engine import current_context, require_context, start_task
from sharedgraph.errors import ConfigError, InvalidGraphError
from sharedgraph.graph.builder import resolve_hint, retry_policies
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.graph.compiler import Blueprint, compile_program
from sharedgraph.program.callables import INJECTED, Action, is_async
from sharedgraph.program.entrypoints import INPUT, PREVIOUS, RESULT, Final, InputSchema
from sharedgraph.program.model import Node
from sharedgraph.state.schema import Key, Schema
from sharedgraph.storage.addresses import RESERVED_CHARACTERS

if TYPE_CHECKING:
    from typing_extensions import TypedDict, Unpack

    from sharedgraph.concurrency.futures import TaskFuture
    from sharedgraph.storage.cache import MemoryCache
    from sharedgraph.storage.saver import BaseSaver
    from sharedgraph.storage.store import BaseStore

    class TaskOptions(TypedDict, total=False):
        name: str | None
        retry_policy: Retry
        cache_policy: CachePolicy | None
        timeout: Timeout


P = ParamSpec("P")
T = TypeVar("T")

Retry = RetryPolicy | Sequence[RetryPolicy] | None
Timeout = float | timedelta | TimeoutPolicy | None
Arguments = tuple[list[Any], dict[str, Any]]

_INJECTED = (*INJECTED, "previous")


class entrypoint:
    """A decorator that turns a function of one input into a graph. The options are those of `compile`.

    @entrypoint(checkpointer=MemorySaver())
    def total(amount, *, previous):
        return (previous or 0) + amount

    `subgraphs` are the graphs that it calls, as for `add_node`.
    """

    final = Final

    def __init__(
        self,
        checkpointer: BaseSaver | bool | None = None,
        *,
        store: BaseStore | None = None,
        cache: MemoryCache | None = None,
        context_schema: Any = None,
        retry_policy: Retry = None,
        cache_policy: CachePolicy | None = None,
        timeout: Timeout = None,
        thread_owner: Sequence[str] | None = None,
        subgraphs: Sequence[CompiledStateGraph[Any, Any]] = (),
        name: str | None = None,
    ) -> None:
        if inspect.isfunction(checkpointer):
            raise InvalidGraphError("entrypoint needs its brackets: write @entrypoint().")
        self._name = name
        self._context_schema = context_schema
        self._options = {
            "retry": retry_policies(retry_policy),
            "cache": cache_policy,
            "timeout": TimeoutPolicy.coerce(timeout),
            "subgraphs": [each.program for each in subgraphs],
        }
        self._compile = partial(
            compile_program, saver=checkpointer, store=store, cache=cache, thread_owner=thread_owner
        )

    def __call__(self, function: Callable[..., Any]) -> CompiledStateGraph[Any, Any]:
        name = _checked_name(function, self._name, "An entrypoint")
        action = Action(function, f'Entrypoint "{name}"', _INJECTED)
        given = Key(INPUT, hint=_hint(action.hint, function))
        result_hint, saved_hint = _result_hints(function)
        result = Key(RESULT, hint=result_hint)
        state = Schema({INPUT: given, RESULT: result, PREVIOUS: Key(PREVIOUS, hint=saved_hint)})
        plan = Blueprint(state, Schema({INPUT: given}), Schema({RESULT: result}), self._context_schema)
        plan.nodes[name] = action, InputSchema(given), self._options
        plan.edges += [(START, name), (name, END)]
        program = self._compile(plan, name, unknown_keys="raise", config={})
        return CompiledStateGraph(replace(program, is_entrypoint=True))


class _Instance:
    """The `self` of a task that is a method. Unlike an argument, it is neither copied nor compared."""

    def __init__(self, instance: object) -> None:
        self.instance = instance


class TaskFunction(Generic[P, T]):
    """A function that `@task` has wrapped. Calling it starts a task, and `func` is the function itself."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        retry: Retry,
        cache: CachePolicy | None,
        timeout: Timeout,
    ) -> None:
        name = _checked_name(function, name, "A task")
        update_wrapper(self, function)
        self.func = function
        self._wanted = _injected_parameters(function)
        if cache and (key_func := cache.key_func):
            cache = replace(cache, key_func=lambda arguments: key_func(*arguments[0], **arguments[1]))
        action = Action(self._await if is_async(function) else self._call, name)
        self._node = Node(
            name,
            action,
            Schema({}),
            retry=retry_policies(retry),
            cache=cache,
            timeout=TimeoutPolicy.coerce(timeout),
        )
        self._node.label = f'task "{name}"'

    @property
    def name(self) -> str:
        return self._node.name

    @property
    def result_hint(self) -> Any:
        return _result_hints(self.func)[0]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]:
        context = current_context()
        if context is None:
            raise ConfigError(
                f'Task "{self._node.name}" can only be called inside an entrypoint, a node or another task. '
                "To run it by itself, call its .func."
            )
        return start_task(context, self._node, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """A task can be a method."""
        return self if instance is None else MethodType(self, _Instance(instance))

    def _call(self, arguments: Arguments) -> Any:
        args, kwargs = arguments
        if args and type(args[0]) is _Instance:
            args = [args[0].instance, *args[1:]]
        for name, place in self._wanted:
            if name not in kwargs and len(args) <= place:
                kwargs = {**kwargs, name: getattr(require_context(name), name)}
        return self.func(*args, **kwargs)

    async def _await(self, arguments: Arguments) -> Any:
        return await self._call(arguments)


class _TaskDecorator:
    def __init__(self, *options: Any) -> None:
        self._options = options

    @overload
    def __call__(self, function: Callable[P, Awaitable[T]]) -> TaskFunction[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T]) -> TaskFunction[P, T]: ...
    def __call__(self, function: Callable[..., Any]) -> Any:
        return TaskFunction(function, *self._options)


@overload
def task(**options: Unpack[TaskOptions]) -> _TaskDecorator: ...
@overload
def task(function: Callable[P, Awaitable[T]], /, **options: Unpack[TaskOptions]) -> TaskFunction[P, T]: ...
@overload
def task(function: Callable[P, T], /, **options: Unpack[TaskOptions]) -> TaskFunction[P, T]: ...
def task(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    retry_policy: Retry = None,
    cache_policy: CachePolicy | None = None,
    timeout: Timeout = None,
) -> Any:
    """A decorator for a piece of work whose result is saved, so that a resume or a retry does not repeat it.

    A call returns a future at once. Sync code takes its `result()`, and async code awaits it.
    """
    decorator = _TaskDecorator(name, retry_policy, cache_policy, timeout)
    return decorator if function is None else decorator(function)


def _checked_name(function: Any, name: str | None, what: str) -> str:
    if not callable(function):
        raise InvalidGraphError(f"{what} is made from a function, not from {function!r}.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidGraphError(f"{what} cannot be a generator. To stream, call get_stream_writer().")
    if name is None:
        named = function.func if isinstance(function, partial) else function
        name = getattr(named, "__name__", type(named).__name__)
    if not name or name in (START, END) or not RESERVED_CHARACTERS.isdisjoint(name):
        raise InvalidGraphError(
            f'{what} cannot be named {name!r}: a name is not empty, START or END, and has no "|" or ":".'
        )
    return name


def _injected_parameters(function: Callable[..., Any]) -> list[tuple[str, float]]:
    """Those that the run fills if a call leaves them out, each with its place among the positional ones."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A builtin that does not publish its signature.
        return []
    return [
        (each.name, float("inf") if each.kind is each.KEYWORD_ONLY else place)
        for place, each in enumerate(parameters)
        if each.name in _INJECTED
        and each.default is each.empty
        and each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]


def _hint(annotation: Any, function: Callable[..., Any]) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    return resolve_hint(annotation, function) or Any


def _result_hints(function: Callable[..., Any]) -> tuple[Any, ...]:
    """The types of an entrypoint's result, and of what it saves."""
    hint = _hint(getattr(function, "__annotations__", {}).get("return"), function)
    if get_origin(hint) is Final:
        return get_args(hint)
    return (Any, Any) if hint is Final else (hint, hint)
