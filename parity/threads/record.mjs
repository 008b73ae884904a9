// Has LangGraph.js leave the threads of cases.mjs in a database, copy them, and continue them.
//
//   node record.mjs SQLITE_FILE SQLITE_COPY
//   node record.mjs POSTGRES_URL SCHEMA_FOR_THE_COPY SCHEMA_FOR_JS
//
// It prints what JS showed of each thread at the time of the copy, and after each later call.
import { createRequire } from "node:module";
import { Command } from "@langchain/langgraph";
import { PostgresSaver } from "@langchain/langgraph-checkpoint-postgres";
import { SqliteSaver } from "@langchain/langgraph-checkpoint-sqlite";
import { graphs, store, threads, world } from "./cases.mjs";

const { version } = createRequire(import.meta.url)("@langchain/langgraph/package.json");
const [database, copy, own] = process.argv.slice(2);
const postgres = database.startsWith("postgres");
const checkpointer = postgres
  ? PostgresSaver.fromConnString(database, { schema: own })
  : SqliteSaver.fromConnString(database);
await checkpointer.setup();

async function makeCopy() {
  if (!postgres) return checkpointer.db.prepare("VACUUM INTO ?").run(copy);
  // The import gets the very rows that JS wrote, and JS goes on in the copy.
  await checkpointer.pool.query(`ALTER SCHEMA ${own} RENAME TO ${copy}`);
  await PostgresSaver.fromConnString(database, { schema: own }).setup();
  for (const table of ["checkpoints", "checkpoint_blobs", "checkpoint_writes"]) {
    await checkpointer.pool.query(`INSERT INTO ${own}.${table} SELECT * FROM ${copy}.${table}`);
  }
  if (version === "0.3.12") return;
  const { PostgresStore } = await import("@langchain/langgraph-checkpoint-postgres/store");
  const items = PostgresStore.fromConnString(database, { schema: copy });
  await items.setup();
  await items.put(["memories", "ann"], "z:first", { likes: "tea", nested: { camelCase: [1, null] } });
  await items.put(["memories", "ann"], "a:second", { likes: "jam" }, undefined, { ttl: 60 });
  await items.put(["memories", "ann"], "z:first", { likes: "coffee", nested: { camelCase: [1, null] } });
  await items.put(["memories", "bob"], "expired", { likes: "rice" }, undefined, { ttl: 0.0001 });
}

const plain = (value) =>
  JSON.parse(
    JSON.stringify(value ?? null, function (key, item) {
      const message = this[key];
      if (typeof item === "bigint") return String(item);
      if (!message?.getType) return item;
      return [message.getType(), message.content, (message.tool_calls ?? []).map((c) => [c.name, c.args, c.id])];
    }),
  );

const open = (result) => (result?.__interrupt__ ?? []).map((i) => ({ id: i.id ?? i.interrupt_id, value: i.value }));

async function history(graph, config) {
  const all = [];
  for await (const snapshot of graph.getStateHistory(config)) all.push(snapshot);
  return all;
}

async function look(graph, config) {
  const all = await history(graph, config);
  const ids = all.map((each) => each.config.configurable.checkpoint_id);
  return plain({
    values: (await graph.getState(config)).values,
    history: all.map((each, place) => ({
      id: ids[place],
      parent: ids.indexOf(each.parentConfig?.configurable.checkpoint_id),
      source: each.metadata.source,
      step: each.metadata.step,
      values: each.values,
      tasks: each.tasks.map((task) => task.name),
    })),
  });
}

async function call({ graph, config, ...thread }, step) {
  Object.assign(world, { ran: [], broken: step.broken ?? [] });
  const at = step.back ? (await history(graph, config))[step.back].config.configurable : {};
  const inside = step.inside ? (await graph.getState(config)).tasks[0].state.configurable : {};
  const options = { configurable: { ...config.configurable, ...at, ...inside }, durability: step.durability };
  if (step.update) return graph.updateState(options, step.update, step.as).then(() => ({ ran: [], asking: [] }));
  const asking = thread.seen.at(-1)?.asking;
  const answers = Object.entries(step.answer ?? {}).map(([place, answer]) => [asking[place].id, answer]);
  const resume = step.answer ? Object.fromEntries(answers) : step.resume;
  try {
    const result = await graph.invoke(resume ? new Command({ resume, update: step.with }) : step.input, options);
    const { __interrupt__, ...values } = result ?? {};
    const questions = open(result).sort((a, b) => JSON.stringify(a.value).localeCompare(JSON.stringify(b.value)));
    return plain({ result: values, asking: questions, ran: world.ran.sort() });
  } catch (error) {
    if (!step.broken) throw error;
    return { asking: [] };
  }
}

const chosen = Object.entries(threads).filter(([, [, , , { only = version } = {}]]) => only === version);
const running = [];
for (const [id, [name, before, after, { user } = {}]] of chosen) {
  const [builder, options] = [graphs[name]()].flat();
  const graph = builder.compile({ checkpointer, store, ...options });
  const config = { configurable: { thread_id: Number(id) || id, ...(user && { user_id: user }) } };
  const thread = { id, name, user, after, graph, config, seen: [] };
  for (const step of before) thread.seen.push(await call(thread, step));
  thread.left = { asking: thread.seen.at(-1).asking, ...(after.length && (await look(graph, config))) };
  running.push(thread);
}
await makeCopy();

const recorded = {};
for (const thread of running) {
  const { id, name, user, left, after, graph, config, seen } = thread;
  const calls = [];
  for (const step of after) {
    seen.push(await call(thread, step));
    calls.push({ step, ...seen.at(-1) });
  }
  recorded[id] = { graph: name, user, left, calls, ...(after.length && { end: await look(graph, config) }) };
}
process.stdout.write(JSON.stringify(recorded), () => process.exit(0));
