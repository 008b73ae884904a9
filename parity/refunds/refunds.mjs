// Drafts the reply to a refund request, asks a manager, and files the verdict. refunds.py is its port.
import { Annotation, MessagesAnnotation, START, StateGraph, interrupt } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";

const State = Annotation.Root({ ...MessagesAnnotation.spec, orderId: Annotation(), verdict: Annotation() });
const SYSTEM_PROMPT = "You answer refund requests. Your tone is ";
const model = new ChatOpenAI({ model: "gpt-4o" });

async function draftReply({ messages }, { configurable }) {
  return { messages: [await model.invoke([["system", SYSTEM_PROMPT + configurable.replyTone], ...messages])] };
}

function askManager({ orderId, messages }) {
  return { verdict: interrupt({ orderId, draft: messages.at(-1).text }) };
}

async function fileVerdict({ orderId, verdict }, { store, configurable }) {
  await store.put(["verdicts"], orderId, { verdict, tone: configurable.replyTone });
  return {};
}

export const graph = new StateGraph(State)
  .addNode("draftReply", draftReply)
  .addNode("askManager", askManager)
  .addNode("fileVerdict", fileVerdict)
  .addEdge(START, "draftReply")
  .addEdge("draftReply", "askManager")
  .addEdge("askManager", "fileVerdict")
  .compile();
