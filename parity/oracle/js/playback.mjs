// Makes a scenario's calls and notes what each gives. playback.py is its twin.
import { evaluate } from "./expressions.mjs";
import { Rig } from "./graphs.mjs";
import { Notation } from "./notation.mjs";
import { canon, emptyToNull, sortBy } from "./values.mjs";

const NAMED_ERRORS = ["Boom", "GraphDrained", "GraphRecursionError", "InvalidUpdateError"];
const RUN_OPTIONS = {
  limit: "recursionLimit", durability: "durability", concurrency: "maxConcurrency",
  before: "interruptBefore", after: "interruptAfter",
};

// The script addresses a checkpoint that this thread does not have, so the call is left out.
class Nowhere extends Error {}

const base = (call) => ({ configurable: { ...(call.thread && { thread_id: call.thread }), ...call.cfg } });
const moved = (config, to) => ({ configurable: { ...config.configurable, ...to.configurable } });

class Playback {
  steps = [];

  constructor(lib, scenario, policy) {
    this.rig = new Rig(lib, scenario, policy);
    Object.assign(this, { lib, graph: this.rig.graph, notation: new Notation(scenario.family === "shared") });
  }

  async history(config, options) {
    const found = [];
    for await (const s of this.graph.getStateHistory(config, options)) found.push(s);
    return found;
  }

  // Turns `call[field]` into an index that exists, counted from the oldest checkpoint.
  async past(config, call, field) {
    const past = (await this.history(config)).reverse();
    if (!past.length) throw new Nowhere();
    call[field] %= past.length;
    return past[call[field]].config;
  }

  async address(call) {
    let config = base(call);
    for (let depth = 0; depth < (call.inside ?? 0); depth += 1) {
      const states = call.paused ? [await this.graph.getState(config, { subgraphs: true })] : await this.history(config);
      const inner = states.flatMap((s) => s.tasks).find((t) => t.state)?.state;
      if (!inner) throw new Nowhere();
      // A parent that is itself nested branches even from its newest checkpoint.
      this.movedOn = depth > 0 || !states[0].tasks.some((t) => t.state);
      config = moved(base(call), inner.config ?? inner);
    }
    if (call.at != null) return moved(config, await this.past(config, call, "at"));
    return call.from_update && this.updated ? moved(config, this.updated) : config;
  }

  async input(call) {
    if (!call.command) return structuredClone(call.input);
    const { by_id: pairs, ...parts } = structuredClone(call.command);
    if (parts.goto) parts.goto = evaluate(parts.goto, { lib: this.lib });
    if (pairs) {
      const open = (await this.graph.getState(base(call))).tasks.flatMap((t) => t.interrupts);
      parts.resume = Object.fromEntries(pairs.map(([q, answer]) => [open.find((i) => canon(i.value) === canon(q)).id, answer]));
    }
    return new this.lib.Command(parts);
  }

  async perform(call, out) {
    const { graph, notation, rig } = this;
    const config = await this.address(call);
    if (call.op === "state") {
      out.result = notation.snapshot(await graph.getState(config, { subgraphs: call.subgraphs }), call.at == null);
      const listsOne = out.result.tasks.some((t) => !t.result && !t.failed && t.interrupts.length);
      if (listsOne && call.at == null && rig.waiting[call.thread]?.length === 0) rig.notes.add("nothing_is_asked");
    } else if (call.op === "history") {
      const before = call.older_than == null ? undefined : await this.past(config, call, "older_than");
      const found = await this.history(config, { limit: call.limit ?? undefined, filter: call.filter, before });
      out.result = found.map((s) => notation.snapshot(s));
    } else if (call.op === "update") {
      this.updated = await graph.updateState(config, structuredClone(call.values), call.as_node);
      delete rig.waiting[call.thread];
      out.result = notation.checkpoint(this.updated);
    } else if (call.op === "bulk") {
      const steps = structuredClone(call.steps).map((step) => ({ updates: step.map((u) => ({ values: u.values, asNode: u.as_node })) }));
      out.result = notation.checkpoint(await graph.bulkUpdateState(config, steps));
    } else if (call.op === "describe") {
      const { nodes, edges } = (await graph.getGraphAsync({ xray: call.xray })).toJSON();
      const subgraphs = [...graph.getSubgraphs(undefined, true)].map(([name]) => name);
      out.result = { nodes: sortBy(nodes.map((n) => n.id)), edges: sortBy(edges), subgraphs };
    } else if (call.op === "peek") {
      await rig.peeker().invoke({ total: 0 }, config);
    } else {
      await this.run(call, config, out);
    }
  }

