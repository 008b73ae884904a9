"""Runs the sub-tasks of a node, such as its tool calls. Each can pause, fail and be resumed by itself.

- A sub-task that has finished does not run again when its node does, after a retry, a pause or a crash.
  `labels.py` says how it finds its saved row.
- A node does not end before its sub-tasks have. If one of them has paused, so does the node.

For example, a reply calls `search` and `pay`. `search` finishes, and `pay` raises an interrupt, so both
rows are saved and the node pauses. On the resume the node starts both again: `search` takes its saved
result, and only `pay` runs.
"""

import threading
from collections.abc import Callable, Generator, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from sharedgraph.codec import decode, encode
from sharedgraph.concurrency.host import Host, run_sync
from sharedgraph.concurrency.parallel import WorkGroup, perform_alone
from sharedgraph.concurrency.pool import USER_THREADS
from sharedgraph.control import CachePolicy, Command, RetryPolicy, Send
from sharedgraph.engine import caching
from sharedgraph.engine.attempts import perform
from sharedgraph.engine.context import NodeContext
from sharedgraph.engine.labels import Label, SavedRound, label_of, labelled, make_label
from sharedgraph.engine.run import Run
from sharedgraph.engine.signals import HandedUp, Paused
from sharedgraph.engine.task import RUNNING_SUBTASK, Task, raise_outcome
from sharedgraph.engine.updates import is_whole_state, update_pairs
from sharedgraph.program.callables import Action
from sharedgraph.state.handouts import Pending
from sharedgraph.state.isolation import copy_value
from sharedgraph.storage.addresses import round_key, round_of, subtask_key
from sharedgraph.storage.cache import Cached
from sharedgraph.storage.deltas import read
from sharedgraph.storage.notes import Notes
from sharedgraph.storage.rows import TaskRow

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_FUTURES = "f"  # The round of the sub-tasks that are started one by one.
_MAKING_ROUNDS = threading.Lock()


class SubtaskSpec(NamedTuple):
    """What to run. A saved result is only for the same `kind` and `name`, such as a tool and a call id."""

    kind: object
    name: object
    request: object
    action: Action
    arg: Any
    retry: Sequence[RetryPolicy] = ()
    cache: CachePolicy | None = None  # Its key is made from the `request`.


class Subtask(Task):
    """One execution of a part of a node. Its `value` is whatever its function returned."""

    __slots__ = ("_place", "_savable", "spec", "value")

    is_subtask = True

    def __init__(self, parent: Task, key: str, place: int, spec: SubtaskSpec) -> None:
        super().__init__(parent.position, parent.node, key, parent)
        self.spec = spec
        self.value: Any = None
        self._place = place
        self._savable: Any = None

    @property
    def awaitable(self) -> bool:
        action = self.spec.action
        return action.fn is None or action.afn is not None

    @property
    def may_be_retried(self) -> bool:
        return bool(self.spec.retry or self.node.retry)

    @property
    def label(self) -> Label:
        return make_label(self._place, self.spec.kind, self.spec.name, self.spec.request)

    def take_again(self, spec: SubtaskSpec) -> bool:
        """Stand for `spec` in a new attempt of its node, if it can."""
        if self.spec.kind != spec.kind or (self.status == "done" and self.spec.name != spec.name):
            return False
        self.spec = spec
        return True

    def set_value(self, value: Any, savable: Any) -> None:
        self.value = value
        self._savable = savable

    def _blank_row(self) -> TaskRow:
        update = labelled(self.label, self._savable, f"a result in {self.node.label}")
        return TaskRow(self.position.ns, self.position.id, self.key, "due", update)


