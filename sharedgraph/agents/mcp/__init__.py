"""The tools of an MCP server, on the official `mcp` package."""

from sharedgraph.errors import MissingExtraError

try:
    import mcp  # noqa: F401
except ImportError as error:
    raise MissingExtraError(
        'MCP tools need Python 3.11 and the mcp package. Run: pip install "sharedgraph[mcp]"'
    ) from error
