"""Random operations get the same answers from each database as from plain Python."""

from contextlib import ExitStack
from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from sharedgraph import MemorySaver, PutOp
from sharedgraph.codec import encode
from sharedgraph.storage.deltas import extend, pack, read
from sharedgraph.storage.pruning import with_refs
from sharedgraph.storage.rows import Checkpoint, OwnerRow, RunRow, TaskRow
from sharedgraph.storage.store_backend import Change
from tests.backends import BACKENDS, fresh_backend, fresh_place

QUICK = settings(max_examples=12, stateful_step_count=25)
NAMES = st.sampled_from(["a", "ab", "a\0", "\ud800", "$", "n" * 3000])
NAMESPACES = st.lists(st.sampled_from(["a", "ab", "a\0"]), min_size=1, max_size=2).map(tuple)
VALUES = st.none() | st.fixed_dictionaries({"n": st.integers(0, 3)})
THREADS = st.sampled_from(["t", "t\0\ud800" * 2000])


@pytest.mark.parametrize("name", BACKENDS)
def test_a_store_is_an_ordered_dict(name):
    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.model = {}
            store.erase(store.list_namespaces(), [])

        def set(self, place, value):
            self.model[place] = value
            if value is None:
                del self.model[place]

        @rule(writes=st.lists(st.tuples(NAMESPACES, NAMES, VALUES), max_size=4))
        def write(self, writes):
            store.batch([PutOp(*write) for write in writes])
            for namespace, key, value in writes:
                self.set((namespace, key), value)

        @rule(namespace=NAMESPACES, key=NAMES)
        def update(self, namespace, key):
            def step(value):
                return {"n": 3} if value is None else {"n": value["n"] - 1} if value["n"] else None

            store.update(namespace, key, step)
            self.set((namespace, key), step(self.model.get((namespace, key))))

        @rule(namespace=NAMESPACES, key=NAMES)
        def expire(self, namespace, key):
            store.put(namespace, key, {}, ttl=1e-9)
            self.set((namespace, key), None)

        @rule(prefix=NAMESPACES, least=st.integers(0, 3), offset=st.integers(0, 2))
        def search(self, prefix, least, offset):
            found = store.search(
                prefix, filter={"n": {"$gte": least}} if least else None, offset=offset, limit=2
            )
            fit = [
                at
                for at, value in self.model.items()
                if at[0][: len(prefix)] == prefix and value["n"] >= least
            ]
            assert [(item.namespace, item.key) for item in found] == fit[offset : offset + 2]

        @invariant()
        def agrees(self):
            found = [((item.namespace, item.key), item.value) for item in store.search((), limit=None)]
            assert found == list(self.model.items())
            assert store.list_namespaces() == sorted({namespace for namespace, _ in self.model})

    with fresh_backend(name) as backend:
        store = backend["store"]
        run_state_machine_as_test(Machine, settings=QUICK)


def plain(saved):
    return saved and (with_refs(saved[0], read), {key: with_refs(row, read) for key, row in saved[1].items()})


@pytest.mark.parametrize("name", BACKENDS)
def test_savers_that_share_a_database_keep_every_row(name):
    class Machine(RuleBasedStateMachine):
        """`model` has each thread's checkpoints, with their task rows, as plain bytes."""

        def __init__(self):
            super().__init__()
            self.model, self.clock = {}, 0
            for each in savers[0].list_threads():
                savers[0].delete_thread(each.thread_id)

        @rule(
            who=st.integers(0, 1),
            thread=THREADS,
            name=NAMES,
            width=st.sampled_from([0, 12]),
            fails=st.booleans(),
        )
        def step(self, who, thread, name, width, fails):
            saver, self.clock = savers[who], self.clock + 1
            with saver.hold(thread) as lease:
                head = saver.load(thread, "")
                old = head[0].values["list"] if head else b"[]"
                update = pack(encode([f"{self.clock} {name}" * 30]))
                values = {f"k{n}": encode(n * (self.clock if n == 3 else 10**9)) for n in range(width)}
                values["list"] = extend((old, read(old)), [update])[0]
                pairs = ((name, update[0]),)
                point = Checkpoint(
                    "",
                    self.clock,
                    head and head[0].id,
                    self.clock,
                    "loop",
                    values,
                    (name,),
                    pairs,
                    {name: ((name,), True)},
                    (),
                    {},
                    update[0],
                    name,
                )
                task = TaskRow(
                    "",
                    point.id,
                    name,
                    "paused",
                    pairs,
                    pairs,
                    name,
                    (name,),
                    pairs,
                    ((name, (name,), old),),
                    (b"1",),
                    name,
                )
                run = RunRow(name, "digest", "done", (name,), 1, values, ())
                rows = [OwnerRow({name: name}), replace(task, status="due"), point, task, run]
                if fails and store:
                    with pytest.raises(ZeroDivisionError):
                        saver.commit(lease, rows, [Change(("a",), "k", compute=lambda _: 1 / 0, store=store)])
                saver.commit(lease, rows, last=fails)
            self.model.setdefault(thread, []).insert(0, plain((point, {name: task})))
            assert with_refs(savers[1 - who].find_run(thread, name), read) == with_refs(run, read)
            assert [each.thread_id for each in saver.threads_of({name: name})][:1] == [thread]

        @rule(who=st.integers(0, 1), thread=THREADS, keep=st.integers(1, 3))
        def prune(self, who, thread, keep):
            before = self.model.get(thread, [])
            assert savers[who].prune(thread, keep=keep) == len(before[keep:])
            if before[keep:]:
                oldest, tasks = before[keep - 1]
                before[keep - 1 :] = [(replace(oldest, parent=None), tasks)]

        @rule(who=st.integers(0, 1), source=THREADS, copy=THREADS)
        def delete_and_copy(self, who, source, copy):
            savers[who].delete_thread(copy)
            self.model.pop(copy, None)
            if source in self.model:
                savers[who].copy_thread(source, copy)
                # Copying marks the rows that have shared writes pending, in both threads.
                marked = [plain(saved) for saved in savers[who].history(source, "", None, 99)]
                assert repr(marked).count("Row(") == repr(self.model[source]).count("Row(")
                self.model[source] = marked
                self.model[copy] = list(marked)

        @invariant()
        def agrees(self):
            assert {each.thread_id for each in savers[0].list_threads()} == self.model.keys()
            for thread, history in self.model.items():
                assert [plain(saved) for saved in savers[0].history(thread, "", None, 99)] == history
                assert [plain(s) for s in savers[1].history(thread, "", history[0][0].id, 2)] == history[1:3]

    with ExitStack() as stack:
        savers, store = [MemorySaver()] * 2, None
        if name != "memory":
            place = stack.enter_context(fresh_place(name))
            *savers, store = map(stack.enter_context, (place.saver(), place.saver(), place.store()))
        run_state_machine_as_test(Machine, settings=QUICK)
