"""Runs each node alone on its recorded input, so that one node's fault hides nothing about the others.

A task is run on a new thread, which is put in JS's state with only that task due, and stops after it.
A task that paused or failed goes on from that thread when JS resumed it.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from sharedgraph.control import END, START, Command, Send
from sharedgraph.engine import by_key, is_answer_map
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.findings import Finding
from sharedgraph.porting.replay.follower import Follower
from sharedgraph.porting.replay.fresh import Clock
from sharedgraph.porting.replay.matching import MISSING, Mismatch
from sharedgraph.porting.replay.node_inputs import NodeInput, node_inputs
from sharedgraph.porting.replay.port import Port
from sharedgraph.porting.replay.repeater import put_in_state
from sharedgraph.porting.replay.results import Difference, NodeCall
from sharedgraph.porting.replay.visit import describe_tool_use
from sharedgraph.porting.replay.walk import describe_error
from sharedgraph.program.model import Program


async def check_each_node(
    port: Port, calls: Sequence[tuple[int, trace.Call]], first: Difference | None
) -> list[NodeCall]:
    """The calls before the `first` difference have matched as wholes, and their nodes are not run again."""
    inputs = list(node_inputs(calls, in_tools=port.tools_run))
    checker = _Checker(port)
    for attempts in _group_attempts(inputs):
        if first and attempts[-1].number >= first.run:
            await checker.check(attempts)
    return [checker.outcome(each) for each in inputs]


def _group_attempts(inputs: Iterable[NodeInput]) -> list[list[NodeInput]]:
    """Each task's attempts: those that paused or failed, and then the one that finished."""
    groups: list[list[NodeInput]] = []
    unfinished: dict[str, list[NodeInput]] = {}
    for each in inputs:
        attempts = unfinished.pop(each.task.id, [])
        if not attempts:
            groups.append(attempts)
        attempts.append(each)
        if each.task.status in ("paused", "failed"):
            unfinished[each.task.id] = attempts
    return groups


class _Checker:
    """The runner of single tasks, which keeps their differences."""

    def __init__(self, port: Port) -> None:
        assert port.seen.sides is not None
        self._port = port
        self._sides = port.seen.sides
        self._differences: dict[int, list[Difference]] = {}  # By the `id()` of the recorded task.

    def outcome(self, given: NodeInput) -> NodeCall:
        return NodeCall(
            given.number,
            given.call.thread_id,
            given.step.number,
            self._name(given),
            _js_side(given),
            self._sides.get(id(given.task)),
            self._differences_of(given),
        )

    def _differences_of(self, given: NodeInput) -> list[Difference]:
        """A task that could not run alone may have run as a part of its caller."""
        if id(given.task) in self._differences or given.caller is None:
            return self._differences.get(id(given.task), [])
        place = self._name(given), given.step.number
        return [each for each in self._differences_of(given.caller) if (each.node, each.step) == place]

    def _program(self, given: NodeInput) -> Program | None:
        if given.caller is None:
            return self._port.program_of(given.number)
        outer = self._program(given.caller)
        return outer and self._port.subgraph(outer, given.caller.task.node, given.run.graph)

    def _prefix(self, given: NodeInput) -> str:
        return f"{self._name(given.caller)}/" if given.caller else ""

    def _name(self, given: NodeInput) -> str:
        program = self._program(given)
        name = program and self._port.renames.find(given.task.node, program.nodes)
        return self._prefix(given) + (name or given.task.node)

    async def check(self, attempts: list[NodeInput]) -> None:
        first = attempts[0]
        program = self._program(first)
        lacks_input = first.task.sent and first.sent is None
        needs_parent = attempts[-1].task.status == "escaped"
        if program is None or lacks_input or needs_parent:
            return
        for each in attempts:
            self._sides.pop(id(each.task), None)
            self._differences[id(each.task)] = []
        with self._port.sandbox(self._port.renames.with_guesses()) as follower:
            store = follower.store if program.store or self._port.has_store else None
            program = dataclasses.replace(program, saver=follower.new_saver(), store=store)
            for each in attempts:
                found = await _attempt(follower, program, each, is_first=each is first)
                self._differences[id(each.task)] = self._as_differences(each, found)
                side = self._sides.get(id(each.task))
                if side is None or side["status"] == "done":
                    break  # The port's task is over, so there is nothing to resume.

    def _as_differences(self, given: NodeInput, findings: list[Finding]) -> list[Difference]:
        """The findings, less those that another one explains."""
        by_place: dict[tuple[str, str], Difference] = {}
        for _, step, node, found in findings:
            name = self._prefix(given) + node if node else self._name(given)
            follows_update = found.path.startswith(("state.", "store.")) and any(
                other == name and path.startswith("update.") for other, path in by_place
            )
            if found.path != "paused" and not follows_update:
                difference = Difference(given.number, given.call.thread_id, step, name, *found)
                by_place.setdefault((name, found.path), difference)
        return list(by_place.values())


