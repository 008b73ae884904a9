"""The workloads that are shaped like a service's: one request, on a thread or a memory that is in use.

Each sets itself up for a library, a size, an interface and a database. It returns a function that
begins a thread, and that returns the request to be timed. A request checks its own result.
"""

import operator
import random
from itertools import cycle
from typing import Annotated, NamedTuple, TypedDict

from pydantic import BaseModel

from benchmarks.workloads import Count, line, new_thread, text

INSTRUCTIONS = "You are a shop's support agent. Use the tools, and answer briefly."


class Interface:
    """One of the four ways to call a graph. A sync one never suspends, and so needs no event loop."""

    def __init__(self, name):
        self.name = name
        self.is_async = name.startswith("a")
        self.streams = name.endswith("stream")

    async def invoke(self, graph, given, config):
        return await graph.ainvoke(given, config) if self.is_async else graph.invoke(given, config)

    async def stream(self, graph, given, config, mode):
        if self.is_async:
            return [chunk async for chunk in graph.astream(given, config, stream_mode=mode)]
        return list(graph.stream(given, config, stream_mode=mode))


def conversation(size):
    return [{"role": ("user", "assistant")[index % 2], "content": text(300)} for index in range(size)]


def question():
    return {"messages": [{"role": "user", "content": text(300)}]}


def shop_functions():
    def named(name):
        def look_up(reference: str, limit: int = 10) -> str:
            """Look up a customer's records by their reference."""
            return f"{limit} records for {reference}"

        look_up.__name__ = f"find_{name}"
        return look_up

    names = ["order", "invoice", "parcel", "refund", "product", "review", "voucher", "address"]
    return [named(name) for name in names]


async def agent(lib, size, via, database):
    """An agent with eight tools calls one and answers in 200 tokens, through the OpenAI SDK."""
    from benchmarks import model_server as server

    model = lib.ChatOpenAI(
        model=server.MODEL,
        base_url=server.URL,
        api_key="unused",
        http_client=server.client(),
        http_async_client=server.async_client(),
    )
    tools = [lib.tool(function) for function in shop_functions()]
    saver = await lib.open_saver(database, via.is_async)
    graph = lib.create_agent(model, tools, system_prompt=INSTRUCTIONS, checkpointer=saver)

    async def begin():
        config = new_thread()
        await via.invoke(graph, {"messages": conversation(size - 1)}, config)

        async def request():
            if via.streams:
                chunks = await via.stream(graph, question(), config, "messages")
                said = "".join([chunk.content for chunk, _ in chunks])
            else:
                messages = (await via.invoke(graph, question(), config))["messages"]
                said = messages[-2].content + messages[-1].content
            assert said == "3 records for A-17" + server.ANSWER

        return request

    return begin


async def chat(lib, size, via, database):
    """A node reads the last ten messages of a thread, and replies."""
    reply = lib.AIMessage

    def talk(state):
        recent = [message.content for message in state["messages"][-10:]]
        return {"messages": [reply(recent[-1][::-1])]}

    graph = line(lib, lib.MessagesState, talk, 1, checkpointer=await lib.open_saver(database, via.is_async))

    async def begin():
        config = new_thread()
        await via.invoke(graph, {"messages": conversation(size - 1)}, config)

        async def request():
            given = question()
            if via.streams:
                result = (await via.stream(graph, given, config, "values"))[-1]
            else:
                result = await via.invoke(graph, given, config)
            assert len(result["messages"]) > size
            assert result["messages"][-1].content == given["messages"][0]["content"][::-1]

        return request

    return begin


async def balanced_chat(lib, size, via, database):
    """A chat behind a load balancer: two savers take turns, and a front end streams each reply."""
    reply = lib.AIMessage

    async def talk(state):
        recent = [message.content for message in state["messages"][-10:]]
        return {"messages": [reply(recent[-1][::-1])]}

    savers = [await lib.open_saver(database, via.is_async) for _ in range(2)]
    graphs = cycle([line(lib, lib.MessagesState, talk, 1, checkpointer=saver) for saver in savers])

    async def begin():
        config = new_thread()

        async def request(given=None):
            given = given or question()
            chunks = dict(await via.stream(next(graphs), given, config, ["messages", "values"]))
            assert len(chunks["values"]["messages"]) >= size
            assert chunks["messages"][0].content == given["messages"][-1]["content"][::-1]

        await request({"messages": conversation(size - 1)})
        await request()  # Both have now seen the thread.
        return request

    return begin


def always(request):
    async def begin():
        return request

    return begin


FACTS = ("scoped", "user_id", "info", "ann")


def with_facts(lib):
    """A state with a user's facts. LangGraph has no shared values, so its nodes use the store by hand."""
    if lib.name != "sharedgraph":
        return Count
    return lib.Annotation.Root({"n": lib.Annotation(), "info": lib.SharedValue.on("user_id", lazy=True)})


