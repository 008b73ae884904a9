"""Small apps are recorded on real JS and replayed: one for each thing that apps do."""

import asyncio
import operator
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from enum import Enum
from secrets import token_hex
from typing import Annotated, Literal, TypedDict
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

from sharedgraph import (
    END,
    START,
    Command,
    MemorySaver,
    MemoryStore,
    MessagesState,
    RemoveMessage,
    RetryPolicy,
    ScriptedModel,
    Send,
    SharedGraphError,
    SharedValue,
    StateGraph,
    ToolMessage,
    ToolRuntime,
    assert_replays,
    create_agent,
    interrupt,
    replay,
    tool,
)
from tests.support import chain, side_by_side

OLDEST_AND_NEWEST = pytest.mark.parametrize("version", ["0.2.5", "1.7.5"])
model = ScriptedModel([])  # It raises if a replay ever calls it.


class State(TypedDict):
    text: str
    log: Annotated[list, operator.add]


def saying(name, *lines):
    return name, lambda state: {"log": list(lines)}


def where(result):
    return result.difference.run, result.difference.node, result.difference.path


@OLDEST_AND_NEWEST
def test_sends_subgraphs_breakpoints_and_time_travel(recorded, version):
    trace = recorded(
        """
        const model = new Scripted();
        const inner = chain({ ask: async ({ text }) => ({ log: [(await model.invoke(text)).content] }) });
        const graph = new StateGraph(State)
          .addNode("each", async (sent) => ({ log: (await inner.invoke(sent)).log }))
          .addNode("last", ({ text }) => ({ log: [text] }))
          .addConditionalEdges(START, ({ text }) => [...text].map((text) => new lg.Send("each", { text })))
          .addEdge("each", "last")
          .compile({ checkpointer: new MemorySaver(), interruptBefore: ["last"] });
        await graph.invoke({ text: "abc" }, thread());
        const { config: paused } = await graph.getState(thread());
        await graph.invoke(null, thread());
        await graph.invoke(null, await graph.updateState(paused, { text: "fork" }, "each"));
        """,
        version,
    )
    inner = chain(State, ("ask", lambda state: {"log": [model.invoke(state["text"]).text]}))
    graph = (
        StateGraph(State)
        .add_node("each", lambda sent: {"log": inner.invoke(sent)["log"]})
        .add_node("last", lambda state: {"log": [state["text"]]})
        .add_conditional_edges(START, lambda state: [Send("each", {"text": t}) for t in state["text"]])
        .add_edge("each", "last")
        .compile(MemorySaver(), interrupt_before=["last"])
    )
    result = assert_replays(trace, graph)
    assert (result.runs, result.nodes, result.model_calls) == (4, 8, 3)


@OLDEST_AND_NEWEST
def test_message_ids_follow_their_messages(recorded, version):
    trace = recorded(
        """
        import { RemoveMessage } from "@langchain/core/messages";
        const talk = async ({ messages }) => ({ messages: [await new Scripted().invoke(messages)] });
        const trim = ({ messages }) => ({ messages: [new RemoveMessage({ id: messages[0].id })] });
        const graph = chain({ talk, trim }, { checkpointer: new MemorySaver() }, lg.MessagesAnnotation);
        for (const text of ["one", "two"]) await graph.invoke({ messages: [["user", text]] }, thread());
        """,
        version,
    )

    def port(index):
        talk = "talk", lambda state: {"messages": model.invoke(state["messages"])}
        trim = "trim", lambda state: {"messages": RemoveMessage(state["messages"][index].id)}
        return chain(MessagesState, talk, trim, checkpointer=MemorySaver())

    assert_replays(trace, port(0))
    assert where(replay(trace, port(1))) == (1, "trim", "update.messages[0].id")


@OLDEST_AND_NEWEST
def test_a_failure_and_its_resume(recorded, version):
    trace = recorded(
        """
        let calls = 0;
        const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
        const flaky = new Scripted(async () => {
          await pause(30);
          if (!calls++) throw new Error("down");
          return "up";
        });
        const ask = (model) => async () => ({ log: [(await model.invoke("hi")).content] });
        const graph = new StateGraph(State)
          .addNode("flaky", ask(flaky))
          .addNode("quick", ask(new Scripted()))
          .addEdge(START, "flaky")
          .addEdge(START, "quick")
          .compile({ checkpointer: new MemorySaver() });
        await graph.invoke({ text: "go" }, thread()).catch(() => {});
        await graph.invoke(null, thread());
        """,
        version,
    )

    async def flaky(state):
        return {"log": [(await model.ainvoke("hi")).text]}

    async def quick(state):
        await asyncio.sleep(0.05)  # Here the failure comes first, and cancels it.
        return await flaky(state)

    assert assert_replays(trace, side_by_side(State, flaky, quick, checkpointer=MemorySaver())).runs == 2


