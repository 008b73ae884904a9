"""Submits, cancels and looks after the runs in one database. None of this executes a graph."""

import time
from collections.abc import Iterable, Mapping
from math import inf
from typing import Any, get_args

from sharedgraph.codec import encode
from sharedgraph.concurrency.host import Host
from sharedgraph.errors import ConfigError, ThreadBusyError
from sharedgraph.program.config import combine
from sharedgraph.runs.failures import DeliveryError, pack_error
from sharedgraph.runs.following import Follower
from sharedgraph.runs.graph_call import Graph, checked_call, is_bare_answer, open_interrupts, stream_mode_of
from sharedgraph.runs.rollback import roll_back
from sharedgraph.scope import id_text, user_of
from sharedgraph.state.reducers import new_id
from sharedgraph.storage.awaitable import awaitable
from sharedgraph.storage.sql.database import slot
from sharedgraph.storage.sql.run_records import Action, Request, RunRecord, Strategy, Submission
from sharedgraph.storage.sql.saver import SqlSaver

_REWAKE_SECONDS = 4.0  # How often to wake a run that has lost its process.


class Runs:
    """The recorded runs in a saver's database. Its plain methods block, and most have an `a…` form."""

    blocking = True

    def __init__(self, saver: object) -> None:
        if not isinstance(saver, SqlSaver):
            raise ConfigError(
                f"Runs are recorded in the checkpointer's database, and a {type(saver).__name__} has none. "
                "Use PostgresSaver, or SqliteSaver on one machine."
            )
        self.saver = saver

    def submit(
        self,
        /,
        graph: Graph,
        name: str,
        input: Any,
        config: Mapping[str, Any],
        *,
        strategy: Strategy = "enqueue",
        delay: float = 0,
        longest_queue: float = inf,
        user: str | None = None,
        **kept: Any,
    ) -> RunRecord:
        """Record a run of the graph that runners know by `name`. The caller then wakes a worker.

        `config` is that of `stream`, with any `context` and `stream_mode` in it. `kept` are further fields
        of `Submission`. The `strategy` says what happens to the thread's unfinished runs: wait for them
        ("enqueue"), raise `ThreadBusyError` ("reject"), or cancel them ("interrupt" or "rollback").
        No run waits behind `longest_queue` others. `user` is the submitter, if a server knows who that is.
        """
        if strategy not in get_args(Strategy):
            raise ConfigError(f"The strategy is one of {', '.join(get_args(Strategy))}, not {strategy!r}.")
        given = combine({}, config)
        call = checked_call(graph, given)
        thread_id = call.thread_id
        id = kept.pop("id", None) or new_id()
        given = {"run_id": id, **given, "stream_mode": stream_mode_of(call)}
        if id_text(given["run_id"]) is None:
            raise ConfigError(f"A run_id is text, an integer or a UUID, not {given['run_id']!r}.")
        owner = self.saver.owner(thread_id)
        call.check_owner(owner)
        scope = call.scope(owner)
        if user is not None and user_of(scope) is None:  # The graph gives its threads to no user.
            scope["user_id"] = user
        interrupts = open_interrupts(self.saver, thread_id) if is_bare_answer(input) else None
        request = encode([*Request(input, given, interrupts)], "the input, config or context")

        def admit(ahead: list[RunRecord]) -> None:
            # A new thread has no owner yet, but it will be the first run's. Nobody else may cancel that.
            for record in ahead:
                call.check_owner(_owner_to_be(graph, record.submission.scope))
            if ahead and strategy == "reject":
                raise ThreadBusyError(f'Thread "{thread_id}" has a run that has not ended.')
            if len(ahead) >= longest_queue and strategy == "enqueue":
                raise ThreadBusyError(
                    f'Thread "{thread_id}" has {len(ahead)} runs waiting, which is the limit.'
                )

        submission = Submission(id, thread_id, name, scope, strategy, **kept)
        return self.saver.runs.add(submission, request, delay, admit)

    def get(self, id: str) -> RunRecord | None:
        """The run with this id, whoever it belongs to."""
        return self.saver.runs.get(slot(id))

    def cancel(self, record: RunRecord, action: Action = "interrupt") -> None:
        """Stop a run, whichever process has it, and do not wait for that. One that has ended is left alone.

        "interrupt" keeps its finished steps. "rollback" deletes the run and its checkpoints.
        The caller then wakes the thread's head, as after `submit`.
        """
        self.saver.runs.cancel(record.thread_id, action, record.key)
        self.next_to_run(record.thread_id)

    def fail(self, record: RunRecord, error: Exception) -> None:
        """End a run that no process is executing."""
        self.saver.runs.end_unclaimed(record, "error", pack_error(error))

    def follow(self, record: RunRecord, host: Host, after: int | None = 0) -> Follower:
        return Follower(self.saver.runs, record, host, after)

    async def wait_for_run(
        self, host: Host, thread_id: str, position: int, timeout: float
    ) -> RunRecord | None:
        """The thread's next run after that position, from 0. Following each in turn follows the thread."""
        table = self.saver.runs
        wakeup = host.wakeup()
        deadline = time.monotonic() + timeout
        with table.watcher.subscribed(slot(thread_id), wakeup.set):
            while True:
                record = await host.storage(True, table.after, thread_id, position)
                seconds = deadline - time.monotonic()
                if record or seconds <= 0:
                    return record
                await wakeup.wait(seconds)

    def next_to_run(self, thread_id: str) -> RunRecord | None:
        """The thread's head, after clearing away the runs that must not go on and that nobody executes."""
        while (head := self.saver.runs.head(thread_id)) and (head.cancel or head.expired):
            if not self._clear_away(head):
                break
        return head

    def _clear_away(self, record: RunRecord) -> bool:
        table = self.saver.runs
        lease = self.saver.acquire_for_run(record.thread_id)
        if lease is None:
            return False
        try:
            if record.expired:
                message = f'No worker took up this run of "{record.submission.graph}" for a day.'
                self.fail(record, DeliveryError(message))
            elif record.cancel == "interrupt":
                table.end_unclaimed(record, "interrupted", b"")
            elif data := table.rollback_data(record.key):
                request, base, undo = data
                roll_back(self.saver, lease, run_id_of(request), base, undo)
                table.delete(record)
        finally:
            self.saver.release(lease)
        return True

    def stalled(
        self, graphs: Iterable[str], pending_for: float, thread_id: str | None = None
    ) -> list[RunRecord]:
        """The runs of these graphs to wake again, on one thread or on all. Each comes up now and then.

        They have lost their process, or could have begun `pending_for` seconds after they were last woken.
        """
        heads = []
        running_for = min(pending_for, _REWAKE_SECONDS)
        for record in self.saver.runs.take_stalled(graphs, pending_for, running_for, thread_id):
            if head := self.next_to_run(record.thread_id):
                heads.append(head)
        return heads

    def delete_expired(self) -> None:
        while self.saver.runs.delete_expired():
            pass

    aget = awaitable(get)
    acancel = awaitable(cancel)
    afail = awaitable(fail)
    anext_to_run = awaitable(next_to_run)
    astalled = awaitable(stalled)
    adelete_expired = awaitable(delete_expired)


def _owner_to_be(graph: Graph, scope: Mapping[str, str]) -> Mapping[str, str]:
    keys = graph.program.thread_owner
    if keys is None:
        return scope
    return {key: value for key, value in scope.items() if key in keys}


def run_id_of(request: bytes) -> str:
    """The id under which the engine knows the run: the submitter's `run_id`, or else the record's."""
    return id_text(Request.load(request).config["run_id"]) or ""
