"""Calls the hooks of middleware, whether a run is sync or async.

A user writes a hook as a sync function, an async one, or both. A built-in hook is `native`: one `async def`
body that waits only through a host, as the engine does.
"""

from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, TypeAlias

from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.concurrency.host import AsyncHost, Host, call_user, run_sync
from sharedgraph.engine import NodeContext, blocking_host
from sharedgraph.models.signature import name_of

Handler: TypeAlias = Callable[[Host, Any], Coroutine[Any, Any, Any]]


class Hook:
    """One hook of one middleware. `name` is that of its node."""

    def __init__(self, middleware: AgentMiddleware, kind: str) -> None:
        self.middleware = middleware
        forms = [_overridden(middleware, kind), _overridden(middleware, "a" + kind)]
        # A subclass of a built-in may override one form alone, which must then serve both kinds of run.
        self._plain, self._async = [None if hasattr(form, "body") else form for form in forms]
        self._body = None
        if not (self._plain or self._async):
            self._body = partial(forms[0].body, middleware)
        self.name = f"{_owner(middleware, kind)}.{kind}"
        self.label = f'The middleware "{self.name}"'
        declared = [getattr(form, "can_jump_to", None) for form in forms]
        self.can_jump_to: Sequence[str] | None = next((each for each in declared if each is not None), None)

    def _pick(self, host: Host) -> Any:
        if host.is_async:
            return self._async or self._plain
        return self._plain or self._async

    async def run(self, context: NodeContext, state: Any) -> Any:
        """Call a hook that takes the state."""
        host = context.host
        if self._body:
            return await self._body(host, state)
        return await call_user(host, self.label, self._pick(host), state, context.runtime)

    async def wrap(self, host: Host, request: Any, inner: Handler) -> Any:
        """Call a wrapper, with `inner` as its handler."""
        if self._body:
            return await self._body(host, request, inner)
        wrapper = self._pick(host)

        def blocking(request: Any) -> Any:
            return run_sync(inner(Host(host.loop), request))

        async def awaiting(request: Any) -> Any:
            return await inner(AsyncHost(), request)

        handler = awaiting if iscoroutinefunction(wrapper) else blocking
        return await call_user(host, self.label, wrapper, request, handler)


def hooks_named(kind: str, middleware: Sequence[AgentMiddleware]) -> list[Hook]:
    return [
        Hook(each, kind) for each in middleware if _overridden(each, kind) or _overridden(each, "a" + kind)
    ]


def _overridden(middleware: AgentMiddleware, name: str) -> Any:
    method = getattr(middleware, name)
    if getattr(method, "__func__", None) is getattr(AgentMiddleware, name):
        return None
    return method


def _owner(middleware: Any, kind: str) -> str:
    """Only a class can declare a `name`. One on an instance may be its own data, and threads save this."""
    cls = type(middleware)
    if hasattr(cls, "name"):
        return str(middleware.name)
    if kind in vars(middleware):
        return name_of(vars(middleware)[kind]) or cls.__name__
    return cls.__name__


def native(body: Callable[..., Coroutine[Any, Any, Any]]) -> Any:
    """Make a hook of a method that takes `(host, state)`, or `(host, request, handler)`."""
    return _NativeHook(body)


class _NativeHook:
    """Gives a class both public forms of a hook, so that a subclass can call either through `super()`."""

    def __init__(self, body: Callable[..., Coroutine[Any, Any, Any]]) -> None:
        self._body = body

    def __set_name__(self, owner: type, kind: str) -> None:
        body = self._body

        def start(middleware: Any, host: Host, subject: Any, handler: Any) -> Coroutine[Any, Any, Any]:
            if not kind.startswith("wrap_"):
                return body(middleware, host, subject)

            async def inner(host: Host, request: Any) -> Any:
                return await host.wait_for(handler(request), kind) if host.is_async else handler(request)

            return body(middleware, host, subject, inner)

        def blocking(middleware: Any, subject: Any, handler: Any) -> Any:
            return run_sync(start(middleware, blocking_host(), subject, handler))

        async def awaiting(middleware: Any, subject: Any, handler: Any) -> Any:
            return await start(middleware, AsyncHost(), subject, handler)

        for name, form in ((kind, blocking), ("a" + kind, awaiting)):
            vars(form).update(vars(body), body=body)
            setattr(owner, name, form)