def test_a_retry_meets_the_same_errors(recorded):
    trace = recorded(
        """
        let calls = 0;
        const flaky = new Scripted(() => { if (!calls++) throw new Error("down"); return "up"; });
        const retryPolicy = { initialInterval: 1, jitter: false, logWarning: false };
        await new StateGraph(State)
          .addNode("ask", async () => ({ text: (await flaky.invoke("hi")).content }), { retryPolicy })
          .addEdge(START, "ask").compile().invoke({ text: "" });
        """
    )

    def port(**options):
        builder = StateGraph(State).add_node("ask", lambda _: {"text": model.invoke("hi").text}, **options)
        return builder.add_edge(START, "ask").compile()

    assert_replays(trace, port(retry_policy=RetryPolicy(initial_interval=0, jitter=False)))
    assert where(replay(trace, port())) == (1, "ask", "error")


@OLDEST_AND_NEWEST
def test_a_stream_that_is_dropped_and_a_loop_that_hits_its_limit(recorded, version):
    trace = recorded(
        """
        const again = async () => {
          await new Promise((done) => setTimeout(done, 5));
          return { log: ["x"] };
        };
        const graph = new StateGraph(State)
          .addNode("again", again)
          .addEdge(START, "again")
          .addEdge("again", "again")
          .compile();
        await graph.invoke({ text: "" }, { recursionLimit: 4 }).catch(() => {});
        for await (const chunk of await graph.stream({ text: "" }, { streamMode: "updates" })) break;
        process.exit();
        """,
        version,
    )
    builder = StateGraph(State).add_node(*saying("again", "x")).add_edge(START, "again")
    assert assert_replays(trace, builder.add_edge("again", "again").compile()).runs == 2


def test_model_calls_side_by_side_match_in_any_order_and_on_any_thread(recorded):
    trace = recorded(
        """
        const ask = async (text) => (await new Scripted().invoke(text)).content;
        await chain({ all: async () => ({ log: await Promise.all(["a", "b", "c"].map(ask)) }) }).invoke({
          text: "",
        });
        """
    )

    def port(prompts):
        def all(state):
            with ThreadPoolExecutor() as pool:
                return {"log": sorted(reply.text for reply in pool.map(model.invoke, prompts))}

        return chain(State, all)

    assert_replays(trace, port("cba"))
    assert where(replay(trace, port("ab"))) == (1, "all", "model[2]")
    assert where(replay(trace, port("abcc"))) == (1, "all", "model")
    assert model.calls == []


def test_fresh_values(recorded):
    trace = recorded(
        """
        const make = () => {
          const [a, b] = [crypto.randomUUID(), crypto.randomUUID()];
          const due = new Date(Date.now() + 3600e3);
          return {
            log: [
              `${a} ${b} ${a}`,
              due,
              `k${Math.random().toString(16).slice(2, 8)}`,
              { took: performance.now() },
            ],
          };
        };
        await chain({ make }).invoke({ text: "" });
        """
    )

    def port(third=0, hours=1):
        def make(state):
            ids, due = (uuid4(), uuid4()), datetime.now(timezone.utc) + timedelta(hours=hours)
            return {
                "log": [
                    f"{ids[0]} {ids[1]} {ids[third]}",
                    due,
                    f"k{token_hex(3)}",
                    {"took": time.process_time()},
                ]
            }

        return chain(State, make)

    options = {"fresh": [r"\bk[0-9a-f]{6}"], "ignore": ["*.took"]}
    assert_replays(trace, port(), **options)
    assert where(replay(trace, port(third=1), **options)) == (1, "make", "update.log[0]")
    assert where(replay(trace, port(hours=2), **options)) == (1, "make", "update.log[1]")
    assert where(replay(trace, port(), ignore=["*.took"])) == (1, "make", "update.log[2]")
    assert where(replay(trace, port(), fresh=options["fresh"])) == (1, "make", "update.log[3].took")


