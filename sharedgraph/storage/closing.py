"""Lets a saver or a store be used in `with` and `async with`."""

from typing import TypeVar

from sharedgraph.storage.awaitable import awaitable

C = TypeVar("C", bound="Closing")


class Closing:
    def close(self) -> None:
        """Give up its connections, if it has any."""

    aclose = awaitable(close)

    def __enter__(self: C) -> C:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self: C) -> C:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
