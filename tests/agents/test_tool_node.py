"""Running tool calls: side by side, paused, failed, and writing to the state."""

import asyncio
import operator
import re
import threading
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated

import pytest

from sharedgraph import (
    START,
    AgentState,
    AIMessage,
    AsyncNodeError,
    Command,
    InjectedToolArg,
    InvalidUpdateError,
    MemorySaver,
    MemoryStore,
    MessagesState,
    ScriptedModel,
    Send,
    SharedValue,
    StateGraph,
    ToolMessage,
    ToolNode,
    ToolRuntime,
    create_agent,
    interrupt,
    tool,
    tools_condition,
)
from tests.agents.support import HI, calling, calls, results
from tests.support import Through, chain, thread


@tool
def add(a: int, b: int) -> int:
    """Add."""
    return a + b


def writer(name):
    def write(update: dict, runtime: ToolRuntime):
        return Command(update={**update, "messages": [ToolMessage("ok", runtime.tool_call_id)]})

    return tool(write, name=name)


class Desk(AgentState):
    note: str
    total: Annotated[int, operator.add]
    facts: Annotated[dict, SharedValue.on("user_id")]


def test_sync_calls_overlap_and_keep_their_order(through):
    everyone = threading.Barrier(4, timeout=20)

    def meet(n: int):
        everyone.wait()
        return n

    pairs = [("meet", {"n": n}) for n in range(4)]
    assert results(through(create_agent(calling(*pairs), [meet])).invoke(HI)) == list("0123")
    assert [m.text for m in through(ToolNode([meet])).invoke([calls(*pairs)])] == list("0123")


def test_sync_and_async_calls_overlap():
    asked, answered = threading.Event(), threading.Event()

    def blocking():
        asked.set()
        return answered.wait(20)

    async def awaiting():
        while not asked.is_set():
            await asyncio.sleep(0.001)
        answered.set()
        return True

    agent = create_agent(calling(("blocking", {}), ("awaiting", {})), [blocking, awaiting])
    assert results(Through(agent, use_async=True).invoke(HI)) == ["true", "true"]
    with pytest.raises(AsyncNodeError, match='Tool "awaiting"'):
        agent.invoke(HI)


@pytest.mark.parametrize("inside_a_node", [False, True])
def test_each_call_has_its_own_interrupt(backend, through, inside_a_node):
    ran = []

    def ask(what: str):
        answer = what == "nothing" or interrupt(what)
        ran.append(what)
        return f"{what}: {answer}"

    node = ToolNode([ask])
    graph = through(
        chain(MessagesState, ("tools", (lambda s: node.invoke(s)) if inside_a_node else node), **backend)
    )
    paused = graph.invoke(
        {"messages": [calls(*[("ask", {"what": w}) for w in ("tea", "nothing", "milk")])]}, thread()
    )
    ids = {question.value: question.id for question in paused["__interrupt__"]}
    paused = graph.invoke(Command(resume={ids["milk"]: "no"}), thread())
    assert [question.id for question in paused["__interrupt__"]] == [ids["tea"]]
    assert results(graph.invoke(Command(resume="yes"), thread())) == ["tea: yes", "nothing: True", "milk: no"]
    assert ran == ["nothing", "milk", "tea"]


def test_new_input_between_a_call_and_its_result(backend, through):
    model = ScriptedModel([calls(("ask", {})), "as you wish"])
    agent = through(create_agent(model, [tool(lambda: interrupt("sure?"), name="ask")], **backend))
    agent.invoke(HI, thread())
    agent.invoke({"messages": "never mind"}, thread())
    assert [m.type for m in model.prompts[1]] == ["human", "ai", "tool", "human"]
    assert (model.prompts[1][2].tool_call_id, model.prompts[1][2].status) == ("c0", "error")


