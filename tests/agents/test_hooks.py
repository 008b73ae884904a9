"""Middleware's decorators, private keys and responses; structured answers; and `create_react_agent`."""

import operator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from pydantic import BaseModel
from typing_extensions import NotRequired

from sharedgraph import (
    END,
    AgentState,
    AIMessage,
    Command,
    ExtendedModelResponse,
    InvalidUpdateError,
    MemorySaver,
    MemoryStore,
    ModelResponse,
    OmitFromInput,
    OmitFromOutput,
    PrivateStateAttr,
    ProviderStrategy,
    ScriptedModel,
    SharedValue,
    StructuredOutputError,
    ToolMessage,
    ToolNode,
    ToolRuntime,
    ToolStrategy,
    add_messages,
    after_agent,
    before_model,
    create_agent,
    create_react_agent,
    dynamic_prompt,
    tool,
    wrap_model_call,
    wrap_tool_call,
)
from tests.agents.support import HI, calling, calls, results
from tests.agents.test_agent import ADD, Total, add
from tests.support import Through, thread


class Refusal(BaseModel):
    why: str


class Logged(AgentState):
    log: Annotated[list, operator.add]


def texts(messages):
    return [message.text for message in messages]


@pytest.mark.parametrize(("target", "log"), [("end", ["closed"]), (END, [])])
def test_a_decorated_function_is_a_node_with_declared_jumps(through, target, log):
    @before_model(can_jump_to=["end", END], name="Gate")
    def gate(state, runtime):
        return {"jump_to": runtime.context}

    @after_agent(state_schema=Logged)
    def close(state, runtime):
        return {"log": ["closed"]}

    agent = through(create_agent(calling(ADD), middleware=[gate, close]))
    assert agent.invoke(HI, context=target)["log"] == log
    assert [list(each) for each in agent.stream(HI, context="end")] == [
        ["Gate.before_model"],
        ["close.after_agent"],
    ]
    with pytest.raises(InvalidUpdateError, match="may jump to"):
        agent.invoke(HI, context="tools")


def test_a_prompt_is_made_for_each_call():
    @dynamic_prompt
    async def prompt(request):
        return f"{request.system_message.text} {len(request.messages)}"

    model = calling(ADD)
    Through(create_agent(model, [add], system_prompt="Count:", middleware=[prompt]), True).invoke(HI)
    assert [each[0].text for each in model.prompts] == ["Count: 1", "Count: 3"]


def test_private_keys_are_saved_but_neither_given_nor_returned(backend, through):
    class State(AgentState):
        _seen: int
        secret: NotRequired[Annotated[str, PrivateStateAttr]]
        given: Annotated[str, OmitFromOutput]
        made: Annotated[str, OmitFromInput]
        facts: Annotated[dict, SharedValue.on("user_id")]

    @before_model(state_schema=State)
    def count(state, runtime):
        made = state.get("made", "") + state.get("secret", "") + state["given"]
        return {"_seen": state.get("_seen", 0) + 1, "secret": "s", "made": made, "facts": {"a": {}}}

    agent = through(create_agent(calling(ADD), [add], middleware=[count], **backend))
    given = {**HI, "_seen": 50, "secret": "x", "given": "g", "made": "x"}
    state = agent.invoke(given, thread(user_id=1))
    assert (state["made"], {"_seen", "secret", "given"} & state.keys()) == ("gsg", set())
    assert agent.get_state(thread(user_id=1)).values["_seen"] == 2


def test_a_state_class_may_have_private_keys():
    class State(BaseModel):
        messages: Annotated[list, add_messages]
        secret: Annotated[str, PrivateStateAttr] = "kept"

    agent = create_agent(ScriptedModel(["a"]), state_schema=State, checkpointer=MemorySaver())
    assert list(agent.invoke({**HI, "secret": "x"}, thread())) == ["messages"]
    assert agent.get_state(thread()).values["secret"] == "kept"


