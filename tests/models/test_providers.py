"""What holds for every protocol, on the real SDKs, against the strict mock."""

import re
import sys
import traceback
from functools import partial

import anthropic
import openai
import pytest
from pydantic import BaseModel

from sharedgraph import (
    AgentMiddleware,
    AIMessage,
    ChatAnthropic,
    ChatOpenAI,
    ConfigError,
    HumanMessage,
    IncompleteReplyError,
    Instrument,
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
from tests.models.wire import MODELS, Refusal, Reply, Server, sse
from tests.support import thread

PNG = "aGk="


class City(BaseModel):
    """A place."""

    name: str
    size: int = 0


PROTOCOLS = {
    "completions": partial(ChatOpenAI, use_responses_api=False),
    "responses": partial(ChatOpenAI, use_responses_api=True),
    "messages": ChatAnthropic,
}


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def make(protocol, server):
    return partial(PROTOCOLS[protocol], "m", base_url=server.url)


@pytest.fixture
def model(make):
    return make(api_key="key")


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


def test_one_model_serves_one_event_loop_after_another(model, server, through):
    server.replies = [Reply("a"), Reply("b")]
    assert [through(model).invoke("hi").text for _ in "ab"] == ["a", "b"]


def test_a_subclass_may_step_in(model, server, through):
    class Loud(type(model)):
        def generate(self, call):
            return super().generate(call).text.upper()

    server.replies = [Reply("a")]
    assert through(Loud("m", base_url=server.url)).invoke("hi").text == "A"


def test_the_sdk_retries_a_rate_limit(model, make, server, through):
    server.replies = [429, 429, Reply("at last")]
    assert through(model).invoke("hi").text == "at last"
    server.replies = [429]
    impatient = make(max_retries=0)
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


def test_a_refusal_is_shown_and_is_no_structured_answer(model, server, streaming):
    server.replies = [Reply("I cannot.", end="refusal")] * 2
    assert model.invoke("hi", streaming=streaming).text == "I cannot."
    with pytest.raises(StructuredOutputError, match=r"refused.*I cannot"):
        model.with_structured_output(City).invoke("hi", streaming=streaming)


def test_reasoning_survives_the_saver_and_goes_back(model, protocol, server, add, streaming):
    server.replies = [Reply("Adding.", [("add", "{}")], reasoning="Hmm, a sum."), Reply("0"), Reply("Bye.")]
    agent = create_agent(model.bind(streaming=streaming), [add], checkpointer=MemorySaver())
    assert agent.invoke({"messages": "hi"}, thread())["messages"][1].text == "Adding."
    agent.invoke({"messages": "thanks"}, thread())
    body = server.bodies[-1]
    if protocol == "completions":
        assert body["messages"][1]["reasoning_content"] == "Hmm, a sum."
        assert body["messages"][3]["reasoning_content"] == ""
    elif protocol == "responses":
        written, _ = Reply("Adding.", [("add", "{}")], reasoning="Hmm, a sum.").responses(body)
        assert body["input"][1:4] == written["output"]
    else:
        assert body["messages"][1]["content"] == [
            {"type": "thinking", "thinking": "Hmm, a sum.", "signature": "signed"},
            {"type": "text", "text": "Adding."},
            {"type": "tool_use", "id": "call_0", "name": "add", "input": {}},
        ]


def test_a_thread_moves_between_providers_and_each_gets_back_only_its_own(server, add, streaming):
    kinds = ["anthropic", "responses", "gemini", "deepseek"]
    messages = []
    for kind in kinds * 2:
        server.replies = [Reply("Adding.", [("add", "{}")], reasoning=f"secret-{kind}"), Reply("0")]
        agent = create_agent(server.model(kind, streaming=streaming), [add])
        messages = agent.invoke({"messages": [*messages, "hi"]})["messages"]
        assert set(re.findall(r"secret-(\w+)", str(server.bodies[-1]))) == {kind}


def test_reasoning_does_not_go_to_another_server_of_the_same_kind(model, make, server):
    server.replies = [Reply("Hello.", reasoning="secret")]
    reply = model.invoke("hi")
    with Server() as other:
        other.replies = [Reply("ok")]
        make(base_url=other.url).invoke(["hi", reply, "more"])
    assert "Hello." in str(other.bodies) and "secret" not in str(other.bodies)


def test_an_edited_reply_goes_back_as_edited(model, server, streaming):
    server.replies = [Reply("Ann's PIN.", [("add", '{"a": 1234}'), ("gone", "{}")], "Hmm."), Reply("ok")]
    reply = model.invoke("hi", streaming=streaming)
    edit = {"content": "Hidden.", "tool_calls": [{**reply.tool_calls[0], "args": {"a": 9876}}]}
    edited = reply.model_copy(update=edit)
    model.invoke(["hi", edited])
    for text in str(server.bodies[1]), repr(edited):
        assert re.findall("Ann|1234|Hidden|9876", text) == ["Hidden", "9876"]
    assert "gone" not in str(server.bodies[1])


@pytest.mark.parametrize("name", ["files.read", "größe", "x" * 70])
def test_a_tool_whose_name_providers_refuse_still_works(model, server, streaming, name):
    def answer(body):
        last = body["tools"][1]
        return (
            Reply("done")
            if len(server.bodies) > 1
            else Reply(calls=[(last.get("function", last)["name"], "")])
        )

    server.answer = answer
    tools = [
        tool(lambda: "wrong", name=name + "?", description="."),
        tool(lambda: "right", name=name, description="."),
    ]
    messages = create_agent(model.bind(streaming=streaming), tools).invoke({"messages": "hi"})["messages"]
    assert (messages[1].tool_calls[0]["name"], messages[2].text) == (name, "right")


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
def test_an_image_in_any_form_reaches_either_provider(model, protocol, server, image):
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
    sent = server.bodies[0].get("messages") or server.bodies[0]["input"]
    if protocol == "responses":
        expected = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}", "detail": "auto"}
        assert sent[3]["output"] == [expected]
    elif protocol == "completions":
        expected = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
        assert [message["role"] for message in sent] == ["user", "assistant", "tool", "tool", "user"]
        assert sent[4]["content"] == [expected]
    else:
        expected = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
        assert sent[2]["content"][0]["content"] == [expected]
    assert sent[0]["content"][0]["text"] == "Look:"
    assert sent[0]["content"][1] == expected


