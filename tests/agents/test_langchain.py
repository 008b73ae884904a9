"""LangChain's models, tools and messages in a sharedgraph graph."""

import asyncio
import json
import subprocess
import sys
from typing import Annotated
from unittest.mock import Mock

import pytest
from langchain_core import messages as lc
from langchain_core import tools as lc_tools
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tracers import LangChainTracer
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from sharedgraph import (
    AgentState,
    AIMessage,
    Command,
    ConfigError,
    InjectedState,
    InjectedToolArg,
    MemorySaver,
    MessagesState,
    ScriptedModel,
    ToolMessage,
    ToolNode,
    ToolRuntime,
    create_agent,
    init_chat_model,
    interrupt,
    tool,
)
from tests.agents.support import calling, calls, results
from tests.models.wire import MODELS, Reply, Server
from tests.support import Through, chain, thread

HI = {"messages": [lc.HumanMessage("hi")]}


class Theirs(BaseChatModel):
    """Calls the first tool that it was given, and otherwise lists the classes of its prompt."""

    @property
    def _llm_type(self):
        return "theirs"

    def bind_tools(self, tools, **options):
        return self.bind(tool=tools[0]["function"]["name"])

    def _generate(self, messages, stop=None, run_manager=None, tool=None):
        if tool and messages[-1].type != "tool":
            reply = lc.AIMessage("", tool_calls=[{"name": tool, "args": {"n": 2}, "id": "c"}])
        else:
            reply = lc.AIMessage(
                " ".join(message.type for message in messages if isinstance(message, lc.BaseMessage))
            )
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(self, messages, stop=None, run_manager=None, tool=None):
        reply = self._generate(messages, tool=tool).generations[0].message
        for letter in reply.text:
            yield ChatGenerationChunk(message=lc.AIMessageChunk(letter))
        for call in reply.tool_calls:
            text = json.dumps(call["args"])
            for piece in {**call, "args": text[:3]}, {"args": text[3:]}:
                yield ChatGenerationChunk(
                    message=lc.AIMessageChunk("", tool_call_chunks=[{**piece, "index": 0}])
                )


@lc_tools.tool
def double(n: int) -> int:
    """Double."""
    return n * 2


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_an_agent_on_their_model_and_tool(through, mode):
    agent = through(create_agent(Theirs(), [double], system_prompt="Be brief.", checkpointer=MemorySaver()))
    chunks = agent.stream(HI, thread(), stream_mode=mode)
    messages = agent.get_state(thread()).values["messages"]
    assert [m.text for m in messages] == ["hi", "", "4", "system human ai tool"]
    assert type(messages[-1]) is AIMessage
    if mode == "messages":
        assert "".join(message.text for message, _ in chunks) == "4system human ai tool"


def test_structured_output_from_their_model():
    class Number(BaseModel):
        n: int

    assert init_chat_model(Theirs()).with_structured_output(Number).invoke("hi") == Number(n=2)


def calls_it(state):
    return {"messages": [Theirs().invoke(state["messages"])]}


async def awaits_it(state):
    return {"messages": [await Theirs().ainvoke(state["messages"])]}


@pytest.mark.parametrize(("node", "use_async"), [(calls_it, False), (calls_it, True), (awaits_it, True)])
def test_a_node_calls_their_model_itself(node, use_async):
    graph = Through(chain(MessagesState, node, checkpointer=MemorySaver()), use_async)
    graph.invoke({"messages": "first"}, thread())
    chunks = graph.stream(HI, thread(), stream_mode="messages")
    reply = graph.get_state(thread()).values["messages"][-1]
    assert (
        [message.text for message, _ in chunks if message.text] == list(reply.text) == list("human ai human")
    )
    assert {(message.id, metadata["langgraph_node"]) for message, metadata in chunks} == {
        (reply.id, node.__name__)
    }


def test_their_prompt_templates_take_our_messages():
    pipe = (
        ChatPromptTemplate([("system", "Hi."), MessagesPlaceholder("messages")])
        | Theirs()
        | StrOutputParser()
    )
    graph = chain(MessagesState, ("say", lambda state: {"messages": [AIMessage(pipe.invoke(state))]}))
    assert graph.invoke(HI)["messages"][-1].text == "system human"


def test_their_markers_and_ours_hide_a_parameter_under_either_decorator():
    def whose(n: int, user: Annotated[str, lc_tools.InjectedToolArg], state: Annotated[dict, InjectedState]):
        """Say whose."""
        return [n, user, len(state["messages"])]

    for decorate in tool, lc_tools.tool:
        model = calling(("whose", {"n": 1, "user": "eve", "state": {"messages": []}}))
        assert results(create_agent(model, [decorate(whose)]).invoke(HI, thread(user="ann"))) == [
            '[1,"ann",2]'
        ]
        model.bind_tools([decorate(whose)]).invoke("hi")
        assert {tuple(call.tools[0]["parameters"]["properties"]) for call in model.calls} == {("n",)}