async def rewrite_fact(lib, size, via, database):
    """A node reads one of a user's facts, and rewrites it."""
    store = lib.store(database)
    for index in range(size):
        store.put(FACTS, f"fact{index}", {"text": text(80), "uses": 0})

    def by_hand(state):
        name = f"fact{state['n']}"
        fact = store.get(FACTS, name).value
        store.put(FACTS, name, {**fact, "uses": fact["uses"] + 1})
        return {"n": fact["uses"] + 1}

    def shared(state):
        name = f"fact{state['n']}"
        fact = state["info"][name]
        return {"n": fact["uses"] + 1, "info": {name: {**fact, "uses": fact["uses"] + 1}}}

    node = shared if lib.name == "sharedgraph" else by_hand
    saver = await lib.open_saver(database, via.is_async)
    graph = line(lib, with_facts(lib), node, 1, checkpointer=saver, store=store)
    uses = [0] * size

    async def request():
        index = random.randrange(size)
        uses[index] += 1
        assert await via.invoke(graph, {"n": index}, new_thread(user_id="ann")) == {"n": uses[index]}

    return always(request)


async def recall(lib, size, via, database):
    """A node finds the five of a user's facts that are nearest to a query, in 384 dimensions."""
    import numpy

    vectors = numpy.random.default_rng(0).normal(size=(size, 384)).tolist()
    index = {"dims": 384, "fields": ["text"], "embed": lambda texts: [vectors[int(each)] for each in texts]}
    store = lib.InMemoryStore(index=index)
    for number in range(size):
        store.put(FACTS, f"fact{number}", {"text": str(number)})

    async def by_hand(state):
        found = await store.asearch(FACTS, query=str(state["n"]), limit=5)
        return {"n": -int(found[0].value["text"])}

    async def shared(state):
        found = await state["info"].asearch(str(state["n"]), limit=5)
        return {"n": -int(next(iter(found.values()))["text"])}

    node = shared if lib.name == "sharedgraph" else by_hand
    saver = await lib.open_saver(database, via.is_async)
    graph = line(lib, with_facts(lib), node, 1, checkpointer=saver, store=store)

    async def request():
        number = random.randrange(size)
        assert await via.invoke(graph, {"n": number}, new_thread(user_id="ann")) == {"n": -number}

    return always(request)


class Source(BaseModel):
    url: str
    page: int


class Finding(BaseModel):
    claim: str
    score: float
    tags: list[str]
    source: Source


class Findings(TypedDict):
    findings: Annotated[list[Finding], operator.add]


def some_findings(count):
    source = {"url": "https://example.com/report", "page": 3}
    return [Finding(claim=text(80), score=0.5, tags=["new", "key"], source=source) for _ in range(count)]


async def extract(lib, size, via, database):
    """Each of ten saved steps adds nested pydantic models."""
    found = some_findings(size)
    saver = await lib.open_saver(database, via.is_async)
    graph = line(lib, Findings, lambda state: {"findings": found}, 10, checkpointer=saver)

    async def request():
        findings = (await via.invoke(graph, {"findings": []}, new_thread()))["findings"]
        assert len(findings) == 10 * size and findings[-1] == found[-1]

    return always(request)


class Job(Count):
    document: str
    log: Annotated[list[str], operator.add]


async def pipeline(lib, size, via, database):
    """Sync steps work on a document of 4 kB, and the caller follows their progress."""

    def step(state):
        return {"n": state["n"] + 1, "log": [state["document"][:60]]}

    graph = line(lib, Job, step, size, checkpointer=await lib.open_saver(database, via.is_async))

    async def request():
        chunks = await via.stream(graph, {"n": 0, "document": text(4000)}, new_thread(), "updates")
        assert [update["n"] for chunk in chunks for update in chunk.values()] == [*range(1, size + 1)]

    return always(request)


async def approval(lib, size, via, database):
    """In a conversation, a subgraph asks for approval, and a second call gives it."""
    reply, interrupt, command = lib.AIMessage, lib.interrupt, lib.Command

    def ask(state):
        answer = interrupt({"refund": state["messages"][-1].content})
        return {"messages": [reply(answer)]}

    saver = await lib.open_saver(database, via.is_async)
    graph = line(lib, lib.MessagesState, line(lib, lib.MessagesState, ask, 1), 1, checkpointer=saver)

    async def begin():
        config = new_thread()

        async def request(given=None):
            assert "__interrupt__" in (await via.stream(graph, given or question(), config, "updates"))[-1]
            chunks = await via.stream(graph, command(resume="Approved."), config, "updates")
            assert chunks[-1]["node0"]["messages"][-1].content == "Approved."

        await request({"messages": conversation(size - 1)})
        return request

    return begin


