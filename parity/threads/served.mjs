// The graphs of cases.mjs for the JS dev server, which finds each by its name in `langgraph.json`.
import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { Auth, HTTPException } from "@langchain/langgraph-sdk/auth";
import { graphs, world } from "./cases.mjs";

export function compiled(name) {
  const [builder, options] = [graphs[name]()].flat();
  return builder.compile({ ...options });
}

export const auth = new Auth().authenticate((request) => {
  if (request.headers.get("x-api-key") !== process.env.API_KEY) throw new HTTPException(401);
  return "operator";
});

// Running this says which nodes of the others are to throw.
export const breaker = new StateGraph(Annotation.Root({ broken: Annotation() }))
  .addNode("set", ({ broken }) => void (world.broken = broken))
  .addEdge(START, "set")
  .compile();
