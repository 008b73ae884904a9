// Writes results, chunks and snapshots as a trace holds them. notation.py is its twin.
import { emptyToNull, isMap, mapValues, plain, sortBy } from "./values.mjs";

const DETAILS = { task: "tasks", task_result: "tasks", checkpoint: "checkpoints" };

export class Notation {
  ids = { interrupt: new Map() };
  unnumbered = [];
  unusable = false;

  // The old release has no interrupt ids and no task results.
  constructor(old) {
    this.old = old;
  }

  number(kind, id) {
    if (id == null) return null;
    const seen = (this.ids[kind] ??= new Map());
    if (!seen.has(id)) seen.set(id, seen.size);
    return seen.get(id);
  }

  checkpoint(config) {
    return this.number("checkpoint", config?.configurable?.checkpoint_id);
  }

  interrupts(list) {
    const items = sortBy(list.map((i) => ({ value: plain(i.value), id: i.id, ...(i.response_schema && { schema: i.response_schema }) })), (i) => i.value);
    if (this.old) return items.map(({ value }) => ({ value }));
    this.unnumbered.push(...items);
    return items;
  }

  // Interrupt ids are numbered when the call ends, in order of value, so that timing cannot affect them.
  endCall() {
    for (const item of sortBy(this.unnumbered.splice(0), (i) => i.value)) item.id = this.number("interrupt", item.id);
  }

  values(chunk) {
    if (!isMap(chunk)) return plain(chunk);
    return mapValues(chunk, (v, k) => (k === "__interrupt__" ? this.interrupts(v) : plain(v)));
  }

  chunk(raw, call) {
    const parts = call.subgraphs || Array.isArray(call.mode) ? [...raw] : [raw];
    const body = parts.pop();
    const mode = Array.isArray(call.mode) ? parts.at(-1) : call.mode ?? "updates";
    if (call.subgraphs) parts[0] = parts[0].map((part) => part.replace(/:.+/, ":*"));
    return [...parts, this.payload(mode, body)];
  }

  payload(mode, body) {
    switch (mode) {
      case "values": return this.values(body);
      case "updates": return mapValues(this.values(body), emptyToNull);
      case "messages": return [plain(body[0]), body[1].langgraph_node, body[1].langgraph_step];
      case "tasks": return {
        ...plain(body),
        id: this.number(`task ${body.name}`, body.id),
        interrupts: this.interrupts(body.interrupts),
        ...("error" in body && { error: body.error != null }),
      };
      case "checkpoints": {
        const shown = this.snapshot(body);
        return { ...shown, tasks: shown.tasks.map((task, i) => ({ ...task, id: this.number(`task ${task.name}`, body.tasks[i].id), nested: body.tasks[i].state != null })) };
      }
      case "debug": return { type: body.type, step: body.step, payload: this.payload(DETAILS[body.type], body.payload) };
      default: return plain(body);
    }
  }

  // Two faults in the newest snapshot of a paused thread are written as "<any>", so a port need not copy them:
  // `next` omits a node waiting on its second interrupt, and a finished task still lists its answered interrupt.
  snapshot(s, newest = false) {
    const masking = newest && !this.old;
    const open = s.tasks.filter((t) => t.interrupts?.length && t.result == null).map((t) => t.name);
    const count = (names, name) => names.filter((n) => n === name).length;
    const interrupts = (t) => {
      if (!masking || t.result == null || !t.interrupts.length) return this.interrupts(t.interrupts ?? []);
      this.unusable ||= t.interrupts.some((i) => !this.ids.interrupt.has(i.id));
      return "<any>";
    };
    return {
      id: this.checkpoint(s.config),
      parent: this.checkpoint(s.parentConfig),
      step: s.metadata?.step ?? null,
      source: s.metadata?.source ?? null,
      values: plain(s.values),
      next: masking && open.some((name) => count(s.next, name) < count(open, name)) ? "<any>" : [...s.next],
      tasks: s.tasks.map((t) => ({
        name: t.name,
        failed: t.error != null,
        interrupts: interrupts(t),
        ...(!this.old && { result: emptyToNull(plain(t.result)) }),
        ...(t.state?.tasks && { state: this.snapshot(t.state, newest) }),
      })),
    };
  }
}
