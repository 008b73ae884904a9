"""A tool call that has finished while its sibling waits: it runs once, and its writes keep their user."""

from collections import Counter
from typing import Annotated
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sharedgraph import (
    AgentMiddleware,
    AgentState,
    AIMessage,
    Command,
    MemorySaver,
    SharedValue,
    ToolMessage,
    ToolNode,
    ToolRuntime,
    create_agent,
    interrupt,
    tool,
)
from tests.agents.support import HI, calling, calls, results
from tests.support import chain, thread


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


@pytest.mark.parametrize("how", ["command", "update_state"])
def test_arguments_that_went_through_a_clients_json_are_the_same(how, backend):
    paid = []

    def pay(to: str, amount: float):
        paid.append(amount)

    agent = create_agent(calling(("pay", {"to": "bob", "amount": 5.0}), ("ask", {})), [pay, ask], **backend)
    reply = agent.invoke(HI, thread())["messages"][-1]
    first, second = reply.tool_calls
    resume_after(agent, edited(reply, [{**first, "args": {"amount": 5, "to": "bob"}}, second]), how)
    assert paid == [5]


def test_a_result_outlasts_the_hooks_that_an_edit_makes_due(backend, through):
    paid = []
    tools = [tool(lambda: paid.append(5), name="pay"), ask]
    hooks = [AgentMiddleware(after_model=lambda state, runtime: None)]
    agent = through(create_agent(calling(("pay", {}), ("ask", {})), tools, middleware=hooks, **backend))
    reply = agent.invoke(HI, thread())["messages"][-1]
    agent.update_state(thread(), {"messages": [reply]}, as_node="model")
    agent.invoke(None, thread())
    assert results(agent.invoke(Command(resume="yes"), thread()))[1] == "yes"
    assert paid == [5]


def test_a_new_reply_that_repeats_a_call_id_gets_a_new_result(paying):
    agent, reply, paid = paying
    agent.update_state(thread(), {"messages": [AIMessage(tool_calls=reply.tool_calls)]}, as_node="model")
    agent.invoke(None, thread())
    assert paid == [5, 5]


def transfer(amount: int):
    return f"sent {amount}" if interrupt(f"send {amount}?") and (amount < 100 or interrupt("PIN?")) else "no"


def wipe():
    return "wiped" if interrupt("wipe?") else "kept"


def questions(state):
    return [each.value for each in state.get("__interrupt__", ())]


@pytest.mark.parametrize(
    ("answered", "change", "outcome"),
    [
        (0, {"args": {"amount": 5}}, (["sent 5"], [])),
        (1, {"args": {"amount": 900}}, ([], ["send 900?"])),
        (0, {"name": "wipe", "args": {}}, ([], ["wipe?"])),
        (1, {"name": "wipe", "args": {}}, ([], ["wipe?"])),
    ],
)
def test_an_edited_call_gets_no_answer_but_the_one_sent_with_the_edit(answered, change, outcome, backend):
    agent = create_agent(calling(("transfer", {"amount": 500})), [transfer, wipe], **backend)
    reply = agent.invoke(HI, thread())["messages"][-1]
    for _ in range(answered):
        agent.invoke(Command(resume=True), thread())
    state = agent.invoke(
        Command(resume=True, update=edited(reply, [{**reply.tool_calls[0], **change}])), thread()
    )
    assert (results(state), questions(state)) == outcome


@pytest.mark.parametrize("keeps_state", [None, True])
@pytest.mark.parametrize("how", ["command", "update_state"])
def test_the_graph_inside_an_edited_call_starts_again(keeps_state, how, backend, through):
    def send(state):
        return {"messages": transfer(int(state["messages"][-1].text))}

    inner = chain(AgentState, send, checkpointer=keeps_state)

    def delegate(amount: int):
        return inner.invoke({"messages": str(amount)})["messages"][-1].text

    agent = through(create_agent(calling(("delegate", {"amount": 50})), [delegate], **backend))
    reply = agent.invoke(HI, thread())["messages"][-1]
    update = edited(reply, [{**reply.tool_calls[0], "args": {"amount": 5}}])
    assert questions(resume_after(agent, update, how)) == ["send 5?"]
    assert results(agent.invoke(Command(resume=True), thread())) == ["sent 5"]


def test_a_node_that_makes_its_calls_anew_each_time_is_answered(backend, through):
    tools = ToolNode([tool(lambda key: transfer(500), name="transfer")])

    def act(state):
        call = {"name": "transfer", "args": {"key": uuid4().hex}, "id": uuid4().hex, "type": "tool_call"}
        return {"messages": tools.invoke([call])}

    graph = through(chain(AgentState, act, **backend))
    graph.invoke(HI, thread())
    assert questions(graph.invoke(Command(resume=True), thread())) == ["PIN?"]
    assert results(graph.invoke(Command(resume=True), thread())) == ["sent 500"]


