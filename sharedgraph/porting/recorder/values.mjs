// Copies a value as JSON data, in the forms that LangGraph.js saves and `js_values.py` reads.

import { types } from "node:util";
import { hide, hideInPair, hideInText, isPlain } from "./secrets.mjs";

const MAX_DEPTH = 100;
const MESSAGE_CLASSES = { human: "Human", ai: "AI", system: "System", tool: "Tool", remove: "Remove" };
const MESSAGE_FIELDS = [
  ...["content", "id", "name", "role", "additional_kwargs", "response_metadata", "usage_metadata"],
  ...["tool_calls", "invalid_tool_calls", "tool_call_id", "artifact", "status"],
];

const record = (name, ...args) => ({ lc: 2, type: "constructor", id: [name], args });

/** The copy is taken at once, because the app may go on to edit the value. */
export function snapshot(value, { instances = true, above = [] } = {}) {
  if (typeof value === "string") return hideInText(value);
  if (typeof value === "bigint") return Number(value);
  if (typeof value === "function" || typeof value === "symbol") return undefined;
  if (value === null || typeof value !== "object") return value;
  if (above.includes(value) || above.length > MAX_DEPTH) return "[circular or too deep]";
  const options = { instances, above: [...above, value] };
  const inner = (item) => snapshot(item, options);
  const fields = (names) => Object.fromEntries(names.map((name) => [name, hide(name, inner(value[name]))]));
  if (Array.isArray(value)) return hideInPair(value.map(inner));
  if (typeof value._getType === "function") {
    // A message's own `toJSON` leaves out the fields that were set after it was made.
    const id = ["langchain_core", "messages", `${MESSAGE_CLASSES[value._getType()] ?? "Chat"}Message`];
    return { lc: 1, type: "constructor", id, kwargs: fields(MESSAGE_FIELDS) };
  }
  // `instanceof` does not know the classes of a test runner's sandbox.
  if (!(instances || isPlain(value) || types.isDate(value))) return undefined;
  // A model, a tool or a graph holds clients and keys, and nothing that a port could be compared with.
  if (value.lc_runnable) return `[${value.constructor.name}]`;
  if (types.isSet(value)) return record("Set", [...value].map(inner));
  if (types.isMap(value)) return record("Map", [...value].map(([k, v]) => [inner(k), hide(k, inner(v))]));
  if (types.isUint8Array(value)) return record("Uint8Array", [...value]);
  if (types.isRegExp(value)) return record("RegExp", value.source, value.flags);
  if (types.isNativeError(value) || value instanceof Error) return record("Error", value.message);
  return typeof value.toJSON === "function" && !isPlain(value) ? inner(value.toJSON()) : fields(Object.keys(value));
}

export const snapshotSend = (send) => ({ node: send.node, arg: snapshot(send.args) });

/** A run's input or a tool's result, either of which may be a `Command`. */
export function valueOrCommand(value) {
  if (value?.lg_name !== "Command") return { value: snapshot(value) };
  const update = Array.isArray(value.update) ? Object.fromEntries(value.update) : value.update;
  const goto = [value.goto ?? []]
    .flat()
    .map((target) => (typeof target === "string" ? target : snapshotSend(target)));
  return { command: { update: snapshot(update), goto, resume: snapshot(value.resume), graph: value.graph } };
}

/** How a node, a tool or a model ended, if it threw. */
export function ending(error) {
  if (Array.isArray(error?.interrupts)) {
    const interrupts = error.interrupts.map((each) => ({
      id: each.id ?? each.interrupt_id,
      value: snapshot(each.value),
    }));
    return { status: "paused", interrupts };
  }
  if (error?.name === "ParentCommand") return { status: "escaped", ...valueOrCommand(error.command) };
  if (error?.name === "AbortError" || /^Abort(ed)?$/.test(error?.message)) return { status: "stopped" };
  const code = error?.status ?? error?.response?.status;
  return {
    status: "failed",
    error: { name: error?.name ?? "Error", message: String(error?.message ?? error), code },
  };
}
