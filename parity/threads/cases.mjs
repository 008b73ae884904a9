// Graphs, and the calls that leave a thread of each in some state and then continue it.
// graphs.py holds their ports. A call is plain data, so that the tests can make the same one in Python.
import { AIMessage, RemoveMessage, SystemMessage, ToolMessage } from "@langchain/core/messages";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { tool } from "@langchain/core/tools";
import * as lg from "@langchain/langgraph";
import { createReactAgent } from "@langchain/langgraph/prebuilt";
import { z } from "zod";

const { Annotation, Command, MessagesAnnotation, Send, START, StateGraph, interrupt } = lg;

// The nodes that have run, and those that are to throw.
export const world = { ran: [], broken: [] };
export const store = new (lg.InMemoryStore ?? lg.MemoryStore)();

const spec = {
  stepLog: Annotation({ reducer: (a, b) => a.concat(b), default: () => [] }),
  topicName: Annotation(),
};
const State = Annotation.Root(spec);
const pause = () => new Promise((resolve) => setTimeout(resolve, 40));

async function enter(name) {
  world.ran.push(name);
  if (world.broken.includes(name)) await pause().then(() => Promise.reject(new TypeError(`${name} is down`)));
}
const node = (name, act) => async (state, config) => (await enter(name), act(state, config));
const say = (name) => node(name, () => ({ stepLog: [name] }));
const ask = (name, times = 1) =>
  node(name, () => ({ stepLog: [...Array(times).keys()].map((n) => `${name}=${interrupt({ q: name, n })}`) }));

function build(nodes, edges, state = State) {
  const builder = new StateGraph(state);
  for (const [name, made] of Object.entries(nodes)) builder.addNode(name, ...[made].flat());
  for (const [from, to] of edges) {
    if (typeof to === "function") builder.addConditionalEdges(from, to);
    else builder.addEdge(from, to);
  }
  return builder;
}
const chain = (nodes, state) =>
  build(nodes, Object.keys(nodes).map((name, i, names) => [names[i - 1] ?? START, name]), state);
const beside = (nodes) => build(nodes, Object.keys(nodes).map((name) => [START, name]));

const line = () => chain({ firstStep: say("a"), secondStep: say("b"), thirdStep: say("c") });
const asking = (times) => chain({ firstStep: say("a"), askUser: ask("q", times), thirdStep: say("c") });
const around = (child) => chain({ before: say("before"), childGraph: child, after: say("after") });
const fanOut = (work) =>
  build({ plan: say("plan"), doWork: work, sumUp: say("sum") }, [
    [START, "plan"],
    ["plan", () => ["x", "y", "z"].map((topicName) => new Send("doWork", { topicName }))],
    ["doWork", "sumUp"],
  ]);
const uneven = (last, edges) =>
  build({ quickOne: say("quick"), slowOne: say("slow"), slowTwo: ask("q"), meetUp: last }, [
    [START, "quickOne"],
    [START, "slowOne"],
    ["slowOne", "slowTwo"],
    ...edges,
  ]);
const join = [[["slowTwo", "quickOne"], "meetUp"]];
const deferred = [say("meet"), { defer: true }];

class Scripted extends BaseChatModel {
  constructor(calls) {
    super({});
    this.calls = calls;
  }
  _llmType() {
    return "scripted";
  }
  bindTools = () => this;
  async _generate(messages) {
    await enter("model");
    const asks = messages.at(-1).getType() === "human";
    const message = new AIMessage({ content: asks ? "" : "done", tool_calls: asks ? this.calls : [] });
    return { generations: [{ text: "", message }] };
  }
}
const schema = z.object({ city: z.string() });
const tools = [
  tool(node("book", ({ city }) => `${city}=${interrupt({ city })}`), { name: "book", description: "Book.", schema }),
  tool(({ city }) => `sun in ${city}`, { name: "weather", description: "Look.", schema }),
];
const scripted = (calls) => new Scripted(calls.map(([name, city], i) => ({ name, args: { city }, id: `call_${i}` })));
const agent = (calls, version) => ({
  compile: ({ checkpointer }) => createReactAgent({ llm: scripted(calls), tools, checkpointer, version }),
});

