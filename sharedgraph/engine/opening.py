"""Finds where a run starts: on new input, where its thread stopped, or at an earlier checkpoint."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from sharedgraph.codec import decode, encode
from sharedgraph.engine import events, repeats
from sharedgraph.engine.config import checkpoint_number, checkpoint_text
from sharedgraph.engine.control import START, UNSET, Command
from sharedgraph.engine.journal import Journal
from sharedgraph.engine.plan import Frontier, divert, restart
from sharedgraph.engine.resume import take_answers
from sharedgraph.engine.run import Run
from sharedgraph.engine.snapshot import own_ns
from sharedgraph.engine.task import Task
from sharedgraph.errors import CheckpointNotFoundError, ConfigError, InvalidUpdateError, UnknownNodeError
from sharedgraph.state.entries import changes_for
from sharedgraph.state.merge import Rejected, State
from sharedgraph.state.shared import read_scope, require_scope
from sharedgraph.storage.pieces import pack, read
from sharedgraph.storage.rows import Checkpoint, Row, Saved


async def execute(run: Run) -> dict[str, Any]:
    """Run the graph on `run.input`."""
    return await (_run_nested(run) if run.parent else _run_root(run))


async def _run_root(run: Run) -> dict[str, Any]:
    given, tree = run.input, run.tree
    command = given if isinstance(given, Command) else None
    resuming = command is not None and command.resume is not UNSET
    if run.saver is None:
        if given is None or resuming:
            raise ConfigError(
                "To continue or resume a thread, the graph needs a checkpointer. Pass one to compile."
            )
        tree.claim(run)
        await prepare(run, None)
        return await _start(run, given)

    await tree.enter(run, run.saver, resuming)
    open_journal(run)
    tree.claim(run)
    read_targets(run)
    if "run_id" in run.config and (earlier := await repeats.find(run)):
        if earlier.status == "done":
            return repeats.result_of(run, earlier)
        saved, _ = await load(run, newest=True)
        repeats.rejoin(run, earlier, saved)
        await prepare(run, saved)
        return await _continue(run, stale=False)

    saved, stale = await load(run)
    if saved and tree.targets:
        found = saved[0]
        if found.source in ("update", "fork"):
            tree.replay_before = found.parent or found.id
        elif stale:
            tree.replay_before = found.id
    await prepare(run, saved)
    spare = take_answers(run, command.resume, saved, stale) if command and resuming else None
    if "run_id" in run.config:
        repeats.register(run)
    if given is None or resuming:
        if saved is None:
            raise InvalidUpdateError(
                f'The input is None, but thread "{tree.thread_id}" has nothing to continue.'
            )
        if command and (command.update is not None or command.goto):
            await _apply_command(run, command, saved[0])
        return await _continue(run, stale, spare)
    if run.rows and not stale:
        await complete_abandoned_step(run)
    return await _start(run, given)


async def _run_nested(run: Run) -> dict[str, Any]:
    job, tree = run.parent, run.tree
    assert job
    run.ns, run.parents = job.next_graph_ns(), {**job.run.parents, job.run.ns: job.run.id}
    keeps_state = run.program.saver is True and run.saver is not None
    first_call = keeps_state and _claim_namespace(run)
    # JS starts a subgraph afresh when its node is retried. One that wrote to the store must go on instead.
    afresh = run.ns in job.started and not (job.wrote_shared or keeps_state)
    saved, stale = None, False
    if run.saver:
        open_journal(run)
        # Its namespace is new unless the calling step has been tried before.
        if keeps_state or job.run.may_have_run or job.started:
            saved, stale = await load(run)
    elif (earlier := tree.unsaved_runs.get(run.ns)) and not afresh:
        return await _continue_unsaved(run, earlier)
    elif any(each.parent and each.parent.node.retry for each in run.lineage()):
        tree.unsaved_runs[run.ns] = run
    tree.claim(run)
    if saved and not afresh and (not keeps_state or run.ns in tree.targets or _is_this_call(run, saved[0])):
        if run.ns in tree.targets and not tree.answers and saved[0].source not in ("update", "fork"):
            stale = True  # As in JS, a subgraph's config replays even from its newest checkpoint.
        await prepare(run, saved)
        tree.targets = {ns: id for ns, id in tree.targets.items() if ns != run.ns}
        return await _continue(run, stale, job.spare)
    if keeps_state and run.saver and tree.replay_before and first_call:
        found = await run.host.storage(
            run.saver.blocking, run.saver.history, tree.thread_id, run.ns, tree.replay_before, 1
        )
        saved = found[0] if found else None
    job.started |= {run.ns}
    await prepare(run, saved if keeps_state else None)
    return await _start(run, run.input)


def _is_this_call(run: Run, newest: Checkpoint) -> bool:
    """Whether a subgraph that keeps its state stopped in this very call, perhaps before an `update_state`."""
    assert run.parent
    above = run.parent.run
    edited = above.source == "update" and above.may_have_run and not run.tree.replay_before
    return newest.parents == run.parents or bool(edited and (newest.nodes or newest.sends))


def _claim_namespace(run: Run) -> bool:
    """Give a subgraph that keeps its state the one namespace of all its calls. Say if this is the first."""
    job = run.parent
    assert job
    run.ns = own_ns(run.program, run.ns)
    other = run.tree.callers.get(run.ns, job)
    run.tree.callers[run.ns] = job
    if other is not job and (other.running or (other.run is job.run and other.origin == job.origin)):
        raise ConfigError(
            f"{job.label} calls a subgraph with checkpointer=True twice in one step, and the calls would "
            "overwrite each other's state. Compile it without checkpointer=True."
        )
    return other is job


def open_journal(run: Run) -> None:
    assert run.saver
    run.journal = Journal(run.saver, run.tree, at_exit=run.config.get("durability") == "exit")
    if metadata := {
        k: v for k, v in run.config.get("metadata", {}).items() if not str(k).startswith("langgraph_")
    }:
        run.metadata = pack(encode(metadata, "the config's metadata"))[0]


def read_targets(run: Run) -> None:
    where = run.configurable
    if where.get("checkpoint_id") is not None:
        targets = {
            **where.get("checkpoint_map", {}),
            where.get("checkpoint_ns") or "": where["checkpoint_id"],
        }
        run.tree.targets = {ns: checkpoint_number(id) for ns, id in targets.items()}


async def load(run: Run, newest: bool = False) -> tuple[Saved | None, bool]:
    """The checkpoint to start from, and whether its namespace has a newer one."""
    saver, tree = run.saver, run.tree
    assert saver
    head = await run.host.storage(saver.blocking, saver.load, tree.thread_id, run.ns)
    run.newest = head[0].id if head else 0
    target = None if newest else tree.targets.get(run.ns)
    if target is None or target == run.newest:
        return head, False
    saved = await run.host.storage(saver.blocking, saver.load, tree.thread_id, run.ns, target)
    if saved is None:
        raise CheckpointNotFoundError(
            f'Thread "{tree.thread_id}" has no checkpoint {checkpoint_text(target)}.'
        )
    return saved, True


async def prepare(run: Run, saved: Saved | None) -> None:
    """Give the run its state and its shared entries."""
    program = run.program
    if program.scope_keys and not run.scope:
        run.scope = read_scope(program.scope_keys, run.configurable, run.context)
    if program.shared:
        for key in program.shared:
            assert key.shared
            require_scope(key.shared.scope, run.scope)
        if run.store is None:
            raise ConfigError(
                f'The shared key "{program.shared[0].name}" needs a store. '
                "Pass store= to compile, such as MemoryStore()."
            )
        run.entries = await run.read_entries(run.host)
    if saved is None:
        run.state = State.load(program.keys, {} if run.saver else None)
        return
    checkpoint, rows = saved
    sends = tuple(
        [(name, decode(read(ref), f'the argument sent to "{name}"'), ref) for name, ref in checkpoint.sends]
    )
    frontier = Frontier(checkpoint.nodes, sends, checkpoint.gates, checkpoint.last)
    run.move_to(checkpoint, State.load(program.keys, checkpoint.values), frontier)
    run.rows = rows
    assert run.journal
    run.journal.saved_id = checkpoint.id


async def complete_abandoned_step(run: Run) -> None:
    """A step that crashed between the store and the saver must be completed before the thread moves on."""
    if any(row.shared and row.status == "done" for row in run.rows.values()):
        with suppress(InvalidUpdateError, UnknownNodeError):
            if all(task.status == "done" for task in run.plan()):
                await run.complete_step()
        run.has_output = False


async def _start(run: Run, given: Any) -> dict[str, Any]:
    program, last_step = run.program, run.step + run.limit + 1
    if isinstance(given, Command):
        await _apply_command(run, given, None)
        return await _go_on(run, last_step)
    if given is None:
        raise InvalidUpdateError("The input of a subgraph is None. Pass a dict of state keys.")
    frontier = restart(program, run.frontier)
    checkpoint = run.next_checkpoint("input", run.state, frontier)
    run.move_to(checkpoint, run.state, frontier)
    [task] = run.plan()
    # Bad input is found before anything is saved.
    task.accept(given)
    state = task.preview()
    if missing := [name for name in program.input.required if name not in state.values]:
        raise InvalidUpdateError(
            f'The input lacks "{missing[0]}", which {program.input.cls.__name__} requires.'
        )
    if not task.node.routers:
        task.status = "done"
    if run.journal:
        task.unsaved = True
        run.journal.hold([checkpoint])
    return await run.loop(last_step)


async def _continue(run: Run, stale: bool, spare: Any = None) -> dict[str, Any]:
    last_step, rows = run.step + run.limit + 1, run.rows
    _check_due_nodes(run)
    run.may_have_run = True
    if stale:
        # History stays as it is: the step runs again on a branch of its own.
        fork = run.next_checkpoint("fork", run.state, run.frontier)
        if any(ns.startswith(run.ns + "|" if run.ns else "") and ns != run.ns for ns in run.tree.targets):
            fork.origin = run.origin
        given = [
            replace(row, checkpoint=fork.id, status="due") for key, row in rows.items() if key == "." + START
        ]
        assert run.journal
        await run.journal.commit(run.host, [fork, *given])
        run.move_to(fork, run.state, run.frontier)
        run.rows = {row.key: row for row in given}
    elif spare is not None:
        stopped_outside_a_node = run.source in ("update", "fork") or "" in rows
        asking = any(row.questions for row in rows.values())
        # A subgraph that keeps its state is still asking its question after its parent was edited.
        run.takes_spare = (
            run.parent.run.takes_spare if asking and run.parent else stopped_outside_a_node and not asking
        )
    return await _go_on(run, last_step, spare)


def _check_due_nodes(run: Run) -> None:
    """Refuse, before anything is saved, to go on with a thread that waits for a node which is gone."""
    frontier = run.frontier
    waiting = [gate.rpartition(":")[2] for gate in frontier.gates]
    for name in (*frontier.nodes, *[send[0] for send in frontier.sends], *waiting):
        run.program.node(name, "The saved thread")


async def _go_on(run: Run, last_step: int, spare: Any = None) -> dict[str, Any]:
    todo = [task for task in run.plan() if task.status != "done"]
    if len(todo) == 1:
        todo[0].spare = spare
    run.has_output = True
    events.values(run, run.state)
    return await run.loop(last_step)


async def _continue_unsaved(run: Run, earlier: Run) -> dict[str, Any]:
    """Take over from the run that an earlier attempt of the calling node left."""
    run.tree.unsaved_runs[run.ns] = run
    await prepare(run, None)
    run.id, run.origin, run.step = earlier.id, earlier.origin, earlier.step
    run.state, run.frontier, run.has_output = earlier.state, earlier.frontier, earlier.has_output
    finished = {task.key: task for task in earlier.tasks if task.status == "done"}
    run.tasks = [finished.get(task.key, task) for task in run.plan()]
    return await run.loop(run.step + run.limit + 1)


async def _apply_command(run: Run, command: Command[Any], amend: Checkpoint | None) -> None:
    """Apply the `update` and `goto` of a run's input.

    Beside a resume they `amend` the paused checkpoint, whose tasks must keep their ids and results.
    """
    if command.update is None and not command.goto:
        raise InvalidUpdateError("The Command has no update, goto or resume.")
    _check_due_nodes(run)
    task = Task(run, run.program.nodes[START], "", None)
    task.speaker = "the Command"
    task.accept(replace(command, resume=UNSET))
    run.tasks = [task]
    state, frontier = task.preview(), divert(run.program, run.frontier, task)
    checkpoint, rows = run.next_checkpoint("input", state, frontier), run.rows
    if amend:
        checkpoint = replace(
            amend,
            values=checkpoint.values,
            nodes=checkpoint.nodes,
            sends=checkpoint.sends,
            gates=checkpoint.gates,
        )
    await save_edit(run, [task], checkpoint)
    run.move_to(checkpoint, state, frontier)
    if amend:
        run.rows = rows


async def save_edit(run: Run, tasks: list[Task], checkpoint: Checkpoint, last: bool = False) -> None:
    """Save a checkpoint that was made from outside the graph, with the shared writes that go with it."""
    rows: list[Row] = [checkpoint]
    try:
        if changes := changes_for(run.program.keys, tasks):
            await run.commit_shared(changes, rows, last, is_step=False)
        elif run.journal:
            await run.journal.commit(run.host, rows, last=last)
    except Rejected as rejected:
        raise rejected.error from rejected.error.__cause__
