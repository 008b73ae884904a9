"""Writes one run's rows to the saver, and decides when.

- A row that is *held* rides along with the next commit. So a new input costs no commit of its own, and
  under `durability="exit"` neither does a step.
- A task that has finished while its siblings run is saved at once, if the saver outlives the process.
- A subgraph's commit also brings the rows of the tasks that called it up to date, where a crash would
  otherwise lose track of it.
- A subgraph that is itself the node has its last rows saved with that node's, which follow at once.

For example, a turn of a one-node graph holds the input's checkpoint, commits that with the step of START,
and then commits the node's step, which releases the lease.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from time import time_ns
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.concurrency.host import Host
from sharedgraph.concurrency.stream import Stopped
from sharedgraph.engine.call import Call
from sharedgraph.engine.clock import has_timed_out
from sharedgraph.engine.position import Position
from sharedgraph.engine.session import Session
from sharedgraph.engine.task import Task
from sharedgraph.errors import LeaseLostError
from sharedgraph.program.model import Frontier
from sharedgraph.state.merge import State
from sharedgraph.storage.deltas import Ref, pack
from sharedgraph.storage.rows import Checkpoint, OwnerRow, Row, RunRow, Source, TaskRow
from sharedgraph.storage.store_backend import Change


class Committer:
    """The engine's only way to write to the saver."""

    __slots__ = (
        "_caller",
        "_held",
        "_rows_of_callers",
        "_saved_id",
        "at_exit",
        "claims",
        "closed",
        "metadata",
        "newest",
        "run_row",
        "saver",
        "session",
    )

    def __init__(self, call: Call, session: Session, caller: Task | None) -> None:
        assert call.saver
        self.saver = call.saver
        self.session = session
        self.at_exit = call.config.get("durability") == "exit"
        self.closed = False  # Its last commit has been made.
        self.newest = 0  # No new checkpoint's id may be below this one.
        self.run_row: RunRow | None = None  # Set if the call has a `run_id`.
        self.metadata = _encode_metadata(call.config["metadata"]) if "metadata" in call.config else None
        self._held: list[Row] = []
        self._saved_id: int | None = None  # The run's latest checkpoint that is in the saver.
        self._caller = caller
        self._rows_of_callers: Callable[[], list[TaskRow]] | None = None
        self.claims = False  # The thread has gained an owner since this run read its shared entries.

    @property
    def eager(self) -> bool:
        """Whether to save a task while its siblings run. That only helps after a crash."""
        return self.saver.durable and not self.at_exit

    @property
    def has_rows_of_callers(self) -> bool:
        return self._rows_of_callers is not None

    def saw_newest(self, id: int) -> None:
        self.newest = max(self.newest, id)

    def starts_from(self, id: int) -> None:
        self._saved_id = id

    def next_checkpoint(
        self, after: Position, source: Source, state: State, frontier: Frontier
    ) -> Checkpoint:
        self.newest = max(time_ns(), self.newest + 1)
        return Checkpoint(
            after.ns,
            self.newest,
            after.id or None,
            after.step + 1,
            source,
            state.refs(),
            frontier.nodes,
            tuple([(name, ref) for name, _, ref in frontier.sends]) if frontier.sends else (),
            frontier.gates,
            frontier.last,
            after.parents,
            self.metadata,
            self.run_row.id if self.run_row else None,
        )

    def hold(self, rows: Sequence[Row]) -> None:
        self._held = self._with_held(rows)

    def hold_run(self, row: RunRow) -> None:
        """Put the call on record, in the same commit as its first progress."""
        self.run_row = row
        self._held.append(row)

    def hold_owner(self) -> None:
        self._held.append(OwnerRow(self.session.owner))
        self.claims = True

    def hold_callers(self, rows: Callable[[], list[TaskRow]]) -> None:
        """Have the next commit include the rows of the calling tasks, as they are by then."""
        self._rows_of_callers = rows

    async def save_owner(self, host: Host) -> bool:
        """Save a new owner, and say if there was one. `forget_scope` finds a run by it, so it cannot wait."""
        if self.closed or not self.claims:
            return False
        self.claims = False
        await self.commit_apart(host, [row for row in self._held if isinstance(row, OwnerRow)])
        return True

    async def commit_apart(self, host: Host, rows: Sequence[Row]) -> None:
        """Commit these rows, and go on holding those that are held."""
        if rows:
            await host.storage(self.saver.blocking, self.saver.commit, self.session.lease, rows)

    def _with_held(self, rows: Sequence[Row]) -> list[Row]:
        newest = next((row for row in rows if isinstance(row, Checkpoint)), None) if self.at_exit else None
        if newest is None:
            return [*self._held, *rows]
        # The new checkpoint stands for all those that were skipped.
        if newest.id != self._saved_id:
            newest.parent = self._saved_id
        return [row for row in (*self._held, *rows) if not _is_skipped(row, newest)]

    async def commit(
        self,
        host: Host,
        rows: Sequence[Row],
        tasks: Sequence[Task] = (),
        changes: Sequence[Change] = (),
        last: bool = False,
    ) -> None:
        """Commit `rows`, which say how far `tasks` have come.

        The `last` commit releases the lease or, in a subgraph, is left to the calling task.
        """
        for task in tasks:
            if task.progress and task.progress.subgraph_rows:
                rows = [*task.progress.subgraph_rows, *rows]
        if last and self._caller:
            self._caller.take_subgraph_rows(self._with_held(rows))
            self._note_saved(tasks, last)
        elif self.saver.blocking:
            await host.storage(True, self._write, rows, tasks, changes, last)
        else:
            self._write(rows, tasks, changes, last)

    async def commit_if_any(
        self, host: Host, rows: Sequence[Row], tasks: Sequence[Task] = (), last: bool = False
    ) -> None:
        if rows or self._held:
            await self.commit(host, rows, tasks, last=last)

    def _write(
        self, rows: Sequence[Row], tasks: Sequence[Task], changes: Sequence[Change], last: bool
    ) -> None:
        """The bookkeeping is done here, because a cancelled caller never hears that the commit worked."""
        if self._held or self.at_exit:
            rows = self._with_held(rows)
        with self.session.writing:
            if self._caller and has_timed_out():
                raise Stopped
            if self._rows_of_callers:
                rows = [*rows, *self._rows_of_callers()]
            if rows:
                self._send(rows, changes, last)
        self._note_saved(tasks, last)
        if self.at_exit:
            self._saved_id = next((row.id for row in rows if isinstance(row, Checkpoint)), self._saved_id)

    def _note_saved(self, tasks: Sequence[Task], last: bool) -> None:
        self._held = []
        self._rows_of_callers = None
        self.closed = last
        for task in tasks:
            task.mark_saved()

    def _send(self, rows: Sequence[Row], changes: Sequence[Change], last: bool) -> None:
        try:
            self.saver.commit(self.session.lease, rows, changes, last)
        except LeaseLostError:
            if not (self._caller and self._caller.detached):
                raise
            # A node left this graph running, and the thread has gone on without it.
            if changes and changes[0].store:
                changes[0].store.apply(changes)

    def ending(self, **outcome: Any) -> list[Row]:
        """The row that tells a repeat of this call how it ended."""
        return [replace(self.run_row, **outcome)] if self.run_row else []


def _is_skipped(row: Row, newest: Checkpoint) -> bool:
    if isinstance(row, TaskRow):
        return row.checkpoint != newest.id
    return isinstance(row, Checkpoint) and row is not newest


def own_metadata(metadata: dict[Any, Any]) -> dict[Any, Any]:
    """The caller's part of a config's metadata."""
    of_node = ("thread_id", "checkpoint_ns") if "langgraph_node" in metadata else ()
    return {
        name: value
        for name, value in metadata.items()
        if not (str(name).startswith("langgraph_") or name in of_node)
    }


def _encode_metadata(metadata: dict[Any, Any]) -> Ref | None:
    own = own_metadata(metadata)
    return pack(encode(own, "the config's metadata"))[0] if own else None
