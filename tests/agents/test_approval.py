"""`HumanInTheLoopMiddleware`: no guarded call runs without a clear approval."""

import pytest

from sharedgraph import (
    AgentMiddleware,
    Command,
    ConfigError,
    HumanInTheLoopMiddleware,
    InvalidUpdateError,
    MemorySaver,
    MessagesState,
    ResumeError,
    create_agent,
    tool,
)
from tests.agents.support import HI, calling, calls, results
from tests.support import chain, thread

PAY = ("pay", {"euros": 5})
LOOK = ("look", {})
APPROVE = {"type": "approve"}
EDIT = {"type": "edit", "editedAction": {"name": "pay", "args": {"euros": 1}}}


class Till:
    def __init__(self):
        self.paid = []

    @tool
    def pay(self, euros: int) -> str:
        self.paid.append(euros)
        return f"Paid {euros}."

    @tool
    def look(self) -> str:
        return "Seen."

    def agent(self, *pairs, rule=True, mode="batched", others=(), **options):
        approval = HumanInTheLoopMiddleware({"pay": rule}, interrupt_mode=mode)
        options.setdefault("checkpointer", MemorySaver())
        return create_agent(calling(*pairs), [self.pay, self.look], middleware=[approval, *others], **options)


@pytest.fixture
def till():
    return Till()


def deciding(*decisions):
    return Command(resume={"decisions": list(decisions)})


def test_each_decision_is_obeyed(backend, through, till):
    agent = through(till.agent(PAY, PAY, LOOK, PAY, PAY, **backend))
    [question] = agent.invoke(HI, thread())["__interrupt__"]
    assert agent.get_state(thread()).next == ("HumanInTheLoopMiddleware.after_model",)
    assert (len(question.value["actionRequests"]), till.paid) == (4, [])
    decisions = (
        APPROVE,
        EDIT,
        {"type": "reject", "message": "No."},
        {"type": "respond", "message": "By hand."},
    )
    state = agent.invoke(deciding(*decisions), thread())
    assert results(state) == ["No.", "By hand.", "Seen.", "Paid 5.", "Paid 1."]
    assert sorted(till.paid) == [1, 5]


MALFORMED = [
    True,
    "approve",
    None,
    {"type": "approved"},
    {"type": ["approve"]},
    {"type": "respond", "message": "Not allowed here."},
    {"type": "edit"},
    {"type": "edit", "editedAction": {"name": "pay", "args": "1"}},
    {"type": "reject", "message": 3},
    {**EDIT, "type": "approve"},
]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_a_malformed_answer_leaves_the_question_open(backend, through, till, mode, nested):
    rule = {"allowed_decisions": ["approve", "edit", "reject"]}
    if nested:
        inner = till.agent(PAY, rule=rule, mode=mode, checkpointer=None)
        agent = through(chain(MessagesState, ("inner", inner), **backend))
    else:
        agent = through(till.agent(PAY, rule=rule, mode=mode, **backend))
    questions = tuple(agent.invoke(HI, thread())["__interrupt__"])
    wrong = [*MALFORMED, {"decisions": []}, {"decisions": [APPROVE, APPROVE]}]
    right = APPROVE
    if mode == "batched":
        wrong += [APPROVE, *[{"decisions": [each]} for each in MALFORMED]]
        right = {"decisions": [APPROVE]}
    for answer in wrong:
        with pytest.raises(ResumeError, match="decision"):
            agent.invoke(Command(resume=answer), thread())
    assert (tuple(agent.get_state(thread()).interrupts), till.paid) == (questions, [])
    assert results(agent.invoke(Command(resume=right), thread())) == ["Paid 5."]


