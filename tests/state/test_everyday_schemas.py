"""States, inputs and answers as Python programs usually declare them."""

import asyncio
import operator
import threading
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, TypedDict, TypeVar

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from sharedgraph import (
    REMOVE_ALL_MESSAGES,
    START,
    AIMessage,
    Command,
    HumanMessage,
    InvalidUpdateError,
    MemorySaver,
    MessagesState,
    RemoveMessage,
    ResumeError,
    Send,
    StateGraph,
    ToolNode,
    UntrackedValue,
    add_messages,
    interrupt,
    tool,
)
from tests.support import chain, side_by_side, thread

T = TypeVar("T")


class Notes(TypedDict, total=False):
    topic: str
    log: Annotated[list, operator.add]


def test_an_input_schema_converts_fills_and_refuses(through, backend):
    class Given(BaseModel):
        count: int = Field(gt=0, alias="howMany")
        unit: str = "kg"

    class State(TypedDict):
        count: int
        unit: str

    builder = StateGraph(State, input_schema=Given).add_node("a", lambda state: None).add_edge(START, "a")
    graph = through(builder.compile(**backend))
    for bad in ({"howMany": -1}, {}):
        with pytest.raises(InvalidUpdateError, match="count"):
            graph.invoke(bad, thread())
    assert graph.get_state_history(thread()) == []
    assert graph.invoke({"howMany": "2"}, thread()) == {"count": 2, "unit": "kg"}
    graph.invoke({"unit": "g"}, thread())
    assert graph.invoke({"count": 3}, thread()) == {"count": 3, "unit": "g"}


def test_a_generic_class_may_have_a_required_key_that_a_node_sets():
    @dataclass
    class Box(Generic[T]):
        question: T
        answer: T

    graph = chain(Box[int], ("a", lambda box: {"answer": box.question + 1}))
    assert graph.invoke({"question": 1}) == {"question": 1, "answer": 2}


def test_an_alias_and_a_small_update_model():
    class Mail(BaseModel):
        sender: str = Field(alias="from")
        log: Annotated[list, operator.add] = []

    class Stamp(BaseModel):
        log: list = ["stamped"]

    assert chain(Mail, ("a", lambda _: Stamp())).invoke({"from": "x"}) == {"sender": "x", "log": ["stamped"]}


def test_messages_state_mixes_with_a_standard_typed_dict():
    class First(MessagesState, Notes):
        turns: int = 0

    class Second(Notes, First):
        pass

    result = chain(Second, ("a", lambda _: None)).invoke({"topic": "t"})
    assert result == {"messages": [], "topic": "t", "log": [], "turns": 0}
    assert TypeAdapter(First).json_schema()["required"] == ["messages", "turns"]


def test_destinations_in_a_union_of_literals():
    def pick(state) -> Command[Literal["a"] | Literal["b"]]:
        return Command(goto="b")

    builder = StateGraph(Notes).add_node(pick).add_edge(START, "pick").add_node("a", lambda _: None)
    assert builder.add_node("b", lambda _: {"topic": "b"}).compile().invoke({})["topic"] == "b"


@pytest.mark.parametrize("written", [{}, {"topic": "new"}])
def test_a_subgraph_that_only_reads_a_key_yields_even_after_a_pause(through, backend, written):
    builder = StateGraph(Notes).add_node("z", chain(Notes, ("reads", lambda _: None)))
    builder.add_node("a", chain(Notes, ("asks", lambda _: interrupt("?"))))
    graph = through(builder.add_edge(START, "a").add_edge(START, "z").compile(**backend))
    graph.invoke({"topic": "old"}, thread())
    assert graph.invoke(Command(resume=written), thread())["topic"] == written.get("topic", "old")


def test_sent_subgraphs_clash_only_on_what_they_change():
    def fan_out(node):
        builder = StateGraph(Notes).add_node("sub", chain(Notes, ("a", node)))
        return builder.add_conditional_edges(
            START, lambda _: [Send("sub", {"topic": t}) for t in "xy"]
        ).compile()

    assert fan_out(lambda s: {"log": [s["topic"]]}).invoke({"topic": "z"}) == {
        "topic": "z",
        "log": ["x", "y"],
    }
    with pytest.raises(InvalidUpdateError, match="topic"):
        fan_out(lambda s: {"topic": s["topic"] * 2}).invoke({})


def test_an_untracked_key_lasts_for_one_call(through, backend):
    class State(Notes):
        lock: Annotated[object, UntrackedValue]

    lock = threading.Lock()
    builder = StateGraph(State).add_node("a", lambda state: {"log": [state.get("lock") is lock]})
    graph = through(builder.add_conditional_edges(START, lambda s: ["a", Send("a", s)]).compile(**backend))
    assert graph.invoke({"lock": lock}, {**thread(), "run_id": "1"}) == {"log": [True, True], "lock": lock}
    assert graph.get_state(thread()).values == {"log": [True, True]}
    assert graph.invoke({}, thread())["log"][2:] == [False, False]