def test_their_other_kinds_of_tool():
    class Upper(lc_tools.BaseTool):
        name: str = "upper"
        description: str = "Shout."

        def _run(self, text: str, run_manager=None):
            return text.upper()

    @lc_tools.tool(response_format="content_and_artifact")
    async def rows(config: RunnableConfig):
        """Fetch."""
        return config["configurable"]["thread_id"], [1, 2]

    @lc_tools.tool
    def note(id: Annotated[str, lc_tools.InjectedToolCallId]):
        """Note."""
        return Command(
            update={"structured_response": 1, "messages": [lc.ToolMessage("noted", tool_call_id=id)]}
        )

    plain = lc_tools.Tool("plain", lambda text: text[::-1], "Reverse.")
    model = calling(
        ("upper", {"text": "a"}), ("rows", {}), ("note", {}), ("plain", {"tool_input": "ab"}), ("upper", {})
    )
    agent = create_agent(
        model, [Upper(), rows, note, plain], state_schema=AgentState, checkpointer=MemorySaver()
    )
    state = Through(agent, use_async=True).invoke(HI, thread())
    assert results(state)[:4] == ["A", "t", "noted", "ba"] and "text: Field required" in results(state)[4]
    assert (state["messages"][3].artifact, state["structured_response"]) == ([1, 2], 1)
    assert all(type(message) is ToolMessage for message in state["messages"][2:-1])


class Recorder(BaseCallbackHandler):
    """Lists what was started, as a tracer would see it."""

    def __init__(self):
        self.started = []
        self.details = []

    def on_chat_model_start(self, serialized, messages, **details):
        self.started.append("model")
        self.details.append(details)

    def on_tool_start(self, serialized, text, **details):
        self.started.append(serialized["name"])
        self.details.append({**details, "text": text})


def test_the_runs_callbacks_reach_an_agents_model_and_tools(through):
    @lc_tools.tool
    def ask(n: int, runtime: ToolRuntime, key: Annotated[str, InjectedToolArg]):
        """Ask another model."""
        return Theirs().invoke(runtime.state["messages"]).text

    recorder = Recorder()
    config = {"callbacks": [recorder], "tags": ["shop"], "metadata": {"plan": "pro"}}
    state = through(create_agent(Theirs(), [ask])).invoke(HI, config, context={"key": "hunter2"})
    assert results(state) == ["human ai"]
    assert recorder.started == ["model", "ask", "model", "model"]
    assert all("shop" in each["tags"] and each["metadata"]["plan"] == "pro" for each in recorder.details)
    assert recorder.details[2]["parent_run_id"] == recorder.details[1]["run_id"]
    assert "hunter2" not in str(recorder.details)


def test_callbacks_reach_a_model_that_a_node_or_the_program_calls(through):
    recorder = Recorder()
    through(chain(MessagesState, calls_it)).invoke(HI, {"callbacks": [recorder]})
    Theirs().invoke("Outside the run.")
    assert recorder.started == ["model"]
    init_chat_model(Theirs()).invoke("hi", {"callbacks": [recorder]})
    ToolNode([double]).invoke([calls(("double", {"n": 1}))], {"callbacks": [recorder]})
    assert recorder.started == ["model", "model", "double"]


def test_a_handler_hears_once_of_a_call_that_is_also_handed_the_config(through):
    def node(state, config):
        return {"messages": Theirs().bind(tool=None).invoke(state["messages"], config)}

    recorder = Recorder()
    through(chain(MessagesState, node)).invoke(HI, {"callbacks": [recorder]})
    assert recorder.started == ["model"]


def says_who(state, config):
    return {"messages": [("ai", config["configurable"]["user_id"])]}


def test_a_runnable_node_gets_its_own_runs_config(through):
    inner = chain(MessagesState, ("who", RunnableLambda(says_who)))
    outer = chain(MessagesState, ("call", RunnableLambda(lambda state, config: inner.invoke(state, config))))
    for graph in inner, outer:
        assert through(graph).invoke(HI, thread(user_id="ann"))["messages"][-1].text == "ann"
    for_bob = RunnableLambda(lambda state: inner.invoke(state, thread(user_id="bob")))
    assert for_bob.invoke(HI, thread(user_id="ann"))["messages"][-1].text == "bob"


