"""All the routes of a project, with those that only say what the server is or lacks."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from sharedgraph.project.settings import HttpSettings
from sharedgraph.server.errors import not_supported
from sharedgraph.server.request import ApiRequest
from sharedgraph.server.routes import assistants, commands, runs, state, store, threads

Handler = Callable[[ApiRequest], Awaitable[Any]]

PUBLIC = ("GET /ok", "GET /info")
"""The routes that need no authentication."""

_UNSUPPORTED = {
    "POST /runs/crons": "crons",
    "POST /runs/crons/{rest:path}": "crons",
    "GET /runs/crons/{rest:path}": "crons",
    "PATCH /runs/crons/{rest:path}": "crons",
    "DELETE /runs/crons/{rest:path}": "crons",
    "POST /threads/{thread_id}/runs/crons": "crons",
    "POST /runs/batch": "starting runs in a batch",
    "POST /runs/cancel": "cancelling runs in a batch",
    "POST /threads/prune": "pruning threads",
    "GET /threads/{thread_id}/stream": "this stream. Use POST /threads/T/stream/events",
    "GET /threads/{thread_id}/stream/events": "WebSockets. Use POST",
    "POST /ui/{rest:path}": "generative UI",
}


async def _ok(request: ApiRequest) -> Any:
    return {"ok": True}


async def _info(request: ApiRequest) -> Any:
    try:
        number = version("sharedgraph")
    except PackageNotFoundError:
        number = "0"
    return {"version": number, "flags": {"assistants": True, "crons": False, "langsmith": False}}


async def _refuse(what: str, request: ApiRequest) -> None:
    raise not_supported(what)


def routes_of(settings: HttpSettings) -> dict[str, Handler]:
    """The handlers by "METHOD /path", less those that the project turns off. The busiest come first."""
    routes: dict[str, Handler] = {}
    if not settings.disable_runs:
        routes.update(runs.ROUTES)
    if not (settings.disable_runs or settings.disable_threads):
        routes.update(commands.ROUTES)
    if not settings.disable_threads:
        routes.update(state.ROUTES)
        routes.update(threads.ROUTES)
    if not settings.disable_assistants:
        routes.update(assistants.ROUTES)
    if not settings.disable_store:
        routes.update(store.ROUTES)
    if not settings.disable_meta:
        routes["GET /info"] = _info
    routes["GET /ok"] = _ok
    routes.update({route: partial(_refuse, what) for route, what in _UNSUPPORTED.items()})
    return routes
