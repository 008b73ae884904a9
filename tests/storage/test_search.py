"""Semantic search, with a toy function for the rules and a real model for the point."""

import pytest

from sharedgraph import ConfigError, MemoryStore, PutOp
from sharedgraph.storage.testing.search import NS, found, letters, toy
from tests.storage.graphs import chat, say
from tests.support import service, thread


def test_shared_entries_are_embedded_too(place):
    with place.saver() as saver, place.store(index=toy("said")) as store:
        chat(checkpointer=saver, store=store).invoke(say("zz"), thread(user_id="u"))
        assert [item.score for item in store.search(("scoped",), query="z")] == [pytest.approx(1)]


def test_stores_with_other_indexes_on_one_database(place):
    wider = {"embed": lambda texts: [[1, 2, 3, 4]] * len(texts), "dims": 4}
    with place.store(index=toy()) as first, place.store(index=wider) as second, place.store() as plain:
        first.put(NS, "k", {"text": "z"})
        with pytest.raises(ConfigError, match="embedded with 3 dimensions"):
            second.search(NS, query="z")
        plain.put(NS, "k", {"text": "y"})
        assert found(first, "z") == {}


def test_a_bad_embedding_stores_nothing():
    async def later(texts): ...

    for embed, message in [
        (lambda texts: [[1, 2]], "2 numbers"),
        (lambda texts: [], "0 vectors"),
        (lambda texts: [[1, 2, float("nan")]], "NaN"),
    ]:
        store = MemoryStore(index={"embed": embed, "dims": 3})
        with pytest.raises(ConfigError, match=message):
            store.put(NS, "k", {"text": "x"})
        assert store.get(NS, "k") is None
    for index in {"embed": later, "dims": 3}, {"embed": letters}, {"embed": "a model", "dims": 3}:
        with pytest.raises(ConfigError, match="embed"):
            MemoryStore(index=index)


@pytest.fixture(scope="module")
def minilm():
    name = service("SHAREDGRAPH_TEST_EMBEDDINGS")
    from tests.storage.minilm import MiniLM

    return {"embed": MiniLM(name), "dims": 384, "fields": ["text"]}


def test_a_real_model_finds_by_meaning(make_store, minilm):
    facts = {
        "What should I cook for dinner?": "She is vegetarian and loves spicy curry.",
        "Do they have any pets?": "A golden retriever named Biscuit lives with her.",
        "What is her profession?": "She works as a nurse in a children's hospital.",
        "Which instrument does she know?": "On weekends she plays the cello in a quartet.",
    }
    store, reference = make_store(index=minilm), MemoryStore(index=minilm)
    for each in store, reference:
        each.batch([PutOp(NS, fact, {"text": fact}) for fact in facts.values()])
    for question, fact in facts.items():
        scores = found(store, question)
        assert next(iter(scores)) == fact
        assert scores == pytest.approx(found(reference, question), abs=2e-4)
