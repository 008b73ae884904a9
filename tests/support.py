"""Helpers that tests in every folder use."""

import asyncio
import os
import sys

import pytest

from sharedgraph import START, StateGraph

HAS_MCP = sys.version_info >= (3, 11)  # The mcp package needs it.


def service(variable):
    """The address of a service that `.ci/run` starts. Without it a test is skipped, or in CI fails."""
    if value := os.environ.get(variable):
        return value
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{variable} is not set; see .ci/services")


def thread(thread_id="t", **scope):
    return {"configurable": {"thread_id": thread_id, **scope}}


def chain(schema, *nodes, **options):
    """A graph that runs these functions, or (name, function) pairs, one after another."""
    first = nodes[0][0] if isinstance(nodes[0], tuple) else nodes[0].__name__
    return StateGraph(schema).add_sequence(nodes).add_edge(START, first).compile(**options)


def side_by_side(schema, *nodes, **options):
    """A graph that runs these functions in one step."""
    builder = StateGraph(schema)
    for node in nodes:
        builder.add_node(node).add_edge(START, node.__name__)
    return builder.compile(**options)


class Through:
    """Calls a graph's or a store's methods directly, or their `a…` forms on an event loop.

    `through(graph).invoke(...)` lets one test serve both. What iterates comes back as a list.
    """

    def __init__(self, target, use_async):
        self._target, self._use_async = target, use_async

    def __getattr__(self, name):
        def call(*args, **kwargs):
            if not self._use_async:
                result = getattr(self._target, name)(*args, **kwargs)
                return list(result) if hasattr(result, "__next__") else result

            async def main():
                result = getattr(self._target, "a" + name)(*args, **kwargs)
                return [item async for item in result] if hasattr(result, "__anext__") else await result

            return asyncio.run(main())

        return call
