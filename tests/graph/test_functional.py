"""`entrypoint` and `task`. tests/parity/test_streams.py compares their chunks and history with JS's."""

import asyncio
import concurrent.futures
import copy
import gc
import itertools
import threading
import weakref
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest

from sharedgraph import (
    AIMessage,
    AsyncNodeError,
    CachePolicy,
    Command,
    ConfigError,
    HumanMessage,
    InvalidGraphError,
    MemoryCache,
    MemorySaver,
    MemoryStore,
    RetryPolicy,
    ScopeMismatchError,
    SerializationError,
    SharedValue,
    add_messages,
    entrypoint,
    interrupt,
    task,
)
from tests.support import chain, thread

RETRY = RetryPolicy(initial_interval=0.001, retry_on=ConnectionError)
WAIT = 10


@task
def ask(question):
    return interrupt(question)


@task
def double(number):
    return number * 2


def logged(log, **options):
    def work(value):
        log.append(value)
        return f"did {value}"

    return task(work, **options)


def failing_once():
    failures = [ConnectionError("down")]

    def check():
        if failures:
            raise failures.pop()

    return check


def answers(paused, answer):
    return Command(resume={each.id: answer(each.value) for each in paused["__interrupt__"]})


def test_finished_tasks_are_kept_over_pauses_and_failures(backend, through):
    log = []
    work = logged(log)
    check = failing_once()

    @task
    def nested(value):
        return [work(value).result(), ask(value).result()]

    @entrypoint(**backend)
    def flow(values, previous):
        results = [future.result() for future in [nested(value) for value in values]]
        work("last").result()
        check()
        return entrypoint.final(value=[results, previous], save=len(values))

    flow = through(flow)
    paused = flow.invoke(["a", "b"], thread())
    assert [each.value for each in flow.get_state(thread()).interrupts] == ["a", "b"]
    with pytest.raises(ConnectionError):
        flow.invoke(answers(paused, str.upper), thread())
    assert flow.invoke(None, thread()) == [[["did a", "A"], ["did b", "B"]], None]
    assert sorted(log) == ["a", "b", "last"]
    assert flow.invoke([], thread()) == [[], 2]
    assert log.count("last") == 2


async def _async_flow(backend, log):
    @task
    async def work(value):
        log.append(value)
        await asyncio.sleep(0)
        return await double(value)

    @task
    async def confirm(value):
        return interrupt(value)

    async def steps(value):
        return [await work(value), await confirm(value)]

    @entrypoint(**backend)
    async def flow(values):
        return await asyncio.gather(*map(steps, values))

    result = await flow.ainvoke([1, 2, 3], thread())
    while isinstance(result, dict):
        result = await flow.ainvoke(answers(result, str), thread())
    return result


def test_async_tasks_pause_and_resume_in_any_order(backend):
    log = []
    assert asyncio.run(_async_flow(backend, log)) == [[2, "1"], [4, "2"], [6, "3"]]
    assert sorted(log) == [1, 2, 3]


def test_each_question_gets_its_own_answer(through):
    flow = through(
        entrypoint(MemorySaver())(
            lambda _: [ask("Same?").result(), interrupt("Same?"), ask("Same?").result()]
        )
    )
    flow.invoke(0, thread())
    assert [flow.invoke(Command(resume=each), thread()) for each in "abc"][-1] == ["a", "b", "c"]


@pytest.mark.parametrize("again_by", ["resume", "retry"])
def test_a_result_is_only_for_the_same_arguments(again_by, through):
    log = []
    work = logged(log)
    orders = iter([["a", "b"], ["c", "b", "a"]])
    check = failing_once()

    @entrypoint(MemorySaver(), retry_policy=RETRY)
    def flow(_):
        results = [work(each).result() for each in next(orders)]
        interrupt("Go on?") if again_by == "resume" else check()
        return results

    result = through(flow).invoke(0, thread())
    if again_by == "resume":
        result = through(flow).invoke(Command(resume=True), thread())
    assert result == ["did c", "did b", "did a"]
    assert log == ["a", "b", "c"]


