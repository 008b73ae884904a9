"""Lets a module drop, in a forked child, the locks and the work of threads that the child does not have."""

import os
import threading
from collections.abc import Callable


def in_forked_child(reset: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows cannot fork.
        os.register_at_fork(after_in_child=reset)


class ForkSafe:
    """A module's re-entrant `lock`. A forked child gets a new one, as another thread may have held it."""

    def __init__(self) -> None:
        self._renew()
        in_forked_child(self._renew)

    def _renew(self) -> None:
        self.lock = threading.RLock()
