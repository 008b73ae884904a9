// Loads the two releases of LangGraph.js from the folder in which they were installed.
import { register } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

export async function loadLibraries(folder) {
  // The releases need different @langchain/core versions, so the older one is pointed at its alias.
  const anchor = JSON.stringify(pathToFileURL(resolve(folder, "package.json")).href);
  register("data:text/javascript," + encodeURIComponent(`
    export function resolve(name, context, next) {
      if (context.parentURL === ${JSON.stringify(import.meta.url)}) return next(name, { ...context, parentURL: ${anchor} });
      if (/node_modules.(langgraph|core)-shared/.test(context.parentURL ?? ""))
        name = name.replace(/^@langchain.core(?=$|[/])/, "core-shared");
      return next(name, context);
    }`));
  const current = {
    ...(await import("@langchain/core/messages")),
    ...(await import("@langchain/langgraph-checkpoint")),
    ...(await import("langgraph-general")),
  };
  return { current, old: await import("langgraph-shared") };
}
