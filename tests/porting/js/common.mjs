// What the scenarios share. It keeps to what every supported version of LangGraph.js has.

import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage } from "@langchain/core/messages";
import * as lg from "@langchain/langgraph";

export const { Annotation, END, MemorySaver, START, StateGraph } = lg;
export { lg };

export const State = Annotation.Root({
  text: Annotation(),
  log: Annotation({ reducer: (log, more) => log.concat(more), default: () => [] }),
});
export const thread = (thread_id = "t", more = {}) => ({ configurable: { thread_id, ...more } });

/** A graph that runs these named functions one after another. */
export function chain(nodes, options, schema = State) {
  const builder = new StateGraph(schema);
  let last = START;
  for (const [name, node] of Object.entries(nodes)) {
    builder.addNode(name, node).addEdge(last, name);
    last = name;
  }
  return builder.compile(options);
}

/** Answers with what a function makes of the last message. */
export class Scripted extends BaseChatModel {
  constructor(script = (text) => `re: ${text}`) {
    super({});
    this.script = script;
  }

  _llmType() {
    return "scripted";
  }

  async _generate(messages) {
    return {
      generations: [{ text: "", message: new AIMessage(await this.script(messages.at(-1).content)) }],
    };
  }
}
