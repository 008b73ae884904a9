"""What one call of one graph was given, and what it inherits from the node that makes it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sharedgraph.errors import ConfigError
from sharedgraph.program.config import NOT_INHERITED, POSITION, combine, make_context
from sharedgraph.program.model import Program
from sharedgraph.scope import id_text, read_scope
from sharedgraph.storage.cache import MemoryCache
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import BaseStore

RECURSION_LIMIT = 25

_EMPTY: Mapping[str, Any] = {}


@dataclass(slots=True, eq=False)
class Call:
    """The settings of one run. They never change."""

    program: Program
    config: Mapping[str, Any]
    configurable: Mapping[str, Any]
    context: Any
    limit: int  # Of steps.
    saver: BaseSaver | None
    store: BaseStore | None
    cache: MemoryCache | None
    nested: bool  # It is a subgraph of its caller, on the same thread.
    is_node: bool  # It is itself the calling node, rather than called by that node's code.
    has_breakpoints: bool

    def scope(self, keys: Iterable[str]) -> dict[str, str]:
        """The values that the call gives to those of these scope keys that it names."""
        return read_scope(keys, self.configurable, self.context)

    def inherited(self, defaults: Mapping[str, Any] = _EMPTY) -> dict[str, Any]:
        """The part of the config that nodes and nested graphs get."""
        config = {name: value for name, value in self.config.items() if name not in NOT_INHERITED}
        configurable = {**defaults.get("configurable", _EMPTY), **self.configurable}
        for name in POSITION:
            configurable.pop(name, None)
        config["configurable"] = configurable
        if self.context is not None:
            config["context"] = self.context
        if self.store is not None:
            config["store"] = self.store
        return config


def make_call(
    program: Program, given: Mapping[str, Any] | None, outer: Call | None, is_node: bool = False
) -> Call:
    """Check a config. `outer` is the call whose node is calling this graph, if there is one."""
    nested = False
    if outer is None:
        config = combine(program.config, given)
    else:
        config = combine({**program.config, **outer.inherited(program.config)}, given)
        thread_id = id_text(config["configurable"].get("thread_id"))
        same_thread = thread_id == id_text(outer.configurable.get("thread_id"))
        nested = same_thread or not isinstance(program.saver, BaseSaver)
        if not nested:
            config["store"] = program.store or config.get("store")
    cache = program.cache
    if outer and nested:
        saver = None if program.saver is False else outer.saver
        cache = outer.cache or cache
    elif program.saver is True:
        raise ConfigError("checkpointer=True is for a subgraph. Give the outermost graph a saver.")
    else:
        saver = program.saver or None
    return Call(
        program,
        config,
        config.get("configurable", _EMPTY),
        make_context(program.context_schema, config.get("context")),
        config.get("recursion_limit", RECURSION_LIMIT),
        saver,
        config.get("store", program.store),
        cache,
        nested,
        is_node,
        "interrupt_before" in config or "interrupt_after" in config,
    )
