"""Wakes workers through the broker, and notices the runs whose tasks Celery has ended."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery import Celery, states
from celery.exceptions import NotRegistered
from kombu.exceptions import OperationalError
from redis import RedisError

from sharedgraph.errors import SharedGraphError
from sharedgraph.runs.failures import DeliveryError
from sharedgraph.runs.queue import Runs
from sharedgraph.storage.sql.run_records import RunRecord


class BrokerError(SharedGraphError, ConnectionError):
    """Celery's broker or its Redis result backend cannot be used."""


@contextmanager
def _reaching(what: str) -> Iterator[None]:
    try:
        yield
    except (RedisError, OperationalError) as error:
        raise BrokerError(f"Celery's {what} cannot be used. Check its address and state: {error}") from error


def task_id_of(record: RunRecord) -> str:
    return record.key.hex()


class Waker:
    """The link between an app's tasks and the runs in one database."""

    def __init__(self, app: Celery, runs: Runs, visibility_timeout: float) -> None:
        self._app = app
        self._runs = runs
        self._visibility_timeout = visibility_timeout

    def send(self, name: str, task_id: str, **options: Any) -> None:
        with _reaching("broker"):
            self._app.tasks[name].apply_async(task_id=task_id, **options)

    def wake(self, record: RunRecord | None) -> None:
        """Send a message for the run. One of a graph that this app lacks is left to those who have it."""
        if record and record.submission.graph in self._app.tasks:
            self.send(record.submission.graph, task_id_of(record))

    def look_after(self, thread_id: str) -> None:
        """Do what the thread's head needs, for the sake of whoever waits for it or behind it."""
        head = self._runs.saver.runs.head(thread_id)
        if head and self.end_if_stopped(head):
            self.wake(self._runs.next_to_run(thread_id))
        else:
            self.wake_stalled(thread_id)

    def wake_stalled(self, thread_id: str | None = None) -> None:
        """Celery's Redis transport loses a message that it hands to a worker which has just died."""
        for record in self._runs.stalled(list(self._app.tasks), self._visibility_timeout, thread_id):
            if self.end_if_stopped(record):
                self.wake(self._runs.next_to_run(record.thread_id))
            else:
                self.wake(record)

    def end_if_stopped(self, record: RunRecord) -> bool:
        """End a run whose task has been revoked, has hit its time limit, or is unknown to its worker."""
        with _reaching("result backend"):
            task = self._app.backend.get_task_meta(task_id_of(record), cache=False)
        if task["status"] not in states.PROPAGATE_STATES:
            return False
        name = record.submission.graph
        cause = task["result"]
        if isinstance(cause, NotRegistered):
            message = (
                f'The worker that got this run has no graph "{name}". Every worker on its queue must import '
                "the module that calls register_graph."
            )
        else:
            message = (
                f'Celery stopped this run of "{name}": {cause!r}. Read the thread to see how far it came.'
            )
        self._runs.fail(record, DeliveryError(message))
        return True
