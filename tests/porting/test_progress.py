"""`each_node` runs every node on its recorded input, and says how far the port has come."""

import dataclasses
import json
from typing import Annotated

import pytest

from parity.apps.record import COMMANDS
from sharedgraph import START, MemorySaver, MessagesState, StateGraph, ToolNode, interrupt, replay, tool
from sharedgraph.cli import main
from tests.porting.test_apps import RENAME, SLIPS, port, trace_of  # noqa: F401
from tests.porting.test_scenarios import OLDEST_AND_NEWEST, State, saying
from tests.support import chain


def stub(state):
    raise NotImplementedError


@pytest.mark.parametrize("recorded_tools", [False, True])
@pytest.mark.parametrize("app", COMMANDS)
def test_with_any_node_unwritten_all_the_others_match(port, app, recorded_tools):  # noqa: F811
    whole = replay(trace_of(app), port(app), rename=RENAME, each_node=True, recorded_tools=recorded_tools)
    assert set(whole.progress.values()) == {"matches"}
    for name in [name for name in whole.progress if "/" not in name]:
        graph = port(app)
        nodes = graph.program.nodes
        nodes[name] = dataclasses.replace(nodes[name], action=chain(State, stub).program.nodes["stub"].action)
        result = replay(trace_of(app), graph, rename=RENAME, each_node=True, recorded_tools=recorded_tools)
        assert not result
        assert result.progress == {**whole.progress, name: "not_written"}, str(result)


@pytest.mark.parametrize(
    "slip",
    [
        "a wrong reducer",
        "a changed prompt",
        "a wrong comparison",
        "a loop that is off by one",
    ],
)
def test_a_slip_is_laid_at_its_own_node_alone(port, slip):  # noqa: F811
    app, right, wrong, (_, node, path) = SLIPS[slip]
    result = replay(trace_of(app), port(app, right, wrong), rename=RENAME, each_node=True)
    found = {(call.node, each.path) for call in result.node_calls for each in call.differences}
    assert found == {(node, path)}


def test_a_node_in_a_subgraph_that_is_not_written(port):  # noqa: F811
    graph = port(
        "approval", "def ask_manager(state):\n", "def ask_manager(state):\n    raise NotImplementedError\n"
    )
    progress = replay(trace_of("approval"), graph, rename=RENAME, each_node=True).progress
    assert [node for node in progress if progress[node] != "matches"] == ["approval", "approval/ask_manager"]
    assert progress["approval/revise"] == "matches"


PORT = """
import operator
from typing import Annotated, TypedDict
from sharedgraph import END, START, StateGraph

class State(TypedDict):
    text: str
    log: Annotated[list, operator.add]

def first(state):
    raise NotImplementedError

builder = StateGraph(State).add_node(first).add_node("rare", lambda state: {})
builder.add_node("second", lambda state: {"text": "wrong", "log": ["wrong"]})
builder.add_node("third", lambda state: {"log": [state["text"]]})
builder.add_edge(START, "first").add_edge("first", "second").add_edge("second", "third")
graph = builder.add_conditional_edges("third", lambda state: END, ["rare", END]).compile()
"""


