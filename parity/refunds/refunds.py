"""The finished port of refunds.mjs. It takes the place of the scaffold's `app/refunds.py`."""

from app import models, prompts
from app.state import State

from sharedgraph import START, StateGraph, interrupt


def draft_reply(state: State, config):
    system = prompts.SYSTEM_PROMPT + config["configurable"]["reply_tone"]
    return {"messages": [models.gpt_4o.invoke([("system", system), *state["messages"]])]}


def ask_manager(state: State):
    return {"verdict": interrupt({"order_id": state["orderId"], "draft": state["messages"][-1].text})}


def file_verdict(state: State, config, store):
    tone = config["configurable"]["reply_tone"]
    store.put(("verdicts",), state["orderId"], {"verdict": state["verdict"], "tone": tone})


builder = StateGraph(State)
builder.add_sequence([draft_reply, ask_manager, file_verdict])
builder.add_edge(START, "draft_reply")
graph = builder.compile()
