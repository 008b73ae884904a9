"""What `sharedgraph serve` serves in the benchmarks. A user's key is their name."""

import asyncio
import os

from benchmarks.load_app import build
from sharedgraph import START, Auth, MessagesState, ScriptedModel, StateGraph
from sharedgraph.storage.sql import leases

leases.LEASE_SECONDS = float(os.environ.get("LEASE_SECONDS", leases.LEASE_SECONDS))

auth = Auth()


@auth.authenticate
async def authenticate(headers):
    return headers[b"x-api-key"].decode()


echo = ScriptedModel(lambda messages: f"You said: {messages[-1].text}")


async def model(state):
    return {"messages": await echo.ainvoke(state["messages"])}


chat = StateGraph(MessagesState).add_node(model).add_edge(START, "model").compile()
counted = build(None, None, latency=0.05)

_released = asyncio.Event()


async def wait(state, writer):
    """Every run waits here, until one is told to let all go on."""
    if state["messages"][-1].text == "release":
        _released.set()
    writer("waiting")
    await _released.wait()


held = StateGraph(MessagesState).add_sequence([wait, model]).add_edge(START, "wait").compile()
