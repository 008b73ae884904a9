"""A count that belongs to one thread, and a delivery note that follows its customer from Monday to Friday."""

import re
from dataclasses import dataclass

from sharedgraph import (
    AgentState,
    AIMessage,
    ChatModel,
    Command,
    MemorySaver,
    MemoryStore,
    ToolMessage,
    ToolRuntime,
    create_agent,
    tool,
)

PARCELS = {"P1": "is on the van", "P2": "is being packed"}


@dataclass
class Caller:
    user_id: str


class Desk(AgentState):
    lookups: int


@tool
def track(parcel: str, runtime: ToolRuntime[Caller]) -> Command:
    """Say where a parcel is."""
    shelf = ("callers", runtime.context.user_id)
    runtime.store.put(shelf, "last_asked", {"parcel": parcel})
    note = runtime.store.get(shelf, "delivery")
    text = f"{parcel} {PARCELS.get(parcel, 'is unknown')}." + (
        f" We will {note.value['wish']}." if note else ""
    )
    lookups = runtime.state.get("lookups", 0) + 1
    return Command(update={"lookups": lookups, "messages": [ToolMessage(text, runtime.tool_call_id)]})


class Clerk(ChatModel):
    """A model of your own needs one method. This one follows two rules, and is no language model."""

    def generate(self, call):
        last = call.messages[-1]
        if last.type == "tool":
            return last.text
        return AIMessage(tool_calls=[{"name": "track", "args": {"parcel": re.findall(r"P\d", last.text)[0]}}])


store = MemoryStore()
store.put(("callers", "noor"), "delivery", {"wish": "ring twice"})
agent = create_agent(
    Clerk(),
    [track],
    state_schema=Desk,
    context_schema=Caller,
    checkpointer=MemorySaver(),
    store=store,
    thread_owner=["user_id"],
)


def ask(user, thread_id, text, **more):
    state = agent.invoke(
        {"messages": text, **more}, {"configurable": {"thread_id": thread_id}}, context=Caller(user)
    )
    print(f"{user} on {thread_id}: {text} -> {state['messages'][-1].text}")
    print(f"  lookups: {state['lookups']}, messages: {len(state['messages'])}")


if __name__ == "__main__":
    ask("noor", "monday", "Where is P2?")
    ask("noor", "monday", "And P1?")
    ask("noor", "friday", "Any news of P2?")
    if asked := store.get(("callers", "noor"), "last_asked"):
        print("noor last asked about", asked.value)
    ask("piet", "carried-over", "Where is P1?", lookups=10)
