// Runs scenarios on LangChain.js, and prints what each call did. `play.py` is its twin.
//
//   node play.mjs SCENARIOS_FILE [SQLITE_FILE]
//
// With a SQLite file, each scenario is run there only up to its first resume.
import { readFileSync } from "node:fs";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, AIMessageChunk, ToolMessage } from "@langchain/core/messages";
import { Command, MemorySaver } from "@langchain/langgraph";
import { SqliteSaver } from "@langchain/langgraph-checkpoint-sqlite";
import { createReactAgent } from "@langchain/langgraph/prebuilt";
import * as lc from "langchain";
import { z } from "zod/v4";

const [scenarios, database] = process.argv.slice(2);

const brief = (message) => ({
  type: message.type,
  text: message.text,
  name: message.name ?? null,
  calls: (message.tool_calls ?? []).map(({ name, args, id }) => [name, args, id]),
  answers: message.tool_call_id ?? null,
});

/** Gives the scenario's replies in turn. All of a scenario's models share one `world`. */
class Scripted extends BaseChatModel {
  constructor(world, role, tools = []) {
    super({});
    Object.assign(this, { world, role, offered: tools });
  }

  _llmType() {
    return "scripted";
  }

  bindTools(tools, options = {}) {
    return new Scripted(this.world, this.role, tools).withConfig({ ...options, tools });
  }

  async _generate(messages) {
    const { world, role } = this;
    const tools = this.offered.map((each) => each.name ?? each.function.name);
    world.prompts.push({ role, messages: messages.map(brief), tools: role === "selector" ? [] : tools });
    const turn = role === "writer" || role === "selector" ? null : world.turn++;
    let reply = turn === null ? "In short." : (world.replies[turn] ?? "done");
    if (role === "selector") reply = [[tools[0], { tools: ["pay", "add"] }]];
    if (reply.error) throw new Error(reply.error);
    const call = ([name, args], index) => ({
      name: world.answerTools?.[name] ?? name,
      args,
      type: "tool_call",
      id: `c${turn}_${index}`,
    });
    const fields = typeof reply === "string" ? { content: reply } : { content: "", tool_calls: reply.map(call) };
    // The structured output of the base class takes only a chunk.
    const message = role === "selector" ? new AIMessageChunk(fields) : new AIMessage(fields);
    return { generations: [{ text: fields.content, message }] };
  }
}

function toolsOf(world) {
  const make = (name, shape, run, options) => {
    const noted = (args, config) => (world.ran.push(name), run(args, config));
    return lc.tool(noted, { name, description: `The ${name} tool.`, schema: z.object(shape), ...options });
  };
  const fail = () => {
    throw new Error("Out of order.");
  };
  const file = (_, { toolCall }) =>
    new Command({ update: { messages: [new ToolMessage({ content: "Filed.", tool_call_id: toolCall.id })] } });
  return [
    make("add", { a: z.number(), b: z.number() }, ({ a, b }) => `Sum: ${a + b}`),
    make("pay", { to: z.string() }, ({ to }) => `Paid ${to}.`),
    make("quote", {}, () => "30 euros", { returnDirect: true }),
    make("fail", {}, fail),
    make("file", {}, file),
  ];
}

const camel = (options) =>
  Object.fromEntries(
    Object.entries(options).map(([key, value]) => [key.replace(/_(.)/g, (_, c) => c.toUpperCase()), value]),
  );

const MIDDLEWARE = {
  approval: (options) => lc.humanInTheLoopMiddleware(options),
  model_limit: (options) => lc.modelCallLimitMiddleware(options),
  tool_limit: (options) => lc.toolCallLimitMiddleware(options),
  model_retry: (options) => lc.modelRetryMiddleware({ ...options, initialDelayMs: 0 }),
  tool_retry: (options) => lc.toolRetryMiddleware({ ...options, initialDelayMs: 0 }),
  fallback: (_, world) => lc.modelFallbackMiddleware(new Scripted(world, "spare")),
  summary: (options, world) => lc.summarizationMiddleware({ ...options, model: new Scripted(world, "writer") }),
  editing: (options) => lc.contextEditingMiddleware({ edits: [new lc.ClearToolUsesEdit(options)] }),
  pii: ({ kind, ...options }) => lc.piiMiddleware(kind, options),
  todos: () => lc.todoListMiddleware(),
  selector: (options, world) =>
    lc.llmToolSelectorMiddleware({ ...options, model: new Scripted(world, "selector") }),
  caching: () => lc.anthropicPromptCachingMiddleware({ unsupportedModelBehavior: "ignore" }),
  counter: () =>
    lc.createMiddleware({
      name: "Counter",
      stateSchema: z.object({ _turns: z.number().optional(), seen: z.number().optional() }),
      beforeAgent: (state) => ({ _turns: (state._turns ?? 0) + 1 }),
      wrapModelCall: async (request, handler) => {
        await handler(request);
        return new Command({ update: { seen: request.messages.length } });
      },
    }),
};
// They have no titles, so JS names their tools "extract-1" and so on.
const SHAPES = { Total: z.object({ value: z.number() }), Refusal: z.object({ why: z.string() }) };