@pytest.mark.parametrize("nested", [False, True])
def test_an_answer_that_does_not_fit_leaves_the_interrupt_open(through, backend, nested):
    class Choice(BaseModel):
        size: int

    def asks(state):
        return {"log": [interrupt("first"), interrupt("size?", response_schema=Choice).size]}

    graph = through(chain(Notes, ("sub", chain(Notes, asks)) if nested else asks, **backend))
    graph.invoke({}, thread())
    [asked] = graph.invoke(Command(resume="ok"), thread())["__interrupt__"]
    assert (asked.value, asked.response_schema) == ("size?", Choice.model_json_schema())
    with pytest.raises(ResumeError, match="size"):
        graph.invoke(Command(resume={"size": "big"}), thread())
    assert graph.get_state(thread()).interrupts == (asked,)
    assert graph.invoke(Command(resume={asked.id: {"size": "3"}}), thread()) == {"log": ["ok", 3]}


def test_a_refused_answer_lets_its_siblings_finish():
    async def sends(state):
        answer = interrupt("send?")
        await asyncio.sleep(0.01)
        return {"log": [answer]}

    async def checks(state):
        interrupt("how many?", response_schema=int)

    graph = side_by_side(Notes, sends, checks, checkpointer=MemorySaver())
    asked = asyncio.run(graph.ainvoke({}, thread()))["__interrupt__"]
    with pytest.raises(ResumeError):
        asyncio.run(graph.ainvoke(Command(resume={each.id: "yes" for each in asked}), thread()))
    state = graph.get_state(thread())
    assert (state.values["log"], [each.value for each in state.interrupts]) == (["yes"], ["how many?"])


def test_a_tools_untracked_write_is_not_saved_with_its_result():
    class State(MessagesState):
        lock: Annotated[object, UntrackedValue]

    lock = threading.Lock()
    opens = tool("opens", description=".")(lambda: Command(update={"lock": lock}))
    asks = tool("asks", description=".")(lambda: interrupt("?"))
    calls = AIMessage(tool_calls=[{"name": name, "args": {}, "id": name} for name in ("opens", "asks")])
    graph = chain(State, ("tools", ToolNode([opens, asks])), checkpointer=MemorySaver())
    assert graph.invoke({"messages": [calls]}, thread())["__interrupt__"][0].value == "?"


def test_a_replay_of_an_edited_subgraph_asks_everything_again(through, backend):
    def left(state):
        interrupt("left")

    def right(state):
        interrupt("right")

    graph = through(chain(Notes, ("sub", side_by_side(Notes, left, right)), **backend))

    def inner():
        return graph.get_state(thread(), subgraphs=True).tasks[0].state.config

    graph.invoke({}, thread())
    graph.update_state(inner(), {"topic": "edited"}, START)
    first, _ = graph.invoke(None, thread())["__interrupt__"]
    graph.invoke(Command(resume={first.id: "yes"}), thread())
    assert [each.value for each in graph.invoke(None, inner())["__interrupt__"]] == ["left", "right"]


def test_an_answer_reaches_a_replayed_subgraph(through, backend):
    graph = through(
        chain(Notes, ("sub", chain(Notes, ("a", lambda _: {"topic": interrupt("?")}))), **backend)
    )
    graph.invoke({}, thread())
    inner = graph.get_state(thread(), subgraphs=True).tasks[0].state.config
    graph.invoke(None, inner)
    assert graph.invoke(Command(resume="yes"), inner)["topic"] == "yes"


def test_exit_durability_saves_a_finished_subgraph_only_for_a_node_that_runs_again(through, backend):
    calls = []
    inner = chain(Notes, ("a", lambda _: calls.append(1)))
    builder = StateGraph(Notes).add_node("first", inner).add_edge(START, "first")
    builder.add_node("second", lambda _: (inner.invoke({}), interrupt("?"))[1]).add_edge(START, "second")
    graph = through(builder.compile(**backend))
    graph.invoke({}, thread(), durability="exit")
    assert graph.get_state_history(graph.get_state(thread()).tasks[0].state) == []
    graph.invoke(Command(resume={}), thread(), durability="exit")
    assert len(calls) == 2


def test_messages_after_removing_all_may_repeat_an_id():
    update = [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("b", id="2"), HumanMessage("c", id="2")]
    assert [message.text for message in add_messages([HumanMessage("a", id="1")], update)] == ["b", "c"]
