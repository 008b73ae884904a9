"""Writes a graph that `createAgent` or `createReactAgent` built as one call of its counterpart."""

from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.renames import snake_case
from sharedgraph.porting.scaffold.definitions import Agent, Constant, Middleware, Node
from sharedgraph.porting.scaffold.middleware import counterpart
from sharedgraph.porting.scaffold.models import offered_tool
from sharedgraph.porting.scaffold.module import GraphModule
from sharedgraph.porting.scaffold.samples import node_samples
from sharedgraph.porting.scaffold.syntax import (
    INDENT,
    Expression,
    block,
    call,
    class_name,
    comment,
    guess,
    list_of,
    optional,
    prefixed,
    string,
)
from sharedgraph.porting.trace import Request

Renames = dict[str, dict[str, str]]  # As in langgraph.json: by kind, the port's name for each JS name.

_OWN_KEYS = ("messages", "structuredResponse", "jumpTo", "llmInputMessages")
_HOOKS = {
    "beforeAgent": "state, runtime",
    "beforeModel": "state, runtime",
    "afterModel": "state, runtime",
    "afterAgent": "state, runtime",
    "wrapModelCall": "request, handler",
    "wrapToolCall": "request, handler",
}


def write_agent(target: GraphModule, agent: Agent, renames: Renames) -> tuple[list[str], Expression]:
    """The comments that go above the call, and the call. `renames` gets the names that differ from JS's."""
    is_react = agent.factory == "createReactAgent"
    model_node = "agent" if is_react else "model_request"
    requests = target.seen.requests(model_node)
    model = target.stubs.models.plain(requests[0] if requests else None)
    keys = [key for key in target.graph.state if key not in _OWN_KEYS and key not in agent.built_in_keys]
    state = target.schema("state", ["messages", *keys]) if keys else None
    answer = _answer(target, agent, requests)
    if answer:
        renames.setdefault("state", {})["structuredResponse"] = "structured_response"
    prompt = _prompt(target, agent, model_node, state or "AgentState")
    notes: list[str] = []
    nodes = {node.name: node for node in target.graph.nodes}
    options: dict[str, Expression | None]
    if is_react:
        tool_node = nodes.get("tools", Node(name="tools"))
        tools = (
            target.tools(tool_node.tools or [])
            if tool_node.handle_tool_errors
            else target.tool_node(tool_node)
        )
        options = {"prompt": prompt, "version": optional(agent.version == "v2" and "v2")}
        for hook in ("pre_model_hook", "post_model_hook"):
            if hook in nodes:
                options[hook] = target.node_function(nodes[hook], state or "AgentState")
        if "pre_model_hook" in nodes:
            renames.setdefault("state", {})["llmInputMessages"] = "llm_input_messages"
    else:
        renames.setdefault("nodes", {})["model_request"] = "model"
        tools = target.tools(agent.tools)
        middleware = [_middleware(target, each, model, notes, renames) for each in agent.middleware]
        options = {"system_prompt": prompt, "middleware": list_of(middleware) if middleware else None}
    for old, new in renames.get("state", {}).items():
        notes += comment(f'In Python, the key "{old}" is "{new}". Clients still see the first.')
    return notes, call(
        "create_react_agent" if is_react else "create_agent",
        model,
        tools,
        **options,
        response_format=answer,
        state_schema=state,
        context_schema=target.context_schema(),
        **target.compile_options(renames.get("nodes", {})),
        name=optional(agent.name),
    )


def _prompt(target: GraphModule, agent: Agent, node: str, state: str) -> str | None:
    if agent.prompt is None:
        return None
    if agent.prompt.text is not None:
        notes = guess("From recorded requests.") if target.graph.guesses else []
        return target.stubs.constant(f"{target.module.name}_prompt", Constant(value=agent.prompt.text), notes)
    samples = node_samples(target.seen.visits[node], with_prompt=True)
    return target.function("prompt", state, agent.prompt.code, samples)


def _answer(target: GraphModule, agent: Agent, requests: list[Request]) -> Expression | None:
    """The `response_format`, asked for in the way that JS was seen to ask."""
    if not agent.response_format:
        return None
    shape = target.stubs.schemas.answer(f"{target.module.name}_answer", agent.response_format)
    if agent.factory == "createReactAgent" or not requests:
        return shape
    if requests[0].output_schema:
        return call("ProviderStrategy", shape)
    added = [tool for each in agent.middleware for tool in each.tools]
    own = {tool.name for tool in (*agent.tools, *added)}
    others = [
        tool for tool in requests[0].tools or [] if "parameters" in tool and tool.get("name") not in own
    ]
    if requests[0].tools is None:  # The model does not show its tools, but its last reply calls this one.
        calls = getattr(from_js(requests[-1].reply), "tool_calls", ())
        others = [{"name": each["name"]} for each in calls if each["name"] not in own]
    return call("ToolStrategy", offered_tool(others[0], shape)) if others else shape


def _middleware(
    target: GraphModule, middleware: Middleware, model: str, notes: list[str], renames: Renames
) -> Expression:
    """An instance of the built-in counterpart, or else of a class of stubs."""
    if middleware.built_in and (built_in := counterpart(middleware, model)):
        notes += built_in.notes
        renames["nodes"] |= built_in.nodes
        return built_in.call
    name = target.stubs.package.local_name(target.module, class_name(middleware.name, "middleware"))
    body: list[Expression] = [f"name = {string(middleware.name)}"]
    if middleware.tools:
        body.append(prefixed("tools = ", target.tools(middleware.tools)))
    methods = [_hook(target, middleware, hook) for hook in middleware.hooks if hook in _HOOKS]
    target.module.add("\n\n".join([block(f"class {name}(AgentMiddleware)", body), *methods]))
    return call(name)


def _hook(target: GraphModule, middleware: Middleware, hook: str) -> str:
    name = snake_case(hook)
    node = f"{middleware.name}.{name}"
    samples = [] if hook.startswith("wrap") else node_samples(target.seen.visits[node], with_prompt=False)
    body = target.stubs.body(name, middleware.hooks[hook], samples, target.seen.requests(node))
    return block(f"def {name}(self, {_HOOKS[hook]})", body, INDENT)
