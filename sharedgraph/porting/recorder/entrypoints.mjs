// Records the functional API. An entrypoint is a graph of one node, and its tasks are calls that the node makes.

import { here, within, wrap } from "./context.mjs";
import { ending, snapshot } from "./values.mjs";

export const isEntrypoint = (graph) => !graph.builder && Boolean(graph.channels?.__previous__);

export function entrypointShape(graph, version) {
  const [node] = Object.keys(graph.nodes);
  const edges = [
    ["__start__", node],
    [node, "__end__"],
  ];
  return { version, nodes: [node], keys: ["__end__", "__previous__"], outputs: ["__end__"], edges };
}

/** Notes each task that runs. One whose result is saved does not, and its retries are one call. */
export function patchTasks(loopPrototype) {
  if (!loopPrototype.acceptPush) return; // The release is older than the functional API.
  wrap(loopPrototype, "acceptPush", async function (call, _caller, _index, requested) {
    const { scope } = here();
    const task = await call();
    if (!(scope && task && requested)) return task;
    const { proc } = task;
    const use = { name: task.name, args: snapshot(requested.input) };
    const invoke = async (...args) => {
      if (!use.status) scope.tasks.push(use);
      Object.assign(use, { status: "stopped", error: undefined });
      try {
        const result = await within({ scope }, () => proc.invoke(...args));
        Object.assign(use, { status: "done", value: snapshot(result) });
        return result;
      } catch (error) {
        Object.assign(use, ending(error));
        throw error;
      }
    };
    task.proc = Object.create(proc, { invoke: { value: invoke } });
    return task;
  });
}
