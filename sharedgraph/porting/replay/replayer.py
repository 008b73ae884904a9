"""`replay`: runs a port on the inputs of a trace, and reports what it does differently."""

import json
import os
from collections.abc import Iterable, Mapping

from sharedgraph.concurrency.host import AsyncHost
from sharedgraph.errors import ConfigError
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.renames import Renames
from sharedgraph.porting.replay.agents import drop_idle_steps
from sharedgraph.porting.replay.coverage import Coverage
from sharedgraph.porting.replay.each_node import check_each_node
from sharedgraph.porting.replay.findings import Observations
from sharedgraph.porting.replay.port import Port
from sharedgraph.porting.replay.repeater import Repeater
from sharedgraph.porting.replay.results import Difference, ReplayResult
from sharedgraph.porting.sandbox import complete
from sharedgraph.porting.trace import Call, TraceError, read_trace
from sharedgraph.program.model import Program
from sharedgraph.project.loading import GraphSource, Project

_NOTHING_COMPARED = "No node ran in the trace, so nothing was compared. Record a run that reaches one."


def replay(
    trace: str | os.PathLike[str],
    graph: CompiledStateGraph | str,
    *,
    project: str | os.PathLike[str] = "langgraph.json",
    rename: Mapping[str, str] | None = None,
    each_node: bool = False,
    recorded_tools: bool = True,
    ignore: Iterable[str] = (),
    fresh: Iterable[str] = (),
) -> ReplayResult:
    """Run `graph` as the JS app in `trace` was run, on memory and with the recorded model and tool results.

    A graph that is given by its name in `project` is run as the server would run it, with the renames that
    are declared there. For any other, `rename` gives its names for JS keys and nodes, and snake_case is
    built in.

    `each_node` also runs each node on its recorded input, and reports on all of them. With
    `recorded_tools=False` the tools' code runs. `ignore` lists paths not to compare, such as `"*.elapsed"`,
    and `fresh` has regular expressions for the app's own kinds of random id.
    """
    calls = read_trace(trace)
    for call in calls:
        drop_idle_steps(call)
    if not calls:
        raise TraceError(_NOTHING_COMPARED)
    by_call: dict[int, Program] = {}
    if isinstance(graph, str):
        served = Project(project)
        served.apply_env()
        source = served.graph(graph)
        renames = Renames(rename, source.translation)
        by_call = complete(_made_for(calls, source))
        program = by_call[1]
    elif isinstance(graph, CompiledStateGraph):
        renames = Renames(rename)
        program = graph.program
    else:
        raise ConfigError(f"replay takes a compiled graph or its name in langgraph.json, not {graph!r}.")
    seen = Observations(sides={} if each_node else None)
    port = Port(program, by_call, renames, not recorded_tools, _listed(ignore), _listed(fresh), seen)
    return complete(_replay(port, calls, each_node))


async def _made_for(calls: list[Call], source: GraphSource) -> dict[int, Program]:
    """The graph that the server would run for each call, by the call's number."""
    programs = {}
    for number, call in enumerate(calls, 1):
        configurable = source.translation.to_python.config(from_js(call.config.configurable))
        graph = await source.make(AsyncHost(), {"configurable": configurable})
        programs[number] = graph.program
    return programs


def _listed(texts: Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


async def _replay(port: Port, all_calls: list[Call], each_node: bool) -> ReplayResult:
    calls = _calls_of_the_port(port, all_calls)
    result = ReplayResult(skipped=len(all_calls) - len(calls))
    with port.sandbox(port.renames) as follower:
        repeater = Repeater(follower, port)
        for number, call in calls:
            result.runs += 1
            if findings := await repeater.repeat(number, call):
                _, step, node, found = findings[0]
                result.difference = Difference(number, call.thread_id, step, node, *found)
                break
    result.nodes = follower.node_calls
    result.model_calls = follower.model_calls
    if result and not result.nodes:
        raise TraceError(_NOTHING_COMPARED)
    if each_node:
        result.node_calls = await check_each_node(port, calls, result.difference)
    _add_limits(result, port, [call for _, call in calls])
    return result


def _calls_of_the_port(port: Port, calls: list[Call]) -> list[tuple[int, Call]]:
    """An app may run several graphs. The port is of the one whose nodes are most like its own."""
    own = port.program.nodes

    def likeness(nodes: tuple[str, ...]) -> float:
        shared = sum(port.renames.find(node, own) is not None for node in nodes)
        return shared / (len(nodes) + len(own) - shared)

    nodes = max(dict.fromkeys(call.graph.nodes for call in calls), key=likeness)
    for node in nodes:
        port.renames.node(port.program, node)
    return [(number, call) for number, call in enumerate(calls, 1) if call.graph.nodes == nodes]


def _add_limits(result: ReplayResult, port: Port, calls: list[Call]) -> None:
    """Add all that the comparison did not cover."""
    coverage = Coverage(port, calls)
    result.unvisited = coverage.unvisited_nodes()
    result.untaken_branches = coverage.untaken_branches()
    result.uncalled_tools = coverage.uncalled_tools()
    result.tools_not_run = sorted(port.seen.tools_not_run)
    result.notes = sorted(port.seen.notes)
    guessed = port.renames.guessed
    if not port.renames.is_declared:
        result.translated = guessed
    elif guessed and not result:
        names = json.dumps(guessed, ensure_ascii=False)
        result.notes.append(f'These may be missing from "renames" in langgraph.json: {names}')