async def _attempt(follower: Follower, program: Program, given: NodeInput, is_first: bool) -> list[Finding]:
    feeder = follower.feeder
    follower.matcher.fresh.begin(Clock.of(given.call))
    recorded = given.call.config.model_copy(update={"interrupt_before": "*", "interrupt_after": "*"})
    config = feeder.config(program, recorded)
    config["configurable"].setdefault("thread_id", "replay")
    if is_first:
        updates = [feeder.state(program, given.position.values)]
        if given.position.edits:
            updates.append(feeder.update(program, given.position.edits))
        try:
            await put_in_state(program, config, updates, _due(follower, program, given))
        except Exception as error:
            return [Finding((), given.step.number, None, Mismatch("input", MISSING, error))]
    input = _input(follower, program, given, is_first)
    await follower.follow(CompiledStateGraph(program), _run_of_one_task(given), input, config)
    return follower.take_findings()


def _due(follower: Follower, program: Program, given: NodeInput) -> str | Send:
    if given.takes_input:
        return END
    if given.sent is None:
        return follower.matcher.renames.node(program, given.task.node)
    send = follower.feeder.send(program, given.sent)
    action = program.nodes[send.node].action
    return Send(send.node, follower.feeder.typed(send.arg, action and action.hint))


def _input(follower: Follower, program: Program, given: NodeInput, is_first: bool) -> Any:
    """The run's input if the task takes that, and otherwise its part of the command that resumed it."""
    if given.takes_input and is_first:
        return follower.feeder.input(program, given.run.input)
    command = given.call.input.command
    if command is None or given.step is not given.run.steps[0]:
        return None
    own: dict[str, Any] = {"goto": []}
    if command.update and not (is_first or given.caller):
        own["update"] = command.update
    if "resume" in command.model_fields_set:
        own["resume"] = command.resume
    places = follower.findings.places
    if is_answer_map(command.resume):
        own["resume"] = {id: answer for id, answer in command.resume.items() if id in places}
        if not own["resume"]:
            del own["resume"]
    if len(own) == 1:
        return None
    resumed: Command[Any] = follower.feeder.command(program, trace.Commanded(**own))
    return resumed


def _run_of_one_task(given: NodeInput) -> trace.Run:
    """What JS would have recorded, had it run only this task and then met a breakpoint."""
    step = given.step
    fails = given.task.status == "failed"
    if len(step.tasks) > 1 or (given.caller and given.task.node == START):
        # The state after it also has its siblings' writes, or what a subgraph kept from its last call.
        step = step.model_copy(update={"tasks": [given.task], "state": {}, "shared": {}})
    elif step.state is None and given.run.status == "failed":
        fails = True  # A reducer refused its update.
    changes = {"steps": [step], "shared": given.shared, "status": "failed" if fails else "paused"}
    return given.run.model_copy(update={**changes, "error": given.task.error})


def _js_side(given: NodeInput) -> dict[str, Any]:
    task = given.task
    entries = {key: shared.entries for key, shared in given.shared.items()}
    input = {**given.position.values, **given.position.edits, **entries}
    if given.sent:
        input = given.sent.arg
    elif given.takes_input:
        input = given.run.input.value
    route = []
    if task.status == "done":
        edges = [target for source, target in given.run.graph.edges if source == task.node]
        route = [*sorted({*task.goto, *edges} - {END}), *[sent.node for sent in task.sends]]
    return {
        "status": task.status,
        "input": from_js(input),
        "models": [from_js({"messages": each.messages, "reply": each.reply}) for each in task.models],
        "tools": [describe_tool_use(use) for use in task.tools],
        "update": by_key([(key, from_js(value)) for key, value in task.update]),
        "route": route,
        "interrupts": [from_js(each.value) for each in task.interrupts],
        "error": describe_error(task),
    }
