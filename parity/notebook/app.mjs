// The graph of LangGraph.js's guide "How to share state between threads", with a scripted model.

import { randomUUID } from "node:crypto";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, ToolMessage } from "@langchain/core/messages";
import {
  Annotation,
  END,
  MemorySaver,
  MemoryStore,
  START,
  SharedValue,
  StateGraph,
} from "@langchain/langgraph";
import { z } from "zod";

const saving = (id, fact, topic) => ({
  content: "",
  tool_calls: [{ type: "tool_call", id, name: "Info", args: { fact, topic } }],
});
const replies = [
  { content: "Hello! How can I assist you today?" },
  saving("call_pizza", "The user likes pepperoni pizza", "Food Preferences"),
  saving("call_city", "The user just moved to San Francisco", "Location"),
  { content: "As you are new to San Francisco and like pepperoni, start with Tony's Pizza Napoletana." },
  { content: "Gladly. Which city are you in, and is there anything that you do not eat?" },
];

class Scripted extends BaseChatModel {
  _llmType() {
    return "scripted";
  }

  async _generate() {
    const message = new AIMessage(replies.shift());
    return { generations: [{ text: message.content, message }] };
  }
}

const schema = z.object({
  fact: z.string().describe("One thing that is true of the user"),
  topic: z.string().describe("What that fact is about"),
});
const model = new Scripted({}).bind({
  tools: [{ name: "Info", description: "Save a fact about the user", schema }],
});

const State = Annotation.Root({
  messages: Annotation({ reducer: (earlier, added) => earlier.concat(added), default: () => [] }),
  info: SharedValue.on("user_id"),
});

async function callModel({ messages, info }) {
  const facts = Object.values(info).map((entry) => entry.fact);
  const content = `You are an assistant with a memory. You know this about the user:
<info>
${facts.join("\n")}
</info>
Whenever the user tells you something new about themselves, save it with the Info tool.`;
  return { messages: [await model.invoke([{ role: "system", content }, ...messages])] };
}

function updateMemory({ messages }) {
  const calls = messages.at(-1).tool_calls;
  return {
    messages: calls.map((call) => new ToolMessage({ content: "Saved!", tool_call_id: call.id })),
    info: Object.fromEntries(calls.map((call) => [randomUUID(), call.args])),
  };
}

const graph = new StateGraph(State)
  .addNode("call_model", callModel)
  .addNode("update_memory", updateMemory)
  .addEdge(START, "call_model")
  .addConditionalEdges("call_model", ({ messages }) =>
    messages.at(-1).tool_calls.length ? "update_memory" : END,
  )
  .addEdge("update_memory", END)
  .compile({ checkpointer: new MemorySaver(), store: new MemoryStore() });

const dinner = "where and what should i eat for dinner? Can you list some restaurants?";
const turns = [
  ["1", "1", "hi"],
  ["1", "1", "i like pepperoni pizza"],
  ["1", "1", "i also just moved to SF"],
  ["2", "1", dinner],
  ["3", "2", dinner],
];
for (const [thread_id, user_id, content] of turns) {
  const config = { configurable: { thread_id, user_id }, streamMode: "updates" };
  const chunks = [];
  for await (const chunk of await graph.stream({ messages: [{ role: "user", content }] }, config))
    chunks.push(chunk);
  console.log(JSON.stringify(chunks));
}
