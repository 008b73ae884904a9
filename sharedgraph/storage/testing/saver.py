"""What the engine relies on in a saver, checked with rows alone."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from random import Random
from typing import Any, TypeAlias

import pytest

from sharedgraph.codec import encode
from sharedgraph.errors import CheckpointNotFoundError, ConfigError, LeaseLostError, ThreadBusyError
from sharedgraph.storage.deltas import Ref, extend, pack, read
from sharedgraph.storage.pruning import with_refs
from sharedgraph.storage.rows import Checkpoint, OwnerRow, Row, RunRow, Saved, TaskRow
from sharedgraph.storage.saver import BaseSaver

Open: TypeAlias = Callable[[], BaseSaver]

_NOW = 1_800_000_000_000_000_000  # Ids are nanoseconds, which a float cannot tell apart.
_NAMES = ["a", "A", "a ", "a:b", "a|b", "a*", "a%", "a\0", "é", "\ud800", "'; --", "{x}?", "n" * 3000]


def _checkpoint(step: int, values: Mapping[str, Ref] | None = None, ns: str = "") -> Checkpoint:
    parent = _NOW + step - 1 if step else None
    return Checkpoint(ns, _NOW + step, parent, step, "loop", values or {}, (), (), {}, (), {})


def _long(text: str) -> Ref:
    ref, _ = pack(encode([text * 100]))
    return ref


def _some_rows(chance: Random, turn: int) -> list[Row]:
    """Checkpoints and tasks that may be new, come out of order, or replace earlier ones."""
    rows: list[Row] = []
    for _ in range(3):
        ns = chance.choice(["", "inner"])
        step = 2 * turn + chance.randrange(4)
        text = _long(str(chance.random()))
        if chance.random() < 0.6:
            rows.append(_checkpoint(step, {"text": text}, ns))
        if chance.random() < 0.6 and any(isinstance(row, Checkpoint) for row in rows[-1:]):
            rows.append(TaskRow(ns, _NOW + step, chance.choice("ab"), "done", (("text", text),)))
    return rows


def _commit(saver: BaseSaver, thread_id: str, *rows: Row) -> None:
    with saver.hold(thread_id, 0) as lease:
        saver.commit(lease, rows)


def _plain(saved: Saved | None) -> list[Row]:
    """A checkpoint and its task rows, with values as bytes so that they compare."""
    if saved is None:
        return []
    checkpoint, tasks = saved
    assert all(key == row.key for key, row in tasks.items())
    return _as_bytes([checkpoint, *[tasks[key] for key in sorted(tasks)]])


def _as_bytes(rows: Sequence[Row]) -> list[Row]:
    return [with_refs(row, read) for row in rows]


def _newest(saver: BaseSaver, thread_id: str) -> Checkpoint:
    saved = saver.load(thread_id, "")
    assert saved is not None
    checkpoint, _ = saved
    return checkpoint


def _steps(history: Sequence[Saved]) -> list[int]:
    return [checkpoint.step for checkpoint, _ in history]


class SaverConformance:
    """The tests of a saver. A subclass named `Test…` supplies the fixture `open_saver`.

    That is a function which opens a saver. Within one test, all that it opens share a database that
    began empty, as the savers of several processes would.
    """

    @pytest.fixture
    def saver(self, open_saver: Open) -> BaseSaver:
        return open_saver()

    @pytest.fixture
    def other(self, open_saver: Open) -> BaseSaver:
        return open_saver()

    def test_a_lease_alone_makes_no_thread(self, saver: BaseSaver) -> None:
        with saver.hold("t") as lease:
            assert (lease.thread_id, lease.owner) == ("t", {})
        assert saver.load("t", "") is None
        assert saver.find_run("t", "r") is None
        assert saver.history("t", "", None, 5) == []
        assert saver.rows("t") == []
        assert saver.list_threads() == []
        assert saver.owner("t") == {}

    def test_one_lease_holds_a_thread(self, saver: BaseSaver, other: BaseSaver) -> None:
        with saver.hold("t"), other.hold("another", 0):
            assert saver.acquire("t") is other.acquire("t") is None
            with pytest.raises(ThreadBusyError):
                other.delete_thread("t", busy_timeout=0)
        with ThreadPoolExecutor(8) as pool:
            leases = list(pool.map(lambda each: each.acquire("t"), [saver, other] * 4))
        assert sum(lease is not None for lease in leases) == 1

    def test_a_lease_that_has_ended_changes_nothing(self, saver: BaseSaver, other: BaseSaver) -> None:
        with saver.hold("t") as stale:
            saver.commit(stale, [_checkpoint(0)])
        with other.hold("t", 0):
            with pytest.raises(LeaseLostError):
                saver.commit(stale, [_checkpoint(1), OwnerRow({"user_id": "thief"})], last=True)
            with pytest.raises(LeaseLostError):
                saver.rewrite(stale, [])
            saver.release(stale)
            assert saver.acquire("t") is None
        assert _steps(other.history("t", "", None, 5)) == [0]
        assert other.owner("t") == {}

    def test_what_a_lease_says_of_the_newest_rows_is_so(self, saver: BaseSaver, other: BaseSaver) -> None:
        chance = Random(0)
        for turn in range(60):
            holder = chance.choice([saver, saver, saver, other])
            with holder.hold("t") as lease:
                for left in reversed(range(chance.randrange(4))):
                    holder.commit(lease, _some_rows(chance, turn), last=left == 0 and turn % 2 == 0)
                for ns, head in lease.heads.items():
                    assert _plain(head) == _plain(other.load("t", ns))

    def test_one_commit_may_hold_many_large_values(self, saver: BaseSaver, other: BaseSaver) -> None:
        values = {f"key {n}": pack(encode(f"{n}'\\%" * 250_000))[0] for n in range(12)}
        _commit(saver, "t", _checkpoint(0, values))
        assert _plain(other.load("t", "")) == _as_bytes([_checkpoint(0, values)])

    def test_every_field_comes_back(self, saver: BaseSaver, other: BaseSaver) -> None:
        ref = _long("shared by all")
        pairs: Any = (("a", ref), ("b", b"1"))
        values = {f"key {n}": encode(n) for n in range(20)} | dict(pairs)
        checkpoint = replace(
            _checkpoint(1, values),
            nodes=("n",),
            sends=pairs,
            last=("m",),
            parents={"": 5},
            metadata=ref,
            run_id="r",
            origin=7,
        )
        pause = TaskRow("", checkpoint.id, "", "paused")
        task = TaskRow("", checkpoint.id, ".n", "failed", pairs, pairs, "error", ("g",), pairs)
        task = replace(
            task, shared=(("key", ("scoped", "u"), ref),), answers=(ref, b"2"), asked="a", notes="{}"
        )
        run = RunRow("r", "digest", "done", ("a",), checkpoint.id, values, pairs)
        owner = OwnerRow({"user_id": "ann"})
        _commit(saver, "t", owner, checkpoint, pause, task, run)
        assert _plain(other.load("t", "")) == _as_bytes([checkpoint, pause, task])
        found = other.find_run("t", "r")
        assert found and with_refs(found, read) == with_refs(run, read)
        everything = _as_bytes(other.rows("t"))
        assert len(everything) == 5
        assert all(row in everything for row in _as_bytes([owner, checkpoint, pause, task, run]))

    def test_a_row_replaces_that_with_its_key(self, saver: BaseSaver, other: BaseSaver) -> None:
        due = TaskRow("", _NOW, ".n", "due")
        sibling = TaskRow("", _NOW, ".sibling", "done")
        done = replace(due, status="done")
        _commit(saver, "t", _checkpoint(0), due, sibling, RunRow("r", "", "running"))
        assert _plain(other.load("t", "")) == [_checkpoint(0), due, sibling]
        _commit(saver, "t", replace(due, status="failed"), done, RunRow("r", "", "done"))
        _commit(saver, "t", _checkpoint(0, {"n": b"1"}))
        assert _plain(other.load("t", "")) == [_checkpoint(0, {"n": b"1"}), done, sibling]
        assert other.find_run("t", "r") == RunRow("r", "", "done")

    def test_history_is_by_namespace_and_newest_first(self, saver: BaseSaver) -> None:
        _commit(saver, "t", *[_checkpoint(step) for step in (2, 0, 3, 1)], _checkpoint(9, ns="inner:1"))
        _commit(saver, "t", TaskRow("", _NOW + 1, ".n", "done"))
        assert _newest(saver, "t").step == 3
        assert _steps(saver.history("t", "", None, 2**31)) == [3, 2, 1, 0]
        assert _steps(saver.history("t", "inner:1", None, 9)) == [9]
        page = saver.history("t", "", _NOW + 3, 2)
        assert _steps(page) == [2, 1]
        assert _plain(page[1]) == _plain(saver.load("t", "", _NOW + 1))
        assert len(_plain(page[1])) == 2
        assert saver.load("t", "", _NOW + 9) is saver.load("t", "inner") is None

    def test_any_text_is_a_name_and_no_two_collide(self, saver: BaseSaver) -> None:
        for name in _NAMES:
            _commit(saver, name, OwnerRow({name: name}), _checkpoint(0, {name: encode(name)}))
            task = TaskRow(name, _NOW, name, "done")
            _commit(saver, "all", _checkpoint(0, ns=name), task, RunRow(name, name, "done"))
        for name in _NAMES:
            assert read(_newest(saver, name).values[name]) == encode(name)
            assert [each.thread_id for each in saver.threads_of({name: name})] == [name]
            assert _plain(saver.load("all", name))[1:] == [TaskRow(name, _NOW, name, "done")]
            assert saver.find_run("all", name) == RunRow(name, name, "done")

    def test_savers_take_turns_on_a_long_chain_of_deltas(self, saver: BaseSaver, other: BaseSaver) -> None:
        items = ["first" * 100]
        _commit(saver, "t", _checkpoint(0, {"list": pack(encode(items))[0]}))
        for each in saver, other, saver:
            with each.hold("t", 0) as lease:
                ref = _newest(each, "t").values["list"]
                for _ in range(500):
                    items.append(f"{len(items)} " * 30)
                    ref, _ = extend((ref, read(ref)), [pack(encode(items[-1:]))])
                each.commit(lease, [_checkpoint(len(items), {"list": ref})], last=True)
        assert read(_newest(other, "t").values["list"]) == encode(items)
        assert other.prune("t") == 3
        assert read(_newest(saver, "t").values["list"]) == encode(items)

    def test_subgraphs_commit_side_by_side_under_one_lease(self, saver: BaseSaver, other: BaseSaver) -> None:
        rows = [_checkpoint(0, {"text": _long(str(n))}, ns=f"inner:{n}") for n in range(16)]
        with saver.hold("t") as lease, ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda row: saver.commit(lease, [row]), rows))
        for row in rows:
            assert _plain(other.load("t", row.ns)) == _as_bytes([row])

    def test_threads_are_listed_by_owner_and_newest_first(self, saver: BaseSaver) -> None:
        def listed(**options: Any) -> str:
            return "".join(each.thread_id for each in saver.list_threads(**options))

        second = 10**9
        _commit(saver, "a", OwnerRow({"user_id": "1", "org": "x"}), _checkpoint(3 * second))
        _commit(saver, "b", OwnerRow({"user_id": "10", "org": "x"}), _checkpoint(second))
        _commit(saver, "c", _checkpoint(2 * second))
        assert (listed(), listed(offset=1, limit=1), listed(limit=0)) == ("acb", "c", "")
        assert (listed(org="x"), listed(user_id=1), listed(user_id=1, org="y")) == ("ab", "a", "")
        assert saver.list_threads()[0].updated_at.timestamp() == _NOW // second + 3
        asyncio.run(saver.aset_owner("a", user_id=10))
        assert (listed(user_id=1), listed(user_id=10)) == ("", "ab")
        with saver.hold("a") as lease:
            assert lease.owner == saver.owner("a") == {"user_id": "10", "org": "x"}
        with pytest.raises(CheckpointNotFoundError):
            saver.set_owner("missing", user_id=1)

    def test_a_thread_is_listed_once_it_has_an_owner(self, saver: BaseSaver) -> None:
        _commit(saver, "t", OwnerRow({"user_id": "ann"}))
        assert [each.thread_id for each in saver.list_threads(user_id="ann")] == ["t"]

    def test_birth_outlasts_a_prune_but_not_a_delete(self, saver: BaseSaver, other: BaseSaver) -> None:
        with saver.hold("t") as first:
            saver.commit(first, [OwnerRow({"user_id": "ann"}), _checkpoint(0), _checkpoint(1)])
        assert other.prune("t") == 1
        with other.hold("t", 0) as pruned:
            assert (pruned.birth, pruned.owner) == (first.birth, {"user_id": "ann"})
        other.delete_thread("t")
        with saver.hold("t", 0) as reborn:
            assert reborn.birth != first.birth

    def test_nothing_of_a_deleted_thread_reaches_the_next(self, saver: BaseSaver, other: BaseSaver) -> None:
        rows: list[Row] = [TaskRow("", _NOW, ".n", "done"), RunRow("r", "", "done"), _checkpoint(5, ns="x")]
        _commit(saver, "t", OwnerRow({"user_id": "ann"}), _checkpoint(0, {"text": _long("ann's")}), *rows)
        kept_in_memory = _newest(saver, "t")
        other.delete_thread("t")
        assert not (saver.rows("t") or saver.list_threads() or saver.list_threads(user_id="ann"))
        fresh = _checkpoint(0, {"text": _long("bob's")})
        _commit(other, "t", fresh)
        assert _plain(saver.load("t", "")) == _as_bytes([fresh]) != _as_bytes([kept_in_memory])
        assert saver.owner("t") == {}
        assert saver.find_run("t", "r") is None
        assert saver.load("t", "x") is None

    def test_a_copy_stands_alone(self, saver: BaseSaver, other: BaseSaver) -> None:
        checkpoint = _checkpoint(0, {"text": _long("both")})
        _commit(saver, "t", OwnerRow({"user_id": "ann"}), checkpoint)
        saver.copy_thread("t", "copy")
        with pytest.raises(ConfigError, match="exists already"):
            saver.copy_thread("t", "copy")
        saver.delete_thread("t")
        assert _plain(other.load("copy", "")) == _as_bytes([checkpoint])
        assert other.owner("copy") == {"user_id": "ann"}
