"""A filter gives the same answer whichever part of it a database evaluates."""

import random
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from sharedgraph import HumanMessage, PutOp
from sharedgraph.storage.filters import compile_filter, conditions_of
from sharedgraph.storage.testing.search import NS, toy


@dataclass
class Pair:
    a: object
    b: object


ATOMS = [
    *[None, True, False, 0, 1, -1, 1.0, 0.1 + 0.2, 0.3, 5e-324, 1e308, 2**53 + 1, 10**30, float("inf")],
    *["", "1", "a", "B", "ab", "é", "😀", "\uffee", "a\0b", "\ud800", 'a"b', "a\\b", "%s?{x}", "true"],
    *[Decimal(1), date(2020, 1, 2), [1], ["a"], (1,), {}, {"$": 1}],
]
NAMES = ["a", "a", "a", "b", "a.b", "é", 'a"', "content", "a b"]


def some_value(roll, depth):
    if depth == 0 or roll.random() < 0.2:
        return roll.choice(ATOMS)
    if roll.random() < 0.15:
        return roll.choice([Pair(some_value(roll, depth - 1), 1), HumanMessage("a", id="1")])
    return {roll.choice(NAMES): some_value(roll, roll.randrange(depth)) for _ in range(3)}


def some_filter(roll, depth):
    wanted = roll.choice(ATOMS)
    kind = roll.choice(["plain", "nested", "$eq", "$ne", "$gt", "$gte", "$lt", "$lte", "$in"])
    if kind == "nested" and depth:
        wanted = some_filter(roll, depth - 1)
    elif kind.startswith("$"):
        wanted = {kind: roll.sample(ATOMS, 2) if kind == "$in" else wanted}
    return {roll.choice(NAMES): {"$eq": wanted} if wanted == {"$": 1} else wanted}


def test_filters_match_what_python_matches(make_store):
    roll = random.Random(0)
    store = make_store(index=toy("content"))
    values = [{"a": atom} for atom in ATOMS] + [some_value(roll, 3) or {} for _ in range(150)]
    store.batch([PutOp(NS, n, value) for n, value in enumerate(values)])
    filters = [{"a": {name: atom}} for name in ("$eq", "$gt", "$lte") for atom in ATOMS]
    filters += [some_filter(roll, 2) for _ in range(200)] + [{"$gte": 1}, {"a": 1, "b": {"$lt": "b"}}]
    embedded = {item.key for item in store.search(NS, query="x", limit=None)}
    for filter in filters:
        expected = [str(n) for n, value in enumerate(values) if compile_filter(filter)(value)]
        assert [item.key for item in store.search(NS, filter=filter, limit=None)] == expected, filter
        ranked = store.search(NS, query="x", filter=filter, limit=None)
        assert {item.key for item in ranked} == embedded.intersection(expected), filter


def test_a_database_rules_items_out(place):
    with place.store() as store:
        values = [{"n": n, "who": {"name": f"user {n}"}, "on": date(2020, 1, 1)} for n in range(50)]
        store.batch([PutOp(NS, n, value) for n, value in enumerate(values)])
        for filter in {"n": {"$gte": 48}}, {"who.name": {"$in": ["user 48", "user 49"]}}:
            assert [record.key for record in store.candidates(NS, conditions_of(filter))] == ["48", "49"]


@pytest.mark.parametrize("count", [300, 500, 700])
def test_an_item_that_is_deleted_and_put_back_during_a_scan_comes_once(place, count):
    with place.store() as store:
        store.batch([PutOp(NS, f"k{n}", {"n": n}) for n in range(count)])
        records = iter(store.scan(NS, 0, None))
        keys = [next(records).key]
        # SQLite gives the newest item's number to the next one that is put.
        for key in "k0", f"k{count - 1}":
            store.delete(NS, key)
        store.put(NS, "k0", {"n": 0})
        keys += [record.key for record in records]
    assert keys == [f"k{n}" for n in range(count - 1)]
