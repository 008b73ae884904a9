"""Checks what a builder collected, and works out everything that a run should not have to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from sharedgraph.control import END, START
from sharedgraph.engine import current_context
from sharedgraph.errors import InvalidGraphError, nearest
from sharedgraph.program.callables import Action
from sharedgraph.program.config import combine
from sharedgraph.program.identity import Identity
from sharedgraph.program.model import Gate, Node, Program, Router
from sharedgraph.state import schema
from sharedgraph.state.schema import Schema
from sharedgraph.state.validate import InputCheck, Validator
from sharedgraph.storage.addresses import gate_name
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import BaseStore

if TYPE_CHECKING:
    from sharedgraph.storage.cache import MemoryCache


class Branch(NamedTuple):
    source: str
    action: Action
    paths: Mapping[Any, str] | None
    schema: Schema | None


NodePlan = tuple[Action, Schema, Mapping[str, Any]]
"""A node's function, what it reads, and those other fields of `Node` that it was given."""


@dataclass(eq=False, repr=False)
class Blueprint:
    """A graph as it was described."""

    state: Schema
    input: Schema
    output: Schema
    context_schema: Any
    nodes: dict[str, NodePlan] = field(default_factory=dict)
    edges: list[tuple[str, str]] = field(default_factory=list)
    joins: list[tuple[tuple[str, ...], str]] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    checks_input: bool = False  # It was given an `input_schema`.
    defaults: dict[str, Any] = field(default_factory=dict)  # Fields of `Node`, for each that lacks its own.


def compile_program(
    plan: Blueprint,
    name: str,
    saver: BaseSaver | bool | None,
    store: BaseStore | None,
    cache: "MemoryCache | None",
    thread_owner: Sequence[str] | None,
    unknown_keys: str,
    config: Mapping[str, Any],
) -> Program:
    _check_options(saver, store, thread_owner, unknown_keys)
    added = _make_nodes(plan)
    handlers = [node.error_handler for node in added.values() if node.error_handler]
    _check_edges(plan, added, handlers)
    check_breakpoints(config, added)
    schemas = dict.fromkeys(
        [plan.state, plan.input, plan.output, *[node.schema for node in (*added.values(), *handlers)]]
    )
    keys = schema.combine([*schemas, *[branch.schema for branch in plan.branches if branch.schema]])
    nodes = {START: Node(START, None, plan.input), **added}
    gates = _wire(plan, nodes, plan.state if plan.state.cls else Schema(keys))
    shared = [key for key in keys.values() if key.shared]
    scope_keys = [name for key in shared if key.shared for name in key.shared.scope]
    for node in nodes.values():
        for inner in node.subgraphs:
            scope_keys += inner.declared_keys
    return Program(
        name=name,
        nodes=nodes,
        gates=gates,
        keys=keys,
        state=plan.state,
        input=plan.input,
        output=plan.output,
        context_schema=plan.context_schema,
        validate=Validator(plan.state) if schema.is_validated(plan.state.cls) else None,
        drops_unknown_keys=unknown_keys == "drop",
        shared=shared,
        scope_keys=tuple(dict.fromkeys(scope_keys)),
        thread_owner=None if thread_owner is None else tuple(thread_owner),
        saver=saver,
        store=store,
        cache=cache,
        config=combine({}, config),
        identity=Identity(name, nodes, shared, store, is_built_by_node=current_context() is not None),
        untracked=frozenset([name for name, key in keys.items() if key.untracked]),
        check_input=InputCheck(plan.input, plan.state) if plan.checks_input and plan.input.cls else None,
    )


def _make_nodes(plan: Blueprint) -> dict[str, Node]:
    """As in JS, an error handler has the default retries and timeout, and not those of its node."""
    defaults = plan.defaults
    nodes = {}
    for place, (name, (action, reads, options)) in enumerate(plan.nodes.items()):
        if defaults:
            options = {**defaults, **options}
        node = nodes[name] = Node(name, action, reads, place, **options)
        if node.error_handler:
            node.error_handler = replace(
                node.error_handler,
                retry=defaults.get("retry", ()),
                timeout=defaults.get("timeout"),
                handles=name,
            )
    return nodes


