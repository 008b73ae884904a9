"""The chat that the load script drives, and the audit of what it leaves behind.

A turn has two steps: one counts it in the user's shared entries, and one calls a model.
"""

import time
from collections import Counter
from typing import Annotated

from celery import Celery

from sharedgraph import (
    START,
    ChatModel,
    MessagesState,
    PostgresSaver,
    PostgresStore,
    SharedValue,
    StateGraph,
    register_graph,
)
from sharedgraph.storage.sql import delta_cache, leases

FILLER = " and so on" * 28  # A message is about 300 characters.


def add(stored, update):
    return {"turns": (stored or {"turns": 0})["turns"] + update["turns"]}


class State(MessagesState):
    counts: Annotated[dict[str, dict], SharedValue.on("user_id", reducer=add)]


class Model(ChatModel):
    def __init__(self, latency):
        self.latency = latency

    def generate(self, call):
        time.sleep(self.latency)
        return call.messages[-1].text


def count(state, config):
    """The entry is named for its user, so it shows if another ever sees it."""
    return {"counts": {config["configurable"]["user_id"]: {"turns": 1}}}


def build(saver, store, latency=0.0, reply=None):
    model = Model(latency)

    def answer(state):
        message = model.invoke(state["messages"])
        message.name = " ".join(state["counts"])
        return {"messages": message}

    builder = StateGraph(State).add_sequence([count, ("reply", reply or answer)]).add_edge(START, "count")
    return builder.compile(saver, store=store, name="chat")


def connect(postgres, redis, latency=0.0, lease_seconds=leases.LEASE_SECONDS, cache_megabytes=None):
    leases.LEASE_SECONDS = lease_seconds
    if cache_megabytes:
        delta_cache._CACHE_BYTES = cache_megabytes << 20
    app = Celery(broker=redis, backend=redis, broker_transport_options={"visibility_timeout": lease_seconds})
    app.conf.worker_prefetch_multiplier = 1
    graph = build(PostgresSaver(postgres), PostgresStore(postgres), latency)
    return app, graph, register_graph(app, graph)


def plan(users, threads, turns, burst=1, tag="t"):
    """The `(input, config)` of each turn. A thread gets `burst` turns in a row, so they meet."""
    calls = []
    for turn in range(turns):
        thread = turn // burst % threads
        scope = {"thread_id": f"{tag}{thread}", "user_id": f"{tag}{thread % users}"}
        calls.append(({"messages": f"{turn}{FILLER}"}, {"configurable": scope}))
    return calls


def audit(graph, calls):
    """Count what differs from each turn having been taken once, by its own user."""
    sent, turns = {}, Counter()
    for given, config in calls:
        scope = config["configurable"]
        sent.setdefault((scope["thread_id"], scope["user_id"]), Counter())[given["messages"]] += 1
        turns[scope["user_id"]] += 1
    faults = dict.fromkeys(["lost", "doubled", "unanswered", "leaks", "wrong_counters"], 0)
    for (thread, user), expected in sent.items():
        messages = graph.get_state({"configurable": {"thread_id": thread}}).values.get("messages", [])
        found = Counter(message.text for message in messages if message.type == "human")
        faults["lost"] += (expected - found).total()
        faults["doubled"] += (found - expected).total()
        for message, following in zip(messages, [*messages[1:], None], strict=False):
            if message.type == "human":
                faults["unanswered"] += not (
                    following and following.type == "ai" and following.text == message.text
                )
            else:
                faults["leaks"] += message.name != user
        faults["doubled"] += max(0, len(messages) - 2 * found.total())
    for user, expected in turns.items():
        items = graph.store.search(("scoped", "user_id", "counts", user))
        faults["wrong_counters"] += {item.key: item.value for item in items} != {user: {"turns": expected}}
    return faults
