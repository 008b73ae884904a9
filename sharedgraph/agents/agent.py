"""`create_agent`: the loop between a model and its tools, as an ordinary graph."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from itertools import pairwise
from typing import Annotated, Any

from typing_extensions import NotRequired, TypedDict

from sharedgraph.agents.injection import ToolRuntime
from sharedgraph.agents.middleware import AgentMiddleware, MiddlewareHook, ModelRequest, hooks_named, wrapped
from sharedgraph.agents.tool_node import ErrorPolicy, ToolNode, latest_turn, messages_in, open_calls
from sharedgraph.agents.tools import Tool, ToolArgumentsError, tool
from sharedgraph.concurrency.host import Host, call_user
from sharedgraph.control import END, START, Command
from sharedgraph.engine import NodeContext
from sharedgraph.errors import InvalidGraphError, InvalidUpdateError
from sharedgraph.graph.builder import StateGraph
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.messages import AIMessage, AnyMessage, SystemMessage, ToolMessage, to_messages
from sharedgraph.models.base import ChatModel
from sharedgraph.models.chunks import is_paused
from sharedgraph.models.errors import ModelError, StructuredOutputError
from sharedgraph.models.pairing import calls_of
from sharedgraph.models.providers import init_chat_model
from sharedgraph.models.schemas import json_text
from sharedgraph.models.structured import Shape
from sharedgraph.program.callables import Native
from sharedgraph.state.annotation import Annotation, Root
from sharedgraph.state.reducers import add_messages
from sharedgraph.state.schema import combine, read_schema
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import BaseStore

Prompt = str | SystemMessage | Callable[[Any], Any] | None

_STEPS = 25  # The default recursion limit, which allows an agent without middleware 13 model calls.
_MOST_PAUSES = 25  # Each is a paid call, and the recursion limit does not count them.
# From a hook to its router, which runs next in the same context. A state key would be saved and shown.
_JUMP: ContextVar[str | None] = ContextVar("sharedgraph_jump", default=None)


class AgentState(TypedDict):
    """An agent's state. Subclass it to add keys, and pass that as `state_schema`."""

    messages: Annotated[list[AnyMessage], add_messages]
    structured_response: NotRequired[Any]


def create_agent(
    model: Any,
    tools: Sequence[Any] | None = None,
    *,
    system_prompt: Prompt = None,
    state_schema: Any = None,
    context_schema: Any = None,
    response_format: Any = None,
    middleware: Sequence[AgentMiddleware] = (),
    handle_tool_errors: ErrorPolicy = True,
    checkpointer: BaseSaver | bool | None = None,
    store: BaseStore | None = None,
    name: str | None = None,
    **options: Any,
) -> CompiledStateGraph[Any, dict[str, Any]]:
    """A graph that calls `model`, runs the tools it asks for, and repeats until it asks for none.

    `model` is whatever `init_chat_model` takes. `system_prompt` may be a function of the state. With a
    `response_format`, the result has an instance of it as `"structured_response"`. The nodes are "model"
    and "tools", and other keywords go to `StateGraph.compile`.
    """
    for each in middleware:
        if not isinstance(each, AgentMiddleware):
            raise InvalidGraphError(
                f"Middleware must be an instance of sharedgraph.AgentMiddleware, not {each!r}."
            )
    offered = [*(tools or ()), *[tool for each in middleware for tool in each.tools]]
    shape = None if response_format is None else Shape(response_format)
    if shape:
        offered.append(_answer_tool(shape))
        middleware = [AgentMiddleware(before_agent=clear_response), *middleware]
    # A dict describes a tool that the provider runs itself.
    remote = [each for each in offered if isinstance(each, Mapping)]
    local = [each for each in offered if not isinstance(each, Mapping)]
    tool_node = ToolNode(local, handle_tool_errors=handle_tool_errors, middleware=middleware)
    known = tool_node.tools_by_name
    model_node = _ModelNode(
        init_chat_model(model), [*known.values(), *remote], system_prompt, shape, middleware, name
    )

    schemas = [state_schema or AgentState, *[each.state_schema for each in middleware if each.state_schema]]
    builder = StateGraph(_merged(schemas, shape is not None), context_schema)
    builder.add_node("model", model_node).add_node("tools", tool_node)
    extra_steps = _wire(builder, middleware, {name for name, each in known.items() if each.return_direct})
    graph = builder.compile(checkpointer, store=store, name=name or "agent", **options)
    return graph.with_config(recursion_limit=_STEPS + extra_steps) if extra_steps else graph


