// Records each run of a graph step by step, and appends it to the trace as one line when it ends.
//
// It reads the engine's loop between steps. Asking for another stream mode instead would change the run.

import { appendFileSync } from "node:fs";
import { isToolCall, joinToolCalls } from "./agents.mjs";
import { here, iterateWithin, newScope, within, wrap } from "./context.mjs";
import { graphDefinition, loadCoreWith } from "./definitions.mjs";
import { entrypointShape, isEntrypoint, patchTasks } from "./entrypoints.mjs";
import { learnFrom, redactedJson } from "./secrets.mjs";
import { tapStore } from "./stores.mjs";
import { ending, snapshot, snapshotSend, valueOrCommand } from "./values.mjs";

const SENDS = "__pregel_tasks";
const unfinished = new Set();

const now = () => performance.timeOrigin + performance.now();

function write(line) {
  const clock = {
    launched: performance.timeOrigin,
    ended: Date.now(),
    zone: -new Date().getTimezoneOffset(),
  };
  appendFileSync(process.env.SHAREDGRAPH_TRACE, `${redactedJson({ ...line, ...clock })}\n`);
}

// An app may exit, or crash, with a stream half read.
process.on("exit", () => unfinished.forEach((run) => run.end()));

/** Only a StateGraph and an entrypoint have a port. */
const canBePorted = (graph) => Boolean(graph.builder?.channels) || isEntrypoint(graph);

function shapeOf(graph, version) {
  if (isEntrypoint(graph)) return entrypointShape(graph, version);
  const { builder, outputChannels } = graph;
  const joins = [...(builder.waitingEdges ?? [])].flatMap(([sources, target]) =>
    sources.map((source) => [source, target]),
  );
  const [nodes, keys] = [builder.nodes, builder.channels].map(Object.keys);
  return { version, nodes, keys, outputs: [outputChannels].flat(), edges: [...builder.edges, ...joins] };
}

/** What the caller asked for, less the engine's own keys and such objects as clients and pools. */
function configOf(graph, { configurable, context, recursionLimit, interruptBefore, interruptAfter } = {}) {
  const data = (settings) => {
    learnFrom(settings);
    const own = Object.entries(settings).filter(([name]) => !name.startsWith("__"));
    return snapshot(Object.fromEntries(own), { instances: false });
  };
  return {
    configurable: data({ ...graph.config?.configurable, ...configurable }),
    context: context && data(context),
    recursionLimit: recursionLimit === (graph.config?.recursionLimit ?? 25) ? undefined : recursionLimit,
    interruptBefore,
    interruptAfter,
  };
}

class Run {
  escaped = [];

  constructor(graph, version, input, options) {
    this.caller = here().scope;
    this.line = {
      type: "run",
      started: now(),
      graph: shapeOf(graph, version),
      definition: graph.builder && graphDefinition(graph),
      input: valueOrCommand(input),
      steps: [],
    };
    if (this.caller) this.caller.graphs.push(this.line);
    else this.line.config = configOf(graph, options);
    unfinished.add(this);
  }

  open(loop) {
    this.loop = loop;
    tapStore(loop.store);
    tapStore(loop.store?.store);
    this.line.shared = this.shared(this.line.graph.keys);
    if (loop.checkpointer && !this.caller) {
      // Only an empty thread starts at -1. What another holds may be older than the recording.
      this.line.thread = loop.step < 0 ? "new" : "saved";
      if (meets(this.line.config) && loop.step >= 0) this.line.before = this.values(this.line.graph.keys);
    }
  }

  values(keys) {
    const values = {};
    for (const key of keys) {
      try {
        values[key] = this.loop.channels[key].get() ?? null;
      } catch {
        // It is empty, or a shared value.
      }
    }
    return snapshot(values);
  }

  shared(keys) {
    const shared = {};
    for (const key of keys) {
      const { scope, ns, value } = this.loop.managed?.get(key) ?? {};
      if (!(scope && ns)) continue;
      // 0.2.5 joins the labels with colons, which the last may hold too.
      const namespace = Array.isArray(ns)
        ? ns
        : ["scoped", scope, key, ns.slice(`scoped:${scope}:${key}:`.length)];
      shared[key] = { namespace, entries: snapshot(value) };
    }
    return shared;
  }

  /** Closes the step that the loop has applied, and opens the one that it has planned. */
  catchUp() {
    const { loop, step, line } = this;
    if (step && !step.state && loop.step > step.number) {
      const written = new Set(Object.values(this.tasks).flatMap((task) => task.writes.map(([key]) => key)));
      const keys = line.graph.keys.filter((key) => written.has(key));
      step.state = this.values(step.tasks[0].node === "__start__" ? line.graph.keys : keys);
      step.shared = this.shared(keys);
      // A tool call that finished before a pause is part of the update that the others complete.
      Object.values(this.tasks).forEach((task, index) => {
        if (step.tasks[index]?.toolCall && !step.tasks[index].status)
          Object.assign(step.tasks[index], this.resultOf(task));
      });
    }
    if (loop.tasks === this.tasks || !Object.keys(loop.tasks).length) return;
    this.tasks = loop.tasks;
    this.step = {
      number: loop.step,
      checkpoint: loop.checkpoint.id,
      tasks: Object.values(loop.tasks).map((task) => this.watch(task)),
    };
    line.steps.push(this.step);
  }

