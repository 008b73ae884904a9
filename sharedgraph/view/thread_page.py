"""The page of a thread: its graph, its steps, and its owner's shared entries."""

from sharedgraph.errors import CheckpointNotFoundError
from sharedgraph.program.model import Program
from sharedgraph.storage.deltas import read
from sharedgraph.storage.rows import Checkpoint, OwnerRow
from sharedgraph.view.diagram import Diagram
from sharedgraph.view.entries import shared_keys
from sharedgraph.view.rendering import render
from sharedgraph.view.timeline import Timeline
from sharedgraph.view.values import load


def thread_page(name: str, program: Program, thread_id: str) -> str:
    """The page of a thread in the graph's saver. It only reads."""
    rows = program.require_saver().rows(thread_id)
    if not any(isinstance(row, Checkpoint) and not row.ns for row in rows):
        raise CheckpointNotFoundError(f"There is no thread {thread_id!r}. See `sharedgraph threads`.")
    owner = next((row.owner for row in rows if isinstance(row, OwnerRow)), {})
    timeline = Timeline(program, rows)
    return render(
        "thread.html",
        name=name,
        thread_id=thread_id,
        owner=owner,
        steps=timeline.steps,
        state={key: load(read(ref)) for key, ref in timeline.newest.state_values().items()},
        diagram=Diagram(program, timeline.route),
        shared=shared_keys(program, owner),
    )
