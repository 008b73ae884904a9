// Builds the graph that a scenario describes, with nodes that note what they see. graphs.py is its twin.
import { Clock } from "./clock.mjs";
import { evaluate } from "./expressions.mjs";
import { mapValues, plain } from "./values.mjs";

class Boom extends Error {
  name = "Boom";
}

export class Rig {
  tries = new Map();
  waiting = {}; // By thread, the questions that its latest run asked.
  saw = [];
  notes = new Set(); // What the current call has met that may be a fault of JS. The replay reads them.
  asked = new Set();
  callers = new Set();

  constructor(lib, scenario, policy) {
    Object.assign(this, { lib, clock: new Clock(policy), channels: scenario.graph.channels });
    this.store = scenario.store ? new lib.InMemoryStore() : undefined;
    this.graph = this.build(scenario.graph, "", {
      checkpointer: scenario.checkpointer ? new lib.MemorySaver() : undefined,
      cache: scenario.cache ? this.cache(scenario.graph) : undefined,
    });
  }

  cache({ branches }) {
    const cache = new this.lib.InMemoryCache();
    const get = cache.get.bind(cache);
    cache.get = async (keys) => {
      const hits = await get(keys);
      if (hits.some(({ key: [ns] }) => branches.some((b) => b.from === ns.at(-1)))) this.notes.add("cached_route");
      return hits;
    };
    return cache;
  }

  schema(channels) {
    const { Annotation, SharedValue, messagesStateReducer } = this.lib;
    const make = (kind) => {
      if (kind === "list") return Annotation({ reducer: (a, b) => a.concat(b), default: () => [] });
      if (kind === "sum") return Annotation({ reducer: (a, b) => a + b, default: () => 0 });
      if (kind === "messages") return Annotation({ reducer: messagesStateReducer, default: () => [] });
      if (kind === "untracked") return new this.lib.UntrackedValueChannel();
      return kind === "last" ? Annotation() : SharedValue.on(kind.shared);
    };
    const all = mapValues(channels, make);
    return (only = Object.keys(channels)) => Annotation.Root(Object.fromEntries(only.map((k) => [k, all[k]])));
  }

  build(spec, prefix, options = { checkpointer: spec.checkpointer }) {
    const { lib } = this;
    const root = this.schema(spec.channels);
    const builder = new lib.StateGraph(spec.input || spec.output
      ? { stateSchema: root(spec.state), input: spec.input ? root(spec.input) : undefined, output: spec.output ? root(spec.output) : undefined }
      : root(spec.state));
    if (spec.defaults) builder.setNodeDefaults(this.nodeOptions(spec.defaults));
    const sequence = [];
    for (const node of spec.nodes) {
      const path = prefix + node.name;
      const children = [node.graph, node.second].filter(Boolean).map((inner) => this.build(inner, `${path}/`));
      const action = this.action(node, path, children);
      if (spec.sequence?.includes(node.name)) sequence[spec.sequence.indexOf(node.name)] = [node.name, action];
      else builder.addNode(node.name, action, this.nodeOptions(node, root, children));
    }
    if (sequence.length) builder.addSequence(sequence);
    for (const [from, to] of [...spec.edges, ...spec.joins]) builder.addEdge(from, to);
    for (const branch of spec.branches) {
      builder.addConditionalEdges(branch.from, (state) => {
        this.saw.push([`${prefix}${branch.from}?`, plain(state)]);
        return evaluate(branch.route, { lib, state });
      }, branch.paths ?? undefined);
    }
    return builder.compile({ ...options, store: this.store, interruptBefore: spec.before, interruptAfter: spec.after });
  }

  nodeOptions(node, root, children) {
    const keyFunc = ([state]) => evaluate(node.cache.key, { state });
    return {
      ends: node.ends,
      defer: node.defer,
      retryPolicy: node.attempts && { maxAttempts: node.attempts, initialInterval: 1, backoffFactor: 1, jitter: false, logWarning: false },
      cachePolicy: node.cache && (node.cache.key ? { keyFunc } : {}),
      timeout: node.timeout && 2,
      errorHandler: node.handler && this.handler(node.handler),
      input: node.input && root(node.input),
      subgraphs: node.listed && children,
    };
  }

  handler({ asks = [], returns }) {
    return async (state, failure, config) => {
      await this.clock.wait(config);
      this.saw.push([`${failure.node}!`, plain(state)]);
      const env = { lib: this.lib, state, config, failure, answers: [] };
      for (const e of asks) env.answers.push(this.ask(evaluate(e, env), env));
      return evaluate(returns, env);
    };
  }

  action(node, path, children) {
    const { lib, clock } = this;
    if (children.length && !node.passes) {
      const [child] = children;
      const invoke = child.invoke.bind(child);
      child.invoke = async (input, config) => {
        await clock.wait(config);
        return this.enter(node, path, config, () => invoke(input, config));
      };
      return child;
    }
    return async (state, config) => {
      if (node.timeout) return new Promise((done) => setTimeout(done, 10));
      await clock.wait(config);
      this.saw.push([path, plain(state)]);
      if (node.drains) config.control.requestDrain();
      const env = { lib, state, config, answers: [] };
      for (const e of node.emits ?? []) config.writer?.(evaluate(e, env));
      if (node.emits) await clock.wait(config);
      for (const e of node.asks ?? []) env.answers.push(this.ask(evaluate(e, env), env, node.schema));
      if (!node.fails?.late) await this.failAsPlanned(node, path, env);
      for (const child of node.twice ? [children[0], children[0]] : children) {
        const given = evaluate(env.child ? node.then : node.passes, env);
        env.child = await this.enter(node, path, config, () => child.invoke(given, config));
      }
      if (node.fails?.late) await this.failAsPlanned(node, path, env);
      return evaluate(node.returns, env) ?? undefined;
    };
  }

  async enter(node, path, config, run) {
    const task = config.configurable.checkpoint_ns;
    const isNew = !this.callers.has(task);
    const inside = () => this.saw.filter(([seen]) => seen.startsWith(`${path}/`)).length;
    const before = inside();
    this.callers.add(task);
    const result = await run();
    if (node.graph.checkpointer && isNew && inside() === before) this.notes.add("subgraph_skipped");
    return result;
  }

  ask(question, { config, answers }, responseSchema) {
    const key = `${config.configurable.checkpoint_ns} ${answers.length}`;
    try {
      const answer = this.lib.interrupt(question, { responseSchema });
      if (!this.asked.has(key)) this.notes.add("answered_unasked");
      return answer;
    } catch (pause) {
      this.asked.add(key);
      this.waiting[this.thread].push(question);
      throw pause;
    }
  }

  async failAsPlanned({ fails, attempts }, path, { state, config }) {
    if (!fails || (fails.item ?? null) !== (state.item ?? null)) return;
    const key = `${this.thread} ${path}`;
    this.tries.set(key, (this.tries.get(key) ?? 0) + 1);
    if (this.tries.get(key) > fails.times) return;
    if (fails.retried) this.notes.add("subgraph_retried");
    if (fails.escapes) await this.clock.wait(config, true);
    this.clock.backoff = Boolean(attempts || fails.retried);
    throw new Boom("planned failure");
  }

  // Reads the store through a graph of its own, so that the store's layout plays no part.
  peeker() {
    const look = (state) => void this.saw.push(["peek", plain(state)]);
    return new this.lib.StateGraph(this.schema(this.channels)()).addNode("peek", look)
      .addEdge(this.lib.START, "peek").compile({ store: this.store });
  }
}
