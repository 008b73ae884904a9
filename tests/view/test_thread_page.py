"""What the page of a thread says, and where the command finds the thread."""

import json
import operator
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pytest

from sharedgraph import (
    END,
    START,
    AIMessage,
    Command,
    MemorySaver,
    MemoryStore,
    MessagesState,
    RemoveMessage,
    Send,
    SharedValue,
    SqliteSaver,
    SqliteStore,
    StateGraph,
    entrypoint,
    interrupt,
    task,
)
from sharedgraph.cli import main
from tests.backends import fresh_place
from tests.support import chain, side_by_side, thread
from tests.view import travel
from tests.view.pages import text_of, view, view_graph


class Log(TypedDict):
    log: Annotated[list[str], operator.add]


class Data(TypedDict):
    data: Any


def logs(name):
    return name, lambda state: {"log": [name]}


def serve_travel(target="tests.view.travel:graph", database="sharedgraph.db"):
    Path("langgraph.json").write_text(json.dumps({"graphs": {"travel": target}}))
    with SqliteSaver(database) as saver, SqliteStore(database) as store:
        travel.talk(saver, store)
        travel.talk(saver, store, "other", "bob")


def test_a_served_thread_shows_its_steps_and_only_its_owners_entries():
    serve_travel()
    page = view("travel", "trip")
    assert text_of(page) == (
        "Steps Go to the last Show all "
        "0 Input messages = human Get me to Lyon on Friday morning. "
        "1 assistant messages += ai find_trains call_1 {'to': 'Lyon', 'day': 'Friday'} "
        "2 tools messages += tool find_trains call_1 08:12 direct, €39. 10:47 with one change, €29. "
        "3 assistant messages += ai The 08:12 is direct, so I will reserve that one. "
        "4 book paused Inside book "
        "1 reserve booking = {'train': '08:12', 'seat': '14A', 'paid': False} "
        "2 approve paused approve asks 'Pay €39 for seat 14A?'"
    )
    assert "paused user_id ada 5 steps" in text_of(page, "header")
    assert "home {'city': 'Paris', 'of': 'ada'}" in text_of(page, "aside")
    assert "&#39;bob&#39;" not in page


def test_the_graph_may_be_a_module_and_the_database_anywhere():
    serve_travel(database="elsewhere.db")
    Path("langgraph.json").unlink()
    before = Path("elsewhere.db").read_bytes()
    assert "'of': 'bob'" in text_of(view("tests.view.travel:graph", "other", "--db", "elsewhere.db"), "aside")
    assert Path("elsewhere.db").read_bytes() == before


def test_a_thread_in_postgres():
    with fresh_place("postgres") as place, place.saver() as saver, place.store() as store:
        travel.talk(saver, store)
        page = view("tests.view.travel:graph", "trip", "--db", place.address, "--schema", place.schema)
    assert "approve asks" in text_of(page)
    assert "'of': 'ada'" in text_of(page, "aside")


async def factory(config):
    assert config["configurable"] == {"thread_id": "trip", "user_id": "ada"}
    return travel.graph


def test_a_factory_is_told_the_thread_and_its_owner():
    Path("makers.py").write_text("from tests.view.test_thread_page import factory")
    serve_travel("./makers.py:factory")
    try:
        assert "approve asks" in text_of(view("travel", "trip"))
    finally:
        del sys.modules["makers"]


def test_what_is_missing_is_named(capsys, monkeypatch):
    assert main(["view", "tests.view.travel:graph", "trip"]) == 2
    assert "Name the database with --db" in capsys.readouterr().err
    serve_travel()
    assert main(["view", "travel", "nope"]) == 2
    assert "There is no thread 'nope'" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert main(["view", "travel", "trip"]) == 2
    assert "sharedgraph[view]" in capsys.readouterr().err
    assert not Path("thread.html").exists()


def test_a_resumed_interrupt_stays_on_the_page():
    graph, _ = travel.talk(MemorySaver(), MemoryStore(), pay=True)
    text = text_of(view_graph(graph, "trip"))
    assert "2 approve approve asked, and was resumed 'Pay €39 for seat 14A?' booking.paid = True" in text
    assert text.count("Pay €39") == 1


