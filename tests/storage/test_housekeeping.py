"""Listing, deleting, copying and pruning threads, and exporting and forgetting a user."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, TypedDict

import pytest

from sharedgraph import (
    REMOVE_ALL_MESSAGES,
    START,
    CachePolicy,
    CheckpointNotFoundError,
    Command,
    ConfigError,
    MemoryCache,
    MemorySaver,
    MessagesState,
    MissingScopeError,
    RemoveMessage,
    ScopeMismatchError,
    SharedValue,
    StateGraph,
    ThreadBusyError,
    interrupt,
)
from sharedgraph.storage.sql.migrations import TABLES
from tests.backends import Place
from tests.storage.graphs import Chat, Count, asking, chat, contents, counter, say, sql, totals
from tests.support import chain, thread

ANN = thread(user_id="ann")


def ids(threads):
    return [each.thread_id for each in threads]


def test_list_and_delete(backend, through):
    graph, saver = chat(**backend), through(backend["checkpointer"])
    for name, user in ("a", 1), ("b", 10), ("c", 1), ("a", 1):
        graph.invoke(say("hi"), thread(name, user_id=user))
    assert ids(saver.list_threads()) == ["a", "c", "b"]
    assert ids(saver.list_threads(limit=1, offset=1)) == ["c"]
    assert [each[:2] for each in saver.list_threads(user_id=1)] == [(name, {"user_id": "1"}) for name in "ac"]
    with pytest.raises(MissingScopeError):
        saver.list_threads(user_id=None)
    saver.delete_thread("a")
    saver.delete_thread("never was")
    assert ids(saver.list_threads()) == ["c", "b"]
    graph.invoke(say("new"), thread("a", user_id=2))
    assert contents(graph, thread("a")) == ["new", "wen"]


def test_a_copy_has_the_history_and_the_owner_and_goes_its_own_way(backend, through):
    graph, saver = asking(**backend), through(backend["checkpointer"])
    graph.invoke(say("hi " * 50), ANN)
    saver.copy_thread("t", "copy")
    with pytest.raises(ConfigError, match="exists already"):
        saver.copy_thread("t", "copy")
    with pytest.raises(CheckpointNotFoundError):
        saver.copy_thread("missing", "other")
    graph.invoke(Command(resume="yes"), ANN)
    saver.delete_thread("t")
    with pytest.raises(ScopeMismatchError):
        graph.invoke(Command(resume="no"), thread("copy", user_id="bob"))
    graph.invoke(Command(resume="no"), thread("copy", user_id="ann"))
    assert contents(graph, thread("copy")) == ["hi " * 50, "no"]


def test_a_thread_that_is_given_away_refuses_its_former_owner(backend, through):
    graph, saver = chat(**backend), through(backend["checkpointer"])
    graph.invoke(say("hi"), ANN)
    saver.set_owner("t", user_id="bob")
    with pytest.raises(ScopeMismatchError):
        graph.invoke(say("mine?"), ANN)
    with pytest.raises(MissingScopeError):
        saver.set_owner("t")


def test_a_pruned_thread_resumes_inside_its_subgraph_and_remembers_its_runs(backend, through):
    graph, saver = asking(**backend), backend["checkpointer"]
    graph.invoke(say("one " * 80), ANN)
    result = graph.invoke(Command(resume="yes"), {**ANN, "run_id": "r"})
    graph.invoke(say("two " * 80), ANN)
    before = graph.get_state(ANN, subgraphs=True)
    assert through(saver).prune("t") == 7
    [only] = graph.get_state_history(ANN)
    assert (only.values, only.parent_config) == (before.values, None)
    assert graph.get_state(ANN, subgraphs=True).tasks == before.tasks
    assert graph.invoke(Command(resume="yes"), {**ANN, "run_id": "r"}) == result
    graph.invoke(Command(resume="no"), ANN)
    assert contents(graph, ANN) == ["one " * 80, "yes", "two " * 80, "no"]


def test_prune_keeps_what_a_subgraph_keeps_between_calls(backend):
    class Inner(MessagesState):
        calls: int

    def count(state):
        return {"calls": state.get("calls", 0) + 1, "messages": [("assistant", str(state.get("calls", 0)))]}

    graph = chain(MessagesState, ("inner", chain(Inner, count, checkpointer=True)), **backend)
    for _ in range(3):
        last = graph.invoke(say("hi"), ANN)["messages"][-1]
        backend["checkpointer"].prune("t")
    assert last.content == "2"


def test_export_has_that_users_entries_and_threads_alone(backend):
    graph = chat(**backend)
    graph.invoke(say("mine"), thread("a", user_id=1))
    graph.invoke(say("theirs"), thread("b", user_id=10))
    export = graph.export_scope(user_id=1)
    [entry], [found] = export["entries"], export["threads"]
    assert (entry["key"], entry["name"], entry["value"]) == ("info", "last", {"said": "mine"})
    assert [message.content for message in found["values"]["messages"]] == ["mine", "enim"]
    assert [update["task"] for update in found["updates"]] == ["__start__", "reply"]
    assert "theirs" not in repr(export)


def test_forget_takes_every_scope_with_that_value_and_no_other(backend):
    class State(TypedDict):
        own: Annotated[dict, SharedValue.on("org", "user_id")]
        team: Annotated[dict, SharedValue.on("org")]

    runs = []

    def note(state):
        runs.append(1)
        return {}

    builder = (
        StateGraph(State)
        .add_node(note, cache_policy=CachePolicy(key_func=lambda _: "same"))
        .add_edge(START, "note")
    )
    graph = builder.compile(**backend, cache=MemoryCache())
    for org, user in ("x", 1), ("y", 1), ("x", 10), (1, 2):
        graph.invoke({"own": {"e": {}}, "team": {"e": {}}}, thread(f"{org}{user}", org=org, user_id=user))
    graph.forget_scope(user_id=1)
    assert ids(backend["checkpointer"].list_threads()) == ["12", "x10"]
    left = [namespace[-2:] for namespace in backend["store"].list_namespaces()]
    assert left == [("team", "1"), ("team", "x"), ("team", "y"), ("1", "2"), ("x", "10")]
    for user, ran in (10, 4), (1, 5):
        graph.invoke({}, thread(f"again {user}", org="x", user_id=user))
        assert len(runs) == ran


def test_a_scope_that_names_nobody_is_refused(backend):
    graph = chat(**backend)
    for scope, error in (
        ({}, MissingScopeError),
        ({"user_id": None}, MissingScopeError),
        ({"userid": 1}, ConfigError),
    ):
        for call in graph.forget_scope, graph.export_scope:
            with pytest.raises(error, match="user_id"):
                call(**scope)


def test_forget_finds_the_scope_of_a_graph_that_a_node_calls(backend):
    graph = chain(MessagesState, ("call", lambda state: chat().invoke(state)), **backend)
    graph.invoke(say("hi"), ANN)
    graph.forget_scope(user_id="ann")
    assert backend["store"].search(()) == backend["checkpointer"].list_threads() == []
    graph.forget_scope(user_id="ann")


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_forget_waits_for_a_run_and_takes_its_writes_too(durability, backend):
    started, go = threading.Event(), threading.Event()
    graph = chat(lambda: (started.set(), go.wait(60)), **backend)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(graph.invoke, say("hi"), ANN, durability=durability)
        started.wait(60)
        try:
            with pytest.raises(ThreadBusyError):
                graph.with_config(busy_timeout=0).forget_scope(user_id="ann")
            with pytest.raises(ThreadBusyError):
                backend["checkpointer"].delete_thread("t", busy_timeout=0)
            forgetting = pool.submit(graph.forget_scope, user_id="ann")
        finally:
            go.set()
        running.result(), forgetting.result()
    assert backend["store"].search(()) == backend["checkpointer"].list_threads() == []


def test_forget_leaves_no_row(place, tmp_path):
    with place.saver() as saver, place.store() as store, Place(str(tmp_path / "other.db")).saver() as apart:
        chat(checkpointer=apart, store=store).invoke(say("hi " * 50), ANN)
        asking(checkpointer=saver, store=store).invoke(say("hi " * 50), {**ANN, "run_id": "r"})
        store.put(("scoped", "user_id", "old", "ann"), "expired", {}, ttl=1e-9)
        chat(checkpointer=saver, store=store).forget_scope(user_id="ann")
    assert [table for table in TABLES if sql(place, f"SELECT 1 FROM {{}}{table}")] == ["format"]


def test_what_is_removed_is_gone_from_a_sqlite_file(tmp_path):
    def on_disk(text):
        return any(text.encode() in path.read_bytes() for path in Path(tmp_path).iterdir())

    place, chance = Place(str(tmp_path / "app.db")), random.Random(5)
    with place.saver() as saver, place.store() as store:
        graph = chat(checkpointer=saver, store=store)
        # Rows that are interleaved and of all sizes make SQLite move them between pages.
        for user in chance.choices(range(30), k=400):
            graph.invoke(say(f"<secret {user}>" * chance.choice([1, 3, 20, 500])), thread(user, user_id=user))
        for user in range(0, 30, 2):
            assert on_disk(f"<secret {user}>")
            graph.forget_scope(user_id=user)
            assert not on_disk(f"<secret {user}>")

        graph = chain(Chat, ("quiet", lambda state: {}), checkpointer=saver, store=store)
        kept = ("user", "kept " * 500)
        graph.invoke({"messages": [kept, ("user", "<regret>")]}, ANN)
        graph.invoke({"messages": [RemoveMessage(id=graph.get_state(ANN).values["messages"][1].id)]}, ANN)
        assert on_disk("<regret>")
        saver.prune("t")
        saver.vacuum()
        assert not on_disk("<regret>")
        graph.invoke({"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES)]}, ANN)
        saver.delete_thread("t")
        assert not on_disk("kept kept")


@pytest.mark.parametrize("where", ["config", "subgraph"])
def test_a_scope_is_found_in_the_store_that_runs_use(store, where):
    if where == "config":
        graph = chat().with_config(store=store)
    else:
        graph = chain(MessagesState, ("inner", chat(store=store)))
    graph.invoke(say("hi"), ANN)
    assert [entry["value"] for entry in graph.export_scope(user_id="ann")["entries"]] == [{"said": "hi"}]
    graph.forget_scope(user_id="ann")
    assert store.search(()) == []


def test_a_graph_without_its_store_does_not_pretend_to_forget():
    with pytest.raises(ConfigError, match='no store in which to look for "info"'):
        chat().forget_scope(user_id="ann")


def tally(state):
    return {"totals": {"all": {"n": interrupt("How many?")}}}


def test_a_thread_restored_from_a_copy_writes_its_shared_values(backend):
    graph, saver = chain(Count, tally, **backend), backend["checkpointer"]
    graph.invoke({"until": 1}, thread("a", user_id="u"))
    saver.copy_thread("a", "backup")
    graph.invoke(Command(resume=1), thread("a", user_id="u"))
    saver.delete_thread("a")
    saver.copy_thread("backup", "a")
    graph.invoke(Command(resume=10), thread("a", user_id="u"))
    assert totals(backend["store"]) == {"all": 11}


def test_threads_of_one_name_in_two_savers_have_their_own_receipts(store):
    early, late = [chain(Count, tally, checkpointer=MemorySaver(), store=store) for _ in range(2)]
    for graph in early, late:
        graph.invoke({"until": 1}, thread(user_id="u"))
    for graph in late, early:
        graph.invoke(Command(resume=1), thread(user_id="u"))
    assert totals(store) == {"all": 2}


def test_a_thread_has_one_receipt_through_turns_and_prunes(place, tmp_path):
    with Place(str(tmp_path / "threads.db")).saver() as saver, place.store() as store:
        for until in 3, 6:
            counter(checkpointer=saver, store=store).invoke({"until": until}, thread("t", user_id="u"))
            saver.prune("t")
        assert totals(store) == {"t": 6, "all": 6}
    assert sql(place, "SELECT count(*) FROM {}receipts") == [(1,)]
