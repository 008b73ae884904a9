"""Finds the nodes, branches and tools that a trace never reached, about which a match proves nothing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sharedgraph.agents.tool_node import ToolNode
from sharedgraph.control import END
from sharedgraph.messages import AIMessage
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.agents import is_hook
from sharedgraph.porting.replay.port import Port
from sharedgraph.program.model import Program


class _Graph(NamedTuple):
    """A JS graph or subgraph, with every task that ran in it and its port, if that is known."""

    prefix: str
    shape: trace.Shape
    tasks: list[trace.Task]
    program: Program | None


class Coverage:
    """What the runs of one graph reached, and those of the subgraphs that they called."""

    def __init__(self, port: Port, runs: Sequence[trace.Run]) -> None:
        self._port = port
        self._runs = runs
        self._graphs = list(self._read(runs, port.program, ""))

    def _read(self, runs: Sequence[trace.Run], program: Program | None, prefix: str) -> Iterator[_Graph]:
        tasks = [task for run in runs for step in run.steps for task in step.tasks if task.status]
        yield _Graph(prefix, runs[0].graph, tasks, program)
        called: dict[tuple[str, tuple[str, ...]], list[trace.Run]] = {}
        for task in tasks:
            for scope in task.with_tools():
                for run in scope.graphs:
                    called.setdefault((task.node, run.graph.nodes), []).append(run)
        for (node, _), inner_runs in called.items():
            inner = program and self._port.subgraph(program, node, inner_runs[0].graph)
            yield from self._read(inner_runs, inner, f"{prefix}{node}/")

    def unvisited_nodes(self) -> list[str]:
        nodes = []
        for graph in self._graphs:
            reached = {task.node for task in graph.tasks}
            nodes += [graph.prefix + node for node in graph.shape.nodes if node not in reached]
        return nodes

    def untaken_branches(self) -> list[tuple[str, str]]:
        """Those that the port declares, from nodes that ran. They have JS's names where JS has the node."""
        branches = []
        for prefix, shape, tasks, program in self._graphs:
            if program is None:
                continue
            js_names = {self._port.renames.find(node, program.nodes): node for node in shape.nodes}
            for source, taken in _routes_taken(shape, tasks).items():
                name = self._port.renames.find(source, program.nodes)
                if name is None or is_hook(name):
                    continue  # Every hook may jump anywhere, and few ever do.
                node = program.nodes[name]
                targets = [*node.destinations]
                for router in node.routers:
                    targets += (router.paths or {}).values()
                for target in dict.fromkeys(js_names.get(each, each) for each in targets):
                    if target not in taken:
                        branches.append((prefix + source, prefix + target))
        return branches

    def uncalled_tools(self) -> list[str]:
        """Those that a JS model was offered, or that a `ToolNode` of the port has."""
        offered: set[str] = set()
        called: set[str] = set()
        for graph in self._graphs:
            for node in graph.program.nodes.values() if graph.program else ():
                if node.action and isinstance(node.action.source, ToolNode):
                    offered.update(node.action.source.tools_by_name)
        for run in self._runs:
            for scope in run.scopes():
                called.update(use.name for use in scope.tools)
                for request in scope.models:
                    offered.update(tool["name"] for tool in request.tools or () if "parameters" in tool)
                    # A tool that only carries structured output has no code to call.
                    if isinstance(reply := from_js(request.reply), AIMessage):
                        called.update(call["name"] for call in reply.tool_calls)
        return sorted(offered - called)


def _routes_taken(shape: trace.Shape, tasks: list[trace.Task]) -> dict[str, set[str]]:
    taken: dict[str, set[str]] = {}
    for task in tasks:
        fixed = {target for source, target in shape.edges if source == task.node}
        routes = taken.setdefault(task.node, set())
        if task.status == "done":
            chosen = {*task.goto, *[sent.node for sent in task.sends]} - fixed
            routes.update(fixed, chosen or {END})
    return taken