def test_edits_and_forks_show_where_they_branch():
    graph = chain(Log, logs("a"), logs("b"), checkpointer=MemorySaver())
    graph.invoke({"log": []}, thread())
    after_a = next(each for each in graph.get_state_history(thread()) if each.next == ("b",))
    graph.invoke(None, after_a.config)
    graph.invoke(None, graph.update_state(after_a.config, {"log": ["edited"]}))
    page = view_graph(graph)
    assert text_of(page).endswith(
        "1 a log += ['a'] 2 b earlier branch log += ['b'] "
        "2 Fork forks from step 1 earlier branch 3 b earlier branch log += ['b'] "
        "2 Edit forks from step 1 log += ['edited'] 3 b log += ['b']"
    )
    assert all(f'id="{target}"' in page for target in re.findall(r'href="#(\w+)"', page))


def test_a_failed_step_shows_the_error_and_what_its_other_tasks_wrote():
    def a(state):
        return {"log": ["a"]}

    def broken(state):
        raise KeyError("results")

    graph = side_by_side(Log, a, broken, checkpointer=MemorySaver())
    with pytest.raises(KeyError):
        graph.invoke({"log": []}, thread(), max_concurrency=1)
    assert text_of(view_graph(graph)).endswith(
        "1 a , broken failed a wrote log log ['a'] broken failed KeyError: 'results'"
    )


def test_a_breakpoint_shows_what_is_due():
    graph = chain(Log, logs("a"), logs("b"), checkpointer=MemorySaver(), interrupt_before=["b"])
    graph.invoke({"log": []}, thread())
    assert text_of(view_graph(graph)).endswith("2 b paused at a breakpoint")


@dataclass
class Plan:
    goal: str
    done: bool


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        ([1, 2], [1, 2, 3], "data += [3]"),
        ([1], [12], "data[0] = 12"),
        ([1, 2, 3], [2, 3, 4], "data removed 1 item data += [4]"),
        ([1, 2], [2, 1], "data reordered"),
        ([1, 2], [3, 4], "data = [3, 4]"),
        ({"a": {"b": [1]}, "c": 1}, {"a": {"b": [1, 2]}}, "data.a.b += [2] data.c deleted"),
        ({"a": [1]}, {"a": [True]}, "data.a[0] = True"),
        ("x" * 300, "x" * 300 + "y", "data += 'y'"),
        (Plan("go", False), Plan("go", True), "data.done = True"),
        ([*range(500)], [0, True, *range(2, 400), -1, *range(401, 500)], "data[1] = True data[400] = -1"),
        ([7] * 500, [7] * 499, "data removed 1 item"),
        ({f"k{n}": n for n in range(99)}, {f"k{n}": n for n in range(99) if n != 50}, "data.k50 deleted"),
        ({1: "a"}, {1: "b"}, "data = {1: 'b'}"),
    ],
)
def test_a_step_shows_what_it_changed(before, after, shown):
    graph = chain(Data, ("edit", lambda state: {"data": after}), checkpointer=MemorySaver())
    graph.invoke({"data": before}, thread())
    assert text_of(view_graph(graph)).endswith(f"1 edit {shown}")


def test_a_long_value_is_indented_and_a_huge_one_is_cut():
    graph = chain(Data, ("grow", lambda state: {"data": "x" * 50_000}), checkpointer=MemorySaver())
    graph.invoke({"data": {0: [10**40, 10**41], 1: [2]}}, thread())
    page = view_graph(graph)
    assert f"{{\n  0: [\n    {10**40},\n    {10**41},\n  ],\n  1: [2],\n}}" in page
    assert "x… (30,002 more characters)" in page


def test_a_removed_message_shows():
    def trim(state):
        return {"messages": RemoveMessage(state["messages"][0].id)}

    graph = chain(MessagesState, trim, checkpointer=MemorySaver())
    graph.invoke({"messages": ["one", "two"]}, thread())
    assert text_of(view_graph(graph)).endswith("1 trim messages removed 1 item")


def test_the_diagram_marks_the_path_that_was_taken():
    builder = StateGraph(Log).add_node("jump", lambda state: Command(goto=[Send("work", {})] * 2))
    builder.add_node(*logs("work")).add_node(*logs("never")).add_edge("work", END)
    graph = builder.add_conditional_edges(START, lambda _: "jump", ["jump", "work", "never"]).compile(
        MemorySaver()
    )
    graph.invoke({"log": []}, thread())
    page = view_graph(graph)
    nodes = re.findall(r'"box node (\w+)".*?<text[^>]*>(\w+)', page, re.S)
    assert nodes == [("done", "jump"), ("done", "work"), ("idle", "never")]
    assert ">\N{MULTIPLICATION SIGN}2<" in page
    # From START to jump, by the Send to work, and on to END.
    assert len(re.findall(r'class="arrow[^"]* taken"', page)) == 3


