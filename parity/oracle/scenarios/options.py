"""The `options` family: what a node, a key or a call can opt into, and the `messages` stream.

As in `extended`, each focus grows the graph and returns the calls to make.
"""

from collections.abc import Callable
from random import Random

from parity.oracle.scenarios.features import add_questions, decorate, take
from parity.oracle.scenarios.script import Script
from parity.oracle.scenarios.sketch import START, Sketch, get, new_sketch, obj
from parity.oracle.values import Spec

_SHAPES = ("chain", "parallel", "join", "cond", "send", "subgraph")


def _handler(root: Sketch) -> Spec:
    update = obj(log=["join", ["list", ["failure"]], ["answers"]])
    handler: Spec = {"returns": update}
    if root.rng.random() < 0.5:
        rescue = root.bare(alone=False)
        handler["returns"] = ["command", {"update": update, "goto": rescue["name"]}]
    if root.rng.random() < 0.3:
        handler["asks"] = [["cat", "handle ", ["failure"]]]
    return handler


def error_handler(root: Sketch, s: Script) -> list[Spec]:
    """The node that fails is the last, or a source of a join, so it has no router."""
    rng = root.rng
    root.grow(*_SHAPES)
    root.chain()
    root.grow("chain", "join", "parallel")
    spec = rng.choice(root.nodes[-2:])
    spec["fails"] = {"times": rng.randint(1, 3), "escapes": False}
    options = rng.choice([spec, spec, root.options.setdefault("defaults", {})])
    options["handler"] = _handler(root)
    if rng.random() < 0.5:
        options["attempts"] = 2
    if rng.random() < 0.25:
        spec["timeout"] = True
        del spec["fails"]
        root.tags.add("timeout")
    return [s.start(), s.finish(), s.state(), s.start(), s.finish(), s.state()]


def drain(root: Sketch, s: Script) -> list[Spec]:
    """A drain that races with a sibling's subgraph would depend on timing."""
    root.grow(*_SHAPES)
    root.chain()
    if taken := take(root.rng, [root, *[child for child in root.children if not child.copied]]):
        taken[1]["drains"] = True
    return [s.start(), s.finish(), s.history()]


def bulk_update(root: Sketch, s: Script) -> list[Spec]:
    rng = root.rng
    root.grow("chain", "parallel", "join", "cond")
    root.chain()

    def update() -> Spec:
        return {"values": {"log": [f"edit{rng.randrange(9)}"]}, "as_node": rng.choice(root.nodes)["name"]}

    given = {"values": {"log": ["given"]}, "as_node": "__input__"}
    copy = {"values": None, "as_node": "__copy__"}
    pairs = [[each["values"], each["as_node"]] for each in (update(), update())]
    seeds = [
        [[given]],
        [[given], [{**given, "as_node": START}], [update()]],
        [[update(), update()], [update()]],
    ]
    later = [[[copy]], [[copy], [update()]], [[{**copy, "values": pairs}]], [[update(), update()]]]
    return [
        {"op": "bulk", "thread": "t1", "steps": rng.choice(seeds)},
        s.state(),
        s.finish(),
        {"op": "bulk", "thread": "t1", "steps": rng.choice(later), "at": rng.randrange(9)},
        s.state(),
        s.finish(),
        s.state(),
    ]


def untracked(root: Sketch, s: Script) -> list[Spec]:
    root.channels["scratch"] = "untracked"
    root.follow(root.bare())["returns"][1]["scratch"] = ["cat", "kept", get("total")]
    root.grow("chain", "cond")
    root.chain()
    if root.rng.random() < 0.6:
        decorate(root, root.rng.choice(["interrupt", "static_before"]))
    return [s.start(), s.state(), s.finish(), s.start(), s.finish(), s.state()]


def response_schema(root: Sketch, s: Script) -> list[Spec]:
    root.grow(*_SHAPES)
    root.chain()
    if taken := take(root.rng, list(root.family())):
        add_questions(taken[1], root.rng.randint(1, 2))
        taken[1]["schema"] = {"type": "string"}
    return [s.start(), s.state(), s.finish(), s.state()]


def description(root: Sketch, s: Script) -> list[Spec]:
    for _ in range(2):
        root.grow(*_SHAPES, "subgraph", "defer")
    root.chain()
    return [{"op": "describe", "xray": xray} for xray in (False, True)]


def message_stream(root: Sketch, s: Script) -> list[Spec]:
    rng = root.rng
    root.grow(*_SHAPES)
    root.chain()
    for sketch in root.family():
        sketch.channels["messages"] = "messages"
        for spec in sketch.plain:
            name = ["cat", spec["name"], get("item")]
            said = ["message", rng.choice(["AIMessage", "HumanMessage"]), name, name]
            updates = [said, ["list", said, ["message", "AIMessage", name, ["cat", name, "+"]]]]
            spec["returns"][1]["messages"] = rng.choice(updates)
    s.modes = ("messages", "values")
    return [s.start(), s.start(), s.state()]


def repeated_ids(root: Sketch, s: Script) -> list[Spec]:
    for _ in range(3):
        parts = [["message", "AIMessage", f"text{i}", root.rng.choice(["m1", "m2"])] for i in range(3)]
        if root.rng.random() < 0.6:
            parts.insert(root.rng.randrange(3), ["remove", "__remove_all__"])
        root.follow(root.bare())["returns"][1]["messages"] = ["list", *parts]
    root.channels["messages"] = "messages"
    return [s.start(), s.state()]


_FOCUS: list[Callable[[Sketch, Script], list[Spec]]] = [
    *[error_handler, bulk_update] * 2,
    drain,
    untracked,
    response_schema,
    description,
    message_stream,
    repeated_ids,
]


def scenario(rng: Random, index: int) -> Spec:
    focus = _FOCUS[index % len(_FOCUS)]
    root = new_sketch(rng)
    root.tags.add(focus.__name__)
    script = Script(root)
    calls = focus(root, script)
    return script.export(root.export(), calls, checkpointer=True)