def test_values_that_json_lacks(recorded):
    trace = recorded(
        """
        const log = [
          new Set(["a"]),
          new Map([[1, "b"]]),
          new Uint8Array([1]),
          NaN,
          2n,
          "\\ud800",
          { gone: undefined },
          true,
        ];
        await chain({ make: () => ({ log, text: undefined }) }).invoke({ text: "set" });
        """
    )

    def port(last, **update):
        log = [{"a"}, {1: "b"}, b"\1", float("nan"), 2.0, "\ud800", {"gone": None}, last]
        return chain(State, ("make", lambda state: {"log": log, **update}))

    assert_replays(trace, port(True, text=None))
    assert where(replay(trace, port(1, text=None))) == (1, "make", "update.log[7]")
    # In JS, a key that is set to undefined loses its value.
    assert where(replay(trace, port(True))) == (1, "make", "state.text")


class Unit(Enum):
    C = "c"
    F = "f"


class Place(BaseModel):
    """Somewhere on earth."""

    city: str = Field(min_length=1)
    zip: str | None = None


class Forecast(BaseModel):
    start: Place
    stops: list[Place] = Field(default_factory=list)
    unit: Unit = Unit.C
    days: int = Field(ge=1, le=7)
    kind: Literal["rain"]
    note: str | None
    level: Literal["low", "high"] | None
    either: str | float
    tags: dict[str, bool]
    pair: tuple[float, str]
    day: date


@pytest.mark.parametrize("version", ["0.3.12", "1.7.5"])
def test_zod_and_pydantic_spell_one_schema(recorded, version):
    trace = recorded(
        """
        import { ChatOpenAI } from "@langchain/openai";
        import { z } from "zod";
        const place = z
          .object({ city: z.string().min(1), zip: z.string().optional() })
          .describe("Somewhere on earth.");
        const schema = z.object({
          start: place,
          stops: z.array(place).default([]),
          unit: z.enum(["c", "f"]).default("c"),
          days: z.number().int().min(1).max(7),
          kind: z.literal("rain"),
          note: z.string().nullable(),
          level: z.enum(["low", "high"]).nullable(),
          either: z.union([z.string(), z.number()]),
          tags: z.record(z.string(), z.boolean()),
          pair: z.tuple([z.number(), z.string()]),
          day: z.string().date(),
        });
        const model = new ChatOpenAI({ model: "gpt-4o" }).bindTools([
          { name: "forecast", description: "Look ahead", schema },
        ]);
        await chain({ ask: async () => ({ text: (await model.invoke("hi")).content }) }).invoke({
          text: "",
        });
        """,
        version,
        [{"when": "hi", "content": "Rain."}],
    )

    def port(schema):
        bound = model.bind_tools([{"name": "forecast", "description": "Look ahead", "schema": schema}])
        return chain(State, ("ask", lambda state: {"text": bound.invoke("hi").text}))

    class Looser(Forecast):
        note: str | None = None

    assert_replays(trace, port(Forecast))
    assert replay(trace, port(Looser)).difference.path.startswith("model[0].tools.forecast.parameters.")


AGENT = """
    import { ToolMessage } from "@langchain/core/messages";
    import { tool } from "@langchain/core/tools";
    import { createReactAgent } from "@langchain/langgraph/prebuilt";
    import { ChatOpenAI } from "@langchain/openai";
    import { z } from "zod";
    const llm = new ChatOpenAI({ model: "gpt-4o" });
    const named = (name, run) =>
      tool(run, { name, description: `Can ${name}.`, schema: z.object({ item: z.string() }) });
"""


@pytest.mark.parametrize("recorded_tools", [False, True])
@pytest.mark.parametrize("version", ["0.3.12", "1.7.5"])
def test_a_prebuilt_agent_whose_tools_fail_ask_and_command(recorded, version, recorded_tools):
    trace = recorded(
        AGENT
        + """
        const tools = [
          named("price", async ({ item }) => {
            if (item === "air") throw new Error("Not for sale");
            return "3";
          }),
          named("buy", async ({ item }, config) => {
            const content = `${lg.interrupt(`Buy ${item}?`)} ${lg.interrupt("Sure?")}`;
            return new lg.Command({
              update: { messages: [new ToolMessage({ content, tool_call_id: config.toolCall.id })] },
            });
          }),
        ];
        const agent = createReactAgent({ llm, tools, prompt: "Shop.", checkpointer: new MemorySaver() });
        for await (const event of agent.streamEvents(
          { messages: "start" },
          { ...thread(), version: "v2" },
        ));
        for (const resume of ["yes", "quite"]) await agent.invoke(new lg.Command({ resume }), thread());
        """,
        version,
        [
            {"when": "start", "calls": [["price", {"item": "tea"}], ["price", {"item": "air"}]]},
            {"when": "Not for sale", "calls": [["buy", {"item": "tea"}]]},
            {"when": "yes quite", "content": "It is on its way."},
        ],
    )

    @tool
    def price(item: str):
        """Can price."""
        assert not recorded_tools
        if item == "air":
            raise ValueError("Not for sale")
        return "3"

    @tool
    def buy(item: str, runtime: ToolRuntime):
        """Can buy."""
        assert not recorded_tools
        content = f"{interrupt(f'Buy {item}?')} {interrupt('Sure?')}"
        return Command(update={"messages": [ToolMessage(content, runtime.tool_call_id)]})

    agent = create_agent(model, [price, buy], system_prompt="Shop.", checkpointer=MemorySaver())
    result = assert_replays(trace, agent, rename={"agent": "model"}, recorded_tools=recorded_tools)
    assert (result.runs, result.model_calls) == (3, 3)


