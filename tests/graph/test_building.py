import subprocess
import sys
from typing import Literal

import pytest
from typing_extensions import TypedDict

from sharedgraph import END, START, Command, InvalidGraphError, SharedValue, StateGraph
from tests.support import chain


class State(TypedDict):
    count: int


def noop(state):
    return None


def started():
    return StateGraph(State).add_node("first", noop).add_edge(START, "first")


@pytest.mark.parametrize(
    ("build", "fault"),
    [
        (lambda: StateGraph(State).add_node(noop).compile(), "Nothing leaves START"),
        (lambda: started().add_edge("first", "frist").compile(), "ends at 'frist'.*\"first\""),
        (lambda: started().add_edge(END, "first").compile(), "starts at '__end__'"),
        (lambda: started().add_edge(["first", "gone"], "first").compile(), "starts at 'gone'"),
        (lambda: started().add_conditional_edges("first", noop, {"x": "gone"}).compile(), "ends at 'gone'"),
        (lambda: started().add_node("lost", noop).compile(), 'Nothing leads to node "lost"'),
        (lambda: started().add_node("first", noop), "already a node"),
        (lambda: started().add_node("a:b", noop), "cannot name a node"),
        (lambda: started().add_node(END, noop), "cannot name a node"),
        (lambda: started().add_node("x"), "must be a function"),
        (lambda: started().add_node("x", started()), "compile"),
        (lambda: started().add_node("x", lambda: None), "must take the state"),
        (lambda: started().add_node("x", lambda state, cfg: None), '"cfg", which nothing can fill'),
        (lambda: started().add_edge("first", noop), "name of one node"),
        (lambda: started().compile(interrupt_before=["gone"]), "interrupt_before names 'gone'"),
        (lambda: started().compile(checkpointer="threads.db"), "takes a sharedgraph saver"),
        (lambda: started().compile(thread_owner="user_id"), "tuple of keys"),
        (lambda: SharedValue.on(), "scope keys"),
    ],
)
def test_a_broken_graph_is_named(build, fault):
    with pytest.raises(InvalidGraphError, match=fault):
        build()


def test_a_return_annotation_declares_destinations():
    def jump(state) -> Command[Literal["land", "__end__"]]:
        return Command(goto="land")

    graph = StateGraph(State).add_node(jump).add_node("land", lambda state: {"count": 1})
    assert graph.set_entry_point("jump").compile().invoke({}) == {"count": 1}


def test_a_finish_point_is_an_edge_to_the_end():
    finished, joined = started().set_finish_point("first"), started().add_edge("first", END)
    assert finished.compile().get_graph().draw_mermaid() == joined.compile().get_graph().draw_mermaid()


def test_a_compiled_graph_ignores_later_changes_to_its_builder():
    builder = started()
    graph = builder.compile()
    builder.add_node("more", lambda state: {"count": 9}).add_edge("first", "more")
    assert (graph.invoke({"count": 0}), builder.compile().invoke({"count": 0})) == (
        {"count": 0},
        {"count": 9},
    )


def test_a_diagram_shows_subgraphs_routes_and_shared_keys():
    from sharedgraph import Annotation

    schema = Annotation.Root({"info": SharedValue.on("user_id")})
    builder = StateGraph(schema).add_node("end", chain(State, noop)).add_edge(START, "end")
    graph = builder.add_conditional_edges("end", noop, {"try_again": "end", END: END}).compile()
    assert graph.get_graph().draw_mermaid().splitlines() == [
        "flowchart TD",
        '    n0(["START"])',
        '    subgraph n1 ["end"]',
        '        n3(["START"])',
        '        n4["noop"]',
        '        n5(["END"])',
        "        n3 --> n4",
        "        n4 --> n5",
        "    end",
        '    n2(["END"])',
        '    n6[("info, shared by user_id")]',
        "    n0 --> n1",
        '    n1 -.->|"try_again"| n1',
        "    n1 -.-> n2",
    ]


def test_any_node_name_draws_as_text():
    drawn = chain(State, ('"]<b>`_x_`\n%%é', noop)).get_graph().draw_mermaid()
    assert 'n1["#34;#93;#60;b#62;#96;#95;x#95;#96;#10;#37;#37;é"]' in drawn


TYPED_PROGRAM = """
from dataclasses import dataclass
from typing import TypedDict
from sharedgraph import START, RunnableConfig, StateGraph

class State(TypedDict):
    count: int

@dataclass
class Other:
    name: str

def good(state: State, config: RunnableConfig) -> dict[str, int]:
    return {"count": 1}

def other(state: Other) -> None: ...

graph = StateGraph(State).add_node("good", good).add_edge(START, "good").compile()
reveal_type(graph.invoke({"count": 1})["count"])
reveal_type(graph.get_state({"configurable": {}}).values["count"])
reveal_type(StateGraph(Other).add_node(other).compile().invoke(Other("x")))
StateGraph(State).add_node("outer", graph).add_node("worker", other, input_schema=Other)
StateGraph(State).add_node("wrong", other)
"""


def test_a_type_checker_sees_the_state_type(tmp_path, request):
    (tmp_path / "app.py").write_text(TYPED_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", str(tmp_path / "app.py")]
    lines = subprocess.run(
        command, capture_output=True, text=True, cwd=request.config.rootpath
    ).stdout.splitlines()
    revealed = [line.split('"')[1].replace("builtins.", "") for line in lines if "Revealed" in line]
    assert revealed == ["int", "int", "dict[str, Any]"]
    assert [line.split(":")[1] for line in lines if ": error:" in line] == [
        str(len(TYPED_PROGRAM.splitlines()))
    ]
