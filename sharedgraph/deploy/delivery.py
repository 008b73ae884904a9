"""What a worker does with a message: run it, put it back in the queue, or give up on it.

Nothing waits here. Whether a run may begin is decided while it holds its thread's lease, so no other
run can slip in between the decision and the first write.
"""

import asyncio
import logging
import os
import random
import threading
from contextlib import closing, suppress
from contextvars import copy_context
from functools import cache
from math import inf
from typing import Any, NamedTuple

from sharedgraph.codec import decode, encode
from sharedgraph.concurrency.host import Host
from sharedgraph.deploy.failures import BrokerError, DeliveryError, pack_error
from sharedgraph.deploy.record import OUTAGE, Event, Record
from sharedgraph.deploy.relay import relay
from sharedgraph.engine.resume import open_questions
from sharedgraph.engine.root import execute
from sharedgraph.engine.run import Run
from sharedgraph.engine.sink import Sink
from sharedgraph.errors import ResumeError, SerializationError, StorageError, ThreadBusyError
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.scope import id_text
from sharedgraph.storage.saver import BaseSaver

PATIENCE_SECONDS = 600.0  # With a database that is down, and with an earlier run that does not come back.
_LONGEST_DELAY = 2.0
DUPLICATES = 10  # More messages of one run than workers will hold at one moment.

_log = logging.getLogger("sharedgraph")


class Request(NamedTuple):
    input: Any
    config: dict[str, Any]
    asking: list[Any] | None  # For an answer without an id: what the thread was asking when it was sent.
    carrier: dict[str, str]


class NotNow(Exception):
    """The message must go back to the queue."""


def what_is_asked(saver: BaseSaver, thread_id: str) -> list[Any]:
    saved = saver.load(thread_id, "")
    return [saved[0].id, *open_questions(saved)] if saved else []


def delay(returns: int) -> float:
    """How long a message stays away. The jitter spreads out the runs that wait for one thread."""
    return min(0.05 * 1.5 ** min(returns, 20), _LONGEST_DELAY) * random.uniform(0.5, 1)