def test_new_input_clears_the_answer_in_a_state_class():
    @dataclass(slots=True)
    class State:
        messages: Annotated[list, add_messages]
        structured_response: Total | None = None

    model = ScriptedModel([calls(("Total", {"value": 3})), calls(ADD)])
    tools = [tool(add.func, return_direct=True)]
    agent = create_agent(model, tools, state_schema=State, response_format=Total, checkpointer=MemorySaver())
    assert [agent.invoke(HI, thread())["structured_response"] for _ in "12"] == [Total(value=3), None]


def test_the_streams_name_the_agent():
    chunks = create_agent(ScriptedModel(["a"]), name="clerk").stream(HI, stream_mode="messages")
    assert [metadata["lc_agent_name"] for _, metadata in chunks] == ["clerk"]


def test_a_wrapper_adds_commands_and_only_those_of_the_last_try_count(through):
    @wrap_model_call
    def twice(request, handler):
        handler(request)
        reply = handler(request)
        return ExtendedModelResponse(reply, Command(update={"log": [f"outer saw {reply.text}"]}))

    @wrap_model_call(state_schema=Logged)
    def note(request, handler):
        return Command(update={"log": [f"inner saw {handler(request).text}"]})

    state = through(create_agent(ScriptedModel(["a", "b"]), middleware=[twice, note])).invoke(HI)
    assert (texts(state["messages"]), state["log"]) == (["hi", "b"], ["inner saw b", "outer saw b"])


def test_a_wrapper_may_give_the_whole_response():
    cached = wrap_model_call(lambda request, handler: ModelResponse([AIMessage("Three.")], Total(value=3)))
    passes = wrap_model_call(lambda request, handler: handler(request))
    agent = create_agent(ScriptedModel([]), response_format=Total, middleware=[passes, cached])
    assert agent.invoke(HI)["structured_response"] == Total(value=3)


def test_a_wrapper_may_choose_the_format():
    choose = wrap_model_call(lambda request, handler: handler(request.override(response_format=Total)))
    passes = wrap_model_call(lambda request, handler: handler(request))
    agent = create_agent(calling(("Total", {"value": 3})), middleware=[passes, choose])
    assert agent.invoke(HI)["structured_response"] == Total(value=3)


def test_a_tool_returns_several_commands_and_each_call_has_its_update(backend, through):
    def file(runtime: ToolRuntime):
        result = ToolMessage("Filed.", runtime.tool_call_id)
        return [Command(update={"log": ["a"], "messages": [result]}), Command(update={"log": ["b"]})]

    agent = through(
        create_agent(calling(ADD, ("file", {}), ADD), [add, file], state_schema=Logged, **backend)
    )
    updates = [each["tools"] for each in agent.stream(HI, thread()) if "tools" in each]
    assert [type(each) for each in updates] == [dict, list, dict]
    assert agent.get_state(thread()).values["log"] == ["a", "b"]


def test_a_tool_node_takes_a_wrapper(through):
    def double(request, handler):
        return ToolMessage(handler(request).text * 2, request.tool_call["id"])

    assert texts(through(ToolNode([add], wrap_tool_call=double)).invoke([calls(ADD)])) == ["33"]


def test_a_direct_tool_ends_the_run_only_on_its_own_result():
    tools = [add, tool(lambda: "30 euros", name="quote", return_direct=True)]
    for pairs, last in [((("quote", {}), ADD), "done"), ((ADD, ("quote", {})), "30 euros")]:
        assert create_agent(calling(*pairs), tools).invoke(HI)["messages"][-1].text == last


