"""One lasting connection to an MCP server, which any thread and any event loop may use.

- The client lives on an event loop in a thread of its own, so a sync run needs no loop.
- One task opens and closes each client, as the `mcp` package requires. Requests only borrow it.
- A request that may have reached the server is never sent again. The next one opens a new client.
- A forked process, such as a Celery worker, has no such thread, and so starts its own.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import TypeVar

import anyio
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from sharedgraph.agents.mcp.servers import Server
from sharedgraph.agents.tools import ToolServerError
from sharedgraph.concurrency.host import Host
from sharedgraph.errors import ConfigError

T = TypeVar("T")
Request = Callable[[Client], Awaitable[T]]


class Connection:
    """The callers' side: it hands each request to this process's thread."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._lock = threading.Lock()
        self._threads: dict[int, _ClientThread] = {}  # By process id.
        self._closed = False
        atexit.register(self.close)

    async def send(self, host: Host, request: Request[T]) -> T:
        """Return the request's result, or raise `ToolServerError`."""
        with self._lock:
            if self._closed:
                raise ConfigError(f"{self._server.label} was closed. Use its tools inside the `with` block.")
            if os.getpid() not in self._threads:
                self._threads[os.getpid()] = _ClientThread(self._server)
            thread = self._threads[os.getpid()]
            future = asyncio.run_coroutine_threadsafe(thread.send(request), thread.loop)
        try:
            if host.is_async:
                return await asyncio.wrap_future(future)
            return future.result()
        finally:
            future.cancel()  # If the caller was cancelled or interrupted, the server is told to stop.

    def close(self) -> None:
        with self._lock:
            self._closed = True
            thread = self._threads.pop(os.getpid(), None)
        atexit.unregister(self.close)
        if thread:
            thread.stop()


class _ClientThread:
    """The thread and event loop of a connection. Its async methods run on that loop."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._session: _Session | None = None
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, name="sharedgraph-mcp", daemon=True)
        self._thread.start()

    async def send(self, request: Request[T]) -> T:
        try:
            try:
                return await self._send_once(request)
            except (
                SessionNotFoundError
            ):  # A server that has restarted refuses the request without running it.
                return await self._send_once(request)
        except Exception as error:
            # The original is left out of the traceback, because it may quote a URL with a key in it.
            raise ToolServerError(f"{self._server.label} failed: {self._server.describe(error)}") from None

    async def _send_once(self, request: Request[T]) -> T:
        if self._session is None or self._session.has_ended:
            self._session = _Session(self._server)
        session = self._session
        try:
            return await request(await asyncio.shield(session.client))
        except SessionNotFoundError:
            session.end()
            raise
        except ConnectionClosedError:
            # Over HTTP only this request's stream is lost, and other users' requests go on.
            if not self._server.is_http:
                session.end()
            raise

    def stop(self) -> None:
        """Close the client, which ends a server that it started, and then the thread."""
        asyncio.run_coroutine_threadsafe(self._finish(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    async def _finish(self) -> None:
        if self._session:
            self._session.end()
        # Requests that are still waiting fail as their client closes.
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
        await self.loop.shutdown_asyncgens()


class _Session:
    """One client, and the task that holds it open."""

    def __init__(self, server: Server) -> None:
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + server.connect_timeout)
        # It serves every user, so it must not keep the context of the one whose call began it.
        self._task = Context().run(asyncio.create_task, self._hold(server))

    @property
    def has_ended(self) -> bool:
        return self._scope.cancel_called or self._task.done()

    def end(self) -> None:
        self._scope.cancel()

    async def _hold(self, server: Server) -> None:
        failure: Exception = TimeoutError(f"it did not answer in {server.connect_timeout} seconds.")
        try:
            with self._scope:
                async with server.connect() as client:
                    self._scope.deadline = float("inf")
                    self.client.set_result(client)
                    await anyio.sleep_forever()
        except Exception as error:
            failure = error
        # Once the client is open, its failure reaches the requests that it affects.
        if not self.client.done():
            self.client.set_exception(failure)
