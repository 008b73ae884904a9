"""Begins a graph that a node calls: afresh, or where an earlier attempt of that node left it.

`graph_calls.py` has chosen the call's namespace. A subgraph goes on from a checkpoint there, except that:

- As in JS, a retry of its node starts it afresh. One that has written a shared value goes on all the same.
- One that keeps its state has the checkpoints of all its calls in one namespace. It goes on only if the
  newest is of this very call, and otherwise takes the input on top of its state.

An edit that the calling graph has had since is applied to the subgraph too. Otherwise the subgraph would
go on with the old value, and hand it back at its end.
"""

from typing import Any

from sharedgraph.codec import decode
from sharedgraph.codec.digests import digest_value
from sharedgraph.control import Command
from sharedgraph.engine.call import Call
from sharedgraph.engine.edits import amend
from sharedgraph.engine.graph_calls import Inputs
from sharedgraph.engine.loading import load_newest, load_target, prepare
from sharedgraph.engine.loop import loop
from sharedgraph.engine.position import Position
from sharedgraph.engine.run import Run
from sharedgraph.engine.shared import SharedState
from sharedgraph.engine.start import resume_from_checkpoint, start_on_input
from sharedgraph.engine.task import Task
from sharedgraph.engine.updates import UpdateReader, update_pairs
from sharedgraph.errors import ConfigError, GraphRecursionError
from sharedgraph.program.entrypoints import INPUT
from sharedgraph.program.model import Program
from sharedgraph.program.schedule import due
from sharedgraph.state.handouts import has_placeholders
from sharedgraph.state.isolation import copy_value
from sharedgraph.state.reducers import Overwrite
from sharedgraph.state.view import StateView
from sharedgraph.storage.rows import Checkpoint, Saved

MAX_NESTING = 500


def nest(call: Call, given: Any, parent: Run, caller: Task) -> tuple[Run, Any]:
    """Make the run of a subgraph, and its input. This fixes its place among the calls of its task."""
    program = call.program
    inputs = None
    if program.is_entrypoint and type(given) is StateView:
        # Its input is saved as one value, and a user's shared entries must not be saved with it.
        given = {name: given[name] for name in given if not parent.shared.of(name)}
    # The input of a subgraph that is the node follows from the state. That of any other call is recorded.
    if (
        parent.committer
        and (caller.sent or not call.is_node)
        and not (given is None or isinstance(given, Command))
    ):
        given, values = _recorded_input(program, given, parent)
        inputs = _describe(call, values, parent.shared, caller)
        inputs.read_changes = _has_read_changes(caller, parent.shared)
    graph_call = caller.need_progress().claim_call(caller.ns, inputs, in_order=program.saver is True)
    return Run(call, parent, caller, graph_call), given


def _recorded_input(program: Program, given: Any, parent: Run) -> tuple[Any, dict[str, Any]]:
    """The input to run on, and the values by which the call is known again."""
    if program.is_entrypoint:
        return given, {INPUT: copy_value(given)}
    if not isinstance(given, dict):
        given = dict(update_pairs(given, program.keys, "the input"))
    own = parent.shared.capture(given if type(given) is StateView else dict(given), {})
    inputs = {name: own[name] for name in own if name in program.input.keys and not program.keys[name].shared}
    return parent.shared.expose(own), inputs


def _describe(call: Call, values: dict[str, Any], outer: SharedState, caller: Task) -> Inputs:
    program = call.program
    if not (outer.has_entries or program.scope_keys):
        return Inputs(values, program.identity)
    lent = tuple(name for name, value in values.items() if has_placeholders(value))
    for name in lent:  # What the graph makes of them comes back to its caller.
        outer.handouts.note_read(caller.of_node, name)
    entries = digest_value([call.scope(program.scope_keys), outer.digest_of(lent)])
    subjects = [name for name, value in values.items() if type(value) is str and outer.has_entry(value)]
    return Inputs(values, program.identity, entries, subjects)


def _has_read_changes(caller: Task, shared: SharedState) -> bool:
    """Whether an edit, another thread or its own graphs may have changed what a resumed task has read."""
    progress = caller.need_progress()
    if progress.notes.edits or progress.calls.strict:
        return True
    if not (progress.entries_changed and any(call.wrote_shared for call in progress.notes.calls)):
        return False
    return bool(shared.lazy or shared.handouts.keys_read_by(caller.of_node))


