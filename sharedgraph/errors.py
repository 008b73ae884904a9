"""The errors that running a graph can raise. Each names the culprit and the remedy."""

from collections.abc import Iterable


class SharedGraphError(Exception):
    """The root of every error that sharedgraph raises. A node's own exception is never wrapped."""


class InvalidGraphError(SharedGraphError, ValueError):
    """The graph, or one of its schemas, cannot be built as described."""


class ConfigError(SharedGraphError, ValueError):
    """A call lacks something that it needs, or has an option that makes no sense."""


class InvalidUpdateError(SharedGraphError, ValueError):
    """An input or a node's update cannot be applied to the state."""


class InvalidMessageError(SharedGraphError, ValueError):
    """A value cannot be read as a chat message."""


class UnknownNodeError(SharedGraphError, ValueError):
    """A route, a `Send`, an `as_node` or a saved thread names a node that the graph lacks."""


class AsyncNodeError(SharedGraphError):
    """An async function was reached under `invoke` or `stream`, which have no event loop."""


class GraphRecursionError(SharedGraphError, RecursionError):
    """A run used all the steps that its `recursion_limit` allows."""


class GraphDrained(SharedGraphError):
    """A run stopped between two steps because its `RunControl` asked it to. Go on with None as the input."""

    def __init__(self, reason: str = "shutdown") -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"The run was drained: {self.reason}"


class NodeTimeoutError(SharedGraphError, TimeoutError):
    """An attempt of a node passed its `timeout`. `kind` is "run" or "idle", and the times are seconds."""

    def __init__(self, node: str, kind: str, timeout: float, elapsed: float) -> None:
        super().__init__(f'Node "{node}" passed its {kind} timeout of {timeout:g} s, after {elapsed:.3f} s.')
        self.node = node
        self.kind = kind
        self.timeout = timeout
        self.elapsed = elapsed

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.node, self.kind, self.timeout, self.elapsed)


class StepTimeoutError(SharedGraphError, TimeoutError):
    """A step passed the graph's `step_timeout`. Its nodes neither retry nor handle this."""


class MissingScopeError(SharedGraphError, ValueError):
    """A scope key, such as `user_id`, has no usable value."""


class ScopeMismatchError(SharedGraphError):
    """A call names another owner than the thread's, or gives one scope key two values."""


class ResumeError(SharedGraphError):
    """A resume does not answer a question that the thread is asking."""


class ThreadBusyError(SharedGraphError):
    """Another run holds the thread."""


class RunConflictError(SharedGraphError):
    """A `run_id` was repeated with other input, or after the thread had moved on without it."""


class CheckpointNotFoundError(SharedGraphError, LookupError):
    """The thread has no such checkpoint."""


class SerializationError(SharedGraphError):
    """A value cannot be saved so that it comes back the same, or a saved value cannot be rebuilt."""


class MissingExtraError(SharedGraphError, ImportError):
    """A feature needs an optional package that is not installed."""


class StorageError(SharedGraphError):
    """A saver or store could not do what was asked."""


class LeaseLostError(StorageError):
    """A run tried to save after it had lost its thread. Nothing was saved."""


def is_time_limit(error: BaseException) -> bool:
    """Whether a worker's time limit caused this error. It ends the run, so nothing may handle or retry it.

    Celery raises it in whatever code is running, which may wrap it. It is known by name, to spare the import.
    """
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    return any(type(cause).__name__ == "SoftTimeLimitExceeded" for cause in causes)


def nearest(name: object, known: Iterable[str]) -> str:
    """A sentence that points from a misspelt name to the known one most like it."""
    from difflib import get_close_matches

    by_spelling = {other.lower().replace("_", ""): other for other in known}
    spelling = str(name).lower().replace("_", "")
    matches = get_close_matches(spelling, by_spelling, n=1, cutoff=0)
    return f'The nearest is "{by_spelling[matches[0]]}".' if matches else "There are none."
