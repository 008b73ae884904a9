"""Writes a module for each graph: its nodes and routers as stubs, and all its wiring."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from sharedgraph.porting.scaffold.agents import Renames, write_agent
from sharedgraph.porting.scaffold.definitions import Code, Graph, Node, Router, Tool
from sharedgraph.porting.scaffold.evidence import Evidence
from sharedgraph.porting.scaffold.guesses import definition_of
from sharedgraph.porting.scaffold.module import GraphModule, node_name, with_limit
from sharedgraph.porting.scaffold.package import Package
from sharedgraph.porting.scaffold.samples import route_samples
from sharedgraph.porting.scaffold.state import States
from sharedgraph.porting.scaffold.stubs import Stubs
from sharedgraph.porting.scaffold.syntax import (
    Expression,
    assignment,
    call,
    comment,
    dict_of,
    guess,
    identifier,
    lay_out,
    list_of,
    literal,
    optional,
    string,
    todo,
)

# Each option of JS's retry policy, with its keyword and what to divide it by.
_RETRY = {
    "maxAttempts": ("max_attempts", None),
    "initialInterval": ("initial_interval", 1000),
    "backoffFactor": ("backoff_factor", None),
    "maxInterval": ("max_interval", 1000),
    "jitter": ("jitter", None),
}


class Written(NamedTuple):
    """Where a graph is in the port. Other modules import it under `name`."""

    module: str
    name: str
    renames: Renames


class Graphs:
    """Writes each graph of an app once, however many others use it."""

    def __init__(self, package: Package, evidence: Evidence) -> None:
        self._package = package
        self._evidence = evidence
        self._stubs = Stubs(package, evidence, self._called)
        self._states = States(self._stubs)
        self._written: dict[str, Written] = {}
        self._signatures: set[Hashable] = set()
        self._unfinished: list[Renames] = []  # Those of the graphs being written, outermost first.

    def write(self, graph: Graph, wanted: str) -> Written:
        key = repr(graph.model_copy(update={"server": None}))
        if key not in self._written:
            self._written[key] = self._write(graph, wanted)
        written = self._written[key]
        # One declaration of renames serves a graph and all that run within it.
        for outer in self._unfinished:
            for kind, names in written.renames.items():
                outer.setdefault(kind, {}).update(names)
        return written

    def _write(self, graph: Graph, wanted: str) -> Written:
        self._signatures.add(graph.signature())
        self._stubs.know(_tools_in(graph))
        module = self._package.new_module(identifier(wanted, "graph"), "A graph, with its nodes and routers.")
        target = GraphModule(graph, module, self._stubs, self._states)
        renames: Renames = {}
        self._unfinished.append(renames)
        lines, compiled = write_agent(target, graph.agent, renames) if graph.agent else self._wire(target)
        notes = [line for text in graph.guesses for line in guess(text)]
        if "Memory" in lay_out(compiled):
            lines += comment("A server puts its own checkpointer and store in place of these.")
        module.add(*notes, *lines, assignment("graph", compiled), *with_limit(graph))
        self._write_called(target)
        self._unfinished.pop()
        return Written(module.name, self._package.graph_name(module), renames)

    def _called(self, graph: Graph, js_name: str) -> str:
        return f"{self.write(graph, js_name).module}.graph"

    def _write_called(self, target: GraphModule) -> None:
        """The graphs that ran within a node, although its definition does not lead to them."""
        for node, subgraphs in list(target.seen.subgraphs.items()):
            for seen in subgraphs:
                subgraph = definition_of(seen, self._evidence)
                if subgraph.signature() not in self._signatures:
                    self.write(subgraph, f"{node}_subgraph")

    def _wire(self, target: GraphModule) -> tuple[list[str], Expression]:
        graph = target.graph
        state = target.schema("state", graph.state)
        start = call(
            "StateGraph",
            state,
            context_schema=target.context_schema(),
            input_schema=None if graph.inputs == graph.state else target.schema("input", graph.inputs),
            output_schema=None if graph.outputs == graph.state else target.schema("output", graph.outputs),
        )
        lines = [assignment("builder", start)]
        for node in graph.nodes:
            lines += self._add_node(target, node, state)
        lines += [lay_out(call("builder.add_edge", *map(node_name, edge))) for edge in graph.edges]
        for sources, end in graph.joins:
            lines.append(lay_out(call("builder.add_edge", list_of(map(node_name, sources)), node_name(end))))
        functions: dict[str, str] = {}
        for router in graph.routers:
            identity = router.code.identity() if router.code.source else repr(router)
            if identity not in functions:
                functions[identity] = _router_function(target, router, state)
            arguments = [node_name(router.source), functions[identity], *_path_map(router)]
            lines.append(lay_out(call("builder.add_conditional_edges", *arguments)))
        return lines, call("builder.compile", **target.compile_options({}), name=optional(graph.name))

    def _add_node(self, target: GraphModule, node: Node, state: str) -> list[str]:
        inputs = None if node.inputs is None else target.schema(f"{node.name}_input", node.inputs)
        action: Expression
        if node.graph:
            action = self.write(node.graph, node.name).name
        elif node.tools is not None:
            action = target.tool_node(node)
        else:
            action = target.node_function(node, inputs or state)
        added = call(
            "builder.add_node",
            string(node.name),
            action,
            input_schema=inputs,
            destinations=list_of(map(node_name, node.ends)) if node.ends else None,
            defer=optional(node.defer),
            retry_policy=None if node.retry is None else _retry_policy(node),
            cache_policy=None
            if node.cache is None
            else call("CachePolicy", ttl=optional(node.cache.get("ttl"))),
            metadata=optional(node.metadata),
        )
        notes = todo(f"JS also gives this node: {', '.join(node.others)}.") if node.others else []
        return [*notes, lay_out(added)]


def _retry_policy(node: Node) -> Expression:
    options = {}
    for name, value in (node.retry or {}).items():
        if name in _RETRY and isinstance(value, (int, float)):
            option, divisor = _RETRY[name]
            options[option] = literal(value / divisor if divisor else value)
    return call("RetryPolicy", **options)


def _router_function(target: GraphModule, router: Router, state: str) -> str:
    if router.code.library and router.code.name == "toolsCondition":
        return "tools_condition"
    samples = route_samples(target.seen.visits[router.source])
    if target.graph.guesses:
        samples = [*guess("JS has a router here, or the node returns a Command."), *samples]
    return target.function(router.code.name or f"after_{router.source}", state, router.code, samples)


def _path_map(router: Router) -> list[Expression]:
    if router.ends is None:
        return []
    if all(label == end for label, end in router.ends):
        return [list_of(node_name(end) for _, end in router.ends)]
    return [dict_of((node_name(label), node_name(end)) for label, end in router.ends)]


def _tools_in(graph: Graph) -> Iterator[Tool]:
    """The tools that a graph's own nodes hold or name."""
    for node in graph.nodes:
        yield from node.tools or []
        yield from _tools_named(node.code)


def _tools_named(code: Code) -> Iterator[Tool]:
    for use in code.uses:
        yield from use.tools
        if use.code:
            yield from _tools_named(use.code)