def _wire(builder: StateGraph[Any, Any], middleware: Sequence[AgentMiddleware], direct: set[str]) -> int:
    """Add the hooks' nodes and all edges. Return the steps that hooks add to the longest run allowed."""
    taken: list[str] = []

    def add(hook: str, order: int) -> list[str]:
        names = []
        for each in hooks_named(hook, middleware)[::order]:
            repeats = taken.count(each.name)
            taken.append(each.name)
            names.append(f"{each.name}.{repeats + 1}" if repeats else each.name)
            builder.add_node(names[-1], _HookNode(each))
        return names

    opening, closing = add("before_agent", 1), [*add("after_agent", -1), END]
    turn = [*add("before_model", 1), "model", *add("after_model", -1)]
    jumps = {"model": turn[0], "tools": "tools", "end": closing[0]}

    def after_model(state: Any) -> str:
        reply, results = latest_turn(messages_in(state))
        if reply and open_calls(reply, results):
            return "tools"
        return turn[0] if reply and calls_of(reply) else closing[0]  # A hook may have answered them all.

    def after_tools(state: Any) -> str:
        reply, results = latest_turn(messages_in(state))
        ending = {call["id"] for call in calls_of(reply) if call["name"] in direct} if reply else ()
        done = any(result.tool_call_id in ending and result.status == "success" for result in results)
        return closing[0] if done else turn[0]

    def follow(node: str, router: Callable[[Any], str], targets: list[str]) -> None:
        if node in ("model", "tools"):
            builder.add_conditional_edges(node, router, targets)
            return
        paths = {**jumps, "end": END} if node in closing else jumps
        route = lambda state: paths[jump] if (jump := _JUMP.get()) else router(state)  # noqa: E731
        builder.add_conditional_edges(node, route, [*targets, *paths.values()])

    for source, target in [*pairwise([START, *opening, *turn]), *pairwise(closing)]:
        if source in (START, "model"):
            builder.add_edge(source, target)
        else:
            follow(source, lambda _, target=target: target, [target])  # type: ignore[misc]
    follow(turn[-1], after_model, ["tools", closing[0], *([turn[0]] if turn[-1] != "model" else [])])
    if direct:
        follow("tools", after_tools, [turn[0], closing[0]])
    else:
        builder.add_edge("tools", turn[0])
    return len(opening) + len(closing) - 1 + (len(turn) - 1) * (_STEPS + 1) // 2


class _HookNode(Native):
    """Each hook is a step of its own, so that resuming its `interrupt` does not call the model again."""

    def __init__(self, hook: MiddlewareHook) -> None:
        self._hook = hook

    async def run_in(self, context: NodeContext, state: Any) -> Any:
        update = await call_user(
            context.host, self._hook.label, self._hook.pick(context.host), state, context.runtime
        )
        if not (isinstance(update, Mapping) and "jump_to" in update):
            return update
        update = dict(update)
        jump = update.pop("jump_to")
        if jump not in ("model", "tools", "end", None):
            raise InvalidUpdateError(
                f'{self._hook.label} may jump to "model", "tools" or "end", not {jump!r}.'
            )
        _JUMP.set(jump)
        return update


