"""Timeouts, error handlers, node defaults, and the trail that a failure leaves."""

import asyncio
import logging
import operator
import pickle
import threading
import time
from typing import Annotated, TypedDict

import pytest

from sharedgraph import (
    START,
    Command,
    InvalidGraphError,
    MemorySaver,
    NodeTimeoutError,
    RetryPolicy,
    Send,
    StateGraph,
    StepTimeoutError,
    TimeoutPolicy,
    entrypoint,
    interrupt,
    task,
)
from tests.support import chain, thread

AT_ONCE = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)


class State(TypedDict):
    log: Annotated[list[str], operator.add]


def only(node, **options):
    return StateGraph(State).add_node("only", node, **options).add_edge(START, "only")


def fails(state):
    raise OSError("sk-secret")


def report(state, error):
    return {"log": [f"{error.node}: {type(error.error).__name__}"]}


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


def test_a_late_sync_subgraph_can_neither_stream_nor_save(through, backend, released):
    ended = threading.Event()

    def hangs(state):
        released.wait(30)
        return {"log": ["late"]}

    inner = chain(State, hangs)

    def calls(state):
        try:
            return inner.invoke({})
        finally:
            ended.set()

    graph = through(only(calls, timeout=0.2, error_handler=report).compile(**backend))
    assert graph.invoke({}, thread()) == {"log": ["only: NodeTimeoutError"]}
    released.set()
    assert ended.wait(30)
    assert graph.get_state(thread()).values == {"log": ["only: NodeTimeoutError"]}


def test_a_late_async_node_is_cancelled_and_retried():
    attempts = []

    async def hangs(state):
        try:
            await asyncio.sleep(30)
        finally:
            attempts.append("cleaned up")

    with pytest.raises(NodeTimeoutError) as caught:
        asyncio.run(only(hangs, timeout=0.02, retry_policy=AT_ONCE).compile().ainvoke({}))
    assert attempts == ["cleaned up"] * 2
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.node, copy.kind, copy.timeout) == ("only", "run", 0.02)


@pytest.mark.parametrize(
    ("refresh_on", "sign", "kind"),
    [("auto", "writer", "run"), ("heartbeat", "heartbeat", "run"), ("heartbeat", "writer", "idle")],
)
def test_progress_restarts_the_idle_timeout(refresh_on, sign, kind):
    async def busy(state, runtime):
        while True:
            runtime.heartbeat() if sign == "heartbeat" else runtime.stream_writer(".")
            await asyncio.sleep(0)  # On the loop that checks the clock, so a slow machine delays both.

    policy = TimeoutPolicy(run_timeout=0.3, idle_timeout=0.15, refresh_on=refresh_on)
    with pytest.raises(NodeTimeoutError) as caught:
        asyncio.run(only(busy, timeout=policy).compile().ainvoke({}))
    assert caught.value.kind == kind


def test_a_step_timeout_is_neither_retried_nor_handled(through, backend, released):
    def hangs(state):
        released.wait(30)
        return {"log": ["done"]}

    graph = only(hangs, retry_policy=RetryPolicy(retry_on=Exception), error_handler=report).compile(**backend)
    graph.step_timeout = 0.05
    with pytest.raises(StepTimeoutError, match="only"):
        through(graph).invoke({}, thread())
    released.set()
    graph.step_timeout = 30
    assert through(graph).invoke(None, thread()) == {"log": ["done"]}


def test_a_sends_timeout_outlasts_a_pause(through, backend, released):
    builder = StateGraph(State).add_node("slow", lambda arg: released.wait(arg), timeout=60)
    builder.add_conditional_edges(START, lambda state: Send("slow", 30, timeout=0.02))
    graph = through(builder.compile(**backend, interrupt_before=["slow"]))
    graph.invoke({}, thread())
    with pytest.raises(NodeTimeoutError, match=r"0\.02 s"):
        graph.invoke(None, thread())


def test_a_task_has_its_own_timeout(through, released):
    @task(timeout=0.02)
    def hangs():
        released.wait(30)

    with pytest.raises(NodeTimeoutError, match="hangs"):
        through(entrypoint(timeout=30)(lambda _: hangs().result())).invoke(1)


@pytest.mark.parametrize("bad", [0, -1, "3", True, float("nan")])
def test_a_timeout_is_a_positive_time(bad):
    with pytest.raises(InvalidGraphError, match="greater than 0"):
        only(time.sleep, timeout=bad)


def test_a_handler_that_pauses_runs_again_without_its_node(through, backend):
    calls = []

    def asks(state, failure):
        return Command(update={"log": [interrupt("go on?"), str(failure.error)]}, goto="rescue")

    builder = only(lambda state: calls.append(1) or fails(state), error_handler=asks, retry_policy=AT_ONCE)
    builder.add_node("next", lambda state: {"log": ["next"]}).add_edge("only", "next")
    graph = through(builder.add_node("rescue", lambda state: {"log": ["rescue"]}).compile(**backend))
    assert graph.invoke({}, thread())["__interrupt__"][0].value == "go on?"
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": ["yes", "OSError: sk-secret", "rescue"]}
    assert len(calls) == 2


def test_a_handler_never_swallows_a_workers_time_limit(through):
    class SoftTimeLimitExceeded(Exception):
        pass

    def wraps(state):
        raise OSError from SoftTimeLimitExceeded()

    with pytest.raises(OSError):
        through(only(wraps, error_handler=report).compile()).invoke({})


def test_defaults_apply_to_nodes_without_their_own(through):
    calls = []

    def counted(state, config):
        calls.append(config["metadata"]["langgraph_node"])
        raise OSError

    builder = only(counted).set_node_defaults(retry_policy=AT_ONCE).set_node_defaults(error_handler=report)
    builder.add_node("own", counted, retry_policy=[], error_handler=lambda state: {"log": ["mine"]})
    assert through(builder.add_edge(START, "own").compile()).invoke({}) == {"log": ["only: OSError", "mine"]}
    assert sorted(calls) == ["only", "only", "own"]


def test_an_exception_names_its_nodes_step_and_only_its_own_thread(through):
    reused = KeyError("x")

    def raises(state):
        raise reused

    graph = through(chain(State, ("sub", chain(State, raises)), checkpointer=MemorySaver()))
    for thread_id in ("ann", "bob", "bob"):
        with pytest.raises(KeyError):
            graph.invoke({}, thread(thread_id))
    assert reused.__notes__ == [
        """Raised in node "raises", at step 1 of subgraph 'sub', thread 'bob'""",
        """Raised in node "sub", at step 3, thread 'bob'""",
    ]


def test_the_debug_log_has_steps_and_retries_but_no_values(through, caplog):
    graph = only(fails, retry_policy=AT_ONCE, error_handler=report).compile(MemorySaver())
    with caplog.at_level(logging.DEBUG, "sharedgraph"):
        through(graph).invoke({"log": ["sk-input"]}, thread(api_key="sk-key"))
    assert "step 1, thread 't': running ['only']" in caplog.text
    assert "raised OSError; attempt 2" in caplog.text
    assert "sk-" not in caplog.text


def test_debug_prints_each_nodes_input_and_update(through, capsys):
    through(only(lambda state: {"log": ["out"]}).compile()).invoke({"log": ["in"]}, debug=True)
    assert capsys.readouterr().out == "[1:only] input {'log': ['in']}\n[1:only] update {'log': ['out']}\n"
