"""A tool call that has finished while its sibling waits: it runs once, and its writes keep their user."""

from typing import Annotated

import pytest

from sharedgraph import (
    AgentState,
    AIMessage,
    Command,
    SharedValue,
    ToolMessage,
    ToolNode,
    ToolRuntime,
    create_agent,
    interrupt,
)
from tests.agents.support import calling, results
from tests.support import chain, thread

HI = {"messages": "hi"}


class Desk(AgentState):
    facts: Annotated[dict, SharedValue.on("user_id")]


def ask():
    return interrupt("sure?")


def remember(runtime: ToolRuntime):
    facts = {**runtime.state["facts"], "new": ["tea"]}
    return Command(update={"facts": facts, "messages": [ToolMessage("ok", runtime.tool_call_id)]})


def facts_of(user):
    return "scoped", "user_id", "facts", user


def stored(backend, user):
    return {item.key: item.value for item in backend["store"].search(facts_of(user))}


def test_entries_that_a_tool_hands_back_undo_no_edit_made_during_the_pause(backend, through):
    store, ann = backend["store"], thread(user_id="ann")
    store.put(facts_of("ann"), "edited", {"n": 1})
    store.put(facts_of("ann"), "deleted", {"n": 1})
    model = calling(("remember", {}), ("ask", {}))
    agent = through(create_agent(model, [remember, ask], state_schema=Desk, **backend))
    agent.invoke(HI, ann)
    store.put(facts_of("ann"), "edited", {"n": 2})
    store.delete(facts_of("ann"), "deleted")
    agent.invoke(Command(resume="yes"), ann)
    assert stored(backend, "ann") == {"edited": {"n": 2}, "new": ["tea"]}


def test_a_tools_write_keeps_its_scope_whoever_resumes(backend, through):
    backend["store"].put(facts_of("ann"), "secret", {})
    reply = calling(("remember", {}), ("ask", {})).invoke("hi")
    graph = through(chain(Desk, ("tools", ToolNode([remember, ask])), thread_owner=(), **backend))
    graph.invoke({"messages": [reply]}, thread(user_id="ann"))
    chunks = repr(graph.stream(Command(resume="yes"), thread(user_id="bob")))
    assert "secret" not in chunks
    assert "tea" not in chunks
    assert (stored(backend, "ann"), stored(backend, "bob")) == ({"secret": {}, "new": ["tea"]}, {})


@pytest.fixture
def paying(backend, through):
    """An agent that has paid 5 and waits for an answer, the reply that made the calls, and the payments."""
    paid = []

    def pay(amount: int):
        paid.append(amount)
        return f"paid {amount}"

    agent = through(create_agent(calling(("pay", {"amount": 5}), ("ask", {})), [pay, ask], **backend))
    return agent, agent.invoke(HI, thread())["messages"][-1], paid


def edited(reply, tool_calls):
    return {"messages": [AIMessage(id=reply.id, tool_calls=tool_calls)]}


def resume_after(agent, update, how):
    if how == "command":
        return agent.invoke(Command(resume="yes", update=update), thread())
    agent.update_state(thread(), update, as_node="model")
    return agent.invoke(Command(resume="yes"), thread())


@pytest.mark.parametrize("how", ["command", "update_state"])
class TestAfterAnEdit:
    def test_the_same_call_does_not_run_again(self, paying, how):
        agent, reply, paid = paying
        assert results(resume_after(agent, {"messages": [reply]}, how)) == ["paid 5", "yes"]
        assert paid == [5]

    def test_results_follow_their_calls_to_another_place(self, paying, how):
        agent, reply, paid = paying
        assert results(resume_after(agent, edited(reply, reply.tool_calls[::-1]), how)) == ["yes", "paid 5"]
        assert paid == [5]

    def test_a_call_that_was_taken_out_leaves_its_result_to_no_other(self, paying, how):
        agent, reply, _ = paying
        assert results(resume_after(agent, edited(reply, reply.tool_calls[1:]), how)) == ["yes"]

    def test_a_call_with_new_arguments_runs(self, paying, how):
        agent, reply, paid = paying
        update = edited(reply, [{**reply.tool_calls[0], "args": {"amount": 6}}])
        assert results(resume_after(agent, update, how)) == ["paid 6"]
        assert paid == [5, 6]


def test_a_replay_runs_the_calls_again(paying):
    agent, _, paid = paying
    before = agent.get_state(thread()).config
    agent.invoke(Command(resume="yes"), thread())
    agent.invoke(None, agent.update_state(before, {"messages": []}))
    assert paid == [5, 5]
