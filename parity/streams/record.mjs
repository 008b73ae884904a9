// Makes the calls in calls.json on the graphs in graphs.mjs, and prints a line for each case.
import { readFileSync } from "node:fs";
import { isBaseMessage } from "@langchain/core/messages";
import { Command, Send, isCommand } from "@langchain/langgraph";
import { graphs } from "./graphs.mjs";

function plain(key, serialised) {
  const value = this[key];
  if (value === undefined) return null;
  // A tool's error comes as text, with its stack.
  if (key === "error" && typeof value === "string") return value.match(/GraphInterrupt/)?.[0] ?? value.split("\n")[0];
  if (value instanceof Error) return value.message;
  if (isBaseMessage(value)) return `${value.type}: ${value.content}`;
  if (isCommand(value)) return { command: value.update ?? value.resume };
  if (value instanceof Send) return { send: value.node };
  return serialised;
}

async function make(graph, { method, input, resume, modes, subgraphs, filters, config, thread = "t" }, given) {
  const options = { configurable: { thread_id: thread }, ...config, streamMode: modes, subgraphs };
  if (resume !== undefined) input = new Command({ resume });
  const keep = (value) => given.push(JSON.parse(JSON.stringify([value], plain))[0]);
  if (method === "invoke") return keep(await graph.invoke(input, options));
  if (method === "update") return void (await graph.updateState(options, input));
  if (method === "history") {
    for await (const { values, next, metadata, tasks } of graph.getStateHistory(options))
      keep([values, next, metadata.source, metadata.step, tasks.map((task) => task.result)]);
    return;
  }
  const stream =
    method === "events"
      ? graph.streamEvents(input, { ...options, version: "v2" }, filters)
      : await graph.stream(input, options);
  // With a filter, JS puts the graph's input in the first event that passes. So only the names are kept.
  for await (const chunk of stream) keep(filters ? [chunk.event, chunk.name] : chunk);
}

for (const [name, { graph: kind, calls }] of Object.entries(JSON.parse(readFileSync("calls.json", "utf8")))) {
  const graph = graphs[kind]();
  const results = [];
  for (const call of calls) {
    const given = [];
    await make(graph, call, given).catch((error) => given.push({ raised: error.message }));
    results.push(given);
  }
  console.log(JSON.stringify([name, results]));
}