def _check_options(saver: object, store: object, thread_owner: object, unknown_keys: str) -> None:
    if not (saver is None or isinstance(saver, (BaseSaver, bool))):
        raise InvalidGraphError(
            f"checkpointer= takes a sharedgraph saver, such as MemorySaver(), not {saver!r}."
        )
    if not (store is None or isinstance(store, BaseStore)):
        raise InvalidGraphError(f"store= takes a sharedgraph store, such as MemoryStore(), not {store!r}.")
    if isinstance(thread_owner, str):
        raise InvalidGraphError(f'thread_owner= takes a tuple of keys: thread_owner=("{thread_owner}",).')
    if unknown_keys not in ("raise", "drop"):
        raise InvalidGraphError(f'unknown_keys= is "raise" or "drop", not {unknown_keys!r}.')


def check_breakpoints(config: Mapping[str, Any], nodes: Mapping[str, Node]) -> None:
    for option in ("interrupt_before", "interrupt_after"):
        names = config.get(option)
        if isinstance(names, str) and names != "*":
            raise InvalidGraphError(f'{option} takes a list of nodes, such as ["{names}"], or "*".')
        for name in names if names and names != "*" else ():
            if name not in nodes:
                raise InvalidGraphError(
                    f"{option} names {name!r}, which is not a node. {nearest(name, nodes)}"
                )


def _check_edges(plan: Blueprint, nodes: Mapping[str, Node], handlers: Sequence[Node]) -> None:
    sources = [source for source, _ in plan.edges] + [branch.source for branch in plan.branches]
    sources += [source for several, _ in plan.joins for source in several]
    targets = [target for _, target in (*plan.edges, *plan.joins)]
    targets += [target for branch in plan.branches for target in (branch.paths or {}).values()]
    targets += [target for node in (*nodes.values(), *handlers) for target in node.destinations]
    for names, allowed, role in ((sources, START, "starts"), (targets, END, "ends")):
        for name in names:
            if name not in nodes and name != allowed:
                raise InvalidGraphError(
                    f"An edge {role} at {name!r}, which is not a node. {nearest(name, nodes)}"
                )
    if START not in sources:
        raise InvalidGraphError('Nothing leaves START. Add an edge such as add_edge(START, "first_node").')
    if handlers or any(branch.paths is None for branch in plan.branches):
        return  # An error handler, or a router without paths, may lead anywhere.
    if unreached := nodes.keys() - set(targets):
        raise InvalidGraphError(
            f'Nothing leads to node "{min(unreached)}". Add an edge to it or, if a Command goes there, '
            "list it in add_node(..., destinations=[...]) of the node that returns the Command."
        )


def _wire(plan: Blueprint, nodes: dict[str, Node], everything: Schema) -> dict[str, Gate]:
    """Tell each node where it leads, and return the gates of joins and deferred nodes."""
    gates = {gate_name((), name): Gate(name, frozenset(), True) for name, node in nodes.items() if node.defer}
    targets: dict[str, list[str]] = {}
    for source, target in sorted(dict.fromkeys(plan.edges)):
        if target != END:
            targets.setdefault(source, []).append(nodes[target].name)
    for source, names in targets.items():
        nodes[source].edges = tuple(names)
    for sources, target in plan.joins:
        if target != END:
            name = gate_name(sources, nodes[target].name)
            gates[name] = Gate(nodes[target].name, frozenset(sources), nodes[target].defer)
            for source in sources:
                nodes[source].joins += (name,)
    for branch in plan.branches:
        # As in JS, a router sees private keys too, unless it asks for a class.
        sees = branch.schema if branch.schema and (branch.schema.cls or everything.cls) else everything
        nodes[branch.source].routers += (Router(branch.action, branch.paths, sees),)
    return gates
