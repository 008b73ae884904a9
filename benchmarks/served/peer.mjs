// The graphs of shapes.py on LangGraph.js, for its dev server.
import { setTimeout } from "node:timers/promises";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, AIMessageChunk } from "@langchain/core/messages";
import { ChatGenerationChunk } from "@langchain/core/outputs";
import { MessagesAnnotation, START, StateGraph, interrupt } from "@langchain/langgraph";

const TOKENS = Array.from({ length: 200 }, (_, index) => `word${index} `);

class Model extends BaseChatModel {
  _llmType() {
    return "paced";
  }

  async _generate() {
    const text = TOKENS.join("");
    return { generations: [{ text, message: new AIMessage(text) }] };
  }

  async *_streamResponseChunks(_messages, _options, run) {
    for (const text of TOKENS) {
      await setTimeout(1);
      const chunk = new ChatGenerationChunk({ text, message: new AIMessageChunk(text) });
      yield chunk;
      await run?.handleLLMNewToken(text, undefined, undefined, undefined, undefined, { chunk });
    }
  }
}

const model = new Model({});
const only = (node) => new StateGraph(MessagesAnnotation).addNode("node0", node).addEdge(START, "node0").compile();

export const chat = only(async (state) => ({ messages: [await model.invoke(state.messages)] }));

export const approval = only(
  only(async (state) => ({ messages: [new AIMessage(interrupt({ refund: state.messages.at(-1).content }))] })),
);
