// An agent that keeps notes about each user in the store, and their preferences in a shared value.

const { randomUUID } = require("node:crypto");
const { tool } = require("@langchain/core/tools");
const lg = require("@langchain/langgraph");
const { ToolNode, toolsCondition } = require("@langchain/langgraph/prebuilt");
const { ChatOpenAI } = require("@langchain/openai");
const { z } = require("zod");

const State = lg.Annotation.Root({
  ...lg.MessagesAnnotation.spec,
  turnCount: lg.Annotation({ reducer: (count, more) => count + more, default: () => 0 }),
  preferences: lg.SharedValue.on("userId"),
});

const saveNote = tool(
  async ({ text, importance, noteId }, config) => {
    const id = noteId ?? randomUUID();
    await config.store.put(["notes", config.configurable.userId], id, {
      text,
      importance,
      savedAt: new Date().toISOString(),
    });
    return `Saved note ${id}`;
  },
  {
    name: "save_note",
    description: "Save a note about the user, or replace one.",
    schema: z.object({
      text: z.string().describe("What to remember"),
      importance: z.number().min(0).max(1).default(0.5),
      noteId: z.string().optional().describe("The note to replace"),
    }),
  },
);

const model = new ChatOpenAI({
  model: "gpt-4o-mini",
  configuration: { baseURL: process.env.OPENAI_BASE_URL },
});

function readPreferences(state) {
  const [, language] = /answer in (\w+)/i.exec(state.messages.at(-1).content) ?? [];
  return { turnCount: 1, preferences: language ? { language: { name: language, since: Date.now() } } : {} };
}

async function callModel(state, config) {
  const items = await config.store.search(["notes", config.configurable.userId]);
  const notes = items.map((item) => ({
    id: item.key,
    text: item.value.text,
    importance: item.value.importance,
  }));
  const system = [
    `You are a personal assistant. It is ${new Date().toISOString()}.`,
    `Answer in ${state.preferences.language?.name ?? "English"}.`,
    `Your notes: ${JSON.stringify(notes, null, 2)}`,
  ].join("\n");
  return {
    messages: await model
      .bindTools([saveNote])
      .invoke([{ role: "system", content: system }, ...state.messages]),
  };
}

const store = new lg.InMemoryStore();
const graph = new lg.StateGraph(State)
  .addNode("readPreferences", readPreferences)
  .addNode("callModel", callModel)
  .addNode("tools", new ToolNode([saveNote]))
  .addEdge(lg.START, "readPreferences")
  .addEdge("readPreferences", "callModel")
  .addConditionalEdges("callModel", toolsCondition, ["tools", lg.END])
  .addEdge("tools", "callModel")
  .compile({ checkpointer: new lg.MemorySaver(), store });

async function main() {
  await store.put(["notes", "zoe"], "from-signup", {
    text: "Lives in Malmö",
    importance: 1,
    savedAt: "2024-05-01T09:00:00.000Z",
  });
  for (const [userId, thread_id, content] of [
    ["ana", "a1", "My dog is called Biscuit."],
    ["ana", "a1", "Please answer in French from now on."],
    ["ana", "a2", "Correction: her name is Brioche."],
    ["zoe", "z1", "What do you know about me?"],
    ["ana", "a3", "What do you know about me?"],
  ]) {
    const { messages } = await graph.invoke(
      { messages: [{ role: "user", content }] },
      { configurable: { userId, thread_id } },
    );
    console.log(messages.at(-1).content);
  }
}

main();
