"""The server's short cuts for long threads and long lists of them. Clients must not be able to tell."""

import gc

import pytest

from sharedgraph import ScopeMismatchError, SqliteSaver
from sharedgraph.storage.sql import listings
from sharedgraph.storage.sql.read_ahead import ReadAheadSaver
from tests.backends import DATABASES, fresh_place
from tests.server.app import graphs
from tests.server.support import APP, Server, texts, write_project
from tests.support import thread as config_of

EARLIER = [
    {"type": ("human", "ai")[n % 2], "content": f'Message {n}, with "é" and ], in it.'} for n in range(40)
]


def saved_history(server, thread, graph):
    """The ids and texts at each checkpoint, as the library reads them."""
    with SqliteSaver(server.log.parent / "sharedgraph.db", read_only=True) as saver:
        graph = getattr(graphs, graph).with_storage(checkpointer=saver)
        history = graph.get_state_history(config_of(thread.removeprefix("/threads/")))
        return [[(each.id, each.content) for each in state.values["messages"]] for state in history]


def ids_and_texts(values):
    return [(message["id"], message["content"]) for message in values["messages"]]


@pytest.mark.parametrize("graph", ["chat", "nested"])
def test_streams_states_and_histories_show_what_is_saved(server, client, graph):
    thread = client.thread()

    def run(**body):
        events = client.events(f"POST {thread}/runs/stream", assistant_id=graph, **body)
        streamed = [data for name, data, _ in events if name == "values" and "messages" in data]
        saved = saved_history(server, thread, graph)
        history = client.ask(f"POST {thread}/history", limit=100)
        assert [ids_and_texts(state["values"]) for state in history] == saved
        assert all(ids_and_texts(values) in saved for values in streamed)
        assert client.ask(f"GET {thread}/state")["values"] == history[0]["values"]
        assert client.ask(f"GET {thread}")["values"] == history[0]["values"]
        if not history[0]["next"]:
            assert streamed[-1] == history[0]["values"]
        return history[0]

    first = run(input={"messages": EARLIER})
    run(input={"messages": "weather in Oslo"})
    assert texts(run(command={"resume": "cold"})["values"])[-1] == "It is cold"
    edited = {"id": first["values"]["messages"][3]["id"], "type": "ai", "content": "Edited"}
    assert texts(run(input={"messages": [edited]})["values"])[3] == "Edited"
    fork = run(input={"messages": "a fork"}, checkpoint=first["checkpoint"])
    assert texts(fork["values"]) == [*texts(first["values"]), "a fork", "Echo: a fork"]
    assert texts(client.run(thread, graph, {"messages": "more"})) == [
        *texts(fork["values"]),
        "more",
        "Echo: more",
    ]


def test_an_update_shows_what_its_node_did_to_the_conversation(tmp_path):
    with Server(write_project(tmp_path, graphs={"meddling": f"{APP}/graphs.py:meddling"})) as server:
        client = server.client()
        thread = client.thread()
        earlier = texts(client.run(thread, "meddling", {"messages": EARLIER}))
        for edit, expected in [
            (None, earlier),
            ("clear", []),
            ("append", [*earlier, "Added"]),
            ("rewrite", ["Rewritten", *earlier[1:], "Added"]),
        ]:
            body = {"input": {}, "config": {"configurable": {"edit": edit}}, "stream_mode": "updates"}
            events = client.events(f"POST {thread}/runs/stream", assistant_id="meddling", **body)
            assert [texts(data["meddle"]) for name, data, _ in events if name == "updates"] == [expected]


def test_a_long_conversation_is_shown_under_its_js_name(tmp_path):
    renames = {"chat": {"state": {"chatLog": "messages"}, "fields": {"body": "content"}}}
    with Server(write_project(tmp_path, renames=renames)) as server:
        client = server.client()
        thread = client.thread()
        client.run(thread, "chat", {"chatLog": EARLIER})
        result = client.run(thread, "chat", {"chatLog": "hi"})
        assert [message["content"] for message in result["chatLog"][-2:]] == ["hi", "Echo: hi"]
        assert client.ask(f"POST {thread}/history")[0]["values"] == result


def test_a_search_goes_on_past_the_threads_that_it_reads_first(tmp_path, monkeypatch):
    monkeypatch.setattr(listings, "_FIRST_ROWS", 3)
    with SqliteSaver(tmp_path / "threads.db") as saver:
        for number in range(8):
            metadata = {"colour": ("red", "blue")[number % 2]}
            saver.listings.add(listings.Listing(str(number), metadata, "ann", created=number))
        graphs.chain(graphs.Log, graphs.third).compile(saver).invoke({"log": []}, config_of("unlisted"))
        assert [each.thread_id for each in saver.listings.search()] == ["unlisted", *"76543210"]
        assert [each.thread_id for each in saver.listings.search("ann", {"colour": "red"})] == [*"6420"]


@pytest.mark.parametrize("kind", DATABASES)
def test_rows_that_were_read_ahead_never_get_the_owner_of_later_ones(kind):
    with fresh_place(kind) as place, place.saver() as saver:
        graph = graphs.chain(graphs.Log, graphs.third).compile(saver)
        graph.invoke({"log": ["Ann's " * 50]}, config_of("t", user_id="ann"))
        ahead = ReadAheadSaver(saver, ["t", "missing"])
        assert ahead.load("t", "")[0].id == saver.load("t", "")[0].id
        assert (ahead.owner("t"), ahead.load("missing", "")) == ({"user_id": "ann"}, None)
        saver.delete_thread("t")
        gc.collect()  # So that the deleted values are no longer in memory either.
        graph.invoke({"log": ["Bob's"]}, config_of("t", user_id="bob"))
        with pytest.raises(ScopeMismatchError):
            graph.with_storage(checkpointer=ahead).get_state(config_of("t", user_id="ann"))
