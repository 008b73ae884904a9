"""Both adapters, on their real SDKs, against a loopback server."""

import os
import sys

import anthropic
import openai
import pytest
from pydantic import BaseModel, TypeAdapter

from sharedgraph import (
    AIMessage,
    ChatAnthropic,
    ChatOpenAI,
    ConfigError,
    HumanMessage,
    IncompleteReplyError,
    MemorySaver,
    MissingExtraError,
    ModelError,
    StructuredOutputError,
    SystemMessage,
    ToolMessage,
    create_agent,
    init_chat_model,
    tool,
)
from tests.models.wire import Reply, Server
from tests.support import thread

PNG = "aGk="


class City(BaseModel):
    """A place."""

    name: str
    size: int = 0


@pytest.fixture
def server(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GROQ_", "DEEPSEEK_", "OLLAMA_")):
            monkeypatch.delenv(name)
    with Server() as server:
        yield server
        server.shutdown()


@pytest.fixture(params=[ChatOpenAI, ChatAnthropic])
def model(request, server):
    return request.param("m", base_url=server.url, api_key="key")


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streaming(request):
    return request.param


@pytest.fixture
def ran():
    return []


@pytest.fixture
def add(ran):
    @tool
    def add(a: int = 0, b: int = 0) -> int:
        """Add."""
        ran.append((a, b))
        return a + b

    return add


def fits_the_sdks_types(model, body):
    chat = openai.types.chat
    message, tool = (
        (chat.ChatCompletionMessageParam, chat.ChatCompletionToolParam)
        if isinstance(model, ChatOpenAI)
        else (anthropic.types.MessageParam, anthropic.types.ToolParam)
    )
    adapters = TypeAdapter(list[message]), TypeAdapter(list[tool])
    for sent in adapters[0].validate_python(body["messages"]):
        list(sent["content"]), list(sent.get("tool_calls", ()))  # An `Iterable` is validated as it is read.
    adapters[1].validate_python(body.get("tools", []))
    return True


def test_a_reply_is_the_same_whole_and_streamed(model, server, through):
    server.replies = [
        Reply("Let me add.", [("add", '{"a": 1, "b": 2}'), ("add", '{"a": 3}'), ("now", "")])
    ] * 2
    reply, chunks = through(model).invoke("hi"), through(model).stream("hi")
    summed = sum(chunks[1:], chunks[0])
    assert len({chunk.id for chunk in chunks}) == 1
    for each in reply, summed:
        assert each.content == "Let me add."
        assert [(call["id"], call["name"], call["args"]) for call in each.tool_calls] == [
            ("call_0", "add", {"a": 1, "b": 2}),
            ("call_1", "add", {"a": 3}),
            ("call_2", "now", {}),
        ]
        assert each.usage_metadata == {
            "input_tokens": 10,
            "output_tokens": 4,
            "total_tokens": 14,
            "input_token_details": {"cache_read": 3},
        }
    assert summed.response_metadata == reply.response_metadata


def test_an_agent_keeps_each_reply_though_the_server_repeats_its_ids(model, server, add, streaming, through):
    server.replies = [Reply(calls=[("add", '{"a": 1, "b": 2}')]), Reply("3")] * 2
    agent = through(
        create_agent(
            model.bind(streaming=streaming), [add], system_prompt="Be brief.", checkpointer=MemorySaver()
        )
    )
    agent.invoke({"messages": "1+2"}, thread())
    result = agent.invoke({"messages": "again"}, thread())
    assert [m.text for m in result["messages"]] == ["1+2", "", "3", "3", "again", "", "3", "3"]
    assert fits_the_sdks_types(model, server.bodies[-1])


def test_one_model_serves_one_event_loop_after_another(model, server, through):
    server.replies = [Reply("a"), Reply("b")]
    assert [through(model).invoke("hi").text for _ in "ab"] == ["a", "b"]


def test_a_subclass_may_step_in(model, server, through):
    class Loud(type(model)):
        def generate(self, call):
            return super().generate(call).text.upper()

    server.replies = [Reply("a")]
    assert through(Loud("m", base_url=server.url)).invoke("hi").text == "A"


def test_the_sdk_retries_a_rate_limit(model, server, through):
    server.replies = [429, 429, Reply("at last")]
    assert through(model).invoke("hi").text == "at last"
    server.replies = [429]
    impatient = type(model)("m", base_url=server.url, max_retries=0)
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)):
        through(impatient).invoke("hi")


