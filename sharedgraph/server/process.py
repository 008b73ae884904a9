"""Runs an `AgentServer` as a process of its own, on uvicorn."""

import gc
import logging
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

import uvicorn

from sharedgraph.errors import ConfigError
from sharedgraph.project.loading import Project
from sharedgraph.server.app import AgentServer
from sharedgraph.server.guards import is_loopback

_BACKLOG = 2048
_LAST_REQUESTS_SECONDS = 2
_KEEP_ALIVE_SECONDS = 75  # Longer than a load balancer's 60, which would otherwise use a closed connection.


class _Uvicorn(uvicorn.Server):
    """Uvicorn waits for its connections before it tells the app to stop, but a thread's stream never ends."""

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        assert sockets and isinstance(self.config.app, AgentServer)
        async with self.config.app.lifespan() as state:
            # Uvicorn raises the signal again once it has stopped, and the lifespan has yet to end.
            for number in signal.SIGINT, signal.SIGTERM:
                signal.signal(number, lambda *_: None)
            self._state = state or {}
            gc.freeze()  # All that is imported stays, and each full collection would stall runs to scan it.
            await super().serve(sockets)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        assert sockets
        self.lifespan.state.update(self._state)
        await super().startup(sockets)
        host, port = sockets[0].getsockname()[:2]
        print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        assert isinstance(self.config.app, AgentServer)
        for server in self.servers:
            server.close()
        # Streams that are broken off on purpose are no error.
        logging.getLogger("uvicorn.error").addFilter(
            lambda record: "without completing" not in str(record.msg)
        )
        await self.config.app.drain()
        await super().shutdown(sockets)


def serve(path: str, host: str, port: int, options: dict[str, Any]) -> None:
    """Serve until SIGTERM or Ctrl-C. `options` are the keywords of `AgentServer`."""
    if not (is_loopback(host) or Project(path).settings.auth or options["allow_unauthenticated"]):
        raise ConfigError(
            f'Without "auth" in {path}, anyone who can reach {host} could read and change every thread. '
            "Add it, or pass --allow-unauthenticated."
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _raise_file_limit()
    with _listen(host, port) as listener:
        app = AgentServer(path, **{**options, "allow_hosts": [*options["allow_hosts"], host]})
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_LAST_REQUESTS_SECONDS,
        )
        _Uvicorn(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise ConfigError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another with --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _raise_file_limit() -> None:
    """Each open stream is a file, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
