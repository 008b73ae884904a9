import asyncio
import operator
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from typing_extensions import TypedDict

from sharedgraph import (
    AIMessage,
    Command,
    MessagesState,
    SqliteSaver,
    ThreadBusyError,
    get_stream_writer,
    interrupt,
)
from tests.support import chain, side_by_side, thread


class State(TypedDict):
    log: Annotated[list, operator.add]


def note(state):
    return {"log": ["note"]}


def consume(graph, use_async, on_chunk, *args, **options):
    """Call `on_chunk` from inside the caller's loop over the stream."""

    async def main():
        async for chunk in graph.astream(*args, **options):
            on_chunk(chunk)

    if use_async:
        return asyncio.run(main())
    for chunk in graph.stream(*args, **options):
        on_chunk(chunk)


both = pytest.mark.parametrize("use_async", [False, True])


@both
@pytest.mark.parametrize("nested", [False, True])
def test_a_chunk_arrives_while_its_node_still_runs(use_async, nested):
    seen, chunks = threading.Event(), []

    def node(state):
        get_stream_writer()("working")
        get_stream_writer()(seen.wait(10))

    graph = chain(State, ("inner", chain(State, node))) if nested else chain(State, node)
    consume(graph, use_async, lambda chunk: (chunks.append(chunk), seen.set()), {}, stream_mode="custom")
    assert chunks == ["working", True]


@both
def test_an_update_does_not_wait_for_a_slow_sibling(use_async):
    seen, chunks = threading.Event(), []

    def a_slow(state):
        return {"log": [seen.wait(10)]}

    consume(
        side_by_side(State, a_slow, note), use_async, lambda chunk: (chunks.append(chunk), seen.set()), {}
    )
    assert chunks == [{"note": {"log": ["note"]}}, {"a_slow": {"log": [True]}}]


def test_the_messages_stream_has_each_new_message_once(through):
    inner = chain(MessagesState, ("speak", lambda state: {"messages": [AIMessage("hello")]}))
    graph = through(chain(MessagesState, ("inner", inner), ("echo", lambda state: state)))
    chunks = graph.stream({"messages": ["hi"]}, stream_mode="messages", subgraphs=True)
    assert [(message.text, about["langgraph_node"]) for _, (message, about) in chunks] == [("hello", "speak")]


@both
def test_a_caller_can_resume_from_inside_its_loop(use_async, backend):
    def ask(state):
        return {"log": [interrupt("?")]}

    def slow(state):
        time.sleep(0.05)
        return {"log": ["slow"]}

    graph, results = side_by_side(State, ask, slow, busy_timeout=0, **backend), []

    def on_chunk(chunk):
        if "__interrupt__" in chunk:
            results.append(graph.invoke(Command(resume="yes"), thread()))

    consume(graph, use_async, on_chunk, {}, thread())
    assert results == [{"log": ["yes", "slow"]}]


def test_runs_on_one_thread_take_turns(backend):
    def slow(state):
        time.sleep(0.002)
        return {"log": [len(state["log"])]}

    graph = chain(State, slow, **backend)

    async def on_a_loop():
        await asyncio.gather(*[graph.ainvoke({}, thread()) for _ in range(10)])

    with ThreadPoolExecutor(10) as pool:
        for _ in range(10):
            pool.submit(graph.invoke, {}, thread())
        asyncio.run(on_a_loop())
    assert graph.get_state(thread()).values["log"] == list(range(20))


def test_waiting_runs_go_in_the_order_they_came(backend):
    async def pause(state):
        await asyncio.sleep(0.001)

    async def main():
        graph = chain(State, pause, **backend)
        return await asyncio.gather(*[graph.ainvoke({"log": [i]}, thread()) for i in range(20)])

    assert asyncio.run(main())[-1]["log"] == list(range(20))


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_busy_thread_refuses_runs_but_not_reads(timeout, backend, through):
    entered, finish = threading.Event(), threading.Event()
    graph = chain(State, note, ("hold", lambda state: (entered.set(), finish.wait(20), None)[2]), **backend)
    with ThreadPoolExecutor() as pool:
        pool.submit(graph.invoke, {}, thread())
        entered.wait()
        with pytest.raises(ThreadBusyError, match="busy_timeout"):
            through(graph).invoke({"log": ["refused"]}, {**thread(), "busy_timeout": timeout})
        assert through(graph).get_state(thread()).next == ("hold",)
        finish.set()
    assert graph.invoke({}, thread()) == {"log": ["note", "note"]}


