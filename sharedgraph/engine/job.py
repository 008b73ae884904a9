"""A piece of users' code that can pause, fail and be resumed by itself.

A node's task is a job, and so is each sub-task that a node starts, such as one tool call of several.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import partial
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sharedgraph.codec import decode, encode
from sharedgraph.concurrency.host import BLOCKING, Host, drive, run_sync
from sharedgraph.control import Command, Interrupt
from sharedgraph.engine.observers import OBSERVERS
from sharedgraph.engine.plan import Node
from sharedgraph.engine.runtime import CURRENT_JOB, Runtime
from sharedgraph.engine.sink import Sink, Stopped
from sharedgraph.errors import ConfigError, UnknownNodeError
from sharedgraph.messages import BaseMessage
from sharedgraph.program.callables import Action
from sharedgraph.program.config import JOB, RunnableConfig
from sharedgraph.storage.addresses import checkpoint_text
from sharedgraph.storage.deltas import Ref, pack, read
from sharedgraph.storage.rows import TaskRow
from sharedgraph.storage.store import BaseStore

if TYPE_CHECKING:
    from sharedgraph.engine.run import Run
    from sharedgraph.engine.subtasks import SubTask


class Question(NamedTuple):
    interrupt: Interrupt
    ref: Ref


class Paused(BaseException):
    """Unwinds a job that has to wait. It is no `Exception`, so a node's own handlers let it pass."""

    def __init__(self, questions: Sequence[Question], own: str | None = None) -> None:
        self.questions, self.own = questions, own


class ToParent(BaseException):
    """Unwinds a subgraph whose node returned commands for the graph around it."""

    def __init__(self, commands: list[Command[Any]]) -> None:
        self.commands = commands


