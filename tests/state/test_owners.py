"""Whose a thread is, on graphs that declare owner keys and on those that do not."""

from dataclasses import dataclass
from typing import Annotated

import pytest

from sharedgraph import (
    START,
    CachePolicy,
    Command,
    ConfigError,
    MemoryCache,
    MessagesState,
    MissingScopeError,
    ScopeMismatchError,
    SharedValue,
    StateGraph,
    interrupt,
)
from tests.support import chain, thread


class ByUser(MessagesState):
    facts: Annotated[dict, SharedValue.on("user_id")]


class ByOrg(MessagesState):
    rules: Annotated[dict, SharedValue.on("org_id")]


@dataclass
class Context:
    user_id: object = None


def listen(state):
    return None


def texts(values):
    return [message.text for message in values.get("messages", [])]


@pytest.mark.parametrize("anns", ["user_id", "userId"])
@pytest.mark.parametrize("bobs", ["user_id", "userId"])
def test_the_user_owns_a_thread_on_a_graph_without_shared_keys(anns, bobs, backend, through):
    graph = through(chain(MessagesState, listen, **backend))
    graph.invoke({"messages": "secret"}, thread(**{anns: "ann"}))
    bob = thread(**{bobs: "bob"})
    for call, args in [
        ("invoke", ({"messages": "hi"}, bob)),
        ("get_state", (bob,)),
        ("get_state_history", (bob,)),
        ("update_state", (bob, {"messages": "hi"})),
    ]:
        with pytest.raises(ScopeMismatchError):
            getattr(graph, call)(*args)
    assert texts(graph.invoke({"messages": "me"}, thread(**{bobs: "ann"}))) == ["secret", "me"]


def test_a_call_need_not_name_the_user_but_cannot_name_nobody(backend):
    graph = chain(MessagesState, ("ask", lambda state: {"messages": interrupt("?")}), **backend)
    graph.invoke({"messages": "hi"}, thread(), context=Context("ann"))
    with pytest.raises(MissingScopeError):
        graph.invoke(Command(resume="yes"), thread(), context=Context(None))
    assert texts(graph.invoke(Command(resume="yes"), thread())) == ["hi", "yes"]


def test_a_thread_without_an_owner_goes_to_the_first_run_that_names_one(backend):
    graph = chain(MessagesState, listen, **backend)
    graph.invoke({"messages": "one"}, thread(), context=Context(None))
    assert texts(graph.get_state(thread(user_id="bob")).values) == ["one"]
    graph.invoke({"messages": "two"}, thread(user_id="ann"))
    with pytest.raises(ScopeMismatchError):
        graph.get_state(thread(user_id="bob"))


def test_a_group_chat_has_no_owner(backend):
    graph = chain(MessagesState, listen, thread_owner=(), **backend)
    graph.invoke({"messages": "one"}, thread(user_id="ann"))
    assert texts(graph.invoke({"messages": "two"}, thread(user_id="bob"))) == ["one", "two"]
    for call in graph.forget_scope, graph.export_scope:
        with pytest.raises(ConfigError, match="nothing can be found"):
            call(user_id="ann")


def test_the_user_owns_a_thread_beside_other_scope_keys(backend):
    graph = chain(ByOrg, listen, **backend)
    graph.invoke({"messages": "secret"}, thread(org_id="acme", user_id="ann"))
    with pytest.raises(ScopeMismatchError):
        graph.get_state(thread(org_id="acme", user_id="bob"))


def test_history_without_an_owner_is_given_to_nobody_until_one_is_set(backend):
    chain(MessagesState, listen, **backend).invoke({"messages": "secret"}, thread())
    graph = chain(ByUser, listen, **backend)
    bob = thread(user_id="bob")
    for call in (
        lambda: graph.invoke({"messages": "hi"}, bob),
        lambda: graph.get_state(bob),
        lambda: list(graph.get_state_history(bob)),
        lambda: graph.update_state(bob, {"messages": "hi"}),
    ):
        with pytest.raises(ScopeMismatchError, match=r'saver.set_owner\("t", user_id=...\)'):
            call()
    assert texts(graph.get_state(thread()).values) == ["secret"]
    backend["checkpointer"].set_owner("t", user_id="ann")
    assert texts(graph.invoke({"messages": "me"}, thread(user_id="ann"))) == ["secret", "me"]


@pytest.mark.parametrize("stored_as", ["user_id", "userId"])
def test_export_and_forget_find_the_users_threads_on_any_graph(stored_as, backend):
    graph = chain(MessagesState, listen, **backend)
    for user in ("ann", "bob"):
        graph.invoke({"messages": user}, thread(user, **{stored_as: user}))
    assert [each["thread_id"] for each in graph.export_scope(user_id="ann")["threads"]] == ["ann"]
    graph.forget_scope(user_id="ann")
    assert [each.thread_id for each in backend["checkpointer"].list_threads()] == ["bob"]


@pytest.mark.parametrize("thread_owner", [None, ("org_id",), ()])
def test_the_cache_keeps_users_apart_whoever_owns_the_thread(thread_owner):
    def who(state, config):
        return {"messages": config["configurable"]["user_id"]}

    builder = StateGraph(MessagesState).add_node(who, cache_policy=CachePolicy()).add_edge(START, "who")
    graph = builder.compile(cache=MemoryCache(), thread_owner=thread_owner)
    results = [graph.invoke({}, thread(user_id=user, org_id="acme")) for user in "abab"]
    assert "".join(texts(result)[0] for result in results) == "abab"


def test_a_group_chat_that_its_first_user_came_to_own_can_be_opened(backend):
    chain(MessagesState, listen, **backend).invoke({"messages": "one"}, thread(user_id="ann"))
    group = chain(MessagesState, listen, thread_owner=(), **backend)
    with pytest.raises(ScopeMismatchError, match="clear_owner"):
        group.invoke({"messages": "two"}, thread(user_id="bob"))
    backend["checkpointer"].clear_owner("t")
    assert texts(group.invoke({"messages": "two"}, thread(user_id="bob"))) == ["one", "two"]
    assert backend["checkpointer"].list_threads(user_id="ann") == []


def test_a_called_graph_cannot_bring_a_scope_key_of_its_own(backend):
    inner = chain(ByOrg, listen)
    config = thread(org_id="acme", user_id="ann")

    def caller(subgraphs=(), **options):
        builder = StateGraph(MessagesState).add_node("call", inner.invoke, subgraphs=subgraphs)
        return builder.add_edge(START, "call").compile(**options)

    with pytest.raises(ConfigError, match=r'"org_id".*subgraphs=.*thread_owner='):
        caller(**backend).invoke({"messages": "hi"}, config)
    backend["checkpointer"].delete_thread("t")
    for graph in (
        caller([inner], **backend),
        caller(thread_owner=("org_id",), **backend),
        caller(store=backend["store"]),
    ):
        assert texts(graph.invoke({"messages": "hi"}, config))[-1] == "hi"
