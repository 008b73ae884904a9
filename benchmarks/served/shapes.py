"""The graphs that each Python server is measured on, for a library of `benchmarks.libraries`."""

from benchmarks.workloads import line

TOKENS = [f"word{index} " for index in range(200)]
TOKEN_SECONDS = 0.001  # Tokens come one at a time, so a server cannot send a whole reply in one piece.


def chat(lib, model):
    async def reply(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    return line(lib, lib.MessagesState, reply, 1)


def approval(lib):
    """A subgraph asks for approval, and replies with the answer."""
    reply = lib.AIMessage
    interrupt = lib.interrupt

    async def ask(state):
        return {"messages": [reply(interrupt({"refund": state["messages"][-1].content}))]}

    return line(lib, lib.MessagesState, line(lib, lib.MessagesState, ask, 1), 1)
