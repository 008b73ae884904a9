"""Runs steps until none is due, and ends the run by a result, a pause, a handoff or an error."""

import threading
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from sharedgraph.concurrency.host import Host, hand_over, run_sync, run_sync_in
from sharedgraph.concurrency.parallel import WorkGroup, perform_alone, perform_beside
from sharedgraph.concurrency.stream import Stopped
from sharedgraph.control import INTERRUPT
from sharedgraph.engine import chunks
from sharedgraph.engine.handoffs import hand_up, sent_beside_handoff
from sharedgraph.engine.nodes import perform_node, take_from_cache
from sharedgraph.engine.rounds import finished_within
from sharedgraph.engine.run import Run
from sharedgraph.engine.signals import Handoff, Paused
from sharedgraph.engine.step import Halt, complete_step, ending, fold
from sharedgraph.engine.store_writes import commit_before_handoff
from sharedgraph.engine.task import Task, raise_outcome
from sharedgraph.engine.trail import debug_log
from sharedgraph.engine.updates import keys_written
from sharedgraph.errors import GraphDrained, GraphRecursionError, StorageError
from sharedgraph.state.merge import Rejected

if TYPE_CHECKING:
    from logging import Logger

_STEPS_BETWEEN_YIELDS = 64
_LEVELS_PER_STACK = 20


async def loop(run: Run, last_step: int) -> dict[str, Any]:
    """Return the state's own values of the output. A nested run that pauses raises `Paused` instead."""
    listened = run.listeners.modes
    family = run.family
    log = debug_log()
    step_timeout = run.call.program.step_timeout
    listener = run.listeners.own
    is_async = run.host.is_async
    may_run_inline = not (run.call.cache or (listener and listener.live) or _needs_a_new_stack(run))
    try:
        halt = None
        while halt != "after":
            if run.position.step > last_step:
                raise _too_many_steps(run)
            drains = family.control is not None and _drains(run)
            if listened:
                chunks.step_planned(run, starts=not (halt or drains))
            if halt or not run.tasks:
                break
            if drains:
                family.note_stop("drain")
                raise Paused()
            if log:
                _log_step(run, log)
            if step_timeout:
                run.start_step_clock(step_timeout)
            if is_async:
                halt = await _async_step(run, last_step, may_run_inline and not (log or step_timeout))
                continue
            if may_run_inline and len(run.tasks) == 1:
                if listener and listener.ready:
                    await hand_over()
                _run_on_this_thread(run, run.tasks[0], run.host)
            else:
                await _run_tasks(run)
            halt = await complete_step(run, last_step)
        if halt:
            family.note_stop("breakpoint")
            raise Paused()
        state = run.position.state
        if run.committer and not (run.committer.closed or _puts_off_saving(run)):
            await run.committer.commit_if_any(run.host, ending(run, state), last=not run.parent)
        return run.output(state)
    except Paused as pause:
        if log:
            log.debug("%s: paused, with %d open interrupts", run.step_name, len(pause.open))
        return await _pause(run, pause)
    except Handoff as handoff:
        await _hand_off(run, handoff)
        raise
    except BaseException:
        await _give_up(run)
        raise


def _too_many_steps(run: Run) -> GraphRecursionError:
    return GraphRecursionError(
        f"The run took its {run.call.limit} steps without ending. If it is meant to take more, "
        'raise "recursion_limit" in the config.'
    )


def _log_step(run: Run, log: "Logger") -> None:
    log.debug(
        "%s: running %s", run.step_name, [task.node.name for task in run.tasks if task.status != "done"]
    )


