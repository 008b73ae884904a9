"""The library that traces are replayed on, called through its sync or its async methods."""

import asyncio
import importlib
import time
from collections.abc import AsyncIterator, Coroutine
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

import sharedgraph

T = TypeVar("T")


def langgraph() -> SimpleNamespace:
    """LangGraph Python, which must be installed, under sharedgraph's names."""
    parts = ("graph", "types", "config", "checkpoint.memory", "store.memory", "cache.memory")
    names: dict[str, Any] = {}
    for module in ("langchain_core.messages", *[f"langgraph.{part}" for part in parts]):
        found = importlib.import_module(module)
        names.update({name: getattr(found, name) for name in dir(found)})
    return SimpleNamespace(**names, MemoryStore=names["InMemoryStore"], MemoryCache=names["InMemoryCache"])


@dataclass(frozen=True)
class Runtime:
    """The replay is written once, as coroutines. In sync mode they never suspend."""

    use_async: bool = False
    lib: Any = sharedgraph

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        if self.use_async:
            return asyncio.run(work)
        try:
            work.send(None)
        except StopIteration as done:
            result: T = done.value
            return result
        raise RuntimeError("A coroutine suspended in sync mode.")

    async def call(self, graph: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if self.use_async:
            return await getattr(graph, "a" + method)(*args, **kwargs)
        return getattr(graph, method)(*args, **kwargs)

    async def each(self, graph: Any, method: str, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        if self.use_async:
            async for item in getattr(graph, "a" + method)(*args, **kwargs):
                yield item
        else:
            for item in getattr(graph, method)(*args, **kwargs):
                yield item

    async def sleep(self, seconds: float) -> None:
        if self.use_async:
            await asyncio.sleep(seconds)
        else:
            time.sleep(seconds)
