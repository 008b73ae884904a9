"""The ports of the graphs in cases.mjs, with snake_case names."""

import operator
from typing import Annotated

from typing_extensions import TypedDict

from sharedgraph import (
    START,
    AIMessage,
    Command,
    MessagesState,
    Overwrite,
    RemoveMessage,
    ScriptedModel,
    Send,
    SharedValue,
    StateGraph,
    ToolMessage,
    create_agent,
    entrypoint,
    interrupt,
    task,
    tool,
)

RENAME = {"agent": "model", "model_request": "model"}
ran = []


class Log(TypedDict):
    step_log: Annotated[list[str], operator.add]


class State(Log):
    topic_name: str


def node(name, act):
    def run(state):
        ran.append(name)
        return act(state)

    return run


def say(name):
    return node(name, lambda _: {"step_log": [name]})


def ask(name, times=1):
    return node(
        name, lambda _: {"step_log": [f"{name}={interrupt({'q': name, 'n': n})}" for n in range(times)]}
    )


def build(nodes, edges, state=State, **schemas):
    builder = StateGraph(state, **schemas)
    for name, made in nodes.items():
        action, options = made if isinstance(made, tuple) else (made, {})
        builder.add_node(name, action, **options)
    for source, target in edges:
        (builder.add_conditional_edges if callable(target) else builder.add_edge)(source, target)
    return builder


def chain(nodes, state=State, **schemas):
    return build(nodes, zip([START, *nodes], nodes, strict=False), state, **schemas)


def beside(nodes):
    return build(nodes, [(START, name) for name in nodes])


def line(state=State):
    return chain({"first_step": say("a"), "second_step": say("b"), "third_step": say("c")}, state)


def asking(times, state=State):
    return chain({"first_step": say("a"), "ask_user": ask("q", times), "third_step": say("c")}, state)


def around(child):
    return chain({"before": say("before"), "child_graph": child, "after": say("after")})


def fan_out(work):
    return build(
        {"plan": say("plan"), "do_work": work, "sum_up": say("sum")},
        [
            (START, "plan"),
            ("plan", lambda _: [Send("do_work", {"topic_name": name}) for name in "xyz"]),
            ("do_work", "sum_up"),
        ],
    )


def uneven(edges, defer=False):
    return build(
        {
            "quick_one": say("quick"),
            "slow_one": say("slow"),
            "slow_two": ask("q"),
            "meet_up": (say("meet"), {"defer": defer}),
        },
        [(START, "quick_one"), (START, "slow_one"), ("slow_one", "slow_two"), *edges],
    )


JOIN = [(["quick_one", "slow_two"], "meet_up")]


def ask_then_work(state):
    first = interrupt("first?")
    ran.append("work")
    return {"step_log": [first, interrupt("second?")]}


def goto():
    command = Command(
        update={"topic_name": "chosen"}, goto=["by_name", Send("by_send", {"topic_name": "sent"})]
    )
    nodes = {
        "decide": (node("decide", lambda _: command), {"destinations": ["by_name", "by_send"]}),
        "ask_user": ask("q"),
        "by_name": say("named"),
        "by_send": lambda state: say(state["topic_name"])(state),
    }
    return build(nodes, [(START, "decide"), (START, "ask_user")])


def two_senders():
    def send_two(side):
        return side, lambda _: [Send("do_work", {"topic_name": f"{side}{n}"}) for n in (1, 2)]

    nodes = {"left": say("left"), "right": say("right"), "do_work": lambda s: say(s["topic_name"])(s)}
    return build(nodes, [(START, "left"), (START, "right"), send_two("left"), send_two("right")])


def routed():
    edges = [(START, "first_step"), ("first_step", node("router", lambda _: "third_step"))]
    return build({"first_step": say("a"), "third_step": say("c")}, edges)


def to_parent():
    command = Command(graph=Command.PARENT, update={"topic_name": "up"}, goto="after")
    child = chain({"leave": node("leave", lambda _: command)}).compile(), {"destinations": ["after"]}
    nodes = {"child_graph": child, "ask_user": ask("q"), "after": say("after")}
    return build(nodes, [(START, "child_graph"), (START, "ask_user")])


def nested_keeping():
    child = asking(1).compile(checkpointer=True)

    def call(state):
        return {"topic_name": ",".join(child.invoke({"step_log": ["in"]})["step_log"])}

    return around((call, {"subgraphs": [child]}))


def two_graphs():
    first, second = line().compile(), asking(1).compile()

    def both(state):
        logs = first.invoke({"step_log": [interrupt("begin?")]}), second.invoke({"step_log": []})
        return {"step_log": [*logs[0]["step_log"], *logs[1]["step_log"], interrupt("end?")]}

    # Listed in the other order than they are called, which the import must see through.
    return around((both, {"subgraphs": [second, first]}))


def reply(state):
    messages = state["messages"]
    return {
        "messages": [
            *([RemoveMessage(messages[1].id)] if len(messages) > 6 else []),
            AIMessage("", tool_calls=[{"name": "look", "args": {"cityName": "Oslo"}, "id": "c"}]),
            ToolMessage("cold", "c", name="look"),
            {"role": "assistant", "content": [{"type": "text", "text": f"seen {len(messages)}"}]},
        ]
    }


@tool
def book(city: str) -> str:
    """Book."""
    ran.append("book")
    return f"{city}={interrupt({'city': city})}"


@tool
def weather(city: str) -> str:
    """Look."""
    return f"sun in {city}"


