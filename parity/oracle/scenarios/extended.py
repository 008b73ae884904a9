"""The `extended` family: one feature at a time that `general` lacks, in a random graph around it.

Each focus grows the graph and returns the calls to make.
"""

from collections.abc import Callable
from random import Random

from parity.oracle.scenarios.features import add_questions, decorate, take
from parity.oracle.scenarios.general import SHAPES, fork
from parity.oracle.scenarios.script import Script
from parity.oracle.scenarios.sketch import Sketch, get, new_sketch, obj
from parity.oracle.values import Json, Spec

_PAUSES = ("interrupt", "interrupt", "interrupt_multi", "static_before", "static_after")
_DETAILED = ("tasks", "checkpoints", "debug", "updates")
_FLAT = tuple(shape for shape in SHAPES if shape != "subgraph")


def _maybe(root: Sketch, chance: float, *features: str) -> None:
    if root.rng.random() < chance:
        decorate(root, root.rng.choice(features))


def _two_turns(s: Script) -> list[Spec]:
    return [s.start(), s.state(), s.finish(), s.start(), s.finish(), s.history()]


def _inner(root: Sketch) -> tuple[Spec, Sketch]:
    spec = root.follow(root.child())
    return spec, spec["graph"]


def detailed_streams(root: Sketch, s: Script) -> list[Spec]:
    root.grow(*SHAPES, "subgraph", "command_parent")
    _maybe(root, 0.7, *_PAUSES, "interrupt_parallel", "fail_resume", "retry", "overwrite")
    s.modes = _DETAILED
    if s.rng.random() < 0.3:
        s.options = {"metadata": {"team": "north"}}
    first = {**s.start(), "op": "stream", "mode": s.rng.choice([*_DETAILED[:3], list(_DETAILED)])}
    return [first, s.finish(), *s.rng.choice([[s.start()], fork(s)]), s.history()]


def stateful_subgraph(root: Sketch, s: Script) -> list[Spec]:
    if s.rng.random() < 0.3:
        root.cycle(laps=2, body=lambda: _inner(root))
    else:
        _inner(root)
        root.chain()
    root.children[0].options["checkpointer"] = True
    _maybe(root, 0.6, *_PAUSES, "fail_resume")
    calls = _two_turns(s)
    if s.rng.random() < 0.2:
        calls[2:3] = [s.update(), s.finish(unasked=s.rng.random() < 0.5)]
        root.tags.add("unasked_resume")
    return [*calls, *fork(s), s.start(), s.finish()] if s.rng.random() < 0.5 else calls


def two_graphs(root: Sketch, s: Script) -> list[Spec]:
    spec, _ = _inner(root)
    if s.rng.random() < 0.3:
        spec["twice"] = True
    else:
        spec["second"] = root.child()["graph"]
        root.nodes.pop()
    spec["passes"] = obj(log=["list", "first"], total=get("total"))
    spec["then"] = obj(log=["list", "second"], total=["child", "total"])
    spec["returns"] = obj(log=["child", "log"])
    for _ in range(s.rng.randint(0, 2)):
        decorate(root, s.rng.choice([*_PAUSES, "fail_resume"]))
    return _two_turns(s)


def nested_time_travel(root: Sketch, s: Script) -> list[Spec]:
    spec, inner = _inner(root)
    spec["listed"] = True
    inner.chain()
    root.chain()
    depth = s.rng.randint(1, 1 + len(inner.children))
    target = [inner, *inner.children][depth - 1]
    add_questions(target.follow(target.bare()), 1)
    _maybe(target, 0.3, *_PAUSES)
    calls = [s.start()]
    if s.rng.random() < 0.15:
        calls.append(s.finish())
    where = {"inside": depth, "at": s.rng.randrange(100)}
    if s.rng.random() < 0.5:
        travel = [s.run(input=None, **where)]
    else:
        travel = [s.update(target, **where), s.run(input=None, from_update=True)]
    return [*calls, s.history(inside=1), *travel, s.state(), s.finish(), s.history(), s.history(inside=depth)]


def nested_update(root: Sketch, s: Script) -> list[Spec]:
    spec, inner = _inner(root)
    spec["listed"] = True
    inner.chain()
    decorate(inner, s.rng.choice(_PAUSES))
    root.chain()
    where = {"inside": 1, "paused": s.rng.random() < 0.7}
    calls = [s.start(), s.update(inner, **where), s.state(subgraphs=True), s.history(inside=1)]
    if s.rng.random() < 0.3:
        calls.append(s.run(input=None, from_update=True))
    return [*calls, s.finish(), s.state()]