class _Rounds:
    """The sub-tasks of one task, by round. Each call of `gather` is a round."""

    __slots__ = ("_by_round", "_count", "_lock", "_places", "_saved", "futures")

    def __init__(self) -> None:
        self._by_round: dict[str, dict[int, Subtask]] = {}
        self._places: dict[str, int] = {}  # How many this attempt has started in each round.
        self._count = 0
        self._lock = threading.Lock()
        self._saved: dict[str, SavedRound] = {}
        self.futures: list[SubtaskFuture[Any]] = []  # Those of this attempt.

    def rewind(self) -> None:
        self._count = 0
        self._places = {}
        self.futures = []

    def all(self) -> list[Subtask]:
        return [each for round in self._by_round.values() for each in round.values()]

    def claim(self, run: Run, task: Task, specs: Sequence[SubtaskSpec], one_by_one: bool) -> list[Subtask]:
        """A sub-task for each spec, with the progress that it made in an earlier attempt or call."""
        with self._lock:
            round = round_key(task.key, _FUTURES if one_by_one else self._count)
            self._count += not one_by_one
            first = self._places.get(round, 0)
            self._places[round] = first + len(specs)
            known = self._by_round.setdefault(round, {})
            places = range(first, first + len(specs))
            new = {
                place: spec
                for place, spec in zip(places, specs, strict=True)
                if not (place in known and known[place].take_again(spec))
            }
            known.update(zip(new, self._make(run, task, round, new), strict=True))
            return [known[place] for place in places]

    def _make(self, run: Run, task: Task, round: str, specs: dict[int, SubtaskSpec]) -> list[Subtask]:
        rows = task.position.rows
        if not rows:
            return [Subtask(task, subtask_key(round, place), place, spec) for place, spec in specs.items()]
        if round not in self._saved:
            self._saved[round] = SavedRound([row for row in rows.values() if round_of(row.key) == round])
        saved = self._saved[round]
        labels = [make_label(place, spec.kind, spec.name, spec.request) for place, spec in specs.items()]
        # With other shared entries, another request in the same place may be about something else.
        found = saved.take(labels, by_place=not task.need_progress().entries_changed)
        subtasks = []
        for (place, spec), row in zip(specs.items(), found, strict=True):
            keys = (subtask_key(round, place, duplicate) for duplicate in count())
            subtask = Subtask(
                task, row.key if row else next(key for key in keys if key not in rows), place, spec
            )
            if row:
                _restore(run, subtask, row)
            elif saved.edited:
                _follow_edit(run, subtask, saved.dropped())
            subtasks.append(subtask)
        return subtasks


def _restore(run: Run, subtask: Subtask, row: TaskRow) -> None:
    if row.status != "done":
        subtask.restore(row, run.family.resume, run.shared.digest())
    elif label_of(row).name == subtask.label.name:
        [(_, ref)] = row.update
        restored = partial(_restored, receipt=Notes.load(row.notes).receipt or None)
        subtask.set_value(_map_commands(run, decode(read(ref)), restored), decode(read(ref)))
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


def _claim(context: NodeContext, specs: Sequence[SubtaskSpec], one_by_one: bool) -> list[Subtask]:
    task = context.task
    progress = task.need_progress()
    with _MAKING_ROUNDS:
        if progress.rounds is None:
            task.keep_rounds(_Rounds())
    rounds: _Rounds = progress.rounds
    subtasks = rounds.claim(context.run, task, specs, one_by_one)
    todo = [each for each in subtasks if each.status != "done"]
    if len(todo) == 1:
        todo[0].offer(progress.early_answer, progress.answers.has_early)
    return subtasks


async def gather(context: NodeContext, specs: Sequence[SubtaskSpec]) -> list[Any]:
    """Run sub-tasks side by side, and return their values in order."""
    run = context.run
    host = context.host
    subtasks = _claim(context, specs, one_by_one=False)
    todo = [each for each in subtasks if each.status != "done"]
    eager = bool(run.committer and run.committer.eager)

    async def save(finished: list[Subtask], more: bool) -> None:
        if more and eager:
            await run.save_tasks(host, finished)

    try:
        if len(todo) == 1:
            await perform_alone(partial(_perform, run), todo[0], host)
        elif todo:
            limit = run.call.config.get("max_concurrency")
            group = WorkGroup(partial(_perform, run), todo, host, limit, host.wakeup())
            await group.run(save, caller_works=not (eager or host.is_async))
        raise_outcome(todo)
    except BaseException:
        await _save_all(context)
        raise
    return [each.value for each in subtasks]


async def _save_all(context: NodeContext) -> None:
    if context.run.committer and not context.task.abandoned:
        await context.run.save_tasks(context.host, context.task.need_progress().rounds.all())


class SubtaskFuture(Generic[T]):
    """The value of a sub-task that is under way. Sync code calls `result()`, and async code awaits it."""

    def __init__(self, subtask: Subtask) -> None:
        from concurrent.futures import Future

        self._subtask = subtask
        self._ended: Future[None] = Future()
        self._worker: asyncio.Task[None] | None = None  # The loop keeps only a weak reference.

    def done(self) -> bool:
        return self._ended.done()

    def result(self, timeout: float | None = None) -> T:
        """Wait, and return or raise what the sub-task did. If it has paused, so does the caller."""
        self._ended.result(timeout)
        raise_outcome([self._subtask])
        value: T = self._subtask.value
        return value

    def __await__(self) -> Generator[Any, None, T]:
        yield from self._wait().__await__()
        return self.result()

    async def _wait(self) -> None:
        import asyncio

        if not self.done():
            await asyncio.shield(asyncio.wrap_future(self._ended))

    async def _work(self, run: Run, host: Host) -> None:
        try:
            await _perform(run, self._subtask, host)
            if run.committer and run.committer.eager and not self._subtask.abandoned:
                await run.save_tasks(host, [self._subtask])
        except BaseException as error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)


