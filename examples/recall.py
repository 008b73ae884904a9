"""An agent that recalls the few relevant facts from thousands, and never loads the rest."""

import re
from itertools import product
from typing import Annotated
from zlib import crc32

from pydantic import BaseModel

from sharedgraph import (
    AIMessage,
    Command,
    MemorySaver,
    MemoryStore,
    MessagesState,
    ScriptedModel,
    SharedEntries,
    SharedValue,
    ToolMessage,
    ToolRuntime,
    create_agent,
    tool,
)

DIMS = 256


class Fact(BaseModel):
    text: str


class State(MessagesState):
    facts: Annotated[SharedEntries[Fact], SharedValue.on("user_id", lazy=True)]


@tool
def recall(topic: str, runtime: ToolRuntime) -> str:
    """Look up what is known about the user on a topic."""
    found = runtime.state["facts"].search(query=topic, limit=2)
    return " ".join(fact.text for fact in found.values()) or "Nothing is known."


@tool
def remember(text: str, runtime: ToolRuntime) -> Command:
    """Keep a fact about the user."""
    saved = ToolMessage("Saved.", tool_call_id=runtime.tool_call_id)
    return Command(update={"facts": {text: Fact(text=text)}, "messages": [saved]})


def embed(texts):
    """Counts words, in place of a model such as init_embeddings("openai:text-embedding-3-small")."""
    vectors = [[0] * DIMS for _ in texts]
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.findall(r"[a-z]{3,}", text.lower()):
            vector[crc32(word.encode()) % DIMS] += 1
    return vectors


def assistant(messages):
    """Stands in for a real model, such as "claude-sonnet-5-6"."""
    last = messages[-1]
    if last.type == "tool":
        return last.text
    if last.text.endswith("?"):
        return AIMessage(tool_calls=[{"name": "recall", "args": {"topic": last.text}}])
    return AIMessage(tool_calls=[{"name": "remember", "args": {"text": last.text}}])


agent = create_agent(
    ScriptedModel(assistant),
    [recall, remember],
    state_schema=State,
    checkpointer=MemorySaver(),
    store=MemoryStore(index={"embed": embed, "dims": DIMS, "fields": ["text"]}),
)


def say(user_id, thread_id, text, **more):
    config = {"configurable": {"user_id": user_id, "thread_id": thread_id}}
    reply = agent.invoke({"messages": text, **more}, config)["messages"][-1]
    print(f"{user_id}: {text} -> {reply.text}")


if __name__ == "__main__":
    print("The model is scripted.")
    days = product(range(1000), ["Walked to work", "Cooked soup", "Read a novel"])
    diary = {f"{day} {deed}": Fact(text=f"{deed} on day {day}.") for day, deed in days}
    print(f"Ines starts with {len(diary):,} facts.")
    say("ines", "monday", "My dog Biscuit is a beagle.", facts=diary)
    say("ines", "tuesday", "The dog fears thunder.")
    say("ines", "friday", "What about my dog?")
    say("otto", "other", "What about my dog?")