// Only installed beside 1.7.5.
const { createAgent } = await import("langchain").catch(() => ({}));
const newAgent = (calls) => ({ compile: ({ checkpointer }) => createAgent({ model: scripted(calls), tools, checkpointer }).graph });

const remembering = () =>
  build(
    {
      remember: node("remember", ({ topicName }) => ({
        userFacts: topicName[0] === "-" ? { [topicName.slice(1)]: null } : { [topicName]: { times: 1 } },
      })),
      check: node("check", ({ topicName }) => ({ stepLog: [topicName === "ask" ? interrupt("sure?") : "ok"] })),
      recall: node("recall", ({ userFacts }) => ({ stepLog: [Object.keys(userFacts).join()] })),
    },
    [[START, "remember"], [START, "check"], [["remember", "check"], "recall"]],
    Annotation.Root({ ...spec, userFacts: lg.SharedValue.on("user_id") }),
  );

// Each entry is a builder, or a builder and options for `compile`.
// These are made when called, because the first releases lack them.
const charge = (item) => lg.task("chargeCard", (what) => enter(`charge ${what}`).then(() => `paid ${what}`))(item);
const confirm = () => lg.task("confirm", async () => [await charge("post"), interrupt("sure?"), interrupt("really?")])();
const workflow = (run) => ({ compile: ({ checkpointer }) => lg.entrypoint({ name: "mainFlow", checkpointer }, run) });