class Agent:
    """Only continued, so its model is never asked for tool calls."""

    def compile(self, **backend):
        return create_agent(
            ScriptedModel(node("model", lambda _: AIMessage("done"))), [book, weather], **backend
        )


def remembering(shared=None):
    state = TypedDict(
        "Memory",
        {**State.__annotations__, "user_facts": shared or Annotated[dict, SharedValue.on("user_id")]},
    )

    def remember(state):
        topic = state["topic_name"]
        return {"user_facts": {topic[1:]: None} if topic[0] == "-" else {topic: {"times": 1}}}

    nodes = {
        "remember": node("remember", remember),
        "check": node(
            "check", lambda s: {"step_log": [interrupt("sure?") if s["topic_name"] == "ask" else "ok"]}
        ),
        "recall": node("recall", lambda s: {"step_log": [",".join(s["user_facts"])]}),
    }
    return build(nodes, [(START, "remember"), (START, "check"), (["remember", "check"], "recall")], state)


# Each gives a builder, or a builder and options for `compile`.
@task
def charge_card(what):
    ran.append(f"charge {what}")
    return f"paid {what}"


@task
def log_it():
    ran.append("log")


@task
def confirm():
    return [charge_card("post").result(), interrupt("sure?"), interrupt("really?")]


def charge_and_ask(what, question):
    return {"step_log": [charge_card(what).result(), interrupt(question)]}


def checkout(given: State, *, previous) -> entrypoint.final[Log, int]:
    orders = (previous or 0) + 1
    charges = [charge_card(given["topic_name"]), charge_card("tax")]
    receipts = [each.result() for each in charges]
    log_it().result()
    log = [orders, *receipts, interrupt("ship?"), confirm().result()]
    return entrypoint.final(value={"step_log": log}, save=orders)


def echo(given: State) -> Log:
    return {"step_log": [given["topic_name"]]}


def task_with_graph():
    inner = asking(1).compile()

    @task
    def consult():
        return inner.invoke({"topic_name": "t"})

    def run(_):
        return {"step_log": [charge_card("fee").result(), *consult().result()["step_log"]]}

    return Workflow(run, subgraphs=[inner])


class Workflow:
    """Stands for the builder of an entrypoint."""

    def __init__(self, function, **options):
        self.compile = lambda **backend: entrypoint(name="main_flow", **backend, **options)(function)


GRAPHS = {
    "line": line,
    "stop_before": lambda: (line(), {"interrupt_before": ["second_step"]}),
    "stop_after": lambda: (line(), {"interrupt_after": ["first_step", "third_step"]}),
    "ask_once": lambda: asking(1),
    "ask_thrice": lambda: asking(3),
    "ask_then_work": lambda: chain({"ask_user": ask_then_work}),
    "ask_both": lambda: beside({"ask_left": ask("left"), "ask_right": ask("right"), "plain": say("plain")}),
    "siblings": lambda: beside(
        {"one": say("one"), "two": say("two"), "silent": node("silent", lambda _: {})}
    ),
    "fan_out": lambda: fan_out(lambda s: say(s["topic_name"])(s)),
    "fan_out_asking": lambda: fan_out(lambda s: (say if s["topic_name"] == "x" else ask)(s["topic_name"])(s)),
    "fan_out_graphs": lambda: fan_out(
        chain({"inner": lambda s: ask(s["topic_name"])(s)}, output_schema=Log).compile()
    ),
    "join": lambda: uneven(JOIN),
    "deferred": lambda: uneven([("quick_one", "meet_up"), ("slow_two", "meet_up")], defer=True),
    "deferred_join": lambda: uneven(JOIN, defer=True),
    "goto": goto,
    "two_senders": two_senders,
    "routed": routed,
    "to_parent": to_parent,
    "nested_both": lambda: around(GRAPHS["ask_both"]().compile()),
    "nested_remembering": lambda: around(remembering().compile()),
    "nested": lambda: around(asking(1).compile()),
    "nested_deep": lambda: around(around(asking(3).compile()).compile()),
    "nested_stop": lambda: around(line().compile(interrupt_before=["second_step"])),
    "nested_keeping": nested_keeping,
    "two_graphs": two_graphs,
    "chat": lambda: chain({"reply": node("reply", reply)}, MessagesState),
    "delta_chat": lambda: GRAPHS["chat"](),
    "delta_channel": lambda: build(
        {"one": say("one"), "two": say("two"), "three": say("three"), "ask_user": ask("q")},
        [(START, "one"), (START, "two"), (START, "three"), ("one", "ask_user")],
    ),
    "overwrite": lambda: beside(
        {
            "reset": node("reset", lambda _: {"step_log": Overwrite(["new"])}),
            "ask_user": node("q", lambda _: {"topic_name": interrupt("q")}),
        }
    ),
    "agent_one_call": Agent,
    "agent_two_calls": Agent,
    "agent_sends": Agent,
    "new_agent": Agent,
    "remembering": remembering,
    "functional_task": lambda: chain({"ask_user": lambda _: charge_and_ask("fee", "q")}),
    "sent_tasks": lambda: build(
        {"do_work": lambda state: charge_and_ask(state["topic_name"], state["topic_name"])},
        [(START, lambda _: [Send("do_work", {"topic_name": name}) for name in "xy"])],
    ),
    "entrypoint": lambda: Workflow(echo),
    "checkout": lambda: Workflow(checkout),
    "task_with_graph": task_with_graph,
}


def port(name, **backend):
    made = GRAPHS[name]()
    builder, options = made if isinstance(made, tuple) else (made, {})
    return builder.compile(**backend, **options)
