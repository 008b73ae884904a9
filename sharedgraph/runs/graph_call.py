"""All that recorded runs ask of the engine: to check a call, and to execute one."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from sharedgraph.concurrency.host import Host
from sharedgraph.control import UNSET, Command
from sharedgraph.engine.resume import is_answer_map, open_questions
from sharedgraph.engine.root import execute
from sharedgraph.engine.run import Run
from sharedgraph.engine.sink import Sink
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.graph.compiler import check_breakpoints
from sharedgraph.program.config import thread_id_of
from sharedgraph.storage.saver import BaseSaver

Graph = CompiledStateGraph[Any, Any]


class CheckedCall:
    """A call's config, with the graph's defaults. Making one raises the mistakes that need no database."""

    def __init__(self, graph: Graph, config: Mapping[str, Any]) -> None:
        self._run = Run(graph.program, config, nests=False)
        self.config = self._run.config
        self.thread_id = thread_id_of(self._run.configurable)
        self.stream_mode = self.config.get("stream_mode", "updates")
        Sink(self.stream_mode, subgraphs=False)
        check_breakpoints(self.config, graph.program.nodes)

    def scope(self, keys: Iterable[str]) -> dict[str, str]:
        return self._run.tree.scope(keys)


def is_bare_answer(input: Any) -> bool:
    """Whether this resumes a thread without saying which interrupt it answers."""
    return isinstance(input, Command) and input.resume is not UNSET and not is_answer_map(input.resume)


def open_interrupts(saver: BaseSaver, thread_id: str) -> list[Any]:
    """The thread's newest checkpoint, and the interrupts that it waits at."""
    saved = saver.load(thread_id, "")
    if saved is None:
        return []
    return [saved[0].id, *open_questions(saved)]


async def call_graph(
    graph: Graph,
    saver: BaseSaver,
    input: Any,
    config: Mapping[str, Any],
    host: Host,
    publish: Callable[[Any], None],
) -> Any:
    """Run the graph on this saver, and return its result. Any thread may `publish`, but one at a time."""
    on_saver: Graph = CompiledStateGraph(replace(graph.program, saver=saver))
    run = on_saver._run(input, {**config, "stream_mode": "values"}, {}, streams=False)
    sink = _Publisher(config["stream_mode"], run.config.get("subgraphs", False), publish)
    # The result has only the output's keys, and so must the chunks: both are read outside the graph.
    run.listen(sink, everything=False)
    try:
        return await run.attend(host, execute)
    finally:
        for chunk in sink.drain():
            publish(chunk)


class _Publisher(Sink):
    """Passes each chunk on at once, but for those that the engine holds back until a pause is saved."""

    def __init__(self, modes: Any, subgraphs: bool, publish: Callable[[Any], None]) -> None:
        super().__init__(modes, subgraphs)
        self.ready = self._into = _Outlet(publish)

    def put(self, ns: str, mode: str, payload: Any) -> None:
        if mode in ("debug", "tasks"):
            # A failed task's exception travels as text, as in `get_state`.
            task = payload["payload"] if mode == "debug" else payload
            if isinstance(error := task.get("error"), BaseException):
                task["error"] = f"{type(error).__name__}: {error}"
        super().put(ns, mode, payload)


class _Outlet(deque[Any]):
    """Stands in for a sink's queue, and stays empty, so that the run never waits for a reader."""

    def __init__(self, publish: Callable[[Any], None]) -> None:
        self._publish = publish
        self._lock = threading.RLock()

    def append(self, chunk: Any) -> None:
        with self._lock:
            self._publish(chunk)