def test_a_call_that_would_wait_for_itself_is_refused_at_once(backend):
    graph = chain(State, ("a", note), ("b", note), **backend)
    stream = graph.stream({}, thread())
    next(stream)
    with pytest.raises(ThreadBusyError, match="close it"):
        graph.invoke({}, thread())
    del stream
    assert graph.invoke(None, {**thread(), "busy_timeout": 0}) == {"log": ["note", "note"]}

    async def main():
        async for _ in graph.astream({}, thread("async")):
            with pytest.raises(ThreadBusyError, match="close it"):
                await graph.ainvoke({}, thread("async"))
            break
        return await graph.ainvoke(None, thread("async"))

    assert asyncio.run(main()) == {"log": ["note", "note"]}
    editor = chain(State, ("edit", lambda state, config: editor.update_state(config, {})), **backend)
    with pytest.raises(ThreadBusyError, match="Return an update"):
        editor.invoke({}, thread("edit"))


@both
def test_a_dropped_stream_stops_a_node_that_is_writing_to_it(use_async, backend):
    stopped = threading.Event()

    def endless(state, writer):
        try:
            for _ in range(20_000):
                writer("tick")
                time.sleep(0.001)
        finally:
            stopped.set()

    graph = chain(State, ("inner", chain(State, endless)), **backend)
    with pytest.raises(ZeroDivisionError):
        consume(graph, use_async, lambda chunk: 1 / 0, {}, thread(), stream_mode="custom")
    assert stopped.wait(5)
    graph.update_state({**thread(), "busy_timeout": 0}, {"log": ["free"]})


@pytest.mark.parametrize("streaming", [False, True])
def test_cancelling_stops_the_work_keeps_what_finished_and_frees_the_thread(streaming, backend):
    calls = []

    async def quick(state):
        calls.append("quick")
        return {"log": ["quick"]}

    async def slow(state):
        calls.append("slow")
        if calls.count("slow") == 1:
            try:
                await asyncio.Event().wait()
            finally:
                calls.append("stopped")

    graph = side_by_side(State, quick, slow, busy_timeout=0, **backend)

    async def run():
        return (
            [chunk async for chunk in graph.astream({}, thread())]
            if streaming
            else await graph.ainvoke({}, thread())
        )

    async def main():
        task = asyncio.create_task(run())
        while "slow" not in calls:
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await graph.ainvoke(None, thread())

    assert asyncio.run(main()) == {"log": ["quick"]}
    assert calls == ["quick", "slow", "stopped", "slow"]


@pytest.mark.parametrize("held_up", ["acquire", "commit"])
def test_a_run_that_is_cancelled_at_the_database_calls_no_node_and_frees_the_thread(held_up, tmp_path):
    entered, release, calls = threading.Event(), threading.Event(), []

    def hold_up(saver, *args):
        entered.set()
        release.wait(20)
        return getattr(SqliteSaver, held_up)(saver, *args)

    async def node(state):
        calls.append("node")
        return note(state)

    async def main(graph):
        task = asyncio.create_task(graph.ainvoke({"log": ["hi"]}, thread()))
        await asyncio.to_thread(entered.wait)
        task.cancel()
        await asyncio.sleep(0)
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert calls == []
        return await graph.ainvoke(None, {**thread(), "busy_timeout": 0})

    with type("Slow", (SqliteSaver,), {held_up: hold_up})(tmp_path / "app.db") as saver:
        assert asyncio.run(main(chain(State, node, checkpointer=saver))) == {"log": ["hi", "note"]}


def test_a_cancelled_run_takes_no_further_step(backend):
    entered, release, later = threading.Event(), threading.Event(), []
    inner = chain(
        State, ("wait", lambda s: (entered.set(), release.wait(20), None)[2]), ("later", later.append)
    )
    graph = chain(State, ("call", lambda state: inner.invoke({})), **backend)

    async def main():
        task = asyncio.create_task(graph.ainvoke({}, thread()))
        await asyncio.to_thread(entered.wait)
        task.cancel()
        await asyncio.wait([task])
        release.set()
        await asyncio.sleep(0.1)

    asyncio.run(main())
    assert later == []
    assert graph.get_state(thread()).next == ("call",)


@pytest.mark.parametrize("width", [1, 2])
def test_ctrl_c_stops_the_run_and_frees_the_thread(width, backend):
    release = threading.Event()

    def wait(state):
        if not release.is_set():
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            release.wait(20)
        return {"log": ["waited"]}

    graph = side_by_side(State, *[wait, note][:width], busy_timeout=0, **backend)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        graph.invoke({}, thread())
    signal.signal(signal.SIGINT, previous)
    release.set()
    assert graph.invoke(None, thread())["log"] == ["note", "waited"][-width:]


def test_a_graph_that_a_node_leaves_in_the_background_goes_on(backend):
    async def main():
        go, left = asyncio.Event(), []

        async def slow(state):
            await go.wait()
            return {"log": ["slow"]}

        inner = chain(State, slow, note)

        async def start(state):
            left.append(asyncio.create_task(inner.ainvoke({})))
            await asyncio.sleep(0.01)
            return {"log": ["started"]}

        graph = chain(State, start, **backend)
        await graph.ainvoke({}, thread())
        go.set()
        return await left[0], (await graph.aget_state(thread())).values

    assert asyncio.run(main()) == ({"log": ["slow", "note"]}, {"log": ["started"]})