  async run(call, config, out) {
    const input = await this.input(call);
    this.rig.waiting[call.thread] = [];
    if (this.movedOn && (call.inside || call.from_update)) this.rig.notes.add("parent_moved_on");
    for (const [field, option] of Object.entries(RUN_OPTIONS)) if (call[field]) config[option] = call[field];
    // At a limit of 1, JS runs a step's first task and silently ends the run. No limit gives the answer that is meant.
    if (config.maxConcurrency === 1) delete config.maxConcurrency;
    if (call.metadata) config.metadata = { ...call.metadata };
    if (call.op === "invoke") {
      out.result = emptyToNull(this.notation.values(await this.graph.invoke(input, config)));
      return;
    }
    out.chunks = [];
    const options = { ...config, streamMode: call.mode ?? undefined, subgraphs: call.subgraphs };
    for await (const raw of await this.graph.stream(input, options)) out.chunks.push(this.notation.chunk(raw, call));
  }

  async step(template) {
    const call = structuredClone(template);
    const out = {};
    Object.assign(this.rig, { thread: call.thread, saw: [], notes: new Set() });
    try {
      await this.perform(call, out);
    } catch (error) {
      if (error instanceof Nowhere) return out;
      if (error instanceof TypeError || error instanceof SyntaxError || error instanceof ReferenceError) throw error;
      out.error = NAMED_ERRORS.includes(error.name) ? error.name : "Error";
    }
    this.notation.endCall();
    out.saw = sortBy(this.rig.saw);
    this.steps.push({ call, expect: out, ...(this.rig.notes.size && { notes: [...this.rig.notes].sort() }) });
    return out;
  }

  // "finish" becomes as many concrete resume calls as the thread needs (at most six).
  async finish({ thread, cfg, how, answers, by_id: byId, one_at_a_time: single, inspect, update, unasked }) {
    const where = { thread, ...(cfg && { cfg }) };
    for (let round = 0; round < 6; round += 1) {
      if (!(await this.graph.getState(base(where))).tasks.length) return;
      const open = sortBy(this.rig.waiting[thread] ?? []);
      const answer = (i) => answers[(round + i) % answers.length];
      let start = { input: null };
      if (open.length > 1 || (open.length && byId)) {
        start = { command: { by_id: (single ? open.slice(-1) : open).map((q, i) => [q, answer(i)]) } };
      } else if (open.length || unasked) {
        start = { command: { resume: answer(0) } };
      }
      if (start.command && update && round === 0) start.command.update = update;
      const out = await this.step({ ...how, ...where, ...start });
      // An answer that leads to no further question is always inspected, in case JS still lists it.
      if (inspect || (open.length && !this.rig.waiting[thread].length)) await this.step({ op: "state", ...where });
      if (out.error && !["Boom", "GraphDrained"].includes(out.error)) return;
    }
  }
}

export async function play(lib, scenario, script, policy) {
  const playback = new Playback(lib, scenario, policy);
  for (const call of script) await (call.op === "finish" ? playback.finish(call) : playback.step(call));
  if (playback.notation.unusable) throw new Error("a masked interrupt would shift the numbering");
  return playback.steps;
}
