"""Graphs that show which scope a run has been given."""

from typing import Annotated, Any

from typing_extensions import TypedDict

from sharedgraph import START, SharedValue, StateGraph


class Seen(TypedDict):
    seen: Any


def look(state, config, runtime):
    """Which of the keys that the client has named reach the node, by each way."""
    ways = {"config": config["configurable"], "context": runtime.context, "metadata": config["metadata"]}
    keys = ("user_id", "userId", "customer", "org_id", "orgId", "tenant", "langgraph_auth_user_id", "colour")
    return {"seen": {way: {key: given[key] for key in keys if key in given} for way, given in ways.items()}}


undeclared = StateGraph(Seen).add_node(look).add_edge(START, "look").compile()


class Pads(Seen):
    of_thread: Annotated[dict[str, dict], SharedValue.on("thread_id")]
    of_assistant: Annotated[dict[str, dict], SharedValue.on("assistant_id")]


def sign(state, config):
    entry = {config["configurable"]["user_id"]: {"signed": True}}
    return {"seen": sorted(state["of_thread"]), "of_thread": entry, "of_assistant": entry}


class OrgPads(Seen):
    of_thread: Annotated[dict[str, dict], SharedValue.on("org_id", "thread_id")]
    of_assistant: Annotated[dict[str, dict], SharedValue.on("org_id", "thread_id")]


org_pads = StateGraph(OrgPads).add_node(sign).add_edge(START, "sign").compile()
pads = StateGraph(Pads).add_node(sign).add_edge(START, "sign").compile()
