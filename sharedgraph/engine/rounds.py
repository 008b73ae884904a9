"""A task's sub-tasks, and how each is found again after a retry or a resume. `subtasks.py` runs them."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from sharedgraph.codec import decode, encode
from sharedgraph.engine.labels import Label, SavedRound, label_of, make_label
from sharedgraph.engine.run import Run
from sharedgraph.engine.saved_commands import as_restored, map_commands
from sharedgraph.engine.shared import hide_lazy_keys
from sharedgraph.engine.task import Task
from sharedgraph.messages import BaseMessage
from sharedgraph.program.callables import Action
from sharedgraph.program.model import Node
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.view import fork
from sharedgraph.storage.addresses import CALLED_ROUND, round_key, round_of, subtask_key, task_ns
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

    def release(self) -> None:
        """Let go of the sub-tasks, which refer back to their task, once its step is complete.

        The cycles would keep the step's whole state in memory until the garbage collector came by.
        """
        for each in self.all():
            each.release()
        if self.workers:
            self.workers.release()
        self._by_round = {}
        self._earlier = []
        self.called = []
        self.log = []
        self.workers = None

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
            key = self._free_key(round, place, rows)
        return (CalledTask if spec.node else Subtask)(task, key, place, spec)

    def _free_key(self, round: str, place: int, rows: Mapping[str, TaskRow]) -> str:
        keys = (subtask_key(round, place, duplicate) for duplicate in count(1))
        return next(each for each in keys if each not in rows and each not in self._keys)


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


def saved_values(run: Run, task_key: str) -> list[Any]:
    """The values of the sub-tasks that a task had finished when it paused or failed."""
    rows = [row for row in run.position.rows.values() if row.is_subtask and row.status == "done"]
    return [_saved_value(run, row) for row in rows if round_of(row.key) == round_key(task_key, 0)]


def _saved_value(run: Run, row: TaskRow) -> Any:
    restored = partial(as_restored, receipt=Notes.load(row.notes).receipt or None)
    return map_commands(run, decode(read(row.update[0][1])), restored)


def _restore(run: Run, subtask: Subtask, row: TaskRow) -> None:
    if row.status != "done":
        subtask.restore(row, run.family.resume, run.shared)
    elif label_of(row).name in (subtask.label.name, ""):
        (_, ref), *pushes = row.update
        pushed = [(key, decode(read(message))) for key, message in pushes]
        subtask.set_value(_saved_value(run, row), decode(read(ref)), pushed)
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
