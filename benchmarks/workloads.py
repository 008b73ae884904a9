"""The workloads of bare overhead. Each sets itself up for a library and a size.

It returns the call to be timed, which checks its own result.
Every setting is the library's default, but for the recursion limit.
"""

import operator
import random
from functools import partial
from typing import Annotated, TypedDict
from uuid import uuid4

UNLIMITED = {"recursion_limit": 1_000_000}


class Count(TypedDict):
    n: int


def add_one(state):
    return {"n": state["n"] + 1}


async def add_one_async(state):
    return {"n": state["n"] + 1}


def new_thread(**scope):
    return {"configurable": {"thread_id": uuid4().hex, **scope}, **UNLIMITED}


def text(length):
    return random.randbytes(length // 2).hex()


def line(lib, schema, node, size, **options):
    builder, previous = lib.StateGraph(schema), "__start__"
    for index in range(size):
        builder.add_node(f"node{index}", node).add_edge(previous, f"node{index}")
        previous = f"node{index}"
    return builder.compile(**options)


def calling(graph, use_async, given, check):
    def run():
        assert check(graph.invoke(given, UNLIMITED))

    async def run_async():
        assert check(await graph.ainvoke(given, UNLIMITED))

    return run_async if use_async else run


def chain(lib, size, node=add_one, use_async=False):
    return calling(line(lib, Count, node, size), use_async, {"n": 0}, lambda result: result == {"n": size})


def looping(lib, size):
    builder = lib.StateGraph(Count).add_node("step", add_one).add_edge("__start__", "step")
    builder.add_conditional_edges("step", lambda state: "step" if state["n"] < size else "__end__")
    return builder.compile(checkpointer=lib.saver("memory"))


def saved_loop(lib, size):
    graph = looping(lib, size)

    def run():
        chunks = list(graph.stream({"n": 0}, new_thread(), stream_mode="updates"))
        assert len(chunks) == size and chunks[-1] == {"step": {"n": size}}

    return run


class Results(TypedDict):
    results: Annotated[list, operator.add]


def fan_out(lib, size, use_async=False):
    def work(job):
        return {"results": [job["item"]]}

    async def work_async(job):
        return work(job)

    send, expected = lib.Send, {"results": list(range(size))}
    builder = lib.StateGraph(Results).add_node("work", work_async if use_async else work)
    builder.add_conditional_edges("__start__", lambda state: [send("work", {"item": i}) for i in range(size)])
    return calling(builder.compile(), use_async, {"results": []}, expected.__eq__)


def pause_and_resume(lib, size):
    interrupt, command = lib.interrupt, lib.Command
    inner = line(lib, Count, lambda state: {"n": state["n"] + interrupt("How many?")}, 1)
    graph = line(lib, Count, inner, size, checkpointer=lib.saver("memory"))

    def run():
        config = new_thread()
        result = graph.invoke({"n": 0}, config)
        while "__interrupt__" in result:
            result = graph.invoke(command(resume=2), config)
        assert result == {"n": 2 * size}

    return run


def chat(lib, size, saver):
    reply = lib.AIMessage
    builder = lib.StateGraph(lib.MessagesState).add_edge("__start__", "talk")
    builder.add_node("talk", lambda state: {"messages": [reply(text(300))]})
    database = None if saver == "memory" else lib.saver(saver)

    def run():
        graph, config = builder.compile(checkpointer=database or lib.saver("memory")), new_thread()
        for _ in range(size):
            said = text(300)
            messages = graph.invoke({"messages": [{"role": "user", "content": said}]}, config)["messages"]
        assert len(messages) == 2 * size and messages[-2].content == said

    return run


def agent(lib, size, middleware=(), at_once=None):
    """A model makes `size` tool calls, all in one reply or so many `at_once`, and then answers."""
    message = lib.AIMessage
    at_once = at_once or size

    @lib.tool
    def double(number: int) -> int:
        """Double a number."""
        return number * 2

    def reply(messages):
        done = (len(messages) - 1) // (at_once + 1) * at_once
        if done == size:
            return message(f"The last is {messages[-1].content}.")
        numbers = range(done, done + at_once)
        calls = [{"name": "double", "args": {"number": i}, "id": f"c{i}"} for i in numbers]
        return message("", tool_calls=calls)

    graph = lib.create_agent(
        lib.model(reply), [double], middleware=middleware, checkpointer=lib.saver("memory")
    )

    def run():
        messages = graph.invoke({"messages": [{"role": "user", "content": "go"}]}, new_thread())["messages"]
        assert len(messages) == size + size // at_once + 2
        assert messages[-1].content == f"The last is {2 * size - 2}."

    return run


def agent_with_middleware(lib, size):
    """Two hooks before and two after each model call, and a wrapper around each tool call."""
    middleware = [
        lib.PIIMiddleware("email"),
        lib.ModelCallLimitMiddleware(run_limit=10),
        lib.ToolRetryMiddleware(),
    ]
    return agent(lib, size, middleware)


def tokens(lib, size):
    message, said = lib.AIMessage, "word " * size
    model = lib.model(lambda messages: message(said))
    graph = line(lib, lib.MessagesState, lambda state: {"messages": [model.invoke(state["messages"])]}, 1)

    def run():
        chunks = graph.stream({"messages": [{"role": "user", "content": "go"}]}, stream_mode="messages")
        assert "".join([chunk.content for chunk, _ in chunks]) == said

    return run


def events(lib, size):
    """A chat turn through `astream_events`: a line of nodes, of which the last streams 50 tokens."""
    message, said = lib.AIMessage, "word " * 50
    model = lib.model(lambda messages: message(said))

    async def look(state):
        return {"messages": []}

    async def talk(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    steps = [*[(f"node{index}", look) for index in range(size - 1)], ("talk", talk)]
    graph = lib.StateGraph(lib.MessagesState).add_sequence(steps).add_edge("__start__", steps[0][0]).compile()

    async def run():
        stream = graph.astream_events(
            {"messages": [{"role": "user", "content": "go"}]}, UNLIMITED, version="v2"
        )
        chunks = [each["data"]["chunk"] async for each in stream if each["event"] == "on_chat_model_stream"]
        assert "".join([chunk.content for chunk in chunks]) == said

    return run


def functional(lib, size):
    """An entrypoint that calls half its tasks in turn and half side by side."""
    add = lib.task(add_one)

    @lib.entrypoint(checkpointer=lib.saver("memory"))
    def flow(state):
        for _ in range(size // 2):
            state = add(state).result()
        return sum([future.result()["n"] for future in [add(state) for _ in range(size // 2)]])

    def run():
        assert flow.invoke({"n": 0}, new_thread()) == size // 2 * (size // 2 + 1)

    return run


def functional_async(lib, size):
    from asyncio import gather

    add = lib.task(add_one_async)

    @lib.entrypoint(checkpointer=lib.saver("memory"))
    async def flow(state):
        for _ in range(size // 2):
            state = await add(state)
        return sum([each["n"] for each in await gather(*[add(state) for _ in range(size // 2)])])

    async def run():
        assert await flow.ainvoke({"n": 0}, new_thread()) == size // 2 * (size // 2 + 1)

    return run


def facts(lib, size):
    """LangGraph has no shared values, so its node uses the store by hand, as its manual teaches."""
    store = lib.InMemoryStore()
    for user in range(size):
        for index in range(20):
            store.put(("scoped", "user_id", "info", f"u{user}"), f"fact{index}", {"fact": text(60)})

    def by_hand(state, config):
        namespace = ("scoped", "user_id", "info", config["configurable"]["user_id"])
        known = [item.value["fact"] for item in store.search(namespace, limit=100)]
        store.put(namespace, "fact3", {"fact": text(60)})
        return {"n": len(known)}

    def shared(state):
        known = [entry["fact"] for entry in state["info"].values()]
        return {"n": len(known), "info": {"fact3": {"fact": text(60)}}}

    schema, node = Count, by_hand
    if lib.name == "sharedgraph":
        schema, node = (
            lib.Annotation.Root({"n": lib.Annotation(), "info": lib.SharedValue.on("user_id")}),
            shared,
        )
    graph = line(lib, schema, node, 1, checkpointer=lib.saver("memory"), store=store)

    def run():
        assert graph.invoke({"n": 0}, new_thread(user_id=f"u{random.randrange(size)}")) == {"n": 20}

    return run


def pydantic_state(lib, size):
    from pydantic import BaseModel

    class Line(BaseModel):
        product: str
        cents: int

    class Order(BaseModel):
        n: int = 0
        customer: str = ""
        lines: list[Line] = []

    graph = line(lib, Order, lambda state: {"n": state.n + state.lines[1].cents}, size)
    given = {"n": 0, "customer": "c", "lines": [{"product": f"p{i}", "cents": i} for i in range(10)]}
    return calling(graph, False, given, lambda result: result["n"] == size)


class Catalogue(Count):
    rows: list


def large_value(lib, size):
    """A twelve-step turn on a thread that holds a table which no step changes."""
    graph, config = line(lib, Catalogue, add_one, 12, checkpointer=lib.saver("memory")), new_thread()
    graph.invoke({"n": 0, "rows": [{"id": i, "text": text(80)} for i in range(size)]}, config)

    def run():
        result = graph.invoke({"n": 0}, config)
        assert result["n"] == 12 and result["rows"][-1]["id"] == size - 1

    return run


def history(lib, size):
    graph, config = looping(lib, size), new_thread()
    graph.invoke({"n": 0}, config)

    def run():
        counts = [snapshot.values.get("n") for snapshot in graph.get_state_history(config)]
        assert counts == [*range(size, -1, -1), None]

    return run


def store_search(lib, size):
    store = lib.InMemoryStore()
    for index in range(size):
        store.put(
            ("docs", f"shelf{index % 10}"),
            f"doc{index}",
            {"topic": f"t{index % (size // 10)}", "text": text(200)},
        )

    def run():
        assert (
            len(store.search(("docs",), filter={"topic": f"t{random.randrange(size // 10)}"}, limit=20)) == 10
        )

    return run


def compile_graph(lib, size):
    assert line(lib, Count, add_one, size).invoke({"n": 0}, UNLIMITED) == {"n": size}

    def run():
        assert callable(line(lib, Count, add_one, size).invoke)

    return run


# By name: the set-up, the usual size, and what the size counts.
WORKLOADS = {
    "chain": (chain, 12, "nodes"),
    "chain_async": (partial(chain, node=add_one_async, use_async=True), 12, "nodes"),
    "chain_sync_nodes_async": (partial(chain, use_async=True), 12, "nodes"),
    "saved_loop": (saved_loop, 150, "steps"),
    "fan_out": (fan_out, 400, "sends"),
    "fan_out_async": (partial(fan_out, use_async=True), 400, "sends"),
    "pause_and_resume": (pause_and_resume, 1, "subgraphs"),
    "chat_memory": (partial(chat, saver="memory"), 20, "turns"),
    "chat_sqlite": (partial(chat, saver="sqlite"), 20, "turns"),
    "chat_postgres": (partial(chat, saver="postgres"), 20, "turns"),
    "agent": (agent, 5, "tool calls"),
    "agent_in_a_row": (partial(agent, at_once=1), 5, "tool calls"),
    "agent_middleware": (agent_with_middleware, 5, "tool calls"),
    "tokens": (tokens, 200, "tokens"),
    "events": (events, 12, "nodes"),
    "functional": (functional, 20, "tasks"),
    "functional_async": (functional_async, 20, "tasks"),
    "facts": (facts, 500, "users"),
    "pydantic_state": (pydantic_state, 12, "nodes"),
    "large_value": (large_value, 500, "rows"),
    "history": (history, 100, "steps"),
    "store_search": (store_search, 1000, "items"),
    "compile": (compile_graph, 12, "nodes"),
    "cold_start": (chain, 12, "nodes"),  # Timed from outside: a new process, its imports, and one run.
}
