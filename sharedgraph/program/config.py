"""Checks and combines configs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, Literal, TypeAlias, TypedDict

from sharedgraph.codec.fields import is_model
from sharedgraph.control import RunControl
from sharedgraph.errors import ConfigError, nearest
from sharedgraph.scope import id_text
from sharedgraph.storage.addresses import checkpoint_text
from sharedgraph.storage.store import BaseStore

StreamMode: TypeAlias = Literal[
    "values", "updates", "custom", "messages", "tasks", "checkpoints", "debug", "tools", "events"
]
Durability: TypeAlias = Literal["sync", "async", "exit"]


class Options(TypedDict, total=False):
    """What a run takes either as a keyword or in its config."""

    context: Any
    control: RunControl
    debug: bool
    durability: Durability
    interrupt_before: Sequence[str] | Literal["*"]
    interrupt_after: Sequence[str] | Literal["*"]


class EventFilters(TypedDict, total=False):
    """Which events `stream_events` yields. A type is "chain", "chat_model" or "tool"."""

    include_names: Sequence[str] | None
    include_types: Sequence[str] | None
    include_tags: Sequence[str] | None
    exclude_names: Sequence[str] | None
    exclude_types: Sequence[str] | None
    exclude_tags: Sequence[str] | None


class EventOptions(Options, EventFilters, total=False):
    """The keywords of `stream_events`."""

    stream_mode: StreamMode | Sequence[StreamMode]
    subgraphs: bool


class RunnableConfig(Options, total=False):
    """The config of a call, and the one that a node gets. `docs/graphs.md` describes each key."""

    configurable: dict[str, Any]
    recursion_limit: int
    max_concurrency: int
    busy_timeout: float
    stream_mode: StreamMode | Sequence[StreamMode]
    subgraphs: bool
    run_id: Any
    metadata: dict[str, Any]
    tags: list[str]
    run_name: str
    callbacks: Any
    instruments: Sequence[Any]
    store: BaseStore
    writer: Any


CALLER = (
    "__caller__"  # In a node's config, so that a graph called with it from another thread knows its parent.
)
POSITION = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")
NOT_INHERITED = (
    "run_id",
    "run_name",
    "stream_mode",
    "subgraphs",
    "interrupt_before",
    "interrupt_after",
    "writer",
    CALLER,
)

_KNOWN = RunnableConfig.__optional_keys__ | {CALLER}
_CAMEL_CASE = frozenset({"threadId", "checkpointId", "checkpointNs"})


def combine(base: Mapping[str, Any], config: Mapping[str, Any] | None) -> dict[str, Any]:
    """`base`, overridden by the keys of `config` that are not None, which are checked on the way."""
    merged = dict(base)
    if config is None:
        return merged
    if not isinstance(config, (dict, Mapping)):
        raise ConfigError(
            f'A config is a dict such as {{"configurable": {{...}}}}, not {type(config).__name__}.'
        )
    for name, value in config.items():
        if name not in _KNOWN:
            raise _unknown(name)
        if value is None:
            continue
        if name == "configurable" or name == "metadata":
            if not isinstance(value, (dict, Mapping)):
                raise ConfigError(f'The config\'s "{name}" must be a dict, not {type(value).__name__}.')
            if name == "configurable" and not _CAMEL_CASE.isdisjoint(value):
                raise _unknown(min(_CAMEL_CASE.intersection(value)))
            value = {**merged.get(name, {}), **value}
        elif name == "tags":
            if not (isinstance(value, (list, tuple)) and all(isinstance(tag, str) for tag in value)):
                raise ConfigError(f'"tags" must be a list of text, not {value!r}.')
            value = list(dict.fromkeys([*merged.get(name, ()), *value]))
        elif name == "instruments":
            value = tuple(dict.fromkeys([*merged.get(name, ()), *value]))
        elif name in ("recursion_limit", "max_concurrency") and not (type(value) is int and value > 0):
            raise ConfigError(f'"{name}" must be a whole number of at least 1, not {value!r}.')
        elif name == "busy_timeout" and not (isinstance(value, (int, float)) and value >= 0):
            raise ConfigError(f'"busy_timeout" must be zero or more seconds, not {value!r}.')
        elif name == "durability" and value not in ("sync", "async", "exit"):
            raise ConfigError(f'"durability" is "sync", "async" or "exit", not {value!r}.')
        elif name == "control" and not isinstance(value, RunControl):
            raise ConfigError(f'"control" must be a RunControl, not {type(value).__name__}.')
        merged[name] = value
    return merged


def _unknown(name: object) -> ConfigError:
    if name == "version":
        return ConfigError('Leave out "version": invoke and stream have one format, that of LangGraph.js.')
    snake = re.sub("(?<=[a-z])(?=[A-Z])", "_", str(name)).lower()
    if snake != name and (snake in _KNOWN or name in _CAMEL_CASE):
        return ConfigError(f'The config key "{name}" is spelled "{snake}" in Python.')
    return ConfigError(
        f'"{name}" is not a config key. {nearest(name, _KNOWN - {CALLER})} Your own keys, and thread_id, go '
        f'under "configurable": {{"configurable": {{"{snake}": ...}}}}.'
    )


def thread_id_of(configurable: Mapping[str, Any]) -> str:
    thread_id = id_text(configurable.get("thread_id"))
    if thread_id is None:
        raise ConfigError(
            f"A graph with a checkpointer needs a thread_id (text, an integer or a UUID), but got "
            f'{configurable.get("thread_id")!r}. Pass {{"configurable": {{"thread_id": "1"}}}} as the config.'
        )
    return thread_id


def make_context(schema: Any, context: Any) -> Any:
    """A context that was given as a dict becomes an instance of the graph's `context_schema`."""
    if not (isinstance(context, dict) and (is_dataclass(schema) or is_model(schema))):
        return context
    try:
        return schema(**context)
    except (TypeError, ValueError) as error:
        # Pydantic's own message would quote the values, and API keys travel here.
        why = [(e["loc"], e["msg"]) for e in error.errors()] if hasattr(error, "errors") else error
        raise ConfigError(f"The context does not fit {schema.__name__}: {why}") from None


def locate(
    address: Mapping[str, Any], ns: str, checkpoint: int, parents: Mapping[str, int]
) -> RunnableConfig:
    """The config of one checkpoint. `address` holds the thread id and the scope."""
    where = {**address, "checkpoint_ns": ns, "checkpoint_id": checkpoint_text(checkpoint)}
    if parents:
        where["checkpoint_map"] = {
            name: checkpoint_text(id) for name, id in {**parents, ns: checkpoint}.items()
        }
    return {"configurable": where}
