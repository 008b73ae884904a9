"""`create_agent`: the loop between a model and its tools, as an ordinary graph."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.model_node import ModelNode, Prompt
from sharedgraph.agents.state import AgentState, agent_builder
from sharedgraph.agents.strategies import strategy_for
from sharedgraph.agents.tool_node import ErrorPolicy, ToolNode, as_tool
from sharedgraph.agents.wiring import Layout
from sharedgraph.errors import InvalidGraphError
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.models.providers import init_chat_model
from sharedgraph.storage.cache import MemoryCache
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import BaseStore

_STEPS = 25  # The default recursion limit.
_MODEL_CALLS = 13  # What that allows an agent without middleware.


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
    cache: MemoryCache | None = None,
    interrupt_before: Sequence[str] | Literal["*"] | None = None,
    interrupt_after: Sequence[str] | Literal["*"] | None = None,
    thread_owner: Sequence[str] | None = None,
    unknown_keys: Literal["raise", "drop"] = "raise",
    busy_timeout: float | None = None,
    debug: bool = False,
    name: str | None = None,
) -> CompiledStateGraph[Any, dict[str, Any]]:
    """A graph that calls `model`, runs the tools it asks for, and repeats until it asks for none.

    `model` is whatever `init_chat_model` takes. `system_prompt` may be a function of the state. With a
    `response_format`, the result has an instance of it as `"structured_response"`. The nodes are "model"
    and "tools". The keywords from `checkpointer` on are those of `StateGraph.compile`.
    """
    for each in middleware:
        if not isinstance(each, AgentMiddleware):
            raise InvalidGraphError(
                f"Middleware must be an instance of sharedgraph.AgentMiddleware, not {each!r}."
            )
    offered = [*(tools or ()), *[tool for each in middleware for tool in each.tools]]
    # A dict describes a tool that the provider runs itself.
    remote = [each for each in offered if isinstance(each, Mapping)]
    local = list(dict.fromkeys(as_tool(each) for each in offered if not isinstance(each, Mapping)))
    strategy = strategy_for(response_format)
    runnable = [*local, *(strategy.tools if strategy else ())]
    tool_node = ToolNode(runnable, handle_tool_errors=handle_tool_errors, middleware=middleware)
    model_node = ModelNode(
        init_chat_model(model), [*local, *remote], system_prompt, strategy, middleware, name
    )

    schemas = [state_schema or AgentState]
    run_defaults: dict[str, Any] = {"structured_response": None} if strategy else {}
    for each in middleware:
        each.check_tools(tool_node.tools_by_name)
        run_defaults.update(each.run_defaults)
        if each.state_schema:
            schemas.append(each.state_schema)
    builder = agent_builder(schemas, context_schema, structured=strategy is not None)
    layout = Layout(middleware, {each.name for each in runnable if each.return_direct}, strategy is not None)
    layout.build(builder, model_node, tool_node.streaming_each_call(), run_defaults)
    graph = builder.compile(
        checkpointer,
        store=store,
        cache=cache,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        thread_owner=thread_owner,
        unknown_keys=unknown_keys,
        busy_timeout=busy_timeout,
        debug=debug,
        name=name or "agent",
    )
    if name:
        graph = graph.with_config(metadata={"lc_agent_name": name})  # A front end reads it from the streams.
    if hook_steps := layout.hook_steps(_MODEL_CALLS):
        return graph.with_config(recursion_limit=_STEPS + hook_steps)
    return graph
