"""Slips that leave no mark on a run's result, and right ports that are spelled unlike their JS."""

import json
from datetime import datetime, timezone

import pytest

from sharedgraph import (
    AIMessage,
    HumanMessage,
    MemoryStore,
    MessagesState,
    RemoveMessage,
    SerializationError,
    ToolNode,
    assert_replays,
    replay,
    tool,
)
from tests.porting.test_scenarios import OLDEST_AND_NEWEST, State, model, where
from tests.support import chain


def test_a_read_that_asks_for_something_else_and_finds_the_same(recorded):
    trace = recorded(
        """
        const read = async (_, { store }) => {
          await store.get(["ann"], "profile");
          await store.search(["ann"], { filter: { isPaid: true }, limit: 3 });
        };
        await chain({ read }, { store: new lg.InMemoryStore() }).invoke({ text: "hi" });
        """
    )

    def port(key="profile", **options):
        def read(state, store):
            for _ in range(2):
                store.get(("ann",), key)
                store.search(("ann",), **{"filter": {"is_paid": True}, "limit": 3, **options})

        return chain(State, read, store=MemoryStore())

    assert_replays(trace, port())
    for name, value in {"key": "prefs", "filter": None, "limit": 10, "offset": 1}.items():
        path = "store.get.key" if name == "key" else f"store.search.{name}"
        assert where(replay(trace, port(**{name: value}))) == (1, "read", path)
        assert_replays(trace, port(**{name: value}), ignore=path)


def test_a_key_that_only_the_port_clears_and_a_time_without_its_zone(recorded):
    trace = recorded('await chain({ stamp: () => ({ log: [new Date()] }) }).invoke({ text: "hi" });')

    def port(zone=timezone.utc, **more):
        return chain(State, ("stamp", lambda state: {"log": [datetime.now(zone).isoformat()], **more}))

    assert_replays(trace, port())
    assert where(replay(trace, port(text=None))) == (1, "stamp", "update.text")
    assert where(replay(trace, port(zone=None))) == (1, "stamp", "update.log[0]")


def test_a_tool_that_the_model_must_call(recorded):
    trace = recorded(
        """
        const tools = ["a", "b"].map((name) => ({ type: "function", function: { name, parameters: {} } }));
        const ask = async () => {
          for (const tool_choice of [undefined, "required", { type: "function", function: { name: "b" } }])
            await new Scripted().invoke("hi", { tools, tool_choice });
        };
        await chain({ ask }).invoke({ text: "hi" });
        """
    )
    tools = [{"name": name, "description": "", "parameters": {}} for name in "ab"]

    def port(*choices):
        def ask(state):
            for choice in choices:
                model.bind_tools(tools, tool_choice=choice).invoke("hi")

        return chain(State, ask)

    assert_replays(trace, port("auto", "any", "b"))
    assert where(replay(trace, port(None, None, "b"))) == (1, "ask", "model[1].tool_choice")
    assert where(replay(trace, port(None, "any", "a"))) == (1, "ask", "model[2].tool_choice")


@OLDEST_AND_NEWEST
def test_a_tool_that_returns_an_object(recorded, version):
    trace = recorded(
        """
        import { AIMessage } from "@langchain/core/messages";
        import { tool } from "@langchain/core/tools";
        import { ToolNode } from "@langchain/langgraph/prebuilt";
        import { z } from "zod";
        const weather = tool(() => ({ temps: [1, 2.5] }), { name: "weather", schema: z.object({}) });
        const tool_calls = [{ name: "weather", args: {}, id: "1" }];
        const ask = () => ({ messages: [new AIMessage({ content: "", tool_calls })] });
        const graph = chain({ ask, tools: new ToolNode([weather]) }, {}, lg.MessagesAnnotation);
        await graph.invoke({ messages: [] });
        """,
        version,
    )

    def port(result):
        @tool
        def weather():
            """The forecast."""
            return result

        calls = [{"name": "weather", "args": {}, "id": "1"}]
        ask = "ask", lambda state: {"messages": AIMessage(tool_calls=calls)}
        return chain(MessagesState, ask, ("tools", ToolNode([weather])))

    assert_replays(trace, port({"temps": [1.0, 2.5]}), recorded_tools=False)
    for slip in ({"temps": [1, 2.6]}, json.dumps({"temps": [1, 2.5]})):
        result = replay(trace, port(slip), recorded_tools=False)
        assert where(result) == (1, "tools", "update.messages[0].content")


def test_an_image_in_another_form(recorded):
    trace = recorded(
        """
        const content = [{ type: "image_url", image_url: { url: "data:image/png;base64,AAAA" } }];
        const look = async () => void (await new Scripted().invoke([{ role: "user", content }]));
        await chain({ look }).invoke({ text: "hi" });
        """
    )

    def port(**changes):
        def look(state):
            image = {"type": "image", "base64": "AAAA", "mime_type": "image/png", **changes}
            model.invoke([HumanMessage([image])])

        return chain(State, look)

    assert_replays(trace, port())
    assert where(replay(trace, port(base64="BBBB")))[2] == "model[0].messages[0].content[0].url"
    assert where(replay(trace, port(detail="low")))[2] == "model[0].messages[0].content[0].detail"


def test_an_error_is_reported_with_its_line_in_the_port(recorded):
    trace = recorded('await chain({ echo: ({ text }) => ({ log: [text] }) }).invoke({ text: "hi" });')

    def echo(state):
        return {"log": [json.loads(state["text"])]}

    line = echo.__code__.co_firstlineno + 1
    assert str(replay(trace, chain(State, echo))).endswith(f"at {__file__}:{line}, in echo")


def test_a_comparison_that_fails_does_not_pass_for_the_failure_that_js_had(recorded):
    trace = recorded(
        """
        const ask = async () => {
          await new Scripted().invoke("hi");
          throw new Error("down");
        };
        await chain({ ask }).invoke({ text: "hi" }).catch(() => {});
        """
    )
    trace.write_text(trace.read_text().replace('"re: hi"', "[" * 150 + "]" * 150))
    with pytest.raises(SerializationError, match="nested"):
        replay(trace, chain(State, ("ask", lambda state: model.invoke("hi"))))


def test_the_ids_that_js_gives_messages_as_it_streams_them(recorded):
    trace = recorded(
        """
        import { AIMessage, RemoveMessage } from "@langchain/core/messages";
        const say = () => ({ messages: [new AIMessage("one")] });
        const trim = ({ messages }) => ({ messages: [new RemoveMessage({ id: messages.at(-1).id })] });
        const graph = chain({ say, trim }, {}, lg.MessagesAnnotation);
        for await (const _ of await graph.stream({ messages: "hi" }, { streamMode: "messages" }));
        """,
        "0.3.12",
    )
    assert '"run-' in trace.read_text()

    def port(index):
        trim = "trim", lambda state: {"messages": RemoveMessage(state["messages"][index].id)}
        return chain(MessagesState, ("say", lambda state: {"messages": AIMessage("one")}), trim)

    assert_replays(trace, port(-1))
    assert where(replay(trace, port(0))) == (1, "trim", "update.messages[0].id")