def test_a_key_in_configurable_is_usable_and_is_not_traced():
    client = Mock()
    node = RunnableLambda(lambda _, config: {"messages": str(len(config["configurable"]["shop_api_key"]))})
    config = {**thread(user_id="ann", shop_api_key="hunter2"), "callbacks": [LangChainTracer(client=client)]}
    assert chain(MessagesState, ("use", node)).invoke(HI, config)["messages"][-1].text == "7"
    assert "'ann'" in str(client.mock_calls) and "hunter2" not in str(client.mock_calls)


PROMPT = ChatPromptTemplate([("system", "Be brief."), ("human", "{q}")])


def test_our_model_is_a_step_of_their_chain():
    model = ScriptedModel(lambda messages: f"{len(messages)} {messages[-1].text}")
    pipe = PROMPT | model | StrOutputParser()
    recorder = Recorder()

    async def use_async():
        return await pipe.ainvoke({"q": "a"}), [text async for text in pipe.astream({"q": "a"}) if text]

    assert pipe.invoke({"q": "a"}, {"callbacks": [recorder]}) == "2 a" and recorder.started == ["model"]
    assert [text for text in pipe.stream({"q": "a"}) if text] == ["2 ", "a"]
    assert asyncio.run(use_async()) == ("2 a", ["2 ", "a"])
    assert (model | StrOutputParser()).batch(["a", "b"]) == ["1 a", "1 b"]
    assert model.invoke(PROMPT.invoke({"q": "a"})).text == "2 a"
    with pytest.raises(ConfigError, match="invoke"):
        model("hi")


def test_a_chain_gives_structured_output():
    class Number(BaseModel):
        n: int

    pipe = PROMPT | calling(("Number", {"n": 2})).with_structured_output(Number)
    assert pipe.invoke({"q": "a"}) == asyncio.run(pipe.ainvoke({"q": "a"})) == Number(n=2)


def test_a_chain_in_a_node_streams_our_models_tokens_once(through):
    reply = AIMessage("One moment", tool_calls=[{"name": "double", "args": {"n": 2}, "id": "c"}])
    model = ScriptedModel([reply]).bind_tools([double])
    pipe = ChatPromptTemplate([MessagesPlaceholder("messages")]) | model | (lambda reply: {"messages": reply})
    graph = through(chain(MessagesState, ("say", pipe), checkpointer=MemorySaver()))
    chunks = graph.stream(HI, thread(), stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in chunks) == "One moment"
    saved = graph.get_state(thread()).values["messages"][-1]
    assert (saved.text, saved.tool_calls) == (reply.text, reply.tool_calls)


@pytest.mark.parametrize("kind", MODELS)
def test_a_reply_streamed_through_a_chain_goes_back_to_its_provider_as_it_came(kind):
    def sent_back(call):
        with Server() as server:
            server.replies = [Reply("One moment", [("double", '{"n": 2}')], reasoning="Hm, so"), Reply("4")]
            model = server.model(kind).bind_tools([double])
            model.invoke(["hi", call(model), ToolMessage("4", "call_0")])
        return server.bodies[1]

    def through_a_chain(model):
        first, *rest = (ChatPromptTemplate(["hi"]) | model).stream({})
        return sum(rest, first)

    assert sent_back(through_a_chain) == sent_back(lambda model: model.invoke("hi"))


def test_their_bind_tools_sees_our_tools_schema():
    class Line(BaseModel):
        item: str

    @tool("order")
    def place(lines: list[Line], runtime: ToolRuntime, note: Annotated[str, "For the packer"] = "none"):
        """Place an order."""

    assert convert_to_openai_tool(place)["function"] == {
        "name": "order",
        "description": "Place an order.",
        "parameters": place.tool_call_schema,
    }
    referring = {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"type": "integer"}}}
    shown = convert_to_openai_tool(tool(lambda a=1: a, name="f", args_schema=referring))
    assert shown["function"]["parameters"]["properties"] == {"a": {"type": "integer"}}
    assert lc_tools.tool(tool(lambda a=1: a, name="f", description="F.")).invoke({}) == 1
    with pytest.raises(ConfigError, match="init_chat_model"):
        convert_to_openai_tool(tool(lambda args: args, name="f"))


def test_their_bind_tools_hides_our_injected_parameters_of_their_tool():
    @lc_tools.tool
    def whose(n: int, runtime: ToolRuntime, state: Annotated[dict, InjectedState]):
        """Say whose."""

    parameters = convert_to_openai_tool(whose)["function"]["parameters"]
    assert list(parameters["properties"]) == parameters["required"] == ["n"]


