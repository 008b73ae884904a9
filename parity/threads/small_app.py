"""The port of small_app.mjs."""

import operator
from typing import Annotated

from typing_extensions import TypedDict

from sharedgraph import START, AIMessage, MessagesState, ScriptedModel, Send, StateGraph, interrupt

model = ScriptedModel(lambda messages: AIMessage(f"seen {len(messages)}"))


class Asking(TypedDict):
    topic_name: str
    given_answer: str


class State(MessagesState, Asking):
    step_log: Annotated[list[str], operator.add]


def ask_user(state):
    return {"given_answer": interrupt("sure?") if state["topic_name"] == "asking" else "none"}


builder = (
    StateGraph(State)
    .add_node("make_plan", lambda state: {"messages": [model.invoke(state["messages"])]})
    .add_node("side_job", lambda _: {"step_log": ["side"]})
    .add_node("do_work", lambda state: {"step_log": [state["topic_name"]]})
    .add_node("sum_up", lambda _: {"step_log": ["sum"]})
    .add_node("review", StateGraph(Asking).add_node(ask_user).add_edge(START, "ask_user").compile())
    .add_node("wrap_up", lambda state: {"step_log": [state["given_answer"]]})
    .add_edge(START, "make_plan")
    .add_edge(START, "side_job")
    .add_conditional_edges("make_plan", lambda _: [Send("do_work", {"topic_name": name}) for name in "xy"])
    .add_edge("do_work", "sum_up")
    .add_conditional_edges("sum_up", lambda _: "review")
    .add_edge(["side_job", "review"], "wrap_up")
)
