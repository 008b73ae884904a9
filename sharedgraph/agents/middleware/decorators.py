"""Decorators that make middleware of one function."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, Literal, TypeAlias, TypeVar, overload

from sharedgraph.agents.middleware.base import AgentMiddleware, ModelWrapper, StateHook, ToolWrapper
from sharedgraph.agents.middleware.hooks import Handler, native
from sharedgraph.agents.middleware.requests import ModelRequest
from sharedgraph.concurrency.host import Host, call_user
from sharedgraph.errors import ConfigError
from sharedgraph.messages import SystemMessage
from sharedgraph.models.signature import name_of

F = TypeVar("F", bound=Callable[..., Any])
JumpTarget: TypeAlias = Literal["model", "tools", "end", "model_request", "__end__"]
SystemPrompt: TypeAlias = str | SystemMessage


class _Decorator(Generic[F]):
    """Makes middleware whose one hook is a sync or async function. It is named after that function."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    @overload
    def __call__(
        self,
        function: F,
        /,
        *,
        state_schema: Any = None,
        tools: Sequence[Any] = (),
        can_jump_to: Sequence[JumpTarget] | None = None,
        name: str | None = None,
    ) -> AgentMiddleware: ...
    @overload
    def __call__(
        self,
        /,
        *,
        state_schema: Any = None,
        tools: Sequence[Any] = (),
        can_jump_to: Sequence[JumpTarget] | None = None,
        name: str | None = None,
    ) -> Callable[[F], AgentMiddleware]: ...
    def __call__(
        self,
        function: F | None = None,
        /,
        *,
        state_schema: Any = None,
        tools: Sequence[Any] = (),
        can_jump_to: Sequence[JumpTarget] | None = None,
        name: str | None = None,
    ) -> Any:
        def make(function: F) -> AgentMiddleware:
            if can_jump_to is not None:
                function = hook_config(can_jump_to=can_jump_to)(function)
            members = {self._kind: staticmethod(function), "state_schema": state_schema, "tools": tools}
            cls = type(name or name_of(function) or "Middleware", (AgentMiddleware,), members)
            middleware: AgentMiddleware = cls()
            return middleware

        return make if function is None else make(function)


before_agent = _Decorator[StateHook]("before_agent")
"""Makes middleware of a function `(state, runtime)` that runs at the start of a run."""
before_model = _Decorator[StateHook]("before_model")
"""Makes middleware of a function `(state, runtime)` that runs before each model call."""
after_model = _Decorator[StateHook]("after_model")
"""Makes middleware of a function `(state, runtime)` that runs after each reply."""
after_agent = _Decorator[StateHook]("after_agent")
"""Makes middleware of a function `(state, runtime)` that runs at the end of a run."""
wrap_model_call = _Decorator[ModelWrapper]("wrap_model_call")
"""Makes middleware of a function `(request, handler)` that runs in place of each model call."""
wrap_tool_call = _Decorator[ToolWrapper]("wrap_tool_call")
"""Makes middleware of a function `(request, handler)` that runs in place of each tool call."""


def hook_config(*, can_jump_to: Sequence[JumpTarget]) -> Callable[[F], F]:
    """Declare where a hook may jump. Only those jumps are then drawn, and any other is an error."""
    if isinstance(can_jump_to, str):
        raise ConfigError(f'can_jump_to takes a list, such as ["{can_jump_to}"].')

    def declare(hook: F) -> F:
        vars(hook)["can_jump_to"] = tuple(can_jump_to)
        return hook

    return declare


def dynamic_prompt(
    function: Callable[[ModelRequest], SystemPrompt | Awaitable[SystemPrompt]],
) -> AgentMiddleware:
    """Middleware that replaces the system prompt of each model call with `function(request)`."""

    class DynamicPrompt(AgentMiddleware):
        @native
        async def wrap_model_call(self, host: Host, request: ModelRequest, handler: Handler) -> Any:
            prompt = await call_user(host, "The dynamic_prompt function", function, request)
            if not isinstance(prompt, (str, SystemMessage)):
                raise ConfigError(f"A dynamic_prompt returns text or a SystemMessage, not {prompt!r}.")
            return await handler(host, request.override(system_prompt=prompt))

    return DynamicPrompt()