class Job:
    """Most jobs need few of these attributes, so the class holds their starting values."""

    status: Literal["due", "paused", "failed", "done"] = "due"
    host: Host = BLOCKING
    running = False
    cancelled = False
    unsaved = False  # It has come further than its row says.
    saved: TaskRow | None = None
    exception: BaseException | None = None
    pause: Paused | None = None
    answers: tuple[Ref, ...] = ()
    spare: Ref | None = None  # A resume value that was sent before any question was asked.
    used_scope = False  # A graph that it called has shared keys.
    wrote_shared = False  # A graph that it called has changed the store.
    passed_keys: frozenset[str] = frozenset()  # The keys of the graphs that it called.
    from_edit = False  # An edit brought it, so no graph that it calls has been called by it before.
    parent: "Job | None" = None
    _unclaimed: list[Ref] | None = None  # The answer that this call brought to its saved question.
    rounds = 0  # How often this attempt has started sub-tasks.
    _asked = _graphs = 0

    def __init__(self, run: "Run", node: Node, key: str, action: Action | None) -> None:
        self.run, self.node, self.key, self.action = run, node, key, action
        self.origin = run.origin

    @property
    def label(self) -> str:
        return f'node "{self.node.name}"'

    @property
    def id(self) -> str:
        return checkpoint_text(self.origin) + self.key

    @property
    def ns(self) -> str:
        return task_ns(self.run.ns, self.node.name, self.id)

    @property
    def awaitable(self) -> bool:
        return self.action is None or self.action.fn is None or self.action.afn is not None

    @property
    def abandoned(self) -> bool:
        """Whether the run has ended, or was cancelled, while this job's thread goes on."""
        job: Job | None = self
        # A graph that a finished node left running in the background goes on, as in JS.
        while job and job.status != "done":
            if job.cancelled or job.run.ended:
                return True
            job = job.parent or job.run.parent
        return False

    @property
    def detached(self) -> bool:
        """Whether the graphs that it called have been left running in the background."""
        return any(job.status == "done" for job in self.lineage())

    def lineage(self) -> Iterator["Job"]:
        """This job, and then each that it runs inside."""
        job: Job | None = self
        while job:
            yield job
            job = job.parent or job.run.parent

    def resume_from(self, row: TaskRow) -> None:
        self.saved, self.answers = row, row.answers
        if row.status == "paused" and row.asked and row.asked in self.run.tree.answers:
            self.answers += (self.run.tree.answers[row.asked],)
            self.run.tree.taken.add(row.asked)
            self._unclaimed = [self.answers[-1]]

    async def perform(self, host: Host) -> None:
        """Run in a context of its own, and record how that ended. This never raises."""
        CURRENT_JOB.set(self)
        self.host, self.running = host, True
        try:
            if OBSERVERS:
                with ExitStack() as stack:
                    for observer in OBSERVERS:
                        stack.enter_context(observer.job(self))
                    await self.work()
            else:
                await self.work()
            self.status, self.unsaved = "done", True
        except Paused as pause:
            self.status, self.unsaved, self.pause = "paused", True, pause.with_traceback(None)
        except Exception as error:
            self.fail(error)
        except BaseException as stop:
            # A `TaskGroup` wraps the pauses of the graphs that it ran.
            if (parts := getattr(stop, "exceptions", ())) and all(isinstance(part, Paused) for part in parts):
                self.status, self.unsaved = "paused", True
                self.pause = Paused([q for part in parts for q in part.questions], parts[0].own)
            else:
                self.exception = stop
        self.running = False

    async def perform_alone(self, host: Host) -> None:
        """Perform without a crew: on the caller's own thread, unless that would block an event loop."""
        if not host.is_async:
            copy_context().run(run_sync, self.perform(host))
        elif self.awaitable:
            await drive(self.perform(host), copy_context())
        else:
            await host.thread(lambda: run_sync(self.perform(Host(host.loop))))

    async def work(self) -> None:
        raise NotImplementedError

    def fail(self, error: Exception) -> None:
        self.status, self.exception = "failed", error
        # A subgraph that refused its thread for a missing node has left everything as it was.
        self.unsaved = not (isinstance(error, UnknownNodeError) and self._still_asking())

    def _still_asking(self) -> tuple[tuple[str, Ref], ...]:
        """The questions from before this call whose answers, if any came, have not reached the asker."""
        row = self.saved
        asked = row.questions if row and row.status == "paused" else ()
        return tuple([question for question in asked if question[0] not in self.run.tree.taken])

    def rewind(self) -> None:
        """Get ready to run from the top again, meeting the same questions, graphs and sub-tasks."""
        self._asked = self._graphs = self.rounds = 0

    async def call(self, action: Action, arg: Any, inline: bool = False) -> Any:
        """Call users' code in the way that suits the host. `inline` code is trusted not to block."""
        try:
            if action.native:
                return await action.native.run_in(self, arg)
            host, fn = self.host, action.fn
            wanted = {name: getattr(self, name) for name in action.wants} if action.wants else _NOTHING
            if action.afn and host.is_async:
                return await action.afn(arg, **wanted)
            if fn is None:
                result = action.afn(arg, **wanted)  # type: ignore[misc]
            elif host.is_async and not inline:
                result = await host.thread(partial(fn, arg, **wanted))
            else:
                result = fn(arg, **wanted) if wanted else fn(arg)
            if type(result) not in _PLAIN and isawaitable(result):
                return await host.wait_for(result, f"A router of {self.label}" if inline else self.label)
            return result
        except ToParent as escape:
            return escape.commands

    def ask(self, value: Any) -> Any:
        """Return the answer to this job's next question, or pause until there is one."""
        from hashlib import blake2b

        run = self.run
        if run.journal is None:
            raise ConfigError(
                f"{self.label} called interrupt(), which needs a checkpointer. Pass one to compile."
            )
        index, self._asked = self._asked, self._asked + 1
        if index == len(self.answers) and self.spare is not None and run.takes_spare:
            self.answers, self.spare = (*self.answers, self.spare), None
        if index == len(self.answers) and self.parent:
            self.answers += self.parent._hand_down(value)
        if index < len(self.answers):
            return decode(read(self.answers[index]), "the answer to an interrupt")
        row = self.saved
        if row and row.asked and len(row.answers) == index:
            id = row.asked
        else:
            id = blake2b(ascii((run.tree.thread_id, self.ns, index)).encode(), digest_size=16).hexdigest()
        ref = pack(encode(value, f"the interrupt of {self.label}"))[0]
        raise Paused([Question(Interrupt(value, id), ref)], own=id)

    def _hand_down(self, question: Any) -> tuple[Ref, ...]:
        """JS pauses a whole node. In an imported thread, the sub-task that asks the same gets its answer."""
        row = self.saved
        if not (row and self._unclaimed and self._asked <= len(row.answers)):
            return ()
        with suppress(IndexError):  # A sibling on another thread was first.
            if decode(read(row.questions[0][1])) == question:
                return (self._unclaimed.pop(),)
        return ()

    def next_graph_ns(self) -> str:
        """The namespace of the next graph that this job calls."""
        with _COUNTING:
            count, self._graphs = self._graphs, self._graphs + 1
        return f"{self.ns}|{count}" if count else self.ns

    def row(self, checkpoint: int) -> TaskRow:
        """Its progress, less its result."""
        row = TaskRow(self.run.ns, checkpoint, self.key, self.status, answers=self.answers)
        if self.saved:
            row.questions, row.error = self.saved.questions, self.saved.error
        if self.status == "paused" and self.pause:
            row.questions = tuple([(q.interrupt.id, q.ref) for q in self.pause.questions])
            row.asked = self.pause.own
        elif self.status == "failed":
            row.error = f"{type(self.exception).__name__}: {self.exception}"[:2000]
            if self.saved and (questions := self._still_asking()):
                row.status, row.questions, row.asked = "paused", questions, self.saved.asked
        return row

    def emit(self, mode: str, payload: Any) -> None:
        """Send a `custom` or `messages` chunk."""
        if self.running and self.abandoned:
            raise Stopped
        for sink in self._sinks(mode):
            sink.put(self.run.ns, mode, payload)

    def emit_message(self, message: BaseMessage, metadata: dict[str, Any] | None = None) -> None:
        """Send a message, or a piece of one, to the `messages` stream. A node's update will not repeat it."""
        self.run.tree.streamed.add(message.id or id(message))
        self.emit("messages", (message, metadata or self.metadata))

    def streams(self, mode: str) -> bool:
        """Whether anyone listens to that `custom` or `messages` stream."""
        return any(mode in sink.modes for sink in self._sinks(mode))

    def _sinks(self, mode: str) -> Sequence[Sink]:
        """As in JS, `custom` chunks come from any depth, but `messages` only with `subgraphs`."""
        return self.run.live_sinks if mode == "custom" else self.run.sinks

    def writer(self, chunk: Any) -> None:
        self.emit("custom", chunk)

    @property
    def store(self) -> BaseStore | None:
        return self.run.store

    @property
    def started(self) -> set[str]:
        """The namespaces that its calls began in this process, and that a retry may start afresh."""
        started: set[str] = vars(self).setdefault("_started", set())
        return started

    @property
    def subtasks(self) -> "dict[int, list[SubTask]]":
        """Those of each round."""
        subtasks: dict[int, list[SubTask]] = vars(self).setdefault("_subtasks", {})
        return subtasks

    @property
    def metadata(self) -> dict[str, Any]:
        return {
            **self.run.config.get("metadata", _NOTHING),
            **(self.node.metadata or _NOTHING),
            "langgraph_node": self.node.name,
            "langgraph_step": self.run.step + 1,
            "langgraph_checkpoint_ns": self.ns,
        }

    @property
    def config(self) -> RunnableConfig:
        config = self.run.inherited()
        config["configurable"] = {**config["configurable"], "checkpoint_ns": self.ns}
        config.update({"metadata": self.metadata, "store": self.store, "writer": self.writer, JOB: self})
        config.setdefault("recursion_limit", self.run.limit)
        return config  # type: ignore[return-value]

    @property
    def runtime(self) -> Runtime[Any]:
        return Runtime(self.run.context, self.store, self.writer, self.config)


def task_ns(ns: str, node: str, task_id: str) -> str:
    return f"{ns}|{node}:{task_id}" if ns else f"{node}:{task_id}"


def raise_outcome(jobs: Sequence[Job]) -> None:
    """Raise what keeps these jobs from being done: a stop or a failure, then a pause, then an escape."""
    raised = [job.exception for job in jobs if job.exception and not job.cancelled]
    for exception in sorted(raised, key=lambda e: isinstance(e, Exception)):
        if not isinstance(exception, ToParent):
            raise exception
    pauses = [job.pause for job in jobs if job.status == "paused" and job.pause]
    if pauses:
        raise Paused([question for pause in pauses for question in pause.questions])
    if raised:
        raise ToParent(
            [command for escape in raised if isinstance(escape, ToParent) for command in escape.commands]
        )


_COUNTING = threading.Lock()
_NOTHING: dict[str, Any] = {}
_PLAIN = frozenset({dict, str, list, type(None)})
