"""The built-in middleware, where it is not held to JS by a recording."""

import pytest

from sharedgraph import (
    AIMessage,
    ClearToolUsesEdit,
    ConfigError,
    ContextEditingMiddleware,
    HumanMessage,
    LLMToolSelectorMiddleware,
    MemorySaver,
    ModelCallLimitExceededError,
    ModelCallLimitMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    PIIDetectionError,
    PIIMiddleware,
    ScriptedModel,
    StructuredOutputError,
    SummarizationMiddleware,
    SystemMessage,
    TodoListMiddleware,
    ToolCallLimitExceededError,
    ToolCallLimitMiddleware,
    ToolMessage,
    ToolRetryMiddleware,
    create_agent,
    interrupt,
    tool,
)
from tests.agents.support import HI, calling, calls, results
from tests.agents.test_agent import ADD, Total, add
from tests.agents.test_hooks import texts
from tests.support import thread


class SoftTimeLimitExceeded(Exception):
    """Celery's is known by this name."""


def failing(*errors):
    left = list(errors)

    def flaky() -> str:
        if left:
            raise left.pop(0)
        return "ok"

    return flaky


def test_a_model_is_retried_and_then_replaced(through):
    first = ScriptedModel([TimeoutError()] * 3)
    second = ScriptedModel([TimeoutError(), "ok"])
    middleware = [ModelFallbackMiddleware(second), ModelRetryMiddleware(initial_delay=0, on_failure="error")]
    assert through(create_agent(first, middleware=middleware)).invoke(HI)["messages"][-1].text == "ok"
    assert (len(first.calls), len(second.calls)) == (3, 2)


def test_a_retry_that_gives_up_says_so_even_if_an_answer_was_wanted():
    model = ScriptedModel(["prose", TimeoutError("slow")])
    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0)
    state = create_agent(model, response_format=Total, middleware=[retry]).invoke(HI)
    assert state["messages"][-1].text == "Model call failed after 2 attempts with TimeoutError: slow"


def test_delays_grow_to_their_limit(monkeypatch):
    slept = []
    monkeypatch.setattr("time.sleep", slept.append)
    retry = ToolRetryMiddleware(max_retries=3, max_delay=3, jitter=False)
    agent = create_agent(calling(("flaky", {})), [failing(*[OSError()] * 3)], middleware=[retry])
    assert (results(agent.invoke(HI)), slept) == (["ok"], [1, 2, 3])


def test_what_a_tool_retry_does_when_it_gives_up(through):
    def run(**options):
        retry = ToolRetryMiddleware(initial_delay=0, **options)
        agent = create_agent(calling(("flaky", {})), [failing(OSError("a"), KeyError())], middleware=[retry])
        return results(through(agent).invoke(HI))[0]

    assert run(retry_on=(OSError,)) == "Tool 'flaky' failed after 2 attempts with KeyError"
    assert run(max_retries=0, on_failure=lambda error: f"Sorry: {error}") == "Sorry: a"
    assert run(tools=[add]).startswith("Error: a")
    with pytest.raises(OSError, match="a"):
        run(max_retries=0, on_failure="error")


def test_a_pause_and_wrong_arguments_are_not_retried():
    ask = tool(lambda: interrupt("sure?"), name="ask")
    options = {"middleware": [ToolRetryMiddleware()], "checkpointer": MemorySaver()}
    assert "__interrupt__" in create_agent(calling(("ask", {})), [ask], **options).invoke(HI, thread())
    state = create_agent(calling(("add", {})), [add], **options).invoke(HI, thread(2))
    assert "do not fit" in results(state)[0]


