"""The port of app.ts, with async nodes and a pydantic state."""

import operator
from datetime import datetime, timezone
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from sharedgraph import END, START, Send, StateGraph, init_chat_model, json_stringify, tool


class Finding(BaseModel):
    query: str
    summary: str
    source_urls: list[str]


class Input(BaseModel):
    topic: str


class Output(BaseModel):
    final_report: str | None = None


class State(Input, Output):
    queries: list[str] = []
    findings: Annotated[list[Finding], operator.add] = []
    rounds: int = 0


class Search(BaseModel):
    query: str
    kind: Literal["news", "paper"]


class Plan(BaseModel):
    searches: list[Search] = Field(description="At most three")


class Review(BaseModel):
    sufficient: bool
    confidence: int = Field(description="From 1 to 5")
    gap: str | None = Field(description="A search that would fill the largest gap")


@tool
async def web_search(query: str):
    """Search the web."""
    return [{"url": f"https://example.org/{query.replace(' ', '-')}", "score": 1.0, "text": f"Über {query}"}]


model = init_chat_model("gpt-4o")


async def plan_searches(state):
    prompt = f"Today is {datetime.now(timezone.utc).date()}. Plan searches about: {state.topic}"
    plan = await model.with_structured_output(Plan).ainvoke(prompt)
    return {"queries": [search.query for search in plan.searches]}


async def research(sent):
    results = await web_search.ainvoke({"query": sent["query"]})
    summary = await model.ainvoke(f"Summarise these results: {json_stringify(results)}")
    urls = [result["url"] for result in results]
    return {"findings": [Finding(query=sent["query"], summary=summary.text, source_urls=urls)]}


async def review(state):
    summaries = "\n".join(finding.summary for finding in state.findings)
    prompt = f"Review {len(state.findings)} findings:\n{summaries}"
    verdict = await model.with_structured_output(Review).ainvoke(prompt)
    return {
        "rounds": state.rounds + 1,
        "queries": [] if verdict.sufficient or not verdict.gap else [verdict.gap],
    }


async def write_report(state):
    sources = ", ".join(url for finding in state.findings for url in finding.source_urls)
    chunks = [chunk.text async for chunk in model.astream(f'Write up "{state.topic}" from {sources}')]
    return {"final_report": "".join(chunks)}


def fan_out(state):
    if state.queries and state.rounds < 2:
        return [Send("research", {"query": query}) for query in state.queries]
    return "write_report"


graph = (
    StateGraph(State, input_schema=Input, output_schema=Output)
    .add_node(plan_searches)
    .add_node(research)
    .add_node(review)
    .add_node(write_report)
    .add_edge(START, "plan_searches")
    .add_conditional_edges("plan_searches", fan_out, ["research", "write_report"])
    .add_edge("research", "review")
    .add_conditional_edges("review", fan_out, ["research", "write_report"])
    .add_edge("write_report", END)
    .compile()
)
