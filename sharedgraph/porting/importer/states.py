"""Reads a thread from the states that an Agent Server gives, which say less than the saved rows do.

A state has its values, and each task's update, error and interrupts. It lacks a Send's argument, where
a finished task leads, a task's earlier answers, and what joins and deferred nodes wait for. Some of that
follows from the history and the port's edges. A thread that needs the rest to go on is refused.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from sharedgraph.control import START
from sharedgraph.porting.importer.records import JsCheckpoint, JsWrite, ThreadError
from sharedgraph.porting.importer.steps import JsTask, JsThread, Step
from sharedgraph.porting.importer.task_functions import tasks_of
from sharedgraph.porting.importer.task_ids import PULL, PUSH
from sharedgraph.porting.importer.tool_calls import is_tool_node, waiting_calls
from sharedgraph.program.entrypoints import RESULT
from sharedgraph.program.model import Program

State: TypeAlias = dict[str, Any]


def read_states(thread: JsThread, current: State, history: Callable[[str], list[State]]) -> None:
    """Fill in `thread` from its current state, with subgraphs, and each namespace's states, oldest first."""
    _read_space(thread, "", current, history)
    thread.attach_subgraphs()


def _read_space(
    thread: JsThread, ns: str, current: State | None, history: Callable[[str], list[State]]
) -> None:
    """Read one namespace and those below it that a later run needs. `current` is None if it has ended."""
    states = history(ns)
    if not states:
        return
    head = states[-1]
    if current and current["checkpoint"]["checkpoint_id"] != head["checkpoint"]["checkpoint_id"]:
        raise ThreadError("JS was running it as it was read. Import it again.")
    program = thread.program_at(ns)
    if program and program.is_entrypoint:
        states = _as_entrypoint(program, states)
        head = states[-1]
        current = current and {**current, **head}
    if current and all(task.get("result") is None for task in current["tasks"]):
        # Only the current state shows the update of a `Command`, and here that is all that it adds.
        head["values"] = current["values"]
    thread.add_steps([(ns, _checkpoint(ns, state)) for state in states])
    space = thread.spaces[ns]
    for step, state in zip(space.steps, states, strict=True):
        _read_step(thread, step, state, current if state is head else None)
    for task in current["tasks"] if current else ():
        inner = task.get("state")
        if inner and inner.get("checkpoint") and not thread.tasks[task["id"]].writes.finished:
            _read_space(thread, inner["checkpoint"]["checkpoint_ns"], inner, history)
    for kept in _kept_namespaces(thread, ns):
        if kept not in thread.spaces:
            _read_space(thread, kept, None, history)
    if current:
        _check_can_go_on(thread, space.steps[-1], current)


def _as_entrypoint(program: Program, states: list[State]) -> list[State]:
    """An entrypoint's states, with its result as a key. That is all that a server gives of it."""
    action = program.nodes[program.name].action
    if any(task["name"] == START for state in states for task in state["tasks"]):
        raise ThreadError("It is the thread of a StateGraph, and the port is an entrypoint.")
    if states[-1]["tasks"]:
        raise _lacks("the input of an entrypoint that is unfinished")
    if action and "previous" in action.wants:
        raise ThreadError("The server does not give the `previous` of an entrypoint. Import its database.")
    task = {"name": program.name, "path": [PULL, program.name], "result": None}
    return [
        {**each, "values": {RESULT: each["values"]}, "tasks": [{**old, **task} for old in each["tasks"][:1]]}
        for each in states
    ]


def _checkpoint(ns: str, state: State) -> JsCheckpoint:
    parent = (state.get("parent_checkpoint") or {}).get("checkpoint_id")
    names = dict.fromkeys([*_values(state), *[task["name"] for task in state["tasks"]]], 0)
    return JsCheckpoint(ns, state["checkpoint"]["checkpoint_id"], parent, 4, names, {}, state["metadata"])


def _values(state: State) -> dict[str, Any]:
    values = state["values"] or {}
    if type(values) is not dict:
        raise ThreadError("It is the thread of an entrypoint(), and the port is a StateGraph.")
    return values


def _kept_namespaces(thread: JsThread, ns: str) -> list[str]:
    """Those of the subgraphs that keep their state between calls, which is filed under no task."""
    program = thread.spaces[ns].program
    above = [call.partition(":")[0] for call in ns.split("|") if call]
    return [
        "|".join([*above, name])
        for (owner, node), name in thread.channels.js_names.items()
        if program and owner is program and node in program.nodes
        if any(each.saver is True for each in program.nodes[node].subgraphs)
    ]


