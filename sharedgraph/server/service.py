"""What one process has for serving a project: its database, its graphs, and a way to get runs executed."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Protocol
from uuid import UUID, uuid5

from sharedgraph.concurrency.host import AsyncHost
from sharedgraph.errors import ConfigError, StorageError, ThreadBusyError
from sharedgraph.project.loading import Graph, Project, describe_failure
from sharedgraph.runs.loop_worker import LoopWorker
from sharedgraph.runs.queue import Runs
from sharedgraph.server.errors import log
from sharedgraph.server.runner import ServedRunner
from sharedgraph.storage.sql.assistants import Assistant, AssistantVersion
from sharedgraph.storage.sql.run_records import RunRecord
from sharedgraph.storage.sql.saver import SqlSaver
from sharedgraph.storage.sql.sqlite import SqliteSaver, SqliteStore
from sharedgraph.storage.sql.store import SqlStore

RUN_TIMEOUT = 3600.0
MAX_USER_RUNS = 1000

_EXPIRY_SECONDS = 30.0
_ASSISTANT_NAMESPACE = UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")  # LangGraph's, so that ids carry over.


class Worker(Protocol):
    """Gets recorded runs executed, on this event loop or by Celery."""

    def start(self) -> None: ...

    def wake(self, record: RunRecord) -> None: ...

    async def drain(self, timeout: float) -> None: ...


class Service:
    """The parts that routes and workers share. Making one imports the graphs and opens the database."""

    def __init__(
        self,
        project: Project,
        db: str | os.PathLike[str] | None = None,
        schema: str | None = None,
        broker: str | None = None,
        run_timeout: float = RUN_TIMEOUT,
        max_user_runs: int = MAX_USER_RUNS,
    ) -> None:
        if max_user_runs < 1:
            raise ConfigError(f"The limit on a user's runs is 1 or more, not {max_user_runs}.")
        project.apply_env()
        sources = [project.graph(name) for name in project.settings.graphs]
        self.project = project
        self.max_user_runs = max_user_runs
        self.closing = asyncio.Event()  # Set when open streams are to end.
        database = db or project.default_database()
        with ExitStack() as opened:
            self.saver, self.store = _open(opened, str(database), schema, project.store_options())
            self.runs = Runs(self.saver)
            self.runners = {
                source.name: ServedRunner(self.runs, source, self.store, run_timeout) for source in sources
            }
            self.worker = self._make_worker(broker or os.environ.get("SHAREDGRAPH_BROKER"))
            self.close = opened.pop_all().close
        self.default_assistants = {name: self._default_assistant(name) for name in self.runners}
        self._fixed_graphs: dict[str, Graph] = {}
        self._expiry: asyncio.Task[None] | None = None

    def _make_worker(self, broker: str | None) -> Worker:
        if broker is None:
            return LoopWorker(self.runs, self.runners.values())
        from sharedgraph.deploy.celery.remote_worker import RemoteWorker

        return RemoteWorker(broker, self.runs, self.runners.values())

    def _default_assistant(self, name: str) -> Assistant:
        description = self.project.settings.graphs[name].description
        version = AssistantVersion(
            name, name=name, description=description, metadata={"created_by": "system"}
        )
        return Assistant(str(uuid5(_ASSISTANT_NAMESPACE, name)), [version])

    def default_assistant(self, id_or_name: str) -> Assistant | None:
        """The assistant that the server makes for a graph. It is everyone's, and cannot be changed."""
        found = (each for name, each in self.default_assistants.items() if id_or_name in (name, each.id))
        return next(found, None)

    async def graph(self, name: str, config: Mapping[str, Any]) -> Graph:
        return await self.runners[name].graph(AsyncHost(), config)

    def graph_that_fits(self, thread_id: str) -> str:
        """The first graph with the keys and nodes of a thread whose metadata names none. It blocks."""
        saved = self.saver.load(thread_id, "") if len(self.runners) > 1 else None
        if saved:
            checkpoint = saved[0]
            nodes = {*checkpoint.last, *checkpoint.nodes}
            for name, graph in self._fixed_graphs.items():
                if (
                    checkpoint.state_values().keys() <= graph.program.keys.keys()
                    and nodes <= graph.program.nodes.keys()
                ):
                    return name
        return next(iter(self.runners))

    async def start(self) -> None:
        """Call the factories that take no config, and take up the runs that are left from before."""
        for name, runner in self.runners.items():
            if not runner.source.takes_config:
                try:
                    self._fixed_graphs[name] = await self.graph(name, {})
                except Exception as error:
                    raise ConfigError(f'Cannot make the graph "{name}": {describe_failure(error)}') from error
        self.worker.start()
        self._expiry = asyncio.create_task(self._keep_deleting_expired())

    async def drain(self, timeout: float) -> None:
        if self._expiry:
            self._expiry.cancel()
        await self.worker.drain(timeout)

    async def _keep_deleting_expired(self) -> None:
        while True:
            try:
                while expired := await AsyncHost().storage(True, self.saver.listings.expired):
                    for thread_id in expired:
                        await self.saver.adelete_thread(thread_id, busy_timeout=0)
            except (StorageError, ThreadBusyError) as error:
                log.warning("Could not delete the threads that have expired: %s", error)
            await asyncio.sleep(_EXPIRY_SECONDS)


def _open(
    opened: ExitStack, database: str, schema: str | None, store_options: Mapping[str, Any]
) -> tuple[SqlSaver, SqlStore]:
    if "://" not in database:
        saver: SqlSaver = opened.enter_context(SqliteSaver(database))
        return saver, opened.enter_context(SqliteStore(database, **store_options))
    from sharedgraph.storage.sql.postgres import PostgresSaver, PostgresStore

    saver = opened.enter_context(PostgresSaver(database, schema=schema))
    return saver, opened.enter_context(PostgresStore(database, schema=schema, **store_options))
