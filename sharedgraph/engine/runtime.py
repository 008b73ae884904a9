"""What code inside a node can ask of the run around it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from sharedgraph.concurrency.host import BLOCKING, Host
from sharedgraph.errors import ConfigError
from sharedgraph.program.config import RunnableConfig
from sharedgraph.storage.store import BaseStore

if TYPE_CHECKING:
    from sharedgraph.engine.job import Job

ContextT = TypeVar("ContextT")

StreamWriter: TypeAlias = Callable[[Any], None]
"""The type of a node's `writer`, which sends a chunk to the `custom` stream."""

CURRENT_JOB: ContextVar["Job | None"] = ContextVar("sharedgraph_job", default=None)


@dataclass(frozen=True)
class Runtime(Generic[ContextT]):
    """What a node gets as `runtime`."""

    context: ContextT
    store: BaseStore | None
    stream_writer: StreamWriter
    config: RunnableConfig


def _job(caller: str) -> "Job":
    job = CURRENT_JOB.get()
    if job is None:
        raise ConfigError(
            f"{caller}() works only inside a running node. From a thread that the node starts, "
            "call it through contextvars.copy_context().run."
        )
    return job


def interrupt(value: Any) -> Any:
    """Pause the run and ask its caller `value`. After `Command(resume=answer)`, return the answer.

    The node starts again from its top when it is resumed, so what it did before asking happens twice.
    """
    return _job("interrupt").ask(value)


def get_config() -> RunnableConfig:
    """The config of the running node."""
    return _job("get_config").config


def get_store() -> BaseStore:
    """The store of the running graph."""
    store = _job("get_store").store
    if store is None:
        raise ConfigError("This graph has no store. Pass store= to compile.")
    return store


def get_runtime(context_schema: type[ContextT] | None = None) -> Runtime[ContextT]:
    """The runtime of the running node. `context_schema` only informs type checkers."""
    return _job("get_runtime").runtime


def get_stream_writer() -> StreamWriter:
    """A function that sends chunks to the `custom` stream. Outside a run it drops them."""
    job = CURRENT_JOB.get()
    return job.writer if job else lambda chunk: None


def blocking_host() -> Host:
    """The host of a sync call. On a worker thread of an async run it can still reach that run's loop."""
    job = CURRENT_JOB.get()
    if job is None or job.host.loop is None:
        return BLOCKING
    from asyncio import _get_running_loop

    return BLOCKING if _get_running_loop() else Host(job.host.loop)
