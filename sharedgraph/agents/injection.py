"""The parameters of a tool that the run fills in. A model neither sees them nor can set them."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import isroutine
from typing import Any, Generic

from pydantic_core import PydanticOmit, core_schema
from typing_extensions import TypeVar

from sharedgraph.engine import NodeContext, StreamWriter, current_context, get_stream_writer
from sharedgraph.errors import ConfigError, nearest
from sharedgraph.models.signature import Signature
from sharedgraph.program.config import RunnableConfig
from sharedgraph.state.view import fork
from sharedgraph.storage.store import BaseStore

ContextT = TypeVar("ContextT", default=Any)
StateT = TypeVar("StateT", default=Any)

_MISSING: Any = object()


class _Hidden:
    """Keeps a parameter out of the schemas that pydantic makes for others, such as LangChain's `@tool`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.any_schema()

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        raise PydanticOmit


class InjectedToolArg(_Hidden):
    """`Annotated[str, InjectedToolArg]` gets the value of its name in the context or `configurable`."""


class InjectedState(InjectedToolArg):
    """`Annotated[dict, InjectedState]` gets the state, and `InjectedState("key")` one key of it."""

    field: str | None = None

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(InjectedToolArg):
    """`Annotated[BaseStore, InjectedStore]` gets the graph's store."""


class InjectedToolCallId(InjectedToolArg):
    """`Annotated[str, InjectedToolCallId]` gets the id of the call, for a `ToolMessage` in a `Command`."""


@dataclass(frozen=True)
class ToolRuntime(_Hidden, Generic[ContextT, StateT]):
    """What a tool gets in a parameter of this type. `store` is None if the graph has none."""

    state: StateT
    context: ContextT
    store: BaseStore | Any  # `Any` stands for None, so that a tool whose graph has a store need not check.
    config: RunnableConfig
    tool_call_id: str
    stream_writer: StreamWriter


def runtime_for(call_id: str | None, given: Mapping[str, Any], context: NodeContext | None) -> ToolRuntime:
    """What the caller has `given`, and for the rest what the running graph has."""
    config: Any = context.config if context else {"configurable": {}}
    if own := given.get("config"):
        config = {**config, **own, "configurable": {**config["configurable"], **own.get("configurable", {})}}
    state = given.get("state", {})
    return ToolRuntime(
        context.fork(state) if context else fork(state),  # Calls must not see each other's edits.
        given.get("context", config.get("context")),
        given.get("store", config.get("store")),
        config,
        call_id or given.get("tool_call_id", ""),
        context.writer if context else get_stream_writer(),
    )


def injected(
    tool: str, signature: Signature, call_id: str | None, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The keywords for a tool's hidden parameters."""
    runtime = runtime_for(call_id, given, current_context())
    values = {}
    for name, (kind, marker) in signature.hidden.items():
        if name in given and name not in ("state", "context", "store", "config"):
            values[name] = given[name]
            continue
        value = _value(name, kind, marker, runtime)
        if value is not _MISSING:
            values[name] = value
        elif name not in signature.optional:
            raise ConfigError(f'Tool "{tool}" needs {_remedy(tool, name, kind, marker, runtime)}')
    return values


def _value(name: str, kind: str, marker: Any, runtime: ToolRuntime) -> Any:
    match kind:
        case "ToolRuntime":
            return runtime
        case "RunnableConfig":
            return runtime.config
        case "InjectedState":
            field = getattr(marker, "field", None)
            return runtime.state if field is None else _pick(runtime.state, field)
        case "InjectedStore":
            return _MISSING if runtime.store is None else runtime.store
        case "InjectedToolCallId":
            return runtime.tool_call_id or _MISSING
    value = _pick(runtime.context, name)
    return _pick(runtime.config["configurable"], name) if value is _MISSING else value


def _pick(source: Any, name: str) -> Any:
    if isinstance(source, Mapping):
        return source.get(name, _MISSING)
    # Every pydantic model has methods such as `schema` and `copy`, which are not its values.
    value = getattr(source, name, _MISSING)
    return _MISSING if isroutine(value) and isroutine(getattr(type(source), name, None)) else value


def _remedy(tool: str, name: str, kind: str, marker: Any, runtime: ToolRuntime) -> str:
    match kind:
        case "InjectedStore":
            return (
                f"a store. Pass store= to create_agent or compile, or call {tool}.invoke(args, store=store)."
            )
        case "InjectedState":
            keys = (
                runtime.state
                if isinstance(runtime.state, Mapping)
                else getattr(runtime.state, "__dict__", ())
            )
            return f'the state key "{marker.field}", which has no value. {nearest(marker.field, keys)}'
        case "InjectedToolCallId":
            return f"the id of its call. Pass the whole call, or use {tool}.invoke(args, tool_call_id=...)."
    return f'"{name}". Put it in the run\'s context or configurable, or call {tool}.invoke(args, {name}=...).'
