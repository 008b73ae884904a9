"""`AgentMiddleware`: the hooks that an agent calls."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Generic, TypeAlias

from typing_extensions import TypedDict, TypeVar, Unpack

from sharedgraph.agents.middleware.requests import ModelRequest, ModelResult, ToolCallRequest, ToolResult
from sharedgraph.control import Command
from sharedgraph.engine import Runtime
from sharedgraph.errors import ConfigError, nearest
from sharedgraph.messages import AIMessage

StateT = TypeVar("StateT", default=Any)
ContextT = TypeVar("ContextT", default=Any)

Update: TypeAlias = Mapping[str, Any] | Command[Any] | None
StateHook: TypeAlias = Callable[[Any, Runtime[Any]], Update | Awaitable[Update]]
# The handler is async if the wrapper is.
ModelWrapper: TypeAlias = Callable[[ModelRequest, Any], ModelResult | Awaitable[ModelResult]]
ToolWrapper: TypeAlias = Callable[[ToolCallRequest, Any], ToolResult | Awaitable[ToolResult]]


class Hooks(TypedDict, total=False):
    before_agent: StateHook
    before_model: StateHook
    after_model: StateHook
    after_agent: StateHook
    wrap_model_call: ModelWrapper
    wrap_tool_call: ToolWrapper


class AgentMiddleware(Generic[StateT, ContextT]):
    """Hooks for `create_agent`. Override any of the methods, or pass functions as keywords.

    The hooks that take the state return an update or None. An update may have `"jump_to"`: "model", "tools"
    or "end". A hook whose name starts with an extra "a" is the form that async runs prefer.

    `state_schema` adds keys to the agent's state, and `tools` adds tools. The hooks' nodes are named after
    the class, or after a `name` that the class declares.
    """

    state_schema: Any = None
    tools: Sequence[Any] = ()
    run_defaults: Mapping[str, Any] = MappingProxyType({})
    """Keys that go back to these values whenever the agent gets new input."""
    reviews_calls: ClassVar[bool] = False
    """Whether `after_model` must see every tool call. A jump to "tools" then goes through it."""

    def __init__(self, **hooks: Unpack[Hooks]) -> None:
        known = Hooks.__annotations__
        for name in hooks.keys() - known:
            raise ConfigError(f'Middleware has no hook "{name}". {nearest(name, known)}')
        vars(self).update(hooks)

    def check_tools(self, names: Collection[str]) -> None:
        """Raise if this middleware does not fit an agent with these tools. It is called as that is built."""

    def before_agent(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        """Runs once, at the start of a run."""
        return None

    def before_model(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        """Runs before each model call."""
        return None

    def after_model(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        """Runs after each reply, and before the tools that it calls."""
        return None

    def after_agent(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        """Runs once, at the end of a run."""
        return None

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], AIMessage]
    ) -> ModelResult:
        """Runs in place of each model call, which `handler(request)` makes."""
        return handler(request)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        """Runs in place of each tool call, which `handler(request)` makes."""
        return handler(request)

    async def abefore_agent(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        return None

    async def abefore_model(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        return None

    async def aafter_model(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        return None

    async def aafter_agent(self, state: StateT, runtime: Runtime[ContextT]) -> Update:
        return None

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[AIMessage]]
    ) -> ModelResult:
        return await handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        return await handler(request)