class Research(Count):
    pages: Annotated[list[dict], operator.add]


async def research(lib, size, via, database):
    """Async searches run side by side, each finds five pages of 1 kB, and a node reads them all."""
    send, page = lib.Send, text(1000)

    async def search(job):
        return {"pages": [{"query": job["query"], "rank": rank, "text": page} for rank in range(5)]}

    async def summarise(state):
        return {"n": sum(len(each["text"]) for each in state["pages"])}

    builder = lib.StateGraph(Research).add_node(search).add_node(summarise).add_edge("search", "summarise")
    builder.add_conditional_edges("__start__", lambda _: [send("search", {"query": i}) for i in range(size)])
    graph = builder.compile(checkpointer=await lib.open_saver(database, via.is_async))

    async def request():
        assert (await via.invoke(graph, {"n": 0}, new_thread()))["n"] == 5000 * size

    return always(request)


def without_duplicates(known, found):
    return list({document["id"]: document for document in (*known, *found)}.values())


class Retrieval(Count):
    documents: Annotated[list[dict], without_duplicates]
    relevant: list[int]
    prompt: str


def some_documents(count):
    return [
        {"id": id, "text": text(600), "metadata": {"source": f"{id // 5}.pdf", "page": id % 5, "tags": ["a"]}}
        for id in range(count)
    ]


async def retrieval(lib, size, via, database):
    """Two searches find overlapping documents, and the nodes after each read them all."""
    corpus = some_documents(size)
    hits = [corpus[: size * 3 // 4], corpus[size // 4 :]]

    def search(state):
        return {"n": state["n"] + 1, "documents": hits[state["n"]]}

    def grade(state):
        return {"relevant": [each["id"] for each in state["documents"] if each["metadata"]["page"] < 2]}

    def rerank(state):
        texts = {each["id"]: each["text"] for each in state["documents"]}
        return {"relevant": sorted(state["relevant"], key=texts.get)[:5]}

    def answer(state):
        return {
            "prompt": "".join(
                [each["text"] for each in state["documents"] if each["id"] in state["relevant"]]
            )
        }

    builder = lib.StateGraph(Retrieval).add_sequence([search, grade, rerank]).add_node(answer)
    builder.add_edge("__start__", "search")
    builder.add_conditional_edges("rerank", lambda state: "search" if state["n"] < 2 else "answer")
    graph = builder.compile(checkpointer=await lib.open_saver(database, via.is_async))

    async def request():
        result = await via.invoke(graph, {"n": 0}, new_thread())
        assert len(result["documents"]) == size and len(result["prompt"]) == 3000

    return always(request)


class Worklist(Count):
    documents: list[dict]
    done: Annotated[list[int], operator.add]


async def worklist(lib, size, via, database):
    """A loop takes the next of a list of documents at each step."""
    documents = some_documents(size)

    def work(state):
        return {"n": state["n"] + 1, "done": [state["documents"][state["n"]]["id"]]}

    def route(state):
        return "work" if state["n"] < len(state["documents"]) else "__end__"

    builder = lib.StateGraph(Worklist).add_node(work).add_edge("__start__", "work")
    builder.add_conditional_edges("work", route)
    graph = builder.compile(checkpointer=await lib.open_saver(database, via.is_async))

    async def request():
        result = await via.invoke(graph, {"n": 0, "documents": documents}, new_thread())
        assert result["done"] == [*range(size)]

    return always(request)


class Service(NamedTuple):
    set_up: object
    size: int  # The usual one.
    unit: str
    interface: str
    database: str


def _named(*services):
    return {f"{each.set_up.__name__}/{each.interface}/{each.database}": each for each in services}


SERVICES = _named(
    Service(agent, 100, "messages", "invoke", "memory"),
    Service(agent, 100, "messages", "astream", "sqlite"),
    Service(agent, 100, "messages", "stream", "postgres"),
    Service(chat, 40, "messages", "invoke", "memory"),
    Service(chat, 40, "messages", "ainvoke", "sqlite"),
    Service(chat, 40, "messages", "astream", "postgres"),
    Service(balanced_chat, 40, "messages", "astream", "postgres"),
    Service(rewrite_fact, 500, "facts", "invoke", "sqlite"),
    Service(recall, 500, "facts", "ainvoke", "memory"),
    Service(extract, 50, "models", "invoke", "memory"),
    Service(pipeline, 20, "steps", "astream", "sqlite"),
    Service(approval, 40, "messages", "stream", "sqlite"),
    Service(research, 8, "searches", "ainvoke", "postgres"),
    Service(retrieval, 20, "documents", "invoke", "postgres"),
    Service(worklist, 30, "documents", "invoke", "memory"),
)
