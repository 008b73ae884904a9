// JS's prebuilt agents send each tool call to a task of its own. In the port they are one task, as here.

const SEVERITY = ["failed", "paused", "stopped", "escaped", "done"];

export const isToolCall = (arg) => arg?.lg_tool_call !== undefined;

/** The tasks of a step, with those of one node's tool calls joined. */
export function joinToolCalls(tasks) {
  const joined = new Map();
  for (const { toolCall, ...task } of tasks) {
    const first = toolCall && joined.get(task.node);
    if (!first) {
      joined.set(toolCall ? task.node : task, { ...task, sent: task.sent && !toolCall });
      continue;
    }
    for (const [name, items] of Object.entries(task)) {
      if (Array.isArray(items)) first[name] = [...(first[name] ?? []), ...items];
    }
    first.status = SEVERITY.find((status) => status === first.status || status === task.status);
    first.error ??= task.error;
  }
  return [...joined.values()];
}
