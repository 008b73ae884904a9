import operator
import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

from pydantic import BaseModel, ConfigDict, Field

from sharedgraph import END, START, MessagesAnnotation, MessagesState, SharedValue, StateGraph
from tests.support import chain


class State(TypedDict):
    log: Annotated[list[str], operator.add]


def noop(state):
    return None


def test_subgraphs_are_listed_by_namespace(through):
    leaf = chain(State, noop)
    middle = chain(State, ("leaf", leaf))
    builder = StateGraph(State).add_node("middle", middle).add_node("caller", noop, subgraphs=[leaf])
    graph = through(builder.add_edge(START, "middle").add_edge(START, "caller").compile())
    assert [name for name, _ in graph.get_subgraphs()] == ["middle", "caller"]
    assert [name for name, _ in graph.get_subgraphs(recurse=True)] == ["middle", "middle|leaf", "caller"]
    assert graph.get_subgraphs(namespace="middle|leaf", recurse=True) == [("middle|leaf", leaf)]
    assert graph.get_subgraphs(namespace="middle|leaf") == []


def test_the_graph_as_json_opens_subgraphs():
    builder = StateGraph(State).add_node("sub", chain(State, ("a", noop), ("b", noop)))
    builder.add_node("last", noop, metadata={"k": 1}).add_edge(START, "sub")
    graph = builder.add_conditional_edges("sub", noop, {"on": "last", END: END}).compile(interrupt_before="*")
    opened = graph.get_graph().to_json()
    assert [node["id"] for node in opened["nodes"]] == [START, "sub:a", "sub:b", "last", END]
    assert opened["nodes"][3]["metadata"] == {"k": 1, "__interrupt": "before"}
    assert opened["edges"] == [
        {"source": "sub:a", "target": "sub:b", "conditional": False},
        {"source": START, "target": "sub:a", "conditional": False},
        {"source": "sub:b", "target": "last", "conditional": True, "data": "on"},
        {"source": "sub:b", "target": END, "conditional": True},
        {"source": "last", "target": END, "conditional": False},
    ]
    assert [node["id"] for node in graph.get_graph(xray=False).to_json()["nodes"]][1] == "sub"


def test_json_schemas_of_every_kind_of_state():
    class Odd(MessagesState):
        _hidden: int
        model_config: State
        lock: type(threading.Lock())
        info: Annotated[dict, SharedValue.on("user_id")]

    class Question(BaseModel):
        model_config = ConfigDict(populate_by_name=True)
        text: str = Field(description="What to ask", min_length=1, alias="Text")
        tries: int = 3

    @dataclass
    class Context:
        model: str
        api_key: str = "sk-secret"

    builder = StateGraph(Odd, Context, input_schema=Question, output_schema=MessagesAnnotation)
    graph = builder.add_node(noop).add_edge(START, "noop").compile()
    assert list(graph.get_state_jsonschema()["properties"]) == ["messages", "_hidden", "model_config", "lock"]
    assert graph.get_output_jsonschema()["properties"]["messages"]["type"] == "array"
    given = graph.get_input_jsonschema()
    assert given["required"] == ["text"]
    assert given["properties"]["text"].items() >= {"description": "What to ask", "minLength": 1}.items()
    assert given["properties"]["tries"]["default"] == 3
    assert graph.get_context_jsonschema()["required"] == ["model"]
    assert "sk-secret" not in str(graph.get_context_jsonschema())
    assert chain(State, noop).get_context_jsonschema() is None
