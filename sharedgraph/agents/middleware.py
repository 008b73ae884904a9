"""Code that runs before, after and around an agent's model and tools."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import iscoroutinefunction
from typing import Any, TypeAlias

from typing_extensions import Self

from sharedgraph.agents.injection import ToolRuntime
from sharedgraph.agents.tools import Tool
from sharedgraph.concurrency.host import AsyncHost, Host, call_user, run_sync
from sharedgraph.engine import Runtime
from sharedgraph.errors import ConfigError, nearest
from sharedgraph.messages import AnyMessage, SystemMessage
from sharedgraph.models.signature import name_of

Handler: TypeAlias = Callable[[Host, Any], Coroutine[Any, Any, Any]]

_HOOKS = ("before_agent", "before_model", "after_model", "after_agent", "wrap_model_call", "wrap_tool_call")


class AgentMiddleware:
    """Hooks for `create_agent`. Define any of these as methods, sync or async, or pass them as keywords.

    `before_agent`, `before_model`, `after_model` and `after_agent` take `(state, runtime)` and return an
    update or None. An update may have `"jump_to"`: "model", "tools" or "end". `wrap_model_call` and
    `wrap_tool_call` take `(request, handler)`, and return `handler(request)` or something in its place.
    `state_schema` adds keys to the agent's state, and `tools` adds tools.
    """

    state_schema: Any = None
    tools: Sequence[Any] = ()

    def __init__(self, **hooks: Callable[..., Any]) -> None:
        for name in hooks.keys() - _HOOKS:
            raise ConfigError(f'Middleware has no hook "{name}". {nearest(name, _HOOKS)}')
        vars(self).update(hooks)


class _Request:
    def override(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return replace(self, **changes)  # type: ignore[type-var]


@dataclass(frozen=True)
class ModelRequest(_Request):
    """What `wrap_model_call` gets. Changes made with `override` last for this call and are not saved."""

    model: Any
    system_prompt: str | SystemMessage | None
    messages: list[AnyMessage]
    tools: Sequence[Any]
    tool_choice: Any
    model_settings: Mapping[str, Any]
    state: Any
    runtime: Runtime[Any]


@dataclass(frozen=True)
class ToolCallRequest(_Request):
    """What `wrap_tool_call` gets. `tool` is None if the call names none that the agent has."""

    tool_call: Mapping[str, Any]
    tool: Tool | None
    state: Any
    runtime: ToolRuntime


class MiddlewareHook:
    """One hook of one middleware. LangChain spells the async form with an "a" in front, so that counts."""

    def __init__(self, middleware: AgentMiddleware, name: str) -> None:
        self._plain, self._async = getattr(middleware, name, None), getattr(middleware, "a" + name, None)
        owner = (name in vars(middleware) and name_of(self.pick(None))) or type(middleware).__name__
        self.name = f"{owner}.{name}"
        self.label = f'The middleware "{self.name}"'

    def pick(self, host: Host | None) -> Any:
        return (self._async if host and host.is_async else None) or self._plain or self._async

    def around(self, inner: Handler) -> Handler:
        async def wrapped(host: Host, request: Any) -> Any:
            wrap = self.pick(host)
            if iscoroutinefunction(wrap):
                return await call_user(host, self.label, wrap, request, lambda r: inner(AsyncHost(), r))
            return await call_user(
                host, self.label, wrap, request, lambda r: run_sync(inner(Host(host.loop), r))
            )

        return wrapped


def hooks_named(name: str, middleware: Sequence[AgentMiddleware]) -> list[MiddlewareHook]:
    return [
        MiddlewareHook(each, name) for each in middleware if hasattr(each, name) or hasattr(each, "a" + name)
    ]


def wrapped(handler: Handler, hooks: Sequence[MiddlewareHook]) -> Handler:
    """The handler inside these hooks, the first outermost."""
    for hook in reversed(hooks):
        handler = hook.around(handler)
    return handler
