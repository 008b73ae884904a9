"""Runs a port on the inputs of a trace, and reports the first thing that it does differently."""

import dataclasses
import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, get_type_hints

from sharedgraph.control import INTERRUPT, START
from sharedgraph.engine import Paused
from sharedgraph.errors import ConfigError
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.renames import Renames, snake_case
from sharedgraph.porting.replay.findings import Diverged, Finding
from sharedgraph.porting.replay.follower import Follower
from sharedgraph.porting.replay.fresh import Clock, Fresh
from sharedgraph.porting.replay.matching import Matcher, Mismatch
from sharedgraph.porting.replay.results import Difference, ReplayResult
from sharedgraph.porting.replay.stand_in_calls import StandInCalls
from sharedgraph.porting.replay.walk import compare_errors, compare_values
from sharedgraph.porting.sandbox import complete
from sharedgraph.porting.trace import TraceError, read_trace
from sharedgraph.program.config import POSITION
from sharedgraph.program.model import Program
from sharedgraph.state.reducers import Overwrite
from sharedgraph.storage.memory_saver import MemorySaver


def replay(
    trace: str | os.PathLike[str],
    graph: CompiledStateGraph,
    *,
    rename: Mapping[str, str] | None = None,
    recorded_tools: bool = False,
    ignore: Iterable[str] = (),
    fresh: Iterable[str] = (),
) -> ReplayResult:
    """Run `graph` as the JS app in `trace` was run, on memory and with the recorded model replies.

    `rename` gives the port's names for JS keys and nodes; camelCase to snake_case is built in. With
    `recorded_tools`, tools do not run and give their recorded results. `ignore` lists paths not to compare,
    such as `"*.elapsed"`, and `fresh` has regular expressions for the app's own kinds of random id.
    """
    if not isinstance(graph, CompiledStateGraph):
        raise ConfigError(f"replay takes a compiled graph, not {graph!r}.")
    ignore, fresh = ([each] if isinstance(each, str) else each for each in (ignore, fresh))
    follower = Follower(Matcher(Renames(rename), Fresh(fresh), ignore), tools_run=not recorded_tools)
    return complete(_Replayer(follower, graph.program, read_trace(trace)).replay())


