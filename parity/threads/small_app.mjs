// An app that every release from 0.2 on can run. small_app.py is its port.
//
//   node small_app.mjs turn,turn,finish SQLITE_FILE [POSTGRES_URL]
//
// A turn finishes what was waiting, starts again and stops. It prints the threads' states in each database.
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, HumanMessage } from "@langchain/core/messages";
import * as lg from "@langchain/langgraph";
import { PostgresSaver } from "@langchain/langgraph-checkpoint-postgres";
import { SqliteSaver } from "@langchain/langgraph-checkpoint-sqlite";

const { Annotation, Command, MessagesAnnotation, START, Send, StateGraph, interrupt } = lg;

class Counter extends BaseChatModel {
  _llmType() {
    return "counter";
  }
  async _generate(messages) {
    return { generations: [{ text: "", message: new AIMessage(`seen ${messages.length}`) }] };
  }
}

const stepLog = Annotation({ reducer: (a, b) => a.concat(b), default: () => [] });
const asking = { topicName: Annotation(), givenAnswer: Annotation() };
const review = new StateGraph(Annotation.Root(asking))
  .addNode("askUser", ({ topicName }) => ({ givenAnswer: topicName === "asking" ? interrupt("sure?") : "none" }))
  .addEdge(START, "askUser")
  .compile();
const builder = new StateGraph(Annotation.Root({ ...MessagesAnnotation.spec, ...asking, stepLog }))
  .addNode("makePlan", async ({ messages }) => ({ messages: [await new Counter({}).invoke(messages)] }))
  .addNode("sideJob", () => ({ stepLog: ["side"] }))
  .addNode("doWork", ({ topicName }) => ({ stepLog: [topicName] }))
  .addNode("sumUp", () => ({ stepLog: ["sum"] }))
  .addNode("review", review)
  .addNode("wrapUp", ({ givenAnswer }) => ({ stepLog: [givenAnswer] }))
  .addEdge(START, "makePlan")
  .addEdge(START, "sideJob")
  .addConditionalEdges("makePlan", () => ["x", "y"].map((topicName) => new Send("doWork", { topicName })))
  .addEdge("doWork", "sumUp")
  .addConditionalEdges("sumUp", () => "review")
  .addEdge(["sideJob", "review"], "wrapUp");

// Where each thread stops: with Sends due, at a plain edge, at a router's choice, and inside a subgraph.
const stops = { sends: ["doWork"], edge: ["sumUp"], routed: ["review"], ...(interrupt && { asking: [] }) };

async function serve(checkpointer, action) {
  await checkpointer.setup();
  const graph = builder.compile({ checkpointer });
  const states = {};
  for (const [id, interruptBefore] of Object.entries(stops)) {
    const config = { configurable: { thread_id: id } };
    const { next } = await graph.getState(config);
    if (next.length) await graph.invoke(id === "asking" ? new Command({ resume: "yes" }) : null, config);
    const input = { topicName: id, messages: [new HumanMessage("hi")] };
    if (action !== "finish") await graph.invoke(input, { ...config, interruptBefore });
    const { values } = await graph.getState(config);
    states[id] = { log: values.stepLog, said: values.messages.map((each) => each.content) };
  }
  return states;
}

const [actions, file, url] = process.argv.slice(2);
const savers = { sqlite: SqliteSaver.fromConnString(file), ...(url && { postgres: PostgresSaver.fromConnString(url) }) };
const printed = {};
for (const action of actions.split(",")) {
  for (const [name, saver] of Object.entries(savers)) printed[name] = await serve(saver, action);
}
process.stdout.write(JSON.stringify(printed), () => process.exit(0));
