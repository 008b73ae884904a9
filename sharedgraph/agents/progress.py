"""Tools that yield. Each value goes to the `tools` stream as an `on_tool_event`."""

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from typing import Any

from sharedgraph.engine import current_context, note_progress
from sharedgraph.state.isolation import copy_value

Report = Callable[[Any], None]


def reporter(name: str, call_id: str | None) -> Report:
    """The function that streams what one call of a tool yields."""
    context = current_context()

    def report(data: Any) -> None:
        note_progress()
        if context and context.streams("tools"):
            event = {"event": "on_tool_event", "toolCallId": call_id, "name": name, "data": copy_value(data)}
            context.emit("tools", event)

    return report


def drain(steps: Generator[Any, None, Any], report: Report) -> Any:
    """What a generator returns, or else the last value that it yields."""
    last = None
    with closing(steps):
        while True:
            try:
                last = next(steps)
            except StopIteration as end:
                return last if end.value is None else end.value
            report(last)


async def adrain(steps: AsyncGenerator[Any, None], report: Report) -> Any:
    """The last value that an async generator yields, since it cannot return one."""
    last = None
    async with aclosing(steps):
        async for last in steps:
            report(last)
    return last
