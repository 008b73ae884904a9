"""What a worker does with a message: execute its run, or send it again for later. Nothing waits here."""

import asyncio
import logging
import os
import random
import threading
import time
from contextlib import suppress
from functools import cache

from celery.exceptions import Reject

from sharedgraph.concurrency.host import Host, run_sync
from sharedgraph.deploy.celery.waking import BrokerError, Waker
from sharedgraph.engine import around, current_instruments
from sharedgraph.errors import StorageError, ThreadBusyError
from sharedgraph.runs.failures import RemoteError
from sharedgraph.runs.runner import NotYet, Runner
from sharedgraph.storage.sql.run_records import RunRecord

_LONGEST_DELAY = 2.0
_SWEEP_SECONDS = 1.0

_log = logging.getLogger("sharedgraph")


class Deliveries:
    """Handles the messages of one registered graph."""

    def __init__(self, runner: Runner, waker: Waker) -> None:
        self._runner = runner
        self._runs = runner.runs
        self._waker = waker
        self._next_sweep = 0.0

    def handle(self, task_id: str, retries: int, busy_since: float | None) -> None:
        """`busy_since` is when this message first found the run's thread busy, if it has."""
        try:
            self._sweep()
            self._deliver(bytes.fromhex(task_id), busy_since)
        except NotYet:
            self._send_back(task_id, retries, busy_since or time.time())
        except (StorageError, BrokerError) as error:
            _log.warning("Task %s was held up: %s", task_id, error)
            self._send_back(task_id, retries, busy_since)

    def _deliver(self, key: bytes, busy_since: float | None) -> None:
        record = self._runs.saver.runs.get(key)
        if record is None or record.ended:
            return
        if record.attempt and self._waker.end_if_stopped(record):
            return
        try:
            # Trying takes the thread for a moment, and many waiting runs would keep it from the first.
            if busy_since and not self._is_next(record):
                raise NotYet
            carrier = record.submission.details.get("carrier", {})
            with around(current_instruments(), lambda each: each.receiving(carrier)):
                error, head = run_sync(self._runner.execute(record, Host(_event_loop(os.getpid()))))
        except NotYet:
            self._end_if_impatient(record, time.time() - busy_since if busy_since else 0)
            self._waker.look_after(record.thread_id)
            raise
        with suppress(BrokerError):  # That run's own message comes round again in any case.
            self._waker.wake(head)
        if error:
            # For Celery's monitors. Its result backend keeps this, so it must not quote a user's data.
            raise RemoteError(f"The run failed with {type(error).__name__}. See the worker's log.")

    def _is_next(self, record: RunRecord) -> bool:
        head = self._runs.next_to_run(record.thread_id)
        return head is not None and head.key == record.key

    def _end_if_impatient(self, record: RunRecord, waited: float) -> None:
        limit = record.submission.details.get("busy_timeout")
        # After a first attempt, the holder is this very run: alive, or dead with its lease unexpired.
        if limit is not None and not record.attempt and waited >= limit:
            message = f'Thread "{record.thread_id}" was still busy with another run after {limit:g} s.'
            self._runs.fail(record, ThreadBusyError(message))

    def _send_back(self, task_id: str, retries: int, busy_since: float | None) -> None:
        # The jitter spreads out the runs that wait for one thread.
        delay = min(0.05 * 1.5 ** min(retries, 20), _LONGEST_DELAY) * random.uniform(0.5, 1)
        try:
            # `Task.retry` would overwrite Celery's note that a twin of this message hit its time limit.
            self._waker.send(
                self._runner.name, task_id, args=[busy_since], countdown=delay, retries=retries + 1
            )
        except BrokerError as error:
            raise Reject(str(error), requeue=True) from None

    def _sweep(self) -> None:
        """Look after all threads now and then, in case no caller is waiting for them."""
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
            self._waker.wake_stalled()
            self._runs.delete_expired()


@cache
def _event_loop(pid: int) -> asyncio.AbstractEventLoop:
    """For async nodes. It lasts as long as the process, because their clients are bound to it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sharedgraph-loop", daemon=True).start()
    return loop
