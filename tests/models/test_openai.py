"""OpenAI's two protocols, Azure, and the dialects of Gemini and DeepSeek."""

import json
from typing import Annotated, Any, Generic, Literal, TypeVar

import httpx2
import pytest
from pydantic import AnyUrl, BaseModel, Field

from sharedgraph import (
    AIMessage,
    AzureChatOpenAI,
    ChatOpenAI,
    ConfigError,
    MemorySaver,
    ModelError,
    create_agent,
    init_chat_model,
)
from tests.models.replies import Items, output_message
from tests.models.wire import Reply, sse
from tests.support import thread

T = TypeVar("T")


def request_of(name, **options):
    """The request that a model makes of its provider's own address, which never leaves this process."""
    sent = []

    def answer(request):
        sent.append(request)
        whole, _ = getattr(Reply("ok"), request.url.path.rpartition("/")[2])(json.loads(request.content))
        return httpx2.Response(200, json=whole)

    with httpx2.Client(transport=httpx2.MockTransport(answer)) as client:
        assert (
            init_chat_model(name, http_client=client, **{"api_key": "key", **options}).invoke("hi").content
            == "ok"
        )
    return sent[0]


@pytest.mark.parametrize(
    ("name", "options", "url"),
    [
        ("gpt-6.2-sol", {}, "api.openai.com/v1/responses"),
        ("gpt-4.1", {"max_tokens": 16}, "api.openai.com/v1/responses"),
        ("gpt-4.1", {"max_tokens": 5}, "api.openai.com/v1/chat/completions"),
        ("gpt-4.1", {"stop": ["."]}, "api.openai.com/v1/chat/completions"),
        ("gpt-4.1", {"seed": 0}, "api.openai.com/v1/chat/completions"),
        ("gpt-5.5", {"use_responses_api": False}, "api.openai.com/v1/chat/completions"),
        ("gemini-3.8-flash", {}, "generativelanguage.googleapis.com/v1beta/openai/chat/completions"),
        (
            "google-vertexai:gemini-3.8-flash",
            {},
            "aiplatform.googleapis.com/v1/projects/p/locations/global/endpoints/openapi/chat/completions",
        ),
    ],
)
def test_the_address_and_protocol_at_the_provider_itself(server, monkeypatch, name, options, url):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    assert request_of(name, **options).url == f"https://{url}"


