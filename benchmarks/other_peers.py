"""The workloads that Burr and pydantic-graph can express, each in that library's own terms.

Burr has no supersteps, reducers or subgraph interrupts. pydantic-graph is async only and saves nothing.
"""

from functools import partial
from uuid import uuid4

from benchmarks.workloads import text


def _burr_line(size, use_async=False):
    from burr.core import GraphBuilder, action

    def add_one(state):
        return state.update(n=state["n"] + 1)

    async def add_one_async(state):
        return add_one(state)

    step = action(reads=["n"], writes=["n"])(add_one_async if use_async else add_one)
    names = [f"node{index}" for index in range(size)]
    builder = GraphBuilder().with_actions(**dict.fromkeys(names, step))
    return builder.with_transitions(*zip(names, names[1:], strict=False)).build()  # noqa: RUF007


def _burr_app(graph, first, **state):
    from burr.core import ApplicationBuilder

    return ApplicationBuilder().with_graph(graph).with_entrypoint(first).with_state(**state)


def burr_chain(size, use_async=False):
    graph, last = _burr_line(size, use_async), [f"node{size - 1}"]

    def run():
        assert _burr_app(graph, "node0", n=0).build().run(halt_after=last)[2]["n"] == size

    async def run_async():
        assert (await _burr_app(graph, "node0", n=0).build().arun(halt_after=last))[2]["n"] == size

    return run_async if use_async else run


def burr_saved_loop(size):
    from burr.core import GraphBuilder, Result, action, default
    from burr.core.action import Condition
    from burr.core.persistence import InMemoryPersister

    step = action(reads=["n"], writes=["n"])(lambda state: state.update(n=state["n"] + 1))
    more = Condition.lmda(lambda state: state["n"] < size, ["n"])
    builder = GraphBuilder().with_actions(step=step, done=Result("n"))
    graph = builder.with_transitions(("step", "step", more), ("step", "done", default)).build()
    persister = InMemoryPersister()

    def run():
        app = _burr_app(graph, "step", n=0).with_state_persister(persister).build()
        assert [state["n"] for _, _, state in app.iterate(halt_before=["done"])][-1] == size

    return run


def burr_chat(size, saver):
    from burr.core import ApplicationBuilder, GraphBuilder, action
    from burr.core.persistence import InMemoryPersister, SQLitePersister

    @action(reads=["messages"], writes=["messages"])
    def talk(state, said):
        turn = [{"role": "user", "content": said}, {"role": "assistant", "content": text(300)}]
        return state.extend(messages=turn)

    graph = GraphBuilder().with_actions(talk).with_transitions(("talk", "talk")).build()
    database = None
    if saver == "sqlite":
        database = SQLitePersister.from_values("threads.db")
        database.initialize()

    def run():
        persister, thread_id = database or InMemoryPersister(), uuid4().hex
        for _ in range(size):
            builder = ApplicationBuilder().with_graph(graph).with_identifiers(thread_id, "users")
            builder = builder.initialize_from(persister, True, {"messages": []}, "talk")
            app = builder.with_state_persister(persister).build()
            messages = app.run(halt_after=["talk"], inputs={"said": text(300)})[2]["messages"]
        assert len(messages) == 2 * size

    return run


def _pydantic_line(size):
    from pydantic_graph import GraphBuilder

    async def add_one(context):
        return context.inputs + 1

    builder = GraphBuilder(input_type=int, output_type=int)
    previous = builder.start_node
    for index in range(size):
        step = builder.step(add_one, node_id=f"node{index}")
        builder.add_edge(previous, step)
        previous = step
    builder.add_edge(previous, builder.end_node)
    return builder.build()


def pydantic_chain(size):
    graph = _pydantic_line(size)

    async def run():
        assert await graph.run(inputs=0) == size

    return run


def pydantic_fan_out(size):
    from pydantic_graph import GraphBuilder
    from pydantic_graph.join import reduce_list_append

    async def work(context):
        return context.inputs

    builder = GraphBuilder(input_type=list[int], output_type=list[int])
    step, gather = builder.step(work), builder.join(reduce_list_append, initial_factory=list)
    builder.add_mapping_edge(builder.start_node, step)
    builder.add_edge(step, gather)
    builder.add_edge(gather, builder.end_node)
    graph, items = builder.build(), list(range(size))

    async def run():
        assert sorted(await graph.run(inputs=items)) == items

    return run


PEERS = {
    "burr": {
        "chain": burr_chain,
        "chain_async": partial(burr_chain, use_async=True),
        "saved_loop": burr_saved_loop,
        "chat_memory": partial(burr_chat, saver="memory"),
        "chat_sqlite": partial(burr_chat, saver="sqlite"),
        "compile": lambda size: partial(_burr_line, size),
        "cold_start": burr_chain,
    },
    "pydantic-graph": {
        "chain_async": pydantic_chain,
        "fan_out_async": pydantic_fan_out,
        "compile": lambda size: partial(_pydantic_line, size),
        "cold_start": pydantic_chain,
    },
}
