import asyncio
import contextvars
import operator
import threading
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Annotated, Any

import pytest
from typing_extensions import TypedDict

from sharedgraph import (
    END,
    START,
    AsyncNodeError,
    CachePolicy,
    Command,
    ConfigError,
    GraphRecursionError,
    InvalidUpdateError,
    MemoryCache,
    MemorySaver,
    MemoryStore,
    RetryPolicy,
    RunConflictError,
    Send,
    StateGraph,
    UnknownNodeError,
    get_config,
    get_runtime,
    get_store,
    interrupt,
)
from tests.support import chain, side_by_side, thread


class State(TypedDict):
    log: Annotated[list, operator.add]
    user_name: Any


def fan_out(worker, count, **options):
    builder = StateGraph(State).add_node("worker", worker)
    return builder.add_conditional_edges(START, lambda s: [Send("worker", i) for i in range(count)]).compile(
        **options
    )


def test_sync_branches_all_overlap_and_apply_in_order(through):
    barrier = threading.Barrier(100, timeout=20)
    graph = through(fan_out(lambda i: (barrier.wait(), {"log": [i]})[1], 100))
    assert graph.invoke({})["log"] == list(range(100))


def test_async_branches_all_overlap():
    async def main():
        arrived, everyone = [], asyncio.Event()

        async def worker(i):
            arrived.append(i)
            if len(arrived) == 2000:
                everyone.set()
            await asyncio.wait_for(everyone.wait(), 20)
            return {"log": [i]}

        return await fan_out(worker, 2000).ainvoke({})

    assert asyncio.run(main())["log"] == list(range(2000))


def test_max_concurrency_is_reached_and_never_passed(through):
    barrier, running, most = threading.Barrier(3, timeout=20), [], []

    def worker(i):
        running.append(i)
        barrier.wait()
        most.append(len(running))
        barrier.wait()
        running.remove(i)

    through(fan_out(worker, 12)).invoke({}, {"max_concurrency": 3})
    assert max(most) == 3


def test_nested_fan_outs_do_not_starve(through):
    inner = fan_out(lambda i: {"log": [i]}, 8)
    middle = fan_out(lambda i: inner.invoke({}), 8)
    assert len(through(fan_out(lambda i: middle.invoke({}), 40)).invoke({})["log"]) == 40 * 64


def test_each_task_has_its_own_copy_of_the_callers_context(through):
    variable = contextvars.ContextVar("variable")
    variable.set("caller")

    def worker(i):
        seen = variable.get()
        variable.set("task")
        return {"log": [seen]}

    for count in (1, 20):
        assert through(fan_out(worker, count)).invoke({})["log"] == ["caller"] * count
    assert variable.get() == "caller"


async def fetch(state):
    await asyncio.sleep(0)
    return {"log": ["fetched"]}


class Fetcher:
    async def __call__(self, state):
        return await fetch(state)


@pytest.mark.parametrize("node", [fetch, partial(fetch), Fetcher(), lambda state: fetch(state)])
def test_an_async_node_needs_ainvoke(node):
    graph = chain(State, ("fetch", node), checkpointer=MemorySaver())
    with pytest.raises(AsyncNodeError, match=r'node "fetch".*ainvoke'):
        graph.invoke({}, thread())
    assert asyncio.run(graph.ainvoke(None, thread())) == {"log": ["fetched"]}


def test_sync_code_stays_off_the_loop_and_sync_calls_work_on_it():
    async def route(state):
        return "fetch"

    def where(state):
        return {"log": [threading.current_thread() is threading.main_thread()]}

    async def main():
        builder = StateGraph(State).add_node(where).add_node(fetch).add_edge(START, "where")
        mixed = builder.add_conditional_edges("where", route).compile()
        beside = side_by_side(State, where, fetch)
        return await mixed.ainvoke({}), await beside.ainvoke({}), chain(State, where).invoke({})

    assert [result["log"] for result in asyncio.run(main())] == [
        [False, "fetched"],
        ["fetched", False],
        [True],
    ]


@dataclass
class Context:
    api_key: str