export const graphs = {
  line,
  stop_before: () => [line(), { interruptBefore: ["secondStep"] }],
  stop_after: () => [line(), { interruptAfter: ["firstStep", "thirdStep"] }],
  ask_once: () => asking(1),
  ask_thrice: () => asking(3),
  ask_then_work: () =>
    chain({
      askUser: async () => {
        const first = interrupt("first?");
        await enter("work");
        return { stepLog: [first, interrupt("second?")] };
      },
    }),
  ask_both: () => beside({ askLeft: ask("left"), askRight: ask("right"), plain: say("plain") }),
  siblings: () => beside({ one: say("one"), two: say("two"), silent: node("silent", () => ({})) }),
  fan_out: () => fanOut((state) => say(state.topicName)()),
  fan_out_asking: () => fanOut((state) => (state.topicName === "x" ? say : ask)(state.topicName)()),
  fan_out_graphs: () => {
    const output = Annotation.Root({ stepLog: spec.stepLog });
    return fanOut(chain({ inner: (state) => ask(state.topicName)() }, { stateSchema: State, output }).compile());
  },
  join: () => uneven(say("meet"), join),
  deferred: () => uneven(deferred, [["quickOne", "meetUp"], ["slowTwo", "meetUp"]]),
  deferred_join: () => uneven(deferred, join),
  goto: () =>
    build(
      {
        decide: [
          node("decide", () => new Command({
            update: { topicName: "chosen" },
            goto: ["byName", new Send("bySend", { topicName: "sent" })],
          })),
          { ends: ["byName", "bySend"] },
        ],
        askUser: ask("q"),
        byName: say("named"),
        bySend: (state) => say(state.topicName)(),
      },
      [[START, "decide"], [START, "askUser"]],
    ),
  two_senders: () =>
    build({ left: say("left"), right: say("right"), doWork: (state) => say(state.topicName)() }, [
      [START, "left"],
      [START, "right"],
      ...["left", "right"].map((side) => [side, () => [1, 2].map((n) => new Send("doWork", { topicName: side + n }))]),
    ]),
  routed: () => chain({ firstStep: say("a") }).addNode("thirdStep", say("c"))
    .addConditionalEdges("firstStep", node("router", () => "thirdStep")),
  to_parent: () => {
    const leave = node("leave", () => new Command({ graph: Command.PARENT, update: { topicName: "up" }, goto: "after" }));
    const childGraph = [chain({ leave }).compile(), { ends: ["after"] }];
    return build({ childGraph, askUser: ask("q"), after: say("after") }, [[START, "childGraph"], [START, "askUser"]]);
  },
  nested_both: () => around(graphs.ask_both().compile()),
  nested_remembering: () => around(remembering().compile({ store })),
  nested: () => around(asking(1).compile()),
  nested_deep: () => around(around(asking(3).compile()).compile()),
  nested_stop: () => around(line().compile({ interruptBefore: ["secondStep"] })),
  nested_keeping: () => {
    const child = asking(1).compile({ checkpointer: true });
    const call = async () => ({ topicName: (await child.invoke({ stepLog: ["in"] })).stepLog.join() });
    return around([call, { subgraphs: [child] }]);
  },
  two_graphs: () => {
    const [first, second] = [line().compile(), asking(1).compile()];
    const both = async () => {
      const own = interrupt("begin?");
      const logs = [await first.invoke({ stepLog: [own] }), await second.invoke({ stepLog: [] })];
      return { stepLog: [...logs.flatMap((each) => each.stepLog), interrupt("end?")] };
    };
    return around([both, { subgraphs: [first, second] }]);
  },
  chat: (state = MessagesAnnotation) =>
    chain(
      {
        reply: node("reply", ({ messages }) => ({
          messages: [
            ...(messages.length > 6 ? [new RemoveMessage({ id: messages[1].id })] : []),
            new AIMessage({ content: "", tool_calls: [{ name: "look", args: { cityName: "Oslo" }, id: "c" }] }),
            new ToolMessage({ content: "cold", tool_call_id: "c", name: "look" }),
            { role: "assistant", content: [{ type: "text", text: `seen ${messages.length}` }] },
          ],
        })),
      },
      state,
    ),
  odd_values: () =>
    chain(
      {
        fill: () => ({
          topicName: undefined,
          oddValues: {
            set: new Set(["a"]),
            map: new Map([[1, new Set([2])]]),
            bytes: new Uint8Array([0, 255]),
            pattern: /a+/gi,
            error: new Error("no"),
            when: new Date(0),
            gone: undefined,
            holes: [undefined, NaN],
            text: "\u0000 \ud800 é",
            message: new SystemMessage("hi"),
            lookalike: { lc: 1, $: "set" },
          },
          rawBytes: new Uint8Array([1, 2, 200]),
        }),
      },
      Annotation.Root({ ...spec, oddValues: Annotation(), rawBytes: Annotation() }),
    ),
  typed: () =>
    chain(
      {
        fill: () => ({ tripPlan: { startsAt: new Date(0), allStops: [{ cityName: "Oslo" }] } }),
        askUser: ask("q"),
      },
      Annotation.Root({ ...spec, tripPlan: Annotation() }),
    ),
  agent_one_call: () => agent([["book", "Oslo"]]),
  agent_two_calls: () => agent([["weather", "Oslo"], ["book", "Rome"]]),
  agent_sends: () => agent([["weather", "Oslo"], ["book", "Rome"], ["book", "Bern"]], "v2"),
  new_agent: () => newAgent([["weather", "Oslo"], ["book", "Rome"], ["book", "Bern"]]),
  remembering,
  overwrite: () =>
    beside({ reset: node("reset", () => ({ stepLog: new lg.Overwrite(["new"]) })), askUser: node("q", () => ({ topicName: interrupt("q") })) }),
  big_integer: () => chain({ fill: () => ({ topicName: 1n }) }),
  delta_channel: () => {
    const stepLog = new lg.DeltaChannel((log, writes) => log.concat(...writes), { snapshotFrequency: 5 });
    const nodes = { one: say("one"), two: say("two"), three: say("three"), askUser: ask("q") };
    const edges = [[START, "one"], [START, "two"], [START, "three"], ["one", "askUser"]];
    return build(nodes, edges, Annotation.Root({ ...spec, stepLog }));
  },
  delta_chat: () => graphs.chat(Annotation.Root({ messages: new lg.DeltaChannel(lg.messagesDeltaReducer) })),
  functional_task: () =>
    chain({ askUser: async () => ({ stepLog: [await charge("fee"), interrupt("q")] }) }),
  sent_tasks: () =>
    build({ doWork: async ({ topicName }) => ({ stepLog: [await charge(topicName), interrupt(topicName)] }) }, [
      [START, () => ["x", "y"].map((topicName) => new Send("doWork", { topicName }))],
    ]),
  entrypoint: () => workflow(({ topicName }) => ({ stepLog: [topicName] })),
  nested_tasks: () => {
    const fetchPage = lg.task("fetchPage", (topic) => `page on ${topic}`);
    const confirm = lg.task("confirm", (page) => interrupt(page));
    const review = lg.task("review", async (topic) => confirm(await fetchPage(topic)));
    return workflow(async (topic) => [lg.getPreviousState() ?? null, await fetchPage("news"), await review(topic)]);
  },
  checkout: () =>
    workflow(async ({ topicName }) => {
      const orders = (lg.getPreviousState() ?? 0) + 1;
      const receipts = await Promise.all([charge(topicName), charge("tax")]);
      await lg.task("logIt", () => void world.ran.push("log"))();
      const stepLog = [orders, ...receipts, interrupt("ship?"), await confirm()];
      return lg.entrypoint.final({ value: { stepLog }, save: orders });
    }),
  task_with_graph: () => {
    const inner = graphs.ask_once().compile();
    const consult = lg.task("consult", () => inner.invoke({ topicName: "t" }));
    return workflow(async () => ({ stepLog: [await charge("fee"), ...(await consult()).stepLog] }));
  },
};