@pytest.mark.parametrize("events", [0, 1, 2, 3])
def test_a_cut_stream_raises_and_runs_no_tool(model, server, add, ran, through, events):
    server.replies = [Reply(calls=[("add", '{"a": 1, "b": 2}')], cut_after=events), Reply("fine")]
    agent = through(create_agent(model, [add], checkpointer=MemorySaver()))
    with pytest.raises(IncompleteReplyError):
        agent.stream({"messages": "hi"}, thread(), stream_mode="messages")
    assert [m.text for m in agent.invoke(None, thread())["messages"]] == ["hi", "fine"]
    assert ran == []


@pytest.mark.parametrize("args", ["", '{"a": 1', '{"a": 1}'])
def test_a_call_cut_by_the_token_limit_never_runs(model, server, add, ran, streaming, args):
    server.replies = [Reply(calls=[("add", '{"a": 5}'), ("add", args)], end="length"), Reply("sorry")]
    messages = create_agent(model.bind(streaming=streaming), [add]).invoke({"messages": "hi"})["messages"]
    assert ran == [(5, 0)]
    assert (messages[3].status, messages[4].text) == ("error", "sorry")
    assert "cut off" in messages[3].text
    assert fits_the_sdks_types(model, server.bodies[-1])


def test_a_refusal_is_shown_and_is_no_structured_answer(model, server, streaming):
    server.replies = [Reply("I cannot.", end="refusal")] * 2
    assert model.invoke("hi", streaming=streaming).text == "I cannot."
    with pytest.raises(StructuredOutputError, match=r"refused.*I cannot"):
        model.with_structured_output(City).invoke("hi", streaming=streaming)


def test_reasoning_survives_the_saver_and_goes_back(model, server, add, streaming):
    server.replies = [Reply("Adding.", [("add", "{}")], reasoning="Hmm, a sum."), Reply("0"), Reply("Bye.")]
    agent = create_agent(model.bind(streaming=streaming), [add], checkpointer=MemorySaver())
    assert agent.invoke({"messages": "hi"}, thread())["messages"][1].text == "Adding."
    agent.invoke({"messages": "thanks"}, thread())
    sent = server.bodies[-1]["messages"][1]
    if isinstance(model, ChatOpenAI):
        assert sent["reasoning_content"] == "Hmm, a sum."
    else:
        assert sent["content"] == [
            {"type": "thinking", "thinking": "Hmm, a sum.", "signature": "signed"},
            {"type": "text", "text": "Adding."},
            {"type": "tool_use", "id": "call_0", "name": "add", "input": {}},
        ]


def test_one_providers_reasoning_is_not_sent_to_another(server):
    names = ["anthropic:m", "deepseek:m", "groq:m", "anthropic:m"]
    server.replies = [Reply("Hello.", reasoning=f"secret {i}") for i in range(4)]
    messages = []
    for name in names:
        messages += [HumanMessage("hi")]
        messages += [init_chat_model(name, base_url=server.url).invoke(messages)]
    assert [str(body).count("secret") for body in server.bodies] == [0, 0, 0, 1]


