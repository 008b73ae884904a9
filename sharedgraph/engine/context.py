"""What running code can ask of the task and the run around it."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from inspect import isawaitable
from time import time
from typing import Any, TypeVar, overload

from sharedgraph.concurrency.host import BLOCKING, Host
from sharedgraph.concurrency.stream import Stopped
from sharedgraph.control import START, RunControl
from sharedgraph.engine.clock import CLOCK, has_timed_out, note_progress
from sharedgraph.engine.instruments import PROCESS_INSTRUMENTS, Instrument, instruments_of
from sharedgraph.engine.interrupts import read_response_schema
from sharedgraph.engine.metadata import task_metadata
from sharedgraph.engine.run import Run
from sharedgraph.engine.runtime import ExecutionInfo, Runtime, StreamWriter, drop_chunk
from sharedgraph.engine.signals import HandedUp, Handoff
from sharedgraph.engine.task import Task
from sharedgraph.errors import ConfigError, ResumeError
from sharedgraph.messages import BaseMessage
from sharedgraph.program.callables import Action
from sharedgraph.program.config import CALLER, RunnableConfig
from sharedgraph.program.entrypoints import PREVIOUS
from sharedgraph.program.model import Program
from sharedgraph.program.secrets import hide_secrets, safe_error
from sharedgraph.scope import id_text
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.schema import describe_invalid
from sharedgraph.storage.addresses import checkpoint_text
from sharedgraph.storage.store import BaseStore

AnswerT = TypeVar("AnswerT")
ContextT = TypeVar("ContextT")

_NOTHING: dict[str, Any] = {}
_NEVER_AWAITABLE = frozenset({dict, str, list, type(None)})


class NodeContext:
    """A running task, as code outside the engine sees it. Wait only through its `host`.

    `run` and `task` are for the engine's own files.
    """

    __slots__ = ("attempt", "host", "run", "task")

    def __init__(self, run: Run, task: Task, host: Host, attempt: tuple[int, float] | None = None) -> None:
        self.run = run
        self.task = task
        self.host = host
        self.attempt = attempt  # Its number, and when the first began. Most tasks never need to know.

    def on(self, host: Host) -> "NodeContext":
        """The same task, for code that waits in another way, such as a sync call on a thread of its own."""
        return NodeContext(self.run, self.task, host, self.attempt)

    @property
    def program(self) -> Program:
        return self.run.call.program

    @property
    def call_config(self) -> Mapping[str, Any]:
        """The config of the run, which is cheaper to read than the node's own."""
        return self.run.call.config

    @property
    def store(self) -> BaseStore | None:
        return self.run.call.store

    @property
    def metadata(self) -> dict[str, Any]:
        return task_metadata(self.run, self.task)

    def metadata_with(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """The metadata of a model or tool call in this task: the task's, and a copy of the call's `own`."""
        return {**self.metadata, **copy_value({**own})}

    @property
    def config(self) -> RunnableConfig:
        call = self.run.call
        config = call.inherited()
        config["configurable"]["checkpoint_ns"] = self.task.ns
        config["metadata"] = task_metadata(self.run, self.task)
        config["store"] = call.store
        config["writer"] = self.writer
        config[CALLER] = self
        config.setdefault("recursion_limit", call.limit)
        return config  # type: ignore[return-value]

    @property
    def runtime(self) -> Runtime[Any]:
        if self.attempt is None:
            self.count_attempt()
        return Runtime(self.run.call.context, self.store, self.writer, self.config)

    @property
    def previous(self) -> Any:
        """In an entrypoint, what its last call on this thread saved."""
        return copy_value(self.task.position.state.values.get(PREVIOUS))

    @property
    def control(self) -> RunControl:
        return self.run.family.need_control()

    @property
    def execution_info(self) -> ExecutionInfo:
        call = self.run.call
        task = self.task
        number, first_began = self.attempt or self.count_attempt()
        return ExecutionInfo(
            checkpoint_text(task.position.id),
            task.ns,
            task.id,
            id_text(call.configurable.get("thread_id")),
            id_text(self.run.family.session.call.config.get("run_id")),
            number,
            first_began,
        )

    def count_attempt(self) -> tuple[int, float]:
        number, first_began = self.attempt or (0, time())
        self.attempt = number + 1, first_began
        return self.attempt

    @property
    def follows_input(self) -> bool:
        """Whether this is the first step since the graph was given new input."""
        return START in self.task.position.frontier.last

    def state(self) -> Any:
        """The graph's state as its node would get it, even if a `Send` has given it something else."""
        return self.run.shared.view(self.task.node.schema, self.task.position.state.values, self.task.of_node)

    def fork(self, state: Any) -> Any:
        """A copy of its node's input, for one of several readers that must not see each other's edits."""
        return self.run.shared.fork(state)

    def interrupt(self, value: Any, response_schema: Any = None) -> Any:
        """Return the answer to the task's next interrupt, or pause until there is one."""
        run = self.run
        task = self.task
        if run.committer is None:
            raise ConfigError(
                f"{task.node.label} called interrupt(), which needs a checkpointer. Pass one to compile."
            )
        if has_timed_out():
            raise Stopped
        is_new_subtask = task.is_subtask and not (task.progress and task.progress.row)
        node = task.parent.need_progress().answers if is_new_subtask and task.parent else None
        place = run.family.session.thread_id, task.ns
        progress = task.need_progress()
        tracks = bool(run.shared.has_entries or progress.reads)
        answers = progress.answers
        if response_schema is None:
            return answers.ask(value, task.node.label, place, tracks, node)
        described, read_answer = read_response_schema(response_schema)
        answer = answers.ask(value, task.node.label, place, tracks, node, described)
        try:
            return read_answer(answer)
        except ValueError as error:
            self.refuse_answer()
            raise ResumeError(
                f"The answer to {task.node.label} does not fit its response_schema, and the interrupt is "
                f"still open: {describe_invalid(error)}."
            ) from error

    @property
    def is_abandoned(self) -> bool:
        """Whether its thread goes on although nobody waits for it any more."""
        task = self.task
        if has_timed_out():
            return True
        return task.running and (task.cancelled or task.parent is not None) and task.abandoned

    def refuse_answer(self) -> None:
        """Forget the answer that `interrupt` has just returned. If the task raises, it is still asking."""
        progress = self.task.need_progress()
        progress.answers.drop_last()
        if progress.row and progress.row.asked:
            self.run.family.resume.give_back(progress.row.asked)

    def streams(self, mode: str) -> bool:
        """Whether anyone listens to that stream."""
        return self.run.listeners.want(mode)

    def emit(self, mode: str, payload: Any) -> None:
        """Send a chunk while the task runs."""
        task = self.task
        # This runs for each token, and most tasks have no clock and no task around them.
        if task.cancelled or task.parent or CLOCK.get():
            if self.is_abandoned:
                raise Stopped
            note_progress()
        self.run.listeners.send(task.position.ns, mode, payload)

    def writer(self, chunk: Any) -> None:
        # Its reader may come after the node's next edit to it.
        self.emit("custom", copy_value(chunk) if self.streams("custom") else None)

    def emit_message(self, message: BaseMessage, metadata: dict[str, Any] | None = None) -> None:
        """Send a whole message to the `messages` stream. A node's update will not repeat it."""
        if message.id:
            self.run.family.streamed.add(message.id)
        self.emit("messages", (message, metadata or self.metadata))

    def begin_message(self, message_id: str) -> bool:
        """Note that a message is about to be streamed in pieces. Return False if it has been already."""
        is_new = not self.has_streamed(message_id)
        self.run.family.streamed.add(message_id)
        return is_new

    def has_streamed(self, message_id: str | None) -> bool:
        return message_id in self.run.family.streamed

    async def call(self, action: Action, arg: Any, is_router: bool = False) -> Any:
        """Call users' code in the way that suits the host. Only a lazy key makes a router block."""
        try:
            if action.native:
                return await action.native.run_in(self, arg)
            host = self.host
            wanted = self._wanted_by(action) if action.wants else _NOTHING
            if action.afn and host.is_async:
                return await action.afn(arg, **wanted)
            if action.fn is None:
                result = action.afn(arg, **wanted)  # type: ignore[misc]
            elif host.is_async and (not is_router or self.run.shared.lazy):
                result = await host.thread(partial(action.fn, arg, **wanted))
            else:
                result = action.fn(arg, **wanted) if wanted else action.fn(arg)
            if type(result) not in _NEVER_AWAITABLE and isawaitable(result) and not self._has_called(result):
                label = self.task.node.label
                return await host.wait_for(result, f"A router of {label}" if is_router else label)
            return result
        except Handoff as handoff:
            return HandedUp(handoff.commands)  # A graph that it called has sent them up.

    def _wanted_by(self, action: Action) -> dict[str, Any]:
        return {name: getattr(self, name) for name in action.wants}

    def _has_called(self, result: object) -> bool:
        """Whether this is the future of a task that it has called, which needs no event loop."""
        rounds = self.task.progress.rounds if self.task.progress else None
        return bool(rounds and rounds.workers and result in rounds.workers.futures)


CURRENT: ContextVar[NodeContext | None] = ContextVar("sharedgraph_context", default=None)


def current_context(config: Mapping[str, Any] | None = None) -> NodeContext | None:
    """The task that the running code is part of. A node's config knows it even on another thread."""
    return (config and config.get(CALLER)) or CURRENT.get()


def without_secrets(error: BaseException) -> BaseException:
    """Take the running call's secrets out of an exception, and return what to save or log for it."""
    if context := CURRENT.get():
        call = context.run.call
        hide_secrets(error, call.configurable, call.context)
    return safe_error(error)


def current_instruments() -> Sequence[Instrument]:
    """The instruments that watch the running code."""
    context = CURRENT.get()
    return instruments_of(context.run.call.config) if context else PROCESS_INSTRUMENTS


def blocking_host() -> Host:
    """The host of a sync call. On a worker thread of an async run it can still reach that run's loop."""
    context = CURRENT.get()
    if context is None or context.host.loop is None:
        return BLOCKING
    from asyncio import _get_running_loop

    return BLOCKING if _get_running_loop() else Host(context.host.loop)


def require_context(caller: str, config: Mapping[str, Any] | None = None) -> NodeContext:
    context = CURRENT.get() or current_context(config)
    if context is None:
        raise ConfigError(
            f"{caller}() works only inside a running node. From a thread that the node starts, "
            "call it through contextvars.copy_context().run."
        )
    return context


@overload
def interrupt(value: Any, *, response_schema: type[AnswerT]) -> AnswerT: ...
@overload
def interrupt(value: Any, *, response_schema: Any = None) -> Any: ...
def interrupt(value: Any, *, response_schema: Any = None) -> Any:
    """Pause the run and ask its caller `value`. After `Command(resume=answer)`, return the answer.

    The node starts again from its top when it is resumed, so what it did before asking happens twice.
    A type as `response_schema` checks and converts the answer. A JSON Schema only describes it.
    """
    return require_context("interrupt").interrupt(value, response_schema)


def get_config() -> RunnableConfig:
    """The config of the running node."""
    return require_context("get_config").config


def get_store() -> BaseStore:
    """The store of the running graph."""
    store = require_context("get_store").store
    if store is None:
        raise ConfigError("This graph has no store. Pass store= to compile.")
    return store


def get_runtime(context_schema: type[ContextT] | None = None) -> Runtime[ContextT]:
    """The runtime of the running node. `context_schema` only informs type checkers."""
    return require_context("get_runtime").runtime


def get_stream_writer() -> StreamWriter:
    """A function that sends chunks to the `custom` stream. Outside a run it drops them."""
    context = CURRENT.get()
    return context.writer if context else drop_chunk