def test_a_time_limit_is_never_handled(through):
    spare = ScriptedModel(["ok"])
    for model, middleware in [
        (ScriptedModel([SoftTimeLimitExceeded(), "ok"]), ModelRetryMiddleware(retry_on=Exception)),
        (ScriptedModel([SoftTimeLimitExceeded()]), ModelFallbackMiddleware(spare)),
        (calling(("flaky", {})), ToolRetryMiddleware(retry_on=Exception)),
        (
            spare,
            SummarizationMiddleware(
                ScriptedModel([SoftTimeLimitExceeded()]), trigger=("messages", 1), keep=("messages", 0)
            ),
        ),
    ]:
        agent = create_agent(model, [failing(SoftTimeLimitExceeded())], middleware=[middleware])
        with pytest.raises(SoftTimeLimitExceeded):
            through(agent).invoke(HI)


def test_each_run_has_its_own_allowance_however_the_last_one_ended(backend, through):
    model = ScriptedModel(lambda messages: calls(ADD))
    limit = ModelCallLimitMiddleware(run_limit=2, thread_limit=5)
    agent = through(create_agent(model, [add], middleware=[limit], **backend))
    states = [agent.invoke(HI, thread()) for _ in range(4)]
    assert [state["threadModelCallCount"] for state in states] == [2, 4, 5, 5]
    assert "thread level call limit reached with 5" in states[-1]["messages"][-1].text


@pytest.mark.parametrize(
    ("limit", "error"),
    [
        (ModelCallLimitMiddleware(run_limit=2, exit_behavior="error"), ModelCallLimitExceededError),
        (ToolCallLimitMiddleware(run_limit=2, exit_behavior="error"), ToolCallLimitExceededError),
    ],
)
def test_a_limit_may_raise_and_the_next_run_starts_afresh(limit, error):
    model = ScriptedModel(lambda messages: calls(ADD))
    agent = create_agent(model, [add], middleware=[limit], checkpointer=MemorySaver())
    for total in (2, 4):
        with pytest.raises(error, match="limit"):
            agent.invoke(HI, thread())
        assert len(results(agent.get_state(thread()).values)) == total


def test_a_limit_that_ends_the_run_answers_every_call():
    limit = ToolCallLimitMiddleware(tool_name="add", run_limit=1, exit_behavior="end")
    state = create_agent(calling(ADD, ("flaky", {}), ADD), [add, failing()], middleware=[limit]).invoke(HI)
    assert [each.status for each in state["messages"][2:-1]] == ["error"] * 3
    assert state["messages"][-1].text == "'add' tool call limit reached: run limit exceeded (2/1 calls)."


CHAT = [
    SystemMessage("Rules."),
    "one",
    calls(ADD, ADD),
    ToolMessage("3", "c0"),
    ToolMessage("3", "c1"),
    "two",
]


@pytest.mark.parametrize(
    ("keep", "kept"), [(("messages", 2), ["", "3", "3", "two"]), (("tokens", 1), ["two"])]
)
def test_a_summary_keeps_the_instructions_and_each_call_with_its_results(backend, through, keep, kept):
    writer = ScriptedModel(["In short."])
    summary = SummarizationMiddleware(
        writer, trigger=[("tokens", 999), {"messages": 4, "tokens": 5}], keep=keep, summary_prefix="Before:"
    )
    agent = through(create_agent(ScriptedModel(["ok"]), middleware=[summary], **backend))
    streamed = agent.stream({"messages": CHAT}, thread(), stream_mode="messages")
    assert "In " not in [chunk.text for chunk, _ in streamed]
    state = agent.get_state(thread()).values
    assert texts(state["messages"]) == ["Rules.", "Before:\n\nIn short.", *kept, "ok"]
    assert "System: Rules.\nHuman: one\n" in writer.prompts[0][0].text


@pytest.mark.parametrize("reply", [TimeoutError(), ""])
def test_a_summary_that_fails_loses_nothing(reply):
    summary = SummarizationMiddleware(ScriptedModel([reply]), trigger=("messages", 2), keep=("messages", 1))
    assert (
        len(create_agent(ScriptedModel(["ok"]), middleware=[summary]).invoke({"messages": CHAT})["messages"])
        == 7
    )