@pytest.mark.parametrize("keeps_state", [None, True])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_each_call_of_a_subgraph_is_inside_its_step(keeps_state, durability):
    def ask(state):
        return {"data": interrupt(f"after {state['data']}?")}

    inner = chain(Data, ("middle", chain(Data, ask)), checkpointer=keeps_state)
    graph = chain(Data, ("outer", inner), checkpointer=MemorySaver())
    graph.invoke({"data": 1}, thread(), durability=durability)
    graph.invoke(Command(resume=2), thread(), durability=durability)
    graph.invoke({"data": 3}, thread(), durability=durability)
    text = text_of(view_graph(graph))
    assert re.findall(r"Inside \w+|after \d", text) == [
        *("Inside outer", "Inside middle", "after 1"),
        *("Inside outer", "Inside middle", "after 3"),
    ]


def test_a_pruned_thread_and_one_whose_graph_has_changed_still_show():
    saver = MemorySaver()
    chain(Log, logs("a"), logs("b"), checkpointer=saver).invoke({"log": []}, thread())
    changed = chain(Data, ("c", lambda state: None), checkpointer=saver)
    assert text_of(view_graph(changed)).endswith("1 a log += ['a'] 2 b log += ['b']")
    saver.prune("t")
    assert text_of(view_graph(changed)).endswith("Show all 2 b log = ['a', 'b']")


@dataclass
class Order:
    count: int = 0


def test_a_dataclass_state_shows_only_its_own_keys():
    inner = chain(Order, ("ask", lambda state: {"count": interrupt("?")}))
    graph = chain(Order, ("inner", inner), checkpointer=MemorySaver())
    graph.invoke({"count": 1}, thread(user_id="ada"))
    assert "__types__" not in view_graph(graph)
    assert "__types__" not in repr(graph.get_state(thread(), subgraphs=True))
    [exported] = graph.export_scope(user_id="ada")["threads"]
    assert exported["values"] == {"count": 1}


def test_an_entrypoint_shows_its_tasks():
    @task
    def double(number):
        return number * 2

    @entrypoint(checkpointer=MemorySaver())
    def flow(number):
        return interrupt(double(number).result())

    flow.invoke(21, thread())
    assert text_of(view_graph(flow)).endswith("flow paused flow asks 42 task in flow wrote result result 42")


def test_a_large_key_shows_its_first_entries_and_a_wider_scope_none():
    class State(TypedDict):
        notes: Annotated[dict[str, dict], SharedValue.on("user_id", lazy=True)]
        team: Annotated[dict[str, dict], SharedValue.on("team_id")]

    def write(state):
        return {"notes": {f"n{i}": {"i": i} for i in range(1000)}, "team": {"plan": {"of": "the team"}}}

    graph = chain(State, write, checkpointer=MemorySaver(), store=MemoryStore(), thread_owner=["user_id"])
    graph.invoke({}, thread(user_id="ada", team_id="x"))
    page = view_graph(graph)
    assert "Only the first 100." in page
    assert re.findall(r">n(\d+)</dt>", page) == [str(i) for i in range(100)]
    assert "Not shown: the thread's owner has no team_id." in page
    assert "the team" not in page


class Whole(TypedDict):
    messages: list
    by_turn: dict


def reply(state):
    return {"messages": AIMessage(f"Reply number {len(state['messages'])}. " * 5)}


def copy_all(state):
    turns = state.get("by_turn", {})
    return {
        "messages": [*state["messages"], reply(state)["messages"]],
        "by_turn": {**turns, f"turn {len(turns)}": "some text " * 5},
    }


def hand_over(state):
    inner = chain(Data, ("read", lambda state: None))
    inner.invoke({"data": {"history": state["messages"]}})
    return reply(state)


@pytest.mark.parametrize(
    ("schema", "node"),
    [
        (MessagesState, reply),
        (Whole, copy_all),
        (MessagesState, chain(MessagesState, reply)),
        (MessagesState, hand_over),
    ],
    ids=["appends", "returns all", "subgraph", "hands over"],
)
def test_a_page_grows_with_the_threads_text(schema, node):
    builder = StateGraph(schema).add_node("talk", node).add_edge(START, "talk")
    builder.add_conditional_edges("talk", lambda state: "talk" if len(state["messages"]) % 50 else END)
    graph = builder.compile(MemorySaver())
    sizes = []
    for turn in range(3):
        graph.invoke({} if turn else {"messages": []}, thread(), recursion_limit=100)
        page = view_graph(graph)
        sizes.append(len(page))
    assert sizes[2] - sizes[1] < 1.1 * (sizes[1] - sizes[0])
    assert "Reply number 149." in page
