"""A node's calls may come in any order, and the difference that a replay reports does not depend on it."""

import operator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import permutations
from typing import Annotated, TypedDict

import pytest

from sharedgraph import HumanMessage, MemoryStore, ScriptedModel, assert_replays, replay, tool
from tests.support import chain

model, store = ScriptedModel([]), MemoryStore()


class State(TypedDict):
    text: str
    log: Annotated[list, operator.add]


@tool
def echo(text: str) -> str:
    """Echo."""
    return text


inner = chain(State, ("inner", lambda state: {}))

# For each kind of call: how JS makes it, how the port does, and where its text is compared.
KINDS = {
    "model": ("new Scripted().invoke(text)", model.invoke, "model[0].messages[0].content"),
    "tool": ("echo.invoke({ text })", lambda text: echo.invoke({"text": text}), "tool.args.text"),
    "subgraph": ("inner.invoke({ text })", lambda text: inner.invoke({"text": text}), "subgraph.input.text"),
    "store.put": (
        'store.put(["notes"], "last", { text })',
        lambda text: store.put(("notes",), "last", {"text": text}),
        "store.put.value.text",
    ),
}


@pytest.fixture
def trace_of(recorded):
    return lambda kind: recorded(
        """
        import { tool } from "@langchain/core/tools";
        import { z } from "zod";
        const schema = z.object({ text: z.string() });
        const echo = tool(({ text }) => text, { name: "echo", description: "Echo.", schema });
        const inner = chain({ inner: () => ({}) });
        const all = async (state, { store }) => {
          for (const text of ["about apples", "about birds", "about cats"]) await CALL;
          return {};
        };
        await chain({ all }, { store: new lg.InMemoryStore() }).invoke({ text: "" });
        """.replace("CALL", KINDS[kind][0])
    )


def port(call, texts, threads):
    """Its calls come in this order, each on a new thread or all on the node's."""

    def all(state):
        with ExitStack() as stack:
            for text in texts:
                if threads:
                    stack.enter_context(ThreadPoolExecutor(1)).submit(call, text).result()
                else:
                    call(text)

    return chain(State, all, store=store)


def reports(trace, kind, texts, threads):
    """What is reported, over every order of the calls."""
    ports = [port(KINDS[kind][1], order, threads) for order in set(permutations(texts))]
    found = [replay(trace, each).difference for each in ports]
    return {each and (each.path, str(each.js), str(each.python)) for each in found}


@pytest.mark.parametrize("kind", KINDS)
def test_every_order_gives_one_report(trace_of, kind):
    trace, right = trace_of(kind), ["about apples", "about birds", "about cats"]
    for threads in (False, True):
        assert reports(trace, kind, right, threads) == {None}
        [(path, js, python)] = reports(trace, kind, [*right, "about dogs"], threads)
        assert (path, js) == (kind, "nothing") and "about dogs" in python
        [wrong] = reports(trace, kind, ["about pears", *right[1:]], threads)
        assert wrong == (KINDS[kind][2], "about apples", "about pears")
    [reworded] = reports(trace, kind, ["on apples", "on birds", "on cats"], threads=True)
    assert reworded == (KINDS[kind][2], "about apples", "on apples")


def test_calls_on_one_thread_are_reported_in_order_as_they_were_made(trace_of):
    def all(state):
        chat = [HumanMessage("something else")]
        chat.append(model.invoke(chat))
        model.invoke("about apples, again")

    found = replay(trace_of("model"), chain(State, all)).difference
    assert (found.path, found.python) == ("model[0].messages[0].content", "something else")


def test_a_surplus_write_can_be_ignored(trace_of):
    assert_replays(trace_of("store.put"), port(KINDS["store.put"][1], "abcd", False), ignore=["store.put"])