@pytest.mark.parametrize(
    ("block", "sent"),
    [
        ({"type": "file", "base64": PNG, "mime_type": "application/pdf"}, PNG),
        ({"type": "file", "file": {"file_data": f"data:application/pdf;base64,{PNG}", "filename": "a"}}, PNG),
        ({"type": "file", "url": "https://example.com/a.pdf"}, "example.com/a.pdf"),
        ({"type": "file", "file_id": "file-7"}, "file-7"),
        ({"type": "file", "source_type": "id", "id": "file-7"}, "file-7"),
        ({"type": "file", "base64": "77u/YSxi", "mime_type": "text/csv"}, "'a,b'"),
        ({"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Tea"}}, "Tea"),
        ({"type": "text-plain", "text": "Tea", "mime_type": "text/plain"}, "Tea"),
        ({"type": "text", "text": "Tea"}, "Tea"),
    ],
)
def test_a_file_in_any_form_arrives_without_langchains_fields(model, server, block, sent):
    server.replies = [Reply("ok")]
    block = {"id": "lc_1", "extras": {}, **block}
    call = AIMessage(tool_calls=[{"name": "read", "args": {}, "id": "a"}])
    model.invoke([HumanMessage([block]), call, ToolMessage([block], "a")])
    assert str(server.bodies[0]).count(sent) == 2


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ("required", ["required", "required", {"type": "any"}]),
        ("none", ["none", "none", {"type": "none"}]),
        (
            "add",
            [
                {"type": "function", "function": {"name": "add"}},
                {"type": "function", "name": "add"},
                {"type": "tool", "name": "add"},
            ],
        ),
    ],
)
def test_tool_choice(model, protocol, server, add, choice, sent):
    server.replies = [Reply("ok")]
    model.bind_tools([add], tool_choice=choice).invoke("hi")
    assert server.bodies[0]["tool_choice"] == sent[list(PROTOCOLS).index(protocol)]


def test_structured_output_by_either_method(model, server):
    server.replies = [Reply(calls=[("City", '{"name": "Oslo"}')]), Reply('{"name": "Rome", "size": 3}')]
    assert model.with_structured_output(City, method="function_calling").invoke("hi") == City(name="Oslo")
    assert model.with_structured_output(City, method="json_schema", strict=True).invoke("hi").size == 3
    body = server.bodies[1]
    wanted = body.get("response_format") or body.get("text") or body["output_config"]
    wanted = wanted.get("json_schema") or wanted["format"]
    assert "tools" not in body
    assert list(wanted["schema"]["properties"]) == ["name", "size"]
    assert wanted["schema"]["additionalProperties"] is False


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("reply", [Reply(calls=[("City", '{"name": "Oslo"}')]), Reply('{"name": "Oslo"}')])
def test_structured_output_on_each_current_model(server, kind, reply, add):
    server.replies = [reply, reply]
    model = server.model(kind)
    assert model.with_structured_output(City).invoke("hi") == City(name="Oslo")
    result = create_agent(model, [add], response_format=City).invoke({"messages": "hi"})
    assert result["structured_response"] == City(name="Oslo")


def test_options_reach_the_body_the_headers_and_the_query(make, server):
    server.replies = [Reply("ok")]
    extra = {"extra_body": {"top_k": 3}, "extra_headers": {"X-Team": "a"}, "extra_query": {"v": "2"}}
    make(temperature=0).invoke("hi", timeout=20, **extra)
    assert {"temperature": 0, "top_k": 3}.items() <= server.bodies[0].items()
    assert (server.headers[0]["x-team"], server.paths[0][-4:]) == ("a", "?v=2")