def test_openai_base_url_gets_responses_only_for_a_recent_gpt(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.replies = [Reply("ok")] * 3
    for name in "gpt-6.2-sol", "gpt-4.1", "llama":
        ChatOpenAI(name, api_key="key").invoke("hi")
    assert server.paths == ["/responses", "/chat/completions", "/chat/completions"]


def test_options_of_chat_completions_are_translated_and_nothing_is_stored(server):
    server.replies = [Reply("{}")] * 2
    options = {"reasoning_effort": "low", "verbosity": "low", "response_format": {"type": "json_object"}}
    server.model("responses", max_tokens=50, **options).invoke("hi")
    server.model("responses").invoke("hi", previous_response_id="resp_1")
    assert server.bodies[0] == {
        "model": "gpt-6.2-sol",
        "input": [{"role": "user", "content": "hi"}],
        "max_output_tokens": 50,
        "reasoning": {"effort": "low"},
        "text": {"verbosity": "low", "format": {"type": "json_object"}},
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    assert server.bodies[1]["store"] is True


def test_a_built_in_tools_items_go_back_unchanged(server, add, streaming):
    cite = {
        "type": "url_citation",
        "url": "https://example.com",
        "title": "T",
        "start_index": 0,
        "end_index": 3,
    }
    action = {"type": "search", "query": "tea"}
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        output_message({"type": "output_text", "text": "Looking. ", "annotations": []}, phase="commentary"),
        {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action},
        output_message({"type": "output_text", "text": "Tea.", "annotations": [cite]}, id="msg_2"),
    ]
    server.replies = [Items(items), Reply("Bye.")]
    model = server.model("responses", streaming=streaming)
    agent = create_agent(model, [add, {"type": "web_search"}], checkpointer=MemorySaver())
    reply = agent.invoke({"messages": "hi"}, thread())["messages"][-1]
    agent.invoke({"messages": "thanks"}, thread())
    assert (reply.content, reply.additional_kwargs["annotations"]) == ("Looking. Tea.", [cite])
    assert server.bodies[1]["input"][1:-1] == items
    assert [tool.get("strict") for tool in server.bodies[1]["tools"]] == [False, None]


def test_a_thread_goes_on_after_a_reply_that_was_all_reasoning(server):
    server.replies = [Reply(reasoning="sealed", end="length"), Reply("ok")]
    model = server.model("responses")
    cut = model.invoke("hi")
    assert cut.response_metadata["finish_reason"] == "length"
    assert model.invoke(["hi", cut, "Go on."]).text == "ok"


@pytest.mark.parametrize(
    "event",
    [
        {"type": "error", "code": "server_error", "message": "It broke."},
        {"type": "response.failed", "response": {"status": "failed", "error": {"message": "It broke."}}},
    ],
)
def test_a_failed_response_says_why(server, through, event):
    server.replies = [("text/event-stream", sse([event]))]
    with pytest.raises(ModelError, match="It broke"):
        through(server.model("responses")).stream("hi")


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    mother: "Dog | None" = None
    litter: list[Annotated["Dog", Field(description="A puppy")]] = []


class Owner(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    tags: set[str] = set()
    place: tuple[int, int] = (0, 0)
    site: AnyUrl | None = None


class Page(BaseModel, Generic[T]):
    items: list[T]


@pytest.mark.parametrize("kind", ["responses", "completions"])
@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_a_strict_schema_with_unions_generics_and_recursion(server, kind, method):
    server.replies = [Reply('{"items": [{"pet": {"kind": "cat"}}]}')]
    model = server.model(kind).with_structured_output(Page[Owner], method=method, strict=True)
    assert model.invoke("hi").items[0].pet == Cat(kind="cat")
    assert "'name': 'Page_Owner'" in str(server.bodies[0])


@pytest.mark.parametrize("kind", ["responses", "anthropic"])
@pytest.mark.parametrize("item", [dict[str, int], Any])
def test_a_schema_that_cannot_be_strict_is_refused_and_not_emptied(server, kind, item):
    with pytest.raises(ConfigError, match="free keys"):
        server.model(kind).with_structured_output(Page[item], strict=True).invoke("hi")


@pytest.mark.parametrize("kind", ["responses", "completions"])
def test_a_long_id_from_another_provider_is_shortened(server, kind):
    server.replies = [Reply("ok")]
    server.model(kind).invoke(["hi", AIMessage(tool_calls=[{"name": "f", "args": {}, "id": "x" * 99}])])
    assert "x" * 60 not in str(server.bodies[0])


def test_azure_from_its_environment(server, monkeypatch, add, through):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url + "/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    server.replies = [Reply(calls=[("add", "{}")]), Reply("0")]
    assert (
        through(create_agent("azure_openai:prod", [add])).invoke({"messages": "hi"})["messages"][-1].text
        == "0"
    )
    assert (server.paths[1], server.headers[1]["api-key"]) == ("/openai/v1/responses", "azure-key")


def test_azures_dated_api_with_a_token_for_each_request(server, through):
    server.replies = [Reply("ok")] * 2
    tokens = iter("ab")
    model = AzureChatOpenAI(
        azure_deployment="prod",
        azure_endpoint=server.url,
        api_version="2024-10-21",
        azure_ad_token_provider=lambda: next(tokens),
        max_tokens=50,
    )
    assert [through(model).invoke("hi").text for _ in range(2)] == ["ok", "ok"]
    assert server.paths[0] == "/openai/deployments/prod/chat/completions?api-version=2024-10-21"
    assert [headers["authorization"] for headers in server.headers] == ["Bearer a", "Bearer b"]
    assert server.bodies[0]["max_completion_tokens"] == 50


def test_azures_key_in_the_environment_goes_to_azures_own_addresses(server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    endpoints = "https://mine.openai.azure.com", "https://openai.azure.com.example.com"
    sent = [request_of("azure_openai:prod", api_key=None, azure_endpoint=each) for each in endpoints]
    assert [request.headers["api-key"] for request in sent] == ["azure-key", "none"]


def test_a_providers_address_brings_its_rules():
    model = ChatOpenAI("deepseek-flash", base_url="https://api.deepseek.com/v1", api_key="key")
    assert (model.provider, model.structured_method) == ("deepseek", "function_calling")


def test_azure_without_an_endpoint_says_what_to_set(server):
    with pytest.raises(ConfigError, match="AZURE_OPENAI_ENDPOINT"):
        init_chat_model("azure_openai:prod", api_key="key").invoke("hi")


def stream_of(*deltas, **fields):
    events = [{"choices": [{"delta": delta}], **fields} for delta in deltas]
    return "text/event-stream", sse(
        [*events, {"choices": [{"delta": {}, "finish_reason": "stop"}], **fields}]
    )


def test_geminis_stream_has_no_indexes_or_ids_and_repeats_its_usage(server, add, ran):
    signed = {"google": {"thought_signature": "sig"}}
    calls = [{"id": "", "function": {"name": "add", "arguments": json.dumps({"a": a})}} for a in (1, 2)]
    calls[0]["extra_content"] = signed
    usage = {"prompt_tokens": 10, "completion_tokens": 4, "total_tokens": 20}
    server.replies = [stream_of(*[{"tool_calls": [call]} for call in calls], usage=usage), Reply("done")]
    reply = create_agent(server.model("gemini", streaming=True), [add]).invoke({"messages": "hi"})[
        "messages"
    ][1]
    assert sorted(ran) == [(1, 0), (2, 0)]
    assert reply.usage_metadata == {"input_tokens": 10, "output_tokens": 10, "total_tokens": 20}
    assert [call.get("extra_content") for call in server.bodies[1]["messages"][1]["tool_calls"]] == [
        signed,
        None,
    ]


def test_streamed_reasoning_details_go_back_whole(server):
    head = {"type": "reasoning.text", "index": 0, "format": "f"}
    pieces = [{**head, "text": "Hm"}, {**head, "text": "m."}, {**head, "signature": "sig"}]
    server.replies = [stream_of(*[{"reasoning_details": [each]} for each in pieces]), Reply("ok")]
    model = init_chat_model("m", base_url=server.url)
    model.invoke(["hi", model.invoke("hi", streaming=True), "more"])
    assert server.bodies[1]["messages"][1]["reasoning_details"] == [
        {**head, "text": "Hmm.", "signature": "sig"}
    ]


def test_deepseek_is_forced_to_answer_only_when_it_does_not_think(server):
    server.replies = [Reply(calls=[("Cat", '{"kind": "cat"}')])] * 2
    for thinking in None, {"type": "disabled"}:
        server.model("deepseek", thinking=thinking).with_structured_output(Cat).invoke("hi")
    asked, forced = server.bodies
    assert (asked["tool_choice"], forced["tool_choice"]) == ("auto", "required")
    assert "calling the Cat tool" in asked["messages"][0]["content"]


def test_a_request_keeps_what_only_the_sdk_can_write():
    request = request_of("openai:gpt-4o", extra_body={"seed": 2**70})
    assert json.loads(request.content)["seed"] == 2**70
    assert request_of("openai:gpt-4o").headers["content-type"] == "application/json"
    with pytest.raises(ValueError, match="JSON"):
        request_of("openai:gpt-4o", temperature=float("nan"))
