"""A graph with shared keys that a node leaves running."""

import asyncio
from typing import Annotated

import pytest

from sharedgraph import (
    LeaseLostError,
    MessagesState,
    SharedValue,
)
from tests.support import chain, thread


class Profile(MessagesState):
    facts: Annotated[dict, SharedValue.on("user_id")]


@pytest.mark.parametrize("forgotten", [False, True])
def test_a_graph_left_in_the_background_writes_unless_its_user_is_forgotten(forgotten, backend):
    async def main():
        began, go, left = asyncio.Event(), asyncio.Event(), []

        async def summarise(state):
            began.set()
            await go.wait()
            return {"facts": {"summary": ["tea"]}}

        async def start(state):
            left.append(asyncio.create_task(chain(Profile, summarise).ainvoke({})))
            await began.wait()

        graph = chain(Profile, start, **backend)
        await graph.ainvoke({"messages": "hi"}, thread(user_id="ann"))
        if forgotten:
            graph.forget_scope(user_id="ann")
        go.set()
        return await asyncio.gather(*left, return_exceptions=True)

    [outcome] = asyncio.run(main())
    assert isinstance(outcome, LeaseLostError if forgotten else dict)
    assert [item.key for item in backend["store"].search(())] == ([] if forgotten else ["summary"])
