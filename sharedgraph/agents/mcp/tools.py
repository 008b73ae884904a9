"""`mcp_tools`: the tools of an MCP server, as tools of ours."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any
from zlib import crc32

import anyio
from mcp import Client, types
from typing_extensions import Self, Unpack

from sharedgraph.agents.mcp.connection import Connection
from sharedgraph.agents.mcp.content import read_result
from sharedgraph.agents.mcp.servers import Address, MCPOptions, Server
from sharedgraph.agents.tools import Tool, ToolServerError
from sharedgraph.concurrency.host import BLOCKING, AsyncHost, Host, run_sync
from sharedgraph.messages import ToolMessage
from sharedgraph.models.signature import Signature

_LONGEST_NAME = 64  # MCP allows 128 characters, and dots, but providers do not.


class MCPTools(list[Tool]):
    """A list of one MCP server's tools. It keeps their connection open until `close` or the program's end."""

    def __init__(self, tools: list[Tool], connection: Connection) -> None:
        super().__init__(tools)
        self._connection = connection

    def close(self) -> None:
        """Disconnect, and stop the server if it was started from a command."""
        self._connection.close()

    async def aclose(self) -> None:
        """`close` without blocking the event loop."""
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def mcp_tools(server: Address, /, **options: Unpack[MCPOptions]) -> MCPTools:
    """Connect to an MCP server and return its tools, which work in sync and async runs alike.

    `server` is a URL (with `headers=`), a command as a list (with `env=` and `cwd=`), or a function that
    returns an `mcp.Client`. `prefix` goes before each tool's name. `timeout` is the seconds that one call
    may take, and `connect_timeout` those that the server may take to start. Both are 60 by default.
    """
    return run_sync(_open(BLOCKING, server, options))


async def amcp_tools(server: Address, /, **options: Unpack[MCPOptions]) -> MCPTools:
    """`mcp_tools` without blocking the event loop."""
    return await _open(AsyncHost(), server, options)


async def _open(host: Host, address: Address, options: MCPOptions) -> MCPTools:
    server = Server(address, options)
    connection = Connection(server)
    try:
        listed = await connection.send(host, lambda client: _list_tools(client, server.connect_timeout))
        return MCPTools([_MCPTool(each, connection, options) for each in listed], connection)
    except BaseException:
        await host.thread(connection.close)
        raise


async def _list_tools(client: Client, timeout: float) -> list[types.Tool]:
    with anyio.fail_after(timeout):
        page = await client.list_tools()
        tools = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            tools += page.tools
    return tools


class _MCPTool(Tool):
    """One tool of a server, which checks the arguments itself."""

    def __init__(self, listed: types.Tool, connection: Connection, options: MCPOptions) -> None:
        self._remote_name = listed.name
        self._connection = connection
        self._timeout = options.get("timeout", 60)
        name = _model_name(options.get("prefix", "") + listed.name)

        def call(**arguments: Any) -> Any:
            return self.invoke(arguments)

        signature = Signature(call, name, listed.input_schema)
        super().__init__(call, name, signature, listed.description, response_format="content_and_artifact")
        self.is_async = True  # In an async run it waits on the loop, and so can be cancelled.

    async def apply(
        self, host: Host, args: Mapping[str, Any], keywords: dict[str, Any], id: str | None
    ) -> Any:
        try:
            result = await self._connection.send(
                host, lambda client: client.call_tool(self._remote_name, keywords, self._timeout)
            )
        except ToolServerError as error:
            # Or the model would take it for a call that is safe to repeat.
            raise ToolServerError(f"{str(error).rstrip('.')}. The call may have taken effect.") from None
        content, artifact = read_result(result)
        if result.is_error:
            raise ToolServerError(ToolMessage(content, "").text or f'Tool "{self.name}" failed.')
        return content, artifact


def _model_name(name: str) -> str:
    """A name that every provider takes. One that had to change gets a checksum, to stay unlike the others."""
    safe = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    if safe == name and len(name) <= _LONGEST_NAME:
        return name
    checksum = f"_{crc32(name.encode()):08x}"
    return safe[: _LONGEST_NAME - len(checksum)] + checksum