def test_equal_calls_keep_their_own_results_and_fresh_message_ids_are_no_change(backend):
    counter = itertools.count()
    reply = task(lambda messages, client: AIMessage(f"{next(counter)}"), name="reply")

    @entrypoint(**backend)
    def flow(text):
        messages = add_messages([], [HumanMessage(text)])
        first = reply(messages, threading.Lock()).result()
        replies = [first, *[reply([first], {"x", "y"}).result() for _ in range(2)]]
        interrupt("Send?")
        return [each.text for each in replies]

    flow.invoke("Hi", thread())
    assert flow.invoke(Command(resume=True), thread()) == ["0", "1", "2"]


def test_a_task_with_a_changing_argument_still_gets_its_answer():
    clock = itertools.count()
    flow = entrypoint(MemorySaver())(lambda _: ask(next(clock)))
    flow.invoke(0, thread())
    assert flow.invoke(Command(resume="Yes"), thread()) == "Yes"


def test_tasks_share_no_data(through):
    check = failing_once()

    @task(retry_policy=RETRY)
    def grow(items):
        items.append("task")
        check()
        return items

    @entrypoint()
    def flow(items):
        future = grow(items)
        items.append("caller")
        future.result().append("reader")
        return items, future.result()

    given = ["given"]
    assert through(flow).invoke(given) == (["given", "caller"], ["given", "task"])
    assert given == ["given"]


def test_blocking_tasks_overlap_and_work_with_concurrent_futures(through):
    barrier = threading.Barrier(6, timeout=WAIT)
    meet = task(lambda: barrier.wait(), name="meet")

    @entrypoint()
    def flow(count):
        futures = [meet() for _ in range(count)]
        return sorted(future.result() for future in concurrent.futures.as_completed(futures, WAIT))

    assert through(flow).invoke(6) == list(range(6))


def test_max_concurrency_limits_tasks():
    running = []
    seen = []

    @task
    async def on_loop():
        running.append(1)
        await asyncio.sleep(0.001)
        seen.append(len(running))
        running.pop()

    on_thread = task(lambda: asyncio.run(on_loop.func()), name="on_thread")

    @entrypoint()
    async def flow(is_async):
        await asyncio.gather(*[(on_loop if is_async else on_thread)() for _ in range(8)])

    for is_async in (True, False):
        asyncio.run(flow.ainvoke(is_async, {"max_concurrency": 2}))
    assert len(seen) == 16
    assert max(seen) == 2


def test_tasks_nest_deeper_than_the_stack():
    @task
    def depth(left):
        return depth(left - 1).result() + 1 if left else 0

    assert entrypoint()(lambda left: depth(left)).invoke(150) == 150


def test_a_failure_may_be_caught_but_is_never_lost(through):
    fail = task(lambda: 1 / 0, name="fail")

    @entrypoint()
    def flow(looks):
        future = fail()
        return type(future.exception()).__name__ if looks else "ignored"

    assert through(flow).invoke(True) == "ZeroDivisionError"
    with pytest.raises(ZeroDivisionError):
        through(flow).invoke(False)


def test_a_tasks_update_comes_while_its_entrypoint_runs_and_closing_keeps_it():
    log = []
    work = logged(log)
    release = threading.Event()

    @entrypoint(MemorySaver())
    def flow(value):
        result = work(value).result()
        assert release.wait(WAIT)
        return result

    chunks = flow.stream("a", thread())
    assert next(chunks) == {"work": "did a"}
    chunks.close()
    release.set()
    assert flow.invoke(None, thread()) == "did a"
    assert log == ["a"]


def test_cancelling_a_run_cancels_its_async_tasks():
    async def main():
        started = asyncio.Event()
        cancelled = asyncio.Event()

        @task
        async def hang():
            started.set()
            try:
                await asyncio.sleep(WAIT * 2)
            finally:
                cancelled.set()

        @entrypoint()
        async def flow(_):
            hang()

        run = asyncio.ensure_future(flow.ainvoke(0))
        await started.wait()
        run.cancel()
        await asyncio.wait_for(cancelled.wait(), WAIT)
        await asyncio.wait([run])
        return run.cancelled()

    assert asyncio.run(main())


