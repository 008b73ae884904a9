"""Matches a resume value to the questions that a thread is asking."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sharedgraph.codec import encode
from sharedgraph.errors import ResumeError
from sharedgraph.storage.deltas import Ref, pack
from sharedgraph.storage.rows import Saved

if TYPE_CHECKING:
    from sharedgraph.engine.run import Run

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


def open_questions(saved: Saved) -> list[str]:
    """A task's row repeats the questions of its sub-tasks and subgraphs, so tasks alone are read."""
    rows = [row for row in saved[1].values() if row.status == "paused" and not row.is_subtask]
    return [id for row in rows for id, _ in row.questions]


def is_answer_map(resume: Any) -> bool:
    return (
        isinstance(resume, Mapping)
        and bool(resume)
        and all(isinstance(key, str) and _INTERRUPT_ID.fullmatch(key) for key in resume)
    )


def encode_answer(answer: Any) -> Ref:
    return pack(encode(answer, "the resume value"))[0]


def take_answers(run: "Run", resume: Any, saved: Saved | None, stale: bool) -> Ref | None:
    """Hand the answers to the run's tree, or raise. Return the answer if there is no other question.

    That one is a spare: as in JS, a node that follows a breakpoint or an `update_state` may ask for it.
    """
    tree = run.tree
    thread = f'Thread "{tree.thread_id}"'
    if saved is None:
        raise ResumeError(f"{thread} does not exist, so there is nothing to resume. Check the thread_id.")
    if stale:
        raise ResumeError(
            f"{thread} has moved on from that checkpoint. To answer differently on a new branch, "
            "first replay it with invoke(None, config), which asks again."
        )
    checkpoint, rows = saved
    asking = open_questions(saved)
    if is_answer_map(resume):
        if unknown := resume.keys() - set(asking):
            raise ResumeError(
                f"{thread} is not waiting for an answer to interrupt {min(unknown)}. It may have been "
                f"answered already. The open ones are {asking}."
            )
        tree.answers = {id: encode_answer(answer) for id, answer in resume.items()}
        return next(iter(tree.answers.values())) if len(asking) == 1 else None
    earlier = tree.on_arrival
    if earlier and (earlier[0].id, open_questions(earlier)) != (checkpoint.id, asking):
        raise ResumeError(f"{thread} moved on while this resume waited for it, so the answer was not used.")
    if len(asking) > 1:
        raise ResumeError(
            f"{thread} is asking {len(asking)} questions. "
            f"Answer by id, with Command(resume={{id: answer}}). The ids are {asking}."
        )
    edited = checkpoint.source in ("update", "fork") and (
        checkpoint.nodes or checkpoint.sends or checkpoint.gates
    )
    if not (edited or any(row.status == "paused" and not row.is_subtask for row in rows.values())):
        raise ResumeError(f"{thread} is not paused. Send it new input, or None to go on after a failure.")
    answer = encode_answer(resume)
    tree.answers = dict.fromkeys(asking, answer)
    return answer
