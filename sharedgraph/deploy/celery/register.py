"""Registers a graph as a task of the user's Celery app, and submits runs to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from celery import Celery, Task
from celery.backends.redis import RedisBackend

from sharedgraph.deploy.celery.delivery import Deliveries
from sharedgraph.deploy.celery.remote_run import RemoteRun, not_found
from sharedgraph.deploy.celery.waking import BrokerError, Waker
from sharedgraph.engine import around, current_instruments
from sharedgraph.errors import ConfigError
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.program.config import StreamMode, combine
from sharedgraph.program.model import Program
from sharedgraph.runs.graph_call import checked_call
from sharedgraph.runs.runner import GraphRunner, Runner
from sharedgraph.scope import require_scope
from sharedgraph.storage.awaitable import awaitable
from sharedgraph.storage.saver import BaseSaver

_CONNECT_SECONDS = 10
_NEEDED = {
    "acks_late": True,  # The broker keeps the message until the run has ended,
    "reject_on_worker_lost": True,  # and gets it back at once if only the pool's child has died.
    "max_retries": None,  # The run's record counts its attempts.
    "ignore_result": True,  # The result is in the record,
    "store_errors_even_if_ignored": True,  # but only Celery knows of a time limit or a revocation.
    "serializer": "json",
    "bind": True,
    "shared": False,
    "lazy": False,
}


def register_graph(
    app: Celery,
    graph: CompiledStateGraph[Any, Any],
    name: str | None = None,
    *,
    max_deliveries: int = 5,
    result_expires: int = 3600,
    **task_options: Any,
) -> "RemoteGraph":
    """Make `graph` a task of `app`, which must be configured by now. Callers and workers both do this.

    `name` defaults to the graph's. A run that has lost its worker `max_deliveries` times fails. Its
    progress and result are kept for `result_expires` seconds. `task_options` are Celery's, such as
    `time_limit`.

        chat = register_graph(app, graph, "chat")
        result = chat.submit({"messages": "hi"}, config).result()
    """
    if not isinstance(graph, CompiledStateGraph):
        raise ConfigError(f"register_graph takes the app and a compiled graph, not {type(graph).__name__}.")
    for option, value in {"max_deliveries": max_deliveries, "result_expires": result_expires}.items():
        if type(value) is not int or value < 1:
            raise ConfigError(f"{option} must be a whole number of at least 1, not {value!r}.")
    if fixed := task_options.keys() & _NEEDED:
        raise ConfigError(f"register_graph sets the task's {min(fixed)} itself, so that no run is lost.")
    if not isinstance(graph.checkpointer, BaseSaver):
        raise ConfigError("A graph on workers needs a checkpointer that they share, such as PostgresSaver.")
    _check_storage(graph.program)
    runner = GraphRunner(graph, name or graph.name, max_attempts=max_deliveries)
    return RemoteGraph(runner, register_runner(app, runner, **task_options), result_expires)


def register_runner(app: Celery, runner: Runner, **task_options: Any) -> Waker:
    """Make the task that executes a runner's runs, and return what wakes it."""
    visibility_timeout = _configure(app)
    if runner.name in app.tasks:
        raise ConfigError(f'The app already has a task "{runner.name}". Give register_graph another name.')
    waker = Waker(app, runner.runs, visibility_timeout)
    deliveries = Deliveries(runner, waker)

    def run_graph(task: Task, busy_since: float | None = None) -> None:
        deliveries.handle(task.request.id, task.request.retries, busy_since)

    app.task(run_graph, name=runner.name, **_NEEDED, **task_options)
    return waker


def _check_storage(program: Program) -> None:
    for kept in (program.saver, program.config.get("store", program.store)):
        if not getattr(kept, "durable", True):
            raise ConfigError(
                f"A {type(kept).__name__} would be different in each worker, and gone with it. "
                "Compile the graph with PostgresSaver and PostgresStore."
            )
    if program.store is None:  # Otherwise its subgraphs use that store, as they do its saver.
        for node in program.nodes.values():
            for subgraph in node.subgraphs:
                _check_storage(replace(subgraph, saver=None))


def _configure(app: Celery) -> float:
    """Check the app's settings, and return its visibility timeout."""
    # With no limit, a caller would hang for minutes on a host that has vanished.
    app.conf.redis_socket_connect_timeout = app.conf.redis_socket_connect_timeout or _CONNECT_SECONDS
    if not isinstance(app.backend, RedisBackend):
        raise ConfigError(
            "Celery reports time limits and revocations through its result backend. Give the app "
            'backend="redis://..." (Redis or Valkey) before calling register_graph.'
        )
    with app.connection_for_write() as connection:
        transport = connection.transport.driver_type
    options = app.conf.broker_transport_options
    if transport in ("redis", "sqs") and "visibility_timeout" not in options:
        # It holds for all of the app's tasks, and too short a one repeats those that are not ours.
        raise ConfigError(
            "The run of a worker that is killed is delivered again after the broker's visibility timeout, "
            'which by default can be an hour. Choose one: broker_transport_options={"visibility_timeout": '
            "60}. Runs may take longer, but any other task on this broker that does will be repeated."
        )
    if transport == "redis":
        if not options.get("ack_emulation", True):
            raise ConfigError("Without ack_emulation, a worker that dies loses its runs. Leave it on.")
        options.setdefault("socket_connect_timeout", _CONNECT_SECONDS)
    return float(options.get("visibility_timeout", 3600))


class RemoteGraph:
    """A graph that runs on Celery workers. `register_graph` returns one."""

    def __init__(self, runner: GraphRunner, waker: Waker, result_expires: int) -> None:
        self.name = runner.name
        self._graph = runner.graph
        self._runs = runner.runs
        self._waker = waker
        self._result_expires = result_expires

    def submit(
        self,
        /,
        input: Any,
        config: Mapping[str, Any],
        *,
        stream_mode: StreamMode | Sequence[StreamMode] | None = None,
        **options: Any,
    ) -> RemoteRun:
        """Queue a run or a resume. The arguments are those of `stream`, and must suit the codec."""
        given = combine(combine({}, config), {**options, "stream_mode": stream_mode})
        carrier: dict[str, str] = {}
        details = {
            "carrier": carrier,
            "busy_timeout": combine(self._graph.program.config, given).get("busy_timeout"),
        }
        with around(current_instruments(), lambda each: each.sending(self.name, carrier)):
            record = self._runs.submit(
                self._graph, self.name, input, given, details=details, keep_events=self._result_expires
            )
            try:
                self._waker.wake(record)
            except BrokerError:
                # The message may have gone out all the same. If the run has begun, it did.
                if self._runs.saver.runs.withdraw(record):
                    raise
        return RemoteRun(record, self._runs, self._waker)

    def attach(self, id: str, config: Mapping[str, Any], *, context: Any = None) -> RemoteRun:
        """The run with this `id`, in any process, for a caller with its thread and its scope values."""
        call = checked_call(self._graph, combine(combine({}, config), {"context": context}))
        owner = self._runs.saver.owner(call.thread_id)
        scope = call.scope(owner)
        require_scope(self._graph.program.required_keys, scope)
        record = self._runs.get(str(id))
        if record is None or (record.ended and record.expired):
            raise not_found(id)
        submission = record.submission
        is_callers = submission.scope.items() | owner.items() <= scope.items()
        if not (is_callers and submission.thread_id == call.thread_id and submission.graph == self.name):
            raise not_found(id)
        return RemoteRun(record, self._runs, self._waker)

    asubmit = awaitable(submit, waits=True)
    aattach = awaitable(attach, waits=True)
