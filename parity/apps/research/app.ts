// Plans searches, runs them side by side, looks for gaps, and writes a report.

import { tool } from "@langchain/core/tools";
import { Annotation, END, START, Send, StateGraph } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import { z } from "zod";

type Finding = { query: string; summary: string; sourceUrls: string[] };

const Input = Annotation.Root({ topic: Annotation<string> });
const Output = Annotation.Root({ finalReport: Annotation<string> });
const State = Annotation.Root({
  ...Input.spec,
  ...Output.spec,
  queries: Annotation<string[]>,
  findings: Annotation<Finding[]>({ reducer: (all, more) => all.concat(more), default: () => [] }),
  rounds: Annotation<number>({ reducer: (_, next) => next, default: () => 0 }),
});

const Plan = z.object({
  searches: z
    .array(z.object({ query: z.string(), kind: z.enum(["news", "paper"]) }))
    .describe("At most three"),
});
const Review = z.object({
  sufficient: z.boolean(),
  confidence: z.number().int().describe("From 1 to 5"),
  gap: z.string().nullable().describe("A search that would fill the largest gap"),
});

const webSearch = tool(
  async ({ query }) => [
    { url: `https://example.org/${query.replaceAll(" ", "-")}`, score: 1.0, text: `Über ${query}` },
  ],
  { name: "web_search", description: "Search the web.", schema: z.object({ query: z.string() }) },
);
const model = new ChatOpenAI({ model: "gpt-4o" });

async function planSearches({ topic }: typeof State.State) {
  const today = new Date().toISOString().slice(0, 10);
  const plan = await model
    .withStructuredOutput(Plan)
    .invoke(`Today is ${today}. Plan searches about: ${topic}`);
  return { queries: plan.searches.map((search) => search.query) };
}

async function research({ query }: { query: string }) {
  const results = await webSearch.invoke({ query });
  const summary = await model.invoke(`Summarise these results: ${JSON.stringify(results)}`);
  return { findings: [{ query, summary: summary.text, sourceUrls: results.map((result) => result.url) }] };
}

async function review({ findings, rounds }: typeof State.State) {
  const reviewer = model.withStructuredOutput(Review, { method: "functionCalling" });
  const verdict = await reviewer.invoke(
    `Review ${findings.length} findings:\n${findings.map((f) => f.summary).join("\n")}`,
  );
  return { rounds: rounds + 1, queries: verdict.sufficient || !verdict.gap ? [] : [verdict.gap] };
}

async function writeReport({ topic, findings }: typeof State.State) {
  let finalReport = "";
  const sources = findings.flatMap((finding) => finding.sourceUrls).join(", ");
  for await (const chunk of await model.stream(`Write up "${topic}" from ${sources}`))
    finalReport += chunk.text;
  return { finalReport };
}

const fanOut = ({ queries, rounds }: typeof State.State) =>
  queries.length && rounds < 2 ? queries.map((query) => new Send("research", { query })) : "writeReport";

const graph = new StateGraph({ stateSchema: State, input: Input, output: Output })
  .addNode("planSearches", planSearches)
  .addNode("research", research)
  .addNode("review", review)
  .addNode("writeReport", writeReport)
  .addEdge(START, "planSearches")
  .addConditionalEdges("planSearches", fanOut, ["research", "writeReport"])
  .addEdge("research", "review")
  .addConditionalEdges("review", fanOut, ["research", "writeReport"])
  .addEdge("writeReport", END)
  .compile();

for (const topic of ["heat pumps", "tidal power"]) console.log(await graph.invoke({ topic }));
