"""What `sharedgraph serve` serves in the benchmarks. A user's key is their name."""

import asyncio
import os

from benchmarks.libraries import Sharedgraph
from benchmarks.load_app import build
from benchmarks.served import shapes
from sharedgraph import START, Auth, ChatModel, MessagesState, StateGraph
from sharedgraph.storage.sql import leases

leases.LEASE_SECONDS = float(os.environ.get("LEASE_SECONDS", leases.LEASE_SECONDS))

auth = Auth()


@auth.authenticate
async def authenticate(headers):
    return headers[b"x-api-key"].decode()


class Model(ChatModel):
    async def generate(self, call):
        for token in shapes.TOKENS:
            await asyncio.sleep(shapes.TOKEN_SECONDS if call.stream else 0)
            yield token


chat = shapes.chat(Sharedgraph(), Model())
approval = shapes.approval(Sharedgraph())
counted = build(None, None, latency=0.05)

_released = asyncio.Event()


async def wait(state, writer):
    """Every run waits here, until one is told to let all go on."""
    if state["messages"][-1].text == "release":
        _released.set()
    writer("waiting")
    await _released.wait()
    return {"messages": [("ai", "Thank you for waiting.")]}


held = StateGraph(MessagesState).add_node(wait).add_edge(START, "wait").compile()
