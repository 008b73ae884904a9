"""Finds the tool calls that a step of an agent was running."""

from collections.abc import Mapping
from typing import Any

from sharedgraph.agents.tool_node import ToolNode, latest_turn, open_calls
from sharedgraph.codec import decode
from sharedgraph.program.model import Program
from sharedgraph.storage.deltas import Ref, read


def is_tool_node(program: Program | None, name: str) -> bool:
    node = program.nodes.get(name) if program else None
    return bool(node and node.action and isinstance(node.action.native, ToolNode))


def waiting_calls(values: Mapping[str, Ref]) -> list[Mapping[str, Any]]:
    """The calls of a state's last reply that have no result yet."""
    if "messages" not in values:
        return []
    reply, results = latest_turn(decode(read(values["messages"])))
    return open_calls(reply, results) if reply else []
