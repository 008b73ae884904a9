"""The `Auth` object, in LangGraph's shape. It only holds handlers: `access.py` calls them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from types import SimpleNamespace
from typing import Any, TypeVar

from sharedgraph.errors import ConfigError, nearest
from sharedgraph.scope import id_text
from sharedgraph.server.errors import HttpError

Handler = Callable[..., Any]
H = TypeVar("H", bound=Handler)

_COMMON_ACTIONS = ("create", "read", "update", "delete", "search")
_ACTIONS = {
    "threads": (*_COMMON_ACTIONS, "create_run"),
    "assistants": _COMMON_ACTIONS,
    "crons": _COMMON_ACTIONS,
    "store": ("put", "get", "search", "delete", "list_namespaces"),
}
_PARAMETERS = ("request", "authorization", "headers", "method", "path", "path_params", "query_params", "body")


class User(dict[str, Any]):
    """An authenticated user: what `authenticate` returned, to be read by key or as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    @classmethod
    def read(cls, returned: Any) -> "User":
        if isinstance(returned, Mapping):
            fields = dict(returned)
        elif hasattr(returned, "identity"):
            names = [*getattr(returned, "__dict__", ()), "identity", "permissions", "is_authenticated"]
            public = [name for name in names if hasattr(returned, name) and not name.startswith("_")]
            fields = {name: getattr(returned, name) for name in public}
        else:
            fields = {"identity": returned}
        identity = id_text(fields.get("identity"))
        if identity is None or not fields.get("is_authenticated", True):
            raise HttpError(401)
        defaults = {"display_name": identity, "permissions": [], "is_authenticated": True}
        return cls({**defaults, **fields, "identity": identity})


@dataclass(frozen=True, slots=True)
class AuthContext:
    """The `ctx` of an `on` handler: who wants to do what."""

    user: User
    permissions: Sequence[str]
    resource: str
    action: str


class _On:
    """`auth.on`, or one of its attributes: a decorator that registers a handler."""

    def __init__(self, handlers: dict[tuple[str, str], Handler], resource: str = "*", action: str = "*"):
        self._handlers = handlers
        self._resource = resource
        self._action = action

    def __getattr__(self, name: str) -> "_On":
        if self._resource == "*" and name in _ACTIONS:
            return _On(self._handlers, name)
        if self._action == "*" and name in _ACTIONS.get(self._resource, ()):
            return _On(self._handlers, self._resource, name)
        raise AttributeError(
            f'auth.on has no "{name}" here. {nearest(name, _ACTIONS.get(self._resource, _ACTIONS))}'
        )

    def __call__(
        self,
        handler: Handler | None = None,
        *,
        resources: str | Sequence[str] | None = None,
        actions: str | Sequence[str] | None = None,
    ) -> Any:
        def register(handler: H) -> H:
            for resource in _listed(resources or self._resource):
                for action in _listed(actions or self._action):
                    self._add(resource, action, handler)
            return handler

        return register if handler is None else register(handler)

    def _add(self, resource: str, action: str, handler: Handler) -> None:
        # A handler under a misspelt name would never be called, and so would refuse nobody.
        known = [known for name, known in _ACTIONS.items() if resource in (name, "*")]
        if not any(action in (*each, "*") for each in known):
            raise ConfigError(f'There is no action "{action}" on the resource "{resource}".')
        if (resource, action) in self._handlers:
            raise ConfigError(f'There is a handler for "{resource}" and "{action}" already.')
        self._handlers[resource, action] = handler


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


class Auth:
    """How a server tells who is calling, and any further rules about what they may do.

    auth = Auth()

    @auth.authenticate
    async def authenticate(authorization):
        return {"identity": await user_of(authorization)}
    """

    exceptions = SimpleNamespace(HTTPException=HttpError)
    types = SimpleNamespace(AuthContext=AuthContext, BaseUser=User, MinimalUserDict=dict[str, Any])

    def __init__(self) -> None:
        self.authenticator: Handler | None = None
        self.parameters: list[str] = []  # Those that the authenticator takes.
        self._handlers: dict[tuple[str, str], Handler] = {}
        self.on = _On(self._handlers)

    def authenticate(self, authenticator: H) -> H:
        """Register the function that returns a request's user, or raises."""
        if self.authenticator:
            raise ConfigError("This Auth has an authenticate function already.")
        for name, parameter in signature(authenticator).parameters.items():
            if name in _PARAMETERS:
                self.parameters.append(name)
            elif parameter.default is parameter.empty:
                raise ConfigError(f'authenticate cannot take "{name}". It may take {", ".join(_PARAMETERS)}.')
        self.authenticator = authenticator
        return authenticator

    def handler_for(self, resource: str, action: str) -> Handler | None:
        """The most specific handler."""
        for key in (resource, action), (resource, "*"), ("*", action), ("*", "*"):
            if key in self._handlers:
                return self._handlers[key]
        return None

    def names(self, resource: str, action: str) -> bool:
        """Whether a handler for this action was registered for this very resource."""
        return (resource, action) in self._handlers or (resource, "*") in self._handlers


def read_auth(given: Any) -> Auth:
    """Our `Auth`, or a copy of the handlers in that of `langgraph_sdk`, which has no public way to them."""
    auth = given
    if hasattr(given, "_authenticate_handler"):
        auth = Auth()
        if given._authenticate_handler:
            auth.authenticate(given._authenticate_handler)
        for handler in given._global_handlers:
            auth.on(handler)
        for (resource, action), handlers in given._handlers.items():
            auth.on(handlers[-1], resources=resource, actions=action)
    if not isinstance(auth, Auth):
        raise ConfigError(f'"auth.path" must name an Auth object, not a {type(given).__name__}.')
    if auth.authenticator is None:
        raise ConfigError("The Auth object has no @auth.authenticate function, so it would let anyone in.")
    return auth
