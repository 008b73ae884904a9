"""The clock of an attempt that has a timeout.

A thread cannot be stopped, so an attempt that has timed out may go on beside the next one. The two share
their task, but not their context variables. That is how the engine tells them apart: all that the late
attempt calls or has started finds an expired clock here, and may change nothing.
"""

from contextvars import ContextVar
from time import monotonic


class Clock:
    """When an attempt last made progress. `outer` is the clock of an attempt that it runs inside."""

    __slots__ = ("_any_progress", "_expired", "_outer", "last_progress")

    def __init__(self, any_progress: bool, outer: "Clock | None") -> None:
        self._any_progress = any_progress  # Otherwise only a heartbeat counts.
        self._outer = outer
        self._expired = False
        self.last_progress = monotonic()

    def note_progress(self, heartbeat: bool) -> None:
        if heartbeat or self._any_progress:
            self.last_progress = monotonic()
        if self._outer:
            self._outer.note_progress(heartbeat)

    def expire(self) -> None:
        self._expired = True

    @property
    def expired(self) -> bool:
        return self._expired or (self._outer is not None and self._outer.expired)


CLOCK: ContextVar[Clock | None] = ContextVar("sharedgraph_clock", default=None)


def note_progress(heartbeat: bool = False) -> None:
    """Restart the idle timeouts around the running code."""
    if clock := CLOCK.get():
        clock.note_progress(heartbeat)


def has_timed_out() -> bool:
    """Whether the running code is part of an attempt that has been given up."""
    clock = CLOCK.get()
    return clock is not None and clock.expired
