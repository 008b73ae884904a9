// The graphs of the cases. graphs.py has their twins.
import { dispatchCustomEvent } from "@langchain/core/callbacks/dispatch";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, AIMessageChunk } from "@langchain/core/messages";
import { ChatGenerationChunk } from "@langchain/core/outputs";
import { tool } from "@langchain/core/tools";
import { Command, MemorySaver, MessagesAnnotation, START, Send, StateGraph } from "@langchain/langgraph";
import { entrypoint, getPreviousState, interrupt, pushMessage, task } from "@langchain/langgraph";
import { InMemoryCache } from "@langchain/langgraph-checkpoint";
import { ToolNode, toolsCondition } from "@langchain/langgraph/prebuilt";
import { z } from "zod";

// Asks for the weather in the city that the user names, and then reports it.
class Forecaster extends BaseChatModel {
  _llmType() {
    return "forecaster";
  }

  pieces(messages) {
    const last = messages.at(-1);
    if (last.type !== "human") return [{ content: "It is " }, { content: "sunny." }];
    const call = { name: "weather", args: JSON.stringify({ city: last.content }), id: "c1", index: 0 };
    return [{ content: "", tool_call_chunks: [call] }];
  }

  async _generate(messages) {
    const chunks = this.pieces(messages).map((piece) => new AIMessageChunk(piece));
    return { generations: [{ text: "", message: chunks.reduce((all, chunk) => all.concat(chunk)) }] };
  }

  async *_streamResponseChunks(messages, options, run) {
    for (const piece of this.pieces(messages)) {
      const chunk = new ChatGenerationChunk({ text: piece.content, message: new AIMessageChunk(piece) });
      yield chunk;
      await run?.handleLLMNewToken(piece.content, undefined, undefined, undefined, undefined, { chunk });
    }
  }
}

const weather = tool(
  async ({ city }) => {
    if (city === "Atlantis") throw new Error("No such city");
    if (city === "here") return interrupt("Where?");
    await dispatchCustomEvent("progress", { city });
    return "sun";
  },
  { name: "weather", schema: z.object({ city: z.string() }) },
);

const saved = () => ({ checkpointer: new MemorySaver() });
const say = (text) => () => ({ messages: [new AIMessage(text)] });
const only = (node, options) => new StateGraph(MessagesAnnotation).addNode("only", node, options).addEdge(START, "only");

function agent() {
  const model = new Forecaster({}).withConfig({ tags: ["final"] });
  return new StateGraph(MessagesAnnotation)
    .addNode("agent", async (state) => ({ messages: [await model.invoke(state.messages)] }), { metadata: { role: "chat" } })
    .addNode("tools", new ToolNode([weather]))
    .addEdge(START, "agent")
    .addConditionalEdges("agent", toolsCondition)
    .addEdge("tools", "agent");
}

function flaky(result) {
  let attempts = 0;
  return () => {
    if (++attempts < 2) throw new Error("Not yet");
    return result;
  };
}

const retry = { initialInterval: 1, jitter: false, logWarning: false };
const double = task("double", async (number) => number * 2);
const ask = task("ask", async (question) => interrupt(question));
const main = (body, options) => entrypoint({ name: "main", ...saved(), ...options }, body);

export const graphs = {
  agent: () => agent().compile(saved()),
  nested_agent: () => only(agent().compile({ name: "inner" })).compile(saved()),
  asking: () => only(() => ({ messages: [new AIMessage(interrupt("Go on?"))] })).compile(saved()),
  retried: () => only(flaky({ messages: [] }), { retryPolicy: retry }).compile(),
  failing: () => only(flaky({})).compile(),
  command: () => only(() => new Command({ update: { messages: [new AIMessage("Done")] } })).compile(),
  dict_message: () => only(() => ({ messages: [{ role: "assistant", content: "Plain" }, new AIMessage("Whole")] })).compile(),
  handoff: () => {
    const leave = () => new Command({ graph: Command.PARENT, goto: "till", update: { messages: [new AIMessage("Over")] } });
    return only(only(leave).compile(), { ends: ["till"] }).addNode("till", say("Paid")).compile();
  },
  send_and_join: () =>
    new StateGraph(MessagesAnnotation)
      .addNode("sent", say("Sent"))
      .addNode("next", say("Next"))
      .addNode("joined", say("Joined"))
      .addConditionalEdges(START, () => [new Send("sent", { messages: [] })])
      .addEdge("sent", "next")
      .addEdge(["sent", "next"], "joined")
      .compile(),
  pushing: () =>
    only(() => {
      pushMessage(new AIMessage({ content: "Kept", id: "1" }));
      pushMessage(new AIMessage({ content: "Only shown", id: "2" }), { stateKey: null });
      return say("Returned")();
    }).compile(),

  counting: () =>
    main(async (number) => {
      const quadruple = task("quadruple", async (each) => double(await double(each)));
      const value = await quadruple(number);
      return entrypoint.final({ value, save: (getPreviousState() ?? 0) + value });
    }),
  remembering: () => main(async (word) => `${getPreviousState() ?? "nothing"}, ${word}`),
  reviewing: () => main(async (number) => [await double(number), await ask("Go on?")]),
  silent: () => main(async () => null),
  retried_task: () => {
    const attempt = task({ name: "attempt", retry }, flaky("ok"));
    return main(async () => attempt());
  },
  failing_task: () => {
    const attempt = task("attempt", flaky("ok"));
    return main(async (number) => [await double(number), await attempt()]);
  },
  cached_task: () => {
    const slow = task({ name: "slow", cachePolicy: {} }, async (number) => number + 1);
    return main(async (number) => slow(number), { cache: new InMemoryCache() });
  },
  talking: () =>
    main(async (text, config) => {
      config.writer("thinking");
      await task("reply", async () => new Forecaster({}).invoke([new AIMessage(text)]))();
      await task("note", async () => new AIMessage("Noted"))();
      return [new AIMessage("Bye")];
    }),
  task_in_node: () => only(async () => say(`${await double(2)}`)()).compile(saved()),
  graph_in_task: () => {
    const inner = only(() => say(interrupt("Go on?"))()).compile();
    return main(async () => task("call", async () => inner.invoke({ messages: [] }))());
  },
  entrypoint_in_entrypoint: () => {
    const inner = entrypoint("inner", async (number) => double(number));
    return main(async (number) => (await inner.invoke(number)) + 1);
  },
  entrypoint_as_node: () => only(entrypoint("inner", async () => say(await ask("Go on?"))())).compile(saved()),
};