async def start_subgraph(run: Run, given: Any) -> dict[str, Any]:
    parent = run.parent
    caller = run.caller
    assert parent and caller
    run.family.session.check_called(run.call.program, caller.node.label)
    _enter_namespace(run)
    if run.call.saver is None:
        return await _start_unsaved(run, given)
    committer = run.open_committer()
    progress = caller.need_progress()
    graph_call = run.graph_call
    assert graph_call
    if committer.eager and graph_call.has_inputs and (parent.shared.has_entries or len(progress.calls) > 1):
        committer.hold_callers(run.rows_of_callers)
    if run.call.program.saver is True:
        return await _start_lasting(run, given)
    if graph_call.is_saved or caller.position.resumed:
        saved, stale = await load_target(run, await load_newest(run))
        if saved and not graph_call.began_here:
            if _can_take_edits(run) and not _is_outdated(run, saved[0]):
                return await _go_on(run, saved, stale, given)
            run.start_over(progress.calls.start_over(graph_call, caller.ns))
            _enter_namespace(run)
    return await _start_afresh(run, None, given)


def _enter_namespace(run: Run) -> None:
    assert run.caller and run.graph_call
    above = run.caller.position
    parents = {**above.parents, above.ns: above.id}
    if len(parents) > MAX_NESTING:
        raise GraphRecursionError(
            f"Graphs are nested more than {MAX_NESTING} deep, at {run.caller.node.label}."
        )
    ns = run.graph_call.ns
    run.move_to(Position(run.call.program.saved_ns(ns) if run.call.saver else ns, parents))


async def _start_afresh(run: Run, saved: Saved | None, given: Any) -> dict[str, Any]:
    assert run.caller and run.graph_call
    run.graph_call.begin(edits=len(run.caller.need_progress().notes.edits))
    await prepare(run, saved)
    if run.shared.entries and run.is_unsaved_on_a_thread:
        _count_as_reads_of_callers(run)
    return await start_on_input(run, given)


async def _go_on(run: Run, saved: Saved, stale: bool, given: Any) -> dict[str, Any]:
    assert run.caller
    family = run.family
    checkpoint, rows = saved
    ns = run.position.ns
    # An edit goes on in place, unless its step has asked something since. A replay asks it all again.
    is_edit = checkpoint.source in ("update", "fork") and not any(row.questions for row in rows.values())
    if family.targets.get(ns) is not None and not (family.resume.answers or is_edit):
        stale = True  # As in JS, a subgraph's config replays even from its newest checkpoint.
    await prepare(run, saved)
    family.targets.reached(ns)
    if not stale:
        await _take_edits(run, checkpoint, given)
    progress = run.caller.need_progress()
    return await resume_from_checkpoint(run, stale, progress.early_answer, progress.answers.has_early)


def _is_outdated(run: Run, saved: Checkpoint) -> bool:
    """Whether a finished call had other entries or another prompt. One that wrote must not run twice."""
    assert run.caller and run.graph_call
    call = run.graph_call
    progress = run.caller.need_progress()
    if progress.calls.strict:
        differs = call.has_other_entries or call.has_other_setup
    else:
        differs = bool(progress.notes.edits) and call.has_other_setup
    return differs and not (call.wrote_shared or _has_work(run, saved))


def _has_work(run: Run, saved: Checkpoint) -> bool:
    return bool(saved.sends or due(run.call.program, saved.nodes, saved.gates))


def _new_edits(run: Run) -> list[list[str]]:
    assert run.caller and run.graph_call
    return run.caller.need_progress().notes.edits[run.graph_call.edits_seen :]


def _can_take_edits(run: Run) -> bool:
    """Whether the subgraph can be given each input that has changed. A reducer needs the edit's update."""
    assert run.graph_call
    edited = {name for name, _ in _new_edits(run)}
    changed = run.graph_call.changed_inputs() if edited else None
    return not any(run.call.program.keys[name].reducer and name not in edited for name in changed or ())


