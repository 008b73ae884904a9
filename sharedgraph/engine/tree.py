"""What a run shares with the runs nested in it: the thread, its owner, and the caller's answers."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from sharedgraph.engine.runtime import CURRENT_JOB
from sharedgraph.engine.turns import Turn
from sharedgraph.errors import MissingScopeError, ThreadBusyError
from sharedgraph.program.config import thread_id_of
from sharedgraph.scope import check_owner, read_scope, require_scope
from sharedgraph.state.entries import Entries, Given
from sharedgraph.storage.deltas import Ref
from sharedgraph.storage.rows import Namespace, Saved
from sharedgraph.storage.saver import BUSY_TIMEOUT, BaseSaver, Lease

if TYPE_CHECKING:
    from sharedgraph.engine.job import Job
    from sharedgraph.engine.run import Run


class Tree:
    thread_id = ""
    turn: Turn | None = None
    lease: Lease
    owner: Mapping[str, str] = {}
    answers: Mapping[str, Ref] = {}  # By interrupt id.
    targets: Mapping[str, int] = {}  # The checkpoints that the call's config addresses, by namespace.
    replay_before: int | None = None  # In a replay, subgraphs that keep state start from before this.
    on_arrival: Saved | None = None  # The thread as a resume found it, if it then had to wait.

    def __init__(self, root: "Run") -> None:
        self._configurable, self._context = root.configurable, root.context
        self._named_owner = root.program.thread_owner
        self.given: Given = {}
        self.latest: dict[tuple[int, Namespace], Entries] = {}  # By entry type and namespace.
        self.taken: set[str] = set()  # The questions whose answers have reached the job that asked.
        self.streamed: set[object] = set()  # The messages that the `messages` stream need not show again.
        self.callers: dict[str, Job] = {}  # The latest caller of each subgraph that keeps its own state.
        self.unsaved_runs: dict[str, Run] = {}  # Without a saver, the runs that a retry may have to continue.

    def scope(self, keys: Iterable[str]) -> dict[str, str]:
        return read_scope(keys, self._configurable, self._context)

    async def enter(self, run: "Run", saver: BaseSaver, resuming: bool, waits: bool = True) -> None:
        """Wait for the thread, and check that it is this caller's."""
        self.thread_id = thread_id = thread_id_of(run.configurable)
        self.turn = turn = Turn(saver, thread_id, run.host, run.sink)
        if not await turn.try_take():
            job = CURRENT_JOB.get()
            if job and job.running and job.run.saver is saver and job.run.tree.thread_id == thread_id:
                raise ThreadBusyError(
                    f'Thread "{thread_id}" is held by the run that {job.label} is part of. '
                    "Return an update instead."
                )
            if resuming:
                self.on_arrival = await run.host.storage(saver.blocking, saver.load, thread_id, "")
            await turn.wait(run.config.get("busy_timeout", BUSY_TIMEOUT) if waits else 0)
        assert turn.lease
        self.lease, self.owner = turn.lease, turn.lease.owner
        if self.owner:
            check_owner(thread_id, self.owner, self.scope(self.owner))

    def claim(self, run: "Run") -> None:
        """Require the owner's keys of a run, and give the thread the ones that it lacks."""
        if run.parent is None:
            keys = run.program.required_keys
            likely = run.program.called_keys if run.saver and self._named_owner is None else ()
            if not (keys or likely or self.owner):
                return
            scope = self.scope([*self.owner, *keys])
            require_scope([*self.owner, *keys], scope)
            for key in likely:
                with suppress(MissingScopeError):  # This call may never get as far as that graph.
                    scope.update(self.scope([key]))
        elif self._named_owner is None and (keys := run.program.owner_keys):
            # Not every graph that a node calls can be known before now.
            scope = self.scope(keys)
        else:
            return
        if not scope.keys() <= self.owner.keys():
            self.owner = {**self.owner, **scope}
            for each in run.lineage():
                if each.journal:
                    each.journal.claim(self.owner)