class Delivery:
    def __init__(self, graph: CompiledStateGraph, record: Record, max_deliveries: int) -> None:
        self._graph, self._record, self._limit = graph, record, max_deliveries
        self._number = 0  # Which of the run's deliveries this is, once it has begun.
        self._events: list[Event] = []

    def make(self) -> None:
        """Raise `NotNow`, or end the run. Its error is raised as well, for Celery's logs and monitors."""
        arrival = self._record.arrive()
        if arrival is None:
            return
        request, unreturned = arrival
        try:
            if unreturned > self._limit + DUPLICATES:
                raise self._used_up()  # It kills its workers even before it has its thread.
            self._run(Request(*decode(request, "the submitted run")))
        except Exception as error:
            if self._is_passing(error):
                self._record.go_back()
                raise NotNow(str(error)) from None
            self._end(("error", pack_error(error)))
            raise

    def _is_passing(self, error: Exception) -> bool:
        if not isinstance(error, (StorageError, BrokerError)):
            return isinstance(error, NotNow)
        _log.warning("Task %s was held up: %s", self._record.id, error)
        if self._number:
            return self._number < self._limit
        return self._record.waited(OUTAGE) < PATIENCE_SECONDS

    def _run(self, request: Request) -> None:
        # The result has only the output's keys, and so must the chunks: both are read outside the graph.
        config = {**request.config, "stream_mode": "values"}
        run = self._graph._run(request.input, config, {}, streams=False)
        sink = _Progress(request.config["stream_mode"], run.config.get("subgraphs", False))
        run.listen(sink, everything=False)
        with relay().receiving(request.carrier):
            chunks = sink.iterate(lambda _: self._attend(run, request), copy_context())
            with closing(chunks):
                for chunk in chunks:
                    if run.ended:
                        continue  # The last chunks have gone out with the outcome.
                    self._events.append(_event(chunk))
                    if not sink.ready:
                        with suppress(BrokerError):  # The run goes on, and these go out with the next.
                            self._record.publish(self._events)
                            self._events = []

    async def _attend(self, run: Run, request: Request) -> None:
        begun = False
        try:
            await self._take_thread(run)
            begun = self._begin(run, request)
        finally:
            if not begun and run.tree.turn:
                await run.tree.turn.leave()
        if begun:
            await run.attend(Host(_event_loop(os.getpid())), self._execute)

    async def _take_thread(self, run: Run) -> None:
        assert run.saver
        try:
            await run.tree.enter(run, run.saver, resuming=False, waits=False)
        except ThreadBusyError:
            thread, limit = f'Thread "{run.tree.thread_id}"', run.config.get("busy_timeout", inf)
            # After a first delivery, the holder is this very run: alive, or dead with its lease unexpired.
            if self._record.waited("busy") >= limit and not self._record.deliveries():
                raise ThreadBusyError(
                    f"{thread} was still busy with another run after {limit:g} s."
                ) from None
            raise NotNow(f"{thread} is busy.") from None

    def _begin(self, run: Run, request: Request) -> bool:
        saver, record, thread_id = run.saver, self._record, run.tree.thread_id
        assert saver
        # The thread is free, so an earlier run that has not ended has lost its worker. Going on would drop
        # its step. The saver cannot tell: a resume saves nothing until its first node has returned.
        earlier = record.predecessor(thread_id)
        if (
            earlier
            and earlier.is_pending()
            and record.waited(f"{earlier.id}/{earlier.deliveries()}") < PATIENCE_SECONDS
        ):
            earlier.send_again(quiet_for=2 * _LONGEST_DELAY)
            raise NotNow(f'An earlier run on thread "{thread_id}" has yet to finish.')
        self._number = record.begin(thread_id) or 0
        if self._number > self._limit or request.asking is not None:
            row = saver.find_run(thread_id, id_text(run.config["run_id"]) or "")
            if self._number > self._limit and not (row and row.status == "done"):
                raise self._used_up()
            if request.asking is not None and not row and request.asking != what_is_asked(saver, thread_id):
                raise ResumeError(
                    f'Thread "{thread_id}" moved on while this resume was in the queue, so the answer was '
                    "not used."
                )
        return self._number > 0

    async def _execute(self, run: Run) -> None:
        """A failure is published before the thread is free, or a second message could try the run again."""
        assert run.sink
        try:
            result = await execute(run)
        except Exception as error:
            if not isinstance(error, (StorageError, BrokerError)):
                self._end(*map(_event, run.sink.drain()), ("error", pack_error(error)))
            raise
        self._end(*map(_event, run.sink.drain()), ("result", encode(result, "the run's result")))

    def _end(self, *events: Event) -> None:
        self._record.end([*self._events, *events])

    def _used_up(self) -> DeliveryError:
        return DeliveryError(
            f"The run has used up its {self._limit} deliveries: each time, its worker died or lost the "
            "database. Look in the workers' logs for a crash or a lack of memory. The thread keeps its "
            "finished steps."
        )


class _Progress(Sink):
    def put(self, ns: str, mode: str, payload: Any) -> None:
        """A failed task's exception travels as text, as in `get_state`."""
        task = payload["payload"] if mode == "debug" else payload if mode == "tasks" else {}
        if isinstance(error := task.get("error"), BaseException):
            task["error"] = f"{type(error).__name__}: {error}"
        super().put(ns, mode, payload)


def _event(chunk: Any) -> Event:
    try:
        return "chunk", encode(chunk, "a chunk for the run's followers")
    except SerializationError as error:
        return "unsent", pack_error(error)  # That is no reason to lose the turn.


@cache
def _event_loop(pid: int) -> asyncio.AbstractEventLoop:
    """For async nodes. It lasts as long as the process, because their clients are bound to it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sharedgraph-loop", daemon=True).start()
    return loop
