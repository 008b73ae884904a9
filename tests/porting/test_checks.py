"""`assert_no_leaks` and `GraphSnapshotExtension`."""

from datetime import datetime, timezone
from typing import Annotated
from uuid import uuid4

import pytest

from sharedgraph import (
    START,
    GraphSnapshotExtension,
    MemorySaver,
    MemoryStore,
    MessagesState,
    ScriptedModel,
    SharedValue,
    StateGraph,
    assert_no_leaks,
    interrupt,
)
from tests.support import chain, thread

model = ScriptedModel(lambda messages: "Noted.")


def remembering(scope="user_id", **options):
    class State(MessagesState):
        notes: Annotated[dict, SharedValue.on(scope)]

    def talk(state):
        reply = model.invoke([("system", str(state["notes"])), *state["messages"]])
        note = {"text": state["messages"][-1].text, "at": datetime.now(timezone.utc)}
        return {"messages": reply, "notes": {str(uuid4()): note}}

    return chain(State, talk, checkpointer=MemorySaver(), store=MemoryStore(), **options)


def using_the_store(namespace, **options):
    store = MemoryStore()

    def talk(state, config):
        place = namespace(config["configurable"]["user_id"])
        reply = model.invoke([("system", str(store.search(place))), *state["messages"]])
        store.put(place, str(uuid4()), {"text": state["messages"][-1].text})
        return {"messages": reply}

    return chain(MessagesState, talk, checkpointer=MemorySaver(), store=store, **options)


def test_sound_graphs_pass_and_keep_nothing():
    for graph in (remembering(), using_the_store(lambda user: ("notes", user), thread_owner=("user_id",))):
        assert_no_leaks(graph)
        assert graph.store.search() == []
        assert graph.get_state(thread("first")).values == {}


def test_a_key_that_is_shared_too_widely():
    with pytest.raises(AssertionError, match=r'another user\'s thread, in the state that node "talk" got'):
        assert_no_leaks(remembering("app_id"), config={"configurable": {"app_id": "shop"}})


@pytest.mark.parametrize("namespace", [lambda user: ("notes",), lambda user: ("notes", *user)])
def test_a_namespace_that_users_share(namespace):
    with pytest.raises(AssertionError, match="another user's thread, in a model's prompt"):
        assert_no_leaks(using_the_store(namespace))


def test_a_thread_that_its_user_does_not_own():
    by_org = using_the_store(lambda user: ("notes", user), thread_owner=("org_id",))
    with pytest.raises(AssertionError, match=r'Compile with thread_owner=\("user_id",\)'):
        assert_no_leaks(by_org, config={"configurable": {"org_id": "acme"}})
    assert_no_leaks(using_the_store(lambda user: ("notes", user)))
    assert_no_leaks(using_the_store(lambda user: ("notes", user), thread_owner=()))


def test_history_that_is_kept_outside_the_thread():
    histories = {}

    def talk(state, runtime):
        history = histories.setdefault(runtime.context["customer"], [])
        history += state["messages"]
        return {"messages": model.invoke(history)}

    class Context(dict):
        customer: str

    graph = StateGraph(MessagesState, Context).add_node(talk).add_edge(START, "talk").compile()
    with pytest.raises(AssertionError, match="one thread reached another, and not through the store"):
        assert_no_leaks(graph, user_key="customer")


def test_a_check_that_could_not_fail_does_not_pass():
    with pytest.raises(AssertionError, match="never reached the graph"):
        assert_no_leaks(remembering(), lambda text: {"messages": "hi"})
    with pytest.raises(AssertionError, match="stored nothing"):
        assert_no_leaks(chain(MessagesState, ("idle", lambda state: {}), store=MemoryStore()))


def test_snapshots_are_steady(snapshot):
    snapshot = snapshot.use_extension(GraphSnapshotExtension)
    graph, config = remembering(), thread(user_id="ana")
    assert list(graph.stream({"messages": "On 2024-03-01T12:00:00Z I moved."}, config)) == snapshot(
        name="run"
    )
    assert graph.get_state(config) == snapshot(name="thread")
    assert graph.store == snapshot(name="store")
    assert graph.export_scope(user_id="ana")["entries"] == snapshot(name="entries")
    asking = chain(MessagesState, ("ask", lambda state: interrupt("Sure?")), checkpointer=MemorySaver())
    assert asking.invoke({"messages": "hi"}, config) == snapshot(name="pause")


def test_a_whole_export_is_steady():
    def exported():
        graph = remembering()
        graph.invoke({"messages": "hi"}, thread(user_id="ana"))
        return GraphSnapshotExtension().serialize(graph.export_scope(user_id="ana"))

    assert exported() == exported()
