"""A graph with shared keys that a node only calls: whose the thread is, and if it is left running."""

import asyncio
from functools import lru_cache, partial
from typing import Annotated

import pytest
from celery.local import Proxy

from sharedgraph import (
    AgentMiddleware,
    LeaseLostError,
    MemorySaver,
    MessagesState,
    ScopeMismatchError,
    ScriptedModel,
    SharedValue,
    create_agent,
    tool,
)
from tests.support import chain, thread


class Profile(MessagesState):
    facts: Annotated[dict, SharedValue.on("user_id")]


profile = chain(Profile, ("look", lambda state: None))
with_saver = chain(Profile, ("look", lambda state: None), checkpointer=MemorySaver())
TABLE = {"profile": profile}


def later(state):
    return state["messages"][-1].text == "later" or None


class Desk:
    shared = profile

    def __init__(self):
        self.own = profile

    def __call__(self, state):
        return later(state) and profile.invoke({})

    def of_class(self, state):
        return later(state) and self.shared.invoke({})

    def of_self(self, state):
        return later(state) and self.own.invoke({})

    def through_helper(self, state):
        return self.of_self(state)

    def unrelated(self, state):
        return None


desk = Desk()
look = tool(lambda: profile.invoke({}), name="look")


@lru_cache
def get_profile():
    return profile


def agent(*tools, **hooks):
    return create_agent(ScriptedModel(lambda _: "ok"), tools, middleware=[AgentMiddleware(**hooks)])


NODES = {
    "global": lambda state: later(state) and profile.invoke({}),
    "closure": (lambda graph: lambda state: later(state) and graph.invoke({}))(profile),
    "partial": partial(lambda graph, state: later(state) and graph.invoke({}), profile),
    "table": lambda state: later(state) and TABLE["profile"].invoke({}),
    "attribute": lambda state: later(state) and desk.own.invoke({}),
    "getter": lambda state: later(state) and get_profile().invoke({}),
    "with its own saver": lambda state: later(state) and with_saver.invoke({}),
    "callable": desk,
    "class attribute": desk.of_class,
    "helper method": desk.through_helper,
    "tool": lambda state: later(state) and look.invoke({}),
    "agent's tool": agent(look),
    "hook": agent(before_model=lambda state, runtime: desk(state)),
    "model wrapper": agent(wrap_model_call=lambda request, go: desk(request.state) or go(request)),
    "tool wrapper": agent(wrap_tool_call=lambda request, go: desk(request.state) or go(request)),
}


@pytest.mark.parametrize("how", NODES)
def test_a_thread_is_owned_before_that_graph_is_first_called(how, backend):
    graph = chain(MessagesState, ("step", NODES[how]), **backend)
    graph.invoke({"messages": "private"}, thread(user_id="ann"))
    with pytest.raises(ScopeMismatchError):
        graph.invoke({"messages": "hi"}, thread(user_id="bob"))
    assert len(backend["checkpointer"].list_threads(user_id="ann")) == 1


def test_a_graph_that_no_node_names_gives_no_owner(backend):
    graph = chain(MessagesState, desk.unrelated, **backend)
    graph.invoke({"messages": "hi"}, thread(user_id="ann"))
    assert len(graph.invoke({"messages": "hi"}, thread(user_id="bob"))["messages"]) == 2


def test_an_attribute_is_not_taken_for_the_graph_of_that_name():
    graph = chain(
        MessagesState, ("step", lambda state: later(state) and state.profile), checkpointer=MemorySaver()
    )
    graph.invoke({"messages": "hi"}, thread(user_id="ann"))
    assert len(graph.invoke({"messages": "hi"}, thread(user_id="bob"))["messages"]) == 2


def test_a_lazy_object_that_a_node_names_stays_asleep():
    woken = []
    client = Proxy(lambda: woken.append(True))
    graph = chain(
        MessagesState, ("step", lambda state: later(state) and client.send()), checkpointer=MemorySaver()
    )
    graph.invoke({"messages": "hi"}, thread())
    assert not woken


@pytest.mark.parametrize("forgotten", [False, True])
def test_a_graph_left_in_the_background_writes_unless_its_user_is_forgotten(forgotten, backend):
    async def main():
        began, go, left = asyncio.Event(), asyncio.Event(), []

        async def summarise(state):
            began.set()
            await go.wait()
            return {"facts": {"summary": ["tea"]}}

        async def start(state):
            left.append(asyncio.create_task(chain(Profile, summarise).ainvoke({})))
            await began.wait()

        graph = chain(Profile, start, **backend)
        await graph.ainvoke({"messages": "hi"}, thread(user_id="ann"))
        if forgotten:
            graph.forget_scope(user_id="ann")
        go.set()
        return await asyncio.gather(*left, return_exceptions=True)

    [outcome] = asyncio.run(main())
    assert isinstance(outcome, LeaseLostError if forgotten else dict)
    assert [item.key for item in backend["store"].search(())] == ([] if forgotten else ["summary"])