@OLDEST_AND_NEWEST
def test_the_report_as_text_and_as_data(recorded, version, tmp_path, capsys):
    trace = recorded(
        """
        await new StateGraph(State)
          .addNode("first", () => ({ text: "a" }))
          .addNode("second", ({ text }) => ({ text: text + "b", log: ["two"] }))
          .addNode("third", ({ text }) => ({ log: [text] }))
          .addNode("rare", () => ({}))
          .addEdge(START, "first").addEdge("first", "second").addEdge("second", "third")
          .addConditionalEdges("third", () => END, ["rare", END])
          .compile().invoke({ text: "" });
        """,
        version,
    )
    file = tmp_path / f"half_{version[0]}.py"
    file.write_text(PORT)
    command = ["replay", str(trace), f"{file}:graph", "--each-node"]
    assert main(command) == 1
    assert capsys.readouterr().out.split("\n\n")[1:] == [
        "On their recorded inputs, 1 of 3 nodes match:\n"
        f'  "first" is not written: {file}:11, in first.\n'
        '  "second" differs in 1 of 1 call, first in run 1, step 2, node "second", at update.text:\n'
        '    JS:     "ab"\n'
        '    Python: "wrong"\n'
        '  "third" matches in 1 call.',
        'No run reached "rare".\nNo run went from "third" to "rare".\n',
    ]
    main([*command, "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["progress"] == {"first": "not_written", "second": "differs", "third": "matches"}
    [second] = [call for call in result["node_calls"] if call["node"] == "second"]
    assert second["js"]["input"] == second["python"]["input"] == {"text": "a", "log": []}
    assert second["js"]["route"] == second["python"]["route"] == ["third"]
    assert second["js"]["update"] == {"text": "ab", "log": ["two"]}
    assert second["python"]["update"] == {"text": "wrong", "log": ["wrong"]}
    assert [each["path"] for each in second["differences"]] == ["update.text", "update.log[0]"]


def test_answers_edits_and_forks_are_part_of_a_recorded_input(recorded):
    trace = recorded(
        """
        const ask = ({ text }) => ({ log: [text + lg.interrupt("one") + lg.interrupt("two")] });
        const nodes = { first: () => ({}), ask, last: ({ text, log }) => ({ log: [text + log.length] }) };
        const graph = chain(nodes, { checkpointer: new MemorySaver() });
        const { __interrupt__: [{ id }] } = await graph.invoke({ text: "a" }, thread());
        await graph.invoke(new lg.Command({ resume: { [id]: "1" } }), thread());
        await graph.invoke(new lg.Command({ resume: "2", update: { text: "b", log: ["edit"] } }), thread());
        await graph.invoke(null, await graph.updateState(thread(), { text: "c" }, "ask"));
        """
    )
    ask = "ask", lambda state: {"log": [state["text"] + interrupt("one") + interrupt("two")]}
    last = "last", lambda state: {"log": [f"{state['text']}{len(state['log'])}"]}
    result = replay(
        trace, chain(State, ("first", stub), ask, last, checkpointer=MemorySaver()), each_node=True
    )
    assert result.progress == {"first": "not_written", "ask": "matches", "last": "matches"}, str(result)


def test_a_router_or_a_reducer_that_is_not_written_and_a_node_that_failed_in_js(recorded):
    trace = recorded(
        """
        const fail = () => { throw new Error("down"); };
        await chain({ say: () => ({ log: ["x"] }), fail }).invoke({ text: "" }).catch(() => {});
        """
    )

    class Unmerged(State):
        log: Annotated[list, lambda log, more: stub(log)]

    def progress(schema, router):
        builder = (
            StateGraph(schema).add_node(*saying("say", "x")).add_node("fail", stub).add_edge(START, "say")
        )
        return replay(trace, builder.add_conditional_edges("say", router).compile(), each_node=True).progress

    assert progress(State, lambda _: "fail") == {"say": "matches", "fail": "not_written"}
    assert progress(State, stub)["say"] == "not_written"
    assert progress(Unmerged, lambda _: "fail")["say"] == "not_written"


def test_tools_that_no_run_called_and_one_that_is_not_written(recorded):
    trace = recorded(
        """
        import { AIMessage } from "@langchain/core/messages";
        import { tool } from "@langchain/core/tools";
        import { ToolNode } from "@langchain/langgraph/prebuilt";
        import { z } from "zod";
        const tools = new ToolNode([tool(() => "done", { name: "pay", schema: z.object({}) })]);
        const messages = [new AIMessage({ content: "", tool_calls: [{ name: "pay", args: {}, id: "1" }] })];
        await chain({ tools }, {}, lg.MessagesAnnotation).invoke({ messages });
        """
    )
    tools = [tool(lambda: stub(None), name=name) for name in ("pay", "refund")]
    graph = chain(MessagesState, ("tools", ToolNode(tools)))
    result = replay(trace, graph, each_node=True)
    assert (result.tools_not_run, result.uncalled_tools) == (["pay"], ["refund"])
    assert replay(trace, graph, each_node=True, recorded_tools=False).progress == {"tools": "not_written"}
