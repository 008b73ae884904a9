"""A thread that one version of a graph saved goes on in the next, or is refused with the remedy."""

import datetime as dt
import operator
import sys
from dataclasses import make_dataclass
from types import ModuleType
from typing import Annotated, Any

import pytest
from pydantic import AliasChoices, BaseModel, Field, field_validator
from typing_extensions import TypedDict

from sharedgraph import (
    START,
    Command,
    InvalidGraphError,
    Overwrite,
    SerializationError,
    SharedValue,
    StateGraph,
    interrupt,
)
from tests.support import chain, side_by_side, thread


class State(TypedDict, total=False):
    x: Any
    log: Annotated[list, operator.add]


def version(backend, *edges, defer=False):
    """`a` and `b` run, then `ask` pauses, then `c` follows. `edges` lead to `ship`."""
    builder = StateGraph(State).add_node("ask", lambda state: {"x": interrupt("?")})
    for name in ("a", "b", "c", "ship"):
        builder.add_node(name, lambda state, name=name: {"log": [name]}, defer=defer and name == "ship")
    builder.add_edge(START, "a").add_edge(START, "b").add_edge("b", "ask").add_edge("ask", "c")
    for sources in edges:
        builder.add_edge(sources, "ship")
    return builder.compile(**backend)


CHANGES = {
    "reordered": (["a", "ask"], ["ask", "a"], "a b c ship"),
    "a source that has run is added": (["a", "ask"], ["a", "ask", "b"], "a b c ship"),
    "a source that is to come is added": (["a", "ask"], ["a", "ask", "c"], "a b c ship"),
    "the source that it waits for is dropped": (["a", "b", "c"], ["a", "b"], "a b ship c"),
    "the source that has arrived is swapped": (["a", "c"], ["b", "c"], "a b c ship"),
    "an edge becomes a join": ("c", ["a", "c"], "a b c ship"),
    "a join becomes an edge from the past": (["a", "c"], "a", "a b ship c"),
    "a join becomes an edge to come": (["a", "c"], "c", "a b c ship"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_join_runs_its_target_once(change, backend, through):
    before, after, log = CHANGES[change]
    version(backend, before).invoke({}, thread())
    assert through(version(backend, after)).invoke(Command(resume=1), thread())["log"] == log.split()


def test_a_node_that_is_no_longer_deferred_runs(backend):
    version(backend, "a", defer=True).invoke({}, thread())
    graph = version(backend, "a")
    assert graph.get_state(thread()).next == ("ask", "ship")
    assert graph.invoke(Command(resume=1), thread())["log"] == ["a", "b", "ship", "c"]


def test_a_full_join_whose_target_has_become_deferred_runs(backend):
    version(backend, ["a", "c"]).invoke({}, thread())
    version(backend, ["a", "c"]).invoke(Command(resume=1), thread(), interrupt_before=["ship"])
    assert version(backend, ["a", "c"], defer=True).invoke(None, thread())["log"][-1] == "ship"


def test_a_join_that_has_no_successor_is_refused_with_the_remedy(backend):
    version(backend, ["a", "ask"]).invoke({}, thread())
    graph = version(backend, "b")
    with pytest.raises(InvalidGraphError, match='goto="ship"'):
        graph.invoke(Command(resume=1), thread())
    assert graph.invoke(Command(resume=1, goto="ship"), thread())["log"] == ["a", "b", "ship", "c"]


class Line(BaseModel):
    sku: str


def saved_by(cls, values, backend):
    chain(cls, ("noop", lambda state: None), **backend).invoke(values, thread())


def test_retyped_and_renamed_keys_reach_nodes_as_they_are_now_declared(backend):
    class Before(BaseModel):
        due: str = ""
        lines: list[dict] = []
        amount: int = 0
        shouted: str = ""

    class After(BaseModel):
        due: dt.date | None = None
        lines: list[Line] = []
        total: int = Field(0, validation_alias=AliasChoices("total", "amount"))
        shouted: str = ""
        unset: int = None

        @field_validator("shouted")
        @classmethod
        def shout(cls, text):
            return text + "!"

    saved_by(Before, {"due": "2027-01-01", "lines": [{"sku": "tea"}], "amount": 5, "shouted": "hi"}, backend)
    seen = []
    graph = chain(After, ("look", lambda state: seen.append(dict(state))), **backend)
    expected = {
        "due": dt.date(2027, 1, 1),
        "lines": [Line(sku="tea")],
        "total": 5,
        "shouted": "hi",
        "unset": None,
    }
    assert graph.get_state(thread()).values == expected
    for _ in range(2):
        graph.invoke({}, thread())
    assert seen == [expected] * 2


def test_a_value_that_no_longer_fits_is_refused_until_it_is_replaced(backend):
    class After(BaseModel):
        x: int = 0

    saved_by(State, {"x": "many"}, backend)
    graph = chain(After, ("noop", lambda state: None), **backend)
    with pytest.raises(SerializationError, match=r'"x" no longer fits After.*update_state'):
        graph.invoke({}, thread())
    assert graph.invoke({"x": 3}, thread()) == {"x": 3}


def with_x_as(hint, backend):
    schema = make_dataclass("State", [("x", hint, None), ("y", int, 0)])
    return chain(schema, ("noop", lambda state: None), **backend)


def test_a_retyped_key_of_a_dataclass_is_converted_and_no_other(backend):
    with_x_as(Any, backend).invoke({"x": "5", "y": "never an int"}, thread())
    graph = with_x_as(int, backend)
    expected = {"x": 5, "y": "never an int"}
    assert graph.get_state(thread()).values == graph.invoke({"y": expected["y"]}, thread()) == expected
    graph.invoke({"x": "6"}, thread())
    assert graph.get_state(thread()).values["x"] == "6"


def test_a_key_of_a_dataclass_that_does_not_convert_is_refused_until_it_is_replaced(backend):
    with_x_as(str, backend).invoke({"x": "many"}, thread())
    graph = with_x_as(int, backend)
    graph.update_state(thread(), {"y": 1})
    with pytest.raises(SerializationError, match=r'"x".*does not convert to int.*update_state'):
        graph.invoke({}, thread())
    assert graph.invoke({"x": 3}, thread()) == {"x": 3, "y": 1}


def test_values_that_no_longer_load_can_be_replaced_one_by_one(backend, monkeypatch):
    module = ModuleType("tickets")
    monkeypatch.setitem(sys.modules, "tickets", module)
    exec("import pydantic\nclass Ticket(pydantic.BaseModel):\n    title: str", vars(module))
    saved_by(State, {"x": module.Ticket(title="a"), "log": [module.Ticket(title="b")]}, backend)
    exec("class Ticket(pydantic.BaseModel):\n    subject: str", vars(module))
    graph = chain(State, ("noop", lambda state: None), **backend)
    graph.update_state(thread(), {"x": "new"})
    for call in (lambda: graph.get_state(thread()), lambda: graph.update_state(thread(), {"log": ["more"]})):
        with pytest.raises(SerializationError, match=r'"log": Overwrite'):
            call()
    graph.update_state(thread(), {"log": Overwrite(["new"])})
    assert graph.invoke({"log": []}, thread()) == {"x": "new", "log": ["new"]}


def test_a_pending_write_to_a_key_that_has_become_shared_lands(backend):
    class Before(TypedDict):
        todo: dict

    class After(TypedDict):
        todo: Annotated[dict, SharedValue.on("user_id")]

    def plan(state):
        return {"todo": {"a": {"done": False}}}

    def wait(state):
        interrupt("?")

    side_by_side(Before, plan, wait, **backend).invoke({}, thread(user_id="ann"))
    side_by_side(After, plan, wait, **backend).invoke(Command(resume=True), thread(user_id="ann"))
    assert backend["store"].get(("scoped", "user_id", "todo", "ann"), "a").value == {"done": False}