def test_a_run_cancelled_between_a_call_and_its_result(backend):
    model = ScriptedModel([calls(("hang", {})), "hello again"])

    async def main():
        started = asyncio.Event()

        async def hang():
            started.set()
            await asyncio.Event().wait()

        agent = create_agent(model, [hang], **backend)
        run = asyncio.create_task(agent.ainvoke(HI, thread()))
        await started.wait()
        run.cancel()
        await asyncio.wait([run])
        await agent.ainvoke(HI, thread())

    asyncio.run(main())
    assert [m.type for m in model.prompts[1]] == ["human", "ai", "tool", "human"]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (("add", '{"a": 1,'), "not valid JSON"),
        (("add", "[1, 2]"), "not a JSON object"),
        (("add", {"a": "one"}), "a: Input should be a valid integer.*b: Field required"),
        (("sum", {}), 'Tool "sum" not found'),
    ],
)
def test_the_models_mistake_is_sent_back_to_it(backend, through, call, error):
    *_, result, answer = through(create_agent(calling(call), [add], **backend)).invoke(HI, thread())[
        "messages"
    ]
    assert (result.status, result.tool_call_id, answer.text) == ("error", "c0", "done")
    assert re.search(error, result.text)
    assert tools_condition([calls(call)]) == "tools"


def test_a_call_in_a_reply_that_was_cut_off_does_not_run():
    reply = calls(("add", {"a": 1, "b": 2}), ("add", {"a": 1, "b": 2}))
    reply.response_metadata["finish_reason"] = "length"
    assert [message.status for message in ToolNode([add]).invoke([reply])] == ["success", "error"]


@pytest.mark.parametrize(
    ("policy", "text"),
    [
        (True, "Error: no stock\n Please fix your mistakes."),
        (LookupError, "Error: no stock\n Please fix your mistakes."),
        ("Try later.", "Try later."),
        (lambda error: type(error).__name__, "LookupError"),
        (False, None),
        ((OSError,), None),
    ],
)
def test_a_tools_exception(policy, text, through):
    def order():
        raise LookupError("no stock")

    agent = through(create_agent(calling(("order", {})), [order], handle_tool_errors=policy))
    if text:
        assert results(agent.invoke(HI)) == [text]
    else:
        with pytest.raises(LookupError, match="no stock"):
            agent.invoke(HI)


def test_a_finished_call_does_not_run_again_after_its_sibling_fails(backend, through):
    ran = []

    def work(name: str):
        ran.append(name)
        if ran.count("flaky") == 1 and name == "flaky":
            raise OSError("once")
        return name

    model = calling(("work", {"name": "steady"}), ("work", {"name": "flaky"}))
    agent = through(create_agent(model, [work], handle_tool_errors=False, **backend))
    with pytest.raises(OSError, match="once"):
        agent.invoke(HI, thread())
    assert results(agent.invoke(None, thread())) == ["steady", "flaky"]
    assert sorted(ran) == ["flaky", "flaky", "steady"]


def test_two_tools_that_write_one_plain_key_are_both_named(backend, through):
    model = ScriptedModel(
        [calls(("left", {"update": {"note": "a"}}), ("right", {"update": {"note": "b"}})), "ok"]
    )
    agent = through(create_agent(model, [writer("left"), writer("right")], state_schema=Desk, **backend))
    with pytest.raises(InvalidUpdateError, match=r'"left".*"right".*"note"'):
        agent.invoke(HI, thread(user_id=1))
    state = agent.invoke(HI, thread(user_id=1))
    assert state["messages"][-1].text == "ok" and "note" not in state


def test_parallel_tools_share_a_reducer_and_a_shared_value(backend, through):
    def recall(runtime: ToolRuntime):
        return sorted(runtime.state["facts"])

    writes = [("write", {"update": {"total": 2, "facts": {name: {"n": 1}}}}) for name in "ab"]
    model = ScriptedModel([calls(*writes), "ok", *[calls(("recall", {})), "ok"] * 2])
    agent = through(create_agent(model, [writer("write"), recall], state_schema=Desk, **backend))
    assert agent.invoke(HI, thread("1", user_id="ann"))["total"] == 4
    assert results(agent.invoke(HI, thread("2", user_id="ann"))) == ['["a","b"]']
    assert results(agent.invoke(HI, thread("3", user_id="bob"))) == ["[]"]


