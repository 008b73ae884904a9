"""Departures from JS that change one known thing, so that the whole trace is still compared exactly.

Either `compile` has an option that restores JS's behaviour, or a rule works out the right value from
what JS recorded. No rule looks at what sharedgraph answers.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

from parity.oracle.expressions import evaluate
from parity.oracle.values import Json, Spec, canon

_TYPES = {"user": "human", "assistant": "ai"}


def compile_options(trace: Spec) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if "unknown_key" in canon(trace["graph"]):
        options["unknown_keys"] = "drop"
    if "shared_thread_reuse" in trace["tags"]:
        options["thread_owner"] = ()
    return options


def router_sees_its_nodes_shared_write(trace: Spec) -> None:
    """The write is worked out from the node's expression and the state that JS gave the node."""
    shared = [key for key, kind in trace["graph"]["channels"].items() if isinstance(kind, dict)]
    for step in trace["steps"] if shared else ():
        views = dict(step["expect"]["saw"])  # In this family, a node with a router runs once in a call.
        for node in trace["graph"]["nodes"]:
            if view := views.get(node["name"] + "?"):
                env = {"state": views[node["name"]], "config": {"configurable": step["call"]["cfg"]}}
                update = evaluate(node["returns"], env)
                for key in update.keys() & shared:
                    view[key] = {name: e for name, e in {**view[key], **update[key]}.items() if e is not None}


def command_leaves_the_earlier_checkpoint(trace: Spec) -> None:
    """Later histories show that checkpoint as JS showed it just before the command."""
    steps = trace["steps"]
    for index, (before, step) in enumerate(pairwise(steps)):
        if before["call"]["op"] == "history" and step["call"].get("command", {}).keys() & {"update", "goto"}:
            earlier = {state["id"]: state for state in before["expect"]["result"]}
            for later in steps[index + 1 :]:
                if later["call"]["op"] == "history" and (states := later["expect"].get("result")):
                    states[:] = [earlier.get(state["id"], state) for state in states]


def answered_question_is_not_listed(trace: Spec) -> None:
    """JS still lists it, from then on, on a task that has since stopped at a subgraph's breakpoint."""
    answered = []
    for step in trace["steps"]:
        if "nothing_is_asked" in step.get("notes", ()):
            answered += [asked for task in step["expect"]["result"]["tasks"] for asked in task["interrupts"]]
        for task in _objects(step["expect"]) if answered else ():
            if "failed" in task and task["interrupts"] != "<any>":
                task["interrupts"] = [asked for asked in task["interrupts"] if asked not in answered]


def retry_keeps_the_subgraphs_namespace(trace: Spec) -> None:
    """JS adds the number of the attempt."""
    for step in trace["steps"] if "retry_subgraph" in trace["tags"] else ():
        for group in step["expect"].get("chunks", ()) if step["call"].get("subgraphs") else ():
            for chunk in group:
                chunk[0] = [part for part in chunk[0] if not part.isdecimal()]


def task_metadata_has_no_langsmith_marker(trace: Spec) -> None:
    for part in _objects(trace["steps"]) if trace["family"] == "extended" else ():
        if "triggers" in part:
            del part["metadata"]["ls_integration"]


def saved_result_holds_a_list_of_messages(trace: Spec) -> None:
    """JS saves a task's update to `messages` in whichever shorthand it was written.

    That shows in a snapshot's tasks, and in the `cached` chunk of a task that finished in an earlier call.
    """
    for part in _objects(trace["steps"]) if "messages" in trace["tags"] else ():
        saved = [part.get("result")] if "failed" in part else part.values() if "__metadata__" in part else ()
        for update in saved:
            if update and "messages" in update:
                written = update["messages"]
                update["messages"] = [
                    _message(m) for m in (written if isinstance(written, list) else [written])
                ]


def _message(written: Json) -> Spec:
    match written:
        case str(content):
            return {"type": "human", "content": content, "id": "*"}
        case [role, content]:
            return {"type": _TYPES[role], "content": content, "id": "*"}
        case {"role": role, "content": content}:
            return {"type": _TYPES[role], "content": content, "id": written.get("id", "*")}
    return dict(written)


def _objects(value: Json) -> Iterator[Spec]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _objects(item)


RULES: list[Callable[[Spec], None]] = [
    router_sees_its_nodes_shared_write,
    command_leaves_the_earlier_checkpoint,
    answered_question_is_not_listed,
    retry_keeps_the_subgraphs_namespace,
    task_metadata_has_no_langsmith_marker,
    saved_result_holds_a_list_of_messages,
]


def corrected(trace: Spec, rules: Iterable[Callable[[Spec], None]] = RULES) -> Spec:
    trace = dict(json.loads(json.dumps(trace)))  # Several times quicker than deepcopy.
    for rule in rules:
        rule(trace)
    for step in trace["steps"]:
        for group in (step["expect"]["saw"], *step["expect"].get("chunks", ())):
            group.sort(key=canon)
    return trace
