// The chat of graphs.py on LangGraph.js, for its dev server.
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, AIMessageChunk } from "@langchain/core/messages";
import { ChatGenerationChunk } from "@langchain/core/outputs";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";

const replyTo = (messages) => `You said: ${messages.at(-1).text}`;

class Echo extends BaseChatModel {
  _llmType() {
    return "echo";
  }

  async _generate(messages) {
    const text = replyTo(messages);
    return { generations: [{ text, message: new AIMessage(text) }] };
  }

  async *_streamResponseChunks(messages, _options, run) {
    for (const text of replyTo(messages).match(/\S+\s*/g)) {
      const chunk = new ChatGenerationChunk({ text, message: new AIMessageChunk(text) });
      yield chunk;
      await run?.handleLLMNewToken(text, undefined, undefined, undefined, undefined, { chunk });
    }
  }
}

const echo = new Echo({});

export const chat = new StateGraph(MessagesAnnotation)
  .addNode("model", async (state) => ({ messages: [await echo.invoke(state.messages)] }))
  .addEdge(START, "model")
  .compile();
