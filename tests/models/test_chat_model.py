"""What `ChatModel` does for every model, a user's own too."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from sharedgraph import (
    AIMessage,
    AIMessageChunk,
    AsyncNodeError,
    ChatModel,
    ChatOpenAI,
    ConfigError,
    HumanMessage,
    Instrument,
    MemorySaver,
    MessagesState,
    ModelError,
    ScriptedModel,
    StructuredOutputError,
    ToolMessage,
    create_agent,
    tool,
    watching,
)
from tests.support import Through, chain, thread


class Info(BaseModel):
    """A fact."""

    title: str = Field(description="What it is about")


INFO = {
    "type": "object",
    "properties": {"title": {"type": "string", "description": "What it is about"}},
    "required": ["title"],
}


class Returns(ChatModel):
    def generate(self, call):
        return "a b"


class Yields(ChatModel):
    def generate(self, call):
        yield "a "
        yield AIMessageChunk("b")


class AsyncReturns(ChatModel):
    async def generate(self, call):
        return AIMessage("a b")


class AsyncYields(ChatModel):
    async def generate(self, call):
        yield "a "
        yield "b"


@pytest.mark.parametrize(("cls", "pieces"), [(Returns, ["a b"]), (Yields, ["a ", "b"])])
def test_a_model_needs_one_method(cls, pieces, through):
    reply = through(cls()).invoke("hi")
    assert (type(reply), reply.content) == (AIMessage, "a b")
    assert [chunk.text for chunk in through(cls()).stream("hi")] == pieces


@pytest.mark.parametrize("cls", [AsyncReturns, AsyncYields])
def test_an_async_model_needs_a_loop_but_serves_a_sync_node(cls):
    assert Through(cls(), use_async=True).invoke("hi").content == "a b"
    graph = chain(MessagesState, ("say", lambda state: {"messages": [cls().invoke(state["messages"])]}))
    assert Through(graph, use_async=True).invoke({"messages": "hi"})["messages"][-1].content == "a b"
    with pytest.raises(AsyncNodeError, match=cls.__name__):
        cls().invoke("hi")


@pytest.mark.parametrize("reply", [None, HumanMessage("hi")])
def test_what_is_no_reply_is_named(reply):
    with pytest.raises(ModelError, match="must reply with an AIMessage"):
        ScriptedModel([reply]).invoke("hi")


def test_a_dropped_stream_closes_the_models():
    closed = []

    class Endless(ChatModel):
        def generate(self, call):
            try:
                while True:
                    yield "more "
            finally:
                closed.append(True)

    stream = Endless().stream("hi")
    next(stream)
    stream.close()
    assert closed


def test_a_scripted_model_hands_out_copies_and_keeps_its_prompts():
    reply = AIMessage(tool_calls=[{"name": "f", "args": {"items": []}}])
    model = ScriptedModel([reply, reply, TimeoutError("slow")])
    first = model.bind_tools([Info]).invoke([{"role": "user", "content": "one"}])
    first.tool_calls[0]["args"]["items"].append(1)
    second = model.invoke("two")
    assert second.tool_calls[0]["args"] == {"items": []}
    assert first.id != second.id and first.tool_calls[0]["id"] != second.tool_calls[0]["id"]
    assert model.prompts == [[HumanMessage("one")], [HumanMessage("two")]]
    with pytest.raises(TimeoutError):
        model.invoke("three")
    with pytest.raises(ModelError, match="3 replies, but this is call 4"):
        model.invoke("four")


def test_each_scripted_reply_is_given_once_across_threads():
    model = ScriptedModel(map(str, range(200)))
    with ThreadPoolExecutor(8) as pool:
        assert sorted(int(reply.text) for reply in pool.map(model.invoke, ["hi"] * 200)) == list(range(200))


def test_a_scripted_model_loads_nothing_heavy():
    code = (
        "import sys, sharedgraph as s;"
        "s.ScriptedModel(['hi']).bind_tools([{'name': 'f', 'schema': {'type': 'object'}}]).invoke('hi');"
        "s.init_chat_model('gpt-4o');"
        "print({'pydantic', 'asyncio', 'openai', 'anthropic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@given(st.text())
def test_streaming_changes_no_text(text):
    chunks = list(ScriptedModel([text]).stream("hi"))
    assert sum(chunks[1:], chunks[0]).content == text


def test_a_node_may_save_the_sum_of_its_chunks():
    def say(state):
        chunks = list(Yields().stream(state["messages"]))
        return {"messages": [chunks[0] + chunks[1]]}

    graph = chain(MessagesState, say, checkpointer=MemorySaver())
    graph.invoke({"messages": "hi"}, thread())
    assert graph.get_state(thread()).values["messages"][-1].content == "a b"


def save_info(title: str):
    """A fact.

    Args:
        title: What it is about
    """


save_info.__name__ = "Info"


@pytest.mark.parametrize(
    "form",
    [
        Info,
        save_info,
        tool(save_info),
        {"name": "Info", "description": "A fact.", "schema": Info},
        {"name": "Info", "description": "A fact.", "schema": INFO},
        {"name": "Info", "description": "A fact.", "input_schema": INFO},
        {"type": "function", "function": {"name": "Info", "description": "A fact.", "parameters": INFO}},
        {"title": "Info", "description": "A fact.", **INFO},
    ],
)
def test_every_form_of_a_tool_gives_one_schema(form):
    model = ScriptedModel(["ok"])
    model.bind_tools([form]).invoke("hi")
    assert model.calls[0].tools == [{"name": "Info", "description": "A fact.", "parameters": INFO}]


@pytest.mark.parametrize(
    ("tools", "choice", "error"),
    [
        ([Info, Info], None, 'Two tools are named "Info"'),
        ([Info], "info", 'nearest is "Info"'),
        ([{"schema": INFO}], None, 'needs a "name"'),
        (["Info"], None, "A tool is a function"),
    ],
)
def test_bad_tools_are_named(tools, choice, error):
    with pytest.raises(ConfigError, match=error):
        Returns().bind_tools(tools, tool_choice=choice)


class Tree(BaseModel):
    children: list["Tree"] = []


@dataclass
class Point:
    x: int


class Pair(TypedDict, total=False):
    left: Point


@pytest.mark.parametrize(
    ("schema", "args", "expected"),
    [
        (Tree, {"children": [{}]}, Tree(children=[Tree()])),
        (Point, {"x": "1"}, Point(1)),
        (Pair, {"left": {"x": 1}}, {"left": Point(1)}),
        (Pair, {}, {}),
        ({"title": "Info", **INFO}, {"title": "t"}, {"title": "t"}),
    ],
)
def test_structured_output(schema, args, expected, through):
    name = getattr(schema, "__name__", "Info")
    model = ScriptedModel([AIMessage(tool_calls=[{"name": name, "args": args}])])
    assert through(model.with_structured_output(schema)).invoke("hi") == expected


def test_a_recursive_schema_keeps_its_definitions():
    model = ScriptedModel(["{}"])
    model.with_structured_output(Tree).invoke("hi")
    schema = model.calls[0].output_schema["parameters"]
    assert schema["properties"]["children"]["items"] == {"$ref": "#/$defs/Tree"}
    assert schema["$defs"]["Tree"]["properties"] == schema["properties"]


def test_a_reply_that_does_not_fit_raises_or_is_reported():
    model = ScriptedModel(['{"x": "far"}'] * 2)
    with pytest.raises(StructuredOutputError, match="Point: x: "):
        model.with_structured_output(Point).invoke("hi")
    result = model.with_structured_output(Point, include_raw=True).invoke("hi")
    assert (result["raw"].text, result["parsed"]) == ('{"x": "far"}', None)
    assert isinstance(result["parsing_error"], StructuredOutputError)


def asks(*ids):
    return AIMessage(tool_calls=[{"name": "f", "args": {}, "id": id} for id in ids])


def sent(messages):
    model = ScriptedModel(["ok"])
    model.invoke(messages)
    return [(m.tool_call_id, m.status) if m.type == "tool" else m.type for m in model.prompts[0]]


def test_every_call_is_sent_with_a_result_right_after_it():
    assert sent([asks("a", "b"), ToolMessage("", "b"), "hi"]) == [
        "ai",
        ("b", "success"),
        ("a", "error"),
        "human",
    ]
    assert sent([asks("a"), "hi", ToolMessage("", "a")]) == ["ai", ("a", "success"), "human"]
    assert sent([asks("a"), asks("a"), ToolMessage("", "a")]) == [
        "ai",
        ("a", "error"),
        "ai",
        ("a", "success"),
    ]


class Recorder(Instrument):
    def __init__(self, reply=None, result=None):
        self.reply, self.result, self.seen = reply, result, []

    @contextmanager
    def model(self, call):
        call.reply = self.reply
        yield
        self.seen.append((len(call.messages), [each["name"] for each in call.tools], call.reply.text))

    @contextmanager
    def tool(self, call):
        call.result = self.result or call.result
        yield
        self.seen.append((call.name, call.args, call.result.text))


@pytest.fixture
def hook():
    recorder = Recorder()
    with watching(recorder):
        yield recorder


@pytest.mark.parametrize("result", [None, ToolMessage("recorded", "c")])
def test_a_hook_sees_each_call_and_may_stand_in_for_a_tool(hook, through, result):
    hook.result = result
    model = ScriptedModel(
        [AIMessage(tool_calls=[{"name": "Info", "args": {"title": "t"}, "id": "c"}]), "so be it"]
    )
    through(create_agent(model, [save_info])).stream({"messages": "hi"}, stream_mode="messages")
    text = "recorded" if result else "null"
    assert hook.seen == [(1, ["Info"], ""), ("Info", {"title": "t"}, text), (3, ["Info"], "so be it")]


def test_a_hook_stands_in_for_a_model_that_cannot_be_reached(hook, through):
    hook.reply = AIMessage('{"x": 1}')
    model = ChatOpenAI("m", base_url="http://127.0.0.1:0")
    assert through(model.with_structured_output(Point)).invoke("hi") == Point(1)
    assert [chunk.text for chunk in through(model).stream("hi")] == ['{"x": 1}']


def test_streamed_calls_with_one_index_stay_apart():
    pieces = [("a", "f", '{"n":'), ("a", "f", "1}"), ("b", "f", '{"n":'), (None, None, "2}")]
    first, *rest = [
        AIMessageChunk(tool_call_chunks=[{"index": 0, "id": id, "name": name, "args": args}])
        for id, name, args in pieces
    ]
    calls = sum(rest, first).tool_calls
    assert [(call["id"], call["args"]) for call in calls] == [("a", {"n": 1}), ("b", {"n": 2})]


def test_a_structured_answer_keeps_a_big_integer():
    class Count(BaseModel):
        n: int

    call = AIMessage(tool_calls=[{"name": "Count", "args": {"n": 2**70 + 1}}])
    assert ScriptedModel([call]).with_structured_output(Count).invoke("?").n == 2**70 + 1
    unchecked = ScriptedModel([f'{{"n": {2**70 + 1}}}']).with_structured_output(Count.model_json_schema())
    assert unchecked.invoke("?") == {"n": 2**70 + 1}


@pytest.mark.parametrize("length", [1, 20, 50])
def test_a_models_edits_to_its_messages_reach_neither_the_thread_nor_its_next_call(length):
    seen = []

    def scribble(messages):
        seen.append([messages[0].text, messages[1].text])
        messages[0].content += "!"
        messages[1].content += "!"
        return "done"

    agent = create_agent(ScriptedModel(scribble), system_prompt="Be brief.", checkpointer=MemorySaver())
    agent.invoke({"messages": ["hi"] * length}, thread())
    result = agent.invoke({"messages": "again"}, thread())
    assert seen == [["Be brief.", "hi"]] * 2
    assert result["messages"][0].text == "hi"


def test_an_event_holds_a_long_prompt_as_it_was_when_the_model_got_it():
    def talk(state):
        first = state["messages"][0]
        ScriptedModel(["done"]).invoke(state["messages"])
        first.content = "after"

    graph = chain(MessagesState, talk, checkpointer=MemorySaver())
    graph.invoke({"messages": ["before"] * 40}, thread())
    events = list(graph.stream_events({"messages": "hi"}, thread()))
    [start] = [each for each in events if each["event"] == "on_chat_model_start"]
    assert start["data"]["input"]["messages"][0][0].text == "before"