def start_subtask(context: NodeContext, spec: SubtaskSpec) -> SubtaskFuture[Any]:
    """Start a sub-task, and return at once."""
    [subtask] = _claim(context, [spec], one_by_one=True)
    future: SubtaskFuture[Any] = SubtaskFuture(subtask)
    context.task.need_progress().rounds.futures.append(future)
    host = context.host
    if subtask.status == "done":
        future._ended.set_result(None)
    elif host.is_async and host.loop and subtask.awaitable:
        future._worker = host.loop.create_task(future._work(context.run, host))
    else:
        USER_THREADS.start(partial(copy_context().run, run_sync, future._work(context.run, Host(host.loop))))
    return future


async def call_with_subtasks(context: NodeContext, action: Action, arg: Any) -> Any:
    """Call a task's function, and then wait for the sub-tasks that it has left running."""
    task = context.task
    try:
        value = await context.call(action, arg)
    except (Exception, Paused) as error:
        if not (task.progress and task.progress.rounds and task.progress.rounds.futures):
            raise
        paused = await _settle(context)
        await _save_all(context)
        if not isinstance(error, Paused):
            raise
        known = {each.interrupt.id: each for pause in (error, *paused) for each in pause.open}
        raise Paused(list(known.values()), error.own) from None
    except BaseException:
        for future in task.progress.rounds.futures if task.progress and task.progress.rounds else ():
            future._subtask.cancel()
            if future._worker:
                future._worker.cancel()
        raise
    if task.progress and task.progress.rounds and (paused := await _settle(context)):
        await _save_all(context)
        raise Paused([each for pause in paused for each in pause.open])
    return value


async def _settle(context: NodeContext) -> list[Paused]:
    """Wait until every future has ended, and return the pauses."""
    futures: list[SubtaskFuture[Any]] = context.task.need_progress().rounds.futures
    for future in futures:
        if context.host.is_async:
            await future._wait()
        future._ended.result()
    return [pause for future in futures if (pause := future._subtask.pause)]


async def _perform(run: Run, subtask: Subtask, host: Host) -> None:
    subtask.rewind()
    RUNNING_SUBTASK.set(subtask)
    await perform(NodeContext(run, subtask, host), _attempt, subtask.spec.retry)


async def _attempt(context: NodeContext) -> None:
    run = context.run
    subtask = context.task
    assert isinstance(subtask, Subtask)
    spec = subtask.spec
    cache = run.call.cache
    key = None
    if cache and spec.cache:
        key = caching.cache_key(run, spec.cache, str(spec.kind), spec.action.source, spec.request)
    if cache and key and (cached := cache.get(key)):
        value = decode(read(cached.row.update[0][1]))
    else:
        value = await call_with_subtasks(context, spec.action, spec.arg)
        if cache and key and spec.cache and caching.may_reuse(run, subtask):
            data = encode(value, f'the result of "{spec.kind}"')
            cache.put(key, Cached(TaskRow("", 0, "", "done", (("", data),))), spec.cache.ttl)
    savable = None
    if run.committer:
        savable = copy_value(_map_commands(run, value, partial(_for_saving, subtask)))
    subtask.set_value(value, savable)


def _map_commands(run: Run, value: Any, change: Callable[[Run, Command[Any]], Command[Any]]) -> Any:
    """Change the commands in a sub-task's value that are for a graph with shared entries."""
    if type(value) in (list, HandedUp):
        return [_map_commands(run, each, change) for each in value]
    if not isinstance(value, Command):
        return value
    target = run.parent if value.graph is not None and run.parent else run
    return change(target, value) if target.shared.entries or target.shared.lent else value


def _for_saving(subtask: Subtask, run: Run, command: Command[Any]) -> Command[Any]:
    """A saved copy of a shared entry would pass for a write, and for one of whoever resumes."""
    shared = run.shared
    label = subtask.node.label
    pairs = update_pairs(command.update, shared.keys, label, in_command=True)
    whole_state = is_whole_state(dict(pairs), subtask)
    saved = []
    for name, value in pairs:
        if entries := shared.entries.get(name):
            written = shared.handouts.edits(value, entries, label, whole_state)
            value = Pending(entries.namespace, {entry: value[entry] for entry in written})
        elif name in shared.lent:
            value = shared.handouts.strip(value, shared.lent[name])
        saved.append((name, value))
    return replace(_map_sends(command, lambda arg: shared.capture(arg, {})), update=saved)


def _restored(run: Run, command: Command[Any], receipt: str | None) -> Command[Any]:
    for _, value in command.update:
        if type(value) is Pending:
            value.receipt = receipt
    update = dict(command.update)
    command = _map_sends(command, run.shared.expose_argument)
    return replace(command, update=update) if len(update) == len(command.update) else command


def _map_sends(command: Command[Any], change: Callable[[Any], Any]) -> Command[Any]:
    targets: Any = command.goto if isinstance(command.goto, (list, tuple)) else [command.goto]
    goto = [Send(each.node, change(each.arg)) if isinstance(each, Send) else each for each in targets if each]
    return replace(command, goto=goto)
