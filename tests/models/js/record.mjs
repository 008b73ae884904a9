// Prints what LangGraph.js puts on the `messages` stream. To record it again, in this folder:
//   npm install && node record.mjs > messages.json
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, AIMessageChunk } from "@langchain/core/messages";
import { ChatGenerationChunk } from "@langchain/core/outputs";
import { tool } from "@langchain/core/tools";
import { MessagesAnnotation, StateGraph } from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { z } from "zod";

class Whole extends BaseChatModel {
  constructor(text) {
    super({});
    this.text = text;
  }
  _llmType() {
    return "scripted";
  }
  async _generate() {
    return { generations: [{ text: this.text, message: new AIMessage(this.text) }] };
  }
}

class Words extends Whole {
  async *_streamResponseChunks(_messages, _options, run) {
    for (const text of this.text.match(/\S+\s*/g)) {
      const chunk = new ChatGenerationChunk({ text, message: new AIMessageChunk(text) });
      yield chunk;
      await run?.handleLLMNewToken(text, undefined, undefined, undefined, undefined, { chunk });
    }
  }
}

const says = (model) => async (state) => ({ messages: [await model.invoke(state.messages)] });
const line = (nodes) =>
  new StateGraph(MessagesAnnotation).addSequence(nodes).addEdge("__start__", nodes[0][0]).compile();

const inner = line([["inside", says(new Words("in a subgraph"))]]);
const look = tool(async () => (await new Words("in a tool").invoke("?")).text, { name: "look", schema: z.object({}) });
const fail = tool(async () => { throw new Error("no luck"); }, { name: "fail", schema: z.object({}) });
const calls = ["look", "fail", "absent"].map((name) => ({ name, args: {}, id: name }));

const graph = line([
  ["streams", says(new Words("one two"))],
  ["whole", says(new Whole("all at once"))],
  ["drops", async () => void (await new Words("never returned").invoke("?"))],
  ["quiet", says(new Words("not streamed").withConfig({ tags: ["nostream"] }))],
  ["child", inner],
  ["calls", (state) => inner.invoke(state)],
  ["by_hand", () => ({ messages: [new AIMessage({ content: "no model", tool_calls: calls })] })],
  ["tools", new ToolNode([look, fail])],
]);

const recorded = {};
for (const subgraphs of [false, true]) {
  const [rows, ids] = [[], []];
  const input = { messages: [{ role: "user", content: "hi" }] };
  for await (const chunk of await graph.stream(input, { streamMode: "messages", subgraphs })) {
    const [path, [message, metadata]] = subgraphs ? chunk : [[], chunk];
    if (!ids.includes(message.id)) ids.push(message.id);
    rows.push([
      path.map((part) => part.split(":")[0]).join("|"),
      metadata.langgraph_node,
      metadata.langgraph_step,
      message.getType(),
      message.text,
      ids.indexOf(message.id),
    ]);
  }
  recorded[subgraphs ? "with subgraphs" : "plain"] = rows;
}
console.log(JSON.stringify(recorded).replaceAll("],", "],\n").replaceAll(":[", ":[\n"));