def test_an_agent_that_sends_each_tool_call_to_a_task_of_its_own(recorded):
    trace = recorded(
        AGENT
        + """
        const tools = [named("price", async () => "3"), named("buy", async () => lg.interrupt("Buy?"))];
        const agent = createReactAgent({ llm, tools, version: "v2", checkpointer: new MemorySaver() });
        await agent.invoke({ messages: "start" }, thread());
        await agent.invoke(new lg.Command({ resume: "bought" }), thread());
        """,
        replies=[
            {"when": "start", "calls": [["price", {"item": "tea"}], ["buy", {"item": "tea"}]]},
            {"when": "bought", "content": "It is on its way."},
        ],
    )

    def port(cost):
        def price(item: str):
            """Can price."""
            return cost

        def buy(item: str):
            """Can buy."""
            return interrupt("Buy?")

        return create_agent(model, [price, buy], checkpointer=MemorySaver())

    assert_replays(trace, port("3"), rename={"agent": "model"}, recorded_tools=False)
    assert_replays(trace, port("4"), rename={"agent": "model"})
    found = where(replay(trace, port("4"), rename={"agent": "model"}, recorded_tools=False))
    assert found == (2, "tools", "update.messages[0].content")


@pytest.mark.parametrize("version", ["0.3.12", "1.7.5"])
def test_a_command_to_the_parent(recorded, version):
    trace = recorded(
        """
        const leave = () =>
          new lg.Command({ graph: lg.Command.PARENT, goto: "other", update: { log: ["left"] } });
        await new StateGraph(State)
          .addNode("inner", chain({ leave }), { ends: ["other"] })
          .addNode("other", () => ({ log: ["other"] }))
          .addEdge(START, "inner")
          .compile()
          .invoke({ text: "" });
        """,
        version,
    )

    def port(goto):
        inner = chain(
            State, ("leave", lambda _: Command(graph=Command.PARENT, goto=goto, update={"log": ["left"]}))
        )
        builder = StateGraph(State).add_node("inner", inner, destinations=["other"]).add_edge(START, "inner")
        return builder.add_node(*saying("other", "other")).compile()

    assert assert_replays(trace, port("other")).nodes == 3
    assert where(replay(trace, port(END))) == (1, "inner", "route")


def test_subgraphs_that_write_one_shared_value_side_by_side(recorded):
    trace = recorded(
        """
        const Shared = Annotation.Root({ ...State.spec, seen: lg.SharedValue.on("user_id") });
        const store = new lg.InMemoryStore();
        const note = ({ text }) => ({ seen: { [`seen_${Date.now()}_${text}`]: { text } } });
        const inner = chain({ note }, { store }, Shared);
        const graph = new StateGraph(Shared)
          .addNode("each", async (sent) => ({ log: [(await inner.invoke(sent)).text] }))
          .addConditionalEdges(START, ({ text }) => [...text].map((text) => new lg.Send("each", { text })))
          .compile({ store });
        for (const text of ["abc", "de"]) await graph.invoke({ text }, thread("t", { user_id: "ana" }));
        """,
        "0.3.12",
    )

    class Shared(State):
        seen: Annotated[dict, SharedValue.on("user_id")]

    def note(state):
        return {"seen": {f"seen_{time.time_ns() // 10**6}_{state['text']}": {"text": state["text"]}}}

    inner = chain(Shared, note)
    builder = StateGraph(Shared).add_node("each", lambda sent: {"log": [inner.invoke(sent)["text"]]})
    builder.add_conditional_edges(START, lambda state: [Send("each", {"text": t}) for t in state["text"]])
    assert assert_replays(trace, builder.compile(store=MemoryStore())).nodes == 10