def test_a_sync_entrypoint_calls_an_async_task_only_in_an_async_run():
    @task
    async def outer(number):
        return await double(number)

    flow = entrypoint()(lambda number: outer(number).result())
    assert asyncio.run(flow.ainvoke(2)) == 4
    with pytest.raises(AsyncNodeError, match='task "outer" is async'):
        flow.invoke(2)


def test_blocking_on_the_event_loop_is_refused():
    @task
    async def later():
        return 1

    @entrypoint()
    async def flow(_):
        return later().result()

    with pytest.raises(AsyncNodeError, match="await the future"):
        asyncio.run(flow.ainvoke(0))


def test_a_cached_result_is_kept_apart_for_each_user(through):
    log = []
    work = logged(log, cache_policy=CachePolicy(key_func=lambda value: value.lower()))
    flow = through(entrypoint(cache=MemoryCache())(lambda value: work(value)))
    calls = [("a", "ann"), ("A", "ann"), ("A", "bob")]
    results = [flow.invoke(value, {"configurable": {"user_id": user}}) for value, user in calls]
    assert results == ["did a", "did a", "did A"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_thread_has_an_owner_and_a_run_can_be_repeated(backend, durability):
    log = []
    work = logged(log)
    flow = entrypoint(**backend)(lambda value: work(value))
    config = {**thread(user_id="ann"), "run_id": "r", "durability": durability}
    assert [flow.invoke("a", config) for _ in range(2)] == ["did a"] * 2
    assert log == ["a"]
    with pytest.raises(ScopeMismatchError):
        flow.invoke("b", thread(user_id="bob"))
    flow.forget_scope(user_id="ann")
    assert not list(flow.get_state_history(thread(user_id="ann")))


def test_a_replay_runs_the_tasks_again():
    log = []
    work = logged(log)
    flow = entrypoint(MemorySaver())(lambda value: work(value))
    flow.invoke("a", thread())
    *_, first = flow.get_state_history(thread())
    assert flow.invoke(None, first.config) == "did a"
    assert log == ["a", "a"]


class Notes(TypedDict, total=False):
    text: str
    facts: Annotated[dict, SharedValue.on("team")]


def test_a_graph_in_a_task_writes_its_shared_value_once(backend):
    def note(state):
        return {"facts": {f"{len(state['facts'])}": {"text": state["text"]}}}

    def confirm(state):
        return {"text": f"{interrupt('Keep?')} {len(state['facts'])}"}

    graph = chain(Notes, note, confirm)
    call = task(lambda text: graph.invoke({"text": text})["text"], name="call")
    flow = entrypoint(**backend, subgraphs=[graph])(lambda text: call(text))
    flow.invoke("tea", thread(team="x"))
    assert flow.invoke(Command(resume="kept"), thread(team="x")) == "kept 1"


def test_an_entrypoint_as_a_node_follows_an_edit_and_gets_no_shared_key():
    inner = entrypoint(name="inner")(lambda state: {"text": f"{ask('Go?').result()} {state}"})
    graph = chain(Notes, ("inner", inner), checkpointer=MemorySaver(), store=MemoryStore())
    graph.invoke({"text": "old"}, thread(team="x"))
    result = graph.invoke(Command(resume="yes", update={"text": "new"}), thread(team="x"))
    assert result["text"] == "yes {'text': 'new'}"


def test_a_task_may_be_a_method_and_ask_for_the_writer():
    @dataclass
    class Shop:
        sold: list = field(default_factory=list)

        @task
        def sell(self, item, writer):
            self.sold.append(item)
            writer(item)

    shop = Shop()
    assert list(entrypoint()(lambda item: shop.sell(item)).stream("tea", stream_mode="custom")) == ["tea"]
    assert shop.sold == ["tea"]


def test_schemas_follow_the_annotations():
    @entrypoint()
    def flow(names: list[str]) -> entrypoint.final[int, str]:
        return entrypoint.final(value=1, save="")

    assert flow.get_input_jsonschema()["items"] == {"type": "string"}
    assert flow.get_output_jsonschema()["type"] == "integer"


def test_mistakes_name_their_cause():
    def generator(_):
        yield 1

    with pytest.raises(ConfigError, match=r'"double" can only be called inside'):
        double(1)
    with pytest.raises(InvalidGraphError, match="brackets"):
        entrypoint(generator)
    with pytest.raises(InvalidGraphError, match="generator"):
        task(generator)
    with pytest.raises(InvalidGraphError, match="cannot be named"):
        task(len, name="a:b")
    lock = task(threading.Lock, name="lock")
    flow = entrypoint(MemorySaver())(lambda locks: bool(locks and lock().result()))
    with pytest.raises(SerializationError, match='task "lock"'):
        flow.invoke(True, thread())
    assert flow.invoke(False, thread()) is False


def test_an_attempt_that_timed_out_leaves_the_tasks_of_the_next_alone():
    second_began = threading.Event()
    first_ended = threading.Event()
    attempts = itertools.count()

    @task
    def wait():
        second_began.set()
        assert first_ended.wait(WAIT)
        return double(2).result()

    @entrypoint(timeout=0.5, retry_policy=RetryPolicy(initial_interval=0.001, max_attempts=10))
    def flow(_):
        if next(attempts):
            return wait().result()
        assert second_began.wait(WAIT)
        threading.Timer(0.02, first_ended.set).start()
        return double(1)

    assert flow.invoke(0) == 4


def test_a_running_async_task_can_be_cancelled():
    @task
    async def hang(started):
        started.set()
        await asyncio.sleep(WAIT * 2)

    @entrypoint()
    async def flow(_):
        started = asyncio.Event()
        future = hang(started)
        await started.wait()
        return future.cancel()

    assert asyncio.run(asyncio.wait_for(flow.ainvoke(0), WAIT))


def test_a_resume_caches_only_the_tasks_that_took_no_answer():
    log = []
    work = logged(log, cache_policy=CachePolicy())
    approve = task(lambda: ask("Sure?"), name="approve", cache_policy=CachePolicy())
    flow = entrypoint(MemorySaver(), cache=MemoryCache())(lambda _: [approve().result(), work("a").result()])
    for answer in ("yes", "no"):
        flow.invoke(0, thread(answer))
        assert flow.invoke(Command(resume=answer), thread(answer)) == [answer, "did a"]
    assert log == ["a"]


def test_an_entrypoint_may_be_cached():
    counter = itertools.count()
    flow = entrypoint(cache=MemoryCache(), cache_policy=CachePolicy())(lambda _: next(counter))
    assert [flow.invoke(each) for each in "aba"] == [0, 1, 0]


def test_a_tasks_result_is_freed_without_the_garbage_collector():
    class Result:
        pass

    made = weakref.WeakSet()

    @task
    async def inner():
        made.add(result := Result())
        return result

    @task
    async def outer():
        return await inner()

    @entrypoint()
    async def flow(_):
        await outer()
        return len(made)

    gc.disable()
    try:
        assert asyncio.run(flow.ainvoke(1)) == 1
        assert not made
    finally:
        gc.enable()


def test_a_future_says_how_far_its_task_is_whenever_it_is_first_asked():
    started = threading.Event()
    release = threading.Event()
    double = task(lambda number: number * 2, name="double")

    @task
    def hold():
        started.set()
        return release.wait(WAIT)

    @entrypoint()
    def flow(_):
        ended = double(1)
        assert ended.result() == copy.copy(ended).result() == 2
        called = []
        ended.add_done_callback(called.append)
        assert called == [ended] and ended.done() and not ended.cancel()

        running = hold()
        assert started.wait(WAIT)
        assert running.running() and not running.cancel()
        waiting = double(2)
        assert waiting.cancel()
        release.set()
        assert concurrent.futures.wait([ended, running], WAIT).done == {ended, running}
        return running.result()

    assert flow.invoke(0, {"max_concurrency": 1}) is True


def test_a_task_that_edits_its_arguments_still_finds_its_saved_result():
    ran = []

    @task
    def take_last(items):
        ran.append(items.pop())
        return ran[-1]

    @entrypoint(checkpointer=MemorySaver())
    def flow(_):
        items = [1, 2]
        last = take_last(items).result()
        items.append(3)
        return last, interrupt("Go on?")

    flow.invoke(0, thread())
    assert flow.invoke(Command(resume="yes"), thread()) == (2, "yes")
    assert ran == [2]
