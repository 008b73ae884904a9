"""Where an MCP server is, and how to open a client to it."""

import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TypeAlias, TypedDict
from urllib.parse import urlsplit

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from sharedgraph.errors import ConfigError, nearest

Address: TypeAlias = str | Sequence[str | os.PathLike[str]] | Callable[[], Client]


class MCPOptions(TypedDict, total=False):
    """The keywords of `mcp_tools`."""

    headers: Mapping[str, str]
    env: Mapping[str, str]
    cwd: str | os.PathLike[str]
    prefix: str
    timeout: float | None
    connect_timeout: float


class Server:
    """An MCP server. Its `label` is for errors, so it omits the parts of an address that may hold a key."""

    def __init__(self, address: Address, options: MCPOptions) -> None:
        self._address = address
        self._options = options
        self._cwd = os.path.abspath(options.get("cwd", os.curdir))  # A restart must find the same files.
        self.connect_timeout = options.get("connect_timeout", 60)
        self.is_http = isinstance(address, str)
        if isinstance(address, str) and address.startswith(("http://", "https://")):
            self.label = f"The MCP server at {urlsplit(address).netloc.rpartition('@')[2]}"
            allowed = {"headers"}
        elif isinstance(address, (list, tuple)) and address:
            self.label = f'The MCP server "{address[0]}"'
            allowed = {"env", "cwd"}
        elif callable(address):
            self.label = "The MCP server"
            allowed = set()
        else:
            raise ConfigError(
                'An MCP server is an http(s) URL, a command as a list such as ["python", "server.py"], '
                "or a function that returns an mcp.Client."
            )
        allowed |= {"prefix", "timeout", "connect_timeout"}
        for name in options.keys() - allowed:
            raise ConfigError(f'{self.label} takes no option "{name}". {nearest(name, allowed)}')

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        address = self._address
        if isinstance(address, str):
            # Each request has a limit of its own, so HTTP needs none for reading.
            timeout = httpx2.Timeout(self.connect_timeout, read=None)
            async with httpx2.AsyncClient(headers=self._options.get("headers"), timeout=timeout) as http:
                transport = streamable_http_client(address, http_client=http, keep_open_on_network_error=True)
                async with Client(transport) as client:
                    yield client
        else:
            async with address() if callable(address) else self._process(address) as client:
                yield client

    def _process(self, words: Sequence[str | os.PathLike[str]]) -> Client:
        command, *args = [os.fspath(word) for word in words]
        env = dict(self._options.get("env", {}))
        parameters = StdioServerParameters(command=command, args=args, env=env, cwd=self._cwd)
        # Celery and Jupyter replace `sys.stderr` with an object that a process cannot write to.
        return Client(stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr))

    def describe(self, error: BaseException) -> str:
        """What went wrong, out of the groups that the client's tasks wrap it in, and without the URL."""
        while inner := getattr(error, "exceptions", None):
            error = inner[0]
        text = str(error) or type(error).__name__
        return text.replace(self._address, "its URL") if isinstance(self._address, str) else text