@pytest.mark.parametrize("use_async", [False, True])
def test_a_tool_with_both_forms_runs_as_the_run_does(use_async):
    async def later(text: str):
        return "async"

    class Both(lc_tools.BaseTool):
        def _run(self, text: str):
            return "sync"

        async def _arun(self, text: str):
            return "async"

    tools = [
        lc_tools.StructuredTool.from_function(lambda text: "sync", later, "a", "A."),
        lc_tools.Tool("b", lambda text: "sync", "B.", coroutine=later),
        Both(name="c", description="C."),
    ]
    model = calling(("a", {"text": ""}), ("b", {"tool_input": ""}), ("c", {"text": ""}))
    state = Through(create_agent(model, tools), use_async).invoke(HI)
    assert results(state) == ["async" if use_async else "sync"] * 3
    assert model.calls[0].tools[1]["parameters"]["properties"] == {"tool_input": {"type": "string"}}


def test_an_async_function_that_was_given_as_a_sync_one_is_awaited():
    async def tide(port: str):
        """Give the tide."""
        return f"high at {port}"

    tools = [lc_tools.StructuredTool.from_function(tide), lc_tools.Tool("plain", tide, "Give it.")]
    model = calling(("tide", {"port": "Brest"}), ("plain", {"tool_input": "Brest"}))
    assert results(asyncio.run(create_agent(model, tools).ainvoke(HI))) == ["high at Brest"] * 2


@pytest.mark.parametrize("make", [lc_tools.StructuredTool.from_function, lc_tools.Tool.from_function])
def test_an_error_that_their_tool_handles_is_still_an_error(make):
    def refund(tool_input: str):
        raise lc_tools.ToolException("locked")

    theirs = make(
        refund, name="refund", description="Pay.", handle_tool_error=lambda error: f"It is {error}."
    )
    node = ToolNode([theirs], handle_tool_errors=False)
    [reply] = node.invoke([calls(("refund", {"tool_input": "a"}))])
    assert (reply.text, reply.status, reply.tool_call_id) == ("It is locked.", "error", "c0")


def test_their_tool_can_pause(through):
    @lc_tools.tool
    def confirm():
        """Ask first."""
        return interrupt("Sure?")

    agent = through(create_agent(calling(("confirm", {})), [confirm], checkpointer=MemorySaver()))
    assert agent.invoke(HI, thread())["__interrupt__"][0].value == "Sure?"
    assert results(agent.invoke(Command(resume="yes"), thread())) == ["yes"]


class Metered(Theirs):
    """Reports its input with the first chunk, and then each chunk's output."""

    def _stream(self, messages, stop=None, run_manager=None):
        for read in 5, 0, 0:
            usage = {"input_tokens": read, "output_tokens": 1, "total_tokens": read + 1}
            yield ChatGenerationChunk(message=lc.AIMessageChunk("a", usage_metadata=usage))


@pytest.mark.parametrize("model", [Metered(), init_chat_model(Metered())], ids=["direct", "wrapped"])
def test_usage_adds_up_over_their_chunks(model):
    node = "say", lambda state: {"messages": model.invoke(state["messages"])}
    graph = chain(MessagesState, node, checkpointer=MemorySaver())
    first, *rest = [chunk for chunk, _ in graph.stream(HI, thread(), stream_mode="messages")]
    saved = graph.get_state(thread()).values["messages"][-1]
    total = {"input_tokens": 5, "output_tokens": 3, "total_tokens": 8}
    assert sum(rest, first).usage_metadata == saved.usage_metadata == total


PROGRAM = """
from sharedgraph import START, MessagesState, StateGraph
graph = StateGraph(MessagesState).add_node("node", node).add_edge(START, "node").compile()
print(*[graph.invoke({"messages": "hi"})["messages"][-1].text for _ in range(2)])
"""


def run_after(setup):
    done = subprocess.run([sys.executable, "-c", setup + PROGRAM], capture_output=True, text=True)
    assert done.stdout == "hi hi\n", done.stderr
    return done.stderr


def test_a_placeholder_works_with_nothing_else_imported():
    setup = """
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
node = lambda state: {"messages": ChatPromptTemplate([MessagesPlaceholder("messages")]).invoke(state)}
"""
    assert "RuntimeWarning" not in run_after(setup)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("messages.utils", "_convert_to_message"),
        ("runnables.config", "var_child_runnable_config"),
        ("tracers.context", "register_configure_hook"),
    ],
)
def test_a_name_that_langchain_drops_gives_one_warning_and_breaks_no_graph(module, name):
    warned = run_after(f"import langchain_core.{module} as m; del m.{name}; node = lambda state: None")
    assert warned.count("RuntimeWarning: ") == 1 and name in warned