async def _async_step(run: Run, last_step: int, may_use_a_thread: bool) -> Halt:
    """Take a step of an async run, or several if they need nothing of the event loop."""
    host = run.host
    listener = run.listeners.own
    # The step of the input is saved on the first trip, unless the caller has chunks to take first.
    if host.is_away and (not _only_needs_saving(run) or (listener and listener.ready)):
        await host.come_back()
    if not host.is_away:
        if may_use_a_thread and _suits_a_thread(run):
            if listener and listener.ready:
                await hand_over()
            return await _steps_on_a_thread(run, last_step)
        if not (run.position.step + 2) % _STEPS_BETWEEN_YIELDS:
            await host.sleep(0)  # Nodes that never suspend would keep the event loop to themselves.
    await _run_tasks(run)
    return await complete_step(run, last_step)


def _puts_off_saving(run: Run) -> bool:
    """Under `durability="exit"`, a subgraph that has ended is saved only if its calling task does not end."""
    if not (run.graph_call and run.committer and run.committer.at_exit):
        return False
    if run.call.program.saver is True or run.graph_call.wrote_shared:
        return False
    with run.family.session.writing:
        runs = run.family.finished_subgraphs
        runs[:] = [*[each for each in runs if _caller_may_rerun(each)], run]
    return True


def _caller_may_rerun(run: Run) -> bool:
    return run.caller is not None and not run.caller.detached


async def _save_finished_subgraphs(run: Run) -> None:
    for each in () if run.parent else list(run.family.finished_subgraphs):
        if each.committer and _caller_may_rerun(each):
            await each.committer.commit_if_any(run.host, ())


def _drains(run: Run) -> bool:
    """An unsaved subgraph of a saved thread runs to its end, since it could not go on from the middle."""
    control = run.family.control
    return bool(control and control.drain_requested and not run.is_unsaved_on_a_thread)


def _needs_a_new_stack(run: Run) -> bool:
    """A worker has a stack of its own, which deep nesting needs now and then."""
    return len(run.position.parents) % _LEVELS_PER_STACK == _LEVELS_PER_STACK - 1


def _run_on_this_thread(run: Run, task: Task, host: Host) -> None:
    """The short way for a step of one task, if no chunk has to be handed over while it runs."""
    if run.caller and run.caller.abandoned:
        raise Stopped
    if task.status != "done":
        run_sync_in(copy_context(), perform_node(run, task, host))
        if run.listeners.modes:
            chunks.task_ended(run, task)
    if task.status != "done":
        raise_outcome([task])


async def _run_tasks(run: Run) -> None:
    """Return once all the step's tasks are done, or raise why they are not."""
    tasks = run.tasks
    host = run.host
    listener = run.listeners.own
    if run.caller and run.caller.abandoned:
        raise Stopped
    if run.call.cache:
        await _take_from_cache(run)
    if listener and listener.ready:
        await hand_over()
    deep = run.parent is not None and _needs_a_new_stack(run)
    live = listener if listener and listener.live else None
    if len(tasks) == 1 and not deep and (not live or (host.is_async and tasks[0].awaitable)):
        task = tasks[0]
        if task.status != "done":
            perform = partial(perform_node, run)
            await (perform_beside(perform, task, host, live) if live else perform_alone(perform, task, host))
            if run.listeners.modes:
                chunks.task_ended(run, task)
        if task.status == "done":
            return
    elif todo := [task for task in tasks if task.status != "done"]:
        await _run_side_by_side(run, todo, needs_worker=deep)
    if any(task.status != "done" for task in tasks):
        raise_outcome(tasks)


async def _run_side_by_side(run: Run, tasks: list[Task], needs_worker: bool) -> None:
    host = run.host
    listener = run.listeners.own
    wakeup = host.wakeup()
    if listener:
        listener.wake(wakeup)
    watches = run.listeners.modes or (run.committer and run.committer.eager)
    group = WorkGroup(partial(perform_node, run), tasks, host, run.call.config.get("max_concurrency"), wakeup)
    await group.run(partial(_report, run), caller_works=not (needs_worker or watches or host.is_async))
    if listener:
        listener.wake(None)


