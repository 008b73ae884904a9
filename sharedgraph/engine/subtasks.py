"""Runs the sub-tasks of a node, such as its tool calls. Each can pause, fail and be resumed by itself.

- A sub-task that has finished does not run again when its node does, after a retry, a pause or a crash.
  `labels.py` says how it finds its saved row.
- A node does not end before its sub-tasks have. If one of them has paused, so does the node.

For example, a reply calls `search` and `pay`. `search` finishes, and `pay` raises an interrupt, so both
rows are saved and the node pauses. On the resume the node starts both again: `search` takes its saved
result, and only `pay` runs.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from sharedgraph.codec import decode, encode
from sharedgraph.concurrency.host import Host
from sharedgraph.concurrency.parallel import WorkGroup, perform_alone
from sharedgraph.concurrency.stream import Stopped
from sharedgraph.control import Command, Send
from sharedgraph.engine import caching
from sharedgraph.engine.attempts import perform
from sharedgraph.engine.clock import has_timed_out
from sharedgraph.engine.context import NodeContext
from sharedgraph.engine.labels import Label, SavedRound, label_of, make_label
from sharedgraph.engine.message_stream import stream_returned_messages
from sharedgraph.engine.run import Run
from sharedgraph.engine.shared import hide_lazy_keys
from sharedgraph.engine.signals import HandedUp, Paused
from sharedgraph.engine.task import RUNNING_SUBTASK, Task, as_pause, raise_outcome
from sharedgraph.engine.timeouts import within_timeouts
from sharedgraph.engine.updates import is_whole_state, update_pairs
from sharedgraph.messages import BaseMessage
from sharedgraph.program.callables import Action
from sharedgraph.program.model import Node
from sharedgraph.state.handouts import Pending
from sharedgraph.state.isolation import copy_value, fork
from sharedgraph.storage.addresses import CALLED_ROUND, round_key, round_of, subtask_key, task_ns
from sharedgraph.storage.cache import Cached
from sharedgraph.storage.deltas import pack, read
from sharedgraph.storage.notes import Notes
from sharedgraph.storage.rows import TaskRow

if TYPE_CHECKING:
    from sharedgraph.concurrency.futures import Workers

Push = tuple[str, BaseMessage]
"""A key of the state, and a message that `push_message` is to add to it."""

_MAKING_ROUNDS = threading.Lock()


class SubtaskSpec(NamedTuple):
    """What to run. A saved result is only for the same `kind` and `name`, such as a tool and a call id."""

    kind: object
    name: object
    request: object
    action: Action
    arg: Any
    node: Node | None = None  # A task of the functional API has one of its own, with its name and policies.


class Subtask(Task):
    """One execution of a part of a node. Its `value` is whatever its function returned."""

    __slots__ = ("_savable", "place", "pushed", "spec", "value")

    is_subtask = True

    def __init__(self, parent: Task, key: str, place: int, spec: SubtaskSpec) -> None:
        super().__init__(parent.position, spec.node or parent.node, key, parent)
        self.spec = spec
        self.place = place
        self.value: Any = None
        self.pushed: Sequence[Push] = ()
        self._savable: Any = None

    @property
    def awaitable(self) -> bool:
        action = self.spec.action
        return action.fn is None or action.afn is not None

    @property
    def label(self) -> Label:
        return make_label(self.place, self.spec.kind, self.spec.name, self.spec.request)

    def take_again(self, spec: SubtaskSpec) -> bool:
        """Stand for `spec` in a new attempt of its node, if it can."""
        if self.spec.kind != spec.kind or (self.status == "done" and self.spec.name != spec.name):
            return False
        self.spec = spec
        return True

    def set_value(self, value: Any, savable: Any, pushed: Sequence[Push]) -> None:
        self.value = value
        self.pushed = pushed
        self._savable = savable

    def _encoded_value(self) -> bytes:
        return encode(self._savable, f"a result in {self.node.label}")

    def _blank_row(self) -> TaskRow:
        """Its update is its label with its value, and then what it has pushed."""
        pushed = [(key, pack(encode(message))[0]) for key, message in self.pushed]
        update = (str(self.label), pack(self._encoded_value())[0]), *pushed
        return TaskRow(self.position.ns, self.position.id, self.key, "due", update)


class CalledTask(Subtask):
    """A task of the functional API. Unlike a tool call, it has its own name in streams and namespaces."""

    __slots__ = ("_encoded", "is_cached")

    is_called = True

    def __init__(self, parent: Task, key: str, place: int, spec: SubtaskSpec) -> None:
        super().__init__(parent, key, place, spec)
        self.is_cached = False
        self._encoded = b""

    @property
    def ns(self) -> str:
        assert self.parent
        return task_ns(self.parent.ns, self.node.name, self.id)

    @property
    def path(self) -> tuple[Any, ...]:
        assert self.parent
        return "__pregel_push", self.parent.named.path, self.place, True

    @property
    def may_be_retried(self) -> bool:
        return any(task.node.retry for task in self.lineage())

    def arguments(self) -> list[Any]:
        return listed_arguments(self.spec.arg)

    def mark_cached(self) -> None:
        self.is_cached = True

    def encode_now(self) -> None:
        """A result that cannot be saved then fails its own task, and not whichever pauses later."""
        self._encoded = super()._encoded_value()

    def _encoded_value(self) -> bytes:
        return self._encoded or super()._encoded_value()


def listed_arguments(arguments: Any) -> list[Any]:
    """A copy of a called task's arguments, as JS lists them. Any keyword arguments come last, as a dict."""
    args, kwargs = arguments
    listed = [hide_lazy_keys(fork(each)) for each in args]
    return [*listed, copy_value(kwargs)] if kwargs else listed


