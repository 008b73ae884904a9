"""The `runtime` that a node can ask for. What few nodes read is worked out only when it is read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from sharedgraph.control import RunControl
from sharedgraph.engine.clock import note_progress
from sharedgraph.program.config import CALLER, RunnableConfig
from sharedgraph.storage.store import BaseStore

ContextT = TypeVar("ContextT")

StreamWriter: TypeAlias = Callable[[Any], None]
"""The type of a node's `writer`, which sends a chunk to the `custom` stream."""


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    """Which attempt of which task is running. `node_first_attempt_time` is in seconds since 1970."""

    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    thread_id: str | None = None
    run_id: str | None = None
    node_attempt: int = 1
    node_first_attempt_time: float | None = None


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """The assistant and graph that a server is running, and the user that it has authenticated."""

    assistant_id: str
    graph_id: str
    user: Any = None


def drop_chunk(chunk: Any) -> None:
    """The writer of code that is not part of a run."""


@dataclass(frozen=True)
class Runtime(Generic[ContextT]):
    """What a node gets as `runtime`. A test can make its own, such as `Runtime(context=...)`."""

    context: ContextT = None  # type: ignore[assignment]
    store: BaseStore | Any = None  # `Any`, so that a node whose graph has a store need not check for None.
    stream_writer: StreamWriter = drop_chunk
    config: RunnableConfig = field(default_factory=RunnableConfig)

    @property
    def execution_info(self) -> ExecutionInfo | None:
        node: Any = self.config.get(CALLER)
        return node.execution_info if node else None

    @property
    def previous(self) -> Any:
        """In an entrypoint or its tasks, what the last call on this thread saved."""
        node: Any = self.config.get(CALLER)
        return node.previous if node else None

    @property
    def control(self) -> RunControl | None:
        node: Any = self.config.get(CALLER)
        return node.control if node else None

    def heartbeat(self) -> None:
        """Show that the node is making progress, which restarts its `idle_timeout`."""
        note_progress(heartbeat=True)

    @property
    def server_info(self) -> ServerInfo | None:
        """None unless the config names an assistant, a graph or a user, as a server's does."""
        configurable = self.config.get("configurable", {})
        named = {**self.config.get("metadata", {}), **configurable}
        assistant_id = named.get("assistant_id")
        graph_id = named.get("graph_id")
        user = configurable.get("langgraph_auth_user")
        if not ("identity" in user if isinstance(user, Mapping) else hasattr(user, "identity")):
            user = None
        if assistant_id is None and graph_id is None and user is None:
            return None
        return ServerInfo(str(assistant_id or ""), str(graph_id or ""), user)
