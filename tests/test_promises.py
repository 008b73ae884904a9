"""The three promises hold after every step of a random history of two users.

Users never see each other's data, finished work is never lost, and a shared write lands once. The graph
takes a turn in which it counts that turn three times, in a node, in a subgraph and beside a handoff, and
asks whether to pay the user's first bill.
"""

import operator
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count
from typing import Annotated, Any

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from typing_extensions import TypedDict

from sharedgraph import (
    START,
    Command,
    MemorySaver,
    MemoryStore,
    ResumeError,
    ScopeMismatchError,
    SharedValue,
    StateGraph,
    interrupt,
)
from tests.backends import fresh_place
from tests.support import chain, side_by_side, thread

USERS = st.sampled_from(["ann", "bob"])
THREADS = st.sampled_from(["one", "two"])
COUNTERS = ("node", "subgraph", "handoff")


class Crash(BaseException):
    """Stands for the death of the process: nothing is saved after it."""


def add(stored, update):
    return {"n": (stored or {"n": 0})["n"] + update["n"]}


class State(TypedDict, total=False):
    turn: str
    note: Any
    paid: Any
    shipped: Annotated[list, operator.add]
    bills: Annotated[dict, SharedValue.on("user_id")]
    usage: Annotated[dict, SharedValue.on("user_id", reducer=add)]


class Inner(TypedDict, total=False):
    turn: str
    note: Any
    paid: Any
    bills: dict
    usage: Annotated[dict, SharedValue.on("user_id", reducer=add)]


def counting(where):
    def tally(state):
        return {"usage": {**state["usage"], f"{state['turn']} {where}": {"n": 1}}}

    return tally


def pay(state):
    bill = min(state["bills"], default="nothing")
    return {"paid": {"bill": bill, "approved": interrupt(bill), "note": state.get("note")}}


def leave(state):
    return Command(graph=Command.PARENT, goto="ship")


def build(backend, in_line, version):
    builder = StateGraph(State).add_node("tally", counting("node"))
    builder.add_node("desk", chain(Inner, counting("subgraph"), pay))
    builder.add_node("door", side_by_side(Inner, counting("handoff"), leave), destinations=["ship"])
    builder.add_node("ship", lambda state: {"shipped": [state["turn"]]}).add_edge(START, "tally")
    if in_line:
        builder.add_edge("tally", "desk").add_edge("desk", "door")
    else:
        builder.add_node("sort", lambda state: None).add_edge(START, "sort").add_edge("sort", "desk")
        builder.add_node("mark", counting("sibling")).add_edge("sort", "mark")
        joins = [["tally", "desk"], ["desk", "tally"], ["desk", "mark", "tally"]]
        builder.add_edge(joins[version], "door")
    return builder.compile(**backend)