def test_a_call_that_a_command_leaves_open_is_answered_for_the_model():
    model = calling(("f", {}))
    state = create_agent(model, [tool(lambda: Command(), name="f")]).invoke(HI)
    assert (results(state), model.prompts[1][-1].tool_call_id) == ([], "c0")


def test_a_tool_hands_over_to_the_parent_graph(through):
    def hand_over(runtime: ToolRuntime):
        messages = [*runtime.state["messages"], ToolMessage("Over to billing.", runtime.tool_call_id)]
        return Command(graph=Command.PARENT, goto="billing", update={"messages": messages})

    graph = (
        StateGraph(MessagesState)
        .add_node("desk", create_agent(calling(("hand_over", {})), [hand_over]), destinations=["billing"])
        .add_node("billing", create_agent(ScriptedModel(["Refunded."])))
        .add_edge(START, "desk")
        .compile()
    )
    assert [m.text for m in through(graph).invoke(HI)["messages"]] == [
        "hi",
        "",
        "Over to billing.",
        "Refunded.",
    ]


def test_an_agent_inside_a_tool_pauses_and_resumes(backend, through):
    inner = create_agent(calling(("ask", {})), [tool(lambda: interrupt("sure?"), name="ask")])

    def delegate():
        return results(inner.invoke(HI))[0]

    agent = through(create_agent(calling(("delegate", {}), ("delegate", {})), [delegate], **backend))
    first, second = agent.invoke(HI, thread())["__interrupt__"]
    assert results(agent.invoke(Command(resume={first.id: "a", second.id: "b"}), thread())) == ["a", "b"]


def test_a_tool_reaches_the_run_around_it(through):
    @dataclass
    class Context:
        api_key: str

    def whoami(
        api_key: Annotated[str, InjectedToolArg],
        team: Annotated[str, InjectedToolArg],
        runtime: ToolRuntime[Context],
    ):
        runtime.stream_writer([api_key, team, runtime.context, runtime.config["configurable"]["thread_id"]])

    model = calling(("whoami", {"api_key": "forged", "team": "forged"}))
    agent = through(create_agent(model, [whoami], context_schema=Context, checkpointer=MemorySaver()))
    chunks = agent.stream(HI, thread(team="red"), context={"api_key": "k"}, stream_mode="custom")
    assert chunks == [["k", "red", Context("k"), "t"]]


