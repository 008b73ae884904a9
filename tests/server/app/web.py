"""A project's own routes."""

from contextlib import asynccontextmanager

from fastapi import FastAPI, Request


@asynccontextmanager
async def lifespan(app):
    yield {"greeting": "Hello"}


app = FastAPI(lifespan=lifespan)


@app.post("/greet")
async def greet(request: Request):
    return f"{request.state.greeting} {request.user.identity}{(await request.json())['end']}"
