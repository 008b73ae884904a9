"""A compiled graph: its nodes, where each leads, and its keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias

from sharedgraph.control import START, CachePolicy, RetryPolicy, TimeoutPolicy
from sharedgraph.errors import ConfigError, UnknownNodeError, nearest
from sharedgraph.program.callables import Action
from sharedgraph.program.entrypoints import as_result
from sharedgraph.program.identity import Identity
from sharedgraph.scope import USER_KEYS
from sharedgraph.state.merge import Upgrader
from sharedgraph.state.retyping import Retyper
from sharedgraph.state.schema import Key, Schema
from sharedgraph.state.validate import InputCheck, Validator
from sharedgraph.storage.addresses import lasting_ns, node_key, node_of, ns_path
from sharedgraph.storage.cache import MemoryCache
from sharedgraph.storage.deltas import Ref
from sharedgraph.storage.rows import Gates
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import BaseStore

Packet: TypeAlias = tuple[str, Any, Ref]
"""A `Send` that is due: the node, its argument, and that encoded if there is a saver.

If it has a timeout, the argument is wrapped in a `Send` with that timeout.
"""


@dataclass(slots=True, eq=False, repr=False)
class Frontier:
    """What is due after a step. The fields are those of `Checkpoint`, and never change."""

    nodes: tuple[str, ...]
    sends: tuple[Packet, ...]
    gates: Gates
    last: tuple[str, ...]


NOTHING_DUE = Frontier((), (), MappingProxyType({}), ())


class Gate(NamedTuple):
    """A join, or the wait of a deferred node.

    It holds `target` back until all `sources` have arrived and, if `deferred`, nothing else is due.
    """

    target: str
    sources: frozenset[str]
    deferred: bool


class Router(NamedTuple):
    """A conditional edge. `paths` translates what the action returns."""

    action: Action
    paths: Mapping[Any, str] | None
    schema: Schema


@dataclass(eq=False, repr=False)
class Node:
    """A node, with the options of `add_node`. The compiler fills in the fields from `edges` on."""

    name: str
    action: Action | None  # START has none.
    schema: Schema
    place: int = 0  # In the order declared.
    retry: Sequence[RetryPolicy] = ()
    cache: CachePolicy | None = None
    defer: bool = False
    destinations: Mapping[str, str | None] = field(default_factory=dict)  # With their labels in a diagram.
    metadata: Mapping[str, Any] | None = None
    subgraphs: Sequence["Program"] = ()
    timeout: TimeoutPolicy | None = None
    error_handler: "Node | None" = None
    handles: str = ""  # Set on an error handler, which is not among the graph's nodes: whose errors.
    edges: tuple[str, ...] = ()
    joins: tuple[str, ...] = ()  # The gates at which it arrives.
    routers: tuple[Router, ...] = ()

    @cached_property
    def then(self) -> dict[str | None, Frontier]:
        """What has followed it when it ran alone and no gate was waiting, by the node that it chose."""
        return {}

    @cached_property
    def key(self) -> str:
        """That of its task, when it is due by an edge."""
        return node_key(self.name)

    @cached_property
    def label(self) -> str:
        """What an error calls it."""
        if self.handles:
            return f'the error handler of node "{self.handles}"'
        return "the input" if self.name == START else f'node "{self.name}"'


@dataclass(eq=False, repr=False)
class Program:
    """All that `compile` works out."""

    name: str
    nodes: dict[str, Node]
    gates: dict[str, Gate]
    keys: dict[str, Key]
    state: Schema
    input: Schema
    output: Schema
    context_schema: Any
    validate: Validator | None
    drops_unknown_keys: bool
    shared: list[Key]
    scope_keys: tuple[str, ...]  # Its own and its subgraphs'.
    thread_owner: tuple[str, ...] | None  # None stands for its scope keys, and the user.
    saver: BaseSaver | Literal[True, False] | None
    store: BaseStore | None
    cache: MemoryCache | None
    config: Mapping[str, Any]  # Defaults for every call, from `compile` and `with_config`.
    identity: Identity
    is_entrypoint: bool = False
    check_input: InputCheck | None = None
    untracked: frozenset[str] = frozenset()
    step_timeout: float | None = None

    @property
    def declared_keys(self) -> tuple[str, ...]:
        """The keys that it names, as the scope of a shared value or as a thread's owner."""
        return (*self.scope_keys, *(self.thread_owner or ()))

    @property
    def owner_keys(self) -> tuple[str, ...]:
        """The keys under which it may keep anything."""
        if self.thread_owner is None:
            return tuple(dict.fromkeys((*self.scope_keys, *USER_KEYS)))
        return self.declared_keys

    @property
    def required_keys(self) -> tuple[str, ...]:
        """The owner keys that every run must name."""
        return self.scope_keys if self.thread_owner is None else self.thread_owner

    @cached_property
    def upgrader(self) -> Upgrader | None:
        """What brings saved values to the types that their keys have now, if the state is a class."""
        if self.validate or self.state.cls is None:
            return self.validate
        return Retyper(self.state)

    @cached_property
    def computed_keys(self) -> frozenset[str]:
        """Those that take what a reducer or a validator returns, which may hold the program's own objects."""
        validate = self.validate
        return frozenset(
            name
            for name, key in self.keys.items()
            if key.has_unknown_reducer or (validate and validate.runs_users_code(name))
        )

    def tracked(self, values: Any) -> Any:
        """An input or the argument of a `Send`, without the keys that must never be saved."""
        if not (self.untracked and isinstance(values, dict)):
            return values
        return {name: value for name, value in values.items() if name not in self.untracked}

    def node(self, name: object, named_by: str, but: str = "") -> Node:
        node = self.nodes.get(name) if isinstance(name, str) and name != but else None
        if node is None:
            known = nearest(name, self.nodes.keys() - {START})
            raise UnknownNodeError(f"{named_by} names {name!r}, which is not a node of this graph. {known}")
        return node

    def shown(self, values: dict[str, Any]) -> Any:
        """Its state, result or update as a caller sees it: a dict of keys, or an entrypoint's one value."""
        return as_result(values) if self.is_entrypoint else values

    def require_saver(self) -> BaseSaver:
        if not isinstance(self.saver, BaseSaver):
            raise ConfigError(
                "This graph keeps no threads. Pass checkpointer= to compile, such as MemorySaver()."
            )
        return self.saver

    def subgraph_at(self, ns: str) -> "Program | None":
        """The graph that runs in a namespace, if this one knows it."""
        program = self
        siblings: Sequence[Program] = ()
        for part in ns_path(ns):
            if part.isdecimal() and part not in program.nodes and siblings:
                program = siblings[min(int(part), len(siblings) - 1)]
                continue
            node = program.nodes.get(node_of(part))
            if node is None or not node.subgraphs:
                return None
            siblings = node.subgraphs
            program = siblings[0]
        return program

    def saved_ns(self, ns: str) -> str:
        """Where this graph saves its checkpoints when it is called in `ns`."""
        return lasting_ns(ns) if self.saver is True else ns
