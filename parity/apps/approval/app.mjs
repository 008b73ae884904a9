// Drafts the reply to a refund request. A large refund goes to a subgraph that asks a manager.

import { randomUUID } from "node:crypto";
import { Annotation, Command, END, MemorySaver, START, StateGraph, interrupt } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";

const State = Annotation.Root({
  request: Annotation(),
  ticketId: Annotation(),
  draftReply: Annotation(),
  risk: Annotation(),
  verdict: Annotation(),
  auditLog: Annotation({ reducer: (log, lines) => [...new Set([...log, ...lines])], default: () => [] }),
});
const model = new ChatOpenAI({ model: "gpt-4o" });

function askManager({ ticketId, request, draftReply }) {
  const answer = interrupt({ ticketId, amount: request.amount, draftReply });
  if (answer.feedback) return new Command({ goto: "revise", update: { verdict: answer.feedback } });
  return new Command({
    goto: END,
    update: { verdict: answer.approved === true ? "approved" : "refused", auditLog: ["reviewed"] },
  });
}

async function revise({ draftReply, verdict }) {
  const reply = await model.invoke(`Revise this reply. Feedback: ${verdict}\n\n${draftReply}`);
  return { draftReply: reply.text, auditLog: ["revised"] };
}

const approval = new StateGraph(State)
  .addNode("askManager", askManager, { ends: ["revise", END] })
  .addNode("revise", revise)
  .addEdge(START, "askManager")
  .addEdge("revise", "askManager")
  .compile();

async function draft({ request }) {
  const reply = await model.invoke([
    ["system", "You answer refund requests, briefly and politely."],
    ["user", JSON.stringify(request)],
  ]);
  return { draftReply: reply.text, auditLog: ["drafted"] };
}

const graph = new StateGraph(State)
  .addNode("openTicket", () => ({ ticketId: `T-${randomUUID()}`, auditLog: ["opened"] }))
  .addNode("draft", draft)
  .addNode("scoreRisk", ({ request }) => ({ risk: request.amount >= 100 ? "high" : "low" }))
  .addNode("triage", ({ risk }) => (risk === "low" ? { verdict: "approved" } : {}))
  .addNode("approval", approval)
  .addNode("sendReply", ({ ticketId, verdict }) => ({ auditLog: [`${verdict} ${ticketId}`] }))
  .addEdge(START, "openTicket")
  .addEdge(START, "scoreRisk")
  .addEdge("openTicket", "draft")
  .addEdge(["draft", "scoreRisk"], "triage")
  .addConditionalEdges("triage", ({ verdict }) => (verdict ? "sendReply" : "approval"), [
    "sendReply",
    "approval",
  ])
  .addEdge("approval", "sendReply")
  .compile({ checkpointer: new MemorySaver(), interruptBefore: ["sendReply"] });

const small = { configurable: { thread_id: "small" } };
await graph.invoke({ request: { item: "mug", amount: 12.5 } }, small);
await graph.updateState(small, { draftReply: "Your refund is on its way." });
console.log(await graph.invoke(null, small));

const large = { configurable: { thread_id: "large" } };
await graph.invoke({ request: { item: "sofa", amount: 100 } }, large);
const { __interrupt__: asked } = await graph.invoke(
  new Command({ resume: { feedback: "Apologise first." } }),
  large,
);
await graph.invoke(new Command({ resume: { [asked[0].id]: { approved: true } } }), large);
console.log(await graph.invoke(null, large));
