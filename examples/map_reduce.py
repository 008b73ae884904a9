"""Counts the words of several pages side by side, then sums them up."""

import operator
from collections import Counter
from typing import Annotated, TypedDict

from sharedgraph import START, Send, StateGraph


class Report(TypedDict):
    pages: list[str]
    counts: Annotated[list[Counter[str]], operator.add]
    commonest: list[tuple[str, int]]


class Page(TypedDict):
    text: str


def each_page(state: Report) -> list[Send]:
    return [Send("count", {"text": text}) for text in state["pages"]]


def count(page: Page):
    return {"counts": [Counter(page["text"].split())]}


def total(state: Report):
    return {"commonest": sum(state["counts"], Counter[str]()).most_common(2)}


graph = (
    StateGraph(Report)
    .add_node("count", count, input_schema=Page)
    .add_node(total)
    .add_conditional_edges(START, each_page, ["count"])
    .add_edge("count", "total")
    .compile()
)

if __name__ == "__main__":
    print(
        graph.invoke({"pages": ["to be or not to be", "to each their own", "let it be to them"]})["commonest"]
    )