function build(scenario, world, checkpointer) {
  const model = new Scripted(world, "main");
  const tools = toolsOf(world);
  const shapes = scenario.answer?.map((name) => SHAPES[name]);
  const { name, prompt, version } = scenario;
  if (scenario.react) {
    const hooks = scenario.hooks && {
      preModelHook: ({ messages }) => ({ llmInputMessages: messages.slice(0, 1) }),
      postModelHook: () => ({}),
    };
    return createReactAgent({ llm: model, tools, name, prompt, version, checkpointer, ...hooks });
  }
  const middleware = scenario.middleware.map(([kind, options]) => MIDDLEWARE[kind](camel(options), world));
  const responseFormat = shapes && (scenario.native ? lc.providerStrategy(shapes[0]) : lc.toolStrategy(shapes));
  if (shapes && !scenario.native) {
    world.answerTools = Object.fromEntries(scenario.answer.map((each, at) => [each, responseFormat[at].name]));
  }
  return lc.createAgent({ model, tools, name, systemPrompt: prompt, middleware, responseFormat, checkpointer });
}

const DECISIONS = {
  approve: {},
  reject: {},
  respond: { message: "Done by hand." },
  edit: { editedAction: { name: "pay", args: { to: "cy" } }, edited_action: { name: "pay", args: { to: "cy" } } },
};

async function play(scenario, checkpointer) {
  const world = { replies: scenario.replies, turn: 0 };
  const agent = build(scenario, world, checkpointer);
  const config = { configurable: { thread_id: scenario.id }, recursionLimit: scenario.limit ?? 200 };
  const calls = [];

  async function call(given, input) {
    Object.assign(world, { prompts: [], ran: [] });
    const seen = { nodes: [], interrupts: [], failed: false, answer: null };
    const turn = world.turn;
    const open = [];
    try {
      for await (const chunk of await agent.stream(input, { ...config, streamMode: "updates" })) {
        const { __interrupt__: interrupts = [], __metadata__: restored, ...updates } = chunk;
        open.push(...interrupts);
        seen.nodes.push(...Object.keys(updates));
        seen.answer = updates.model_request?.structuredResponse ?? seen.answer;
      }
    } catch {
      seen.failed = true;
    }
    open.sort((a, b) => (a.value.tool_call_id < b.value.tool_call_id ? -1 : 1));
    seen.interrupts = open.map((each) => each.value);
    const { messages, jumpTo, structuredResponse, llmInputMessages, ...keys } = (await agent.getState(config)).values;
    Object.assign(seen, { messages: messages.map(brief), keys, prompts: world.prompts, ran: world.ran.sort() });
    let text = JSON.stringify(seen);
    for (const [ours, theirs] of Object.entries(world.answerTools ?? {})) text = text.replaceAll(theirs, ours);
    calls.push({ ...given, turn, seen: JSON.parse(text) });
    return open;
  }

  let decided = 0;
  const decide = () => {
    const type = scenario.decisions[decided++ % scenario.decisions.length];
    return { type, ...DECISIONS[type] };
  };
  for (const text of scenario.inputs) {
    let open = await call({ text }, { messages: [{ role: "user", content: text }] });
    while (open.length) {
      if (database) return calls;
      const answers = open.map(({ value }) =>
        value.actionRequests ? { decisions: value.actionRequests.map(decide) } : decide(),
      );
      const byId = Object.fromEntries(open.map(({ id }, index) => [id, answers[index]]));
      open = await call({ answers }, new Command({ resume: open.length > 1 ? byId : answers[0] }));
    }
  }
  return calls;
}

const saver = database ? SqliteSaver.fromConnString(database) : new MemorySaver();
for (const scenario of JSON.parse(readFileSync(scenarios, "utf8"))) {
  console.log(JSON.stringify({ scenario, calls: await play(scenario, saver) }));
}
if (database) saver.db.close();
