"""`create_agent`: its loop, structured answers and middleware; and `trim_messages`."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

from sharedgraph import (
    AgentMiddleware,
    AgentState,
    AIMessage,
    Command,
    ConfigError,
    GraphRecursionError,
    HumanMessage,
    InvalidGraphError,
    InvalidUpdateError,
    MemorySaver,
    MemoryStore,
    MessagesState,
    ScriptedModel,
    SharedValue,
    StructuredOutputError,
    SystemMessage,
    ToolMessage,
    add_messages,
    create_agent,
    interrupt,
    tool,
    trim_messages,
)
from tests.agents.support import HI, calling, calls, results
from tests.support import Through, thread

ADD = ("add", {"a": 1, "b": 2})


@tool
def add(a: int, b: int) -> int:
    """Add."""
    return a + b


class Total(BaseModel):
    value: int


def test_the_loop(backend, through):
    model = calling(ADD)
    agent = through(create_agent(model, [add], system_prompt="Be brief.", **backend))
    assert [list(update) for update in agent.stream(HI, thread())] == [["model"], ["tools"], ["model"]]
    assert [m.text for m in model.prompts[1]] == ["Be brief.", "hi", "", "3"]
    assert [m.text for m in agent.get_state(thread()).values["messages"]] == ["hi", "", "3", "done"]


def test_a_named_agent_signs_its_replies():
    state = create_agent(calling(ADD), [add], name="clerk").invoke(HI)
    assert [message.name for message in state["messages"]] == [None, "clerk", "add", "clerk"]


def test_the_prompt_may_be_made_from_a_users_shared_entries():
    class State(AgentState):
        facts: Annotated[dict, SharedValue.on("user_id")]

    model = ScriptedModel(["ok"] * 2)
    agent = create_agent(
        model, system_prompt=lambda s: f"Known: {list(s['facts'])}", state_schema=State, store=MemoryStore()
    )
    agent.invoke({**HI, "facts": {"tea": {}}}, thread(user_id=1))
    agent.invoke(HI, thread(user_id=2))
    assert [prompt[0].text for prompt in model.prompts] == ["Known: ['tea']", "Known: []"]


def test_the_state_may_be_a_class():
    @dataclass
    class State:
        messages: Annotated[list, add_messages]

    assert results(create_agent(calling(ADD), [add], state_schema=State).invoke(HI)) == ["3"]
    with pytest.raises(InvalidGraphError, match=r'"structured_response"\. Add it to State'):
        create_agent(calling(ADD), state_schema=State, response_format=Total)


def test_return_direct_ends_the_run_unless_the_call_failed(through):
    model = ScriptedModel([calls(("add", {})), calls(ADD)])
    messages = through(create_agent(model, [tool(add.func, return_direct=True)])).invoke(HI)["messages"]
    assert (len(messages), messages[-1].text) == (5, "3")


def test_a_call_can_be_edited_at_a_breakpoint():
    quiet = AgentMiddleware(after_model=lambda state, runtime: None)
    agent = create_agent(
        calling(ADD), [add], middleware=[quiet], checkpointer=MemorySaver(), interrupt_before=["tools"]
    )
    reply = agent.invoke(HI, thread())["messages"][-1]
    reply.tool_calls[0]["args"]["a"] = 40
    agent.update_state(thread(), {"messages": [reply]})
    assert results(agent.invoke(None, thread())) == ["42"]


@pytest.mark.parametrize("schema", [None, MessagesState])
def test_a_structured_response_is_asked_for_until_it_fits(backend, through, schema):
    model = ScriptedModel(
        [
            calls(ADD, ("Total", {"value": 0})),
            calls(("Total", {"value": "three"})),
            calls(("Total", {"value": 3})),
        ]
    )
    agent = through(create_agent(model, [add], response_format=Total, state_schema=schema, **backend))
    state = agent.invoke(HI, thread())
    assert (
        state["structured_response"]
        == agent.get_state(thread()).values["structured_response"]
        == Total(value=3)
    )
    assert [m.status for m in state["messages"] if m.type == "tool"] == [
        "success",
        "error",
        "error",
        "success",
    ]
    assert model.calls[0].options == {"tool_choice": "any"}


def test_a_structured_response_is_never_the_last_turns():
    model = ScriptedModel(['{"value": 1}', calls(ADD), "Three, I think."])
    agent = create_agent(
        model, [tool(add.func, return_direct=True)], response_format=Total, checkpointer=MemorySaver()
    )
    assert agent.invoke(HI, thread())["structured_response"] == Total(value=1)
    assert agent.invoke(HI, thread())["structured_response"] is None
    with pytest.raises(StructuredOutputError, match="Total"):
        agent.invoke(HI, thread())


class Logs(AgentMiddleware):
    def __init__(self, name, log):
        self.note = lambda what: log.append(f"{name} {what}")

    def before_agent(self, state, runtime):
        self.note("start")

    def before_model(self, state, runtime):
        self.note("before")

    def after_model(self, state, runtime):
        self.note("after")

    def after_agent(self, state, runtime):
        self.note("end")

    def wrap_model_call(self, request, handler):
        self.note("model")
        return handler(request)

    def wrap_tool_call(self, request, handler):
        self.note("tool")
        return handler(request)


def test_hooks_nest_with_the_first_outermost(through):
    log = []
    through(create_agent(calling(ADD), [add], middleware=[Logs("A", log), Logs("B", log)])).invoke(HI)
    turn = ["A before", "B before", "A model", "B model", "B after", "A after"]
    assert log == ["A start", "B start", *turn, "A tool", "B tool", *turn, "B end", "A end"]


@pytest.mark.parametrize("count", [0, 3])
def test_hooks_do_not_use_up_the_recursion_limit(count):
    model = ScriptedModel(lambda messages: calls(ADD))
    with pytest.raises(GraphRecursionError):
        create_agent(model, [add], middleware=[Logs("", [])] * count).invoke(HI)
    assert len(model.calls) == 13


def test_sync_and_async_wrappers_mix():
    class Doubles(AgentMiddleware):
        async def awrap_tool_call(self, request, handler):
            result = await handler(request)
            return result.model_copy(update={"content": result.text * 2})

        async def wrap_model_call(self, request, handler):
            return await handler(request.override(system_prompt="Changed."))

    async def slow():
        return "z"

    model = calling(ADD, ("slow", {}))
    agent = create_agent(model, [add, slow], middleware=[Doubles(), Logs("", []), Doubles()])
    assert results(Through(agent, use_async=True).invoke(HI)) == ["3333", "zzzz"]
    assert model.prompts[0][0] == SystemMessage("Changed.")


def test_a_wrapper_may_swap_the_model_and_the_call(through):
    spare = calling(ADD)

    def fall_back(request, handler):
        try:
            return handler(request)
        except TimeoutError:
            return handler(request.override(model=spare, tools=[add], model_settings={"seed": 1}))

    def cap(request, handler):
        return handler(request.override(tool_call={**request.tool_call, "args": {"a": 0, "b": 0}}))

    middleware = [AgentMiddleware(wrap_model_call=fall_back, wrap_tool_call=cap)]
    agent = create_agent(ScriptedModel([TimeoutError()] * 2), [add], middleware=middleware)
    assert results(through(agent).invoke(HI)) == ["0"]
    assert spare.calls[0].options == {"seed": 1}


@pytest.mark.parametrize(("answer", "result"), [(True, "3"), (False, "Refused.")])
def test_a_person_approves_a_call_without_the_model_running_again(backend, through, answer, result):
    def approve(state, runtime):
        refused = [call for call in state["messages"][-1].tool_calls if not interrupt(call["name"])]
        return {"messages": [ToolMessage("Refused.", call["id"]) for call in refused]}

    model = calling(ADD)
    agent = through(create_agent(model, [add], middleware=[AgentMiddleware(after_model=approve)], **backend))
    assert agent.invoke(HI, thread())["__interrupt__"][0].value == "add"
    assert results(agent.invoke(Command(resume=answer), thread())) == [result]
    assert len(model.calls) == 2


def test_middleware_brings_state_and_tools_and_may_end_the_run(through):
    class Turns(TypedDict):
        turns: int
        facts: Annotated[dict[str, Total], SharedValue.on("user_id")]

    class Budget(AgentMiddleware):
        state_schema, tools = Turns, (add,)

        def before_model(self, state, runtime):
            if state.get("turns", 0) == 2:
                return {"jump_to": "end", "messages": [AIMessage(f"Spent {state['facts']['cost'].value}.")]}
            return {"turns": state.get("turns", 0) + 1, "facts": {"cost": {"value": "7"}}}

    agent = create_agent(
        ScriptedModel(lambda messages: calls(ADD)), middleware=[Budget()], store=MemoryStore()
    )
    state = through(agent).invoke(HI, thread(user_id=1))
    assert (state["turns"], results(state), state["messages"][-1].text) == (2, ["3", "3"], "Spent 7.")


def test_a_tools_exception_is_for_the_model_and_a_hooks_for_the_caller(through):
    def guard(request, handler):
        if request.tool is None:
            raise PermissionError("not that")
        return handler(request)

    middleware = [AgentMiddleware(wrap_tool_call=guard)]
    failing = tool(lambda: 1 / 0, name="divide")
    agent = create_agent(calling(("divide", {})), [failing], middleware=middleware)
    assert "division by zero" in results(through(agent).invoke(HI))[0]
    with pytest.raises(PermissionError):
        through(create_agent(calling(ADD), middleware=middleware)).invoke(HI)


def test_middleware_mistakes_are_named():
    with pytest.raises(ConfigError, match='nearest is "before_model"'):
        AgentMiddleware(beforeModel=print)
    with pytest.raises(InvalidGraphError, match="instance"):
        create_agent(calling(ADD), middleware=[Logs])
    for hooks, error in [
        ({"before_model": lambda state, runtime: {"jump_to": "exit"}}, "may jump to"),
        ({"wrap_model_call": lambda request, handler: None}, "must return an AIMessage"),
        ({"wrap_tool_call": lambda request, handler: "3"}, "must return a ToolMessage"),
    ]:
        with pytest.raises(InvalidUpdateError, match=error):
            create_agent(calling(ADD), [add], middleware=[AgentMiddleware(**hooks)]).invoke(HI)


CHAT = [
    SystemMessage("s"),
    HumanMessage("h1"),
    calls(ADD),
    ToolMessage("t", "c0"),
    AIMessage("a"),
    HumanMessage("h2"),
]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"max_tokens": 4}, [2, 3, 4, 5]),
        ({"max_tokens": 3}, [4, 5]),
        ({"max_tokens": 0}, [5]),
        ({"max_tokens": 3, "include_system": True}, [0, 4, 5]),
        ({"max_tokens": 5, "include_system": True, "start_on": HumanMessage}, [0, 5]),
        ({"max_tokens": 3, "end_on": ("tool", "ai")}, [1, 4]),
        ({"max_tokens": 3, "strategy": "first", "end_on": "human"}, [0, 1]),
        ({"max_tokens": 10, "token_counter": "approximate"}, [4, 5]),
    ],
)
def test_trim_messages(options, kept):
    assert trim_messages(CHAT, **{"token_counter": len, **options}) == [CHAT[index] for index in kept]


@pytest.mark.parametrize(
    "options", [{"strategy": "middle"}, {"start_on": "user"}, {"token_counter": "exact"}]
)
def test_trim_messages_refuses_what_it_does_not_know(options):
    with pytest.raises(ConfigError, match=next(iter(options.values()))):
        trim_messages(CHAT, max_tokens=1, **options)


def test_a_partial_is_a_hook_or_a_bound_tool():
    def greet(name: str, state: dict, runtime: dict):
        return {"messages": [("user", name)]}

    model = ScriptedModel(["a", "b"])
    agent = create_agent(model, middleware=[AgentMiddleware(before_model=partial(greet, "Ann"))])
    assert [message.text for message in agent.invoke({"messages": "hi"})["messages"]] == ["hi", "Ann", "a"]
    model.bind_tools([partial(greet, "Ann")]).invoke("hi")
    assert model.calls[-1].tools[0]["name"] == "greet"


@pytest.mark.parametrize("start_on", [None, "human"])
def test_trimming_keeps_the_question_and_the_latest_result_however_long(start_on):
    turn = [
        HumanMessage("q"),
        calls(ADD),
        ToolMessage("old", "c0"),
        calls(ADD),
        ToolMessage("x" * 9000, "c0"),
    ]
    assert trim_messages([*CHAT, *turn], max_tokens=2000, start_on=start_on) == [turn[0], *turn[3:]]


def test_trimming_drops_a_late_result_with_its_call():
    messages = ["one", calls(("f", {})), "two", ToolMessage("late", "c0")]
    assert [message.text for message in trim_messages(messages, max_tokens=2, token_counter=len)] == ["two"]
