"""A chat agent that remembers what each user tells it, in all of that user's threads, once they approve.

    pip install ".[server]"
    export KEY=$(openssl rand -hex 16)
    API_KEYS=ann:$KEY sharedgraph serve examples/served_agent/langgraph.json &
    curl localhost:2024/runs/wait -H "x-api-key: $KEY" \\
        --json '{"assistant_id": "agent", "input": {"messages": "hi"}}'

Its model is scripted: say "Remember that I like tea". For a real one set MODEL, such as "openai:gpt-6-luna".
"""

import os
from typing import Annotated
from uuid import uuid4

from sharedgraph import (
    START,
    AIMessage,
    Command,
    MessagesState,
    ScriptedModel,
    SharedValue,
    StateGraph,
    SystemMessage,
    ToolMessage,
    ToolNode,
    ToolRuntime,
    init_chat_model,
    interrupt,
    tool,
    tools_condition,
)


class State(MessagesState):
    notes: Annotated[dict[str, dict], SharedValue.on("user_id")]


@tool
def remember(fact: str, runtime: ToolRuntime) -> Command | str:
    """Save a fact about the user."""
    # Front ends such as agent-chat-ui show a request of this shape as buttons.
    answer = interrupt(
        {
            "action_requests": [{"name": "remember", "args": {"fact": fact}}],
            "review_configs": [{"action_name": "remember", "allowed_decisions": ["approve", "reject"]}],
        }
    )
    if answer["decisions"][0]["type"] != "approve":
        return "The user does not want that saved."
    saved = ToolMessage("Saved.", runtime.tool_call_id)
    return Command(update={"notes": {str(uuid4()): {"fact": fact}}, "messages": [saved]})


def script(messages):
    system, *_, last = messages
    if last.type == "human" and last.text.startswith("Remember that "):
        fact = last.text.removeprefix("Remember that ")
        return AIMessage(tool_calls=[{"name": "remember", "args": {"fact": fact}}])
    return system.text


model = init_chat_model(os.environ["MODEL"]) if "MODEL" in os.environ else ScriptedModel(script)


async def reply(state):
    notes = "; ".join(note["fact"] for note in state["notes"].values()) or "nothing"
    prompt = [SystemMessage(f"The user has told you: {notes}"), *state["messages"]]
    return {"messages": await model.bind_tools([remember]).ainvoke(prompt)}


# The server supplies the checkpointer, the store and the `user_id`.
graph = (
    StateGraph(State)
    .add_node(reply)
    .add_node("tools", ToolNode([remember]))
    .add_edge(START, "reply")
    .add_conditional_edges("reply", tools_condition)
    .add_edge("tools", "reply")
    .compile()
)
