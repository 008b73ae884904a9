"""Semantic search, with a toy function for the rules and a real model for the point."""

import asyncio
import random
import shutil
import threading
from pathlib import Path

import pytest

from sharedgraph import START, ConfigError, MemoryStore, MessagesState, PutOp, SqliteStore, StateGraph
from sharedgraph.cli import main
from sharedgraph.storage.testing.search import NS, found, letters, toy
from tests.backends import fresh_place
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
        assert (second.reindex(), second.reindex()) == (1, 0)
        assert found(second, "z") == {"k": 1}
        plain.put(NS, "k", {"text": "y"})
        assert found(first, "z") == {"k": 0}


def test_items_stored_before_the_index_are_found(place):
    with place.store() as plain:
        plain.put(NS, "plain", {"text": "x"})
        plain.put(NS, "own fields", {"text": "y", "title": "x"}, index=["title"])
        plain.put(NS, "private", {"text": "x"}, index=False)
    with place.store(index=toy("text"), read_only=True) as reader, pytest.warns(match="reindex"):
        assert found(reader, "x") == {}
    with place.store(index=toy("text")) as store:
        assert found(store, "x") == {"plain": 1, "own fields": 1}


def test_too_many_items_for_one_search_are_warned_of_until_reindex(place, capsys, recwarn):
    with place.store() as plain, place.store(index=toy()) as store:
        plain.batch([PutOp(NS, n, {"text": "x"}) for n in range(600)])
        with pytest.warns(RuntimeWarning, match="reindex") as warned:
            assert len(found(store, "x", limit=None)) == 256
        assert warned[0].filename.endswith("search.py")
        assert store.reindex(progress=True) == 344
        assert "344/344" in capsys.readouterr().err
        assert len(found(store, "x", limit=None)) == 600
    assert not recwarn