def test_what_a_node_can_ask_for(through):
    kept = MemoryStore()

    def node(state, config, *, store, runtime, writer, other=5):
        assert store is kept is config["store"] is runtime.store is get_store()
        assert runtime.context == Context("secret") == get_runtime().context
        assert get_config()["configurable"]["model"] == "small"
        return {"log": [config["metadata"]["langgraph_node"], other]}

    inner = chain(State, node)
    graph = StateGraph(State, Context).add_node("inner", inner).add_edge(START, "inner").compile(store=kept)
    configured = through(graph.with_config({"configurable": {"model": "small"}}))
    assert configured.invoke({}, context={"api_key": "secret"})["log"] == ["node", 5]
    with pytest.raises(ConfigError, match="inside a running node"):
        get_config()


def test_only_the_thread_id_of_a_config_is_saved(backend):
    graph = chain(State, ("noop", lambda state: None), **backend)
    graph.invoke({}, {**thread(token="secret"), "metadata": {"ticket": 7}}, context=Context("secret"))
    history = list(graph.get_state_history(thread(), filter={"ticket": 7}))
    assert len(history) == 3
    assert "secret" not in repr(history)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"recursionLimit": 5}, '"recursion_limit"'),
        ({"version": "v2"}, 'Leave out "version"'),
        ({"streamMode": "values"}, '"stream_mode"'),
        ({"configurable": {"threadId": "1"}}, '"thread_id"'),
        ({"thread_id": "1"}, 'under "configurable"'),
        ({"recursion_limit": 0}, "at least 1"),
        ({"stream_mode": "value", **thread()}, "not a stream mode"),
        ({"tags": "urgent"}, "list of text"),
        ({}, "needs a thread_id"),
        (thread(""), "needs a thread_id"),
        ("1", "A config is a dict"),
    ],
)
def test_a_bad_config_is_named(config, cause, through):
    with pytest.raises(ConfigError, match=cause):
        through(chain(State, ("noop", lambda state: None), checkpointer=MemorySaver())).invoke({}, config)


def test_the_recursion_limit_counts_as_in_js(backend, through):
    builder = StateGraph(State).add_node("spin", lambda state: {"log": [0]}).add_edge(START, "spin")
    graph = through(builder.add_edge("spin", "spin").compile(**backend))
    with pytest.raises(GraphRecursionError, match=r"25 steps.*recursion_limit"):
        graph.invoke({}, thread())
    assert len(graph.get_state(thread()).values["log"]) == 25


@pytest.mark.parametrize(
    ("output", "error", "cause"),
    [
        ({"userName": 1}, InvalidUpdateError, 'node "bad" wrote \'userName\'.*"user_name".*unknown_keys'),
        (Command(update={"lgo": []}), InvalidUpdateError, "'lgo'.*\"log\""),
        ("text", InvalidUpdateError, 'node "bad" gave str'),
        ({"log": "text"}, InvalidUpdateError, 'reducer of "log".*node "bad"'),
        (Command(goto="nowhere"), UnknownNodeError, "node \"bad\" names 'nowhere'"),
        (Command(goto=Send("nowhere", 1)), UnknownNodeError, "'nowhere'"),
        (Command(goto=Send(END, 1)), UnknownNodeError, "'__end__'"),
        (Command(goto=START), UnknownNodeError, "'__start__'"),
        (Command(graph=Command.PARENT), InvalidUpdateError, "there is none"),
    ],
)
def test_a_bad_update_is_named_and_the_thread_keeps_its_last_good_step(
    output, error, cause, backend, through
):
    def good(state):
        return {"log": ["good"]}

    graph = through(chain(State, good, ("bad", lambda s: output if s["user_name"] else None), **backend))
    with pytest.raises(error, match=cause):
        graph.invoke({"user_name": True}, thread())
    snapshot = graph.get_state(thread())
    assert (snapshot.values, snapshot.next) == ({"log": ["good"], "user_name": True}, ("bad",))
    assert graph.invoke({"user_name": False}, thread())["log"] == ["good", "good"]


@pytest.mark.parametrize(("paths", "chosen"), [(None, "nowhere"), (None, None), ({"yes": END}, "no")])
def test_a_router_that_names_no_node_is_an_error(paths, chosen):
    graph = StateGraph(State).add_conditional_edges(START, lambda state: chosen, paths).compile()
    with pytest.raises(UnknownNodeError, match=repr(chosen)):
        graph.invoke({})


