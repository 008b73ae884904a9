// Runs the scenarios on stdin on real LangGraph.js, and writes their traces to stdout.
// Usage: node record.mjs FOLDER_WITH_NODE_MODULES < scenarios.json > traces.json
import { setMaxListeners } from "node:events";
import { json } from "node:stream/consumers";
import { loadLibraries } from "./libraries.mjs";
import { play } from "./playback.mjs";
import { canon, sortBy } from "./values.mjs";

setMaxListeners(0);
const LIBS = await loadLibraries(process.argv[2]);

// Cuts a stream wherever every timing had produced the same chunks so far; order is free only inside a group.
function groupChunks(runs) {
  const groups = [];
  let from = 0;
  if (runs.some((run) => run.length !== runs[0].length)) return null;
  const texts = runs.map((run) => run.map(canon));
  for (let to = 1; to <= runs[0].length; to += 1) {
    if (new Set(texts.map((run) => run.slice(from, to).sort().join("\n"))).size > 1) continue;
    groups.push(sortBy(runs[0].slice(from, to)));
    from = to;
  }
  return from === runs[0].length ? groups : null;
}

function withoutSharedKeys(graph) {
  const channels = Object.fromEntries(Object.entries(graph.channels).filter(([, kind]) => !kind.shared));
  return { ...graph, channels, nodes: graph.nodes.map((n) => (n.graph ? { ...n, graph: withoutSharedKeys(n.graph) } : n)) };
}

// The port follows the current release for everything but SharedValue, so a shared scenario is kept
// only if both releases treat it alike once its shared keys are taken out.
async function releasesAgree(scenario) {
  const stripped = { ...scenario, graph: withoutSharedKeys(scenario.graph) };
  const traces = [];
  for (const lib of Object.values(LIBS)) {
    const steps = await play(lib, stripped, scenario.script, "forward");
    traces.push(canon(steps.map(({ expect }) => ({ ...expect, chunks: sortBy(expect.chunks ?? []) }))));
  }
  return traces[0] === traces[1];
}

async function record(scenario) {
  const lib = scenario.family === "shared" ? LIBS.old : LIBS.current;
  const steps = await play(lib, scenario, scenario.script, "forward");
  const runs = [steps];
  for (const policy of ["backward", "arrival", "free"]) runs.push(await play(lib, scenario, steps.map((s) => s.call), policy));
  for (const [i, step] of steps.entries()) {
    const outs = runs.map((run) => run[i].expect);
    if (new Set(outs.map((out) => canon({ ...out, chunks: null }))).size > 1) return { dropped: "depends on timing" };
    if (!step.expect.chunks) continue;
    step.expect.chunks = groupChunks(outs.map((out) => out.chunks));
    if (!step.expect.chunks) return { dropped: "depends on timing" };
  }
  if (scenario.family === "shared" && !(await releasesAgree(scenario))) return { dropped: "releases differ" };
  const { script, ...rest } = scenario;
  return { golden: { ...rest, steps } };
}

const kept = [];
const reasons = {};
for (const scenario of await json(process.stdin)) {
  const { golden, dropped } = await record(scenario).catch((error) => ({ dropped: error.message }));
  if (golden) kept.push(golden);
  else (reasons[dropped] ??= []).push(scenario.id);
}
for (const [reason, ids] of Object.entries(reasons)) console.error(`not kept (${reason}): ${ids.join(" ")}`);
process.stdout.write(JSON.stringify(kept));
