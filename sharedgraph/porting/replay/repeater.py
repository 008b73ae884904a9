"""Repeats the calls that the app made, in their order, until one differs."""

import dataclasses
from typing import Any

from sharedgraph.control import END, START, Send
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.porting import trace
from sharedgraph.porting.replay.agents import without_jump
from sharedgraph.porting.replay.findings import Finding
from sharedgraph.porting.replay.follower import Follower
from sharedgraph.porting.replay.fresh import Clock
from sharedgraph.porting.replay.port import Port
from sharedgraph.porting.replay.showing import show
from sharedgraph.porting.replay.walk import Walk, compare_errors, compare_values
from sharedgraph.porting.trace import TraceError
from sharedgraph.program.callables import Action
from sharedgraph.program.config import POSITION
from sharedgraph.program.model import Program, Router
from sharedgraph.state.schema import Schema
from sharedgraph.storage.memory_saver import MemorySaver


class Repeater:
    """The caller of the port. It keeps the port's threads from one recorded call to the next."""

    def __init__(self, follower: Follower, port: Port) -> None:
        self._port = port
        self._follower = follower
        self._feeder = follower.feeder
        self._matcher = follower.matcher
        self._renames = follower.matcher.renames
        self._program = port.program
        self._saver = follower.new_saver()
        self._threads: dict[str | None, MemorySaver] = {}

    async def repeat(self, number: int, call: trace.Call) -> list[Finding]:
        """Make one call, and return how it differed."""
        self._program = self._port.program_of(number)
        self._matcher.fresh.begin(Clock.of(call))
        config = self._feeder.config(self._program, call.config)
        for name in POSITION:
            if js := call.config.configurable.get(name):
                config["configurable"][name] = self._locate(number, js)
        graph = await self._graph_for(number, call, config)
        if call.type == "update":
            await self._update(graph, call, config)
        else:
            self._check_input(call)
            await self._follower.follow(graph, call, self._feeder.input(self._program, call.input), config)
            if self._follower.root:
                self._compare_outputs(call.graph, self._follower.root)
        return self._follower.take_findings()

    def _check_input(self, call: trace.Call) -> None:
        if call.graph.is_entrypoint or not isinstance(call.input.value, dict):
            return
        for key in call.input.value:
            if key in call.graph.keys:
                self._renames.key(self._program, key)
            elif not (self._renames.is_declared or self._renames.find(key, self._program.keys)):
                self._follower.seen.notes.add(
                    f"The input key {show(key)} is not in the state, and was dropped as JS and the server do."
                )

    async def _graph_for(self, number: int, call: trace.Call, config: dict[str, Any]) -> CompiledStateGraph:
        """The port on memory, with the thread as JS found it. An app may use one id with several savers."""
        thread_id = call.thread_id
        store = self._follower.store if self._port.has_store else None
        if call.thread is None or not (self._program.saver or self._renames.is_declared):
            return CompiledStateGraph(dataclasses.replace(self._program, saver=None, store=store))
        known = thread_id in self._threads
        if not known:
            self._threads[thread_id] = self._saver
        elif call.thread == "new":
            self._threads[thread_id] = self._follower.new_saver()
        program = dataclasses.replace(self._program, saver=self._threads[thread_id], store=store)
        graph: CompiledStateGraph = CompiledStateGraph(program)
        if call.thread == "saved" and not known:
            if call.before is None or call.input.command or (call.type == "run" and call.input.value is None):
                raise TraceError(
                    f'Run {number} continues thread "{thread_id}" from a pause or a failure that came before '
                    "the recording. Record the thread from its start."
                )
            await put_in_state(program, config, [self._feeder.state(program, call.before)], END)
        return graph

    async def _update(self, graph: CompiledStateGraph, call: trace.Call, config: dict[str, Any]) -> None:
        findings = self._follower.findings
        ns = config["configurable"].get("checkpoint_ns", "")
        program = self._program.subgraph_at(ns) or self._program
        node = call.as_node
        if node:
            node = self._renames.match("nodes", node, program.nodes) or node
        try:
            saved = await graph.aupdate_state(config, self._feeder.input(program, call.input), node)
        except Exception as error:
            findings.add_last(node, compare_errors(self._matcher, call, error))
            return
        findings.add_last(node, compare_errors(self._matcher, call, None))
        findings.places[str(call.checkpoint)] = saved["configurable"]["checkpoint_id"]
        js = without_jump(call.after or {}, program)
        for _, found in compare_values(self._matcher, program, js, graph.get_state(saved).values):
            findings.add_last(node, found)

    def _compare_outputs(self, shape: trace.Shape, walk: Walk) -> None:
        """A port that lacks JS's output schema would hand private keys to its caller."""
        program = self._program
        values = walk.run.values
        js = []
        python = []
        for key in shape.keys:
            name = self._renames.find(key, program.keys)
            if name is None or name not in values or program.keys[name].shared:
                continue  # A key without a value is in neither result.
            if key in shape.outputs:
                js.append(name)
            if name in program.output.keys:
                python.append(name)
        if js != python:
            self._follower.findings.add_last(None, self._matcher.mismatch("output_keys", js, python))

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


async def put_in_state(program: Program, config: dict[str, Any], updates: list[Any], due: str | Send) -> None:
    """Write updates to a thread without running any node or router, and leave only `due` to run."""
    router = Router(Action(lambda _: due, "A replay's router"), None, Schema({}))
    start = dataclasses.replace(program.nodes[START], edges=(), joins=(), routers=(router,))
    graph: CompiledStateGraph = CompiledStateGraph(
        dataclasses.replace(program, nodes={**program.nodes, START: start}, is_entrypoint=False)
    )
    for update in updates:
        await graph.aupdate_state(config, update, START)
