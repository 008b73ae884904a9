// Which files hold the classes to patch, and the module hook that hands over their ES builds.

const CLASSES = {
  "pregel/index": "Pregel",
  "pregel/loop": "PregelLoop",
  "language_models/chat_models": "BaseChatModel",
  "tools/index": "StructuredTool",
};

export function classIn(path) {
  const [, file] = /node_modules\/.+\/dist\/(\w+\/\w+)\.c?js(?:\?|$)/.exec(path.replaceAll("\\", "/")) ?? [];
  return CLASSES[file];
}

export async function load(url, context, next) {
  const loaded = await next(url, context);
  const name = loaded.format === "module" && classIn(url);
  if (!name) return loaded;
  const handOver = `globalThis[Symbol.for("sharedgraph.patch")]("${name}", ${name}, import.meta.url)`;
  return { ...loaded, source: `${Buffer.from(loaded.source)}\nif (typeof ${name} === "function") ${handOver};` };
}