def test_undeclared_keys_are_dropped_only_where_that_is_meant():
    class Wider(State):
        extra: int

    inner = chain(Wider, ("add", lambda state: {"extra": 1, "log": ["inner"]}))
    assert chain(State, ("call", lambda state: inner.invoke({"other": 1}))).invoke({}) == {"log": ["inner"]}
    sender = StateGraph(State).add_node("echo", lambda job: {**job, "log": [1]})
    assert sender.add_conditional_edges(START, lambda s: Send("echo", {"item": 1})).compile().invoke({}) == {
        "log": [1]
    }
    sloppy = ("sloppy", lambda state: {"typo": 1, "log": [1]})
    assert chain(State, sloppy, unknown_keys="drop").invoke({"typo": 2}) == {"log": [1]}
    with pytest.raises(InvalidUpdateError, match="the input wrote 'typo'"):
        chain(State, sloppy).invoke({"typo": 2})


def test_a_conflict_makes_the_nodes_at_fault_due_again(backend, through):
    calls = []

    def first(state):
        return {"user_name": 1, "log": ["first"]}

    def second(state):
        calls.append("second")
        return {"user_name": 2} if calls.count("second") == 1 else None

    def third(state):
        calls.append("third")
        return {"log": ["third"]}

    graph = through(side_by_side(State, first, second, third, **backend))
    with pytest.raises(
        InvalidUpdateError, match=r'"first" and node "second" both wrote "user_name".*reducer'
    ):
        graph.invoke({}, thread())
    snapshot = graph.get_state(thread())
    assert (snapshot.values, snapshot.next) == ({"log": ["third"]}, ("first", "second"))
    assert graph.invoke(None, thread()) == {"log": ["first", "third"], "user_name": 1}
    assert calls.count("third") == 1


def test_a_failure_reaches_the_caller_as_itself_and_siblings_are_kept(backend, through):
    error, calls = KeyError("mine"), []

    def a_fails(state):
        calls.append("a")
        if calls.count("a") == 1:
            raise error

    def b_works(state):
        calls.append("b")
        return {"log": ["b"]}

    graph = through(side_by_side(State, a_fails, b_works, **backend))
    with pytest.raises(KeyError) as raised:
        graph.invoke({}, thread())
    assert raised.value is error
    snapshot = graph.get_state(thread())
    assert (snapshot.values, snapshot.tasks[0].error) == ({"log": ["b"]}, "KeyError: 'mine'")
    assert graph.invoke(None, thread()) == {"log": ["b"]}
    assert sorted(calls) == ["a", "a", "b"]


def test_a_failure_cancels_async_siblings():
    stopped = []

    async def fails(state):
        raise ValueError

    async def hangs(state):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    with pytest.raises(ValueError):
        asyncio.run(side_by_side(State, fails, hangs).ainvoke({}))
    assert stopped == [True]


class Refused(Exception):
    status_code = 401


@pytest.mark.parametrize(
    ("error", "options", "attempts"),
    [
        (OSError(), {}, 3),
        (Refused(), {}, 1),
        (OSError(), {"retry_on": KeyError}, 1),
        (OSError(), {"retry_on": (KeyError, OSError), "max_attempts": 2}, 2),
        (Refused(), {"retry_on": lambda error: True}, 3),
    ],
)
def test_which_errors_are_retried(error, options, attempts, through):
    calls = []

    def node(state):
        calls.append(1)
        raise error

    policy = RetryPolicy(initial_interval=0, jitter=False, **options)
    with pytest.raises(type(error)):
        through(
            StateGraph(State).add_node(node, retry_policy=policy).add_edge(START, "node").compile()
        ).invoke({})
    assert len(calls) == attempts


@pytest.mark.parametrize(("ttl", "runs"), [(None, 2), (0, 3)])
def test_a_cached_result_is_reused_and_cannot_be_edited(ttl, runs):
    calls = []

    def slow(state):
        calls.append(1)
        return {"log": [[state["user_name"]]]}

    builder = StateGraph(State).add_node(slow, cache_policy=CachePolicy(ttl=ttl)).add_edge(START, "slow")
    graph = builder.compile(cache=MemoryCache())
    for name in "aba":
        result = graph.invoke({"user_name": name})
        assert result["log"] == [[name]]
        result["log"][0].clear()
    assert len(calls) == runs


