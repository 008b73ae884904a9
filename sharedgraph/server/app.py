"""The ASGI app."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from sharedgraph.errors import ConfigError, MissingExtraError

try:
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Match, Route, Router
    from starlette.types import ASGIApp, Receive, Scope, Send
except ImportError as error:
    raise MissingExtraError('The server needs Starlette. Run: pip install "sharedgraph[server]"') from error

from sharedgraph.project.loading import Project
from sharedgraph.server.auth import Auth, read_auth
from sharedgraph.server.errors import HttpError, as_refusal
from sharedgraph.server.guards import Guard
from sharedgraph.server.request import ApiRequest
from sharedgraph.server.responses import json_response, refusal_response
from sharedgraph.server.routes.table import PUBLIC, Handler, routes_of
from sharedgraph.server.service import MAX_USER_RUNS, RUN_TIMEOUT, Service

DRAIN_SECONDS = 25.0  # Kubernetes and ECS kill a process 30 s after SIGTERM.

_LAST_EVENTS_SECONDS = 0.1


class AgentServer:
    """An ASGI app that serves the graphs of a `langgraph.json`, as `sharedgraph serve` does.

    Its keywords are that command's options. To mount it, give the outer app its `lifespan`:

        server = AgentServer("langgraph.json")
        app = FastAPI(lifespan=server.lifespan)
        app.mount("/agents", server)
    """

    def __init__(
        self,
        project: str | os.PathLike[str] = "langgraph.json",
        *,
        db: str | os.PathLike[str] | None = None,
        schema: str | None = None,
        broker: str | None = None,
        allow_hosts: Iterable[str] = (),
        allow_unauthenticated: bool = False,
        run_timeout: float = RUN_TIMEOUT,
        drain_timeout: float = DRAIN_SECONDS,
        max_user_runs: int = MAX_USER_RUNS,
    ) -> None:
        loaded = Project(project)
        loaded.apply_env()
        settings = loaded.settings
        self._auth = read_auth(loaded.load(settings.auth.path)) if settings.auth else None
        self._own_app = _load_own_app(loaded)
        self._service = Service(loaded, db, schema, broker, run_timeout, max_user_runs)
        self._drain_timeout = drain_timeout
        self._started = False
        routes = []
        for name, handler in routes_of(settings.http).items():
            method, path = name.split()
            endpoint = _Endpoint(self._service, handler, None if name in PUBLIC else self._auth)
            routes.append(Route(path, endpoint, methods=[method]))
        self._router = Router(routes, redirect_slashes=False, default=_no_route, lifespan=self.lifespan)
        loopback_only = self._auth is None and not allow_unauthenticated
        self._guard = Guard(self._behind_own_app(), settings.http.cors, allow_hosts, loopback_only)

    def _behind_own_app(self) -> ASGIApp:
        """The project's own routes go first, and its middleware surrounds ours too."""
        own_app = self._own_app
        if own_app is None:
            return self._router
        own_app.router.default = self._router
        if self._service.project.settings.http.enable_custom_route_auth and self._auth:
            return _Authenticated(own_app, self._service, self._auth)
        return own_app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._router(scope, receive, send)
        elif not self._started:
            raise ConfigError(
                "This AgentServer has not started. Give the outer app lifespan=server.lifespan."
            )
        else:
            await self._guard(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[Any]:
        """Execute runs for the length of the block. Leaving it drains them, and closes the database."""
        async with AsyncExitStack() as stack:
            stack.callback(self._service.close)
            state = None
            if self._own_app:
                state = await stack.enter_async_context(self._own_app.router.lifespan_context(self._own_app))
            await self._service.start()
            self._started = True
            stack.push_async_callback(self.drain)
            yield state

    async def drain(self) -> None:
        """Begin no more runs, give those under way `drain_timeout` to end, and then end all open streams.

        A run that has not ended goes on in another process, or after the next start.
        """
        if not self._service.closing.is_set():
            await self._service.drain(self._drain_timeout)
            await asyncio.sleep(_LAST_EVENTS_SECONDS)  # A reader who misses them gets them when it rejoins.
            self._service.closing.set()


class _Endpoint:
    """The ASGI app of one route."""

    def __init__(self, service: Service, handler: Handler, auth: Auth | None) -> None:
        self._service = service
        self._handler = handler
        self._auth = auth

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = ApiRequest(self._service, scope, receive)
        try:
            await request.authenticate(self._auth)
            response = await self._handler(request)
            if response is None:
                response = Response(status_code=204)
            elif not isinstance(response, Response):
                response = json_response(response)
        except Exception as error:
            response = refusal_response(as_refusal(error))
        await response(scope, receive, send)


class _Authenticated:
    """A middleware that authenticates the requests to the project's own routes. They get `request.user`."""

    def __init__(self, app: Starlette, service: Service, auth: Auth) -> None:
        self._app = app
        self._service = service
        self._auth = auth

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if any(route.matches(scope)[0] is not Match.NONE for route in self._app.routes):
            if scope["type"] != "http":
                await send({"type": "websocket.close"})
                return
            request = ApiRequest(self._service, scope, receive)
            try:
                await request.authenticate(self._auth)
                receive = _replaying(await request.http.body(), receive)
            except Exception as error:
                await refusal_response(as_refusal(error))(scope, receive, send)
                return
            scope["user"] = request.caller.user
        await self._app(scope, receive, send)


def _replaying(body: bytes, receive: Receive) -> Receive:
    """`authenticate` may have read the body, which the route needs too."""
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Any:
        return unread.pop() if unread else await receive()

    return replay


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "http":
        await refusal_response(HttpError(404, "There is no such route."))(scope, receive, send)
    else:
        await send({"type": "websocket.close"})


def _load_own_app(project: Project) -> Starlette | None:
    path = project.settings.http.app
    app = project.load(path) if path else None
    if not (app is None or isinstance(app, Starlette)):
        raise ConfigError(f'"http.app" must name a Starlette or FastAPI app, not a {type(app).__name__}.')
    return app