@pytest.mark.parametrize("schema", [Total | Refusal, [Total, Refusal]])
def test_a_union_offers_a_tool_for_each_schema(through, schema):
    model = ScriptedModel([calls(("Total", {})), calls(("Refusal", {"why": "no"}))])
    strategy = ToolStrategy(schema, handle_errors="Again.", tool_message_content="Done.")
    state = through(create_agent(model, response_format=strategy)).invoke(HI)
    assert state["structured_response"] == Refusal(why="no")
    assert texts(state["messages"]) == ["hi", "", "Again.", "", '{"why":"no"}', "Done."]
    assert [each["name"] for each in model.calls[0].tools] == ["Total", "Refusal"]


def test_a_misfit_may_be_raised():
    agent = create_agent(calling(("Total", {})), response_format=ToolStrategy(Total, handle_errors=False))
    with pytest.raises(StructuredOutputError, match="value"):
        agent.invoke(HI)


def test_the_provider_may_hold_the_text_to_the_schema(through):
    model = ScriptedModel([calls(ADD), '{"value": 3}'])
    state = through(create_agent(model, [add], response_format=ProviderStrategy(Total))).invoke(HI)
    assert (state["structured_response"], len(state["messages"])) == (Total(value=3), 4)
    call = model.calls[0]
    assert (call.text_schema["name"], len(call.tools), call.options) == ("Total", 1, {})


def test_a_react_agent_has_hooks_and_a_last_call_for_the_answer(backend, through):
    model = ScriptedModel([calls(ADD), "Three.", calls(("Total", {"value": 3}))])
    agent = create_react_agent(
        model,
        [add],
        prompt="Be brief.",
        pre_model_hook=lambda state: {"llm_input_messages": [f"{len(state['messages'])} so far"]},
        post_model_hook=lambda state: None,
        response_format=("Extract.", Total),
        **backend,
    )
    turn = ["pre_model_hook", "agent", "post_model_hook"]
    nodes = [name for each in through(agent).stream(HI, thread()) for name in each]
    assert nodes == [*turn, "tools", *turn, "generate_structured_response"]
    assert texts(model.prompts[1]) == ["Be brief.", "3 so far"]
    assert texts(model.prompts[2]) == ["Extract.", "hi", "", "3", "Three."]
    state = agent.invoke(None, thread())
    assert (state["structured_response"], "llm_input_messages" in state) == (Total(value=3), False)


def test_a_react_agent_picks_its_model_and_its_input_at_run_time(through):
    @dataclass(slots=True)
    class State:
        messages: Annotated[list, add_messages] = field(default_factory=list)

    models = {"small": ScriptedModel(["s"]), "large": calling(ADD)}
    agent = create_react_agent(
        lambda state, runtime: models[runtime.context].bind_tools([add]),
        ToolNode([add]),
        prompt=lambda state, config: [("system", config["configurable"]["tone"]), *state.messages],
        state_schema=State,
        store=MemoryStore(),
    )
    assert results(through(agent).invoke(HI, thread(tone="Dry."), context="large")) == ["3"]
    assert (texts(models["large"].prompts[0]), models["small"].calls) == (["Dry.", "hi"], [])


def test_a_react_agent_keeps_the_tool_choice_of_its_model():
    model = ScriptedModel(["a"])
    create_react_agent(model.bind_tools([add], tool_choice="add"), [add]).invoke(HI)
    assert model.calls[0].options == {"tool_choice": "add"}


@pytest.mark.parametrize("reads_runtime", [False, True])
def test_a_wrapper_may_use_its_request_and_handler_on_a_thread_of_its_own(reads_runtime):
    store = MemoryStore()

    @tool
    def look(runtime: ToolRuntime) -> str:
        """Says what it was given."""
        return f"{runtime.store is store} {runtime.context} {len(runtime.state['messages'])}"

    def wrapper(request, handler):
        def work():
            if reads_runtime:
                assert request.state is request.runtime.state
            return handler(request)

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()

    agent = create_agent(calling(("look", {})), [look], middleware=[wrap_tool_call(wrapper)], store=store)
    assert results(agent.invoke(HI, context="ann")) == ["True ann 2"]