def test_a_nodes_earlier_calls_do_not_run_again_when_its_later_ones_pause(backend, through):
    paid = []
    tools = ToolNode([tool(lambda: paid.append(5), name="pay"), ask])

    def act(state):
        return {"messages": [*tools.invoke([calls(("pay", {}))]), *tools.invoke([calls(("ask", {}))])]}

    graph = through(chain(AgentState, act, **backend))
    graph.invoke(HI, thread())
    assert results(graph.invoke(Command(resume="yes"), thread()))[1] == "yes"
    assert paid == [5]


def test_a_write_for_the_parent_graph_keeps_its_scope_whoever_resumes(backend, through):
    def hand_over():
        return Command(graph=Command.PARENT, update={"facts": {"new": ["tea"]}})

    agent = create_agent(calling(("hand_over", {}), ("ask", {})), [hand_over, ask])
    graph = through(chain(Desk, ("agent", agent), thread_owner=(), **backend))
    graph.invoke(HI, thread(user_id="ann"))
    graph.invoke(Command(resume="yes"), thread(user_id="bob"))
    assert (stored(backend, "ann"), stored(backend, "bob")) == ({"new": ["tea"]}, {})


def test_an_answer_by_id_goes_to_no_other_call_after_an_edit_in_a_subgraph(backend):
    agent = create_agent(calling(("transfer", {"amount": 5}), ("wipe", {})), [transfer, wipe])
    graph = chain(AgentState, ("agent", agent), **backend)
    sending, _ = graph.invoke(HI, thread())["__interrupt__"]
    inside = graph.get_state(thread(), subgraphs=True).tasks[0].state
    reply = inside.values["messages"][-1]
    graph.update_state(inside.config, edited(reply, reply.tool_calls[1:]), as_node="model")
    assert questions(graph.invoke(Command(resume={sending.id: True}), thread())) == ["wipe?"]


def test_a_call_that_is_edited_back_does_not_get_its_old_answers(backend):
    agent = create_agent(calling(("transfer", {"amount": 500})), [transfer], **backend)
    reply = agent.invoke(HI, thread())["messages"][-1]
    agent.invoke(Command(resume=True), thread())
    other = edited(reply, [{**reply.tool_calls[0], "args": {"amount": 900}}])
    agent.invoke(Command(resume=True, update=other), thread())
    assert results(agent.invoke(Command(resume=False, update={"messages": [reply]}), thread())) == ["no"]


IDS = st.sampled_from("abc")
AMOUNTS = st.dictionaries(IDS, st.integers(1, 2), min_size=1)


@given(AMOUNTS, st.lists(st.tuples(st.dictionaries(IDS, st.booleans()), st.none() | AMOUNTS), max_size=5))
def test_whatever_is_edited_a_call_runs_on_its_own_approval_and_once(first, rounds):
    """Each round answers some of the calls, and may move, drop, add or change calls as it does."""
    paid, approvals = [], Counter()

    def pay(amount: int, runtime: ToolRuntime):
        if interrupt(runtime.tool_call_id):
            paid.append((runtime.tool_call_id, amount))
        return f"{runtime.tool_call_id} {amount}"

    def reply(amounts):
        return AIMessage(
            id="reply",
            tool_calls=[{"name": "pay", "args": {"amount": n}, "id": id} for id, n in amounts.items()],
        )

    graph, amounts = chain(AgentState, ("tools", ToolNode([pay])), checkpointer=MemorySaver()), first
    state = graph.invoke({"messages": [reply(first)]}, thread())
    for answers, edit in [*rounds, (dict.fromkeys("abc", False), None)]:
        asked = [each for each in state.get("__interrupt__", ()) if each.value in answers]
        if not asked:
            continue
        amounts = edit or amounts
        approvals.update((q.value, amounts.get(q.value)) for q in asked if answers[q.value])
        resume = {each.id: answers[each.value] for each in asked}
        state = graph.invoke(Command(resume=resume, update=edit and {"messages": [reply(edit)]}), thread())
    assert Counter(paid) <= approvals
    assert len(paid) == len(set(paid))
    assert results(state) == [f"{id} {amount}" for id, amount in amounts.items()]


def test_an_export_has_a_finished_calls_result_and_each_question_once(backend):
    model = calling(("remember", {}), ("ask", {}))
    agent = create_agent(model, [remember, ask], state_schema=Desk, **backend)
    agent.invoke(HI, thread(user_id="ann"))
    [exported] = agent.export_scope(user_id="ann")["threads"]
    assert [name for each in exported["updates"] for name, _ in each["writes"]][-1] == "result"
    assert [question for each in exported["updates"] for question in each["interrupts"]] == ["sure?"]


def test_a_replay_runs_the_calls_again(paying):
    agent, _, paid = paying
    before = agent.get_state(thread()).config
    agent.invoke(Command(resume="yes"), thread())
    agent.invoke(None, agent.update_state(before, {"messages": []}))
    assert paid == [5, 5]
