from sharedgraph import AIMessage, ScriptedModel

HI = {"messages": "hi"}


def calls(*pairs):
    """A reply that makes these (name, args) calls, with the ids c0, c1 and so on."""
    return AIMessage(
        tool_calls=[{"name": name, "args": args, "id": f"c{i}"} for i, (name, args) in enumerate(pairs)]
    )


def calling(*pairs):
    """A model that makes these calls whenever the user has spoken, and then says "done"."""
    return ScriptedModel(lambda messages: "done" if messages[-1].type == "tool" else calls(*pairs))


def results(state):
    return [message.text for message in state["messages"] if message.type == "tool"]
