"""A real MCP server. It speaks over stdio, or over HTTP on the listening socket whose number it is given."""

import asyncio
import os
import socket
import sys

import uvicorn
from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("shop", log_level="CRITICAL")
waiting = set()


class Line(BaseModel):
    item: str
    count: int = 1


@server.tool()
def total(lines: list[Line], discount: int = 0) -> int:
    """Price an order."""
    return 30 * sum(line.count for line in lines) - discount


@server.tool()
def photo():
    """Show the kettle."""
    sound = types.AudioContent(data="AAAA", mime_type="audio/wav")
    return ["The kettle.", Image(data=b"\x89PNG", format="png"), sound]


@server.tool(name="till.refund")
def refund():
    raise ToolError("The till is locked.")


@server.tool()
async def hang():
    waiting.add(task := asyncio.current_task())
    try:
        await asyncio.Event().wait()
    finally:
        waiting.remove(task)


@server.tool()
async def until_waiting(count: int) -> str:
    while len(waiting) != count:
        await asyncio.sleep(0.01)
    return "ok"


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def crash():
    os._exit(1)


@server.tool()
def setting(name: str, context: Context) -> str:
    return os.environ.get(name) or (context.headers or {}).get(name, "unset")


if sys.argv[1:]:
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
