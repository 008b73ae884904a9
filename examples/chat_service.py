"""A chat service that streams tokens, and keeps each user's threads and notes from the others.

    pip install fastapi uvicorn
    export CHAT_SECRET=$(openssl rand -hex 32)
    uvicorn --app-dir examples chat_service:api &
    curl -N localhost:8000/threads/1/messages --json '{"text": "Remember that I like tea"}' \\
        -H "Authorization: Bearer $(python examples/chat_service.py ann)"

It runs on SQLite with a scripted model until these are set:

    CHAT_MODEL      a model for `init_chat_model`, such as "openai:gpt-6-luna"
    CHAT_POSTGRES   a URL, so that several processes can serve
    CHAT_REDIS      a URL, to run turns on workers: celery --workdir examples -A chat_service:queue worker
"""

import hmac
import json
import logging
import os
import sys
from contextlib import aclosing
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

import sharedgraph
from sharedgraph import START, HumanMessage, MessagesState, SharedValue, StateGraph, SystemMessage

SECRET = os.environ["CHAT_SECRET"].encode()


class State(MessagesState):
    notes: Annotated[dict[str, dict], SharedValue.on("user_id")]


class Parrot(sharedgraph.ChatModel):
    """Stands in for a real model: it says what it was told about the user."""

    def generate(self, call):
        for word in call.messages[0].text.split():
            yield word + " "


model = sharedgraph.init_chat_model(name) if (name := os.environ.get("CHAT_MODEL")) else Parrot()


def take_notes(state):
    message = state["messages"][-1]
    if message.text.startswith("Remember that "):
        return {"notes": {message.id: {"text": message.text.removeprefix("Remember that ")}}}


async def reply(state):
    notes = "; ".join(note["text"] for note in state["notes"].values()) or "nothing"
    prompt = [SystemMessage(f"The user has told you: {notes}"), *state["messages"]]
    return {"messages": await model.ainvoke(prompt)}


if url := os.environ.get("CHAT_POSTGRES"):
    saver, store = sharedgraph.PostgresSaver(url), sharedgraph.PostgresStore(url)
else:
    saver, store = sharedgraph.SqliteSaver("chat.db"), sharedgraph.SqliteStore("chat.db")
builder = StateGraph(State).add_sequence([take_notes, reply]).add_edge(START, "take_notes")
graph = builder.compile(saver, store=store, name="chat")

on_workers = None
if url := os.environ.get("CHAT_REDIS"):
    from celery import Celery

    queue = Celery(broker=url, backend=url, broker_transport_options={"visibility_timeout": 60})
    on_workers = sharedgraph.register_graph(queue, graph)


def token_for(user_id):
    """Stands in for your own login. These tokens never expire."""
    return f"{user_id}.{hmac.new(SECRET, user_id.encode(), 'sha256').hexdigest()}"


async def caller_config(thread: str, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
    """The user id comes from the token alone, never from the path or the body."""
    user_id = bearer.credentials.rpartition(".")[0]
    if not (user_id and hmac.compare_digest(token_for(user_id).encode(), bearer.credentials.encode())):
        raise HTTPException(401, "The token is not valid.", {"WWW-Authenticate": "Bearer"})
    # A thread belongs to its first user in any case. This lets every user have a thread "1".
    return {"configurable": {"thread_id": json.dumps([user_id, thread]), "user_id": user_id}}


class Turn(BaseModel):
    text: str = Field(min_length=1, max_length=100_000)


Config = Annotated[dict, Depends(caller_config)]
api = FastAPI()


@api.post("/threads/{thread}/messages")
async def send(turn: Turn, config: Config, idempotency_key: Annotated[str | None, Header()] = None):
    """Stream the reply as server-sent events. A repeat with the same Idempotency-Key adds no second turn."""
    given = {"messages": [HumanMessage(turn.text)]}
    config = {**config, "run_id": idempotency_key or None, "stream_mode": ["messages", "values"]}
    chunks = (
        (await on_workers.asubmit(given, config)).astream(300) if on_workers else graph.astream(given, config)
    )
    return StreamingResponse(events(chunks), media_type="text/event-stream")


async def events(chunks):
    """After a crash a reply begins again under a new id, so the last event has all of it."""
    try:
        async with aclosing(chunks):
            async for mode, chunk in chunks:
                if mode == "messages":
                    yield event("token", id=chunk[0].id, text=chunk[0].text)
                else:
                    last = chunk["messages"][-1]
        yield event("done", id=last.id, text=last.text)
    except Exception as error:
        logging.exception("A turn failed")
        yield event("error", type=type(error).__name__)  # Its text is for the operator.


def event(name, **data):
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"


@api.get("/threads/{thread}/messages")
async def read(config: Config):
    messages = (await graph.aget_state(config)).values.get("messages", [])
    return [{"type": message.type, "text": message.text} for message in messages]


if __name__ == "__main__":
    print(token_for(sys.argv[1]))
