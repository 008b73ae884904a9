"""A compiled graph, and the rules that say which nodes are due. Nothing here does I/O.

JS keeps a versioned channel for every edge and scans them. Here a checkpoint holds only the frontier
(what is due, and which joins wait), so a step costs the same in a graph of any size.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

from sharedgraph.control import START, CachePolicy, RetryPolicy
from sharedgraph.engine.reach import reachable
from sharedgraph.errors import UnknownNodeError, nearest
from sharedgraph.program.callables import Action
from sharedgraph.state.merge import Validate
from sharedgraph.state.schema import Key, Schema
from sharedgraph.storage.deltas import Ref
from sharedgraph.storage.rows import Gates
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import BaseStore

if TYPE_CHECKING:
    from sharedgraph.storage.cache import MemoryCache

# A `Send`: the node, its argument, and that encoded if there is a saver.
Packet: TypeAlias = tuple[str, Any, Ref]


class Frontier(NamedTuple):
    """What is due after a step. The fields are those of `Checkpoint`."""

    nodes: tuple[str, ...] = ()
    sends: tuple[Packet, ...] = ()
    gates: Gates = MappingProxyType({})
    last: tuple[str, ...] = ()


class Gate(NamedTuple):
    """Holds `target` back until all `sources` have arrived and, if `deferred`, nothing else is due."""

    target: str
    sources: frozenset[str]
    deferred: bool


def gate_name(sources: Iterable[str], target: str) -> str:
    return f"{'+'.join(sources)}:{target}"


class Router(NamedTuple):
    action: Action
    paths: Mapping[Any, str] | None
    schema: Schema


@dataclass(eq=False, repr=False)
class Node:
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
    edges: tuple[str, ...] = ()
    joins: tuple[str, ...] = ()  # The gates at which it arrives.
    routers: tuple[Router, ...] = ()
    then: Frontier | None = None  # What follows when it runs alone, if its edges settle that.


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
    validate: Validate | None
    drops_unknown_keys: bool
    shared: list[Key]
    scope_keys: tuple[str, ...]  # Its own and its subgraphs'.
    thread_owner: tuple[str, ...] | None  # None stands for every scope key that a run meets.
    saver: BaseSaver | Literal[True, False] | None
    store: BaseStore | None
    cache: "MemoryCache | None"
    config: Mapping[str, Any]  # Defaults for every call, from `compile` and `with_config`.
    _called: list[tuple[str, ...]] = field(default_factory=list)  # The copies of `with_config` share it.

    @property
    def owner_keys(self) -> tuple[str, ...]:
        """The keys that it declares, any of which may own a thread."""
        return (*self.scope_keys, *self.thread_owner) if self.thread_owner else self.scope_keys

    @property
    def required_keys(self) -> tuple[str, ...]:
        """The owner keys that every run must name."""
        return self.scope_keys if self.thread_owner is None else self.thread_owner

    def code(self) -> list[Any]:
        """What its nodes and routers run."""
        actions = [node.action for node in self.nodes.values() if node.action]
        actions += [router.action for node in self.nodes.values() for router in node.routers]
        return [action.native or action.fn or action.afn for action in actions]

    @property
    def called_keys(self) -> tuple[str, ...]:
        """The further owner keys of the graphs that its nodes can be seen to call, as of its first run."""
        if not self._called:
            inner = [each for each in reachable(self.code()) if type(each) is Program]
            self._called.append(tuple(sorted({k for p in inner for k in p.owner_keys} - {*self.scope_keys})))
        return self._called[0]

    def node(self, name: object, named_by: str, but: str = "") -> Node:
        node = self.nodes.get(name) if isinstance(name, str) and name != but else None
        if node is None:
            known = nearest(name, self.nodes.keys() - {START})
            raise UnknownNodeError(f"{named_by} names {name!r}, which is not a node of this graph. {known}")
        return node


class Finished(Protocol):
    """Where one task leads."""

    @property
    def node(self) -> Node: ...
    @property
    def sent(self) -> bool: ...
    @property
    def goto(self) -> Sequence[str]: ...
    @property
    def sends(self) -> Sequence[Packet]: ...


def open_gates(program: Program, gates: Gates) -> dict[str, str]:
    """The target of each gate that lets its node run now."""
    return {
        name: gate.target
        for name, (arrived, released) in gates.items()
        if (gate := program.gates.get(name))
        and len(arrived) >= len(gate.sources)
        and (released or not gate.deferred)
    }


def due(program: Program, nodes: Sequence[str], gates: Gates) -> Sequence[str]:
    """The nodes of the next step, sends aside, in the order in which their writes apply."""
    return sorted({*nodes, *open_gates(program, gates).values()}) if gates else nodes


def restart(program: Program, frontier: Frontier) -> Frontier:
    """New input drops what was due. As in JS, joins that are still waiting keep their arrivals."""
    spent = open_gates(program, frontier.gates) if frontier.gates else ()
    gates = {
        name: gate for name, gate in frontier.gates.items() if name not in spent and name in program.gates
    }
    return Frontier((START,), (), gates, frontier.last)


def advance(program: Program, frontier: Frontier, tasks: Sequence[Finished], ran: bool = True) -> Frontier:
    """The frontier after `tasks`. They have not `ran` if `update_state` only writes in their name."""
    if len(tasks) == 1 and ran and not frontier.gates:
        task = tasks[0]
        if task.node.then and not (task.goto or task.sends or task.sent):
            return task.node.then
    pulled = tuple([task.node.name for task in tasks if not task.sent]) if ran else ()
    gates = dict(frontier.gates)
    if gates:
        targets = set(pulled)
        for name, target in open_gates(program, gates).items():
            if target in targets:
                del gates[name]
    was_open = open_gates(program, gates) if gates else {}
    goto: set[str] = set()
    sends: list[Packet] = []
    arrivals: dict[str, set[str]] = {}
    for task in tasks:
        node = task.node
        goto.update(node.edges, task.goto)
        sends += task.sends
        for name in node.joins:
            arrivals.setdefault(name, set()).add(node.name)
    for name, sources in arrivals.items():
        arrived, released = gates.get(name, ((), False))
        gates[name] = tuple(sorted(sources.union(arrived))), released
    nodes = _trigger(program, goto, gates)
    # JS does not count sends as work here, so a deferred node can run beside them.
    if gates and not nodes and open_gates(program, gates).keys() <= was_open.keys():
        for name, (arrived, _) in gates.items():
            gate = program.gates.get(name)
            if gate and gate.deferred and len(arrived) >= len(gate.sources):
                gates[name] = arrived, True
    return Frontier(nodes, tuple(sends), gates, pulled or frontier.last)


def divert(program: Program, frontier: Frontier, command: Finished, resumes: bool) -> Frontier:
    """Add the `goto` of a command that was given as input to what is due already.

    As in JS, its sends replace those that were due, unless it also `resumes` them.
    """
    gates = dict(frontier.gates)
    nodes = tuple(sorted({*frontier.nodes, *_trigger(program, command.goto, gates)}))
    kept = frontier.sends if resumes or not command.sends else ()
    return Frontier(nodes, (*kept, *command.sends), gates, frontier.last)


def _trigger(
    program: Program, names: Iterable[str], gates: dict[str, tuple[tuple[str, ...], bool]]
) -> tuple[str, ...]:
    """Return the nodes that are due at once, and put the deferred ones behind their gates."""
    nodes = []
    for name in sorted(names):
        if program.nodes[name].defer:
            gates[gate_name((), name)] = (), False
        else:
            nodes.append(name)
    return tuple(nodes)