def test_old_results_are_cleared_for_the_model_only(through):
    model = ScriptedModel([calls(ADD, ADD, ("flaky", {})), calls(ADD), "done"])
    edit = ClearToolUsesEdit(trigger=1, keep=1, clear_tool_inputs=True, exclude_tools=["flaky"])
    agent = create_agent(model, [add, failing()], middleware=[ContextEditingMiddleware(edits=[edit])])
    state = through(agent).invoke(HI)
    assert results({"messages": model.prompts[-1]}) == ["[cleared]", "[cleared]", "ok", "3"]
    assert model.prompts[-1][1].tool_calls[0]["args"] == {}
    assert (results(state), state["messages"][1].tool_calls[0]["args"]) == (["3", "3", "ok", "3"], ADD[1])


def test_personal_data_is_hidden_in_every_message_and_block(through):
    model = ScriptedModel(["ok"])
    given = [
        "a@b.org",
        AIMessage("?"),
        HumanMessage([{"type": "text", "text": "Or c@d.org."}]),
        "a." * 50_000,
    ]
    through(create_agent(model, middleware=[PIIMiddleware("email")])).invoke({"messages": given})
    assert texts(model.prompts[0])[:3] == ["[REDACTED_EMAIL]", "?", "Or [REDACTED_EMAIL]."]


def test_what_was_blocked_does_not_reach_the_model_with_the_next_turn():
    model = ScriptedModel(["ok"])
    middleware = [PIIMiddleware("credit_card", strategy="block")]
    agent = create_agent(model, middleware=middleware, checkpointer=MemorySaver())
    with pytest.raises(PIIDetectionError, match="credit_card found 1"):
        agent.invoke({"messages": "4111 1111 1111 1111"}, thread())
    agent.invoke({"messages": "Order 4111 1111 1111 1112"}, thread())
    assert texts(model.prompts[0]) == ["[REDACTED_CREDIT_CARD]", "Order 4111 1111 1111 1112"]


def test_a_hash_is_not_hashed_again():
    model = calling(ADD)
    middleware = [PIIMiddleware("number", detector=r"\d+", strategy="hash")]
    create_agent(model, [add], middleware=middleware).invoke({"messages": "Call 123."})
    assert [prompt[0].text for prompt in model.prompts] == ["Call <number_hash:a665a459>."] * 2


def test_two_todo_lists_in_one_reply_are_refused_and_the_model_goes_on(through):
    todos = [{"content": "Pack", "status": "pending"}]
    write = ("write_todos", {"todos": todos})
    model = ScriptedModel([calls(write, write), calls(write), "done"])
    state = through(create_agent(model, middleware=[TodoListMiddleware()])).invoke(HI)
    assert state["todos"] == todos
    assert [each.status for each in state["messages"] if each.type == "tool"] == ["error", "error", "success"]


def test_a_selection_must_be_of_tools_that_exist():
    selector = LLMToolSelectorMiddleware(model=calling(("selection", {"tools": ["nope"]})))
    with pytest.raises(StructuredOutputError, match="nope"):
        create_agent(ScriptedModel(["ok"]), [add], middleware=[selector]).invoke(HI)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (ModelCallLimitMiddleware, "thread_limit"),
        (lambda: ToolCallLimitMiddleware(run_limit=1, exit_behavior="stop"), "stop"),
        (lambda: ModelRetryMiddleware(max_retries=-1), "negative"),
        (lambda: ToolRetryMiddleware(tools="add"), "list"),
        (lambda: PIIMiddleware("phone"), "detector"),
        (lambda: SummarizationMiddleware(calling(), trigger=4000), "tokens"),
        (lambda: SummarizationMiddleware(calling(), trigger=("fraction", 0.5)), "max_input_tokens"),
        (lambda: LLMToolSelectorMiddleware(always_include=["ad"]), 'nearest is "add"'),
    ],
)
def test_options_that_make_no_sense_are_named(make, complaint):
    with pytest.raises(ConfigError, match=complaint):
        create_agent(calling(), [add], middleware=[make()])