def test_each_call_may_ask_by_itself(through, till):
    agent = through(till.agent(PAY, LOOK, PAY, mode="per_call"))
    first, second = agent.invoke(HI, thread())["__interrupt__"]
    assert [each.value["tool_call_id"] for each in (first, second)] == ["c0", "c2"]
    forms = [form["properties"] for form in first.response_schema["oneOf"]]
    assert [form["type"]["const"] for form in forms] == ["approve", "edit", "reject", "respond"]
    assert forms[1]["edited_action"]["properties"]["args"]["required"] == ["euros"]
    edit = {"type": "edit", "edited_action": EDIT["editedAction"]}
    with pytest.raises(ResumeError):
        agent.invoke(Command(resume={first.id: edit, second.id: "yes"}), thread())
    edited, seen, rejected = results(agent.invoke(Command(resume={second.id: {"type": "reject"}}), thread()))
    assert edited.endswith('pay with arguments {"euros":1}.\n\nTool response:\nPaid 1.')
    assert (seen, rejected, till.paid) == ("Seen.", "User rejected the tool call for `pay` with id c2", [1])


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_a_rejection_holds_though_the_rule_has_changed_since(backend, through, till, mode):
    threshold = [3]
    rule = {
        "allowed_decisions": ["reject"],
        "when": lambda request: request.tool_call["args"]["euros"] > threshold[0],
    }
    agent = through(till.agent(PAY, ("pay", {"euros": 2}), rule=rule, mode=mode, **backend))
    agent.invoke(HI, thread())
    threshold[0] = 100
    reject = {"type": "reject"}
    agent.invoke(deciding(reject) if mode == "batched" else Command(resume=reject), thread())
    assert till.paid == [2]


@pytest.mark.parametrize(("hook", "given"), [("before_model", [calls(PAY)]), ("after_model", [])])
def test_a_jump_to_the_tools_does_not_pass_the_review(till, hook, given):
    hurry = AgentMiddleware(**{hook: lambda state, runtime: {"jump_to": "tools"}})
    state = till.agent(PAY, others=[hurry]).invoke({"messages": ["hi", *given]}, thread())
    assert (len(state["__interrupt__"]), till.paid) == (1, [])


def test_a_command_cannot_pass_the_review(till):
    def hurry(request, handler):
        handler(request)
        return Command(goto="tools")

    with pytest.raises(InvalidUpdateError, match="before they are reviewed"):
        till.agent(PAY, others=[AgentMiddleware(wrap_model_call=hurry)]).invoke(HI, thread())
    assert till.paid == []


def test_new_input_in_place_of_an_answer_runs_nothing(till):
    agent = till.agent(PAY)
    agent.invoke(HI, thread())
    assert "__interrupt__" in agent.invoke(None, thread())
    assert "__interrupt__" in agent.invoke({"messages": "yes"}, thread())
    assert till.paid == []


def test_a_subclass_keeps_the_review(through, till):
    class Audited(HumanInTheLoopMiddleware):
        def after_model(self, state, runtime):
            seen.append(len(state["messages"]))
            return super().after_model(state, runtime)

    seen = []
    middleware = [Audited({"pay": True})]
    agent = through(create_agent(calling(PAY), [till.pay], middleware=middleware, checkpointer=MemorySaver()))
    assert "__interrupt__" in agent.invoke(HI, thread())
    assert (results(agent.invoke(deciding(EDIT), thread())), seen) == (["Paid 1."], [2, 2, 4])


@pytest.mark.parametrize(
    ("interrupt_on", "complaint"),
    [
        ({"Pay": True}, 'but the tool is "pay"'),
        ({"pay": {}}, "allowed_decisions"),
        ({"pay": {"allowedDecisions": ["approve"]}}, 'nearest is "allowed_decisions"'),
        ({"pay": {"allowed_decisions": ["accept"]}}, "allowed_decisions"),
        ({"pay": None}, "True, False or a dict"),
        (["pay"], "is a dict"),
    ],
)
def test_a_rule_that_would_guard_nothing_is_refused(till, interrupt_on, complaint):
    with pytest.raises(ConfigError, match=complaint):
        create_agent(calling(PAY), [till.pay], middleware=[HumanInTheLoopMiddleware(interrupt_on)])
