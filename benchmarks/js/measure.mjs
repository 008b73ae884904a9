// The workloads of workloads.py on LangGraph.js. Times one, as measure.py does.
// JS has one way to call a graph, so the sync and async forms of a workload are the same here.
import assert from "node:assert/strict";
import { randomBytes, randomInt, randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { createInterface } from "node:readline";
import { AIMessage, AIMessageChunk } from "@langchain/core/messages";
import * as lg from "@langchain/langgraph";

setMaxListeners(0);
const ROUND_SECONDS = 0.1;
const FIRST_ROUND_SECONDS = 1.5; // So that the JIT is warm for the others.
const UNLIMITED = { recursionLimit: 1_000_000 };
const Count = lg.Annotation.Root({ n: lg.Annotation() });
const addOne = (state) => ({ n: state.n + 1 });
const range = (size) => Array.from({ length: size }, (_, index) => index);
const text = (length) => randomBytes(length / 2).toString("hex");
const newThread = (scope) => ({ configurable: { thread_id: randomUUID(), ...scope }, ...UNLIMITED });
const saved = () => ({ checkpointer: new lg.MemorySaver() });
const user = (content) => ({ messages: [{ role: "user", content }] });

async function collect(stream) {
  const items = [];
  for await (const item of await stream) items.push(item);
  return items;
}

function line(schema, node, size, options) {
  const builder = new lg.StateGraph(schema);
  for (const i of range(size)) builder.addNode(`node${i}`, node).addEdge(i ? `node${i - 1}` : lg.START, `node${i}`);
  return builder.compile(options);
}

function looping(size) {
  return new lg.StateGraph(Count).addNode("step", addOne).addEdge(lg.START, "step")
    .addConditionalEdges("step", (state) => (state.n < size ? "step" : lg.END)).compile(saved());
}

async function scripted(reply) {
  const { BaseChatModel } = await import("@langchain/core/language_models/chat_models");
  const { ChatGenerationChunk } = await import("@langchain/core/outputs");
  return new (class extends BaseChatModel {
    _llmType() { return "scripted"; }
    bindTools() { return this; }
    async _generate(messages) { return { generations: [{ text: "", message: reply(messages) }] }; }
    async *_streamResponseChunks(messages, options, manager) {
      for (const word of reply(messages).content.match(/\S+ /g)) {
        const chunk = new ChatGenerationChunk({ text: word, message: new AIMessageChunk(word) });
        yield chunk;
        await manager?.handleLLMNewToken(word, undefined, undefined, undefined, undefined, { chunk });
      }
    }
  })({});
}

function chain(size) {
  const graph = line(Count, addOne, size);
  return async () => assert.equal((await graph.invoke({ n: 0 }, UNLIMITED)).n, size);
}

function fanOut(size) {
  const Results = lg.Annotation.Root({ results: lg.Annotation({ reducer: (a, b) => a.concat(b), default: () => [] }) });
  const graph = new lg.StateGraph(Results).addNode("work", (job) => ({ results: [job.item] }))
    .addConditionalEdges(lg.START, () => range(size).map((item) => new lg.Send("work", { item }))).compile();
  return async () => assert.equal((await graph.invoke({ results: [] })).results.at(size - 1), size - 1);
}

function chat(size, database) {
  const builder = () => new lg.StateGraph(lg.MessagesAnnotation)
    .addNode("talk", () => ({ messages: [new AIMessage(text(300))] })).addEdge(lg.START, "talk");
  return async () => {
    const graph = builder().compile(database ? { checkpointer: database } : saved());
    const config = newThread();
    let result;
    for (const _ of range(size)) result = await graph.invoke(user(text(300)), config);
    assert.equal(result.messages.length, 2 * size);
  };
}

function functional(size) {
  const add = lg.task("add", addOne);
  const flow = lg.entrypoint({ name: "flow", ...saved() }, async (state) => {
    for (const _ of range(size / 2)) state = await add(state);
    return (await Promise.all(range(size / 2).map(() => add(state)))).reduce((sum, each) => sum + each.n, 0);
  });
  return async () => assert.equal(await flow.invoke({ n: 0 }, newThread()), (size / 2) * (size / 2 + 1));
}

async function events(size) {
  const said = "word ".repeat(50);
  const model = await scripted(() => new AIMessage(said));
  const steps = range(size - 1).map((index) => [`node${index}`, () => ({ messages: [] })]);
  steps.push(["talk", async (state) => ({ messages: [await model.invoke(state.messages)] })]);
  const graph = new lg.StateGraph(lg.MessagesAnnotation).addSequence(steps).addEdge(lg.START, steps[0][0]).compile();
  return async () => {
    const all = await collect(graph.streamEvents(user("go"), { version: "v2", ...UNLIMITED }));
    const tokens = all.filter((each) => each.event === "on_chat_model_stream");
    assert.equal(tokens.map((each) => each.data.chunk.content).join(""), said);
  };
}

const WORKLOADS = {
  events, functional, functional_async: functional,
  chain, chain_async: chain, chain_sync_nodes_async: chain, cold_start: chain,
  fan_out: fanOut, fan_out_async: fanOut,
  saved_loop(size) {
    const graph = looping(size);
    return async () => assert.equal((await collect(graph.stream({ n: 0 }, newThread()))).at(size - 1).step.n, size);
  },
  pause_and_resume(size) {
    const graph = line(Count, line(Count, (state) => ({ n: state.n + lg.interrupt("How many?") }), 1), size, saved());
    return async () => {
      const config = newThread();
      let result = await graph.invoke({ n: 0 }, config);
      while (result.__interrupt__) result = await graph.invoke(new lg.Command({ resume: 2 }), config);
      assert.equal(result.n, 2 * size);
    };
  },
  chat_memory: (size) => chat(size),
  async chat_sqlite(size) {
    const { SqliteSaver } = await import("@langchain/langgraph-checkpoint-sqlite");
    return chat(size, SqliteSaver.fromConnString("threads.db"));
  },
  async chat_postgres(size) {
    const { PostgresSaver } = await import("@langchain/langgraph-checkpoint-postgres");
    const saver = PostgresSaver.fromConnString(process.env.BENCH_POSTGRES);
    await saver.setup();
    return chat(size, saver);
  },
  async agent(size, middleware = [], atOnce = size) {
    const [{ createAgent, tool }, { z }] = await Promise.all([import("langchain"), import("zod")]);
    const schema = z.object({ number: z.number().int() });
    const double = tool(({ number }) => String(number * 2), { name: "double", description: "Double a number.", schema });
    const model = await scripted((messages) => {
      const done = ((messages.length - 1) / (atOnce + 1)) * atOnce;
      if (done === size) return new AIMessage(`The last is ${messages.at(-1).content}.`);
      const calls = range(atOnce).map((at) => ({ name: "double", args: { number: done + at }, id: `c${done + at}` }));
      return new AIMessage({ content: "", tool_calls: calls });
    });
    const graph = createAgent({ model, tools: [double], middleware, ...saved() });
    return async () => {
      const { messages } = await graph.invoke(user("go"), newThread());
      assert.equal(messages.at(size + size / atOnce + 1).content, `The last is ${2 * size - 2}.`);
    };
  },
  async agent_in_a_row(size) {
    return this.agent(size, [], 1);
  },
  async agent_middleware(size) {
    const { modelCallLimitMiddleware, piiMiddleware, toolRetryMiddleware } = await import("langchain");
    return this.agent(size, [piiMiddleware("email"), modelCallLimitMiddleware({ runLimit: 10 }), toolRetryMiddleware()]);
  },
  async tokens(size) {
    const said = "word ".repeat(size);
    const model = await scripted(() => new AIMessage(said));
    const graph = line(lg.MessagesAnnotation, async (state) => ({ messages: [await model.invoke(state.messages)] }), 1);
    return async () => {
      const chunks = await collect(graph.stream(user("go"), { streamMode: "messages" }));
      assert.equal(chunks.map(([chunk]) => chunk.content).join(""), said);
    };
  },
  async facts(size) {
    const store = new lg.InMemoryStore();
    const of = (id) => ["scoped", "user_id", "info", id];
    // Ids of one length, because this store matches a namespace by the start of its text.
    const id = (number) => `u${String(number).padStart(8, "0")}`;
    for (const number of range(size)) for (const i of range(20)) await store.put(of(id(number)), `fact${i}`, { fact: text(60) });
    const graph = line(Count, async (state, { configurable }) => {
      const known = (await store.search(of(configurable.user_id), { limit: 100 })).map((item) => item.value.fact);
      await store.put(of(configurable.user_id), "fact3", { fact: text(60) });
      return { n: known.length };
    }, 1, { ...saved(), store });
    return async () => assert.equal((await graph.invoke({ n: 0 }, newThread({ user_id: id(randomInt(size)) }))).n, 20);
  },
  async pydantic_state(size) {
    const { z } = await import("zod");
    const lines = z.array(z.object({ product: z.string(), cents: z.number().int() }));
    const graph = line(z.object({ n: z.number(), customer: z.string(), lines }), (s) => ({ n: s.n + s.lines[1].cents }), size);
    const given = { n: 0, customer: "c", lines: range(10).map((cents) => ({ product: `p${cents}`, cents })) };
    return async () => assert.equal((await graph.invoke(given, UNLIMITED)).n, size);
  },
  async large_value(size) {
    const graph = line(lg.Annotation.Root({ ...Count.spec, rows: lg.Annotation() }), addOne, 12, saved());
    const config = newThread();
    await graph.invoke({ n: 0, rows: range(size).map((id) => ({ id, text: text(80) })) }, config);
    return async () => assert.equal((await graph.invoke({ n: 0 }, config)).rows.at(-1).id, size - 1);
  },
  async history(size) {
    const [graph, config] = [looping(size), newThread()];
    await graph.invoke({ n: 0 }, config);
    return async () => assert.equal((await collect(graph.getStateHistory(config))).at(size).values.n, 0);
  },
  async store_search(size) {
    const store = new lg.InMemoryStore();
    for (const i of range(size)) await store.put(["docs", `shelf${i % 10}`], `doc${i}`, { topic: `t${i % (size / 10)}`, text: text(200) });
    return async () => assert.equal((await store.search(["docs"], { filter: { topic: `t${randomInt(size / 10)}` }, limit: 20 })).length, 10);
  },
  compile: (size) => () => assert.ok(line(Count, addOne, size).invoke),
};

const name = process.argv[2];

function cpuTime() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

async function oneRound(run, seconds) {
  const [cpu, wall] = [[], []];
  const end = cpuTime() + seconds * 1000;
  do {
    const [cpuBefore, before] = [cpuTime(), performance.now()];
    await run();
    wall.push(performance.now() - before);
    cpu.push(Math.min(cpuTime() - cpuBefore, wall.at(-1))); // The JIT's and the collector's threads do not count.
  } while (cpuTime() < end);
  return [cpu, wall].map((times) => times.sort((a, b) => a - b)[times.length >> 1]);
}

const runs = {};
let seconds = name === "cold_start" ? 0 : FIRST_ROUND_SECONDS;
for await (const size of createInterface({ input: process.stdin })) {
  runs[size] ??= await WORKLOADS[name](Number(size));
  console.log(...(await oneRound(runs[size], seconds)), process.resourceUsage().maxRSS / 1024);
  seconds = ROUND_SECONDS;
}
process.exit();