async def _take_edits(run: Run, saved: Checkpoint, given: Any) -> None:
    """Bring the subgraph's state in line with the edits that its caller's has had."""
    edits = _new_edits(run)
    if run.call.program.is_entrypoint:
        given = {INPUT: given}
        edits = [[INPUT, ""]] if edits else []  # Its one input may hold any key that was edited.
    if not (edits and isinstance(given, dict)):
        return
    assert run.parent and run.caller and run.graph_call and run.committer
    program = run.call.program
    changed = run.graph_call.changed_inputs()
    if changed is None:
        changed = {name for name, _ in edits if name in given and name in program.input.keys}
    update = []
    for name in sorted(changed):
        key = program.keys[name]
        outer = run.parent.call.program.keys.get(name)
        if key.reducer and outer and outer.reducer:
            update += [(name, decode(text.encode())) for edited, text in edits if edited == name]
        elif not key.shared and (_has_work(run, saved) or _only_hands_back(run, name)):
            update.append((name, Overwrite(given[name])))
    run.graph_call.catch_up(edits=len(run.caller.need_progress().notes.edits))
    if update:
        edit = UpdateReader(run, "an edit of the calling graph").read(Command(update=update))
        run.committer.hold_callers(run.rows_of_callers)  # In one commit, so that the edit arrives once.
        await amend(run, saved, edit, run.state_after(edit), run.position.frontier)


def _only_hands_back(run: Run, name: str) -> bool:
    """Whether a finished graph left this key as it got it. If not, a new input is not its result."""
    assert run.graph_call
    return run.graph_call.was_given(name, run.position.state.values.get(name))


async def _start_lasting(run: Run, given: Any) -> dict[str, Any]:
    """Begin a subgraph that keeps its state between calls."""
    family = run.family
    saver = run.call.saver
    ns = run.position.ns
    assert saver
    is_first_call = _claim_namespace(run)
    saved, stale = await load_target(run, await load_newest(run))
    if saved and (family.targets.get(ns) is not None or _is_this_call(run, saved[0])):
        return await _go_on(run, saved, stale, given)
    if family.targets.replay_before and is_first_call:
        before = family.targets.replay_before
        found = await run.host.storage(saver.blocking, saver.history, family.session.thread_id, ns, before, 1)
        saved = found[0] if found else None
    return await _start_afresh(run, saved, given)


def _claim_namespace(run: Run) -> bool:
    """Make sure that no other call is using the namespace, and say whether this is the first to use it."""
    caller = run.caller
    assert caller
    callers = run.family.lasting_callers
    other = callers.get(run.position.ns, caller)
    callers[run.position.ns] = caller
    if other is not caller and (other.running or other.position is caller.position):
        raise ConfigError(
            f"{caller.node.label} calls a subgraph with checkpointer=True twice in one step, and the calls "
            "would overwrite each other's state. Compile it without checkpointer=True."
        )
    return other is caller


def _is_this_call(run: Run, newest: Checkpoint) -> bool:
    """Whether a subgraph that keeps its state stopped in this very call, perhaps before an `update_state`."""
    assert run.caller and run.graph_call
    above = run.caller.position
    progress = run.caller.need_progress()
    if progress.from_edit or progress.calls.is_for_other_input(run.graph_call):
        return False
    if newest.parents == run.position.parents or run.graph_call.wrote_shared:
        return True
    edited = above.source == "update" and above.resumed and not run.family.targets.replay_before
    return edited and _has_work(run, newest)


async def _start_unsaved(run: Run, given: Any) -> dict[str, Any]:
    """Begin a subgraph that saves nothing. A retry of its node finds the earlier run in memory."""
    assert run.graph_call
    runs = run.family.unsaved_runs
    ns = run.position.ns
    earlier = runs.get(ns)
    if earlier and not run.graph_call.began_here:
        runs[ns] = run
        await prepare(run, None)
        run.take_over(earlier)
        return await loop(run, run.position.step + run.call.limit + 1)
    if any(each.caller and each.caller.may_be_retried for each in run.lineage()):
        for other_ns, other in list(runs.items()) if earlier else ():
            if any(above is earlier for above in other.lineage()):
                del runs[other_ns]
        runs[ns] = run
    return await _start_afresh(run, None, given)


def _count_as_reads_of_callers(run: Run) -> None:
    """An unsaved graph runs again with its callers, whose questions may then be about other entries."""
    for each in run.lineage():
        if each.caller is None or each.committer or each.parent is None:
            break
        progress = each.caller.need_progress()
        progress.need_reads().include_graphs()
        for name, entries in run.shared.entries.items():
            if name not in run.shared.lazy and not each.parent.shared.of(name):
                progress.add_read(entries.namespace, list(entries.stored.items()))