@pytest.mark.parametrize(
    "image",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        {"type": "image_url", "image_url": f"data:image/png;base64,{PNG}"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {"type": "image", "base64": PNG, "mime_type": "image/png"},
        {"type": "image", "source_type": "base64", "data": PNG, "mime_type": "image/png"},
    ],
)
def test_an_image_in_any_form_reaches_either_provider(model, server, image):
    server.replies = [Reply("A cat.")]
    calls = [{"name": "shot", "args": {}, "id": id} for id in "ab"]
    model.invoke(
        [
            HumanMessage(["Look:", image]),
            AIMessage(tool_calls=calls),
            ToolMessage([image], "a"),
            ToolMessage("", "b"),
        ]
    )
    sent = server.bodies[0]["messages"]
    if isinstance(model, ChatOpenAI):
        expected = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
        assert [message["role"] for message in sent] == ["user", "assistant", "tool", "tool", "user"]
        assert sent[4]["content"] == [expected]
    else:
        expected = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
        assert sent[2]["content"][0]["content"] == [expected]
    assert sent[0]["content"] == [{"type": "text", "text": "Look:"}, expected]
    assert fits_the_sdks_types(model, server.bodies[0])


@pytest.mark.parametrize(
    ("choice", "to_openai", "to_anthropic"),
    [
        ("required", "required", {"type": "any"}),
        ("none", "none", {"type": "none"}),
        ("add", {"type": "function", "function": {"name": "add"}}, {"type": "tool", "name": "add"}),
    ],
)
def test_tool_choice(model, server, add, choice, to_openai, to_anthropic):
    server.replies = [Reply("ok")]
    model.bind_tools([add], tool_choice=choice).invoke("hi")
    assert server.bodies[0]["tool_choice"] == (to_openai if isinstance(model, ChatOpenAI) else to_anthropic)


def test_structured_output_by_either_method(model, server):
    server.replies = [Reply(calls=[("City", '{"name": "Oslo"}')]), Reply('{"name": "Rome", "size": 3}')]
    assert model.with_structured_output(City, method="function_calling").invoke("hi") == City(name="Oslo")
    assert model.with_structured_output(City, method="json_schema", strict=True).invoke("hi").size == 3
    body = server.bodies[1]
    wanted = (
        body["response_format"]["json_schema"]
        if "response_format" in body
        else body["output_config"]["format"]
    )
    assert "tools" not in body
    assert list(wanted["schema"]["properties"]) == ["name", "size"]
    assert wanted["schema"]["additionalProperties"] is False


def test_options_that_the_sdk_does_not_name_still_reach_the_server(model, server):
    server.replies = [Reply("ok")]
    type(model)("m", base_url=server.url, temperature=0, top_k=3).invoke("hi", max_tokens=5)
    assert {"temperature": 0, "top_k": 3, "max_tokens": 5}.items() <= server.bodies[0].items()


def test_anthropic_gets_no_empty_turn_and_can_be_asked_for_a_long_reply(server):
    server.replies = [Reply("ok")]
    model = ChatAnthropic("m", base_url=server.url, max_tokens=64000)
    assert model.invoke([SystemMessage("Be kind."), "a", AIMessage(""), "b"]).content == "ok"
    assert server.bodies[0]["system"] == [{"type": "text", "text": "Be kind."}]
    assert [[block["text"] for block in turn["content"]] for turn in server.bodies[0]["messages"]] == [
        ["a", "b"]
    ]


@pytest.mark.parametrize(
    ("name", "cls", "provider", "model_name"),
    [
        ("gpt-4o", ChatOpenAI, "openai", "gpt-4o"),
        ("claude-sonnet-4-5-20250929", ChatAnthropic, "anthropic", "claude-sonnet-4-5-20250929"),
        ("deepseek:deepseek-v4-flash", ChatOpenAI, "deepseek", "deepseek-v4-flash"),
        ("groq:openai/gpt-oss-120b", ChatOpenAI, "groq", "openai/gpt-oss-120b"),
        ("ollama:qwen3:8b", ChatOpenAI, "ollama", "qwen3:8b"),
        ("qwen3:8b", ChatOpenAI, "custom", "qwen3:8b"),
    ],
)
def test_a_name_picks_its_adapter(server, name, cls, provider, model_name):
    server.replies = [Reply("ok")]
    model = init_chat_model(name, base_url=server.url)
    assert (type(model), model.provider, model.invoke("hi").text) == (cls, provider, "ok")
    assert server.bodies[0]["model"] == model_name


