"""What no runtime can avoid in a service's request, timed as if it were one more library.

That is the OpenAI SDK's sending of two requests that are written already, the parsing of the replies' JSON,
and a durable commit of one short row for the input and for each step. Under an async interface, a commit is
made on a thread. For `extract` it is pydantic's own saving of each step's models, and its making of copies
from those bytes. For `research` and `retrieval` it also has the saving of what they find, once, and a copy of
that for the state and for each node that reads it, by code that is written for its shape.
"""

import asyncio
import os
import sqlite3
from functools import partial

import orjson
from pydantic import TypeAdapter

from benchmarks.services import SERVICES, Finding, always, conversation, some_documents, some_findings
from benchmarks.workloads import text


def _commit(database):
    if database == "postgres":
        import psycopg

        connection = psycopg.connect(os.environ["BENCH_POSTGRES"], autocommit=True)
    else:
        connection = sqlite3.connect("floor.db", isolation_level=None, check_same_thread=False)
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    column, mark = ("bytea", "%b") if database == "postgres" else ("BLOB", "?")
    connection.execute(f"CREATE TABLE IF NOT EXISTS said (body {column})")
    return lambda body=b"x" * 300: connection.execute(f"INSERT INTO said VALUES ({mark})", [body])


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


async def research_floor(size, via, database):
    commit = _commit(database)
    pages = [{"query": index // 5, "rank": index % 5, "text": text(1000)} for index in range(5 * size)]

    async def request():
        await asyncio.to_thread(commit)
        kept = list(map(dict.copy, pages))
        await asyncio.to_thread(commit, orjson.dumps(kept))
        assert len(list(map(dict.copy, kept))) == 5 * size
        await asyncio.to_thread(commit)

    return always(request)


def _copy_documents(documents):
    copies = list(map(dict.copy, documents))
    for document in copies:
        metadata = document["metadata"] = document["metadata"].copy()
        metadata["tags"] = metadata["tags"].copy()
    return copies


async def retrieval_floor(size, via, database):
    commit = _commit(database)
    corpus = some_documents(size)

    async def request():
        commit()
        kept = []
        for new, readers in (corpus[: size * 3 // 4], 2), (corpus[size * 3 // 4 :], 3):
            kept += _copy_documents(new)
            commit(orjson.dumps(new))
            for _ in range(readers):
                _copy_documents(kept)
                commit()
        assert len(kept) == size

    return always(request)


# By workload, how many commits a request of that size needs.
_COMMITS = {
    "agent": lambda size: 4,
    "chat": lambda size: 2,
    "balanced_chat": lambda size: 2,
    "rewrite_fact": lambda size: 2,
    "pipeline": lambda size: size + 1,
    "approval": lambda size: 4,
}
FLOORS = {
    name: partial(floor, commits=_COMMITS[kind], calls_model=kind == "agent")
    for name, service in SERVICES.items()
    if (kind := service.set_up.__name__) in _COMMITS and (kind == "agent" or service.database != "memory")
}
FLOORS["extract/invoke/memory"] = extract_floor
FLOORS["research/ainvoke/postgres"] = research_floor
FLOORS["retrieval/invoke/postgres"] = retrieval_floor
