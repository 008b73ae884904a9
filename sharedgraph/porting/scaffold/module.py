"""The parts of a graph's module that are the same whether or not a prebuilt agent makes the graph."""

import re
from collections.abc import Collection, Sequence

from sharedgraph.control import END, START
from sharedgraph.porting.scaffold.definitions import Code, Graph, Node, Tool
from sharedgraph.porting.scaffold.evidence import Visit
from sharedgraph.porting.scaffold.package import Module
from sharedgraph.porting.scaffold.samples import node_samples
from sharedgraph.porting.scaffold.state import Field, States, type_of
from sharedgraph.porting.scaffold.stubs import Stubs
from sharedgraph.porting.scaffold.syntax import (
    Brackets,
    Expression,
    block,
    call,
    identifier,
    list_of,
    optional,
    string,
)

# A node's parameters, by the JS that needs them.
_PARAMETERS = {
    "config: RunnableConfig": r"\bconfigurable\b|\w\(\s*_?config\s*\)",
    "store: BaseStore": r"\.store\b|\bgetStore\b",
    "writer: StreamWriter": r"\.writer\b|\bgetWriter\b",
    "runtime: Runtime": r"\b(?:runtime|config)\??\.context\b",
}


class GraphModule:
    """The module of one graph, as it is being written."""

    def __init__(self, graph: Graph, module: Module, stubs: Stubs, states: States) -> None:
        self.graph = graph
        self.module = module
        self.stubs = stubs
        self.seen = stubs.evidence.of(graph)
        self._states = states
        self._keys = {key.name: key for key in graph.keys}

    def schema(self, role: str, keys: Collection[str]) -> str:
        """The class for some of the graph's keys."""
        fields = [self._states.field(self._keys[key], self.seen) for key in keys if key in self._keys]
        return self._states.schema(self.module.name, role, fields)

    def context_schema(self) -> str | None:
        """The class for the keys that runs had in their `context`."""
        contexts = [call.config.context for call in self.seen.calls if call.config.context]
        names = dict.fromkeys(name for context in contexts for name in context)
        fields = [Field(name, type_of([each[name] for each in contexts if name in each])) for name in names]
        is_plain = fields and all(name.isidentifier() for name in names)
        return self._states.schema(self.module.name, "context", fields) if is_plain else None

    def function(
        self, wanted: str, state: str, code: Code, samples: Sequence[str], visits: Sequence[Visit] = ()
    ) -> str:
        """A stub that takes the state."""
        name = self.stubs.package.local_name(self.module, identifier(wanted, "node"))
        parameters = [each for each, need in _PARAMETERS.items() if re.search(need, code.source)]
        if not code.source and any(visit.task.store for visit in visits):
            parameters = ["config: RunnableConfig", "store: BaseStore"]
        requests = [request for visit in visits for request in visit.task.models]
        body = self.stubs.body(name, code, samples, requests)
        header = call(f"def {name}", f"state: {state}", *parameters)
        self.module.add(block(header, body))
        return name

    def node_function(self, node: Node, state: str) -> str:
        visits = self.seen.visits[node.name]
        if visits and all(visit.task.sent for visit in visits):
            state = "dict[str, Any]"
        samples = node_samples(visits, with_prompt=not node.code.source)
        return self.function(node.name, state, node.code, samples, visits)

    def tools(self, tools: Sequence[Tool]) -> Brackets:
        return list_of(self.stubs.tool(tool) for tool in tools)

    def tool_node(self, node: Node) -> Expression:
        raises = None if node.handle_tool_errors else "False"
        return call("ToolNode", self.tools(node.tools or []), handle_tool_errors=raises)

    def compile_options(self, nodes: dict[str, str]) -> dict[str, Expression | None]:
        """`nodes` has the port's names for those that it renames."""

        def breakpoints(names: list[str] | str | None) -> Expression | None:
            return optional([nodes.get(name, name) for name in names] if isinstance(names, list) else names)

        calls = self.seen.calls
        has_store = any(key.scope for key in self.graph.keys) or self.stubs.evidence.uses_store
        return {
            "checkpointer": "MemorySaver()" if any(call.thread for call in calls) else None,
            "store": "MemoryStore()" if calls and has_store else None,
            "interrupt_before": breakpoints(self.graph.interrupt_before),
            "interrupt_after": breakpoints(self.graph.interrupt_after),
        }


def node_name(name: str) -> str:
    return {START: "START", END: "END"}.get(name) or string(name)


def with_limit(graph: Graph) -> list[str]:
    """The statement that gives a graph its own recursion limit, if it has one."""
    if graph.recursion_limit is None:
        return []
    return [f'graph = graph.with_config({{"recursion_limit": {graph.recursion_limit}}})']
