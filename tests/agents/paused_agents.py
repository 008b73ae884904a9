"""Agents that pause in each kind of node. Release 0.1.0 ran this file to write paused_by_0_1_0.db.gz."""

import sys

from pydantic import BaseModel

from sharedgraph import AgentMiddleware, AIMessage, ScriptedModel, SqliteSaver, create_agent, interrupt


class Total(BaseModel):
    value: int


class Asks(AgentMiddleware):
    """Pauses in one hook."""

    def __init__(self, hook):
        self.name = hook  # This is no part of its node's name.

    def ask(self, hook):
        if hook == self.name:
            assert interrupt(hook) == "yes"

    def before_agent(self, state, runtime):
        self.ask("before_agent")

    def before_model(self, state, runtime):
        self.ask("before_model")

    def after_model(self, state, runtime):
        self.ask("after_model")

    def after_agent(self, state, runtime):
        self.ask("after_agent")

    def wrap_model_call(self, request, handler):
        self.ask("model")
        return handler(request)

    def wrap_tool_call(self, request, handler):
        self.ask(request.tool_call["name"])
        return handler(request)


PLACES = ["before_agent", "before_model", "model", "after_model", "pay", "after_agent"]
# By thread id: where it pauses, and whether it gives a structured answer.
THREADS = {
    **{place: (place, False) for place in PLACES},
    **{f"{place} with an answer": (place, True) for place in [*PLACES, "Total", "first step"]},
}


def build(thread_id, saver, ran):
    place, structured = THREADS[thread_id]

    def look() -> str:
        """Look."""
        ran.append("look")
        return "Seen."

    def pay() -> str:
        """Pay."""
        ran.append("pay")
        return "Paid."

    def reply(messages):
        if messages[-1].type != "tool":
            return AIMessage(tool_calls=[{"name": name, "args": {}, "id": name} for name in ("look", "pay")])
        return AIMessage(tool_calls=[{"name": "Total", "args": {"value": 3}}]) if structured else "done"

    return create_agent(
        ScriptedModel(reply),
        [look, pay],
        middleware=[Asks(place)],
        response_format=Total if structured else None,
        checkpointer=saver,
    )


if __name__ == "__main__":
    with SqliteSaver(sys.argv[1]) as saver:
        for thread_id in THREADS:
            agent = build(thread_id, saver, [])
            config = {"configurable": {"thread_id": thread_id}}
            agent.invoke({"messages": "hi"}, config, interrupt_before="*" if "first" in thread_id else None)
            assert agent.get_state(config).next
