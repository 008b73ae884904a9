"""All that recorded runs ask of the engine: to check a call, and to execute one."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from sharedgraph.concurrency.host import Host
from sharedgraph.control import UNSET, Command
from sharedgraph.engine import Listener, RunHandle, is_answer_map, open_interrupt_ids
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.program.secrets import safe_error
from sharedgraph.storage.saver import BaseSaver

Graph = CompiledStateGraph[Any, Any]


def checked_call(graph: Graph, config: Mapping[str, Any]) -> RunHandle:
    """A call that will not be executed. Making it raises the mistakes that need no database."""
    call = graph.open_run(None, config, detached=True)
    Listener(stream_mode_of(call))
    return call


def stream_mode_of(call: RunHandle) -> Any:
    return call.config.get("stream_mode", "updates")


def is_bare_answer(input: Any) -> bool:
    """Whether this resumes a thread without saying which interrupt it answers."""
    return isinstance(input, Command) and input.resume is not UNSET and not is_answer_map(input.resume)


def open_interrupts(saver: BaseSaver, thread_id: str) -> list[Any]:
    """The thread's newest checkpoint, and the interrupts that it waits at."""
    saved = saver.load(thread_id, "")
    if saved is None:
        return []
    return [saved[0].id, *open_interrupt_ids(saved)]


async def call_graph(
    graph: Graph,
    saver: BaseSaver,
    input: Any,
    config: Mapping[str, Any],
    host: Host,
    publish: Callable[[Any], None],
) -> Any:
    """Run the graph on this saver, and return its result. Any thread may `publish`, but one at a time."""
    handle = graph.with_storage(checkpointer=saver).open_run(input, config, detached=True)
    listener = _Publisher(config["stream_mode"], handle.config.get("subgraphs", False), publish)
    # The result has only the output's keys, and so must the chunks: both are read outside the graph.
    handle.listen(listener)
    try:
        return await handle.execute(host)
    finally:
        for chunk in listener.drain():
            publish(chunk)


class _Publisher(Listener):
    """A listener that passes each chunk on at once, so that the run never waits for a reader.

    The chunks that the engine holds back until a pause is saved stay in its queue.
    """

    def __init__(self, modes: Any, subgraphs: bool, publish: Callable[[Any], None]) -> None:
        super().__init__(modes, subgraphs)
        self._publish = publish
        self._lock = threading.RLock()

    def send(self, ns: str, mode: str, payload: Any) -> None:
        if mode in ("debug", "tasks"):
            # A failed task's exception travels as text, as in `get_state`.
            task = payload["payload"] if mode == "debug" else payload
            if isinstance(error := task.get("error"), BaseException):
                task["error"] = f"{type(error).__name__}: {safe_error(error)}"
        super().send(ns, mode, payload)

    def put(self, chunk: Any) -> None:
        with self._lock:
            if self.is_holding:
                super().put(chunk)
            else:
                self._publish(chunk)
