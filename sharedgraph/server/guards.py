"""Keeps out the requests of other sites and, where there is no auth, those of other machines."""

import re
from collections.abc import Iterable
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from sharedgraph.project.settings import CorsSettings
from sharedgraph.server.errors import HttpError
from sharedgraph.server.responses import refusal_response

_LOCAL_ORIGINS = r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?"
_EXPOSED = ["Content-Location", "Location", "X-Pagination-Next"]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    """An ASGI middleware with three checks, and CORS behind them.

    The `Host` check stops a page that has pointed its own name at this machine. The `Origin` check stops
    a form or a plain-text POST from another site, which a browser sends without asking first.
    """

    def __init__(
        self, app: ASGIApp, cors: CorsSettings | None, hosts: Iterable[str], loopback_only: bool
    ) -> None:
        options = (cors or CorsSettings(allow_origin_regex=_LOCAL_ORIGINS)).model_dump()
        options["expose_headers"] += _EXPOSED
        self._cors = CORSMiddleware(app, **options)
        self._hosts = {host.lower().strip("[]") for host in hosts}
        self._loopback_only = loopback_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A load balancer probes `/ok` by address.
        reason = None if scope["path"] == "/ok" else self._objection(scope)
        if reason is None:
            await self._cors(scope, receive, send)
        elif scope["type"] == "http":
            await refusal_response(HttpError(403, reason))(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        address = headers.get("host", "").lower()
        host = re.sub(r":\d+$", "", address).strip("[]")
        origin = headers.get("origin")
        client = scope.get("client")
        if self._loopback_only and not (client and is_loopback(client[0])):
            return "This server has no auth, so it only answers its own machine."
        if not (is_loopback(host) or host in self._hosts or "*" in self._hosts):
            return f'This server does not go by the name "{host}". Start it with --allow-host.'
        if origin and origin.partition("://")[2] != address and not self._cors.is_allowed_origin(origin):
            return f'The origin "{origin}" is not in "http.cors.allow_origins" of langgraph.json.'
        return None
