"""The graphs that `commands.py` names on its command lines."""

from typing import Annotated, TypedDict

from benchmarks.libraries import Sharedgraph
from benchmarks.served import shapes
from sharedgraph import END, START, MemorySaver, ScriptedModel, SharedValue, StateGraph

chat = shapes.chat(Sharedgraph(), ScriptedModel(lambda _: "".join(shapes.TOKENS)))
chat = chat.with_storage(checkpointer=MemorySaver())


class Plan(TypedDict):
    items: list[dict]
    done: int
    facts: Annotated[dict[str, dict], SharedValue.on("user_id", lazy=True)]


def tick_off(state):
    items = state["items"]
    items[state["done"]]["status"] = "done"
    return {"items": items, "done": state["done"] + 1}


def route(state):
    return "tick_off" if state["done"] < len(state["items"]) else END


plan = StateGraph(Plan).add_node(tick_off).add_edge(START, "tick_off")
plan = plan.add_conditional_edges("tick_off", route, ["tick_off", END]).compile()


def imported():
    """The port of the chat that is imported."""
    from parity.threads.graphs import port

    return port("chat")
