"""What a run leaves for whoever debugs it: a note on a node's exception, and the debug log.

Neither holds anything but names, numbers and the thread's id. A state's values and an error's own text
may be a user's messages or an API key.
"""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger


def debug_log() -> "Logger | None":
    """The logger, if it is on. It cannot be before the program has imported `logging`, which is slow."""
    if "logging" not in sys.modules:
        return None
    if not _LOGGER:
        import logging

        _LOGGER.append(logging.getLogger("sharedgraph"))
    return _LOGGER[0] if _LOGGER[0].isEnabledFor(_DEBUG) else None


_LOGGER: "list[Logger]" = []
_DEBUG = 10
_NOTE = "Raised in "


def describe_step(step: int, ns: str, thread_id: str) -> str:
    described = f"step {step}"
    if ns:
        described += f" of subgraph {ns!r}"
    if thread_id:
        described += f", thread {thread_id!r}"
    return described


def add_note(error: Exception, node: str, step: str) -> None:
    """Name the node in the error's traceback. Python shows `__notes__` from 3.11 on.

    The innermost node comes first. An exception that is raised again and again keeps only its latest
    notes, so that one user's error never names another's thread.
    """
    notes = vars(error).setdefault("__notes__", [])
    thread = step.partition(", thread ")[1:]
    place = f"{_NOTE}{node}, at "
    notes[:] = [
        note
        for note in notes
        if not str(note).startswith(_NOTE)
        or (not note.startswith(place) and note.partition(", thread ")[1:] == thread)
    ]
    notes.append(place + step)