class _ModelNode(Native):
    def __init__(
        self,
        model: ChatModel,
        tools: list[Any],
        prompt: Prompt,
        shape: Shape | None,
        middleware: Sequence[AgentMiddleware],
        name: str | None,
    ) -> None:
        self._model, self._tools, self._prompt, self._shape = model, tools, prompt, shape
        self._name = name
        self._choice = "any" if shape else None
        self._options = {"output_schema": shape.schema} if shape else {}
        self._bound = self._bind(model, tools, self._choice)
        self._hooks = hooks_named("wrap_model_call", middleware)
        self._wrapped = wrapped(self._handle, self._hooks) if self._hooks else None

    @staticmethod
    def _bind(model: ChatModel, tools: Sequence[Any], choice: Any) -> ChatModel:
        return model.bind_tools(tools, tool_choice=choice) if tools else model

    async def run_in(self, context: NodeContext, state: Any) -> Any:
        prompt = self._prompt
        messages = state["messages"] if isinstance(state, Mapping) else state.messages
        if callable(prompt):
            prompt = await call_user(context.host, "The system_prompt function", prompt, state)
        replies = [await self._ask(context, state, prompt, messages)]
        while is_paused(replies[-1]):
            if len(replies) > _MOST_PAUSES:
                raise ModelError(f"The provider paused one turn {len(replies)} times without finishing it.")
            replies.append(await self._ask(context, state, prompt, [*messages, *replies]))
        if self._shape and not calls_of(replies[-1]):
            return {"messages": replies, "structured_response": self._shape.read(replies[-1])}
        return {"messages": replies}

    async def _ask(self, context: NodeContext, state: Any, prompt: Any, messages: Sequence[Any]) -> AIMessage:
        if self._wrapped:
            history: Any = to_messages(list(messages))
            request = ModelRequest(
                self._model, prompt, history, list(self._tools), self._choice, {}, state, context.runtime
            )
            reply = await self._wrapped(context.host, request)
            if not isinstance(reply, AIMessage):
                raise InvalidUpdateError(f"wrap_model_call must return an AIMessage, not {reply!r}.")
        else:
            reply = await self._bound.run_on(context.host, _prompted(prompt, messages), None, self._options)
        if self._name:
            reply.name = self._name
        return reply

    async def _handle(self, host: Host, request: ModelRequest) -> AIMessage:
        model = self._bind(init_chat_model(request.model), request.tools, request.tool_choice)
        messages = _prompted(request.system_prompt, request.messages)
        return await model.run_on(host, messages, None, {**self._options, **request.model_settings})


def _prompted(prompt: Any, messages: Sequence[Any]) -> list[Any]:
    if not prompt:
        return list(messages)
    return [SystemMessage(prompt) if isinstance(prompt, str) else prompt, *messages]


def _answer_tool(shape: Shape) -> Tool:
    """The model gives its final answer as a tool call, which every provider can do beside other tools."""

    def answer(_runtime: ToolRuntime, **fields: Any) -> Command[Any]:
        reply, _ = latest_turn(messages_in(_runtime.state))
        if reply and len(calls_of(reply)) > 1:
            raise ToolArgumentsError(f"Call {shape.name} once and by itself, after all other tools.")
        try:
            value = shape.load(text := json_text(fields))
        except StructuredOutputError as error:
            raise ToolArgumentsError(str(error)) from error
        message = ToolMessage(text, _runtime.tool_call_id, name=shape.name)
        return Command(update={"messages": [message], "structured_response": value})

    description = shape.schema["description"] or "Give the final answer."
    schema = shape.schema["parameters"]
    return tool(answer, name=shape.name, description=description, args_schema=schema, return_direct=True)


def clear_response(state: Any, runtime: Any) -> dict[str, Any]:
    """A turn that ends early must not show the answer of the turn before."""
    return {"structured_response": None}


def _merged(sources: list[Any], structured: bool) -> Any:
    """The first schema, with the keys that the others and the agent need if it lacks any."""
    schemas = [read_schema(source) for source in sources]
    needed = {"messages", *(["structured_response"] if structured else []), *combine(schemas)}
    missing = needed - schemas[0].keys.keys()
    if not missing:
        return sources[0]
    if schemas[0].cls:
        raise InvalidGraphError(f'The agent needs the key "{min(missing)}". Add it to {sources[0].__name__}.')
    keys = combine([*schemas, read_schema(AgentState)])
    return Root(
        {
            name: Annotated[dict[str, key.entry_type], key.shared]  # type: ignore[name-defined]
            if key.shared
            else Annotation(key.reducer, key.default)
            for name, key in keys.items()
        }
    )
