"""Each protocol against llama.cpp. The model is tiny, so these check a reply's shape and not its wording."""

import pytest
from pydantic import BaseModel, Field

from sharedgraph import (
    AgentMiddleware,
    AIMessageChunk,
    ChatAnthropic,
    ChatOpenAI,
    MemorySaver,
    ToolMessage,
    create_agent,
    tool,
)
from tests.support import service, thread

QUESTION = "What is the weather in Paris?"


@tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is sunny in {city}."


class Person(BaseModel):
    name: str = Field(max_length=20)


def one_call(request, handler):
    """Left to choose, so small a model may go on calling for ever."""
    answered = request.messages[-1].type == "tool"
    return handler(request.override(tools=[]) if answered else request.override(tool_choice="any"))


def weather_agent(model):
    middleware = [AgentMiddleware(wrap_model_call=one_call)]
    return create_agent(model, [get_weather], middleware=middleware, checkpointer=MemorySaver())


@pytest.fixture(params=["completions", "responses", "messages"])
def protocol(request):
    return request.param


@pytest.fixture
def model(protocol):
    url = service("SHAREDGRAPH_TEST_MODEL")
    options = {"temperature": 0, "max_tokens": 40}
    if protocol == "messages":
        return ChatAnthropic("smollm2", base_url=url, **options)
    return ChatOpenAI("smollm2", base_url=url + "/v1", use_responses_api=protocol == "responses", **options)


def test_text_is_the_same_whole_and_streamed(model, through):
    model = through(model.bind(max_tokens=8))
    reply, chunks = model.invoke("Say hello."), model.stream("Say hello.")
    summed = sum(chunks[1:], chunks[0])
    assert len(chunks) > 2
    assert isinstance(reply.content, str) and reply.content
    assert summed.content == reply.content
    for usage in reply.usage_metadata, summed.usage_metadata:
        assert usage["input_tokens"] > 5 and usage["output_tokens"] > 1


def test_a_tool_round_trip(model, through):
    agent = through(weather_agent(model))
    _, call, result, answer = agent.invoke({"messages": QUESTION}, thread())["messages"]
    assert call.tool_calls[0]["name"] == "get_weather"
    assert result.tool_call_id == call.tool_calls[0]["id"]
    assert result.content == f"It is sunny in {call.tool_calls[0]['args']['city']}."
    assert answer.text and not answer.tool_calls


def test_an_agent_streams_its_call_and_its_answer(model):
    agent = weather_agent(model)
    seen = [message for message, _ in agent.stream({"messages": QUESTION}, thread(), stream_mode="messages")]
    _, call, result, answer = agent.get_state(thread()).values["messages"]
    assert [message for message in seen if isinstance(message, ToolMessage)] == [result]
    chunks = [message for message in seen if isinstance(message, AIMessageChunk)]
    assert any(chunk.tool_call_chunks for chunk in chunks if chunk.id == call.id)
    assert "".join(chunk.text for chunk in chunks if chunk.id == answer.id) == answer.text != ""


def test_structured_output(model, protocol, through):
    # In its Responses API, llama.cpp ignores a JSON schema.
    method = "function_calling" if protocol == "responses" else None
    person = through(model.with_structured_output(Person, method=method)).invoke("My name is Grace.")
    assert isinstance(person, Person) and person.name


@pytest.mark.parametrize("how", ["invoke", "stream"])
def test_a_call_cut_off_by_max_tokens_is_not_a_call(model, protocol, how):
    bound = model.bind_tools([get_weather], tool_choice="any", max_tokens=17)
    replies = [bound.invoke(QUESTION)] if how == "invoke" else list(bound.stream(QUESTION))
    reply = sum(replies[1:], replies[0])
    if protocol != "responses":  # There, llama.cpp calls every reply complete.
        assert reply.response_metadata["finish_reason"] in ("length", "max_tokens")
    assert reply.tool_calls == []


def test_the_sdks_error_reaches_the_caller(model):
    with pytest.raises(Exception, match="context size") as raised:
        model.invoke("word " * 3000)
    assert raised.value.status_code == 400
