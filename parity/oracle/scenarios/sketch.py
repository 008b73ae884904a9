"""Grows a random graph from blocks: chains, joins, branches, cycles, sends, commands and subgraphs."""

from collections.abc import Callable, Iterator
from random import Random

from parity.oracle.values import Json, Spec

START, END = "__start__", "__end__"
# Capitals and digits tell apart the ways in which names might be sorted.
_NAMES = (
    "yew wren vole tern swan rook quail pike owl newt moth lark kite jay ibis hare gull "
    "fox elk dace crow bee asp Zebu Mole Boar n10 n9 n_2 toad seal ray pug orca mink"
)
NAMES = _NAMES.split()


def obj(**fields: Json) -> Json:
    return ["obj", fields]


def get(key: str) -> Json:
    return ["get", key]


def dice(rng: Random) -> Json:
    """An integer that depends on the state, so that routes vary between calls."""
    return rng.choice([get("total"), ["size", get("log")], ["add", get("total"), 1]])


class Sketch:
    """A graph under construction, grown one block at a time from `tip`."""

    def __init__(
        self, rng: Random, tags: set[str], names: list[str], depth: int = 0, crowded: bool = False
    ) -> None:
        self.rng, self.tags, self.names, self.depth = rng, tags, names, depth
        self.channels: Spec = {"log": "list", "total": "sum"}
        # A crowded graph runs beside others, so it must not hand back the parent's last-value key.
        self.memo = f"memo{depth}" if crowded else "note"
        self.channels[self.memo] = "last"
        self.nodes: list[Spec] = []
        self.edges: list[list[str]] = []
        self.joins: list[Json] = []
        self.branches: list[Spec] = []
        self.before: list[str] = []
        self.after: list[str] = []
        self.options: Spec = {}  # Further fields of the exported graph.
        self.plain: list[Spec] = []  # The nodes that may be given an interrupt, a failure and so on.
        self.children: list[Sketch] = []
        self.overlap = False  # Two later nodes may share a step.
        self.copied = False  # Several Sends run this graph at once.
        self.tip = START

    def node(self, alone: bool = True, **extra: Json) -> Spec:
        rng, name = self.rng, self.names.pop()
        fields: Spec = {"log": ["list", name]}
        if rng.random() < 0.5:
            fields["total"] = rng.randint(1, 4)
        if alone and not self.overlap and rng.random() < 0.4:
            fields[self.memo] = ["cat", name, "@", get("total")]
        spec = {"name": name, "returns": ["obj", fields], **extra}
        self.nodes.append(spec)
        self.plain.append(spec)
        return spec

    def bare(self, **extra: Json) -> Spec:
        spec = self.node(**extra)
        self.plain.remove(spec)
        return spec

    def follow(self, spec: Spec) -> Spec:
        self.edges.append([self.tip, spec["name"]])
        self.tip = spec["name"]
        return spec

    def gather(self, sources: list[str], **extra: Json) -> None:
        sink = self.node(**extra)
        self.edges += [[s, sink["name"]] for s in sources]
        self.tip = sink["name"]

    def grow(self, *shapes: str) -> None:
        """Add one of the blocks that these methods make."""
        getattr(self, self.rng.choice(shapes))()

    def chain(self) -> None:
        self.follow(self.node())

    def arms(self, lengths: list[int], nested: bool = False) -> list[str]:
        tails = []
        for i, length in enumerate(lengths):
            prev = self.tip
            for j in range(length):
                spec = self.child(crowded=True) if nested and (i, j) == (0, 0) else self.node(alone=False)
                self.edges.append([prev, spec["name"]])
                prev = spec["name"]
            tails.append(prev)
        self.tags.add("parallel")
        self.rng.shuffle(tails)
        return tails

    def lengths(self) -> list[int]:
        return [self.rng.choice([1, 1, 2]) for _ in range(self.rng.choice([2, 2, 3]))]

    def parallel(self) -> None:
        lengths = self.lengths()
        tails = self.arms(lengths)
        self.overlap |= len(set(lengths)) > 1
        self.gather(tails)

    def join(self, nested: bool = False, **extra: Json) -> None:
        tails = self.arms(self.lengths(), nested)
        sink = self.node(**extra)
        self.joins.append([tails, sink["name"]])
        self.tip = sink["name"]
        self.tags.add("join")

    def defer(self) -> None:
        self.tags.add("defer")
        if self.rng.random() < 0.3:
            return self.join(defer=True)
        self.gather(self.arms([1, self.rng.choice([2, 3])]), defer=True)

    def conflict(self) -> None:
        tails = self.arms([1, 1])
        for spec in self.nodes[-2:]:
            spec["returns"][1][self.memo] = spec["name"]
            self.plain.remove(spec)
        self.gather(tails)
        self.tags.add("conflict")

    def cond(self) -> None:
        rng = self.rng
        style = rng.choice(["cond", "cond_map", "cond_list"])
        names = [self.node(alone=False)["name"] for _ in range(rng.choice([2, 3]))]
        targets = names + ([END] if rng.random() < 0.15 else [])
        labels = targets
        paths: Json = rng.choice([None, targets])
        if style == "cond_map" or (style == "cond_list" and rng.random() < 0.4):
            labels = [f"to{i}" for i in range(len(targets))]
            paths = dict(zip(labels, targets, strict=True))
        options: list[Json] = list(labels)
        if style == "cond_list":
            options = [["list", *rng.sample(labels, rng.randint(1, len(labels)))] for _ in range(3)]
            if rng.random() < 0.2:
                options[0] = ["list"]
        self.branches.append({"from": self.tip, "route": ["pick", dice(rng), *options], "paths": paths})
        self.gather(names)
        self.tags.add(style)

    def cycle(self, laps: int | None = None, body: Callable[[], object] | None = None) -> None:
        rng, key = self.rng, f"lap{self.depth}_{len(self.nodes)}"
        self.channels[key] = "last"
        head = self.follow(self.node())
        if body:
            body()
        elif not laps and rng.random() < 0.5:
            self.grow("chain", "join", "send")
        tail = self.follow(self.bare())
        tail["returns"][1][key] = ["add", get(key), 1]
        out = self.node()
        ways = [out["name"]] + [head["name"]] * ((laps or rng.randint(2, 3)) - 1)
        self.branches.append(
            {"from": self.tip, "route": ["pick", get(key), *ways], "paths": rng.choice([None, ways[:2]])}
        )
        self.tip = out["name"]
        self.tags.add("cycle")

    def worker(self) -> Spec:
        spec = self.node(alone=False, sent=True)
        spec["returns"][1]["log"] = ["list", ["cat", spec["name"], "#", get("item")]]
        return spec

    def send(self, nested: bool = False) -> None:
        rng = self.rng
        if nested:
            spec = self.child(crowded=True, sent=True)
            args = obj(log=["list", ["cat", "job", ["index"]]], total=["index"])
        else:
            spec, args = self.worker(), obj(item=["index"], total=get("total"))
        count = 2 if nested else rng.choice([2, 3, ["add", ["mod", dice(rng), 3], 1]])
        if not nested and rng.random() < 0.08:
            count = 12
        route, targets = ["sends", count, spec["name"], args], [spec["name"]]
        if rng.random() < 0.3:
            targets.append(self.node(alone=False)["name"])
            route = ["join", route, ["list", targets[1]]]
        self.branches.append({"from": self.tip, "route": route, "paths": rng.choice([None, targets])})
        self.gather(targets)
        self.tags.add("send")

    def command(self) -> None:
        rng = self.rng
        head = self.follow(self.bare())
        names = [self.node(alone=False)["name"] for _ in range(2)]
        options = [*names, ["list", *names[::-1]]]
        if rng.random() < 0.35:
            names.append(self.worker()["name"])
            options = [["sends", 2, names[2], obj(item=["index"])], ["send", names[2], obj(item=1)], names[0]]
            self.tags.add("command_send")
        if rng.random() < 0.15:
            options.append(END)
        parts: Spec = {"goto": ["pick", dice(rng), *options]}
        if rng.random() < 0.8:
            parts["update"] = head["returns"]
        head.update(returns=["command", parts], ends=list(names))
        if rng.random() < 0.25:
            names.append(self.node(alone=False)["name"])
            self.edges.append([head["name"], names[-1]])
        self.gather(names)
        self.tags.add("command")

    def child(self, crowded: bool = False, sent: bool = False, escape: Json = None) -> Spec:
        rng = self.rng
        inner = Sketch(rng, self.tags, self.names, self.depth + 1, crowded or self.overlap)
        if not (crowded or self.overlap) and self.memo != "note":
            inner.channels[self.memo] = inner.channels.pop("note")
            inner.memo = self.memo
        inner.chain()
        if self.depth == 0 and not escape and rng.random() < 0.25:
            inner.follow(inner.child())
            self.tags.add("subgraph_deep")
        elif rng.random() < 0.6:
            inner.grow("chain", "chain", "join", "cond")
        if escape:
            last = inner.follow(inner.bare())
            last["returns"] = ["command", {"goto": escape, "update": last["returns"], "parent": True}]
        spec: Spec = {"name": self.names.pop(), "graph": inner}
        if not escape and not sent and rng.random() < 0.3:
            spec["passes"] = obj(log=["list", "inner"], total=get("total"))
            spec["returns"] = obj(log=["list", ["cat", spec["name"], "/", ["size", ["child", "log"]]]])
            self.tags.add("subgraph_called")
        for sketch in inner.family():
            sketch.copied |= sent
        self.nodes.append(spec)
        self.children.append(inner)
        self.tags.add("subgraph")
        return spec

    def subgraph(self) -> None:
        roll = self.rng.random()
        if roll < 0.6:
            self.follow(self.child())
        elif roll < 0.8:
            self.join(nested=True)
        else:
            self.send(nested=True)
            self.tags.add("send_subgraph")

    def command_parent(self) -> None:
        names = [self.node(alone=False)["name"] for _ in range(2)]
        spec = self.follow(self.child(escape=["pick", dice(self.rng), *names]))
        spec["ends"] = names
        self.gather(names)
        self.tags.add("command_parent")

    def family(self) -> Iterator["Sketch"]:
        yield self
        for inner in self.children:
            yield from inner.family()

    def export(self) -> Spec:
        nodes: list[Spec] = [
            {k: v.export() if isinstance(v, Sketch) else v for k, v in n.items()} for n in self.nodes
        ]
        self.rng.shuffle(nodes)
        if [n["name"] for n in nodes] == sorted(n["name"] for n in nodes):
            nodes.reverse()
        edges = self.edges + ([[self.tip, END]] if self.rng.random() < 0.7 else [])
        self.rng.shuffle(edges)
        return {
            "channels": self.channels,
            "nodes": nodes,
            "edges": edges,
            "joins": self.joins,
            "branches": self.branches,
            "before": self.before,
            "after": self.after,
            **self.options,
        }


def new_sketch(rng: Random) -> Sketch:
    names = rng.sample(NAMES, len(NAMES)) + [f"x{i}" for i in range(40)]
    return Sketch(rng, set(), names[::-1])
