"""A caller may edit its result, whoever else still holds a state of that run."""

import asyncio
from functools import cache
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel
from typing_extensions import TypedDict

from sharedgraph import START, Send, StateGraph
from tests.support import chain, thread


class State(TypedDict, total=False):
    rows: list
    latest: Annotated[list, lambda _, update: update]


def rows():
    return [{"id": id, "tags": []} for id in range(40)]


def spoil(result):
    for value in result.values():
        value[0]["tags"].append("edit")
        value.pop()


@pytest.mark.parametrize("by_send", [False, True])
def test_an_edit_does_not_reach_the_next_user_through_a_cached_subgraph_result(by_send, backend):
    inner = chain(State, ("find", lambda state: {"rows": rows(), "latest": rows()}))
    find = cache(lambda: inner.invoke({}))
    builder = StateGraph(State).add_node("answer", lambda state: state if by_send else find())
    builder.add_conditional_edges(START, lambda _: Send("answer", find()) if by_send else "answer")
    graph = builder.compile(**backend)
    for user in "ann", "bob", "eve":
        result = graph.invoke({}, thread(user, user_id=user))
        assert result == {"rows": rows(), "latest": rows()}
        spoil(result)


def test_an_edit_does_not_reach_a_state_that_a_node_has_kept():
    kept = []
    readers = [(f"read{index}", lambda state: state["rows"] and None) for index in range(2)]
    spoil(chain(State, *readers, ("keep", kept.append)).invoke({"rows": rows(), "latest": rows()}))
    assert dict(kept[0]) == {"rows": rows(), "latest": rows()}


def test_an_edit_does_not_reach_a_subgraph_in_the_background():
    class Nothing(TypedDict):
        pass

    async def main():
        edited, left = asyncio.Event(), []

        async def wait(state: Nothing):
            await edited.wait()

        async def start(state):
            left.append(asyncio.create_task(chain(State, wait).ainvoke(state)))
            await asyncio.sleep(0.01)

        spoil(await chain(State, start).ainvoke({"rows": rows(), "latest": rows()}))
        edited.set()
        return dict(await left[0])

    assert asyncio.run(main()) == {"rows": rows(), "latest": rows()}


@pytest.mark.parametrize("in_subgraph", [False, True])
@pytest.mark.parametrize("by", ["reducer", "validator"])
def test_an_edit_does_not_reach_a_constant_that_the_program_has_returned(by, in_subgraph):
    constant = rows()

    class Reduced(TypedDict):
        rows: Annotated[list, lambda _, update: update or constant]

    class Validated(BaseModel):
        rows: Annotated[list, AfterValidator(lambda value: value or constant)] = []

    class Plain(TypedDict):
        rows: list

    graph = chain(Reduced if by == "reducer" else Validated, ("clear", lambda state: {"rows": []}))
    result = (chain(Plain, ("inner", graph)) if in_subgraph else graph).invoke({})
    assert result == {"rows": rows()}
    spoil(result)
    assert constant == rows()
