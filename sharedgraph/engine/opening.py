"""Puts a run at its first checkpoint: a new one for new input, or one that was saved."""

from dataclasses import replace
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.control import START, UNSET, Command
from sharedgraph.engine import events
from sharedgraph.engine.journal import Journal
from sharedgraph.engine.loop import loop
from sharedgraph.engine.outside import pay_debts, save_edit
from sharedgraph.engine.plan import Frontier, divert, restart
from sharedgraph.engine.run import Run
from sharedgraph.engine.step import complete_step
from sharedgraph.engine.task import Task
from sharedgraph.errors import CheckpointNotFoundError, ConfigError, InvalidUpdateError, StorageError
from sharedgraph.scope import read_scope, require_scope
from sharedgraph.state.merge import State
from sharedgraph.storage.addresses import checkpoint_number, checkpoint_text
from sharedgraph.storage.deltas import pack
from sharedgraph.storage.rows import Checkpoint, Saved


def open_journal(run: Run) -> None:
    assert run.saver
    run.journal = Journal(run.saver, run.tree, run.parent, at_exit=run.config.get("durability") == "exit")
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
    head = None if run.ns else tree.lease.head
    head = head or await run.host.storage(saver.blocking, saver.load, tree.thread_id, run.ns)
    run.newest = head[0].id if head else 0
    if head and head[1]:
        await pay_debts(run, head)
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
    sends = tuple([run.packet(name, ref) for name, ref in checkpoint.sends])
    frontier = Frontier(checkpoint.nodes, sends, checkpoint.gates, checkpoint.last)
    run.move_to(checkpoint, State.load(program.keys, checkpoint.values), frontier, rows)
    assert run.journal
    run.journal.saved_id = checkpoint.id


async def complete_abandoned_step(run: Run) -> None:
    """A step that crashed between the store and the saver must be completed before the thread moves on."""
    if any(row.shared and row.status == "done" for row in run.rows.values()):
        try:
            if all(task.status == "done" for task in run.plan()):
                await complete_step(run)
        except StorageError:
            raise
        except Exception:
            pass  # A step that is refused again, say by the store's `embed`, goes as any failed step does.
        run.has_output = False


async def start(run: Run, given: Any) -> dict[str, Any]:
    """Run on new input."""
    program, last_step = run.program, run.step + run.limit + 1
    if isinstance(given, Command):
        await apply_command(run, given, None)
        return await _enter_loop(run, last_step)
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
    return await loop(run, last_step)


async def go_on(run: Run, stale: bool, spare: Any = None) -> dict[str, Any]:
    """Run from the loaded checkpoint, which is `stale` if its namespace has moved on."""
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
        run.move_to(fork, run.state, run.frontier, {row.key: row for row in given})
    elif spare is not None:
        stopped_outside_a_node = run.source in ("update", "fork") or "" in rows
        asking = any(row.questions for row in rows.values())
        # A subgraph that keeps its state is still asking its question after its parent was edited.
        run.takes_spare = (
            run.parent.run.takes_spare if asking and run.parent else stopped_outside_a_node and not asking
        )
    return await _enter_loop(run, last_step, spare)


def _check_due_nodes(run: Run) -> None:
    """Refuse, before anything is saved, to go on with a thread that waits for a node which is gone."""
    frontier = run.frontier
    waiting = [gate.rpartition(":")[2] for gate in frontier.gates]
    for name in (*frontier.nodes, *[send[0] for send in frontier.sends], *waiting):
        run.program.node(name, "The saved thread")


async def _enter_loop(run: Run, last_step: int, spare: Any = None) -> dict[str, Any]:
    todo = [task for task in run.plan() if task.status != "done"]
    if len(todo) == 1:
        todo[0].spare = spare
    run.has_output = True
    events.values(run, run.state)
    return await loop(run, last_step)


async def apply_command(run: Run, command: Command[Any], amend: Checkpoint | None) -> None:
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
    state, frontier = task.preview(), divert(run.program, run.frontier, task, resumes=amend is not None)
    checkpoint = run.next_checkpoint("input", state, frontier)
    if amend:
        checkpoint = replace(
            amend,
            values=checkpoint.values,
            nodes=checkpoint.nodes,
            sends=checkpoint.sends,
            gates=checkpoint.gates,
        )
    rows = await save_edit(run, [task], checkpoint)
    run.move_to(checkpoint, state, frontier, rows)
