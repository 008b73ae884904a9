"""What IPython makes of graphs, messages and snapshots."""

import sys
from xml.etree import ElementTree

from IPython.core.formatters import DisplayFormatter

from sharedgraph import END, START, HumanMessage, MemorySaver, MemoryStore, MessagesState, StateGraph
from tests.support import thread
from tests.view import hostile, travel
from tests.view.pages import text_of


def shown(value):
    return DisplayFormatter().format(value)[0]


def read(value):
    return text_of(f"<main>{shown(value)['text/html'].partition('</style>')[2]}</main>")


def labels(graph):
    svg = ElementTree.fromstring(shown(graph)["image/svg+xml"])
    return [each.text for each in svg.iterfind(".//{*}text")]


def test_a_graph_is_a_diagram():
    assert labels(travel.graph) == ["START", "assistant", "tools", "book", "reserve", "approve", "END"]


def test_any_name_is_a_label():
    assert {hostile.MARKUP[:39] + "…", "<<b>x</b>>"} <= set(labels(hostile.make()[0]))


def test_routers_that_may_lead_anywhere_do_not_swamp_it():
    builder = StateGraph(MessagesState).add_edge(START, "n0")
    for number in range(40):
        builder.add_node(f"n{number}", lambda state: None).add_conditional_edges(f"n{number}", lambda _: END)
    assert labels(builder.compile())[-3:] == ["n39", "END", "Too many branches to draw."]


def test_a_message_is_readable():
    assert read(HumanMessage("Is 1 < 2?", name="Ada")) == "human Ada Is 1 < 2?"


def test_a_snapshot_is_readable():
    graph, config = travel.talk(MemorySaver(), MemoryStore())
    text = read(graph.get_state(config, subgraphs=True))
    assert "next: book messages human Get me to Lyon on Friday morning. ai find_trains" in text
    assert "book asks 'Pay €39 for seat 14A?' Inside book" in text
    assert read(graph.get_state(thread("new"))) == "Thread new · next: nothing"


def test_without_the_extra_they_are_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert shown(HumanMessage("hi")) == {"text/plain": "HumanMessage(content='hi')"}
    assert 'pip install "sharedgraph[view]"' in shown(travel.graph)["text/plain"]