const start = { input: { topicName: "t" } };
const go = { input: null };
const yes = { resume: "yes" };
const byId = (answer) => ({ answer: { 0: answer } });
const hello = { input: { messages: [{ role: "user", content: "hello" }] } };
const about = (topicName, more) => ({ input: { topicName }, ...more });
const NEW = "1.7.5";
const OLD = "0.3.12";

// Thread id: [graph, the calls before the import, the calls after it, options].
//   answer: answers by the position of an open interrupt, given under the ids that the import found.
//   back: address the checkpoint that many places down the history.
//   inside: address the paused subgraph.
export const threads = {
  finished: ["line", [start, start], [start]],
  failed: ["line", [{ ...start, broken: ["b"] }], [go]],
  failed_then_new_input: ["siblings", [{ ...start, broken: ["two"] }], [start]],
  failed_with_siblings: ["siblings", [{ ...start, broken: ["two"] }], [go]],
  failed_then_finished: ["siblings", [{ ...start, broken: ["two"] }, go], [start]],
  before: ["stop_before", [start], [go]],
  before_by_resume: ["stop_before", [start], [yes]],
  after: ["stop_after", [start], [yes]],
  after_the_last: ["stop_after", [start, go], [yes]],
  edited: ["stop_before", [start, { update: { topicName: "edited" } }], [go]],
  edited_later: ["stop_before", [start], [{ update: { stepLog: ["edit"] } }, go]],
  edited_as_node: ["line", [start, { update: { stepLog: ["edit"] }, as: "firstStep" }], [go]],
  forked: ["ask_once", [start, yes, { ...go, back: 2 }], [{ resume: "no" }], { only: NEW }],
  forked_by_edit: ["line", [start, { update: { topicName: "fork" }, back: 2 }], [go]],
  forked_later: ["line", [start], [{ ...go, back: 2 }], { only: NEW }],
  asked: ["ask_once", [start], [yes, start]],
  asked_by_id: ["ask_once", [start], [byId("yes")]],
  asked_again: ["ask_once", [start], [go, byId("yes")]],
  asked_at_exit: ["ask_once", [{ ...start, durability: "exit" }], [yes], { only: NEW }],
  answered: ["ask_once", [start, yes], [start]],
  asked_second: ["ask_thrice", [start, { resume: "one" }], [{ resume: "two" }, { resume: "three" }]],
  asked_third: ["ask_thrice", [start, byId("one"), byId("two")], [byId("three")], { only: NEW }],
  // JS drops the update at the next resume that does not repeat it.
  resumed_with_update: ["ask_thrice", [start, { resume: "one", with: { topicName: "new" } }], [{ ...yes, with: { topicName: "new" } }, { ...yes, with: { topicName: "new" } }]],
  // Where JS has kept a bare answer, 1.7.5 gives it to the next question too. Answers by id avoid that.
  answered_then_failed: ["ask_then_work", [start, { ...byId("one"), broken: ["work"] }], [go, byId("two")], { only: NEW }],
  answered_then_failed_bare: ["ask_then_work", [start, { resume: "one", broken: ["work"] }], [go, yes], { only: OLD }],
  failed_then_asked: ["ask_then_work", [start, { ...byId("one"), broken: ["work"] }, go], [byId("two")], { only: NEW }],
  failed_then_asked_bare: ["ask_then_work", [start, { resume: "one", broken: ["work"] }, go], [yes], { only: OLD }],
  both_asked: ["ask_both", [start], [{ answer: { 0: "l", 1: "r" } }]],
  half_answered: ["ask_both", [start, byId("l")], [{ resume: "r" }], { only: NEW }],
  fan_out_failed: ["fan_out", [{ ...start, broken: ["y"] }], [go]],
  fan_out_asked: ["fan_out_asking", [start, { answer: { 1: "z" } }], [yes], { only: NEW }],
  fan_out_all_asked: ["fan_out_asking", [start], [{ answer: { 0: "y", 1: "z" } }]],
  fan_out_nested: ["fan_out_graphs", [start, { answer: { 1: "y" } }], [{ answer: { 0: "x", 1: "z" } }], { only: NEW }],
  fan_out_all_nested: ["fan_out_graphs", [start], [{ answer: { 0: "x", 1: "y", 2: "z" } }]],
  join_waiting: ["join", [start], [yes]],
  join_full: ["join", [start, { ...yes, broken: ["meet"] }], [go]],
  join_spent: ["join", [start, yes, start], [yes]],
  deferred_waiting: ["deferred", [start], [yes]],
  deferred_released: ["deferred", [start, { ...yes, broken: ["meet"] }], [go]],
  deferred_spent: ["deferred", [start, yes], [start, yes]],
  deferred_join_waiting: ["deferred_join", [start], [yes]],
  deferred_join_released: ["deferred_join", [start, { ...yes, broken: ["meet"] }], [go]],
  goto_pending: ["goto", [start], [yes]],
  two_senders: ["two_senders", [{ ...start, broken: ["left2"] }], [go], { only: NEW }],
  router_failed: ["routed", [{ ...start, broken: ["router"] }], [go]],
  sent_to_parent: ["to_parent", [start], [yes]],
  nested_both: ["nested_both", [start], [{ answer: { 0: "l", 1: "r" } }], { only: NEW }],
  nested_half: ["nested_both", [start, byId("l")], [byId("r")], { only: NEW }],
  nested_asked: ["nested", [start], [byId("yes")]],
  nested_at_exit: ["nested", [{ ...start, durability: "exit" }], [yes], { only: NEW }],
  nested_edited: ["nested", [start, { update: { topicName: "inner" }, inside: true }], [yes], { only: NEW }],
  nested_failed: ["nested", [start, { ...yes, broken: ["c"] }], [go]],
  nested_second_turn: ["nested", [start, yes, start], [yes]],
  nested_deep: ["nested_deep", [start, { resume: "one" }], [{ resume: "two" }, { resume: "three" }]],
  nested_before: ["nested_stop", [start], [go]],
  nested_before_by_resume: ["nested_stop", [start], [yes]],
  keeping_asked: ["nested_keeping", [start, yes, start], [{ resume: "again" }], { only: NEW }],
  keeping_finished: ["nested_keeping", [start, yes], [start, yes], { only: NEW }],
  second_graph: ["two_graphs", [start, byId("begin")], [byId("yes"), byId("end")], { only: NEW }],
  after_two_graphs: ["two_graphs", [start, byId("begin"), byId("yes")], [byId("end")], { only: NEW }],
  chat: ["chat", [hello, hello, hello], [hello]],
  delta_chat: ["delta_chat", [hello, hello, hello], [hello], { only: NEW }],
  delta_asked: ["delta_channel", [start], [yes], { only: NEW }],
  delta_past_a_snapshot: ["delta_channel", [start, yes, start, yes, start, yes, start], [yes], { only: NEW }],
  delta_at_exit: ["delta_channel", [{ ...start, durability: "exit" }, { ...yes, durability: "exit" }, start], [yes], { only: NEW }],
  delta_edited: ["delta_channel", [start, yes, { update: { stepLog: ["edit"] }, as: "one" }], [go, yes], { only: NEW }],
  overwritten: ["overwrite", [{ input: { stepLog: ["old"] } }], [yes], { only: NEW }],
  one_tool_call: ["agent_one_call", [hello], [byId("yes")]],
  two_tool_calls: ["agent_two_calls", [hello], [byId("yes")]],
  sent_tool_calls: ["agent_sends", [hello, byId("yes")], [{ resume: "no" }], { only: NEW }],
  create_agent_asking: ["new_agent", [hello], [byId("yes"), { resume: "no" }], { only: NEW }],
  create_agent_half_answered: ["new_agent", [hello, byId("yes")], [{ resume: "no" }], { only: NEW }],
  create_agent_finished: ["new_agent", [hello, byId("yes"), { resume: "no" }], [{ update: { messages: [] } }], { only: NEW }],
  functional_task: ["functional_task", [start], [yes]],
  sent_tasks: ["sent_tasks", [start], [{ answer: { 0: "a", 1: "b" } }], { only: NEW }],
  entrypoint: ["entrypoint", [start, start], [start]],
  entrypoint_asked: ["checkout", [start], [yes, yes, yes, start]],
  entrypoint_task_asked: ["checkout", [start, yes, { resume: "sure" }], [yes]],
  entrypoint_finished: ["checkout", [start, yes, yes, yes], [start, yes, yes, yes]],
  entrypoint_second_turn: ["checkout", [start, yes, yes, yes, start], [yes, yes, yes]],
  entrypoint_failed: ["checkout", [{ ...start, broken: ["charge tax"] }], [go, yes]],
  entrypoint_in_a_graph: ["task_with_graph", [start], [yes]],
  shared_finished: ["remembering", [about("tea"), about("milk")], [about("milk")], { only: OLD, user: "ann" }],
  shared_deleted: ["remembering", [about("-tea"), about("rice")], [about("figs")], { only: OLD, user: "ann" }],
  shared_asked: ["remembering", [about("ask")], [yes], { only: OLD, user: "bob" }],
  shared_failed: ["remembering", [about("tea", { broken: ["check"] })], [go], { only: OLD, user: "cy" }],
  shared_abandoned: ["remembering", [about("tea", { broken: ["check"] }), about("jam")], [about("figs")], { only: OLD, user: "di" }],
  shared_unanswered: ["remembering", [about("ask"), about("jam")], [about("figs")], { only: OLD, user: "ed" }],
  shared_nested_unanswered: ["nested_remembering", [about("ask"), about("jam")], [about("figs")], { only: OLD, user: "gus" }],
  // These have tests of their own, and are not continued.
  odd_values: ["odd_values", [start], [], { only: NEW }],
  typed: ["typed", [start], []],
  shared_nested: ["nested_remembering", [about("ask")], [], { only: OLD, user: "flo" }],
  7: ["line", [start], []],
  nested_tasks: ["nested_tasks", [{ input: "tea" }, yes, { input: "figs" }], [], { only: NEW }],
  big_integer: ["big_integer", [start], [], { only: NEW }],
};
