"""The graphs of the cases. graphs.mjs has their twins."""

import json

from sharedgraph import (
    START,
    AIMessage,
    AIMessageChunk,
    CachePolicy,
    ChatModel,
    Command,
    MemoryCache,
    MessagesState,
    RetryPolicy,
    Send,
    StateGraph,
    ToolNode,
    dispatch_custom_event,
    entrypoint,
    get_runtime,
    interrupt,
    push_message,
    task,
    tool,
    tools_condition,
)

RETRY = RetryPolicy(initial_interval=0.001, jitter=False, retry_on=ConnectionError)


class Forecaster(ChatModel):
    """Asks for the weather in the city that the user names, and then reports it."""

    def generate(self, call):
        last = call.messages[-1]
        if last.type != "human":
            yield from ["It is ", "sunny."]
            return
        piece = {"name": "weather", "args": json.dumps({"city": last.text}), "id": "c1", "index": 0}
        yield AIMessageChunk("", tool_call_chunks=[piece])


@tool
def weather(city: str):
    """Look it up."""
    if city == "Atlantis":
        raise ValueError("No such city")
    if city == "here":
        return interrupt("Where?")
    dispatch_custom_event("progress", {"city": city})
    return "sun"


def _say(text):
    return {"messages": [AIMessage(text)]}


def _only(node, **options):
    return StateGraph(MessagesState).add_node("only", node, **options).add_edge(START, "only")


def _agent():
    model = Forecaster().with_config(tags=["final"])
    return (
        StateGraph(MessagesState)
        .add_node(
            "agent", lambda state: {"messages": [model.invoke(state["messages"])]}, metadata={"role": "chat"}
        )
        .add_node("tools", ToolNode([weather]))
        .add_edge(START, "agent")
        .add_conditional_edges("agent", tools_condition)
        .add_edge("tools", "agent")
    )


def _flaky(result):
    failures = [ConnectionError("Not yet")]

    def attempt(_=None):
        if failures:
            raise failures.pop()
        return result

    return attempt


def agent(saver):
    return _agent().compile(saver)


def nested_agent(saver):
    return _only(_agent().compile(name="inner")).compile(saver)


def asking(saver):
    return _only(lambda _: _say(interrupt("Go on?"))).compile(saver)


def retried(saver):
    return _only(_flaky({"messages": []}), retry_policy=RETRY).compile()


def failing(saver):
    return _only(_flaky({})).compile()


def command(saver):
    return _only(lambda _: Command(update=_say("Done"))).compile()


def dict_message(saver):
    return _only(
        lambda _: {"messages": [{"role": "assistant", "content": "Plain"}, AIMessage("Whole")]}
    ).compile()


def handoff(saver):
    inner = _only(lambda _: Command(graph=Command.PARENT, goto="till", update=_say("Over"))).compile()
    return _only(inner, destinations=["till"]).add_node("till", lambda _: _say("Paid")).compile()


def send_and_join(saver):
    return (
        StateGraph(MessagesState)
        .add_node("sent", lambda _: _say("Sent"))
        .add_node("next", lambda _: _say("Next"))
        .add_node("joined", lambda _: _say("Joined"))
        .add_conditional_edges(START, lambda _: [Send("sent", {"messages": []})])
        .add_edge("sent", "next")
        .add_edge(["sent", "next"], "joined")
        .compile()
    )


def pushing(saver):
    def node(_):
        push_message(AIMessage("Kept", id="1"))
        push_message(AIMessage("Only shown", id="2"), state_key=None)
        return _say("Returned")

    return _only(node).compile()


@task
def double(number):
    return number * 2


@task
def ask(question):
    return interrupt(question)


def _main(saver, body, **options):
    return entrypoint(saver, name="main", **options)(body)


def counting(saver):
    @task
    def quadruple(number):
        return double(double(number).result())

    def body(number):
        value = quadruple(number).result()
        return entrypoint.final(value=value, save=(get_runtime().previous or 0) + value)

    return _main(saver, body)


def remembering(saver):
    return _main(saver, lambda word, previous: f"{previous or 'nothing'}, {word}")


def reviewing(saver):
    return _main(saver, lambda number: [double(number).result(), ask("Go on?").result()])


def silent(saver):
    return _main(saver, lambda _: None)


def retried_task(saver):
    attempt = task(_flaky("ok"), retry_policy=RETRY)
    return _main(saver, lambda _: attempt())


def failing_task(saver):
    attempt = task(_flaky("ok"))
    return _main(saver, lambda number: [double(number).result(), attempt().result()])


def cached_task(saver):
    slow = task(lambda number: number + 1, name="slow", cache_policy=CachePolicy())
    return _main(saver, lambda number: slow(number), cache=MemoryCache())


def talking(saver):
    def body(text, writer):
        writer("thinking")
        task(lambda: Forecaster().invoke([AIMessage(text)]), name="reply")().result()
        task(lambda: AIMessage("Noted"), name="note")().result()
        return [AIMessage("Bye")]

    return _main(saver, body)


def task_in_node(saver):
    return _only(lambda _: _say(str(double(2).result()))).compile(saver)


def graph_in_task(saver):
    inner = _only(lambda _: _say(interrupt("Go on?"))).compile()
    call = task(lambda: inner.invoke({"messages": []}), name="call")
    return _main(saver, lambda _: call())


def entrypoint_in_entrypoint(saver):
    inner = entrypoint(name="inner")(lambda number: double(number))
    return _main(saver, lambda number: inner.invoke(number) + 1)


def entrypoint_as_node(saver):
    return _only(entrypoint(name="inner")(lambda _: _say(ask("Go on?").result()))).compile(saver)