  watch(task) {
    const sent = task.triggers.some((trigger) => trigger === "__pregel_push" || trigger === SENDS);
    const record = {
      node: task.name,
      id: task.id,
      ns: task.config?.configurable?.checkpoint_ns,
      sent,
      ...newScope(),
    };
    if (sent && isToolCall(task.input)) record.toolCall = true;
    const { proc } = task;
    const invoke = async (...args) => {
      delete record.error;
      record.status = "stopped";
      try {
        const result = await within({ scope: record }, () => proc.invoke(...args));
        Object.assign(record, { status: "done" }, this.resultOf(task));
        return result;
      } catch (error) {
        Object.assign(record, ending(error));
        // The engine writes a subgraph's command for this graph only after it has caught it.
        if (record.status === "escaped") this.escaped.push([record, task]);
        throw error;
      }
    };
    task.proc = Object.create(proc, { invoke: { value: invoke } });
    return record;
  }

  resultOf({ writes }) {
    const update = writes.filter(([key]) => this.line.graph.keys.includes(key));
    const sends = writes.filter(([key]) => key === SENDS).map(([, send]) => send);
    const branches = writes
      .filter(([key]) => key.startsWith("branch:"))
      .map(([key]) => key.split(":").at(-1));
    return {
      update: update.map(([key, value]) => [key, snapshot({ [key]: value })[key]]),
      goto: [...branches, ...sends.filter((send) => isToolCall(send.args)).map((send) => send.node)],
      sends: sends.filter((send) => !isToolCall(send.args)).map(snapshotSend),
    };
  }

  end() {
    if (!unfinished.delete(this)) return;
    const { loop, line } = this;
    for (const [record, task] of this.escaped) {
      if (line.status !== "escaped") Object.assign(record, { status: "done" }, this.resultOf(task));
    }
    const ran = (step) => step.state || step.tasks.some((task) => task.status);
    line.steps = line.steps.filter(ran).map((step) => ({ ...step, tasks: joinToolCalls(step.tasks) }));
    const paused =
      loop?.status.startsWith("interrupt") || this.step?.tasks.some((task) => task.status === "paused");
    line.status ??= loop?.status === "done" ? "done" : paused ? "paused" : "stopped";
    line.checkpoint = loop?.checkpoint.id;
    if (!this.caller) write(line);
  }

  async *follow(chunks) {
    try {
      yield* iterateWithin({ run: this }, chunks);
    } catch (error) {
      Object.assign(this.line, ending(error));
      throw error;
    } finally {
      this.end();
    }
  }
}

const threads = new Set();

/** Whether this is the first call on the thread in this process. */
function meets({ configurable }) {
  return threads.size < threads.add(String(configurable.thread_id)).size;
}

export function patchGraph(prototype, { version, require }) {
  loadCoreWith(require);
  wrap(prototype, "_streamIterator", function (call, input, options) {
    return canBePorted(this) ? new Run(this, version, input, options).follow(call()) : call();
  });

  wrap(prototype, "updateState", async function (call, config, values, asNode) {
    if (!canBePorted(this) || here().scope) return call();
    const line = {
      type: "update",
      started: now(),
      graph: shapeOf(this, version),
      config: configOf(this, config),
    };
    Object.assign(line, { input: valueOrCommand(values), asNode, thread: "saved" });
    // `getState` shows an entrypoint's result alone, which is not enough to compare or to go on from.
    const stateOf = ({ values }) => (isEntrypoint(this) ? undefined : snapshot(values));
    try {
      const saved = await this.getState(config);
      if (!saved.createdAt) line.thread = "new";
      if (meets(line.config) && saved.createdAt && !saved.next.length) line.before = stateOf(saved);
      const result = await call();
      const after = await this.getState(result);
      Object.assign(line, {
        status: "done",
        checkpoint: result.configurable?.checkpoint_id,
        after: stateOf(after),
      });
      return result;
    } catch (error) {
      Object.assign(line, ending(error));
      throw error;
    } finally {
      write(line);
    }
  });
}

export function patchLoop(prototype) {
  patchTasks(prototype);
  wrap(prototype, "tick", async function (call) {
    const { run } = here();
    if (!run) return call();
    if (!run.loop) run.open(this);
    // A tick that finds its step finished already calls the next itself, so both ends are watched.
    run.catchUp();
    try {
      return await call();
    } finally {
      run.catchUp();
    }
  });
}