class Rounds:
    """The sub-tasks of one task. Each call of `gather` is a round, and all its called tasks are one more."""

    __slots__ = ("_by_round", "_count", "_earlier", "_keys", "_lock", "_saved", "called", "log", "workers")

    def __init__(self) -> None:
        self._by_round: dict[str, dict[int, Subtask]] = {}
        self._count = 0
        self._earlier: list[Subtask] = []  # Those of earlier attempts that this one has not called.
        self._keys: set[str] = set()  # Those of all called tasks.
        self._lock = threading.Lock()
        self._saved: dict[str, SavedRound] = {}
        # These three are of the present attempt.
        self.called: list[Subtask] = []
        self.log: list[Subtask | Push] = []  # Its sub-tasks and its pushes, in order.
        self.workers: Workers | None = None

    def rewind(self) -> None:
        self._count = 0
        self._earlier = self.called + self._earlier
        self.called = []
        self.log = []
        self.workers = None

    def all(self) -> list[Subtask]:
        gathered = [each for round in self._by_round.values() for each in round.values()]
        return [*gathered, *self.called, *self._earlier]

    def push(self, key: str, message: BaseMessage) -> None:
        self.log.append((key, message))

    def need_workers(self, make: "Callable[[], Workers]") -> "Workers":
        with self._lock:
            self.workers = self.workers or make()
            return self.workers

    def claim(self, run: Run, task: Task, specs: Sequence[SubtaskSpec]) -> list[Subtask]:
        """A sub-task for each spec, with the progress that it made in an earlier attempt or call."""
        with self._lock:
            round = round_key(task.key, self._count)
            self._count += 1
            known = self._by_round.setdefault(round, {})
            new = {
                place: spec
                for place, spec in enumerate(specs)
                if not (place in known and known[place].take_again(spec))
            }
            known.update(zip(new, self._make(run, task, round, new), strict=True))
            claimed = [known[place] for place in range(len(specs))]
            self.log += claimed
            return claimed

    def claim_one(self, run: Run, task: Task, spec: SubtaskSpec) -> Subtask:
        """`claim` for a called task."""
        with self._lock:
            place = len(self.called)
            called = self._take_earlier(spec, place) if self._earlier else None
            if called is None:
                round = round_key(task.key, CALLED_ROUND)
                if task.position.rows:
                    [called] = self._make(run, task, round, {place: spec})
                else:
                    called = self._new(task, round, place, spec, None)
                self._keys.add(called.key)
            self.called.append(called)
            self.log.append(called)
        if called.status != "done" and called.progress:
            # A graph that it called may be at a breakpoint, and wait for an answer that nothing asked for.
            called.offer(task.need_progress().early_answer, takes_it=False)
        return called

    def _take_earlier(self, spec: SubtaskSpec, place: int) -> Subtask | None:
        same = (each for each in self._earlier if (each.spec.kind, each.spec.name) == (spec.kind, spec.name))
        placed = (each for each in self._earlier if each.place == place)
        found = next(same, None) or next(placed, None)
        if found is None or not found.take_again(spec):
            return None
        self._earlier.remove(found)
        return found

    def _make(self, run: Run, task: Task, round: str, specs: dict[int, SubtaskSpec]) -> list[Subtask]:
        rows = task.position.rows
        if not rows:
            return [self._new(task, round, place, spec, None) for place, spec in specs.items()]
        if round not in self._saved:
            self._saved[round] = SavedRound([row for row in rows.values() if round_of(row.key) == round])
        saved = self._saved[round]
        labels = [make_label(place, spec.kind, spec.name, spec.request) for place, spec in specs.items()]
        # With other shared entries, another request in the same place may be about something else.
        found = saved.take(labels, by_place=not task.need_progress().entries_changed)
        subtasks = []
        for (place, spec), row in zip(specs.items(), found, strict=True):
            subtask = self._new(task, round, place, spec, row)
            if row:
                _restore(run, subtask, row)
            elif saved.edited:
                _follow_edit(run, subtask, saved.dropped())
            subtasks.append(subtask)
        return subtasks

    def _new(self, task: Task, round: str, place: int, spec: SubtaskSpec, row: TaskRow | None) -> Subtask:
        key = row.key if row else subtask_key(round, place)
        rows = task.position.rows
        if not row and (key in rows or key in self._keys):
            keys = (subtask_key(round, place, duplicate) for duplicate in count(1))
            key = next(each for each in keys if each not in rows and each not in self._keys)
        return (CalledTask if spec.node else Subtask)(task, key, place, spec)


