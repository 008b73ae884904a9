// The app's front end: `node client.mjs ask|answer URL`. It prints what the server tells it.
import { Client } from "@langchain/langgraph-sdk";

const [action, apiUrl] = process.argv.slice(2);
const client = new Client({ apiUrl, apiKey: null });
const decide = (thread, assistant, verdict) =>
  client.runs.wait(thread.thread_id, assistant.assistant_id, { command: { resume: verdict } });

// One request is decided, and another is left waiting.
async function ask() {
  const config = { configurable: { replyTone: "warm" } };
  const assistant = await client.assistants.create({ graphId: "refunds", name: "Shop", config });
  for (const orderId of ["mug", "sofa"]) {
    const thread = await client.threads.create({ metadata: { orderId } });
    const input = { orderId, messages: [{ role: "user", content: `Refund my ${orderId}.` }] };
    await client.runs.wait(thread.thread_id, assistant.assistant_id, { input });
    if (orderId === "mug") await decide(thread, assistant, "refused");
  }
  return {};
}

// It knows no ids, and so must find the assistant and the thread.
async function answer() {
  const assistants = await client.assistants.search({ graphId: "refunds" });
  const assistant = assistants.find((each) => each.name === "Shop");
  const [thread] = await client.threads.search({ metadata: { orderId: "sofa" } });
  const { next, tasks } = await client.threads.getState(thread.thread_id);
  const { messages, ...values } = await decide(thread, assistant, "approved");
  const { items } = await client.store.searchItems(["verdicts"]);
  return {
    assistant: [assistant.assistant_id, assistant.config],
    thread: [thread.thread_id, thread.status, thread.metadata, thread.created_at.slice(0, 19)],
    next,
    asked: tasks[0].interrupts.map(({ id, value }) => ({ id, value })),
    values,
    messages: messages.map(({ id, type, content }) => [id, type, content]),
    filed: Object.fromEntries(items.map(({ key, value }) => [key, value])),
  };
}

console.log(JSON.stringify(await { ask, answer }[action]()));
