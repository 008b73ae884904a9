"""A thread that has markup in every place where text can be."""

from typing import Annotated, TypedDict

import pytest

from sharedgraph import (
    END,
    START,
    AIMessage,
    MemorySaver,
    MemoryStore,
    SharedValue,
    StateGraph,
    ToolMessage,
    add_messages,
    interrupt,
)
from tests.support import chain, thread

# A node's name may have no colon or bar.
MARKUP = "<i id=x></i>\"'></pre></title></style></script><img src=x.png onerror=alert(1)>{{7*7}}&lt;\\N]]>"
ODD = "z\0\x1b\u202e\ud800" + "wide" * 100


def make():
    shared = Annotated[dict[str, dict], SharedValue.on("user_id")]
    keys = {"messages": Annotated[list, add_messages], MARKUP: dict, f"shared {MARKUP}": shared}
    schema = TypedDict("State", keys)

    def write(state):
        call = {"name": MARKUP, "args": {MARKUP: MARKUP}, "id": MARKUP}
        blocks = [{"type": "text", "text": MARKUP + ODD}, {"type": "image_url", "image_url": "x.png"}]
        messages = [
            AIMessage(blocks, name=MARKUP, tool_calls=[call, {**call, "args": MARKUP}]),
            ToolMessage(MARKUP, MARKUP, artifact=MARKUP, status="error"),
        ]
        return {"messages": messages, MARKUP: {MARKUP: ODD}, f"shared {MARKUP}": {MARKUP: {"a": MARKUP}}}

    def fail(state):
        raise ValueError(MARKUP)

    builder = StateGraph(schema).add_node(MARKUP, write).add_node(ODD, fail)
    builder.add_node(f"ask {MARKUP}", chain(schema, (MARKUP, lambda state: interrupt({MARKUP: MARKUP}))))
    builder.add_conditional_edges(START, lambda _: MARKUP, {MARKUP: MARKUP, "<<b>x</b>>": END})
    builder.add_edge(MARKUP, f"ask {MARKUP}").add_edge(MARKUP, ODD)
    graph = builder.compile(MemorySaver(), store=MemoryStore())
    config = thread(MARKUP, user_id=MARKUP)
    with pytest.raises(ValueError, match="onerror"):
        graph.invoke({"messages": MARKUP}, config, max_concurrency=1)
    return graph, config