def test_a_send_may_bring_one_call():
    graph = (
        StateGraph(MessagesState)
        .add_node(ToolNode([add]))
        .add_conditional_edges(
            START, lambda s: [Send("tools", call) for call in s["messages"][-1].tool_calls]
        )
        .compile()
    )
    assert results(
        graph.invoke({"messages": [calls(("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4}))]})
    ) == ["3", "7"]


def test_a_call_that_is_sent_alone_still_sees_the_state():
    def read(runtime: ToolRuntime):
        return runtime.state["note"]

    builder = StateGraph(Desk).add_node(ToolNode([read]))
    builder.add_conditional_edges(START, lambda s: Send("tools", s["messages"][-1].tool_calls))
    given = {"messages": [calls(("read", {}))], "note": "tea"}
    assert results(builder.compile(store=MemoryStore()).invoke(given, thread(user_id="1"))) == ["tea"]


def test_a_state_that_has_no_calls_to_run():
    assert tools_condition({"messages": [AIMessage("hello")]}) == tools_condition([]) == "__end__"
    with pytest.raises(InvalidUpdateError, match="messages_key"):
        ToolNode([add]).invoke({"history": []})
    with pytest.raises(InvalidUpdateError, match="AIMessage"):
        ToolNode([add]).invoke({"messages": ["hi"]})


def test_a_result_for_another_call_is_refused():
    node = ToolNode([tool(lambda: ToolMessage("Done.", "other"), name="work")])
    with pytest.raises(InvalidUpdateError, match=r'"work" has the tool_call_id "other".*"c0"'):
        node.invoke([calls(("work", {}))])


def test_a_tool_cannot_edit_the_call_that_it_was_given():
    def grow(order: dict):
        order["items"].append(1)

    ToolNode([grow]).invoke([reply := calls(("grow", {"order": {"items": []}}))])
    assert reply.tool_calls[0]["args"] == {"order": {"items": []}}


@pytest.mark.parametrize("fails", [False, True])
def test_a_node_that_stops_after_its_tools_does_not_repeat_them(fails, through):
    paid = []
    ends = []

    def pay(to: str):
        paid.append(to)

    def work(state):
        update = ToolNode([pay]).invoke(state)
        ends.append(1)
        if not fails:
            interrupt("Send the receipt?")
        elif len(ends) == 1:
            raise OSError("No paper.")
        return update

    graph = through(StateGraph(MessagesState).add_node(work).add_edge(START, "work").compile(MemorySaver()))
    config = {"configurable": {"thread_id": "1"}}
    with pytest.raises(OSError) if fails else nullcontext():
        graph.invoke({"messages": [calls(("pay", {"to": "ann"}), ("pay", {"to": "bo"}))]}, config)
    state = graph.invoke(None if fails else Command(resume=True), config)
    assert (sorted(paid), len(results(state)), len(ends)) == (["ann", "bo"], 2, 2)


def count_and_return():
    yield {"done": 1}
    yield "nearly"
    return "all"


async def count_and_yield():
    yield {"done": 1}
    yield "nearly"


@pytest.mark.parametrize(("count", "result"), [(count_and_return, "all"), (count_and_yield, "nearly")])
def test_what_a_tool_yields_is_streamed(count, result):
    async def collect():
        agent = create_agent(calling(("count", {})), [tool(count, name="count")])
        return [chunk async for chunk in agent.astream(HI, stream_mode="tools")]

    start, *events, end = asyncio.run(collect())
    event = {"event": "on_tool_event", "toolCallId": start["toolCallId"], "name": "count"}
    assert events == [{**event, "data": {"done": 1}}, {**event, "data": "nearly"}]
    assert end["output"].text == result


def test_a_tool_that_yields_runs_outside_a_graph():
    assert tool(count_and_return).invoke({}) == "all"
    with pytest.raises(AsyncNodeError):
        tool(count_and_yield).invoke({})


@pytest.mark.parametrize("pauses", [False, True])
@pytest.mark.parametrize("fails", [False, True])
def test_calls_that_a_node_leaves_in_the_background_outlive_the_run(fails, pauses, backend):
    async def main():
        ended, left = asyncio.Event(), []

        @tool
        async def wait(seconds: float) -> str:
            """Wait until the run has ended, and then some more."""
            await ended.wait()
            await asyncio.sleep(seconds)
            if fails and seconds:
                raise OSError("no line")
            return "waited"

        async def start(state):
            waits = {"messages": [calls(("wait", {"seconds": 0}), ("wait", {"seconds": 0.05}))]}
            left.append(asyncio.create_task(ToolNode([wait], handle_tool_errors=False).ainvoke(waits)))
            await asyncio.sleep(0.01)
            if pauses:
                interrupt("?")

        await chain(MessagesState, start, **backend).ainvoke(HI, thread())
        ended.set()
        return [message.content for message in (await left[0])["messages"]]

    with pytest.raises(OSError, match="no line") if fails else nullcontext():
        assert asyncio.run(main()) == ["waited", "waited"]
