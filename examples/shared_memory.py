"""A user's facts follow them to a new thread, and stay hidden from another user.

python examples/shared_memory.py                      # a scripted model, no API key
python examples/shared_memory.py --db memory.db       # run it twice: the second run remembers
python examples/shared_memory.py --model gpt-6.2-sol  # a real model
"""

import argparse
import json
import operator
from contextlib import ExitStack
from uuid import uuid4

from pydantic import BaseModel, Field

from sharedgraph import (
    END,
    START,
    AIMessage,
    Annotation,
    MemorySaver,
    MemoryStore,
    ScriptedModel,
    SharedGraphError,
    SharedValue,
    StateGraph,
    ToolMessage,
    init_chat_model,
)


class Info(BaseModel):
    fact: str = Field(description="One thing that is true of the user")
    topic: str = Field(description="What that fact is about")


State = Annotation.Root(
    {
        "messages": Annotation(reducer=operator.add, default=list),
        # Threads that run with the same user_id share this key.
        "info": SharedValue.on("user_id"),
    }
)

PROMPT = """You are an assistant with a memory. You know this about the user:
<info>
{info}
</info>
Whenever the user tells you something new about themselves, save it with the Info tool."""


def build(model, checkpointer, store):
    model = model.bind_tools([{"name": "Info", "description": "Save a fact about the user", "schema": Info}])

    def call_model(state):
        facts = "\n".join(entry["fact"] for entry in state["info"].values())
        system = {"role": "system", "content": PROMPT.format(info=facts)}
        return {"messages": [model.invoke([system, *state["messages"]])]}

    def route(state):
        return "update_memory" if state["messages"][-1].tool_calls else END

    def update_memory(state):
        replies, memories = [], {}
        for call in state["messages"][-1].tool_calls:
            # A real model may send anything, and a bad entry would spoil every later prompt.
            if isinstance(call["args"].get("fact"), str):
                memories[str(uuid4())] = call["args"]
                replies.append(ToolMessage("Saved!", tool_call_id=call["id"]))
        return {"messages": replies, "info": memories}

    return (
        StateGraph(State)
        .add_node("call_model", call_model)
        .add_node("update_memory", update_memory)
        .add_edge(START, "call_model")
        .add_conditional_edges("call_model", route)
        .add_edge("update_memory", END)
        .compile(checkpointer=checkpointer, store=store)
    )


FACTS = {
    "pizza": {"fact": "The user likes pepperoni pizza", "topic": "Food"},
    "SF": {"fact": "The user just moved to San Francisco", "topic": "Location"},
}


def script(messages):
    """Stands in for a model. It knows only what its prompt says."""
    known = messages[0].text.split("<info>")[1].split("</info>")[0].strip().splitlines()
    for word, info in FACTS.items():
        if word in messages[-1].text and info["fact"] not in known:
            return AIMessage(tool_calls=[{"name": "Info", "args": info}])
    return f"I remember: {'; '.join(known)}." if known else "I know nothing about you yet."


CONVERSATIONS = [
    ("1", "1", ["hi", "i like pepperoni pizza", "i also just moved to SF"]),
    ("2", "1", ["where should i eat tonight?"]),
    ("3", "2", ["where should i eat tonight?"]),
]


def talk(graph):
    for thread_id, user_id, turns in CONVERSATIONS:
        config = {"configurable": {"thread_id": thread_id, "user_id": user_id}, "stream_mode": "updates"}
        print(f"\nThread {thread_id}, user {user_id}")
        for text in turns:
            print(f"  user:  {text}")
            for update in graph.stream({"messages": [{"role": "user", "content": text}]}, config):
                if "update_memory" in update:
                    for entry in update["update_memory"]["info"].values():
                        print(f"  saved: {entry['fact']}")
                elif reply := update["call_model"]["messages"][0].text:
                    print(f"  model: {reply}")
        print(f"  This thread holds {len(graph.get_state(config).values['messages'])} messages.")
    print()
    for user_id in ("1", "2"):
        items = graph.store.search(("scoped", "user_id", "info", user_id), limit=100)
        print(f"User {user_id}'s entries: {[item.value['fact'] for item in items]}")


def open_database(db):
    if db.startswith(("postgres://", "postgresql://")):
        from sharedgraph import PostgresSaver, PostgresStore

        return PostgresSaver(db), PostgresStore(db)
    from sharedgraph import SqliteSaver, SqliteStore

    return SqliteSaver(db), SqliteStore(db)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--db", metavar="PATH_OR_URL", help="an SQLite file or a Postgres URL")
    parser.add_argument("--model", help='a name for init_chat_model, such as "claude-sonnet-5-6"')
    parser.add_argument("--base-url", help="the model's server, if it is not the provider's own")
    parser.add_argument("--options", type=json.loads, default={}, help="more keywords for the model, as JSON")
    args = parser.parse_args()
    if args.model:
        model = init_chat_model(args.model, base_url=args.base_url, **args.options)
    else:
        print("The model is scripted: it answers from its prompt, and needs no API key.")
        model = ScriptedModel(script)
    with ExitStack() as stack:
        backend = (
            map(stack.enter_context, open_database(args.db)) if args.db else (MemorySaver(), MemoryStore())
        )
        talk(build(model, *backend))


if __name__ == "__main__":
    try:
        main()
    except SharedGraphError as error:
        raise SystemExit(str(error)) from None