def history_filters(root: Sketch, s: Script) -> list[Spec]:
    rng = s.rng
    root.grow(*SHAPES)
    calls = [s.start(), s.update(as_node=root.tip), s.start()]
    filters: list[Spec] = [{"source": source} for source in ("input", "loop", "update")]
    filters += [{"step": rng.randint(-1, 4)}, {"source": "loop", "step": 1}, {"absent": 1}]
    for _ in range(3):
        options = {
            "filter": rng.choice(filters),
            "older_than": rng.randrange(100),
            "limit": rng.randint(1, 3),
        }
        calls.append(s.history(**dict(rng.sample(sorted(options.items()), rng.randint(1, 3)))))
    return calls


def command_input(root: Sketch, s: Script) -> list[Spec]:
    rng = s.rng
    root.grow(*_FLAT)
    root.chain()
    _maybe(root, 0.6, *_PAUSES)
    one, other = (node["name"] for node in rng.sample(root.nodes, 2))
    parts: Spec = {"update": {"log": ["command"], "total": 1}}
    parts["goto"] = rng.choice([one, one, ["list", one, other], ["send", one, obj(item=5, total=1)]])
    command = dict(rng.sample(sorted(parts.items()), rng.randint(1, 2)))
    earlier = [s.start(), s.history(limit=1)] if rng.random() < 0.85 else []
    return [*earlier, s.run(command=command), s.state(), s.finish(), s.history()]


def durability(root: Sketch, s: Script) -> list[Spec]:
    root.grow(*SHAPES, "subgraph")
    _maybe(root, 0.7, *_PAUSES, "interrupt_parallel", "fail_resume")
    s.options = {"durability": s.rng.choice(["exit", "exit", "exit", "sync", "async"])}
    return _two_turns(s)


def max_concurrency(root: Sketch, s: Script) -> list[Spec]:
    root.grow("parallel", "join", "send", "send", "command", "subgraph")
    _maybe(root, 0.5, "interrupt", "interrupt_parallel", "custom")
    s.options = {"concurrency": s.rng.choice([1, 1, 2])}
    return _two_turns(s)


def cache(root: Sketch, s: Script) -> list[Spec]:
    rng = s.rng
    root.grow(*SHAPES)
    root.grow("chain", "cond", "send")
    for node in rng.sample(root.nodes, 2):
        keys: list[Json] = [None, None, ["cat", "k", get("item")], ["cat", get("item"), "/", get("total")]]
        node["cache"] = {"key": rng.choice(keys)}
    _maybe(root, 0.3, "custom", "static_before", "static_after")
    if rng.random() < 0.3:
        s.modes = ("tasks", "updates")
    first = s.start()
    again = s.run(thread="t2", input=first["input"])
    return [first, s.finish(), again, s.finish("t2"), s.start(), s.finish(), s.history(thread="t2")]


def sequence(root: Sketch, s: Script) -> list[Spec]:
    names = [root.node()["name"] for _ in range(s.rng.randint(1, 4))]
    root.edges.append([root.tip, names[0]])
    root.options["sequence"], root.tip = names, names[-1]
    root.grow(*SHAPES)
    _maybe(root, 0.4, *_PAUSES)
    return _two_turns(s)


def private_keys(root: Sketch, s: Script) -> list[Spec]:
    rng = s.rng
    root.follow(root.node())["returns"][1]["secret"] = ["list", ["cat", "s", get("total")]]
    reader = root.follow(
        root.node(input=["secret", *rng.sample(["log", "total", "note"], rng.randint(0, 2))])
    )
    reader["returns"][1]["log"] = ["list", get("secret")]
    root.grow(*SHAPES)
    root.follow(root.node(input=rng.sample(["log", "total", "note"], 2)))
    root.options["state"] = list(root.channels)
    root.channels["secret"] = rng.choice(["last", "list"])
    if rng.random() < 0.4:
        root.options[rng.choice(["input", "output"])] = ["log", "total"]
    _maybe(root, 0.4, *_PAUSES)
    if rng.random() < 0.3:
        s.modes = _DETAILED
    return _two_turns(s)


def defer_beside_sends(root: Sketch, s: Script) -> list[Spec]:
    root.chain()
    root.overlap, late = True, root.node(alone=False, defer=True)
    root.edges.append([root.tip, late["name"]])
    if s.rng.random() < 0.5:
        root.chain()
    root.send()
    if s.rng.random() < 0.5:
        root.edges.append([root.nodes[-2]["name"], late["name"]])
    _maybe(root, 0.4, *_PAUSES)
    if s.rng.random() < 0.3:
        s.modes = _DETAILED
    return _two_turns(s)


def edge_and_join(root: Sketch, s: Script) -> list[Spec]:
    root.overlap = True
    tails = root.arms([s.rng.randint(1, 3) for _ in range(3)])
    sources, direct = tails[:2], s.rng.choice([tails[2], tails[2], tails[0]])
    deferred, above = s.rng.random() < 0.2, {target: source for source, target in root.edges}

    def depth(name: str) -> int:
        return 1 + depth(above[name]) if name in above else 0

    if deferred or depth(direct) == max(map(depth, sources)):
        root.tags.add("due_twice")
    root.gather([direct], defer=deferred)
    root.joins.append([sources, root.tip])
    root.chain()
    _maybe(root, 0.3, *_PAUSES)
    if s.rng.random() < 0.3:
        s.modes = _DETAILED
    return _two_turns(s)


