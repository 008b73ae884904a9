"""The rules of semantic search, checked with an embedding that counts letters."""

import asyncio
from typing import Any

from sharedgraph.storage.items import PutOp
from sharedgraph.storage.testing.store import MakeStore

NS = ("notes", "1")


def letters(texts: list[str]) -> list[list[int]]:
    return [[text.count(letter) for letter in "xyz"] for text in texts]


def toy(*fields: str) -> dict[str, Any]:
    return {"embed": letters, "dims": 3, "fields": list(fields)}


def found(store: Any, query: str, **options: Any) -> dict[str, float]:
    return {item.key: round(item.score, 4) for item in store.search(NS, query=query, **options)}


class SearchConformance:
    """The tests of a store with semantic search. It takes the fixture that `StoreConformance` does."""

    def test_ranking_filtering_and_paging(self, make_store: MakeStore) -> None:
        store = make_store(index=toy("text"))
        for n, text in enumerate(["y", "xy", "xx", "x", "nothing"]):
            store.put(NS, text, {"text": text, "n": n})
        store.put(("notes", "10"), "other user's", {"text": "x"})
        ranked = [("xx", 1), ("x", 1), ("xy", 0.7071), ("y", 0), ("nothing", 0)]
        assert list(found(store, "x").items()) == ranked
        assert list(found(store, "x", offset=1, limit=2)) == ["x", "xy"]
        assert list(found(store, "x", filter={"n": {"$lt": 3}}, offset=1, limit=1)) == ["xy"]

    def test_an_item_scores_by_its_best_field(self, make_store: MakeStore) -> None:
        store = make_store(index=toy("title", "parts[*].text"))
        store.put(NS, "parts", {"title": "x", "parts": [{"text": "y"}, {"text": "z"}]})
        store.put(NS, "own fields", {"title": "z", "tags": ["x", "yz"]}, index=["tags[-1]"])
        store.put(NS, "not indexed", {"title": "z"}, index=False)
        assert found(store, "z") == {"parts": 1, "own fields": 0.7071}

    def test_an_old_embedding_does_not_outlive_its_text(self, make_store: MakeStore) -> None:
        store = make_store(index=toy("text"))
        store.batch([PutOp(NS, key, {"text": "x"}) for key in ("a", "b", "c")])
        store.put(NS, "a", {"other": "x"})
        store.update(NS, "b", lambda value: {"text": "y"})
        store.put(NS, "c", {"text": "x"}, ttl=1e-9)
        assert found(store, "x") == {"b": 0}

    def test_an_item_keeps_its_own_fields_through_update(self, make_store: MakeStore) -> None:
        store = make_store(index=toy("text"))
        store.put(NS, "own", {"text": "x", "title": "y"}, index=["title"])
        store.put(NS, "private", {"text": "z"}, index=False)
        for key in "own", "private":
            store.update(NS, key, lambda value: {**value, "title": "z"})
        assert found(store, "z") == {"own": 1}
        assert store.reindex(force=True) == 2
        assert found(store, "z") == {"own": 1}
        store.put(NS, "own", {"text": "x", "title": "z"})
        assert found(store, "z") == {"own": 0}

    def test_reindex_changes_only_embeddings(self, make_store: MakeStore) -> None:
        model = [letters]
        store = make_store(index={**toy("text"), "embed": lambda texts: model[0](texts)})
        store.batch([PutOp(NS, key, {"text": "x"}, ttl=5) for key in ("kept", "rewritten")])
        before = store.get(NS, "kept")
        assert store.reindex() == 0

        def newer(texts: list[str]) -> list[list[int]]:
            model[0] = letters
            store.put(NS, "rewritten", {"text": "y"})
            return [[0, 0, 1]] * len(texts)

        model[0] = newer
        assert store.reindex(NS, force=True) == 2
        assert found(store, "z") == {"kept": 1, "rewritten": 0}
        assert store.get(NS, "kept") == before

    def test_an_async_embedder(self, make_store: MakeStore) -> None:
        async def embed(texts: list[str]) -> list[list[int]]:
            await asyncio.sleep(0)
            return letters(texts)

        async def use() -> list[str]:
            await store.aput(NS, "put", {"text": "xy"})
            await store.aupdate(NS, "updated", lambda _: {"text": "x"})
            return [item.key for item in await store.asearch(NS, query="x")]

        store = make_store(index={**toy("text"), "embed": embed})
        assert asyncio.run(use()) == ["updated", "put"]
