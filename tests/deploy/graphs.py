"""The Celery app that the tests and their workers both build. A run does what its input's `do` says."""

import asyncio
import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

from celery import Celery, current_task
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic import BaseModel

from benchmarks.load_app import add
from sharedgraph import (
    START,
    MessagesState,
    PostgresSaver,
    PostgresStore,
    ScriptedModel,
    SharedValue,
    StateGraph,
    enable_tracing,
    interrupt,
    register_graph,
)
from sharedgraph.storage.sql import leases
from tests.support import chain


class Order(BaseModel):
    item: str
    sizes: tuple[int, ...]


@dataclass
class Context:
    api_key: str = ""

    def __post_init__(self):
        if self.api_key == "poison" and current_task:
            die()


class OutOfStock(Exception):
    def __init__(self, item, *, left):
        super().__init__(f"No {item}")
        self.left = left


class State(MessagesState, total=False):
    counts: Annotated[dict[str, dict], SharedValue.on("user_id", reducer=add)]
    do: list[str]
    value: Any


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def connect(postgres, redis, folder=None, visibility_timeout=60, backend=None):
    """Workers get a `folder`, where each thread has a file with a line for each time that `act` began."""
    app = Celery(broker=redis, backend=backend or redis)
    app.conf.broker_transport_options = {"visibility_timeout": visibility_timeout}
    app.conf.task_routes = {"unserved": {"queue": "nobody"}}
    if folder:
        leases.LEASE_SECONDS = 1
        spans = Path(folder, "spans").open("a")  # noqa: SIM115
        exporter = ConsoleSpanExporter(out=spans, formatter=lambda span: span.to_json(indent=None) + "\n")
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        enable_tracing(provider)

    def count(state, config):
        return {"counts": {config["configurable"]["user_id"]: {"turns": 1}}}

    def act(state, config, writer, runtime):
        trail, value = Path(folder, config["configurable"]["thread_id"]), state.get("value")
        for deed in state.get("do", ()):
            if deed == "ask":
                value = interrupt(value)
            elif deed == "mark":
                with trail.open("a") as file:
                    print(os.getpid(), file=file)
            elif deed == "wait":
                deadline = time.monotonic() + 60
                while not trail.with_suffix(".go").exists() and time.monotonic() < deadline:
                    time.sleep(0.02)
            elif deed == "die" or (deed == "die once" and len(trail.read_text().split()) == 1):
                die()
            elif deed == "write":
                writer(value)
            elif deed == "write a lock":
                writer(threading.Lock())
            elif deed == "show key":
                value = len(runtime.context.api_key)
            elif deed == "run out":
                raise OutOfStock("tea", left=0)
            elif deed == "open":
                open("/no/such/file")  # noqa: SIM115
            elif deed == "validate":
                Order(item=1, sizes="")
        return {"do": [], "value": value}

    def reply(state):
        model = ScriptedModel(lambda messages: f"You said {messages[-1].text}")
        return {"messages": model.invoke(state["messages"])}

    async def on_a_loop(state, writer):
        await asyncio.sleep(0)
        writer(id(asyncio.get_running_loop()))
        return {"value": interrupt("Sure?"), "messages": await ScriptedModel(["Done"]).ainvoke("hi")}

    storage = {"checkpointer": PostgresSaver(postgres), "store": PostgresStore(postgres)}
    builder = StateGraph(State, context_schema=Context).add_sequence([count, act, reply])
    graph = builder.add_edge(START, "count").compile(**storage)
    remotes = SimpleNamespace(
        graph=graph,
        chat=register_graph(app, graph, "chat", max_deliveries=3),
        hasty=register_graph(app, graph, "hasty", time_limit=1),
        brief=register_graph(app, graph, "brief", result_expires=1),
        unserved=register_graph(app, graph, "unserved"),
        asynchronous=register_graph(app, chain(State, on_a_loop, **storage), "asynchronous"),
    )
    return app, remotes
