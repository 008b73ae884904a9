"""The graphs that the server's tests serve."""

import asyncio
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typing_extensions import TypedDict

from sharedgraph import (
    START,
    AIMessage,
    MessagesState,
    ScriptedModel,
    SharedValue,
    StateGraph,
    ToolNode,
    interrupt,
    tool,
    tools_condition,
)


def chain(schema, *nodes, context=None):
    builder = StateGraph(schema, context_schema=context).add_sequence(nodes)
    return builder.add_edge(START, nodes[0].__name__)


@tool
def weather(city: str) -> str:
    """The weather in a city, once the user allows it."""
    return "sunny" if city == "Rome" else interrupt({"allow": city})


def script(messages):
    last = messages[-1]
    if last.type == "tool":
        return f"It is {last.text}"
    if last.text.startswith("weather in "):
        return AIMessage(tool_calls=[{"name": "weather", "args": {"city": last.text.split()[-1]}}])
    return f"Echo: {last.text}"


async def model(state):
    return {"messages": await ScriptedModel(script).ainvoke(state["messages"])}


chat = (
    chain(MessagesState, model)
    .add_node("tools", ToolNode([weather]))
    .add_conditional_edges("model", tools_condition)
    .add_edge("tools", "model")
    .compile()
)
nested = StateGraph(MessagesState).add_node("inner", chat).add_edge(START, "inner").compile()


def meddle(state, config):
    """Edits its copy of the conversation, as the config says, and hands all of it back."""
    messages = state["messages"]
    match config["configurable"].get("edit"):
        case "clear":
            messages.clear()
        case "append":
            messages.append(AIMessage("Added"))
        case "rewrite":
            messages[0].content = "Rewritten"
    return {"messages": messages}


meddling = chain(MessagesState, meddle).compile()


class Log(TypedDict):
    log: Annotated[list[str], operator.add]


async def wait_for_gate(config):
    """Wait until the file that the config names as its `gate` exists."""
    gate = config["configurable"].get("gate")
    while gate and not Path(gate).exists():
        await asyncio.sleep(0.01)


def first(state, writer):
    writer("first")
    return {"log": ["first"]}


async def second(state, config, writer):
    writer("second")
    for _ in range(config["configurable"].get("flood", 0)):
        writer("x" * 100_000)
    await wait_for_gate(config)
    if error := config["configurable"].get("fail"):
        raise RuntimeError(error)
    return {"log": ["second"]}


def third(state):
    return {"log": ["third"]}


steps = chain(Log, first, second, third).compile()


def add(old, new):
    return {"n": (old or {"n": 0})["n"] + new["n"]}


class Counted(Log):
    counts: Annotated[dict[str, dict], SharedValue.on("user_id", reducer=add)]


def count(state):
    return {"counts": {"turns": {"n": 1}}}


counter = chain(Counted, count, second).compile()


class Team(TypedDict):
    seen: Any
    plans: Annotated[dict[str, dict], SharedValue.on("org_id")]
    tips: Annotated[dict[str, dict], SharedValue.on("assistant_id")]


@dataclass
class Who:
    user_id: str = "nobody"
    tone: str = "plain"


def look(state, config, runtime):
    keys = ("user_id", "userId", "org_id", "assistant_id", "colour")
    seen = {key: config["configurable"].get(key) for key in keys}
    user = runtime.server_info.user
    seen.update(context=vars(runtime.context), identity=user.identity, plans=sorted(state["plans"]))
    return {"seen": seen, "tips": {user.identity: {"text": f"a tip from {user.identity}"}}}


team = chain(Team, look, context=Who).compile()


class Files(Log):
    files: Annotated[dict[str, dict], SharedValue.on("project_id")]


def list_files(state):
    return {"log": list(state["files"])}


def call_hidden(state):
    return chain(Files, list_files).compile().invoke({})


hiding = chain(Log, call_hidden).compile(thread_owner=("user_id",))


async def made_for(config):
    """A factory, whose graph says whom it was made for."""
    user = config["configurable"].get("user_id")

    def greet(state):
        return {"log": [f"made for {user}"]}

    return chain(Log, greet).compile(thread_owner=())