def machine(open_backend):
    class Machine(RuleBasedStateMachine):
        @initialize(in_line=st.booleans())
        def start(self, in_line):
            self.stack = ExitStack()
            self.backend = open_backend(self.stack)
            self.saver = self.backend["checkpointer"]
            self.in_line = in_line
            self.graph = build(self.backend, in_line, 0)
            self.numbers = count()
            self.owners = {}
            self.notes = {}
            self.completed = Counter()  # How many threads have finished each user's turn.

        def teardown(self):
            if hasattr(self, "stack"):
                self.stack.close()

        def run(self, given, name, user, crash_at):
            """Make a call that may die just before or after one of its commits, and then go on from there."""
            commits = count(1)
            commit = self.saver.commit

            def mortal(*args):
                number = next(commits)
                if number * 2 <= crash_at:
                    commit(*args)
                if number * 2 >= crash_at:
                    raise Crash

            config = {**thread(name, user_id=user), "run_id": next(self.numbers)}
            if crash_at and self.saver.durable:
                self.saver.commit = mortal
            try:
                with suppress(Crash):
                    self.graph.invoke(given, config)
            finally:
                vars(self.saver).pop("commit", None)
            result = self.graph.invoke(given, config)
            assert {"ann": "bob", "bob": "ann"}[user] not in repr(result)
            if "__interrupt__" not in result:
                assert result["shipped"].count(result["turn"]) == 1
                self.completed[user, result["turn"]] += 1
            return result

        def state(self, name):
            return self.graph.get_state(thread(name))

        crashes = st.sampled_from([0, 0, *range(1, 16)])

        @rule(name=THREADS, user=USERS, crash_at=crashes)
        def turn(self, name, user, crash_at):
            given = {"turn": f"{user}{next(self.numbers)}", "note": None}
            if self.owners.setdefault(name, user) != user:
                with pytest.raises(ScopeMismatchError):
                    self.graph.invoke(given, thread(name, user_id=user))
            elif not self.state(name).next:
                self.notes[name] = None
                assert self.run(given, name, user, crash_at)["__interrupt__"]

        @rule(name=THREADS, edits=st.booleans(), crash_at=crashes)
        def answer(self, name, edits, crash_at):
            if name not in self.owners:
                return
            user = self.owners[name]
            if not self.state(name).next:
                with pytest.raises(ResumeError):
                    self.graph.invoke(Command(resume="late"), thread(name, user_id=user))
                return
            [asked] = self.state(name).interrupts or self.run(None, name, user, 0)["__interrupt__"]
            update = None
            if edits:
                self.notes[name] = next(self.numbers)
                update = {"note": self.notes[name]}
            result = self.run(Command(resume={asked.id: asked.value}, update=update), name, user, crash_at)
            if "__interrupt__" not in result:
                assert result["paid"] == {
                    "bill": asked.value,
                    "approved": asked.value,
                    "note": self.notes[name],
                }
                assert result["note"] == self.notes[name]

        @rule(name=THREADS, by_command=st.booleans())
        def edit(self, name, by_command):
            if name not in self.owners or not self.state(name).next:
                return
            self.notes[name] = next(self.numbers)
            update = {"note": self.notes[name]}
            if by_command or not self.in_line:
                self.run(Command(update=update), name, self.owners[name], 0)
            else:
                self.graph.update_state(self.state(name).config, update)

        @rule(source=THREADS, to=THREADS)
        def copy(self, source, to):
            if source != to and source in self.owners:
                self.saver.delete_thread(to)
                self.saver.copy_thread(source, to)
                self.owners[to] = self.owners[source]
                self.notes[to] = self.notes[source]

        @rule(user=USERS, amount=st.integers(1, 3), is_due=st.booleans())
        def change_a_bill(self, user, amount, is_due):
            bill = {f"{user} ${amount}": {"due": True} if is_due else None}
            self.graph.update_state(thread(f"bills of {user}", user_id=user), {"bills": bill})

        @rule(version=st.integers(0, 2))
        def deploy(self, version):
            self.graph = build(self.backend, self.in_line, version)

        @rule(name=THREADS)
        def prune(self, name):
            self.saver.prune(name)

        @invariant()
        def users_never_meet(self):
            for name, owner in self.owners.items():
                other = {"ann": "bob", "bob": "ann"}[owner]
                assert other not in repr(self.graph.get_state(thread(name, user_id=owner), subgraphs=True))
                with pytest.raises(ScopeMismatchError):
                    self.graph.get_state(thread(name, user_id=other))

        @invariant()
        def each_write_lands_once(self):
            for user in ("ann", "bob"):
                items = self.backend["store"].search(("scoped", "user_id", "usage", user), limit=None)
                counts = {item.key: item.value["n"] for item in items}
                assert all(key.startswith(user) for key in counts)
                for key, n in counts.items():
                    turn, place = key.split()
                    # What follows the pause is the own work of each copy of a thread.
                    assert n == (self.completed[user, turn] if place == "handoff" else 1)
                places = COUNTERS if self.in_line else (*COUNTERS, "sibling")
                turns = [turn for who, turn in self.completed if who == user]
                assert all(f"{turn} {place}" in counts for turn in turns for place in places)

    return Machine


def in_memory(stack):
    return {"checkpointer": MemorySaver(), "store": MemoryStore()}


def in_one_file(stack):
    place = stack.enter_context(fresh_place("sqlite"))
    return {"checkpointer": stack.enter_context(place.saver()), "store": stack.enter_context(place.store())}


def in_two_files(stack):
    return {"checkpointer": in_one_file(stack)["checkpointer"], "store": in_one_file(stack)["store"]}


@pytest.mark.parametrize("open_backend", [in_memory, in_one_file, in_two_files])
def test_the_promises_hold(open_backend):
    quick = settings(max_examples=25, stateful_step_count=40)
    run_state_machine_as_test(machine(open_backend), settings=quick)
