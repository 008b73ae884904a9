"""Runs steps until none is due, and ends the run by a result, a pause or an error."""

import threading
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from sharedgraph.concurrency.host import Host, hand_over, run_sync
from sharedgraph.concurrency.parallel import Crew
from sharedgraph.control import INTERRUPT
from sharedgraph.engine import events
from sharedgraph.engine.job import Paused, raise_outcome
from sharedgraph.engine.run import Run
from sharedgraph.engine.sink import Stopped
from sharedgraph.engine.step import Halt, complete_step, ending, fold, writes_output
from sharedgraph.engine.task import Task
from sharedgraph.errors import GraphRecursionError, StorageError

_STEPS_BETWEEN_YIELDS = 64
_LEVELS_PER_STACK = 20


async def loop(run: Run, last_step: int) -> dict[str, Any]:
    """Return the result. A nested run that pauses raises `Paused`, which pauses the job that called it."""
    try:
        halt = None
        while halt != "after":
            if run.step > last_step:
                raise GraphRecursionError(
                    f"The run took its {run.limit} steps without ending. If it is meant to take more, "
                    'raise "recursion_limit" in the config.'
                )
            if run.modes:
                events.step_planned(run, starts=halt is None)
            if halt or not run.tasks:
                break
            if run.host.is_async:
                if not (run.modes or run.cache) and _is_one_sync_task(run):
                    halt = await _steps_on_a_thread(run, last_step)
                    continue
                if not (run.step + 2) % _STEPS_BETWEEN_YIELDS:
                    # Nodes that never suspend would keep the event loop to themselves.
                    await run.host.sleep(0)
            await _run_tasks(run)
            halt = await complete_step(run, last_step)
        if halt:
            raise Paused(())
        if run.journal and not run.journal.closed:
            await run.journal.save_jobs(run.host, (), ending(run, run.state), last=not run.parent)
        return run.output(run.state)
    except Paused as pause:
        return await _pause(run, pause)
    except BaseException:
        await _give_up(run)
        raise


async def _run_tasks(run: Run) -> None:
    """Return once all the step's tasks are done, or raise why they are not."""
    tasks, sink, host = run.tasks, run.sink, run.host
    if run.parent and run.parent.abandoned:
        raise Stopped
    if run.cache:
        await _take_from_cache(run)
    if sink and sink.ready:
        await hand_over()
    # A worker has a stack of its own, which deep nesting needs now and then.
    deep = len(run.parents) % _LEVELS_PER_STACK == _LEVELS_PER_STACK - 1
    if len(tasks) == 1 and not (deep or (sink and sink.live)):
        task = tasks[0]
        if task.status != "done":
            if host.is_async:
                await task.perform_alone(host)
            else:
                copy_context().run(run_sync, task.perform(host))
            if run.modes:
                events.task_ended(run, task)
        if task.status == "done":
            return
    elif todo := [task for task in tasks if task.status != "done"]:
        bell = host.bell()
        if sink:
            sink.bell = bell
        crew = Crew(todo, host, run.config.get("max_concurrency"), bell)
        await crew.run(
            partial(_report, run), watching=bool(deep or run.sinks or (run.journal and run.journal.eager))
        )
        if sink:
            sink.bell = None
    if any(task.status != "done" for task in tasks):
        raise_outcome(tasks)


async def _take_from_cache(run: Run) -> None:
    """As in JS, the cache is read before any task starts, so no hit depends on a sibling's speed."""
    for task in sorted([task for task in run.tasks if task.look_up()], key=lambda task: not task.sent):
        await task.perform_alone(run.host)
        await _report(run, [task], more=False)
        raise_outcome([task])


async def _report(run: Run, finished: list[Task], more: bool) -> None:
    if run.modes:
        for task in finished:
            events.task_ended(run, task)
    if more and finished and run.journal and run.journal.eager:
        await run.journal.save_jobs(run.host, finished)
    if more and run.sink and run.sink.ready:
        await hand_over()


def _is_one_sync_task(run: Run) -> bool:
    return len(run.tasks) == 1 and run.tasks[0].status != "done" and not run.tasks[0].awaitable


async def _steps_on_a_thread(run: Run, last_step: int) -> Halt:
    """Take consecutive sync steps of an async run in one trip, as leaving the loop costs ten steps' time."""
    host, blocking, saving, stopped = run.host, Host(run.host.loop), threading.Lock(), False

    def steps() -> Halt:
        halt = None
        while not (halt or stopped) and run.step <= last_step and _is_one_sync_task(run):
            if run.parent and run.parent.abandoned:
                raise Stopped
            copy_context().run(run_sync, run.tasks[0].perform(blocking))
            with saving:
                if not stopped:
                    raise_outcome(run.tasks)
                    halt = run_sync(complete_step(run, last_step))
        return halt

    run.host = blocking
    try:
        return await host.thread(steps)
    finally:
        # After a cancellation the node's thread goes on, but it must not be saving when the run cleans up.
        stopped = True
        try:
            await host.storage(saving.locked(), saving.acquire)
        finally:
            saving.release()
            run.host = host


async def _pause(run: Run, pause: Paused) -> dict[str, Any]:
    state, error = fold(run)
    if error:
        await _give_up(run)
        raise error
    wrote = writes_output(run, [task for task in run.tasks if task.status == "done"])
    run.has_output |= wrote
    if run.journal and not run.journal.closed:
        await run.journal.save_jobs(
            run.host, run.tasks, ending(run, state, pause.questions), last=not run.parent
        )
    if run.parent:
        raise pause
    if wrote:
        events.values(run, state)
    if not pause.questions:
        events.interrupts(run, ())
    return {**run.output(state), INTERRUPT: [question.interrupt for question in pause.questions]}


async def _give_up(run: Run) -> None:
    """Keep what has finished. The error that ended the run matters more than one from saving."""
    journal = run.journal
    if journal and not journal.closed:
        fold(run)
        failed = [replace(journal.call, status="failed")] if journal.call else []
        with suppress(StorageError):
            await journal.save_jobs(run.host, run.tasks, failed)
