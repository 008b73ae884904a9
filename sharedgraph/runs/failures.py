"""How a recorded run can fail, and how an exception gets from its worker to its caller."""

import sys
from contextlib import suppress
from traceback import format_exception
from typing import Any

from sharedgraph.codec import decode, encode
from sharedgraph.errors import SerializationError, SharedGraphError
from sharedgraph.program.secrets import safe_error


class DeliveryError(SharedGraphError):
    """The workers gave up on a run: none has its graph, it kept killing them, or Celery stopped it."""


class RunCancelledError(SharedGraphError):
    """The run was cancelled. Its thread keeps the steps that had finished."""


class RunTimeoutError(SharedGraphError):
    """The run was stopped at its time limit. Its thread keeps the steps that had finished."""


class RunNotFoundError(SharedGraphError, LookupError):
    """This caller has no run with that id on that thread, or its result has expired."""


class StillRunningError(SharedGraphError, TimeoutError):
    """A wait for a run timed out. The run goes on, and can be waited for again."""


class RemoteError(SharedGraphError):
    """Stands for a worker's exception that cannot be rebuilt here. It also carries a worker's traceback."""


def pack_error(error: BaseException) -> bytes:
    error = safe_error(error)
    cls = type(error)
    parts = None
    with suppress(SerializationError):
        parts = encode([_builtin(cls).__reduce__(error)[1], vars(error)])
    return encode([cls.__module__, cls.__qualname__, str(error), parts, "".join(format_exception(error))])


def describe_error(data: bytes) -> tuple[str, str]:
    """A packed error's class name and text."""
    _, name, text, _, _ = decode(data)
    return name, text


def unpack_error(data: bytes) -> Exception:
    """The same exception if it can be had whole. As in the codec, nothing is imported or run to get it."""
    module, name, text, parts, traceback = decode(data)
    cls: Any = sys.modules.get(module)
    for part in name.split("."):
        cls = getattr(cls, "__dict__", {}).get(part)
    error: Exception = RemoteError(f"{module}.{name}: {text}".removeprefix("builtins."))
    if parts and isinstance(cls, type) and issubclass(cls, Exception):
        with suppress(Exception):
            args, attributes = decode(parts)
            same = _builtin(cls).__new__(cls, *args)
            _builtin(cls).__init__(same, *args)
            vars(same).update(attributes)
            error = same if str(same) == text else error
    error.__cause__ = RemoteError(f"On the worker:\n{traceback}")
    return error


def _builtin(cls: type) -> Any:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")
