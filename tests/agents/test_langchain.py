"""LangChain's models, tools and messages in a sharedgraph graph."""

import json
from typing import Annotated

import pytest
from langchain_core import messages as lc
from langchain_core import tools as lc_tools
from langchain_core.language_models import BaseChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel

from sharedgraph import (
    AgentState,
    AIMessage,
    Command,
    InjectedState,
    MemorySaver,
    MessagesState,
    ToolMessage,
    create_agent,
    init_chat_model,
    tool,
)
from tests.agents.support import calling, results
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
