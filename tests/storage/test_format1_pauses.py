"""Threads that release 0.1.0 left paused go on. It wrote `format1_paused.db` with `pause_all`."""

import shutil
from pathlib import Path
from typing import Annotated, Any

import pytest
from typing_extensions import TypedDict

from sharedgraph import Command, MessagesState, ScopeMismatchError, SharedValue, interrupt
from tests.backends import Place
from tests.support import chain, thread

USAGE = ("scoped", "user_id", "usage", "ann")
BILLS = ("scoped", "user_id", "bills", "ann")


def add(stored, update):
    return {"n": (stored or {"n": 0})["n"] + update["n"]}


class State(TypedDict, total=False):
    x: Any
    bills: Annotated[dict, SharedValue.on("user_id")]
    usage: Annotated[dict, SharedValue.on("user_id", reducer=add)]


class Borrower(TypedDict, total=False):
    x: Any
    usage: dict


def ask(state):
    return {"x": [state.get("x"), interrupt("?")]}


def pay(state):
    return {"x": interrupt(f"Pay {min(state['bills'])}?")}


def graphs(**backend):
    writer = chain(State, ("count", lambda state: {"usage": {"turns": {"n": 1}}}), ask)
    return {
        "ownerless": chain(MessagesState, ("ask", lambda state: {"messages": interrupt("?")}), **backend),
        "wrote": chain(State, ("inner", writer), **backend),
        "lent": chain(State, ("inner", chain(Borrower, ask)), **backend),
        "bill": chain(State, pay, **backend),
    }


def pause_all(**backend):
    backend["store"].put(BILLS, "$5", {"due": True})
    backend["store"].put(BILLS, "$5000", {"due": True})
    for name, graph in graphs(**backend).items():
        graph.invoke({"messages": "hi"} if name == "ownerless" else {"x": 1}, thread(name, user_id="ann"))


@pytest.fixture
def backend(tmp_path):
    place = Place(shutil.copy(Path(__file__).with_name("format1_paused.db"), tmp_path))
    with place.saver() as saver, place.store() as store:
        yield {"checkpointer": saver, "store": store}


def resume(backend, name):
    return graphs(**backend)[name].invoke(Command(resume="yes"), thread(name, user_id="ann"))


def test_a_thread_without_an_owner_goes_to_its_next_user(backend):
    assert [message.text for message in resume(backend, "ownerless")["messages"]] == ["hi", "yes"]
    with pytest.raises(ScopeMismatchError):
        graphs(**backend)["ownerless"].get_state(thread("ownerless", user_id="bob"))


def test_an_edit_does_not_repeat_a_subgraphs_write(backend):
    graphs(**backend)["wrote"].update_state(thread("wrote"), {"x": 2})
    assert resume(backend, "wrote") == {"x": [2, "yes"]}
    assert backend["store"].get(USAGE, "turns").value == {"n": 1}


def test_entries_that_a_subgraph_was_lent_are_not_written_back(backend):
    assert resume(backend, "lent") == {"x": [1, "yes"]}
    assert backend["store"].get(USAGE, "turns").value == {"n": 1}


def test_an_answer_is_for_the_same_question(backend):
    assert resume(backend, "bill") == {"x": "yes"}


def test_an_answer_is_not_for_another_question(backend):
    backend["store"].delete(BILLS, "$5")
    assert [each.value for each in resume(backend, "bill")["__interrupt__"]] == ["Pay $5000?"]
