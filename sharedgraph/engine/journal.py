"""Writes one run's rows to the saver, and decides when."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from sharedgraph.concurrency.host import Host
from sharedgraph.errors import LeaseLostError
from sharedgraph.storage.rows import Checkpoint, OwnerRow, Row, RunRow, TaskRow
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import Change

if TYPE_CHECKING:
    from sharedgraph.engine.job import Job
    from sharedgraph.engine.tree import Tree


class Journal:
    """`held` rows ride along with the next commit, so that a new input costs no commit of its own."""

    call: RunRow | None = None  # Set if the call has a `run_id`.
    closed = False
    claims = False  # The thread has gained an owner since this run read its shared entries.
    saved_id: int | None = None  # The run's latest checkpoint that is in the saver.

    def __init__(self, saver: BaseSaver, tree: "Tree", caller: "Job | None", at_exit: bool) -> None:
        self.saver, self._tree, self._caller, self.at_exit = saver, tree, caller, at_exit
        self.held: list[Row] = []
        # Saving a task while its siblings still run only helps after a crash, which memory does not survive.
        self.eager = saver.blocking and not at_exit

    def claim(self, owner: Mapping[str, str]) -> None:
        self.held.append(OwnerRow(owner))
        self.claims = True

    async def save_claim(self, host: Host) -> None:
        """`forget_scope` finds a run by its thread's owner, so that cannot wait for the run's exit."""
        self.claims = False
        if owners := [row for row in self.held if isinstance(row, OwnerRow)]:
            await host.storage(self.saver.blocking, self.saver.commit, self._tree.lease, owners)

    def hold(self, rows: Sequence[Row]) -> None:
        self.held = self._with_held(rows)

    def _with_held(self, rows: Sequence[Row]) -> list[Row]:
        if self.at_exit and (newest := next((row for row in rows if isinstance(row, Checkpoint)), None)):
            # The new checkpoint stands for all those that were skipped.
            if newest.id != self.saved_id:
                newest.parent = self.saved_id
            return [
                row
                for row in (*self.held, *rows)
                if row is newest
                or not isinstance(row, (Checkpoint, TaskRow))
                or (isinstance(row, TaskRow) and row.checkpoint == newest.id)
            ]
        return [*self.held, *rows]

    def write(
        self, rows: Sequence[Row], jobs: "Sequence[Job]", changes: Sequence[Change], last: bool
    ) -> None:
        """Commit. The bookkeeping is done here, because a cancelled caller never hears that it worked."""
        if self.held or self.at_exit:
            rows = self._with_held(rows)
        if rows:
            try:
                self.saver.commit(self._tree.lease, rows, changes, last)
            except LeaseLostError:
                if not (self._caller and self._caller.detached):
                    raise
                # A node left this graph running, and the thread has gone on without it.
                if changes and changes[0].store:
                    changes[0].store.apply(changes)
        self.held, self.closed = [], last
        for job in jobs:
            job.unsaved = False
        if self.at_exit:
            self.saved_id = next((row.id for row in rows if isinstance(row, Checkpoint)), self.saved_id)

    async def commit(
        self,
        host: Host,
        rows: Sequence[Row],
        jobs: "Sequence[Job]" = (),
        changes: Sequence[Change] = (),
        last: bool = False,
    ) -> None:
        await host.storage(self.saver.blocking, self.write, rows, jobs, changes, last)

    async def save_jobs(
        self, host: Host, jobs: "Sequence[Job]", more: Sequence[Row] = (), last: bool = False
    ) -> None:
        """Save how far these jobs have come in a step that is not complete."""
        jobs = [job for job in jobs if job.unsaved]
        rows = [*[job.row(job.run.id) for job in jobs], *more]
        if rows or self.held:
            await self.commit(host, rows, jobs, last=last)
