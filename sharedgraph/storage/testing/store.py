"""The answers that every store gives."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, datetime, timezone
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import pytest

from sharedgraph.errors import ConfigError, SerializationError, StorageError
from sharedgraph.storage.items import MANY_ENTRIES, GetOp, Item, ListNamespacesOp, PutOp, SearchOp
from sharedgraph.storage.store_backend import Change, Receipt

MakeStore: TypeAlias = Callable[..., Any]  # Not `BaseStore`, since these tests also pass it wrong types.

NS = ("users", "1")
INSTANT = 1e-9  # Minutes, so the item has expired by the next call.


@dataclass
class Pet:
    name: str


def keys(items: list[Item]) -> list[str]:
    return [item.key for item in items]


class StoreConformance:
    """The tests of a store. A subclass named `Test…` supplies the fixture `make_store`.

    That is a function which takes `ttl=` and `index=`, and opens an empty store.
    """

    @pytest.fixture
    def store(self, make_store: MakeStore) -> Any:
        return make_store()

    def test_put_get_update_and_delete(self, store: Any) -> None:
        assert store.get(NS, "k") is None
        store.put(NS, "k", {"n": 1})
        first = store.get(NS, "k")
        assert (first.namespace, first.key, first.value, first.score) == (NS, "k", {"n": 1}, None)
        assert store.update(NS, "k", lambda value: {"n": value["n"] + 1}) == {"n": 2}
        [second] = store.search(NS)
        assert second.created_at == first.created_at == first.updated_at < second.updated_at
        assert second.dict()["value"] == {"n": 2}
        assert store.list_namespaces() == [NS]
        store.delete(NS, "k")
        assert store.search(()) == store.list_namespaces() == []

    def test_values_are_copied_in_and_out(self, store: Any) -> None:
        value: dict[str, Any] = {
            "list": [1],
            "when": date(2020, 1, 2),
            "odd": ("\0", "\ud800", 2**70),
            "pet": Pet("Rex"),
        }
        store.put(NS, "k", value)
        value["list"].append(2)
        store.get(NS, "k").value["list"].append(3)
        assert store.get(NS, "k").value == {**value, "list": [1]}

    def test_any_text_is_a_name_and_no_two_collide(self, store: Any) -> None:
        labels = [
            "a",
            "a.b",
            "a:b",
            "A",
            "a%",
            "a_",
            "a\0",
            "a\1",
            "a\1\1",
            "\ud800",
            "é",
            "x@y.z",
            "'; --",
            "{x}?",
        ]
        namespaces = [(label,) for label in labels] + [("a", "b"), ("a", "\0"), ("a\0", "b")]
        store.batch([PutOp(each, "\0\ud800" + "k" * 5000, {"at": list(each)}) for each in namespaces])
        assert store.list_namespaces() == sorted(namespaces)
        for each in namespaces:
            assert store.get(each, "\0\ud800" + "k" * 5000).value == {"at": list(each)}
            under = [other for other in namespaces if other[: len(each)] == each]
            assert [item.namespace for item in store.search(each)] == under

    def test_integers_and_uuids_are_their_text(self, store: Any) -> None:
        store.put(["users", 1, UUID(int=1)], 7, {})
        assert store.get(("users", "1", str(UUID(int=1))), "7").value == {}
        assert store.search(("users", 10)) == []

    def test_order_is_first_written_and_pages_are_stable(self, store: Any) -> None:
        names = [str(n * 37 % 1200) for n in range(1200)]
        store.batch([PutOp(("a", int(name) % 3), name, {"n": int(name)}) for name in names])
        store.put(("a", 0), "0", {"n": 0})
        assert [
            key for at in range(0, 1200, 70) for key in keys(store.search(("a",), limit=70, offset=at))
        ] == names
        assert keys(store.search(("a",), limit=None, offset=5)) == names[5:]
        late = [name for name in names if int(name) > 1000]
        assert keys(store.search(("a",), filter={"n": {"$gt": 1000}}, offset=100, limit=90)) == late[100:190]
        store.batch([PutOp(("a", 0), "0", None), PutOp(("a", 0), "0", {})])
        assert keys(store.search((), offset=1199)) == ["0"]

    def test_filters(self, store: Any) -> None:
        values: dict[str, Any] = {
            "ten": {"n": 10, "tags": ["a", "b"], "who": {"name": "Al", "age": 3}},
            "nine": {"n": 9.0, "tags": ["a"], "who": Pet("Bo"), "on": date(2020, 1, 2)},
            "text": {"n": "10", "a.b": 1, "none": None},
            "true": {"n": True},
            "one": {"n": Decimal(1)},
            "list": [1],
        }
        store.batch([PutOp(NS, key, value) for key, value in values.items()])
        for filter, expected in [
            ({"n": {"$gt": 9}}, "ten"),
            ({"n": {"$gte": 1, "$lt": 10}}, "nine one"),
            ({"n": {"$lte": "2"}}, "text"),
            ({"n": 1}, "one"),
            ({"n": True}, "true"),
            ({"n": {"$ne": 10}}, "nine text true one list"),
            ({"n": {"$in": [9, "10"]}}, "nine text"),
            ({"n": {"$nin": [9, "10"], "$exists": True}}, "ten true one"),
            ({"tags": {"$eq": ["a"]}}, "nine"),
            ({"tags": ["a", "b"], "n": 10}, "ten"),
            ({"who": {"name": "Al"}}, "ten"),
            ({"who": {"$eq": {"name": "Al"}}}, ""),
            ({"who.name": "Bo"}, "nine"),
            ({"a.b": 1}, "text"),
            ({"on": {"$gt": date(2020, 1, 1)}}, "nine"),
            ({"none": {"$exists": True}}, "text"),
        ]:
            assert keys(store.search(NS, filter=filter)) == expected.split(), filter

    def test_a_text_filter_follows_writes(self, store: Any) -> None:
        for key, value, expected in [
            ("a", {"name": "x"}, "a"),
            ("b", Pet("x"), "a b"),
            ("a", {"name": "y", "other": "x"}, "b"),
            ("a", {"name": "x"}, "a b"),
            ("b", None, "a"),
        ]:
            store.put(NS, key, value)
            assert keys(store.search(("users",), filter={"name": "x"})) == expected.split()

    def test_namespaces(self, store: Any) -> None:
        store.batch([PutOp(tuple(path), "k", {}) for path in ("abc", "abd", "a", "xbc", "ab")])

        def listed(**options: Any) -> str:
            return " ".join(map("".join, store.list_namespaces(**options)))

        assert listed(prefix=("a", "b")) == "ab abc abd"
        assert listed(prefix=("*", "b"), suffix=("c",)) == "abc xbc"
        assert listed(suffix=("b", "*")) == "abc abd xbc"
        assert listed(max_depth=2) == "a ab xb"
        assert listed(max_depth=2, offset=1, limit=1) == "ab"
        store.batch([PutOp(("many", n), "k", {}) for n in range(1100)])
        assert len(store.list_namespaces(prefix=("many",), limit=None)) == 1100

    def test_a_batch_runs_in_order_and_checks_its_writes_first(self, store: Any) -> None:
        results = store.batch([GetOp(NS, "k"), PutOp(NS, "k", [1]), SearchOp(NS), ListNamespacesOp()])
        assert (results[0], results[1], results[2][0].value, results[3]) == (None, None, [1], [NS])
        with pytest.raises(SerializationError, match="'bad'"):
            store.batch([PutOp(NS, "k", None), GetOp(NS, "k"), PutOp(NS, "bad", object())])
        assert keys(store.search(NS)) == ["k"]

    def test_concurrent_updates_all_count(self, store: Any) -> None:
        def increment(value: Any) -> Any:
            return {"n": (value or {"n": 0})["n"] + 1}

        async def on_a_loop() -> None:
            await asyncio.gather(*[store.aupdate(NS, "k", increment) for _ in range(100)])

        with ThreadPoolExecutor(16) as pool:
            started = [pool.submit(store.update, NS, "k", increment) for _ in range(100)]
            asyncio.run(on_a_loop())
        assert len({each.result()["n"] for each in started}) == 100
        assert store.get(NS, "k").value == {"n": 200}

    def test_a_failed_update_changes_nothing(self, store: Any) -> None:
        store.put(NS, "k", {"n": 1})
        with pytest.raises(KeyError):
            store.update(NS, "k", lambda value: value["missing"])
        with pytest.raises(StorageError, match="inside the function"):
            store.update(NS, "k", lambda value: store.put(NS, "other", {}))
        with pytest.raises(ZeroDivisionError):
            store.apply([Change(NS, "other", b"{}"), Change(NS, "k", compute=lambda _: bytes(1 // 0))])
        assert [item.value for item in store.search(NS)] == [{"n": 1}]
        assert store.update(NS, "k", lambda _: None) is store.get(NS, "k") is None

    def test_a_receipt_stops_its_own_step_and_those_before(self, store: Any) -> None:
        assert store.apply([Change(NS, "k", b"[1]")], Receipt("t", "", 5))
        assert not store.apply([Change(NS, "k", b"[2]")], Receipt("t", "", 5))
        assert store.get(NS, "k").value == [1]
        assert store.apply([Change(NS, "k", b"[3]")], Receipt("t", "", 6))
        assert not store.apply([Change(NS, "k", b"[4]")], Receipt("t", "", 5))
        assert store.apply([Change(NS, "k", b"[5]")], Receipt("t", "inner", 4))

    def test_an_expired_item_is_gone_before_any_sweep(self, store: Any) -> None:
        store.put(NS, "kept", {}, ttl=60)
        store.put(NS, "old", {}, ttl=INSTANT)
        store.put(("other",), "old", {}, ttl=INSTANT)
        assert store.get(NS, "old") is None
        assert keys(store.search(())) == list(store.entries(NS)) == ["kept"]
        assert store.list_namespaces() == [NS]
        since = datetime.now(timezone.utc)
        assert store.update(NS, "old", lambda value: [value]) == [None]
        assert store.get(NS, "old").created_at >= since
        assert (store.sweep_ttl(), store.sweep_ttl()) == (1, 0)

    def test_ttl_defaults_and_refreshing(self, make_store: MakeStore) -> None:
        store = make_store(ttl={"default_ttl": 60})
        store.put(NS, "k", {})
        store.put(NS, "forever", {}, ttl=None)

        def expiry() -> Any:
            time.sleep(0.001)
            return store.get(NS, "k", refresh_ttl=False).expires_at

        first = expiry()
        assert expiry() == first
        assert [item.expires_at for item in store.search(NS)] == [expiry(), None]
        assert expiry() > first

    def test_an_update_keeps_the_expiry_and_a_put_replaces_it(self, store: Any) -> None:
        store.put(NS, "k", [], ttl=60)
        expires = store.get(NS, "k").expires_at
        store.update(NS, "k", lambda value: [*value, 1])
        assert store.get(NS, "k").expires_at == expires is not None
        store.put(NS, "k", [])
        assert store.get(NS, "k").expires_at is None

    def test_an_importer_keeps_an_items_times(self, store: Any) -> None:
        created, updated, expires = (
            datetime(year, 1, 1, 0, 0, 0, 7, timezone.utc) for year in (2020, 2021, 2999)
        )
        store.apply([Change(NS, "k", b"{}", created_at=created, updated_at=updated, expires_at=expires)])
        item = store.get(NS, "k")
        assert (item.created_at, item.updated_at, item.expires_at) == (created, updated, expires)

    def test_bad_arguments_are_named(self, store: Any) -> None:
        calls: list[tuple[Callable[[], Any], str]] = [
            (lambda: store.put("users", "k", {}), "tuple of labels"),
            (lambda: store.search("users"), "tuple of labels"),
            (lambda: store.put((), "k", {}), "at least one label"),
            (lambda: store.search(("users", None)), "label"),
            (lambda: store.get(("users", ""), "k"), "label"),
            (lambda: store.put(NS, 1.5, {}), "key"),
            (lambda: store.put(("x" * 2000,), "k", {}), "limit is 2,000"),
            (lambda: store.put(NS, "k", {}, ttl=0), "ttl"),
            (lambda: store.put(NS, "k", {}, ttl=float("nan")), "ttl"),
            (lambda: store.put(NS, "k", {}, index="text"), "fields"),
            (lambda: store.search(NS, limit=-1), "limit"),
            (lambda: store.search(NS, offset=10**30), "offset"),
            (lambda: store.search(NS, filter={"n": {"$like": 1}}), "like"),
            (lambda: store.search(NS, query="pets"), "index="),
            (lambda: store.list_namespaces(max_depth=0), "max_depth"),
            (lambda: store.batch([(NS, "k")]), "PutOp"),
        ]
        for call, message in calls:
            with pytest.raises(ConfigError, match=message):
                call()
        assert store.search(()) == []

    def test_update_takes_only_a_sync_function(self, store: Any) -> None:
        async def later(old: Any) -> None: ...

        for fn in {"n": 1}, later:
            with pytest.raises(ConfigError, match="sync function"):
                store.update(NS, "k", fn)

    def test_the_async_forms_give_the_same_answers(self, store: Any) -> None:
        async def use() -> None:
            await store.aput(NS, "k", [1])
            assert await store.aupdate(NS, "k", lambda value: [*value, 2]) == [1, 2]
            assert await store.asearch(NS) == [await store.aget(NS, "k")] == store.search(NS)
            assert await store.abatch([ListNamespacesOp()]) == [await store.alist_namespaces()] == [[NS]]
            await store.adelete(NS, "k")

        asyncio.run(use())
        assert store.search(NS) == []

    def test_a_copy_of_shared_entries_follows_every_write(self, store: Any) -> None:
        own = ("scoped", "user_id", "notes", "1")
        writes: list[Callable[[], object]] = [
            lambda: store.batch([PutOp(own, key, [1]) for key in "dcba"]),
            lambda: store.batch([PutOp(own, n, [1]) for n in range(MANY_ENTRIES)]),
            lambda: store.put((*own, "deeper"), "k", [1]),
            lambda: store.batch([PutOp(own, key, [2]) for key in "zcyz"]),
            lambda: store.update(own, "a", lambda value: [*value, 3]),
            lambda: store.delete(own, "b"),
            lambda: store.batch([PutOp(own, "d", None), PutOp(own, "d", [4])]),
            lambda: store.put(own, "c", [5], ttl=INSTANT),
            lambda: store.put(own, "c", [6], ttl=0.001),
            lambda: time.sleep(0.07),
            lambda: store.batch([PutOp(own, n, None) for n in range(MANY_ENTRIES)]),
            lambda: store.put(own, "a", [8]),
            lambda: (store.erase([own], []), store.put(own, "new", [7])),
            lambda: store.erase([own], []),
        ]
        copy: dict[str, bytes] = {}
        version = None
        for write in writes:
            write()
            before = list(store.entries(own).items())
            entries, is_whole, version = store.entries_since(own, version)
            copy = entries if is_whole else {**copy, **entries}
            assert list(copy.items()) in (before, list(store.entries(own).items()))

    def test_a_fence_stands_for_every_step_of_its_thread(self, store: Any) -> None:
        change = Change(("a",), "k", b"[1]")
        assert store.apply([], Receipt("t", "7|", 0).fence)
        assert not store.apply([change], Receipt("t", "7|inner", 5))
        assert store.entries(("a",)) == {}
        assert store.apply([change], Receipt("t", "8|inner", 5))

    def test_a_scope_is_found_and_erased_with_its_receipts(self, store: Any) -> None:
        own = ("scoped", "user_id", "notes", "1")
        others = ("scoped", "user_id", "notes", "10")
        expired = ("scoped", "user_id", "old", "1")
        store.apply([Change(own, "k", b"[1]"), Change(others, "k", b"[2]")], Receipt("t", "", 5))
        store.put(expired, "k", {}, ttl=INSTANT)
        assert store.entries(own) == {"k": b"[1]"}
        assert store.shared_namespaces({"user_id": "1"}) == [own]
        assert store.shared_namespaces({"user_id": "1"}, expired=True) == [own, expired]
        store.erase([own, expired], ["t"])
        assert store.shared_namespaces({}, expired=True) == [others]
        assert store.apply([Change(own, "k", b"[3]")], Receipt("t", "", 1))