def _read_step(thread: JsThread, step: Step, state: State, current: State | None) -> None:
    program = step.space.program
    for name, value in _values(state).items():
        thread.add_value([step], name, value)
    to_run = Counter(current["next"] if current else ())
    sent = [task for task in state["tasks"] if _is_sent(task)]
    for task in sorted(state["tasks"], key=lambda task: (_is_sent(task), task["path"][1])):
        # A task that wrote nothing has no result, but is not among those still to run.
        left_nothing = current and not (task["interrupts"] or task["error"] or to_run[task["name"]])
        finished = task.get("result") is not None or step.completed or left_nothing
        for channel, value in _writes(task, bool(finished)):
            thread.add_write(step, JsWrite(step.js.id, task["id"], channel, value))
        node = thread.channels.node(program, task["name"])
        if _is_sent(task):
            place = len(step.sends)
            calls = _sent_calls(step, node, len(sent))
            step.sends.append((node, thread.channels.plain(node, calls[place] if calls else None)))
            thread.add_task(step, node, [task["id"]], place)
        else:
            step.nodes.append(node)
            thread.add_task(step, node, [task["id"]])
    if step.parent:
        ran = step.parent.tasks if step.js.metadata["source"] == "loop" else []
        step.last = list({task.node for task in ran}) or step.parent.last
        _follow_gates(step, step.parent, {task.node for task in ran})


def _is_sent(task: dict[str, Any]) -> bool:
    return bool(task["path"][0] == PUSH)


def _writes(task: dict[str, Any], finished: bool) -> Iterator[tuple[str, Any]]:
    """What a saver would have kept for the task."""
    if task["interrupts"]:
        yield "__interrupt__", task["interrupts"]
    if error := task["error"]:
        yield "__error__", _error(error)
    if finished:
        yield "__no_writes__", None
    for name, value in (task.get("result") or {}).items():
        several = type(value) is dict and value.keys() == {"$writes"}
        for each in value["$writes"] if several else [value]:
            yield name, each


def _error(error: Any) -> dict[str, Any]:
    """The JS dev server gives an error's fields as JSON text."""
    with suppress(ValueError, TypeError):
        error = json.loads(error)
    return error if type(error) is dict else {"message": error}


def _sent_calls(step: Step, node: str, count: int) -> list[Mapping[str, Any]] | None:
    """The arguments of a step's Sends, if those are the tool calls of the last reply, as an agent's are."""
    if not is_tool_node(step.space.program, node):
        return None
    calls = waiting_calls(step.values)
    return calls if len(calls) == count else None


def _follow_gates(step: Step, parent: Step, ran: set[str]) -> None:
    """Work out which joins and deferred nodes wait, from what did before and the nodes that ran since."""
    program = step.space.program
    if program is None:
        return
    reached = {target for node in ran & program.nodes.keys() for target in program.nodes[node].edges}
    for name, gate in program.gates.items():
        arrived = {*parent.gates.get(name, ((), False))[0], *(ran & gate.sources)}
        waits = bool(arrived) or name in parent.gates or (not gate.sources and gate.target in reached)
        has_fired = gate.target in step.nodes and arrived == gate.sources
        if waits and not has_fired:
            step.gates[name] = tuple(sorted(arrived)), False


def _check_can_go_on(thread: JsThread, head: Step, current: State) -> None:
    unfinished = [task for task in head.tasks if not task.writes.finished]
    sent_count = len(head.sends)
    to_run = Counter[str](current["next"])
    for shown in current["tasks"]:
        task = thread.tasks[shown["id"]]
        if task.writes.finished:
            if _may_route(task) and not is_tool_node(head.space.program, task.node):
                raise _lacks(f'where the finished task of "{task.node}" leads')
            continue
        if task.node == START:
            raise _lacks("the input of a run that has not begun")
        if tasks_of(head.space.program, task.node):
            raise _lacks(f'the results of the tasks that "{task.node}" has called')
        if _is_sent(shown) and not _sent_calls(head, task.node, sent_count):
            raise _lacks(f'the argument of a Send to "{task.node}"')
        # JS leaves out of `next` a task that has had an answer. Without it, the next would go astray.
        to_run[shown["name"]] -= 1
        if to_run[shown["name"]] < 0 and not shown.get("state"):
            raise _lacks(f'the answers that "{task.node}" has had')
    program = head.space.program
    if unfinished and program and any(node.routers or node.destinations for node in program.nodes.values()):
        for name, gate in program.gates.items():
            if not gate.sources and name not in head.gates and gate.target not in head.nodes:
                raise _lacks(f'whether the deferred node "{gate.target}" is waiting')


def _may_route(task: JsTask) -> bool:
    """Whether more than its plain edges may follow it."""
    program = task.step.space.program
    node = program.nodes.get(task.node) if program else None
    return bool(node and (node.routers or node.destinations))


def _lacks(what: str) -> ThreadError:
    return ThreadError(
        f"The server does not give {what}. Let JS finish the run, or end it there with "
        'updateState and asNode "__end__", and import again.'
    )
