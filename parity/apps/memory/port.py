"""The port of app.cjs."""

import operator
import re
import time
from datetime import datetime, timezone
from typing import Annotated
from uuid import uuid4

from pydantic import Field

from sharedgraph import (
    END,
    START,
    MemorySaver,
    MemoryStore,
    MessagesState,
    SharedValue,
    StateGraph,
    ToolNode,
    ToolRuntime,
    init_chat_model,
    json_stringify,
    tool,
    tools_condition,
)


class State(MessagesState):
    turn_count: Annotated[int, operator.add]
    preferences: Annotated[dict[str, dict], SharedValue.on("user_id")]


@tool
def save_note(
    text: Annotated[str, Field(description="What to remember")],
    runtime: ToolRuntime,
    importance: Annotated[float, Field(ge=0, le=1)] = 0.5,
    noteId: Annotated[str | None, Field(description="The note to replace")] = None,
):
    """Save a note about the user, or replace one."""
    id = noteId or str(uuid4())
    note = {"text": text, "importance": importance, "saved_at": datetime.now(timezone.utc)}
    runtime.store.put(("notes", runtime.config["configurable"]["user_id"]), id, note)
    return f"Saved note {id}"


model = init_chat_model("gpt-4o-mini")


def read_preferences(state):
    asked = re.search(r"answer in (\w+)", state["messages"][-1].text, re.IGNORECASE)
    preferences = {"language": {"name": asked[1], "since": int(time.time() * 1000)}} if asked else {}
    return {"turn_count": 1, "preferences": preferences}


def call_model(state, config, store):
    items = store.search(("notes", config["configurable"]["user_id"]))
    notes = [{"id": i.key, "text": i.value["text"], "importance": i.value["importance"]} for i in items]
    system = (
        f"You are a personal assistant. It is {datetime.now(timezone.utc).isoformat()}.\n"
        f"Answer in {state['preferences'].get('language', {}).get('name', 'English')}.\n"
        f"Your notes: {json_stringify(notes, 2)}"
    )
    return {"messages": model.bind_tools([save_note]).invoke([("system", system), *state["messages"]])}


graph = (
    StateGraph(State)
    .add_node(read_preferences)
    .add_node(call_model)
    .add_node("tools", ToolNode([save_note]))
    .add_edge(START, "read_preferences")
    .add_edge("read_preferences", "call_model")
    .add_conditional_edges("call_model", tools_condition, ["tools", END])
    .add_edge("tools", "call_model")
    .compile(checkpointer=MemorySaver(), store=MemoryStore())
)