class _Replayer:
    """Repeats the calls that the app made."""

    def __init__(self, follower: Follower, program: Program, calls: list[trace.Call]) -> None:
        self._follower, self._matcher, self._renames = follower, follower.matcher, follower.matcher.renames
        self._program, self._calls = program, calls
        self._saver = follower.new_saver()
        self._threads: dict[str | None, MemorySaver] = {}

    async def replay(self) -> ReplayResult:
        follower, result = self._follower, self._follower.result
        nodes = self._nodes_of_the_port()
        ours = [(number, call) for number, call in enumerate(self._calls, 1) if call.graph.nodes == nodes]
        result.skipped = len(self._calls) - len(ours)
        with follower.active(StandInCalls(follower)):
            follower.divert(self._program.store)
            for number, call in ours:
                self._matcher.fresh.begin(
                    Clock(call.launched / 1e3, call.started / 1e3, call.ended / 1e3, call.zone)
                )
                thread_id = call.config.configurable.get("thread_id")
                thread_id = None if thread_id is None else str(thread_id)
                with suppress(Diverged):
                    await self._repeat(number, call, thread_id)
                if follower.fault:
                    raise follower.fault
                result.runs += 1
                follower.settle()
                if follower.findings.found:
                    _, step, node, found = min(follower.findings.found, key=lambda each: each.order)
                    result.difference = Difference(number, thread_id, step, node, *found)
                    return result
        if not result.nodes:
            raise TraceError(
                "No node ran in the trace, so nothing was compared. Record a run that reaches one."
            )
        result.unvisited = _unvisited([call for _, call in ours])
        return result

    def _nodes_of_the_port(self) -> tuple[str, ...]:
        """An app may run several graphs. The port is of the one whose nodes are most like its own."""
        own = self._program.nodes

        def likeness(nodes: tuple[str, ...]) -> float:
            shared = sum(self._renames.find(node, own) is not None for node in nodes)
            return shared / (len(nodes) + len(own) - shared)

        nodes = max(dict.fromkeys(call.graph.nodes for call in self._calls), key=likeness, default=())
        for node in nodes:
            self._renames.node(self._program, node)
        return nodes

    async def _repeat(self, number: int, call: trace.Call, thread_id: str | None) -> None:
        follower, program = self._follower, self._program
        for key in call.input.value if isinstance(call.input.value, dict) else ():
            if key in call.graph.keys and call.type == "run":
                self._renames.key(program, key)
        config = self._config(number, call.config)
        graph = await self._graph_for(number, call, thread_id, config)
        if call.type == "update":
            return await self._update(graph, call, config)
        follower.expected, follower.root = call, None
        given = follower.given(program, call.input)
        error: BaseException | None
        try:
            error = Paused(()) if INTERRUPT in await graph.ainvoke(given, config) else None
        except Exception as raised:
            error = raised
        follower.expected = None
        if follower.root is None:
            return self._report(None, compare_errors(self._matcher, call, error))
        follower.root.finish(error)
        self._report(None, self._compare_outputs(call.graph))

    async def _graph_for(
        self, number: int, call: trace.Call, thread_id: str | None, config: dict[str, Any]
    ) -> CompiledStateGraph:
        """The port on memory, with the thread as JS found it. An app may use one id with several savers."""
        keeps = call.thread is not None and bool(self._program.saver)
        known = thread_id in self._threads
        if keeps and (call.thread == "new" or not known):
            self._threads[thread_id] = self._follower.new_saver() if known else self._saver
        saver = self._threads[thread_id] if keeps else None
        store = self._program.store and self._follower.store
        graph: CompiledStateGraph = CompiledStateGraph(
            dataclasses.replace(self._program, saver=saver, store=store)
        )
        if keeps and call.thread == "saved" and not known:
            if call.before is None or call.input.command or (call.type == "run" and call.input.value is None):
                raise TraceError(
                    f'Run {number} continues thread "{thread_id}" from a pause or a failure that came before '
                    "the recording. Record the thread from its start."
                )
            values = self._follower.given(self._program, trace.Given(value=call.before))
            await graph.aupdate_state(config, {key: Overwrite(value) for key, value in values.items()}, START)
        return graph

    async def _update(self, graph: CompiledStateGraph, call: trace.Call, config: dict[str, Any]) -> None:
        program = (
            self._program.subgraph_at(config["configurable"].get("checkpoint_ns") or "") or self._program
        )
        node = call.as_node and (self._renames.find(call.as_node, program.nodes) or call.as_node)
        try:
            saved = await graph.aupdate_state(config, self._follower.given(program, call.input), node)
        except Exception as error:
            return self._report(node, compare_errors(self._matcher, call, error))
        self._report(node, compare_errors(self._matcher, call, None))
        self._follower.findings.places[str(call.checkpoint)] = saved["configurable"]["checkpoint_id"]
        for _, found in compare_values(
            self._matcher, program, call.after or {}, graph.get_state(saved).values
        ):
            self._report(node, found)

    def _compare_outputs(self, shape: trace.Shape) -> Mismatch | None:
        """A port that lacks JS's output schema would hand private keys to its caller."""
        program = self._program
        names = {key: self._renames.find(key, program.keys) for key in shape.keys}
        keys = {key: name for key, name in names.items() if name and not program.keys[name].shared}
        js = [name for key, name in keys.items() if key in shape.outputs]
        python = [name for name in keys.values() if name in program.output.keys]
        return None if js == python else self._matcher.mismatch("output_keys", js, python)

    def _report(self, node: str | None, found: Mismatch | None) -> None:
        if found:
            self._follower.findings.found.append(Finding((sys.maxsize,), None, node, found))

    def _config(self, number: int, recorded: trace.Config) -> dict[str, Any]:
        program, settings = self._program, from_js(recorded.configurable)
        position = {name: self._locate(number, settings.pop(name)) for name in POSITION if settings.get(name)}
        settings = self._settings(settings)
        config: dict[str, Any] = {
            "configurable": {**settings, **position},
            "recursion_limit": recorded.recursion_limit,
            "stream_mode": "values",
        }
        context = None if recorded.context is None else self._settings(from_js(recorded.context))
        if program.context_schema:
            # What JS took from `configurable`, a port may take from its context.
            given = {**settings, **(context or {})}
            context = {
                name: given[name] for name in fields_of_context(program.context_schema) if name in given
            } or None
        config["context"] = context
        for option in ("interrupt_before", "interrupt_after"):
            nodes = getattr(recorded, option)
            config[option] = (
                [self._renames.node(program, n) for n in nodes] if isinstance(nodes, list) else nodes
            )
        return config

    def _settings(self, js: dict[str, Any]) -> dict[str, Any]:
        """Nothing declares the keys that nodes read from the config, so they get both spellings."""
        settings = self._matcher.carry(js)
        both = {**{snake_case(key): value for key, value in settings.items()}, **settings}
        return {
            key: value
            for key, value in both.items()
            if key not in ("threadId", "checkpointId", "checkpointNs")
        }

    def _locate(self, number: int, js: Any) -> Any:
        """The port's spelling of a checkpoint's id, of its namespace, or of a map from one to the other."""
        if isinstance(js, dict):
            return {ns and self._locate(number, ns): self._locate(number, id) for ns, id in js.items()}
        if js not in self._follower.findings.places:
            raise TraceError(
                f"Run {number} starts from {js}, a checkpoint that the recording did not see being made. "
                "Record the thread from its start."
            )
        return self._follower.findings.places[js]


def fields_of_context(schema: Any) -> Collection[str]:
    return getattr(schema, "model_fields", None) or get_type_hints(schema)


def _unvisited(runs: Sequence[trace.Run], prefix: str = "") -> list[str]:
    """The nodes that none of these runs of one graph reached, and those of the subgraphs that they did."""
    inner: dict[tuple[str, tuple[str, ...]], list[trace.Run]] = {}
    reached = set()
    for task in (task for run in runs for step in run.steps for task in step.tasks if task.status):
        reached.add(task.node)
        for graph in (graph for scope in task.with_tools() for graph in scope.graphs):
            inner.setdefault((task.node, graph.graph.nodes), []).append(graph)
    own = [prefix + node for node in runs[0].graph.nodes if node not in reached]
    return own + [
        name for (node, _), graphs in inner.items() for name in _unvisited(graphs, f"{prefix}{node}/")
    ]
