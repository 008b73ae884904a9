"""Executes one recorded run: claim it, run its graph, publish its events, and end it.

An attempt ends the run only if the run itself has ended, failed or been cancelled. If the database or the
process fails instead, the record stays "running", and keeps its thread until the next attempt.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from sharedgraph.concurrency.host import Host
from sharedgraph.control import RunControl
from sharedgraph.errors import GraphDrained, ResumeError, StorageError
from sharedgraph.program.secrets import safe_error
from sharedgraph.runs.failures import DeliveryError, RunTimeoutError, pack_error
from sharedgraph.runs.graph_call import Graph, call_graph, open_interrupts
from sharedgraph.runs.queue import Runs, run_id_of
from sharedgraph.runs.reporting import Publish, Reporter
from sharedgraph.runs.rollback import UndoLog
from sharedgraph.runs.stopping import Cancelled, Stopper
from sharedgraph.storage.sql.lent_saver import LentSaver
from sharedgraph.storage.sql.run_records import Request, RunRecord, Status
from sharedgraph.storage.sql.runs import Claim

_log = logging.getLogger("sharedgraph")


class NotYet(Exception):
    """The run could not be claimed: it is not its thread's head, it is not due, or the thread is held."""


class Ended(NamedTuple):
    """What a worker needs to know after a run."""

    error: Exception | None  # Why it failed, which has been logged.
    next: RunRecord | None  # The run to wake now.


class Prepared(NamedTuple):
    """What one attempt calls, and who reports on it."""

    graph: Graph
    config: Mapping[str, Any]
    reporter: Reporter


class Runner(ABC):
    """Executes the runs that were submitted under `name`, any number at once.

    A run fails once it has begun `max_attempts` times, or an attempt has lasted `timeout` seconds.
    """

    def __init__(self, runs: Runs, name: str, *, max_attempts: int = 5, timeout: float | None = None) -> None:
        self.name = name
        self.runs = runs
        self._max_attempts = max_attempts
        self._timeout = timeout
        self._controls: set[RunControl] = set()  # One for each run, because a node may drain its own.
        self._draining = False

    def drain(self) -> None:
        """Have the runs under way stop after their current step, and raise `GraphDrained` without ending."""
        self._draining = True
        for control in tuple(self._controls):
            control.request_drain()

    @abstractmethod
    async def prepare(self, record: RunRecord, request: Request, publish: Publish, host: Host) -> Prepared:
        """Make ready for one attempt. An error fails the run."""

    async def execute(self, record: RunRecord, host: Host) -> Ended:
        """Make one attempt. After `NotYet` or `StorageError`, read the record again and try later.

        A sync caller passes a blocking host and uses `run_sync`. Cancelling an async caller is like
        a crash: it leaves the run for another attempt.
        """
        saver = self.runs.saver
        claims: list[Claim] = []  # A cancelled caller never hears what its last storage call returned.
        try:
            await host.storage(True, self._claim, record, claims)
            if not claims:
                raise NotYet(f'Thread "{record.thread_id}" is busy.')
            status, outcome, error = await self._attempt(claims[0], host)
            head = await host.storage(True, saver.runs.end, claims[0], status, outcome)
        except BaseException:
            for claim in claims:
                saver.runs.logs.close(claim.log)
                await host.storage(True, saver.release, claim.lease)
            raise
        if claims[0].log.ending is None:
            error = None  # The run was taken over or deleted, so this attempt does not speak for it.
        if head and head.cancel:
            head = await host.storage(True, self.runs.next_to_run, record.thread_id)
        return Ended(error, head)

    def _claim(self, record: RunRecord, claims: list[Claim]) -> None:
        saver = self.runs.saver
        lease = saver.acquire_for_run(record.thread_id)
        if lease is None:
            return
        try:
            if claim := saver.runs.begin(record, lease):
                claims.append(claim)
        finally:
            if not claims:
                saver.release(lease)

    async def _attempt(self, claim: Claim, host: Host) -> tuple[Status, bytes, Exception | None]:
        try:
            return "success", await self._run(claim, host), None
        except Cancelled:
            return "interrupted", b"", None
        except RunTimeoutError as error:
            _log.error('A run of "%s" timed out.', self.name)
            return "timeout", pack_error(error), error
        except Exception as error:
            if isinstance(error, GraphDrained) and self._draining:
                raise
            if isinstance(error, StorageError) and claim.record.attempt < self._max_attempts:
                raise
            _log.error('A run of "%s" failed.', self.name, exc_info=safe_error(error))
            return "error", pack_error(error), error

    async def _run(self, claim: Claim, host: Host) -> bytes:
        saver = self.runs.saver
        request = Request.load(claim.request)
        if claim.record.attempt > self._max_attempts or request.interrupts is not None:
            await host.storage(True, self._check_may_begin, claim, request)
        lent = LentSaver(saver, claim.lease, UndoLog(saver, claim).before_commit)
        stopper = Stopper(is_too_late=lambda: lent.finished)

        async def call(host: Host) -> bytes:
            graph, config, reporter = await self.prepare(claim.record, request, claim.log.publish, host)
            control = RunControl()
            config = {**config, "control": control}
            self._controls.add(control)
            try:
                result = await call_graph(graph, lent, request.input, config, host, reporter.chunk)
            finally:
                self._controls.discard(control)
                reporter.flush()
            return reporter.result(result)

        with (
            saver.runs.watcher.holding(claim.lease.slot, claim.lease.holder, stopper.stop),
            stopper.time_limit(host, self._timeout),
        ):
            try:
                return await stopper.run(host, call)
            except Cancelled:
                if stopper.timed_out:
                    raise RunTimeoutError(f"The run was stopped after {self._timeout:g} s.") from None
                raise

    def _check_may_begin(self, claim: Claim, request: Request) -> None:
        saver = self.runs.saver
        thread_id = claim.record.thread_id
        earlier = saver.find_run(thread_id, run_id_of(claim.request))
        # One more attempt is allowed for handing over a result that the thread already has.
        allowed = self._max_attempts + bool(earlier and earlier.status == "done")
        if claim.record.attempt > allowed:
            raise DeliveryError(
                f"The run has used up its {self._max_attempts} deliveries: each time, its worker died or "
                "lost the database. Look in the workers' logs for a crash or a lack of memory. The thread "
                "keeps its finished steps."
            )
        if (
            request.interrupts is not None
            and not earlier
            and request.interrupts != open_interrupts(saver, thread_id)
        ):
            raise ResumeError(
                f'Thread "{thread_id}" moved on while this resume was in the queue, '
                "so the answer was not used."
            )


class GraphRunner(Runner):
    """The runner of one compiled graph, whose events and result are in the codec."""

    def __init__(self, graph: Graph, name: str, **limits: Any) -> None:
        super().__init__(Runs(graph.checkpointer), name, **limits)
        self.graph = graph

    async def prepare(self, record: RunRecord, request: Request, publish: Publish, host: Host) -> Prepared:
        return Prepared(self.graph, request.config, Reporter(record, publish))