def rounds_of(task: Task) -> Rounds:
    progress = task.need_progress()
    if progress.rounds is None:
        with _MAKING_ROUNDS:
            task.keep_rounds(progress.rounds or Rounds())
    rounds: Rounds = progress.rounds
    return rounds


def pushed_by(task: Task) -> list[Push]:
    """What the present attempt of a task has pushed, itself or in its sub-tasks."""
    pushed: list[Push] = []
    for each in task.progress.rounds.log if task.progress and task.progress.rounds else ():
        pushed += each.pushed if isinstance(each, Subtask) else [each]
    return pushed


def finished_within(tasks: Sequence[Task]) -> list[Task]:
    """The sub-tasks, at any depth, that have finished while these tasks have not."""
    finished: list[Task] = []
    for task in tasks:
        if task.status != "done" and task.progress and task.progress.rounds:
            subtasks = task.progress.rounds.all()
            finished += [each for each in subtasks if each.status == "done"]
            finished += finished_within(subtasks)
    return finished


def _restore(run: Run, subtask: Subtask, row: TaskRow) -> None:
    if row.status != "done":
        subtask.restore(row, run.family.resume, run.shared.digest())
    elif label_of(row).name in (subtask.label.name, ""):
        (_, ref), *pushes = row.update
        pushed = [(key, decode(read(message))) for key, message in pushes]
        restored = partial(_restored, receipt=Notes.load(row.notes).receipt or None)
        subtask.set_value(_map_commands(run, decode(read(ref)), restored), decode(read(ref)), pushed)
        subtask.finish(saved=True)


