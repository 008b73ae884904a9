// Which files hold the classes to patch, and the module hook that hands them over.

import { readFileSync } from "node:fs";

export const PATCH = Symbol.for("sharedgraph.patch");

const CLASSES = {
  "pregel/index": "Pregel",
  "pregel/loop": "PregelLoop",
  "language_models/chat_models": "BaseChatModel",
  "tools/index": "StructuredTool",
};

export function classIn(path) {
  const [, file] =
    /node_modules\/(?:@langchain\/)?[^/]+\/dist\/(\w+\/\w+)\.c?js(?:\?|$)/.exec(path.replaceAll("\\", "/")) ??
    [];
  return CLASSES[file];
}

export const load = async (url, context, next) => handingOver(url, await next(url, context));

/** A loaded module, which if it holds one of the classes ends by passing it to `preload.mjs`. */
export function handingOver(url, loaded) {
  const name = classIn(url);
  if (!name) return loaded;
  // CommonJS comes without its source below a file that a loader such as tsx has compiled.
  const source = Buffer.from(loaded.source ?? readFileSync(new URL(url)));
  return { ...loaded, source: withHandOver(source, name, url) };
}

/** A module's source, which then ends by passing on its class. A sandbox has its own `process` and `require`. */
export function withHandOver(source, name, url) {
  const realm = `{ env: globalThis.process?.env, require: typeof require === "function" ? require : undefined }`;
  const patch = `globalThis[Symbol.for("${PATCH.description}")]`;
  return `${source}\nif (typeof ${name} === "function") ${patch}?.("${name}", ${name}, ${JSON.stringify(url)}, ${realm});`;
}
