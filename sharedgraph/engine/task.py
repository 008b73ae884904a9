"""One execution of a node or a sub-task: its status, and what it keeps from attempt to attempt.

This file has no behaviour but that of the state itself. `nodes.py` and `subtasks.py` run tasks.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Literal

from sharedgraph.engine.clock import has_timed_out
from sharedgraph.engine.graph_calls import GraphCall, GraphCalls, Inputs
from sharedgraph.engine.interrupts import Answers, Resume
from sharedgraph.engine.position import Position
from sharedgraph.engine.reads import Reads
from sharedgraph.engine.result import TaskResult
from sharedgraph.engine.shared import SharedState
from sharedgraph.engine.signals import Handoff, Paused
from sharedgraph.errors import UnknownNodeError
from sharedgraph.program.model import Node, Packet
from sharedgraph.program.secrets import safe_error
from sharedgraph.state.lazy import Read
from sharedgraph.storage.addresses import task_id, task_ns, task_path
from sharedgraph.storage.deltas import Ref
from sharedgraph.storage.notes import Notes
from sharedgraph.storage.rows import Namespace, Row, TaskRow
from sharedgraph.storage.store_backend import Change

NO_RESULT = TaskResult("nothing")
_NO_NOTES = Notes()
# No function is called under it. A thread could be switched out there, and all others would queue behind it.
_MAKING_PROGRESS = threading.Lock()

RUNNING_SUBTASK: ContextVar["Task | None"] = ContextVar("sharedgraph_subtask", default=None)


class Progress:
    """What a task keeps from one attempt or call to the next. Most tasks never need one."""

    __slots__ = (
        "answers",
        "calls",
        "early_answer",
        "from_edit",
        "notes",
        "passed_keys",
        "pause",
        "reads",
        "rounds",
        "row",
        "subgraph_rows",
        "used_scope",
        "wrote_shared",
    )

    def __init__(self, row: TaskRow | None = None, shared: SharedState | None = None) -> None:
        """`row` is what an earlier call saved, and `shared` has the present shared entries."""
        self.row = row
        self.notes = Notes.load(row.notes) if row and row.notes else _NO_NOTES
        self.answers = Answers()
        # What its own graphs wrote is no reason to call them again.
        left = self.notes.entries_for_calls
        self.calls = GraphCalls(self.notes.calls, strict=shared is not None and shared.has_changed(left))
        self.rounds: Any = None  # Its sub-tasks, which `rounds.py` keeps.
        self.early_answer: Ref | None = None
        self.passed_keys: frozenset[str] = frozenset()  # The keys of the graphs that it called.
        self.used_scope = False  # A graph that it called has shared keys.
        self.wrote_shared = False  # A graph that it called has changed the store.
        self.from_edit = False  # An edit brought it, so no graph that it calls has been called by it before.
        self.pause: Paused | None = None
        self.subgraph_rows: Sequence[Row] = ()  # The last of a subgraph that is its node, until it is saved.
        self.reads: Reads | None = None  # Those of lazy shared keys, and of graphs that save nothing.

    @property
    def entries_changed(self) -> bool:
        return self.answers.strict

    def claim_call(self, task_ns: str, inputs: Inputs | None, in_order: bool) -> GraphCall:
        if self.answers.passed_over:
            self.calls.hold_earlier()
        sees_changes = self.answers.strict or self.calls.strict or bool(self.notes.edits)
        return self.calls.claim(task_ns, inputs, in_order, sees_changes)

    def need_reads(self) -> Reads:
        if self.reads is None:
            made = Reads(self.notes if self.row else None, self.answers.strict, self.calls.strict)
            with _MAKING_PROGRESS:
                self.reads = self.reads or made
        return self.reads

    def add_read(self, namespace: Namespace, read: Read) -> None:
        reads = self.need_reads()
        reads.add(namespace, read)
        self.set_strict(reads.changed, reads.by_others)

    def set_strict(self, answers: bool, calls: bool) -> None:
        self.answers.set_strict(answers)
        self.calls.set_strict(calls)


class Task:
    """One execution of a node. `parent` is the task that called its graph or, for a sub-task, started it."""

    __slots__ = (
        "cancelled",
        "exception",
        "key",
        "node",
        "packet",
        "parent",
        "position",
        "progress",
        "result",
        "running",
        "status",
        "unsaved",
    )

    is_subtask = False
    is_called = False  # It is a task of the functional API.

    def __init__(
        self, position: Position, node: Node, key: str, parent: "Task | None", packet: Packet | None = None
    ) -> None:
        self.position = position
        self.node = node
        self.key = key
        self.parent = parent
        self.packet = packet  # The `Send` that it is for.
        self.status: Literal["due", "paused", "failed", "done"] = "due"
        self.running = False
        self.cancelled = False
        self.unsaved = False  # It has come further than its row says.
        self.exception: BaseException | None = None
        self.result = NO_RESULT
        self.progress: Progress | None = None

    @property
    def id(self) -> str:
        return task_id(self.position.origin, self.key)

    @property
    def ns(self) -> str:
        return task_ns(self.position.ns, self.node.name, self.id)

    @property
    def path(self) -> tuple[Any, ...]:
        """The `langgraph_path` that JS gives it."""
        return (*task_path(self.key), False) if self.packet else task_path(self.key)

    @property
    def named(self) -> "Task":
        """The task in whose name it streams: itself or, for a tool call, its node's."""
        task = self
        while task.is_subtask and not task.is_called and task.parent:
            task = task.parent
        return task

    @property
    def of_node(self) -> "Task":
        """The task of its node: itself or, for a sub-task, the one that it is part of."""
        task = self
        while task.is_subtask and task.parent:
            task = task.parent
        return task

    @property
    def sent(self) -> bool:
        return self.packet is not None

    @property
    def pause(self) -> Paused | None:
        return self.progress.pause if self.status == "paused" and self.progress else None

    @property
    def awaitable(self) -> bool:
        action = self.node.action
        return action is None or action.fn is None or action.afn is not None

    @property
    def may_be_retried(self) -> bool:
        return bool(self.node.retry)

    @property
    def abandoned(self) -> bool:
        """Whether nobody waits for it any more, while its thread goes on."""
        if has_timed_out():
            return True
        task: Task | None = self
        # A graph that a finished node left running in the background goes on, as in JS.
        while task and task.status != "done":
            if task.cancelled:
                return True
            task = task.parent
        return False

    @property
    def detached(self) -> bool:
        """Whether the graphs and tools that it called have been left running in the background."""
        return any(task.status == "done" for task in self.lineage())

    def lineage(self) -> Iterator["Task"]:
        """This task, and then each that it runs inside."""
        task: Task | None = self
        while task:
            yield task
            task = task.parent

    def need_progress(self) -> Progress:
        if self.progress is None:
            made = Progress()
            with _MAKING_PROGRESS:
                self.progress = self.progress or made
        return self.progress

    # Its course

    def restore(self, row: TaskRow, resume: Resume, shared: SharedState) -> None:
        """Take over what an earlier call saved of it, less its result."""
        progress = self.progress = Progress(row, shared)
        changed = shared.has_changed(progress.notes.entries_seen)
        progress.answers.restore(
            row, progress.notes, resume, changed, tracks=bool(shared.has_entries or progress.notes.reads_seen)
        )
        if progress.notes.handled and self.node.error_handler:
            self.node = self.node.error_handler
        # It may be about something that a task around it has read.
        if any(
            each.progress and each.progress.reads and each.progress.reads.by_others for each in self.lineage()
        ):
            progress.set_strict(answers=True, calls=True)

    def note_read(self, namespace: Namespace, read: Read) -> None:
        """Its code has read a lazy shared key. A sub-task reads through the state of its node."""
        subtask = RUNNING_SUBTASK.get()
        task = subtask if subtask and self in subtask.lineage() else self
        task.need_progress().add_read(namespace, read)
        # A graph that saves nothing reads afresh for each attempt of its caller.
        for above in task.lineage():
            if (
                above is not task
                and above.progress
                and above.progress.reads
                and above.progress.reads.of_graphs
            ):
                above.progress.add_read(namespace, read)

    def hand_to_error_handler(self) -> None:
        """Become the task of its node's error handler. The answers and calls so far were the node's own."""
        assert self.node.error_handler
        before = self.need_progress()
        self.progress = Progress()
        self.progress.notes = Notes(handled=self._error_text())
        self.progress.wrote_shared = before.wrote_shared
        self.node = self.node.error_handler
        self.status = "due"
        self.result = NO_RESULT

    def offer(self, early_answer: Ref | None, takes_it: bool) -> None:
        """Pass on an early answer. Even a task that cannot take it may call a graph that can."""
        if early_answer is not None:
            progress = self.need_progress()
            progress.early_answer = early_answer
            if takes_it:
                progress.answers.offer(early_answer)

    def set_result(self, result: TaskResult) -> None:
        self.result = result

    def begin(self) -> None:
        self.running = True
        self.cancelled = False
        self.exception = None

    def finish(self, saved: bool = False) -> None:
        self.status = "done"
        self.running = False
        self.unsaved = not saved

    def end_with(self, error: BaseException, resume: Resume) -> None:
        """Record what kept it from finishing."""
        self.running = False
        if pause := as_pause(error):
            self.status = "paused"
            self.unsaved = True
            self.need_progress().pause = pause
            return
        self.exception = error
        if isinstance(error, Exception):
            self.status = "failed"
            # A subgraph that refused its thread for a missing node has left everything as it was.
            self.unsaved = not (isinstance(error, UnknownNodeError) and self._still_asking(resume))

    def cancel(self) -> None:
        self.cancelled = True

    def rewind(self) -> None:
        """Get ready to run from the top again, meeting the same interrupts, graphs and sub-tasks."""
        if self.progress:
            self.progress.answers.rewind()
            self.progress.calls.rewind()
            if reads := self.progress.reads:
                reads.rewind()
                self.progress.set_strict(reads.changed, reads.by_others)
            if self.progress.rounds:
                self.progress.rounds.rewind()

    def release(self) -> None:
        """Its step is complete, so it will not run again."""
        if self.progress and self.progress.rounds:
            self.progress.rounds.release()

    def mark_saved(self) -> None:
        self.unsaved = False
        if self.progress:
            self.progress.subgraph_rows = ()

    def mark_unsaved(self) -> None:
        self.unsaved = True

    def mark_from_edit(self) -> None:
        self.need_progress().from_edit = True

    def keep_rounds(self, rounds: Any) -> None:
        self.need_progress().rounds = rounds

    # What the graphs that it calls report

    def report_call(self, keys: Iterable[str], has_scope: bool) -> None:
        for task in self.lineage():
            if task.position is self.position:
                progress = task.need_progress()
                progress.passed_keys = progress.passed_keys.union(keys)
            if has_scope:
                task.need_progress().used_scope = True

    def take_subgraph_rows(self, rows: Sequence[Row]) -> None:
        self.need_progress().subgraph_rows = rows
        self.unsaved = True

    def report_shared_write(self) -> None:
        for task in self.lineage():
            task.need_progress().wrote_shared = True
            if task.status != "done":
                task.unsaved = True

    def report_changes(self, changes: Sequence[Change]) -> None:
        for task in self.lineage():
            task.need_progress().need_reads().add_own_writes(changes)

    # Its rows

    def final_row(self) -> TaskRow:
        """What history keeps of it once its step is complete."""
        row = TaskRow(self.position.ns, self.position.id, self.key, "done", self.result.update_refs())
        if self.progress and self.progress.row:
            row.questions = self.progress.row.questions
            row.error = self.progress.row.error
        if self.node.handles:
            row.error = self.need_progress().notes.handled
        return row

    def row(self, resume: Resume, entries_seen: str, entries_left: str) -> TaskRow:
        """How far it has come in a step that is not complete."""
        row = self._blank_row()
        row.status = self.status
        progress = self.progress or Progress()
        notes = Notes(entries_seen, edits=progress.notes.edits, calls=progress.calls.save())
        notes.handled = progress.notes.handled
        row.answers = progress.answers.save(notes)
        if entries_left != entries_seen:
            notes.entries_left = entries_left
        if self.status != "done":
            row.notes = (progress.reads.saved_in(notes) if progress.reads else notes).dump()
        elif notes.handled or self.result.unchanged:
            row.notes = Notes(handled=notes.handled, unchanged=list(self.result.unchanged)).dump()
        row.error = notes.handled or None
        if progress.row:
            row.questions = progress.row.questions
            row.error = progress.row.error
        if pause := self.pause:
            row.questions = pause.refs()
            row.asked = pause.own
        elif self.status == "failed":
            row.error = self._error_text()
            if progress.row and (still_open := self._still_asking(resume)):
                row.status = "paused"
                row.questions = still_open
                row.asked = progress.row.asked
                row.notes = self.running_row(entries_seen, entries_left).notes
        return row

    def running_row(self, entries_seen: str, entries_left: str) -> TaskRow:
        """Its row as it was saved, but for the graphs that it has called since. A crash leaves this one."""
        progress = self.need_progress()
        notes = replace(progress.notes, calls=progress.calls.save())
        if progress.row is None:
            notes.entries_seen = entries_seen
        none_held = not any(call.held for call in notes.calls)
        if none_held:
            notes.entries_left = entries_left
        if progress.reads:
            notes = progress.reads.saved_in(notes, seen=progress.row is None, left=none_held)
        return replace(progress.row or self._blank_row(), notes=notes.dump())

    def _error_text(self) -> str:
        assert self.exception is not None
        error = safe_error(self.exception)
        return f"{type(error).__name__}: {error}"[:2000]

    def _blank_row(self) -> TaskRow:
        row = TaskRow(self.position.ns, self.position.id, self.key, "due")
        # The input is kept whatever becomes of the routers of START, since nothing could give it again.
        if self.status == "done" or self.node.action is None:
            self.result.fill(row)
        return row

    def _still_asking(self, resume: Resume) -> tuple[tuple[str, Ref], ...]:
        """The interrupts from before this call whose answers, if any came, have not reached the asker."""
        row = self.progress.row if self.progress else None
        if row is None or row.status != "paused":
            return ()
        return tuple([(id, ref) for id, ref in row.questions if id not in resume.taken])


def as_pause(error: BaseException) -> Paused | None:
    if isinstance(error, Paused):
        return error.with_traceback(None)
    # A `TaskGroup` wraps the pauses of the graphs that it ran.
    wrapped = getattr(error, "exceptions", ())
    if wrapped and all(isinstance(each, Paused) for each in wrapped):
        return Paused([each for pause in wrapped for each in pause.open], wrapped[0].own)
    return None


def raise_outcome(tasks: Sequence[Task]) -> None:
    """Raise what keeps these tasks from being done: a stop or a failure, then a pause, then a handoff."""
    raised = [task.exception for task in tasks if task.exception and not task.cancelled]
    for exception in sorted(raised, key=lambda each: isinstance(each, Exception)):
        if not isinstance(exception, Handoff):
            raise exception
    if pauses := [task.pause for task in tasks if task.pause]:
        raise Paused([each for pause in pauses for each in pause.open])
    if handoffs := [each for each in raised if isinstance(each, Handoff)]:
        raise Handoff([command for handoff in handoffs for command in handoff.commands])
