"""Departures from JS that change all that follows. A trace is compared up to the call that meets one.

docs/differences.md lists them. Each is recognised from the scenario and from what JS did, never from what
sharedgraph answers.
"""

from collections.abc import Callable
from typing import TypeAlias

from parity.oracle.values import Spec, canon

Meets: TypeAlias = Callable[[Spec, list[Spec], Spec], bool]  # The trace, its earlier steps, and a step.


def cut_short(trace: Spec) -> tuple[Spec, str | None]:
    """The part of the trace that comes before any departure, and which departure that is."""
    steps = trace["steps"]
    for index, step in enumerate(steps):
        for reason, meets in DEPARTURES.items():
            if meets(trace, steps[:index], step):
                return {**trace, "steps": steps[:index]}, reason
    return trace, None


def _tagged(tag: str, op: str | None = None) -> Meets:
    return lambda trace, _, step: tag in trace["tags"] and op in (None, step["call"]["op"])


def _noted(note: str) -> Meets:
    """The recorder saw it happen."""
    return lambda _, __, step: note in step.get("notes", ())


def _ran(step: Spec) -> list[str]:
    return [path for path, _ in step["expect"]["saw"]]


def _follows_a_rejected_update(trace: Spec, earlier: list[Spec], step: Spec) -> bool:
    if "shared_bad_entry" in trace["tags"] and "quirk_list_entry_accepted" not in trace["tags"]:
        return True  # JS streams the update before it rejects it.
    rejected = [
        s for s in earlier if s["expect"].get("error") == "InvalidUpdateError" and s["call"]["op"] != "update"
    ]
    return bool(trace["checkpointer"] and rejected)


def _follows_a_node_due_twice(trace: Spec, earlier: list[Spec], step: Spec) -> bool:
    """A join's target has run, and was due by an edge as well, or by the `goto` of an input."""
    targets = [target for _, target in trace["graph"]["joins"]]
    if "due_twice" not in trace["tags"]:
        gotos = [s["call"].get("command", {}).get("goto") for s in earlier]
        still_due = step["expect"].get("result", {}).get("next", ()) if step["call"]["op"] == "state" else ()
        targets = [target for target in targets if target in gotos and target in still_due]
    return any(target in _ran(s) for target in targets for s in earlier)


def _reuses_an_answer(trace: Spec, earlier: list[Spec], step: Spec) -> bool:
    sent_ahead = "unasked_resume" in trace["tags"] and "resume" in step["call"].get("command", ())
    return not sent_ahead and "answered_unasked" in step.get("notes", ())


def _mixes_retry_and_resume(trace: Spec, earlier: list[Spec], step: Spec) -> bool:
    """JS gives each attempt a subgraph of its own, but a resume goes back to the first."""
    call, runs = step["call"], [s for s in earlier if s["call"]["op"] in ("invoke", "stream")]
    suspects = [step, *runs[-1:]] if "command" in call else [step] if call.get("input", {}) is None else []
    return any("subgraph_retried" in s.get("notes", ()) for s in suspects)


def _commands_a_half_finished_step(trace: Spec, earlier: list[Spec], step: Spec) -> bool:
    command = step["call"].get("command")
    if not command or "resume" in command or not earlier or earlier[-1]["call"]["op"] != "history":
        return False
    return any(
        task.get("result") is not None for state in earlier[-1]["expect"]["result"] for task in state["tasks"]
    )


def _edits_a_half_finished_subgraph(trace: Spec, earlier: list[Spec], step: Spec) -> bool:
    """The edit names the paused checkpoint, and in the call before it a sibling of the asking node ran."""
    if not (step["call"]["op"] == "update" and step["call"].get("paused") and earlier):
        return False
    inside = [(path, canon(view)) for path, view in earlier[-1]["expect"]["saw"] if "/" in path]
    views = [view for path, view in inside if not path.endswith("?")]
    return "parallel" in trace["tags"] and len(set(views)) < len(views)


def _edits_around_a_paused_subgraph(trace: Spec, earlier: list[Spec], step: Spec) -> bool:
    return (
        "subgraph_pause" in trace["tags"] and {"resume", "update"} <= step["call"].get("command", {}).keys()
    )


def _loses_chunks(trace: Spec, earlier: list[Spec], step: Spec) -> bool:
    """Every `tasks` chunk is followed by its `debug` twin, unless the stream has lost its end."""
    modes, want = step["call"].get("mode"), step["expect"]
    both = isinstance(modes, list) and {"tasks", "debug"} <= set(modes)
    return both and "error" in want and want["chunks"][-1][-1][-2] != "debug"


DEPARTURES: dict[str, Meets] = {
    "JS runs shared keys without a store": _tagged("shared_no_store"),
    "JS ignores a shared key in the input": _tagged("quirk_input_ignored"),
    "JS ignores a shared key in update_state": _tagged("quirk_update_state_ignored", "update"),
    "JS routes on a shared key without its node's write": _tagged("quirk_router_misses_own_write"),
    "JS hides a subgraph's shared write from its parent": _tagged("quirk_parent_misses_child_write"),
    "JS keeps half of a rejected update": _follows_a_rejected_update,
    "JS leaves a node due that ran for both an edge and a join": _follows_a_node_due_twice,
    "JS takes a cached node's route from the cache": _noted("cached_route"),
    "JS gives an answer to a question that it was not meant for": _reuses_an_answer,
    "JS restarts a subgraph when its parent has to branch to replay it": _noted("parent_moved_on"),
    "JS skips a checkpointer=True subgraph after a breakpoint": _noted("subgraph_skipped"),
    "JS resumes the wrong attempt of a retried subgraph": _mixes_retry_and_resume,
    "JS runs a finished node again after a Command without a resume": _commands_a_half_finished_step,
    "JS drops a finished node when an edit names its checkpoint": _edits_a_half_finished_subgraph,
    "JS keeps an edit from a paused subgraph": _edits_around_a_paused_subgraph,
    "JS drops the chunks that are queued when a run fails": _loses_chunks,
}
