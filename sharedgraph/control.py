"""The values with which users steer a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from typing import Any, ClassVar, Final, Generic, Literal, NamedTuple, TypeVar

from sharedgraph.codec.types import Form, add_form
from sharedgraph.errors import InvalidGraphError, NodeTimeoutError, SharedGraphError, is_time_limit

N = TypeVar("N")

START: Final = "__start__"
"""The source of a graph's first edges."""
END: Final = "__end__"
"""The target that ends a branch."""
INTERRUPT: Final = "__interrupt__"


class _Unset(Enum):
    UNSET = "unset"

    def __repr__(self) -> str:
        return "<unset>"


UNSET: Final = _Unset.UNSET


@dataclass(slots=True)
class Send:
    """Runs `node` in the next step with `arg` in place of the state. Return several to fan out.

    A `timeout` replaces the node's own for this task.
    """

    node: str
    arg: Any
    timeout: "float | timedelta | TimeoutPolicy | None" = field(default=None, kw_only=True)


@dataclass(kw_only=True)
class Command(Generic[N]):
    """An update and a route in one, from a node; or, as a run's input, the answer to an interrupt.

    return Command(update={"score": 3}, goto="review")
    graph.invoke(Command(resume="yes"), config)
    """

    PARENT: ClassVar[str] = "__parent__"

    update: Any = None
    goto: str | Send | Sequence[str | Send] = ()
    resume: Any = UNSET
    graph: str | None = None


def targets_of(command: Command[Any]) -> Sequence[Any]:
    """Its `goto`, which may be one target or several."""
    goto = command.goto
    if isinstance(goto, (list, tuple)):
        return goto
    return [goto] if goto else []


@dataclass(frozen=True, slots=True)
class Interrupt:
    """A question that a paused run is asking. Answer it with `Command(resume={id: answer})`."""

    value: Any
    id: str
    response_schema: dict[str, Any] | None = None  # The JSON Schema of the answer that it wants.


class StateUpdate(NamedTuple):
    """One update for `bulk_update_state`: `values`, as if the node `as_node` had returned them."""

    values: Any
    as_node: str | None = None


class RunControl:
    """Stops a run between two steps, from any thread or signal handler. Pass it to a call as `control=`."""

    __slots__ = ("_reason",)

    def __init__(self) -> None:
        self._reason: str | None = None

    def request_drain(self, reason: str = "shutdown") -> None:
        """Let the running nodes finish. If more is due after them, the run raises `GraphDrained`."""
        self._reason = reason

    @property
    def drain_requested(self) -> bool:
        return self._reason is not None

    @property
    def drain_reason(self) -> str | None:
        return self._reason


def _worth_retrying(error: Exception) -> bool:
    """JS's rule: all but a request that the server refused. Our own errors mostly only repeat."""
    if isinstance(error, SharedGraphError):
        return isinstance(error, (ConnectionError, NodeTimeoutError))
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    return status not in (*range(400, 408), 409) and getattr(error, "code", None) != "insufficient_quota"


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """How a node is tried again after it raises. Intervals are in seconds; jitter adds up to one more."""

    max_attempts: int = 3
    initial_interval: float = 0.5
    backoff_factor: float = 2
    max_interval: float = 128
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = _worth_retrying

    def covers(self, error: Exception) -> bool:
        if is_time_limit(error):
            return False
        if isinstance(self.retry_on, type):
            return isinstance(error, self.retry_on)
        return (
            bool(self.retry_on(error)) if callable(self.retry_on) else isinstance(error, tuple(self.retry_on))
        )

    def delay(self, failures: int) -> float:
        from random import random

        interval = min(
            self.max_interval, self.initial_interval * self.backoff_factor ** min(failures - 1, 200)
        )
        return interval + random() if self.jitter else interval


@dataclass(frozen=True, kw_only=True)
class CachePolicy:
    """Reuses a node's result for the same input, or the same `key_func(input)`, for `ttl` seconds."""

    key_func: Callable[[Any], Any] | None = None
    ttl: float | None = None


@dataclass(frozen=True, kw_only=True)
class TimeoutPolicy:
    """Limits each attempt of a node: in all by `run_timeout`, and without progress by `idle_timeout`.

    Progress is a call of `runtime.heartbeat()`. With `refresh_on="auto"` it is also a streamed chunk, a
    model's token, and the start of a tool call or of a subgraph's node.
    """

    run_timeout: float | timedelta | None = None
    idle_timeout: float | timedelta | None = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"

    def __post_init__(self) -> None:
        if self.refresh_on not in ("auto", "heartbeat"):
            raise InvalidGraphError(f'refresh_on is "auto" or "heartbeat", not {self.refresh_on!r}.')
        if [self.seconds("run"), self.seconds("idle")] == [None, None]:
            raise InvalidGraphError("A TimeoutPolicy needs a run_timeout, an idle_timeout or both.")

    @classmethod
    def coerce(cls, timeout: "float | timedelta | TimeoutPolicy | None") -> "TimeoutPolicy | None":
        """A bare duration is a `run_timeout`."""
        if timeout is None or isinstance(timeout, TimeoutPolicy):
            return timeout
        return cls(run_timeout=timeout)

    def seconds(self, kind: Literal["run", "idle"]) -> float | None:
        return to_seconds(self.run_timeout if kind == "run" else self.idle_timeout, f"{kind}_timeout")


def to_seconds(duration: float | timedelta | None, name: str) -> float | None:
    if duration is None:
        return None
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not (type(seconds) in (int, float) and 0 < seconds < 1e9):
        raise InvalidGraphError(f"{name} must be seconds or a timedelta greater than 0, not {duration!r}.")
    return seconds


@dataclass(frozen=True, slots=True)
class NodeError:
    """What an `error_handler` gets: the name of the node that failed, and what it raised."""

    node: str
    error: Exception


def _dump_send(send: Send) -> list[Any]:
    policy = TimeoutPolicy.coerce(send.timeout)
    if policy is None:
        return [send.node, send.arg]
    return [send.node, send.arg, policy.seconds("run"), policy.seconds("idle"), policy.refresh_on]


def _load_send(parts: list[Any]) -> Send:
    node, arg, *limits = parts
    if not limits:
        return Send(node, arg)
    run, idle, refresh_on = limits
    return Send(node, arg, timeout=TimeoutPolicy(run_timeout=run, idle_timeout=idle, refresh_on=refresh_on))


def _dump_interrupt(interrupt: Interrupt) -> list[Any]:
    parts = [interrupt.value, interrupt.id]
    return parts if interrupt.response_schema is None else [*parts, interrupt.response_schema]


def _dump_command(command: Command[Any]) -> dict[str, Any]:
    return {name: value for name, value in vars(command).items() if value is not UNSET and name[0] != "_"}


add_form(Send, Form("Send", _dump_send, _load_send, nests=True))
add_form(Command, Form("Command", _dump_command, lambda parts: Command(**parts), nests=True))
add_form(Interrupt, Form("Interrupt", _dump_interrupt, lambda parts: Interrupt(*parts), nests=True))