def test_a_search_by_meaning_needs_no_embedding_model(recorded):
    trace = recorded(
        """
        const embed = (text) => [text.includes("tea") ? 1 : 0, 1];
        const embeddings = {
          embedDocuments: async (texts) => texts.map(embed),
          embedQuery: async (text) => embed(text),
        };
        const store = new lg.InMemoryStore({ index: { dims: 2, embeddings } });
        for (const text of ["cats", "green tea"]) await store.put(["facts"], text, { text });
        const recall = async ({ text }) => ({
          log: (await store.search(["facts"], { query: text })).map((item) => item.key),
        });
        await chain({ recall }, { store }).invoke({ text: "tea" });
        """
    )

    def port(suffix=""):
        store = MemoryStore(index={"embed": lambda texts: 1 / 0, "dims": 2})

        def recall(state):
            return {"log": [item.key for item in store.search(("facts",), query=state["text"] + suffix)]}

        return chain(State, recall, store=store)

    assert_replays(trace, port())
    assert where(replay(trace, port("?"))) == (1, "recall", "store.search.query")


@dataclass
class Context:
    user_name: str
    tier: str


def test_the_config_and_the_context_reach_the_port(recorded):
    trace = recorded(
        """
        const greet = (_, { configurable, context }) => ({
          text: `${configurable.userName} ${context.tier}`,
        });
        await chain({ greet }).invoke(
          { text: "" },
          { configurable: { userName: "Ana" }, context: { tier: "gold" } },
        );
        """
    )
    builder = StateGraph(State, Context).add_edge(START, "greet")
    builder.add_node(
        "greet", lambda _, runtime: {"text": f"{runtime.context.user_name} {runtime.context.tier}"}
    )
    assert_replays(trace, builder.compile())


def test_an_app_with_several_graphs_and_savers(recorded):
    trace = recorded(
        """
        await chain({ other: () => ({}) }).invoke({ text: "" });
        const make = () =>
          new StateGraph(State)
            .addNode("main", () => ({ log: ["x"] }))
            .addNode("rare", () => ({}))
            .addConditionalEdges(START, () => "main", ["main", "rare"])
            .compile({ checkpointer: new MemorySaver() });
        for (const graph of [make(), make()]) await graph.invoke({ text: "" }, thread());
        """
    )
    builder = StateGraph(State).add_node(*saying("main", "x")).add_node(*saying("rare"))
    result = assert_replays(
        trace, builder.add_conditional_edges(START, lambda _: "main").compile(MemorySaver())
    )
    assert str(result).splitlines() == [
        "The port matches JS in 2 runs, 2 node calls, 0 model calls.",
        'No run reached "rare".',
        "Skipped 1 run of other graphs.",
    ]


OLDER_THREAD = """
    const saver = new MemorySaver();
    const graph = chain(
      { count: ({ log }) => ({ log: [log.length] }) },
      { checkpointer: saver, interruptBefore: %s },
    );
    // As if an earlier process had saved it.
    const config = { configurable: { thread_id: "t", checkpoint_ns: "" } };
    const values = {
      channel_values: { log: ["old"], "branch:to:count": null },
      channel_versions: { log: 1, "branch:to:count": 1 },
    };
    await saver.put(
      config,
      { ...lg.emptyCheckpoint(), ...values },
      { source: "loop", step: 1, parents: {} },
      {},
    );
    await graph.invoke(%s, thread());
"""


def test_a_thread_that_is_older_than_the_recording(recorded):
    graph = chain(State, ("count", lambda state: {"log": [len(state["log"])]}), checkpointer=MemorySaver())
    assert_replays(recorded(OLDER_THREAD % ("[]", '{ text: "" }')), graph)


def test_a_pause_that_is_older_than_the_recording(recorded):
    graph = chain(State, saying("count"), checkpointer=MemorySaver())
    with pytest.raises(SharedGraphError, match=r'thread "t" from a pause.*before the recording'):
        replay(recorded(OLDER_THREAD % ('["count"]', "null")), graph)


def test_a_replay_that_compared_nothing_fails(recorded):
    trace = recorded(
        """
        const graph = chain(
          { wait: () => ({}) },
          { checkpointer: new MemorySaver(), interruptBefore: ["wait"] },
        );
        await graph.invoke({ text: "" }, thread());
        """
    )
    with pytest.raises(SharedGraphError, match="nothing was compared"):
        replay(trace, chain(State, saying("wait"), checkpointer=MemorySaver(), interrupt_before=["wait"]))
