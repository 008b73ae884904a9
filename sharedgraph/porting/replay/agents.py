"""What JS's `createAgent` writes to its state for its own use, and `create_agent` does not."""

from collections.abc import Mapping
from typing import Any

from sharedgraph.messages import BaseMessage
from sharedgraph.porting.trace import Run, Step
from sharedgraph.program.model import Program

_JUMP = "jumpTo"
_HOOKS = (".before_agent", ".before_model", ".after_model", ".after_agent")


def without_jump(values: Mapping[str, Any], program: Program) -> Mapping[str, Any]:
    """JS passes a middleware's jump through the state. What it leads to is compared as the route."""
    if any(name.endswith(_HOOKS) for name in program.nodes) and "jump_to" not in program.keys:
        return {key: value for key, value in values.items() if key != _JUMP}
    return values


def is_cleared(message: BaseMessage) -> bool:
    """Whether JS's context editing has replaced this message in the state. The port's state keeps it."""
    return "context_editing" in vars(message).get("response_metadata", ())


def is_hook(node: str) -> bool:
    """Whether this is a middleware's node."""
    return node.endswith(_HOOKS)


def restates(js_node: str) -> bool:
    """Whether a node may return the state that it was given, as well as its changes."""
    return is_hook(js_node) or js_node == "model_request"


def drop_idle_steps(run: Run) -> None:
    """Remove the step in which JS's model node does nothing, after a `return_direct` call among others."""
    nested = [graph for scope in run.scopes() for graph in scope.graphs]
    for each in (run, *nested):
        if _JUMP not in each.graph.keys:
            continue
        kept = each.steps[:1]
        for step in each.steps[1:]:
            if _is_idle(step) and kept[-1].tasks[0].node == "tools":
                for task in kept[-1].tasks:
                    task.goto = step.tasks[0].goto
            else:
                kept.append(step)
        each.steps = kept


def _is_idle(step: Step) -> bool:
    task = step.tasks[0]
    return task.node == "model_request" and not task.models and task.update == [("messages", [])]


def signers(program: Program) -> set[str]:
    """The agents, at any depth, that sign a structured answer. JS leaves that one reply unsigned."""
    names = {program.name} if "structured_response" in program.keys else set()
    return names.union(*[signers(each) for node in program.nodes.values() for each in node.subgraphs])
