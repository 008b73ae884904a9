// The recorder's entry point, given to `node --import`. It patches LangGraph and LangChain as they load.
//
// Waiting for the app to load them finds each copy that it really uses, in whichever build and
// wherever the package manager put it, and costs a process that never does (such as npm) nothing.

import { readFileSync } from "node:fs";
import Module, { createRequire } from "node:module";
import { pathToFileURL } from "node:url";
import { patchGraph, patchLoop } from "./graphs.mjs";
import { reachIntoJest } from "./jest.mjs";
import { patchModel, patchTool } from "./models.mjs";
import { watchEnvironment } from "./secrets.mjs";
import { classIn, handingOver, PATCH } from "./targets.mjs";

const OLDEST = "0.2.5";
const NEWEST = "1.7.5";

const PATCHES = {
  Pregel: patchGraph,
  PregelLoop: patchLoop,
  BaseChatModel: patchModel,
  StructuredTool: patchTool,
};
const patched = new WeakSet();
const warned = new Set();

function checkVersion(version) {
  const order = (other) => version.localeCompare(other, "en", { numeric: true });
  const known = `The recorder knows @langchain/langgraph ${OLDEST} to ${NEWEST}, but the app uses ${version}.`;
  if (order(OLDEST) < 0 || order("2") >= 0) {
    // Stopping now spares the model calls of a run that could not be recorded.
    console.error(`sharedgraph: ${known} Record it on a version in that range.`);
    process.exit(2);
  }
  if (order(NEWEST) > 0 && !warned.has(version)) console.error(`sharedgraph: ${known} Trying all the same.`);
  warned.add(version);
}

function patch(name, cls, url, { env, require = createRequire(url) } = {}) {
  if (patched.has(cls)) return;
  patched.add(cls);
  const root = new URL("../../", url);
  const { name: library, version } = JSON.parse(readFileSync(new URL("package.json", root), "utf8"));
  if (library === "@langchain/langgraph") checkVersion(version);
  else if (library !== "@langchain/core") return;
  watchEnvironment(env);
  PATCHES[name](cls.prototype, { version, require });
}

globalThis[PATCH] = patch;
reachIntoJest(patch);
// Node 26 warns of `register`, and Node 20 lacks its successor.
if (parseInt(process.versions.node) < 26) Module.register("./targets.mjs", import.meta.url);
else Module.registerHooks({ load: (url, context, next) => handingOver(url, next(url, context)) });

const compile = Module.prototype._compile;
Module.prototype._compile = function (source, file, ...rest) {
  const result = compile.call(this, source, file, ...rest);
  const name = classIn(file);
  if (name && this.exports[name]) patch(name, this.exports[name], pathToFileURL(file));
  return result;
};
