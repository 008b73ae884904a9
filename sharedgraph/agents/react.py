"""`create_react_agent`: the older form of the agent loop, with the nodes that LangGraph.js gives it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from sharedgraph.agents.model_node import (
    copy_of_messages,
    structured_reply,
    whole_turn,
    with_prompt,
)
from sharedgraph.agents.state import AgentState, agent_builder, with_keys
from sharedgraph.agents.tool_node import (
    ToolNode,
    conversation_in,
    latest_turn,
    open_calls,
    set_value,
    value_in,
)
from sharedgraph.agents.wiring import has_direct_result
from sharedgraph.concurrency.host import call_user
from sharedgraph.control import END, START
from sharedgraph.engine import NodeContext
from sharedgraph.errors import ConfigError
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.messages import to_message, to_messages
from sharedgraph.models.base import ChatModel
from sharedgraph.models.providers import init_chat_model
from sharedgraph.models.structured import Shape
from sharedgraph.models.tool_schemas import tool_schema
from sharedgraph.program.callables import Action, Native
from sharedgraph.state.annotation import Annotation, Root
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.reducers import add_messages
from sharedgraph.state.schema import read_schema
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import BaseStore

_MODEL_INPUT = "llm_input_messages"
_MODEL_INPUT_KEY = Root({_MODEL_INPUT: Annotation(lambda _, messages: add_messages([], messages), list)})
_STRUCTURED = "generate_structured_response"


def create_react_agent(
    model: Any,
    tools: Sequence[Any] | ToolNode,
    *,
    prompt: Any = None,
    response_format: Any = None,
    pre_model_hook: Callable[..., Any] | None = None,
    post_model_hook: Callable[..., Any] | None = None,
    state_schema: Any = None,
    context_schema: Any = None,
    version: Literal["v1", "v2"] = "v1",
    checkpointer: BaseSaver | bool | None = None,
    store: BaseStore | None = None,
    interrupt_before: Sequence[str] | Literal["*"] | None = None,
    interrupt_after: Sequence[str] | Literal["*"] | None = None,
    thread_owner: Sequence[str] | None = None,
    unknown_keys: Literal["raise", "drop"] = "raise",
    busy_timeout: float | None = None,
    debug: bool = False,
    name: str | None = None,
) -> CompiledStateGraph[Any, dict[str, Any]]:
    """The loop of `create_agent`, with the nodes "agent" and "tools" and two hooks in place of middleware.

    `model` may be a function of `(state, runtime)` that returns a model with its tools bound. `prompt` is
    a system prompt, or a function or template that makes the model's whole input from the state.
    `response_format` is a schema, or a pair of a prompt and a schema, for one more model call at the end.
    """
    if version not in ("v1", "v2"):
        raise ConfigError(f'version is "v1" or "v2", not {version!r}.')
    remote: list[Any] = []
    if not isinstance(tools, ToolNode):
        remote = [each for each in tools if isinstance(each, Mapping)]
        tools = ToolNode([each for each in tools if not isinstance(each, Mapping)])
    if version == "v2":
        tools = tools.streaming_each_call()
    models = _ModelChoice(model, [*tools.tools_by_name.values(), *remote])

    state = state_schema or AgentState
    builder = agent_builder([state], context_schema, structured=response_format is not None)
    builder.add_node("tools", tools)
    entry = "agent"
    if pre_model_hook:
        entry = "pre_model_hook"
        builder.add_node(entry, pre_model_hook).add_edge(entry, "agent")
    agent = _AgentNode(models, prompt, name)
    if pre_model_hook and not read_schema(state).cls:
        # As in JS, only this node has the key, so it is not in the result.
        builder.add_node("agent", agent, input_schema=with_keys(state, _MODEL_INPUT_KEY))
    else:
        builder.add_node("agent", agent)
    builder.add_edge(START, entry)

    end = END
    if response_format is not None:
        end = _STRUCTURED
        builder.add_node(end, _StructuredNode(models, response_format))
    direct = {each.name for each in tools.tools_by_name.values() if each.return_direct}

    def after_reply(state: Any) -> str:
        messages = conversation_in(state)
        reply, results = latest_turn(messages)
        if reply and open_calls(reply, results):
            return "tools"
        return entry if results and to_message(messages[-1]).type == "tool" else end

    def after_tools(state: Any) -> str:
        return END if has_direct_result(conversation_in(state), direct) else entry

    if post_model_hook:
        builder.add_node("post_model_hook", post_model_hook).add_edge("agent", "post_model_hook")
        builder.add_conditional_edges("post_model_hook", after_reply, ["tools", entry, end])
    else:
        builder.add_conditional_edges("agent", after_reply, ["tools", end])
    if direct:
        builder.add_conditional_edges("tools", after_tools, [entry, END])
    else:
        builder.add_edge("tools", entry)
    return builder.compile(
        checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        thread_owner=thread_owner,
        unknown_keys=unknown_keys,
        busy_timeout=busy_timeout,
        debug=debug,
        name=name or "agent",
    )


class _ModelChoice:
    """The agent's one model, or the function that picks one for each call."""

    def __init__(self, model: Any, tools: Sequence[Any]) -> None:
        # Our models can be called too, as steps of a chain.
        is_function = callable(model) and not isinstance(model, ChatModel) and not hasattr(model, "invoke")
        self._choose = model if is_function else None
        if not is_function:
            self._model = init_chat_model(model)
            if tools:
                # Unlike `bind_tools`, this keeps a `tool_choice` that the model has been given.
                self._model = self._model.bind(tools=[tool_schema(each) for each in tools])

    async def get(self, context: NodeContext, state: Any) -> ChatModel:
        if self._choose is None:
            return self._model
        chosen = await call_user(context.host, "The model function", self._choose, state, context.runtime)
        return init_chat_model(chosen)


class _AgentNode(Native):
    def __init__(self, models: _ModelChoice, prompt: Any, name: str | None) -> None:
        self._models = models
        self._name = name
        self._prompt = prompt
        self._make_input = None
        if prompt is not None and not isinstance(prompt, str) and getattr(prompt, "type", None) != "system":
            self._make_input = Action(prompt, "The prompt")

    def definition(self) -> tuple[Any, ...]:
        return (self._prompt,)

    async def run_in(self, context: NodeContext, state: Any) -> Any:
        model = await self._models.get(context, state)
        if chosen := value_in(state, _MODEL_INPUT):
            set_value(state, "messages", copy_value(chosen))
        if self._make_input:
            messages = to_messages(await context.call(self._make_input, state))
        else:
            messages = with_prompt(self._prompt, conversation_in(state))
        replies = await whole_turn(context.host, model, messages, {})
        for reply in replies:
            reply.name = self._name
        return {"messages": replies}


class _StructuredNode(Native):
    def __init__(self, models: _ModelChoice, response_format: Any) -> None:
        self._models = models
        self._prompt = None
        self._schema = response_format
        if isinstance(response_format, tuple):
            self._prompt, self._schema = response_format
        Shape(self._schema)  # A schema that cannot be used is reported as the agent is built.

    async def run_in(self, context: NodeContext, state: Any) -> Any:
        model = (await self._models.get(context, state)).with_structured_output(self._schema)
        messages = with_prompt(self._prompt, copy_of_messages(state))
        return {"structured_response": await structured_reply(context.host, model, messages)}
