"""Decides which answer belongs to which interrupt.

A call's resume values are addressed by interrupt id (`Resume`). A task runs again from its top when it is
resumed, so it keeps the answers to its earlier interrupts, and gets them back one by one (`Answers`).

- As in JS, the first `interrupt` gets the first answer, and so on. Its value may differ from last time,
  as one with a timestamp or a model's draft does.
- If the task's shared entries have changed since it paused, it may be asking about something else. An
  answer is then only for an interrupt with the same value. Any other is held, and the task asks afresh.

For example, a node asks "Pay $5?" about a user's first bill. Another thread deletes that bill, and then
the answer comes. The node now asks "Pay $5,000?", which gets no answer, and so it pauses again.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sharedgraph.codec import decode, encode
from sharedgraph.codec.digests import digest
from sharedgraph.control import Interrupt
from sharedgraph.engine.signals import OpenInterrupt, Paused
from sharedgraph.errors import ResumeError
from sharedgraph.state.isolation import copy_value
from sharedgraph.storage.deltas import Ref, pack, read
from sharedgraph.storage.notes import Notes
from sharedgraph.storage.rows import Saved, TaskRow

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


def open_interrupt_ids(saved: Saved) -> list[str]:
    """A task's row repeats the interrupts of its sub-tasks and subgraphs, so tasks alone are read."""
    _, rows = saved
    paused = [row for row in rows.values() if row.status == "paused" and not row.is_subtask]
    return [id for row in paused for id, _ in row.questions]


def load_interrupts(saved: Iterable[tuple[str, Ref]]) -> tuple[Interrupt, ...]:
    return tuple([_interrupt(decode(read(ref), "an interrupt"), id) for id, ref in saved])


def _interrupt(saved: Any, id: str) -> Interrupt:
    """A row holds an interrupt's bare value or, if it has a response schema, an `Interrupt` without an id."""
    if type(saved) is Interrupt and not saved.id:
        return replace(saved, id=id)
    return Interrupt(saved, id)


def read_response_schema(schema: Any) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    """Its JSON Schema, and the function that checks and converts an answer."""
    if isinstance(schema, dict):
        return schema, lambda answer: answer
    from pydantic import TypeAdapter

    adapter = TypeAdapter(schema)
    return adapter.json_schema(), adapter.validate_python


def is_answer_map(resume: Any) -> bool:
    """Whether a resume value gives answers by interrupt id, rather than being one answer."""
    return (
        isinstance(resume, Mapping)
        and bool(resume)
        and all(isinstance(key, str) and _INTERRUPT_ID.fullmatch(key) for key in resume)
    )


def _encode_answer(answer: Any) -> Ref:
    return pack(encode(answer, "the resume value"))[0]


class Resume:
    """The answers that one call brings, and which of them have reached the task that asked."""

    __slots__ = ("answers", "taken")

    def __init__(self) -> None:
        self.answers: Mapping[str, Ref] = {}  # By interrupt id.
        self.taken: set[str] = set()

    def accept(
        self, resume: Any, thread_id: str, saved: Saved | None, stale: bool, on_arrival: Saved | None
    ) -> Ref | None:
        """Address a resume value to the thread's open interrupts, or raise.

        A lone answer is also returned, as an early answer: as in JS, a node that follows a breakpoint or
        an `update_state` may take it for an interrupt that it has yet to raise.
        """
        thread = f'Thread "{thread_id}"'
        if saved is None:
            raise ResumeError(f"{thread} does not exist, so there is nothing to resume. Check the thread_id.")
        if stale:
            raise ResumeError(
                f"{thread} has moved on from that checkpoint. To answer differently on a new branch, "
                "first replay it with invoke(None, config), which asks again."
            )
        checkpoint, rows = saved
        ids = open_interrupt_ids(saved)
        if is_answer_map(resume):
            if unknown := resume.keys() - set(ids):
                raise ResumeError(
                    f"{thread} is not waiting for an answer to interrupt {min(unknown)}. It may have been "
                    f"answered already. The open ones are {ids}."
                )
            self.repeat(resume, resume)
            return self.answers[ids[0]] if len(ids) == 1 else None
        if on_arrival and (on_arrival[0].id, open_interrupt_ids(on_arrival)) != (checkpoint.id, ids):
            raise ResumeError(
                f"{thread} moved on while this resume waited for it, so the answer was not used."
            )
        if len(ids) > 1:
            raise ResumeError(
                f"{thread} is asking {len(ids)} questions. "
                f"Answer by id, with Command(resume={{id: answer}}). The ids are {ids}."
            )
        has_work = checkpoint.nodes or checkpoint.sends or checkpoint.gates
        edited = checkpoint.source in ("update", "fork") and has_work
        if not (edited or any(row.status == "paused" and not row.is_subtask for row in rows.values())):
            raise ResumeError(f"{thread} is not paused. Send it new input, or None to go on after a failure.")
        answer = _encode_answer(resume)
        self.answers = dict.fromkeys(ids, answer)
        return answer

    def repeat(self, resume: Any, ids: Iterable[str]) -> None:
        """Address a resume value to the interrupts that it is known to be for."""
        by_id = is_answer_map(resume)
        self.answers = {id: _encode_answer(resume[id] if by_id else resume) for id in ids}

    def take(self, id: str | None) -> Ref | None:
        if id is None or id not in self.answers:
            return None
        self.taken.add(id)
        return self.answers[id]

    def give_back(self, id: str) -> None:
        self.taken.discard(id)


