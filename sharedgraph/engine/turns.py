"""Makes the runs on one thread take turns.

Callers in one process stand in line, in the order that they came. The first in line then takes the
saver's lease, which keeps other processes out.
"""

import threading
import time
from collections import deque

from sharedgraph.concurrency.forks import ForkSafe, in_forked_child
from sharedgraph.concurrency.host import Host, Wakeup
from sharedgraph.concurrency.stream import Stream
from sharedgraph.errors import ThreadBusyError
from sharedgraph.storage.saver import BaseSaver, Lease

_lines: dict[tuple[BaseSaver, str], deque["Turn"]] = {}
_guard = ForkSafe()  # Re-entrant, because collecting a dropped stream can free a thread at any point.

in_forked_child(_lines.clear)


class Turn:
    """One caller's place in line. Call `leave` however the wait ends."""

    __slots__ = ("_host", "_line", "_os_thread", "_saver", "_stream", "_thread_id", "_wakeup", "lease")

    def __init__(self, saver: BaseSaver, thread_id: str, host: Host, stream: Stream | None) -> None:
        self.lease: Lease | None = None
        self._saver = saver
        self._thread_id = thread_id
        self._host = host
        self._stream = stream
        self._wakeup: Wakeup | None = None
        self._os_thread = threading.get_ident()
        with _guard.lock:
            self._line = _lines.setdefault((saver, thread_id), deque())
            self._line.append(self)

    async def try_take(self) -> bool:
        if self._line[0] is self:
            await self._host.storage(self._saver.blocking, self._acquire)
        return self.lease is not None

    def _acquire(self) -> None:
        self.lease = self._saver.acquire(self._thread_id)

    async def wait(self, timeout: float) -> None:
        """Keep trying for `timeout` seconds, after `try_take` has failed."""
        if self._waits_for_itself(self._line[0]):
            raise ThreadBusyError(
                f'Thread "{self._thread_id}" is held by a stream or run that cannot go on while this call '
                "waits. Read that stream to its end or close it first."
            )
        deadline = time.monotonic() + timeout
        pause = 0.002
        self._wakeup = self._host.wakeup()
        while not await self.try_take():
            left = deadline - time.monotonic()
            if left <= 0:
                raise ThreadBusyError(
                    f'Thread "{self._thread_id}" was still busy with another run after {timeout:g} s. '
                    "Try again, or raise busy_timeout."
                )
            # The first in line has to ask the database again. The others are told when they move up.
            await self._wakeup.wait(min(left, pause if self._line[0] is self else 60))
            pause = min(pause * 1.5, 0.1)

    def _waits_for_itself(self, holder: "Turn") -> bool:
        if holder is self:
            return False
        here = threading.get_ident()
        if holder._host.is_async and not self._host.is_async:
            return holder._os_thread == here  # This call would block the holder's event loop.
        if holder._stream is None:
            return False
        if not holder._host.is_async:
            return holder._stream.is_read_by(here)
        from asyncio import current_task

        return holder._stream.is_read_by(current_task())

    async def leave(self) -> None:
        try:
            if self.lease and not self.lease.released:
                await self._host.storage(self._saver.blocking, self._saver.release, self.lease)
        finally:
            with _guard.lock:
                self._line.remove(self)
                if not self._line:
                    _lines.pop((self._saver, self._thread_id), None)
                elif wakeup := self._line[0]._wakeup:
                    wakeup.set()
