"""What no runtime can avoid in a service's request, timed as if it were one more library.

That is the OpenAI SDK's sending of two requests that are written already, the parsing of the replies' JSON,
and a durable commit of one short row for the input and for each step. Under an async interface, a commit is
made on a thread. For `extract` it is pydantic's own saving of each step's models, and its making of copies
from those bytes.
"""

import asyncio
import os
import sqlite3
from functools import partial

import orjson
from pydantic import TypeAdapter

from benchmarks.services import SERVICES, Finding, always, conversation, some_findings


def _commit(database):
    if database == "postgres":
        import psycopg

        connection = psycopg.connect(os.environ["BENCH_POSTGRES"], autocommit=True)
    else:
        connection = sqlite3.connect("floor.db", isolation_level=None, check_same_thread=False)
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    connection.execute("CREATE TABLE IF NOT EXISTS said (text TEXT)")
    return partial(connection.execute, f"INSERT INTO said VALUES ('{'x' * 300}')")


def _exchanges(size, via):
    import httpx2
    import openai

    from benchmarks import model_server as server

    client = openai.OpenAI(base_url=server.URL, api_key="unused", http_client=server.client())
    if via.is_async:
        client = openai.AsyncOpenAI(base_url=server.URL, api_key="unused", http_client=server.async_client())
    post = partial(client.post, "/chat/completions", cast_to=httpx2.Response, stream=via.streams)
    bodies = [
        orjson.dumps({"stream": via.streams, "messages": [*conversation(size), {"role": role}]})
        for role in ("user", "tool")
    ]

    async def exchange():
        for body in bodies:
            if via.is_async:
                parts = [part async for part in (await post(content=body)).aiter_bytes()]
            else:
                parts = post(content=body).iter_bytes()
            assert [orjson.loads(part.removeprefix(b"data: ")) for part in parts if b"[DONE]" not in part]

    return exchange


async def floor(size, via, database, commits, calls_model):
    commit = None if database == "memory" else _commit(database)
    exchange = _exchanges(size, via) if calls_model else None

    async def request():
        if exchange:
            await exchange()
        for _ in range(commits(size) if commit else 0):
            if via.is_async:
                await asyncio.to_thread(commit)
            else:
                commit()

    return always(request)


async def extract_floor(size, via, database):
    adapter = TypeAdapter(list[Finding])
    found = some_findings(size)

    async def request():
        copies = [adapter.validate_json(adapter.dump_json(found)) for _ in range(10)]
        assert copies[-1][-1] == found[-1]

    return always(request)


# By workload, how many commits a request of that size needs.
_COMMITS = {
    "agent": lambda size: 4,
    "chat": lambda size: 2,
    "balanced_chat": lambda size: 2,
    "rewrite_fact": lambda size: 2,
    "pipeline": lambda size: size + 1,
    "approval": lambda size: 4,
    "research": lambda size: 3,
    "retrieval": lambda size: 8,
}
FLOORS = {
    name: partial(floor, commits=_COMMITS[kind], calls_model=kind == "agent")
    for name, service in SERVICES.items()
    if (kind := service.set_up.__name__) == "agent" or service.database != "memory"
}
FLOORS["extract/invoke/memory"] = extract_floor