def retry_subgraph(root: Sketch, s: Script) -> list[Spec]:
    rng = s.rng
    spec, inner = _inner(root)
    inner.chain()
    times = rng.choice([1, 1, 2, 2, 3, 3, 4])
    spec["attempts"], fails = 3, {"times": times, "escapes": True, "retried": True}
    if "passes" in spec and rng.random() < 0.5:
        spec["fails"] = {**fails, "late": True}
    elif taken := take(rng, [inner]):
        taken[1]["fails"] = fails
    root.tags.add("retry")
    _maybe(inner, 0.15, "interrupt")
    return _two_turns(s)


def breakpoints(root: Sketch, s: Script) -> list[Spec]:
    rng = s.rng
    root.grow(*SHAPES, "subgraph")
    sides = rng.choice([["before"], ["after"], ["before", "after"]])
    if rng.random() < 0.4:
        s.options = dict.fromkeys(sides, rng.choice(["*", [rng.choice(root.nodes)["name"]]]))
    else:
        rng.choice(list(root.family())).options.update(dict.fromkeys(sides, "*"))
    _maybe(root, 0.2, "interrupt")
    return [s.start(), s.state(), s.finish(), s.finish(), s.history()]


def unasked_resume(root: Sketch, s: Script) -> list[Spec]:
    """A resume value is sent although the thread stopped at a breakpoint or was edited."""
    rng = s.rng
    root.chain()
    earlier, asker = root.tip, root.follow(root.child() if rng.random() < 0.4 else root.node())
    root.grow(*_FLAT)
    stop = rng.choice(["before", "after", "update"])
    if stop == "update" or rng.random() < 0.7:
        inner = asker.get("graph")
        add_questions(rng.choice(inner.plain) if inner else asker, rng.randint(1, 2))
    if stop != "update":
        root.options[stop] = [asker["name"] if stop == "before" else earlier]
    edits = [s.update(as_node=earlier)] if stop == "update" or rng.random() < 0.3 else []
    return [s.start(), *edits, s.finish(unasked=True), s.history()]


def messages(root: Sketch, s: Script) -> list[Spec]:
    rng = s.rng
    root.grow(*SHAPES)
    root.chain()
    for sketch in root.family():
        sketch.channels["messages"] = "messages"
        for spec in sketch.plain:
            alone = sketch is root and spec["name"] == root.tip and not root.overlap
            spec["returns"][1]["messages"] = _message_update(rng, spec["name"], alone)
    _maybe(root, 0.4, *_PAUSES)
    edit = [{"role": "user", "content": "edited", "id": rng.choice(["m1", "m9"])}]
    calls = _two_turns(s)
    calls[0]["input"]["messages"] = [{"role": "user", "content": "hi", "id": "m1"}]
    calls[3]["input"]["messages"] = rng.choice(
        ["again", [["user", "again"]], {"role": "user", "content": "again"}]
    )
    return [*calls, s.update(values={"messages": edit}, as_node=root.tip), s.state()]


def _message_update(rng: Random, name: str, alone: bool) -> Json:
    """Only a node that runs `alone` removes a message by id, since another might remove it first."""
    text, id = ["cat", name, "@", get("total")], rng.choice([None, "m1", "m2", name])
    said = ["message", rng.choice(["AIMessage", "HumanMessage", "SystemMessage"]), text, id]
    updates = [
        said,
        ["list", said, ["message", "AIMessage", "more", "m2"]],
        obj(role="assistant", content=text),
    ]
    updates.append(["list", said, ["remove", "__remove_all__"], ["message", "AIMessage", "summary", None]])
    if alone:
        removal = ["remove", ["id_at", rng.choice([0, -1])]]
        updates += [removal, ["list", removal, said], ["list", said, removal]] * 2
    return rng.choice(updates)


_FOCUS: list[Callable[[Sketch, Script], list[Spec]]] = [
    *[detailed_streams, stateful_subgraph] * 2,
    two_graphs,
    nested_time_travel,
    nested_update,
    history_filters,
    command_input,
    durability,
    max_concurrency,
    cache,
    sequence,
    private_keys,
    defer_beside_sends,
    edge_and_join,
    retry_subgraph,
    breakpoints,
    unasked_resume,
    messages,
]


def scenario(rng: Random, index: int) -> Spec:
    focus, root = _FOCUS[index % len(_FOCUS)], new_sketch(rng)
    root.tags.add(focus.__name__)
    if rng.random() < 0.6:
        root.chain()
    script = Script(root)
    calls = focus(root, script)
    return {**script.export(root.export(), calls, checkpointer=True), "cache": focus is cache}
