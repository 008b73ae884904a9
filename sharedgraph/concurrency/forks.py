"""Lets a module drop, in a forked child, the locks and the work of threads that the child does not have."""

import os
from collections.abc import Callable


def in_forked_child(reset: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows cannot fork.
        os.register_at_fork(after_in_child=reset)
