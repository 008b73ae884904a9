"""The graphs, and the child processes, that the storage tests share."""

import multiprocessing
import operator
import sqlite3
from contextlib import closing, contextmanager
from typing import Annotated, TypedDict

from sharedgraph import END, START, MessagesState, SharedValue, StateGraph, interrupt
from tests.support import chain


def add(stored, update):
    return {"n": (stored or {"n": 0})["n"] + update["n"]}


class Chat(MessagesState):
    info: Annotated[dict, SharedValue.on("user_id")]


def chat(before=lambda: None, **options):
    """Echoes each message, and remembers the latest."""

    def reply(state):
        before()
        said = state["messages"][-1].content
        return {"messages": [("assistant", said[::-1])], "info": {"last": {"said": said}}}

    return chain(Chat, reply, **options)


def say(text):
    return {"messages": [("user", text)]}


def contents(graph, config):
    return [message.content for message in graph.get_state(config).values.get("messages", [])]


class Count(TypedDict):
    until: int
    steps: Annotated[list[int], operator.add]
    totals: Annotated[dict, SharedValue.on("user_id", reducer=add)]


def counter(**options):
    """Each step records its number, and adds one to its thread's total and to the user's."""

    def step(state, config):
        name = str(config["configurable"]["thread_id"])
        return {"steps": [len(state["steps"])], "totals": {name: {"n": 1}, "all": {"n": 1}}}

    builder = StateGraph(Count).add_node(step).add_edge(START, "step")
    builder.add_conditional_edges(
        "step", lambda state: END if len(state["steps"]) >= state["until"] else "step"
    )
    return builder.compile(**options).with_config(recursion_limit=10**6)


def totals(store, user="u"):
    return {
        item.key: item.value["n"] for item in store.search(("scoped", "user_id", "totals", user), limit=None)
    }


def asking(**options):
    """A chat whose subgraph pauses for an answer."""

    def ask(state):
        return {"messages": [("assistant", interrupt({"question": "Go on? " * 10}))]}

    return chain(Chat, ("inner", chain(MessagesState, ask)), **options)


@contextmanager
def child(work, *args):
    """Run `work` in a forked process, which is killed if it outlasts the block."""
    process = multiprocessing.get_context("fork").Process(target=work, args=args)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def succeeds(process):
    process.join(120)
    return process.exitcode == 0


def sql(place, statement, *params):
    """Run a statement behind the product's back. `{}` stands for the start of its tables' names."""
    if place.address.startswith("postgresql://"):
        import psycopg

        with psycopg.connect(place.address, autocommit=True) as connection:
            statement = statement.format(f"{place.schema}.sharedgraph_").replace("?", "%s")
            cursor = connection.execute(statement, params)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(place.address, isolation_level=None)) as connection:
        return connection.execute(statement.format("sharedgraph_"), params).fetchall()
