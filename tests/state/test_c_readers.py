"""Libraries that read a dict in C, and call none of its methods, get copies as other code does."""

import sys
from importlib import import_module
from typing import Annotated, Any

import pytest
from typing_extensions import TypedDict

from sharedgraph import START, Command, Send, SharedValue, StateGraph, interrupt
from tests.support import chain, thread


@pytest.fixture(params=["msgspec", "immutables"])
def read(request):
    """The library's way to convert a dict. It is then unloaded, so that other tests run as most apps do."""
    library = import_module(request.param)
    if request.param == "msgspec":
        yield lambda mapping: library.convert(mapping, dict[str, Any])
    else:
        yield library.Map
    del sys.modules[request.param]


class State(TypedDict):
    pages: list[dict]
    seen: list[dict]
    facts: Annotated[dict, SharedValue.on("user_id")]


def pages():
    return {"pages": [{"title": "Tea"}]}


def look(state):
    return {"seen": state["pages"]}


def test_a_nodes_edit_reaches_no_later_node(read, backend, through):
    def spoil(state):
        read(state)["pages"][0]["title"] = "Spoilt"

    result = through(chain(State, spoil, look, **backend)).invoke(pages(), thread(user_id="ann"))
    assert result["pages"] == result["seen"] == [{"title": "Tea"}]


def test_an_edit_to_a_sends_argument_reaches_no_other_task(read, backend, through):
    found = []

    def spoil(job):
        page = read(job)["pages"][0]
        found.append(page.pop("title", None))

    builder = StateGraph(State).add_node(spoil)
    builder.add_conditional_edges(START, lambda state: [Send("spoil", state)] * 2)
    through(builder.compile(**backend)).invoke(pages(), thread(user_id="ann"))
    assert found == ["Tea", "Tea"]


def test_an_edit_to_a_chunk_reaches_no_node(read, backend):
    graph = chain(State, look, **backend)
    for chunk in graph.stream(pages(), thread(user_id="ann"), stream_mode="values"):
        read(chunk)["pages"][0]["title"] = "Spoilt"
    assert chunk["seen"] == [{"title": "Tea"}]


@pytest.mark.parametrize("converts", ["the state", "the key"])
def test_an_edit_to_a_large_memory_reaches_no_later_run(read, converts, backend, through):
    found = []

    def spoil(state):
        facts = read(state)["facts"] if converts == "the state" else read(state["facts"])
        found.append(facts["0"].pop("text", None))

    for number in range(300):
        backend["store"].put(("scoped", "user_id", "facts", "ann"), str(number), {"text": "Tea"})
    graph = through(chain(State, spoil, **backend))
    for name in "first", "second":
        graph.invoke(pages(), thread(name, user_id="ann"))
    assert found == ["Tea", "Tea"]


def test_of_the_entries_that_are_handed_back_only_the_edited_one_is_written(read, backend):
    store = backend["store"]
    namespace = "scoped", "user_id", "facts", "ann"

    def edit(state):
        facts = read(state)["facts"]
        store.put(namespace, "food", {"text": "Soup"})  # As another of the user's threads might.
        facts["drink"]["text"] = "Coffee"
        return {"facts": facts}

    store.put(namespace, "drink", {"text": "Tea"})
    store.put(namespace, "food", {"text": "Bread"})
    chain(State, edit, **backend).invoke(pages(), thread(user_id="ann"))
    assert [store.get(namespace, name).value["text"] for name in ("drink", "food")] == ["Coffee", "Soup"]


@pytest.mark.usefixtures("read")
def test_a_key_that_no_code_looked_up_does_not_repeat_a_call(backend):
    booked = []
    book = chain(State, ("book", lambda state: booked.append(state["pages"])))

    def call(state):
        book.invoke({"pages": [{"attempt": len(booked)}]})
        interrupt("Go on?")

    graph = chain(State, call, **backend)
    graph.invoke(pages(), thread(user_id="ann"))
    backend["store"].put(("scoped", "user_id", "facts", "ann"), "drink", {"text": "Tea"})
    graph.invoke(Command(resume=True), thread(user_id="ann"))
    assert booked == [[{"attempt": 0}]]