class _Answer(NamedTuple):
    ref: Ref
    question: str  # A digest of the value that it answered. It is empty if that was not recorded.
    held: bool = False


class Answers:
    """The answers of one task. `strict` says that its shared entries have changed since it paused."""

    __slots__ = ("_early", "_for_subtask", "_open", "_strict", "_used", "_waiting", "passed_over")

    def __init__(self) -> None:
        self._used: list[_Answer] = []
        self._waiting: list[_Answer] = []
        self._strict = False
        self._open: tuple[str | None, str, int] | None = None  # Its unanswered interrupt: id, digest, index.
        self._early: Ref | None = None
        self._for_subtask: list[tuple[Ref, Ref]] = []
        self.passed_over = False  # It has skipped an interrupt that it raised last time.

    def __bool__(self) -> bool:
        return bool(self._used or self._waiting)

    def restore(self, row: TaskRow, notes: Notes, resume: Resume, strict: bool, tracks: bool) -> None:
        """Take over a row's answers, and the new one. Only a task with shared entries `tracks` questions."""
        self._strict = strict
        placed = len(row.answers) - notes.held
        questions = notes.answered or [""] * len(row.answers)
        for index, (ref, question) in enumerate(zip(row.answers, questions, strict=True)):
            self._waiting.append(_Answer(ref, question, held=index >= placed))
        asked = dict(row.questions).get(row.asked) if row.asked else None
        if asked is None:
            self._open = None, notes.unanswered, placed or notes.answered_before
            return
        question = digest(read(asked)) if tracks else ""
        answer = resume.take(row.asked) if row.status == "paused" else None
        if answer is None:
            self._open = row.asked, question, placed
        else:
            self._waiting.insert(placed, _Answer(answer, question))
            self._for_subtask.append((asked, answer))

    @property
    def strict(self) -> bool:
        return self._strict

    def set_strict(self, strict: bool) -> None:
        self._strict = strict

    @property
    def has_early(self) -> bool:
        return self._early is not None

    def offer(self, early: Ref | None) -> None:
        """Have an answer ready for the first interrupt that has none."""
        self._early = early

    def add(self, answer: Ref) -> None:
        self._waiting.append(_Answer(answer, ""))

    def drop_last(self) -> None:
        self._used.pop()

    def rewind(self) -> None:
        self._waiting = self._used + self._waiting
        self._used = []

    def ask(
        self,
        value: Any,
        asker: str,
        place: tuple[str, str],
        tracks: bool,
        node: "Answers | None",
        response_schema: dict[str, Any] | None = None,
    ) -> Any:
        """Return the answer to the task's next interrupt, or raise `Paused`.

        `place` is the thread and the task's namespace. A sub-task gives the answers of its `node`.
        """
        what = f"the interrupt of {asker}"
        saved = value if response_schema is None else Interrupt(value, "", response_schema)
        id, asked, asked_at = self._open or (None, "", 0)
        data = encode(saved, what) if tracks or asked else None
        question = digest(data) if data else ""
        answer = self._take(question) or self._take_early(question) or (node and node._hand_down(value))
        if answer:
            self._used.append(answer._replace(held=False))
            return decode(read(answer.ref), "the answer to an interrupt")
        index = len(self._used)
        if id is None or (asked != question if self._strict else asked_at != index):
            # With the value in it, an id that a client still holds cannot come to mean another interrupt.
            id = digest(ascii((*place, index, question) if tracks else (*place, index)).encode())
        ref, _ = pack(data or encode(saved, what))
        raise Paused([OpenInterrupt(_interrupt(copy_value(saved), id), ref)], own=id)

    def _take(self, question: str) -> _Answer | None:
        waiting = self._waiting
        if not waiting:
            return None
        if not waiting[0].held and not (self._strict and waiting[0].question):
            return waiting.pop(0)
        for index, answer in enumerate(waiting):
            if question and answer.question == question:
                self.passed_over = self.passed_over or index > 0
                return waiting.pop(index)
        return None

    def _take_early(self, question: str) -> _Answer | None:
        early = self._early
        _, asked, asked_at = self._open or (None, "", 0)
        # An edit starts a task again, so its first interrupt need not be the one that was open.
        may_be_another = self._strict or asked_at != len(self._used)
        if early is None or (may_be_another and asked not in ("", question)):
            return None
        self._early = None
        return _Answer(early, question)

    def _hand_down(self, value: Any) -> _Answer | None:
        """JS pauses a whole node. In an imported thread, the sub-task that asks the same gets its answer."""
        try:
            asked, answer = self._for_subtask[0]
            if self._waiting and decode(read(asked)) == value:
                self._for_subtask.pop()
                return _Answer(answer, "")
        except IndexError:
            pass  # There is none, or a sibling on another thread was first.
        return None

    def save(self, notes: Notes) -> tuple[Ref, ...]:
        """Return the answers for the task's row, and say in its notes what each is for."""
        answers = self._used + self._waiting
        notes.held = sum(answer.held or self._strict for answer in self._waiting)
        if any(answer.question for answer in answers):
            notes.answered = [answer.question for answer in answers]
        return tuple([answer.ref for answer in answers])
