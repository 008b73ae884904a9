"""What is particular to Claude."""

import anthropic
import pytest
from pydantic import BaseModel, create_model

from sharedgraph import ChatAnthropic, MemorySaver, ModelError, StructuredOutputError, create_agent
from tests.models.replies import Blocks
from tests.models.wire import Reply
from tests.support import thread

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
SEARCHING = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": '{"query": "tea"}'}


class Fact(BaseModel):
    topic: str


class Counts(BaseModel):
    by_name: dict[str, int]


def text(text, **fields):
    return {"type": "text", "text": text, **fields}


def use(id, **fields):
    return {"type": "tool_use", "id": id, "name": "add", "input": "{}", **fields}


def growing_prompt(state):
    return f"You know {len(state['messages'])} things."


@pytest.mark.parametrize("thinking", [None, {"type": "adaptive"}, {"type": "disabled"}])
def test_a_thread_goes_on_when_its_prompt_changes_under_signed_thinking(server, add, thinking):
    server.replies = [Reply(calls=[("add", "{}")], reasoning="Hmm."), Reply("done")]
    model = server.model("anthropic", thinking=thinking, default_headers={"Anthropic-Beta": "mine"})
    agent = create_agent(model, [add], system_prompt=growing_prompt)
    assert agent.invoke({"messages": "hi"})["messages"][-1].text == "done"
    assert server.headers[1]["anthropic-beta"].startswith("mine")


def test_a_program_may_ask_for_the_binding_error(server, add):
    server.replies = [Reply(calls=[("add", "{}")], reasoning="Hmm.")]
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}
    agent = create_agent(server.model("anthropic", thinking=thinking), [add], system_prompt=growing_prompt)
    with pytest.raises(anthropic.BadRequestError, match="different conversation"):
        agent.invoke({"messages": "hi"})


def test_blocks_go_back_in_their_order(server, add, streaming):
    cite = {"type": "char_location", "cited_text": "x", "document_index": 0, "document_title": None}
    cite.update(start_char_index=0, end_char_index=1)
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "one"},
        text("Tea is "),
        text("green", citations=[cite]),
        text("."),
        use("a", caller={"type": "direct"}),
        {"type": "redacted_thinking", "data": "sealed"},
        text("And:"),
        use("b"),
    ]
    written = [{**block, "input": {}} if "input" in block else block for block in blocks]
    blocks[2] = text("green", citations=[{**cite, "file_id": None}])
    server.replies = [Blocks(blocks, "tool_use"), Reply("done"), Reply("bye")]
    agent = create_agent(server.model("anthropic", streaming=streaming), [add], checkpointer=MemorySaver())
    assert agent.invoke({"messages": "hi"}, thread())["messages"][1].text == "Tea is green.And:"
    agent.invoke({"messages": "thanks"}, thread())
    assert server.bodies[2]["messages"][1]["content"] == written

    server.replies = [Blocks(blocks, "tool_use")] * 2
    first, *rest = server.model("anthropic").stream("hi")
    assert sum(rest, first).content[1:5] == server.model("anthropic").invoke("hi").content[1:5]


@pytest.mark.parametrize(
    ("roles", "system", "turns"),
    [
        ("system user ai system", ["0"], [["1"], ["2"], ["3"]]),
        ("user ai system ai user", [], [["0"], ["1"], ["2"], ["3"], ["4"]]),
        ("user ai system user system", ["2", "4"], [["0"], ["1"], ["3"]]),
        ("system", [], [["0"]]),
    ],
)
def test_a_late_system_message(server, roles, system, turns):
    server.replies = [Reply("ok")]
    server.model("anthropic").invoke([(role, str(i)) for i, role in enumerate(roles.split())])
    [body] = server.bodies
    assert [block["text"] for block in body.get("system", ())] == system
    assert [[block["text"] for block in turn["content"]] for turn in body["messages"]] == turns


def test_an_agent_continues_a_paused_turn_in_its_container(server, streaming, through):
    container = {"id": "box", "expires_at": "2030-01-01T00:00:00Z"}
    paused = Blocks([text("Searching."), SEARCHING], "pause_turn", {"container": container})
    server.replies = [paused, Reply('{"topic": "tea"}')]
    agent = create_agent(server.model("anthropic", streaming=streaming), [SEARCH], response_format=Fact)
    result = through(agent).invoke({"messages": "hi"})
    assert (len(result["messages"]), result["structured_response"]) == (3, Fact(topic="tea"))
    assert server.bodies[1]["messages"][-1]["content"][-1] == {**SEARCHING, "input": {"query": "tea"}}
    assert server.bodies[1]["container"] == "box"


def test_a_turn_that_pauses_for_ever_is_stopped(server):
    server.answer = lambda body: Blocks([SEARCHING], "pause_turn")
    with pytest.raises(ModelError, match="paused one turn 26 times"):
        create_agent(server.model("anthropic"), [SEARCH]).invoke({"messages": "hi"})


def test_a_search_that_was_cut_off_is_not_sent_back(server):
    server.replies = [Blocks([text("Searching."), SEARCHING], "max_tokens"), Reply("ok")]
    model = server.model("anthropic")
    model.invoke(["hi", model.invoke("hi"), "Go on."])
    assert server.bodies[1]["messages"][1]["content"] == [text("Searching.")]


def test_nothing_is_used_of_a_reply_that_broke_its_schema(server, add, ran, streaming):
    reason = "schema_enforcement_failed"
    server.replies = [
        Blocks([use("a"), use("b")], reason),
        Reply("ok"),
        Blocks([text('{"topic": ""}')], reason),
    ]
    model = server.model("anthropic", strict=True, streaming=streaming)
    messages = create_agent(model, [add]).invoke({"messages": "hi"})["messages"]
    assert (ran, messages[2].status, messages[3].status) == ([], "error", "error")
    with pytest.raises(StructuredOutputError, match=reason):
        model.with_structured_output(Fact).invoke("hi")


def test_a_refusal_without_text_shows_its_explanation(server, streaming):
    details = {"type": "refusal", "explanation": "Not allowed."}
    server.replies = [Blocks([], "refusal", {"stop_details": details})]
    assert server.model("anthropic").invoke("hi", streaming=streaming).text == "Not allowed."


def test_a_thinking_budget_raises_the_default_limit_and_stops_forcing(server):
    server.replies = [Reply(calls=[("Fact", '{"topic": "tea"}')])]
    thinking = {"type": "enabled", "budget_tokens": 10_000}
    model = ChatAnthropic("claude-haiku-4-5", base_url=server.url, thinking=thinking)
    assert model.with_structured_output(Fact).invoke("hi") == Fact(topic="tea")
    assert server.bodies[0]["max_tokens"] == 18_192


def test_text_is_held_to_the_schema_only_if_anthropic_can_enforce_it(server):
    server.replies = [Reply('{"topic": "tea"}'), Reply(calls=[("Counts", '{"by_name": {"a": 1}}')])]
    model = server.model("anthropic")
    model.with_structured_output(Fact).invoke("hi")
    assert model.with_structured_output(Counts).invoke("hi").by_name == {"a": 1}
    server.replies = [Reply("{}")]
    model.with_structured_output(create_model("Wide", **{f"f{i}": (int, 0) for i in range(25)})).invoke("hi")
    assert ["output_config" in body for body in server.bodies] == [True, False, False]