@pytest.mark.parametrize("how", ["status", "event", "page"])
def test_a_refusal_has_the_providers_words_but_not_the_key(make, server, through, how):
    key = "sk-" + "1234567890"
    error = {"type": "error", "error": {"message": f"Key {key} is over quota."}}
    refusal = {
        "status": Refusal(error["error"]["message"], 403),
        "event": ("text/event-stream", sse([error])),
        "page": ("text/html", error["error"]["message"]),
    }[how]
    server.replies = [refusal, Reply("fine")]
    agent = through(create_agent(make(api_key=key, streaming=how == "event"), checkpointer=MemorySaver()))
    with pytest.raises((openai.APIError, anthropic.APIError, ModelError), match="is over quota") as caught:
        agent.invoke({"messages": "hi"}, thread())
    shown = [traceback.format_exception(caught.value), vars(caught.value), agent.get_state(thread())]
    assert key not in str(shown)
    assert agent.invoke({"messages": "again"}, thread())["messages"][-1].text == "fine"


def test_a_key_as_a_file_holds_it_works_and_a_broken_one_is_not_quoted(make, server):
    server.replies = [Reply("ok")]
    assert make(api_key="sk-1234567890\r\n").invoke("hi").text == "ok"
    with pytest.raises(ConfigError, match="line break") as caught:
        make(api_key="sk-12345\n67890").invoke("hi")
    assert "12345" not in str(caught.value)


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
        ("gpt-5.5", ChatOpenAI, "openai", "gpt-5.5"),
        ("claude-sonnet-5-6", ChatAnthropic, "anthropic", "claude-sonnet-5-6"),
        ("deepseek:deepseek-v4-flash", ChatOpenAI, "deepseek", "deepseek-v4-flash"),
        ("gemini-3.8-flash", ChatOpenAI, "google_genai", "gemini-3.8-flash"),
        ("google:gemini-3.8-flash", ChatOpenAI, "google_genai", "gemini-3.8-flash"),
        ("google-genai:gemini-3.8-flash", ChatOpenAI, "google_genai", "gemini-3.8-flash"),
        ("google-vertexai:gemini-3.8-flash", ChatOpenAI, "google_vertexai", "google/gemini-3.8-flash"),
        ("google-vertexai-web:gemini-3.8-flash", ChatOpenAI, "google_vertexai", "google/gemini-3.8-flash"),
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


PROVIDERS = ["openai", "anthropic", "deepseek", "groq", "google", "azure_openai"]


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
    assert {name.split("_")[0] for name in sent} == {provider.upper().split("_")[0]}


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


def test_a_broken_connection_is_an_incomplete_reply(model, protocol, server, through):
    server.framed, server.replies = True, [Reply("Hello there", cut_after=2), Reply("Hello", cut_after=-1)]
    with pytest.raises(IncompleteReplyError) as caught:
        through(model).invoke("hi", streaming=True)
    assert caught.value.__cause__ is not None
    if protocol != "responses":  # Its last event is the one that ends the reply.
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


@pytest.mark.parametrize("length", [3, 41])
def test_an_edit_of_a_models_start_event_does_not_reach_history(model, server, length):
    server.replies = [Reply("ok")] * 2
    agent = create_agent(model, checkpointer=MemorySaver())
    agent.invoke({"messages": ["said"] * length}, thread())
    for event in agent.stream_events({"messages": "more"}, thread(), include_types=["chat_model"]):
        if event["event"] == "on_chat_model_start":
            event["data"]["input"]["messages"][0][0].content = "edited"
    assert agent.get_state(thread()).values["messages"][0].text == "said"


@pytest.mark.parametrize("length", [3, 41])
@pytest.mark.parametrize("editor", ["subclass", "instrument", "prompt", "hook"])
def test_an_edit_of_the_prompt_is_sent_and_does_not_reach_history(model, server, editor, length):
    def edit(messages):
        messages[0].content = "edited"

    class Editing(type(model)):
        def generate(self, call):
            edit(call.messages)
            return super().generate(call)

    class Watcher(Instrument):
        def model(self, call):
            edit(call.messages)
            return super().model(call)

    class Hook(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            edit(request.messages)
            return handler(request)

    saver = MemorySaver()
    plain = create_agent(model, checkpointer=saver)
    editing = {
        "subclass": create_agent(Editing("m", base_url=server.url, **model.settings), checkpointer=saver),
        "instrument": plain.with_config(instruments=[Watcher()]),
        "prompt": create_agent(model, system_prompt=lambda s: edit(s["messages"]), checkpointer=saver),
        "hook": create_agent(model, middleware=[Hook()], checkpointer=saver),
    }[editor]
    server.replies = [Reply("ok")] * 3
    plain.invoke({"messages": [f"said {index}" for index in range(length)]}, thread())
    assert editing.invoke({"messages": "more"}, thread())["messages"][0].text == "said 0"
    plain.invoke({"messages": "more"}, thread())
    assert ["edited" in str(body) for body in server.bodies] == [False, True, False]
    assert all(f"said {length - 1}" in str(body) for body in server.bodies)
