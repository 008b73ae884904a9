"""Shared writes that meet a store which fails, before or after it has made them."""

import pytest

from sharedgraph import Command, ConfigError, InvalidUpdateError, SqliteStore, StorageError, interrupt
from tests.backends import BACKENDS, fresh_backend
from tests.storage.graphs import Count, chat, contents, say, totals
from tests.support import chain, side_by_side, thread

ANN = thread(user_id="u")
ONE = {"totals": {"all": {"n": 1}}}


class Unreliable(SqliteStore):
    fails = None

    def apply(self, *args):
        when, self.fails = self.fails, None
        applied = when != "before" and super().apply(*args)
        if when:
            raise StorageError("The connection was lost.")
        return applied


@pytest.fixture
def apart(place, tmp_path):
    with place.saver() as saver, Unreliable(tmp_path / "store.db") as store:
        yield {"checkpointer": saver, "store": store}


@pytest.fixture(params=["before", "after"])
def cut_short(request, apart):
    def attempt(call, *args):
        apart["store"].fails = request.param
        with pytest.raises(StorageError, match="connection was lost"):
            call(*args)

    return attempt


def count(state):
    return ONE


def ask(state):
    return {"steps": [interrupt(n) for n in range(3)], "until": state["totals"]["all"]["n"]}


def test_update_state_lands_whole_and_once(apart, cut_short):
    graph = side_by_side(Count, count, ask, **apart)
    graph.invoke({}, ANN)
    cut_short(graph.update_state, ANN, {"until": 7, "totals": {"all": {"n": 10}}}, "ask")
    assert graph.invoke(None, ANN)["until"] == 7
    assert totals(apart["store"]) == {"all": 11}


def test_each_resume_lands_its_update_once_when_repeated(apart, cut_short):
    graph = chain(Count, ask, **apart)
    graph.invoke({}, ANN)
    for answer in "abc":
        call = Command(resume=answer, update=ONE), {**ANN, "run_id": answer}
        cut_short(graph.invoke, *call)
        result = graph.invoke(*call)
    assert result == {"steps": ["a", "b", "c"], "until": 3}
    assert totals(apart["store"]) == {"all": 3}


@pytest.mark.parametrize("nested", [False, True])
def test_a_thread_is_copied_only_once_its_step_is_complete(nested, apart, cut_short):
    graph = chain(Count, ("count", chain(Count, count) if nested else count), **apart)
    cut_short(graph.invoke, {}, ANN)
    source = ANN["configurable"]["thread_id"]
    with pytest.raises(ConfigError, match="stopped while it was saving"):
        apart["checkpointer"].copy_thread(source, "copy")
    graph.invoke(None, ANN)
    apart["checkpointer"].copy_thread(source, "copy")
    graph.invoke(None, thread("copy", user_id="u"))
    assert totals(apart["store"]) == {"all": 1}


def test_a_run_sees_the_shared_write_of_its_command(apart):
    graph = chain(Count, ask, **apart)
    graph.invoke({}, ANN)
    results = [graph.invoke(Command(resume=answer, update=ONE), ANN) for answer in "abc"]
    assert results[-1]["until"] == 3


def test_an_edit_that_its_reducer_refuses_changes_nothing(apart):
    graph = chain(Count, count, **apart)
    graph.invoke({}, ANN)
    before = graph.get_state(ANN)
    with pytest.raises(InvalidUpdateError, match="reducer raised"):
        graph.update_state(ANN, {"until": 7, "totals": {"all": {"n": "one"}}})
    assert (graph.get_state(ANN), totals(apart["store"])) == (before, {"all": 1})


@pytest.mark.parametrize("name", BACKENDS)
def test_an_entry_that_cannot_be_embedded_does_not_block_the_next_input(name):
    def embed(texts):
        if any("too long" in text for text in texts):
            raise ValueError("The text exceeds the model's context.")
        return [[1.0] for _ in texts]

    with fresh_backend(name, index={"embed": embed, "dims": 1}) as backend:
        graph = chat(**backend)
        with pytest.raises(ValueError, match="exceeds"):
            graph.invoke(say("too long"), ANN)
        graph.invoke(say("hi"), ANN)
        assert contents(graph, ANN) == ["too long", "hi", "ih"]
