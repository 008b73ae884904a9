"""What savers and stores have in common: `blocking`, `durable`, closing and clearing the disk."""

from typing import TypeVar

from sharedgraph.storage.awaitable import awaitable

C = TypeVar("C", bound="Closing")


class Closing:
    """The base of savers and stores."""

    blocking = True
    """Whether a call may wait, so that async code must move it off the event loop."""

    durable = True
    """Whether what it keeps outlives the process."""

    def close(self) -> None:
        """Give up its connections, if it has any."""

    def scrub(self) -> None:
        """Clear what deleted data has left on disk, without holding up other calls."""

    def vacuum(self) -> None:
        """Rebuild a SQLite file, so that it shrinks and keeps no scrap of what was deleted."""

    aclose = awaitable(close)
    avacuum = awaitable(vacuum)

    def __enter__(self: C) -> C:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self: C) -> C:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
