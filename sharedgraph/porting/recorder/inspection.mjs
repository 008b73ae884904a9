// Asks V8 what the language cannot: where a function was written, and what the names in it refer to.
//
// The session is within this process and opens no port. Its calls are answered at once, so nothing here waits.

import { readFileSync } from "node:fs";
import { createRequire, SourceMap } from "node:module";
import { isAbsolute } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

const MAILBOX = "__sharedgraphInspected";
const scripts = new Map();
let session;

function post(method, parameters) {
  if (!session) {
    session = new (createRequire(import.meta.url)("node:inspector").Session)();
    session.connect();
    session.on("Debugger.scriptParsed", ({ params }) => scripts.set(params.scriptId, params));
  }
  let answer;
  session.post(method, parameters, (error, result) => (answer = { error, result }));
  if (answer.error) throw answer.error;
  return answer.result;
}

/** Gives `read` the hidden properties of a value, and a function that turns one into a real value. */
function inspect(value, read) {
  const real = ({ objectId }) => {
    const functionDeclaration = `function (value) { this.value = value; }`;
    post("Runtime.callFunctionOn", { objectId: box.objectId, functionDeclaration, arguments: [{ objectId }] });
    return globalThis[MAILBOX].value;
  };
  const evaluate = (expression) => post("Runtime.evaluate", { expression, objectGroup: MAILBOX }).result;
  globalThis[MAILBOX] = { value };
  const box = evaluate(MAILBOX);
  try {
    const { objectId } = evaluate(`${MAILBOX}.value`);
    const found = post("Runtime.getProperties", { objectId, ownProperties: true });
    const hidden = [...(found.internalProperties ?? []), ...(found.privateProperties ?? [])];
    return read(Object.fromEntries(hidden.map((property) => [property.name, property.value])), real);
  } finally {
    delete globalThis[MAILBOX];
    post("Runtime.releaseObjectGroup", { objectGroup: MAILBOX });
  }
}

/** The object in a private field, such as `#options`. */
export const privateField = (object, name) => inspect(object, (hidden, real) => hidden[name] && real(hidden[name]));

/** The variables that a function can see, innermost first. Globals are left out. */
export function scopesOf(fn) {
  const scopes = inspect(fn, (hidden, real) => (hidden["[[Scopes]]"] ? real(hidden["[[Scopes]]"]) : []));
  return Array.from(scopes)
    .filter((scope) => scope.description !== "Global")
    .map((scope) => scope.object);
}

export const variableIn = (scopes, name) => scopes.find((scope) => Object.hasOwn(scope, name))?.[name];

/** The debugger lists every script as it starts. It is on no longer, or a `debugger` statement would stop. */
function whileDebugging(work) {
  post("Debugger.enable");
  try {
    return work();
  } finally {
    post("Debugger.disable");
  }
}

/** A function's script and its place in it, or nothing for a native or bound one. */
export function locate(fn) {
  const place = inspect(fn, (hidden) => hidden["[[FunctionLocation]]"]?.value);
  if (!place) return undefined;
  if (!scripts.has(place.scriptId)) whileDebugging(() => {});
  const script = scripts.get(place.scriptId);
  if (!script) return undefined;
  const url = isAbsolute(script.url) ? pathToFileURL(script.url).href : script.url;
  const path = url.startsWith("file:") ? fileURLToPath(url) : undefined;
  return { ...place, script, url, path };
}

function readMap({ script, url }) {
  const address = new URL(script.sourceMapURL, url);
  const text =
    address.protocol === "data:" ? Buffer.from(address.href.split(",")[1], "base64") : readFileSync(address);
  const { scriptSource } = whileDebugging(() => post("Debugger.getScriptSource", { scriptId: script.scriptId }));
  const payload = JSON.parse(text);
  const base = address.protocol === "data:" ? url : address;
  return { map: new SourceMap(payload), payload, base, compiled: scriptSource };
}

/** The lines that a compiled function was written as. A loader such as tsx runs it all on one line. */
export function originalLines(fn, place) {
  if (!place.script.sourceMapURL) return undefined;
  const { map, payload, base, compiled } = (place.script.mapped ??= readMap(place));
  const text = Function.prototype.toString.call(fn);
  const linesAbove = compiled.split("\n", place.lineNumber - place.script.startLine);
  const near = linesAbove.reduce((offset, line) => offset + line.length + 1, place.columnNumber);
  const start = compiled.lastIndexOf(text, near);
  if (start < 0) return undefined;
  const [first, last] = [start, start + text.length - 1].map((offset) => {
    const lines = compiled.slice(0, offset).split("\n");
    return map.findEntry(lines.length - 1, lines.at(-1).length);
  });
  if (first.originalSource !== last.originalSource || !(first.originalLine <= last.originalLine)) return undefined;
  const address = new URL(first.originalSource, base);
  const content = payload.sourcesContent?.[payload.sources.indexOf(first.originalSource)];
  const lines = (content ?? readFileSync(address, "utf8")).split(/\r?\n/);
  // A map has no entry within a template, so one that ends the function is followed to its own end.
  const isOpen = (count) => lines.slice(first.originalLine, count).join("").split(/(?<!\\)`/).length % 2 === 0;
  let end = last.originalLine + 1;
  while (text.endsWith("`") && end < lines.length && isOpen(end)) end += 1;
  // The brackets of a lone parameter are compiled away, and the first may be on the line above.
  const opensAbove = /=\s*(?:async\s*)?\($/.test(lines[first.originalLine - 1] ?? "");
  const begin = opensAbove ? first.originalLine - 1 : first.originalLine;
  return { path: fileURLToPath(address), source: lines.slice(begin, end).join("\n") };
}
