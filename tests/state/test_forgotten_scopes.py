"""Nothing brings a user's entries back after `forget_scope`."""

from typing import Annotated, Any

import pytest

from sharedgraph import (
    AgentState,
    AIMessage,
    Command,
    LeaseLostError,
    ScriptedModel,
    SharedValue,
    SqliteSaver,
    SqliteStore,
    StorageError,
    ToolMessage,
    ToolRuntime,
    create_agent,
    interrupt,
    tool,
)
from tests.support import chain, side_by_side, thread

ANN = thread(user_id="ann", org_id="acme")
BOB = thread(user_id="bob", org_id="acme")
SECRET = {"facts": {"a": {"secret": 1}}}


class State(AgentState, total=False):
    x: Any
    facts: Annotated[dict, SharedValue.on("user_id")]


def facts(backend, user="ann"):
    return [item.key for item in backend["store"].search(("scoped", "user_id", "facts", user))]


def remember(state):
    return SECRET


def ask(state):
    interrupt("?")


@tool
def save(runtime: ToolRuntime) -> Command:
    """Remember."""
    return Command(update={**SECRET, "messages": [ToolMessage("saved", runtime.tool_call_id)]})


@tool
def confirm() -> str:
    """Ask."""
    return interrupt("?")


def agent(**options):
    calls = AIMessage(tool_calls=[{"name": name, "args": {}, "id": name} for name in ("save", "confirm")])
    return create_agent(ScriptedModel([calls, "fine"]), [save, confirm], state_schema=State, **options)


GRAPHS = {
    "node": lambda **options: side_by_side(State, remember, ask, **options),
    "subgraph": lambda **options: chain(State, ("inner", side_by_side(State, remember, ask)), **options),
    "tool": agent,
}


@pytest.mark.parametrize("forgets", [False, True])
@pytest.mark.parametrize("owner", [(), ("org_id",)])
@pytest.mark.parametrize("how", GRAPHS)
def test_a_write_that_is_pending_in_a_group_chat_does_not_land(how, owner, forgets, backend):
    graph = GRAPHS[how](thread_owner=owner, **backend)
    graph.invoke({"messages": "hi"}, ANN)
    if forgets:
        chain(State, remember, **backend).forget_scope(user_id="ann")  # Any graph on the store will do.
        assert backend["store"].list_namespaces(suffix=("ann",)) == []
    graph.invoke(Command(resume=True), BOB)
    assert facts(backend) == ([] if forgets else ["a"])


def test_it_does_not_land_when_the_user_has_come_back_either(backend):
    graph = side_by_side(State, remember, ask, thread_owner=(), **backend)
    graph.invoke({}, ANN)
    graph.forget_scope(user_id="ann")
    graph.invoke({"facts": {"new": {}}}, ANN)
    assert facts(backend) == ["new"]
    assert [each["name"] for each in graph.export_scope(user_id="ann")["entries"]] == ["new"]


def test_a_run_that_is_under_way_in_a_group_chat_writes_nothing_back(backend):
    def slow(state):
        graph.forget_scope(user_id="ann")  # As another process would.
        return SECRET

    graph = chain(State, slow, ("again", remember), thread_owner=(), **backend)
    graph.invoke({}, ANN)
    assert facts(backend) == []


def test_nor_does_one_that_is_forgotten_in_the_moment_of_its_write(backend, monkeypatch):
    store = backend["store"]
    fetch = store.fetch

    def fetch_and_forget(namespace, key):
        record = fetch(namespace, key)
        monkeypatch.undo()
        graph.forget_scope(user_id="ann")
        return record

    def write(state):
        monkeypatch.setattr(store, "fetch", fetch_and_forget)
        return SECRET

    graph = chain(State, write, thread_owner=(), **backend)
    with pytest.raises(StorageError, match="forgotten"):
        graph.invoke({}, ANN)
    graph.invoke(None, BOB)
    assert facts(backend) == facts(backend, "bob") == []


def test_a_process_that_stalls_before_a_store_in_another_database_writes_nothing_back(tmp_path, monkeypatch):
    with SqliteSaver(tmp_path / "threads.db") as saver, SqliteStore(tmp_path / "items.db") as store:
        graph = chain(State, remember, checkpointer=saver, store=store)
        leases = []
        acquire = saver.acquire
        apply = store.apply

        def stall(changes, receipt=None):
            monkeypatch.undo()
            saver.release(leases[0])  # As if it had run out.
            graph.forget_scope(user_id="ann")
            return apply(changes, receipt)

        monkeypatch.setattr(
            saver, "acquire", lambda thread_id: leases.append(acquire(thread_id)) or leases[0]
        )
        monkeypatch.setattr(store, "apply", stall)
        with pytest.raises(LeaseLostError):
            graph.invoke({}, ANN)
        assert store.list_namespaces() == []
        graph.invoke({}, ANN)  # A new thread of that name is not held back.
        assert facts({"store": store}) == ["a"]