def test_items_of_format_1_go_to_a_model_only_when_asked(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format1.db"), tmp_path)
    with SqliteStore(path, read_only=True) as old:
        items = old.search(limit=None)
    with SqliteStore(path, index={"embed": lambda texts: [[1, 0]] * len(texts), "dims": 2}) as store:
        with pytest.warns(RuntimeWarning, match="reindex"):
            before = store.search(query="x", limit=None)
        assert store.reindex() == len(items) - len(before) > 0
        assert len(store.search(query="x", limit=None)) == len(items)
        assert store.search(limit=None) == items


def test_the_reindex_command(tmp_path, capsys):
    with SqliteStore(tmp_path / "app.db") as plain:
        plain.batch([PutOp((label,), "k", {"text": "x"}) for label in ("a", "b", "c")])
    (tmp_path / "reindexed_app.py").write_text(f"""
from sharedgraph import SqliteStore
from tests.storage.graphs import chat

async def embed(texts):
    return [[1.0, 0.0]] * len(texts)

graph = chat(store=SqliteStore({str(tmp_path / "app.db")!r}, index={{"embed": embed, "dims": 2}}))
""")
    for arguments, count in (["a"], 1), ([], 2), ([], 0), (["--force"], 3):
        assert main(["reindex", f"{tmp_path}/reindexed_app.py:graph", *arguments]) == 0
        assert capsys.readouterr().out == f"Embedded {count} items.\n"


class Both:
    """A model with sync and async methods, as `OpenAIEmbeddings` and LangChain's have."""

    def __init__(self):
        self.calls = []

    def embed_documents(self, texts):
        self.calls.append("sync")
        return letters(texts)

    async def aembed_documents(self, texts):
        self.calls.append("async")
        return letters(texts)

    async def aembed_query(self, text):
        self.calls.append("async query")
        return letters([text])[0]


def test_each_call_takes_its_own_form_of_a_model():
    model = Both()
    store = MemoryStore(index={"embed": model, "dims": 3})
    store.put(NS, "a", {"text": "x"})
    asyncio.run(store.aput(NS, "b", {"text": "y"}))
    assert asyncio.run(store.asearch(NS, query="y"))[0].key == "b"
    assert model.calls == ["sync", "async", "async query"]


def test_an_async_embedder_serves_the_sync_nodes_of_an_async_run(place):
    def note(state, store):
        store.put(NS, threading.get_ident(), {"text": "x"})
        assert store.search(NS, query="x")

    with place.saver() as saver, place.store(index={"embed": Both().aembed_documents, "dims": 3}) as store:
        builder = StateGraph(MessagesState).add_node("a", note).add_node("b", note).add_node("c", note)
        builder.add_edge(START, "a").add_edge(START, "b").add_edge("b", "c")
        asyncio.run(builder.compile(saver, store=store).ainvoke(say("hi"), thread()))
        asyncio.run(chat(checkpointer=saver, store=store).ainvoke(say("zz"), thread("2", user_id="u")))
        assert len(asyncio.run(store.asearch(("scoped",), query="z"))) == 1
        with pytest.raises(ConfigError, match="Use the async form"):
            store.put(NS, "k", {"text": "x"})


def test_scores_are_the_same_without_numpy(monkeypatch):
    def ranking():
        store = MemoryStore(index=toy("parts[*]"))
        store.batch([PutOp(NS, n, {"parts": ["x" * (n % 4) + "y", "z" * (n % 3)]}) for n in range(30)])
        return [list(found(store, query, limit=limit).items()) for query in "xz" for limit in (7, None)]

    with_numpy = ranking()
    monkeypatch.setattr("sharedgraph.storage.scoring._numpy", lambda: None)
    assert ranking() == with_numpy


@pytest.mark.parametrize(("server", "dims"), [("postgres", 8), ("pgbouncer", 8), ("postgres", 2048)])
def test_a_large_namespace_is_searched_through_its_index(server, dims):
    import psycopg

    def embed(texts):
        rolls = [random.Random(text) for text in texts]
        return [[roll.gauss(0, 1) for _ in range(8)] + [0] * (dims - 8) for roll in rolls]

    def indexes():
        with psycopg.connect(place.address) as connection:
            names = "SELECT indexname FROM pg_indexes WHERE schemaname = %s AND indexname LIKE '%%near%%'"
            return connection.execute(names, [place.schema]).fetchall()

    index = {"embed": embed, "dims": dims, "fields": ["texts[*]"]}
    with (
        fresh_place(server) as place,
        place.store(index={**index, "approximate_from": 100}) as store,
        place.store(index={**index, "approximate_from": None}) as exact,
    ):
        store.batch([PutOp(NS, n, {"texts": [str(n)], "n": n}) for n in range(260)])
        store.put(("notes", "2"), "another user's", {"texts": ["wanted"]})
        store.reindex()
        store.reindex()
        assert len(indexes()) == 2
        store.put(NS, "two fields", {"texts": ["other", "wanted"]})
        store.put(NS, "expired", {"texts": ["wanted"]}, ttl=1e-9)
        assert next(iter(found(store, "wanted"))) == "two fields"
        for options in {}, {"offset": 3, "limit": 2}, {"filter": {"n": {"$lt": 9}}}, {"limit": None}:
            assert found(store, "wanted", **options) == pytest.approx(
                found(exact, "wanted", **options), abs=2e-3
            )
        with place.store(index=toy()) as other:
            other.put(NS, "other dimensions", {"text": "x"})
        with pytest.raises(ConfigError, match="3 dimensions"):
            store.search(NS, query="wanted")
        store.erase([NS], [])
        assert indexes() == []


def test_a_bad_embedding_stores_nothing():
    for embed, message in [
        (lambda texts: [[1, 2]], "2 numbers"),
        (lambda texts: [], "0 vectors"),
        (lambda texts: [[1, 2, float("nan")]], "NaN"),
    ]:
        store = MemoryStore(index={"embed": embed, "dims": 3})
        with pytest.raises(ConfigError, match=message):
            store.put(NS, "k", {"text": "x"})
        assert store.get(NS, "k") is None
    for index in {"embed": letters}, {"embed": "a model", "dims": 3}:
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