def test_durability_exit_saves_only_the_end(backend, through):
    graph = through(
        chain(State, ("a", lambda s: {"log": ["a"]}), ("b", lambda s: {"log": [interrupt("?")]}), **backend)
    )
    graph.invoke({}, thread(), durability="exit")
    assert graph.invoke(Command(resume="b"), thread(), durability="exit") == {"log": ["a", "b"]}
    end, pause = graph.get_state_history(thread())
    assert (end.metadata["step"], end.parent_config, pause.parent_config) == (2, pause.config, None)


def test_by_default_a_step_is_saved_before_the_next_starts(backend, through):
    def check(state, config):
        return {"log": [graph.get_state(config).values["log"]]}

    graph = chain(State, ("a", lambda state: {"log": ["a"]}), check, **backend)
    assert through(graph).invoke({}, thread()) == {"log": ["a", ["a"]]}


def test_batch_keeps_order_and_can_return_errors(through):
    graph = through(chain(State, ("invert", lambda state: {"log": [1 / state["user_name"]]})))
    inputs = [{"user_name": n} for n in (1, 0, 2)]
    first, failed, last = graph.batch(inputs, return_exceptions=True)
    assert (first["log"], type(failed), last["log"]) == ([1], ZeroDivisionError, [0.5])
    assert graph.batch([]) == []
    with pytest.raises(ZeroDivisionError):
        graph.batch(inputs)


def test_a_repeated_run_id_continues_the_run_or_returns_its_result(backend, through):
    calls = []

    def once(state):
        calls.append("once")
        return {"log": ["once"]}

    def ask(state):
        calls.append("ask")
        if len(calls) == 2:
            raise OSError
        return {"log": [interrupt("first?"), interrupt("second?")]}

    graph = through(chain(State, once, ask, **backend))

    def call(given, run_id):
        return graph.invoke(given, {**thread(), "run_id": run_id})

    with pytest.raises(OSError):
        call({"log": ["hi"]}, "r1")
    paused = call({"log": ["hi"]}, "r1")
    again = call(Command(resume="a"), "r2")
    assert call(Command(resume="a"), "r2") == again
    assert call(Command(resume="b"), "r3") == {"log": ["hi", "once", "a", "b"]}
    assert call({"log": ["hi"]}, "r1") == paused
    assert calls == ["once", *["ask"] * 4]
    with pytest.raises(RunConflictError, match="other input"):
        call({"log": ["other"]}, "r1")


def test_every_writer_of_a_plain_key_is_due_again(backend):
    graph = fan_out(lambda i: {"user_name": i}, 3, **backend)
    with pytest.raises(InvalidUpdateError):
        graph.invoke({"user_name": "before"}, thread())
    snapshot = graph.get_state(thread())
    assert (snapshot.values["user_name"], snapshot.next) == ("before", ("worker",) * 3)


def test_graphs_nest_deeply_but_not_for_ever(through):
    graph = chain(State, ("leaf", lambda state: {"user_name": interrupt("?")}))
    for _ in range(200):
        graph = chain(State, ("n", graph))
    graph = through(chain(State, ("n", graph), checkpointer=MemorySaver()))
    graph.invoke({}, thread())
    assert graph.invoke(Command(resume="deep"), thread())["user_name"] == "deep"
    endless = chain(State, ("again", lambda state: endless.invoke({})))
    with pytest.raises(GraphRecursionError, match="500 deep"):
        through(endless).invoke({})


def test_names_may_be_enums_and_nodes_partials(backend):
    class Name(str, Enum):
        ASK = "ask"

    def ask(state, config):
        return {"log": [config, interrupt("?")]}

    builder = StateGraph(State).add_node(Name.ASK, partial(ask, config="mine"))
    graph = builder.set_conditional_entry_point(lambda state: Name.ASK).compile(**backend)
    graph.invoke({}, thread())
    assert [type(name) for name in graph.get_state(thread()).next] == [str]
    assert graph.invoke(Command(resume=1), thread()) == {"log": ["mine", 1]}
