// The JS SDK's client, against a running server.
import { deepEqual, equal, ok, rejects } from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { Client } from "@langchain/langgraph-sdk";
import { DONE, all, client, connection, human, newGate, newThread, textsOf, until } from "./support.mjs";

const input = { log: ["in"] };
const named = (parts, name) => parts.filter(({ event }) => event === name).map(({ data }) => data);

test("a tool's round trip, in each mode that front ends read", async () => {
  const thread = await newThread();
  const streamMode = ["values", "updates", "messages-tuple", "events", "tools"];
  const parts = await all(client.runs.stream(thread, "chat", { input: human("weather in Rome"), streamMode }));
  const { messages } = (await client.threads.getState(thread)).values;
  deepEqual(named(parts, "values").at(-1).messages, messages);
  deepEqual(named(parts, "updates").flatMap(Object.keys), ["model", "tools", "model"]);

  const pieces = named(parts, "messages").map(([piece]) => piece);
  deepEqual(pieces[0].tool_call_chunks.map(({ name, args }) => [name, args]), [["weather", '{"city":"Rome"}']]);
  deepEqual(textsOf(pieces.filter(({ id }) => id === messages[3].id)), ["It ", "is ", "sunny"]);
  ok(named(parts, "events").some(({ event, name }) => event === "on_tool_end" && name === "weather"));
  equal(named(parts, "tools")[0].toolCallId, messages[2].tool_call_id);
});

test("the thread list has titles, and is the user's own", async () => {
  const thread = await newThread();
  await client.runs.wait(thread, "nested", { input: human("first words") });
  const query = { metadata: { graph_id: "nested" }, ids: [thread] };
  const [found] = await client.threads.search(query);
  equal(textsOf(found.values.messages)[0], "first words");
  const other = new Client({ ...connection, apiKey: "bob" });
  deepEqual(await other.threads.search(query), []);
  await rejects(other.threads.getState(thread), { status: 404 });
});

test("a client that is cut off reconnects, and gets each event once", async () => {
  const [config, open] = newGate();
  let cutOff;
  async function fragile(url, options) {
    const response = await fetch(url, options);
    const link = new TransformStream({ start: (controller) => (cutOff = controller.error.bind(controller)) });
    return new Response(response.body.pipeThrough(link), response);
  }
  const cut = new Client({ ...connection, callerOptions: { fetch: fragile } });
  const options = { input, config, streamMode: ["custom", "updates"], streamResumable: true, reconnectDelayMs: () => 0 };
  const seen = [];
  for await (const { event, data } of cut.runs.stream(await newThread(), "steps", options)) {
    seen.push(event === "updates" ? Object.keys(data)[0] : event);
    if (data === "second") {
      cutOff(new TypeError("terminated"));
      open();
    }
  }
  deepEqual(seen.filter((name) => name !== "end"), ["metadata", "custom", "first", "custom", "second", "third"]);
});

test("hanging up cancels a run only if the client said so", async () => {
  for (const [onDisconnect, status] of [["cancel", "interrupted"], ["continue", "success"]]) {
    const [config, open] = newGate();
    const thread = await newThread();
    const hangUp = new AbortController();
    const options = { input, config, onDisconnect, streamMode: "custom", signal: hangUp.signal };
    for await (const { data } of client.runs.stream(thread, "steps", options)) if (data === "second") break;
    hangUp.abort();
    if (status === "success") open();
    await until(async () => equal((await client.runs.list(thread))[0].status, status));
  }
});

test("a run goes on from an edit of an earlier checkpoint", async () => {
  const thread = await newThread();
  deepEqual(await client.runs.wait(thread, "steps", { input }), { log: DONE });
  const before = (await client.threads.getHistory(thread)).find(({ next }) => next[0] === "third");
  const edit = { values: { log: ["edit"] }, asNode: "second", checkpoint: before.checkpoint };
  const { checkpoint } = await client.threads.updateState(thread, edit);
  const { log } = await client.runs.wait(thread, "steps", { input: null, checkpoint });
  deepEqual(log, ["in", "first", "second", "edit", "third"]);
});

test("the thread protocol replays the same events to each reader", async () => {
  const id = randomUUID();
  const starter = client.threads.stream(id, { assistantId: "nested" });
  await starter.run.start({ input: human("weather in Rome") });
  await starter.close();
  async function read() {
    const thread = client.threads.stream(id, { assistantId: "nested" });
    const events = await all(await thread.subscribe(["messages", "tools", "lifecycle", "checkpoints", "values"]));
    await thread.close();
    return events;
  }
  const live = await read();
  deepEqual(await read(), live);
  const at = (method) => live.filter((event) => event.method === method).map(({ params }) => params);
  equal(at("lifecycle").at(-1).data.event, "completed");
  deepEqual(at("tools").map(({ data }) => data.event), ["tool-started", "tool-finished"]);
  const blocks = at("messages").filter(({ data }) => data.event === "content-block-finish");
  deepEqual(blocks.map(({ data }) => data.content.args ?? data.content.text), [{ city: "Rome" }, "It is sunny"]);
  for (const [place, event] of live.entries()) {
    if (event.method === "values") equal(live[place - 1].method, "checkpoints");
  }
});

test("the thread protocol takes input to a paused thread as its answer", async () => {
  const id = await newThread();
  await client.runs.wait(id, "chat", { input: human("weather in Oslo") });
  const thread = client.threads.stream(id, { assistantId: "chat" });
  const { run_id } = await thread.run.start({ input: "cold" });
  await thread.close();
  equal(textsOf((await client.runs.join(id, run_id)).messages).at(-1), "It is cold");
});