def _follow_edit(run: Run, subtask: Subtask, dropped: Sequence[TaskRow]) -> None:
    """Start afresh. But as in JS, a resume may change a request as it answers the first interrupt."""
    subtask.mark_from_edit()
    resume = run.family.resume
    label = subtask.label
    for row in dropped if subtask.spec.name else ():
        is_first_answer = row.asked not in resume.taken and not row.answers
        if is_first_answer and label_of(row)[1:3] == label[1:3] and (answer := resume.take(row.asked)):
            subtask.need_progress().answers.add(answer)
            return


async def gather(context: NodeContext, specs: Sequence[SubtaskSpec]) -> list[Any]:
    """Run sub-tasks side by side, and return their values in order."""
    run = context.run
    host = context.host
    subtasks = rounds_of(context.task).claim(run, context.task, specs)
    todo = [each for each in subtasks if each.status != "done"]
    if len(todo) == 1:
        progress = context.task.need_progress()
        todo[0].offer(progress.early_answer, progress.answers.has_early)
    eager = bool(run.committer and run.committer.eager)

    async def save(finished: list[Subtask], more: bool) -> None:
        if more and eager:
            await run.save_tasks(host, finished)

    try:
        if len(todo) == 1:
            await perform_alone(partial(perform_subtask, run), todo[0], host)
        elif todo:
            limit = run.call.config.get("max_concurrency")
            group = WorkGroup(partial(perform_subtask, run), todo, host, limit, host.wakeup())
            await group.run(save, caller_works=not (eager or host.is_async))
        raise_outcome(todo)
    except BaseException:
        await _save_all(context)
        raise
    return [each.value for each in subtasks]


async def _save_all(context: NodeContext) -> None:
    if context.run.committer and not context.task.abandoned:
        await context.run.save_tasks(context.host, context.task.need_progress().rounds.all())


async def call_with_subtasks(context: NodeContext, action: Action, arg: Any) -> Any:
    """Call a task's function, and then wait for the tasks that it has called and left running."""
    task = context.task
    try:
        value = await context.call(action, arg)
    except BaseException as error:
        if task.progress and task.progress.rounds and task.progress.rounds.workers:
            await _settle(context, error)
        raise
    if task.progress and task.progress.rounds and (workers := task.progress.rounds.workers):
        await _settle(context, None)
        if any(value is future for future in workers.futures):
            return value.result()  # As in JS, where an async function awaits what it returns.
    return value


async def _settle(context: NodeContext, error: BaseException | None) -> None:
    """Wait for a task's called tasks. Raise their pauses, or a failure that the task has not seen.

    `error` is what the task has raised itself, which comes first unless it is a pause.
    """
    if has_timed_out():
        raise Stopped  # The called tasks may by now be those of the next attempt.
    rounds = rounds_of(context.task)
    workers = rounds.workers
    called = rounds.called
    assert workers
    pause = as_pause(error) if error else None
    is_stopped = not (error is None or pause or isinstance(error, Exception))
    try:
        unread = [] if is_stopped else await workers.join(context.host)
    except BaseException:
        is_stopped = True
        raise
    finally:
        if is_stopped:
            for each in called:
                if each.status != "done":
                    each.cancel()
            workers.cancel()
    if is_stopped:
        return
    raised = [future.exception() for future in unread if not future.cancelled()]
    failure = next((each for each in raised if isinstance(each, Exception)), None)
    pauses = [each for each in (pause, *[task.pause for task in called]) if each]
    if error or failure or pauses:
        await _save_all(context)
    if error and not pause:
        return
    if failure:
        raise failure from failure.__cause__
    if pauses:
        known = {each.interrupt.id: each for paused in pauses for each in paused.open}
        raise Paused(list(known.values()), pause.own if pause else None) from None


async def perform_subtask(run: Run, subtask: Subtask, host: Host) -> None:
    subtask.rewind()
    RUNNING_SUBTASK.set(subtask)
    node = subtask.spec.node
    if node:
        await perform(NodeContext(run, subtask, host), _attempt_called, node.retry)
    else:
        await perform(NodeContext(run, subtask, host), _attempt, ())


