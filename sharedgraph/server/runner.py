"""Turns a run that the server has recorded into a call of its graph, in the server or in a Celery worker."""

from collections.abc import Mapping
from typing import Any, TypedDict, cast

from sharedgraph.concurrency.host import Host
from sharedgraph.control import Command
from sharedgraph.engine import is_answer_map
from sharedgraph.project.json_text import to_json
from sharedgraph.project.loading import Graph, GraphSource
from sharedgraph.project.wire import Wire
from sharedgraph.runs.queue import Runs
from sharedgraph.runs.reporting import Publish, Reporter
from sharedgraph.runs.runner import Prepared, Runner
from sharedgraph.server.access import USER_KEY, CalledGraphGuard
from sharedgraph.server.auth import User
from sharedgraph.server.run_stream import RunEncoder
from sharedgraph.server.thread_stream import ThreadEncoder
from sharedgraph.storage.sql.run_records import Request, RunRecord
from sharedgraph.storage.store import BaseStore


class Details(TypedDict):
    """What the server keeps in a run's record. It outlives the run."""

    assistant_id: str
    stream_mode: list[str]  # Those of its own stream, by their names on the wire.
    stream_subgraphs: bool
    thread_events: bool  # Whether its thread's stream gets all of it, or only its start and its end.


class ServedRunner(Runner):
    """The runner of one of the project's graphs."""

    def __init__(self, runs: Runs, source: GraphSource, store: BaseStore, timeout: float) -> None:
        super().__init__(runs, source.name, timeout=timeout)
        self.source = source
        self._store = store

    async def graph(self, host: Host, config: Mapping[str, Any]) -> Graph:
        graph = await self.source.make(host, with_user(config))
        return graph.with_storage(checkpointer=self.runs.saver, store=self._store)

    async def prepare(self, record: RunRecord, request: Request, publish: Publish, host: Host) -> Prepared:
        graph = await self.graph(host, request.config)
        wire = Wire(self.name, graph.program, self.source.translation)
        reporter = _ServedReporter(record, publish, wire, request.input)
        config = {**with_user(request.config), "stream_mode": reporter.modes, "subgraphs": reporter.subgraphs}
        if USER_KEY in config["configurable"] and graph.program.thread_owner is not None:
            config["instruments"] = [CalledGraphGuard(config)]
        return Prepared(graph, config, reporter)


def with_user(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The config as users' code gets it. A recorded one has its user as a plain dict."""
    configurable = config.get("configurable", {})
    if USER_KEY not in configurable:
        return config
    return {**config, "configurable": {**configurable, USER_KEY: User(configurable[USER_KEY])}}


class _ServedReporter(Reporter):
    """Publishes the events of both protocols to the run's one log. Its outcome is the result as JSON."""

    def __init__(self, record: RunRecord, publish: Publish, wire: Wire, input: Any) -> None:
        super().__init__(record, publish)
        details = cast(Details, record.submission.details)
        self._wire = wire
        self._run = RunEncoder(record, publish, wire, details["stream_mode"], details["stream_subgraphs"])
        self._thread = ThreadEncoder(record, publish, wire, details["thread_events"])
        self.modes = sorted({*self._run.modes, *self._thread.modes})
        self.subgraphs = details["stream_subgraphs"] or details["thread_events"]
        if isinstance(input, Command) and is_answer_map(input.resume):
            self._thread.answered(list(input.resume))

    def chunk(self, chunk: Any) -> None:
        namespace, mode, payload = chunk if self.subgraphs else ((), *chunk)
        if mode in self._run.modes:
            self._run.chunk(namespace, mode, payload)
        if mode in self._thread.modes:
            self._thread.chunk(namespace, mode, payload)

    def flush(self) -> None:
        self._thread.flush()

    def result(self, result: Any) -> bytes:
        self._thread.paused(result)
        return to_json(self._wire.show_values(result))