async def _take_from_cache(run: Run) -> None:
    """As in JS, the cache is read before any task starts, so no hit depends on a sibling's speed."""
    hits = [task for task in run.tasks if take_from_cache(run, task)]
    for task in sorted(hits, key=lambda task: not task.sent):
        await perform_alone(partial(perform_node, run), task, run.host)
        await _report(run, [task], more=False)
        raise_outcome([task])


async def _report(run: Run, finished: list[Task], more: bool) -> None:
    """Stream and save the tasks that have ended, and let the caller take the chunks so far."""
    if run.listeners.modes:
        for task in finished:
            chunks.task_ended(run, task)
    if more and finished and run.committer and run.committer.eager:
        await run.save_tasks(run.host, finished)
    if more and run.listeners.own and run.listeners.own.ready:
        await hand_over()


def _suits_a_thread(run: Run) -> bool:
    """Whether a step of an async run needs nothing of the event loop, and would have to leave it."""
    if _only_needs_saving(run):
        return bool(run.committer and run.committer.saver.blocking)
    return len(run.tasks) == 1 and not run.tasks[0].awaitable


def _only_needs_saving(run: Run) -> bool:
    return len(run.tasks) == 1 and run.tasks[0].status == "done"


async def _steps_on_a_thread(run: Run, last_step: int) -> Halt:
    """Take consecutive sync steps of an async run in one trip, as leaving the loop costs ten steps' time.

    A run that is streamed takes one, since it must not get ahead of its reader.
    """
    host = run.host
    blocking = Host(host.loop)
    saving = threading.Lock()
    stopped = False

    def steps() -> Halt:
        halt = None
        while not (halt or stopped) and run.position.step <= last_step and _suits_a_thread(run):
            if run.family.control and _drains(run):
                break
            _run_on_this_thread(run, run.tasks[0], blocking)
            with saving:
                if not stopped:
                    halt = run_sync(complete_step(run, last_step))
            if run.listeners.modes:
                break
        return halt

    run.run_on(blocking)
    try:
        return await host.thread(steps)
    finally:
        # After a cancellation the node's thread goes on, but it must not be saving when the run cleans up.
        stopped = True
        try:
            await host.storage(saving.locked(), saving.acquire)
        finally:
            saving.release()
            run.run_on(host)


async def _pause(run: Run, pause: Paused) -> dict[str, Any]:
    state, error = fold(run)
    if not (error or run.parent or pause.open) and run.family.stops == {"drain"}:
        # A drain unwinds the subgraphs as a pause does. A real pause beside it is what the caller must see.
        error = GraphDrained(run.family.need_control().drain_reason or "")
    if error:
        await _give_up(run)
        raise error from error.__cause__
    wrote = run.note_output([task for task in run.tasks if task.status == "done"])
    if run.committer and not run.committer.closed:
        await _save_finished_subgraphs(run)
        last = run.parent is None or run.is_saved_with_caller
        await run.save_tasks(run.host, run.tasks, ending(run, state, pause), last)
    if run.parent:
        raise pause
    if wrote:
        chunks.values(run, state)
    if not pause.open:
        chunks.interrupts(run, ())
    return {**run.output(state), INTERRUPT: pause.interrupts}


async def _hand_off(run: Run, handoff: Handoff) -> None:
    """The graph ends here, but its finished tools' results and all its shared writes must not be lost."""
    try:
        if results := sent_beside_handoff(run):
            handoff.commands += hand_up(run, results, keys_written(run, handoff.commands, "a handoff"))
        await commit_before_handoff(run)
    except Rejected as rejected:
        rejected.raise_error()
    finally:
        await _give_up(run)


async def _give_up(run: Run) -> None:
    """Keep what has finished. The error that ended the run matters more than one from saving."""
    committer = run.committer
    if committer and not committer.closed:
        fold(run)
        with suppress(StorageError):
            await _save_finished_subgraphs(run)
            tasks = [*run.tasks, *finished_within(run.tasks)]
            await run.save_tasks(run.host, tasks, committer.ending(status="failed"))