async def _attempt(context: NodeContext) -> None:
    subtask = context.task
    assert isinstance(subtask, Subtask)
    value = await call_with_subtasks(context, subtask.spec.action, subtask.spec.arg)
    savable = None
    if context.run.committer:
        savable = copy_value(_map_commands(context.run, value, partial(_for_saving, subtask)))
    subtask.set_value(value, savable, pushed_by(subtask))


async def _attempt_called(context: NodeContext) -> None:
    run = context.run
    task = context.task
    assert isinstance(task, CalledTask)
    node = task.node
    spec = task.spec
    cache = run.call.cache
    key = None
    if cache and node.cache:
        key = caching.cache_key(run, node.cache, node.name, spec.action.source, spec.arg)
    cached = cache.get(key) if cache and key else None
    streams_messages = "messages" in run.listeners.modes
    given = task.arguments() if streams_messages else []
    if cached:
        value = decode(read(cached.row.update[0][1]))
        task.mark_cached()
    else:
        # An attempt may edit its arguments, and the next one must not see that.
        arguments = copy_value(spec.arg) if node.retry else spec.arg
        call = partial(call_with_subtasks, context, spec.action, arguments)
        value = copy_value(await (within_timeouts(context, node.timeout, call) if node.timeout else call()))
    pushed = pushed_by(task)
    if cache and key and node.cache and not (cached or pushed) and caching.may_reuse(run, task):
        data = encode(value, f"the result of {node.label}")
        cache.put(key, Cached(TaskRow("", 0, "", "done", (("", data),))), node.cache.ttl)
    if streams_messages:
        stream_returned_messages(context, value, given)
    task.set_value(value, _map_commands(run, value, partial(_for_saving, task)), pushed)
    if run.committer:
        task.encode_now()


def _map_commands(run: Run, value: Any, change: Callable[[Run, Command[Any]], Command[Any]]) -> Any:
    """Change the commands in a value that are for a graph with shared entries or untracked keys."""
    if type(value) in (list, HandedUp):
        return [_map_commands(run, each, change) for each in value]
    if not isinstance(value, Command):
        return value
    target = run.parent if value.graph is not None and run.parent else run
    return (
        change(target, value)
        if target.shared.entries or target.shared.lent or target.call.program.untracked
        else value
    )


def _for_saving(subtask: Subtask, run: Run, command: Command[Any]) -> Command[Any]:
    """A saved copy of a shared entry would pass for a write, and for one of whoever resumes."""
    shared = run.shared
    label = subtask.node.label
    pairs = update_pairs(command.update, shared.keys, label, in_command=True)
    whole_state = is_whole_state(dict(pairs), subtask)
    saved = []
    for name, value in pairs:
        if name in run.call.program.untracked:
            continue
        if entries := shared.entries.get(name):
            written = shared.handouts.edits(value, entries, label, whole_state)
            value = Pending(entries.namespace, {entry: value[entry] for entry in written})
        elif name in shared.lent:
            value = shared.handouts.strip(value, shared.lent[name])
        saved.append((name, value))
    return replace(
        _map_sends(command, lambda arg: run.call.program.tracked(shared.capture(arg, {}))), update=saved
    )


def _restored(run: Run, command: Command[Any], receipt: str | None) -> Command[Any]:
    for _, value in command.update:
        if type(value) is Pending:
            value.receipt = receipt
    update = dict(command.update)
    command = _map_sends(command, run.shared.expose_argument)
    return replace(command, update=update) if len(update) == len(command.update) else command


def _map_sends(command: Command[Any], change: Callable[[Any], Any]) -> Command[Any]:
    targets: Any = command.goto if isinstance(command.goto, (list, tuple)) else [command.goto]
    goto = [
        replace(each, arg=change(each.arg)) if isinstance(each, Send) else each for each in targets if each
    ]
    return replace(command, goto=goto)
