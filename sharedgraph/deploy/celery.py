"""Registers a graph as a task of the user's Celery app, and submits runs to it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.control import UNSET, Command
from sharedgraph.deploy.delivery import Delivery, NotNow, Request, delay, what_is_asked
from sharedgraph.deploy.failures import BrokerError
from sharedgraph.deploy.following import RemoteRun, not_found
from sharedgraph.deploy.record import Record, digest
from sharedgraph.deploy.relay import relay
from sharedgraph.engine.plan import Program
from sharedgraph.engine.resume import is_answer_map
from sharedgraph.engine.run import Run
from sharedgraph.engine.sink import Sink
from sharedgraph.errors import ConfigError
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.graph.compiler import check_breakpoints
from sharedgraph.program.config import StreamMode, combine, thread_id_of
from sharedgraph.scope import require_scope
from sharedgraph.state.reducers import new_id
from sharedgraph.storage.awaitable import awaitable
from sharedgraph.storage.saver import BaseSaver

# isort: split
# After `record`, which names the extra if Celery is missing.
from celery import Celery, Task
from celery.backends.redis import RedisBackend
from celery.exceptions import Reject

_CONNECT_SECONDS = 10
_NEEDED = {
    "acks_late": True,  # The broker keeps the message until the run has ended,
    "reject_on_worker_lost": True,  # and gets it back at once if only the pool's child has died.
    "max_retries": None,  # Going back to the queue is no failure, and `Delivery` does its own counting.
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
    visibility_timeout = _configure(app)
    name = name or graph.name
    if name in app.tasks:
        raise ConfigError(f'The app already has a task "{name}". Give register_graph another name.')

    next_look = 0.0

    def run_graph(task: Task) -> None:
        nonlocal next_look
        record = Record(app, task.request.id)
        try:
            if time.monotonic() >= next_look:
                next_look = time.monotonic() + 1
                record.resend_neighbours(name, quiet_for=visibility_timeout)
            Delivery(graph, record, max_deliveries).make()
        except (NotNow, BrokerError) as reason:
            try:
                raise task.retry(exc=reason, countdown=delay(task.request.retries))
            except Reject as unsent:
                raise Reject(unsent.reason, requeue=True) from None  # Celery would drop it.

    app.task(run_graph, name=name, **_NEEDED, **task_options)
    return RemoteGraph(app, graph, name, result_expires, visibility_timeout)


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
            'Results and progress travel through Redis or Valkey. Give the app backend="redis://..." before '
            "calling register_graph."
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
        # Otherwise workers look for overdue messages only every 100 s.
        options.setdefault("unacked_restore_throttle", 1)
        options.setdefault("socket_connect_timeout", _CONNECT_SECONDS)
    return float(options.get("visibility_timeout", 3600))


class RemoteGraph:
    """A graph that runs on Celery workers. `register_graph` returns one."""

    def __init__(
        self,
        app: Celery,
        graph: CompiledStateGraph[Any, Any],
        name: str,
        keep: int,
        visibility_timeout: float,
    ) -> None:
        assert isinstance(graph.checkpointer, BaseSaver)
        self._app, self._program, self._saver, self.name = app, graph.program, graph.checkpointer, name
        self._keep, self._visibility_timeout = keep, visibility_timeout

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
        run, id = Run(self._program, given, nests=False), new_id()
        given = {"run_id": id, **given, "stream_mode": run.config.get("stream_mode", "updates")}
        # The mistakes that can be seen from here are raised here.
        Sink(given["stream_mode"], subgraphs=False)
        check_breakpoints(run.config, self._program.nodes)
        record, asking = self._record(id, run), None
        if isinstance(input, Command) and input.resume is not UNSET and not is_answer_map(input.resume):
            asking = what_is_asked(self._saver, thread_id_of(run.configurable))
        carrier: dict[str, str] = {}
        with relay().sending(self.name, carrier):
            request = encode([*Request(input, given, asking, carrier)], "the input, config or context")
            record.submit(self.name, request, self._keep)
        return RemoteRun(id, record, self._visibility_timeout)

    def attach(self, id: str, config: Mapping[str, Any], *, context: Any = None) -> RemoteRun:
        """The run with this `id`, in any process, for a caller with its thread and its scope values."""
        run = Run(self._program, combine(combine({}, config), {"context": context}), nests=False)
        record = self._record(id, run)
        # A graph that a node calls may have given the thread owner keys which this one does not declare.
        owner = self._saver.owner(thread_id_of(run.configurable))
        if run.tree.scope(owner) != owner or not record.exists():
            raise not_found(id)
        return RemoteRun(id, record, self._visibility_timeout)

    def _record(self, id: str, run: Run) -> Record:
        """The scope is part of the address, so another user's call cannot even name the record."""
        scope = run.tree.scope(sorted(set(self._program.owner_keys)))
        require_scope(self._program.required_keys, scope)
        return Record(self._app, digest(str(id), self.name, thread_id_of(run.configurable), scope))

    asubmit = awaitable(submit, waits=True)
    aattach = awaitable(attach, waits=True)