def test_an_unknown_name_says_what_to_write():
    with pytest.raises(ConfigError, match=r"provider:name.*base_url"):
        init_chat_model("mystery:large")


PROVIDERS = ["openai", "anthropic", "deepseek", "groq"]


@pytest.fixture
def secrets(server, monkeypatch):
    for name in [*[f"{p.upper()}_API_KEY" for p in PROVIDERS], "OPENAI_ADMIN_KEY", "ANTHROPIC_AUTH_TOKEN"]:
        monkeypatch.setenv(name, f"secret-{name}")
    for sdk in "OPENAI", "ANTHROPIC":
        monkeypatch.setenv(f"{sdk}_CUSTOM_HEADERS", f"X-Gateway: secret-{sdk}")
    monkeypatch.setenv("OPENAI_ORG_ID", "secret-OPENAI")


@pytest.mark.parametrize("provider", [*PROVIDERS, "ollama"])
def test_no_key_from_the_environment_goes_to_another_host(server, secrets, provider, through):
    server.replies = [Reply("ok"), 401]
    model = through(init_chat_model(f"{provider}:m", base_url=server.url))
    model.invoke("hi")
    assert "secret" not in str(server.headers)
    with pytest.raises(ConfigError, match="api_key="):
        model.invoke("hi")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_provider_gets_its_own_key_and_no_other(server, secrets, provider, monkeypatch):
    server.replies = [Reply("ok")]
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
    init_chat_model(f"{provider}:m", base_url=server.url).invoke("hi")
    sent = [value.split("secret-")[1] for value in server.headers[0].values() if "secret-" in value]
    assert f"{provider.upper()}_API_KEY" in sent
    assert {name.split("_")[0] for name in sent} == {provider.upper()}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_missing_key_is_named_at_the_call(server, provider, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
    agent = create_agent(init_chat_model(f"{provider}:m", base_url=server.url))
    with pytest.raises(ConfigError, match=f"Set {provider.upper()}_API_KEY"):
        agent.invoke({"messages": "hi"})
    assert server.bodies == []


def test_a_missing_extra_says_what_to_install(model, monkeypatch):
    monkeypatch.setitem(sys.modules, model.provider, None)
    with pytest.raises(MissingExtraError, match=f"pip install {model.provider}"):
        model.invoke("hi")


def test_a_broken_connection_is_an_incomplete_reply(model, server, through):
    server.framed, server.replies = True, [Reply("Hello there", cut_after=2), Reply("Hello", cut_after=-1)]
    with pytest.raises(IncompleteReplyError) as caught:
        through(model).invoke("hi", streaming=True)
    assert isinstance(caught.value.__cause__, (openai.APIConnectionError, anthropic.APIConnectionError))
    assert through(model).invoke("hi", streaming=True).text == "Hello"


@pytest.mark.parametrize(
    "page", [("text/html", "<p>Log in</p>"), ("application/json", '{"error": "Log in"}')]
)
def test_what_is_not_a_reply_is_named(model, server, page):
    server.replies = [page]
    with pytest.raises(ModelError, match=r"127.0.0.1 sent no reply.*Log in"):
        model.invoke("hi")


def test_a_big_integer_in_an_earlier_call_is_sent(model, server):
    server.replies = [Reply("ok")]
    model.invoke(["hi", AIMessage(tool_calls=[{"name": "f", "args": {"n": 2**70}, "id": "1"}])])
    assert str(2**70) in str(server.bodies[0])


@pytest.mark.parametrize("data", [PNG, b"hi"])
def test_an_image_in_the_form_of_js_is_converted(model, server, data):
    server.replies = [Reply("ok")]
    model.invoke([HumanMessage([{"type": "image", "mimeType": "image/png", "data": data}])])
    sent = str(server.bodies[0])
    assert PNG in sent and "image/png" in sent and "mimeType" not in sent
