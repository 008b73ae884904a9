"""A small assistant with tools, a subgraph, an approval and shared entries. It is in docs/view.png."""

from typing import Annotated

from sharedgraph import (
    END,
    START,
    AIMessage,
    Command,
    MessagesState,
    SharedValue,
    StateGraph,
    ToolNode,
    interrupt,
    tool,
)


class State(MessagesState):
    profile: Annotated[dict[str, dict], SharedValue.on("user_id")]
    booking: dict


@tool
def find_trains(to: str, day: str) -> str:
    """List the trains to a city."""
    return "08:12 direct, €39. 10:47 with one change, €29."


def assistant(state):
    if state["messages"][-1].type == "human":
        call = {"name": "find_trains", "args": {"to": "Lyon", "day": "Friday"}, "id": "call_1"}
        return {"messages": AIMessage(tool_calls=[call])}
    return {
        "messages": AIMessage("The 08:12 is direct, so I will reserve that one."),
        "profile": {"last_trip": {"to": "Lyon", "day": "Friday"}},
    }


def route(state):
    last = state["messages"][-1]
    if last.tool_calls:
        return "tools"
    return "book" if "reserve" in last.text else END


def reserve(state):
    return {"booking": {"train": "08:12", "seat": "14A", "paid": False}}


def approve(state):
    return {"booking": {**state["booking"], "paid": interrupt("Pay €39 for seat 14A?")}}


book = StateGraph(State).add_sequence([reserve, approve]).add_edge(START, "reserve").compile()
builder = StateGraph(State).add_node(assistant).add_node("tools", ToolNode([find_trains]))
builder.add_node("book", book).add_edge(START, "assistant").add_edge("tools", "assistant")
builder.add_conditional_edges("assistant", route, ["tools", "book", END])
graph = builder.compile()


def talk(saver, store, thread_id="trip", user_id="ada", pay=None):
    stored = graph.with_storage(checkpointer=saver, store=store)
    config = {"configurable": {"thread_id": thread_id, "user_id": user_id}}
    profile = {"home": {"city": "Paris", "of": user_id}, "seat": {"prefers": "window"}}
    stored.invoke({"messages": "Get me to Lyon on Friday morning.", "profile": profile}, config)
    if pay is not None:
        stored.invoke(Command(resume=pay), config)
    return stored, config
