"""The `shared` family: `SharedValue` across users, threads, pauses and subgraphs.

It stays clear of faults in JS 0.3.12: no scope value is a prefix of another, no scope holds over ten
entries, nothing is changed in place, no writer runs beside an interrupt, subgraphs are given the store
and only read it, a paused thread keeps its user, and no route depends on its own node's shared write.
"""

from random import Random

from parity.oracle.scenarios.features import add_questions
from parity.oracle.scenarios.script import Script
from parity.oracle.scenarios.sketch import NAMES, Sketch, get, obj
from parity.oracle.values import Json, Spec

_FOCUS = (
    "users users scopes delete delete later_step router router parallel same_entry send subgraph "
    "interrupt static fail list_entry missing_scope thread_reuse"
)
_PAUSES = ("interrupt", "static", "fail")


class _Sketch(Sketch):
    """A graph with these shared keys, each with its scope."""

    def __init__(self, rng: Random, tags: set[str], names: list[str], keys: dict[str, str], depth: int = 0):
        super().__init__(rng, tags, names, depth)
        self.keys = keys
        self.channels.update({key: {"shared": scope} for key, scope in keys.items()})

    def reader(self) -> Spec:
        spec, key = self.node(), self.rng.choice(sorted(self.keys))
        spec["returns"][1]["log"] = ["list", ["cat", spec["name"], "=", ["keys", get(key)]]]
        return spec

    def write(self, spec: Spec, *entries: Json, key: str = "info") -> Spec:
        if self.rng.random() < 0.2 and not spec.get("sent"):
            spec["returns"][1].clear()
            self.tags.add("shared_only_write")
        spec["returns"][1][key] = ["entries", *entries]
        return spec

    def writer(self) -> Spec:
        rng, spec, entries = self.rng, self.follow(self.node()), []
        key = rng.choice(sorted(self.keys))
        slots: list[Json] = ["tea", "city", "pet", ["cat", "k", ["mod", get("total"), 3]]]
        values = [
            obj(by=spec["name"], at=get("total")),
            obj(who=["cfg", self.keys[key]], had=["size", get(key)]),
            obj(deep=obj(items=["list", get("total"), None])),
            obj(),
        ]
        for slot in rng.sample(slots, rng.randint(1, 2)):
            deletes = rng.random() < (0.5 if "shared_delete" in self.tags else 0.1)
            entries.append([slot, None if deletes else rng.choice(values)])
        return self.write(spec, *entries, key=key)

    def routed(self) -> None:
        # A router straight after the writer is shown the write (see departures.py), but does not route by it.
        ways, choice = [self.reader()["name"] for _ in range(2)], get("total")
        if self.rng.random() < 0.5:
            self.chain()
            choice = ["size", get("info")]
        self.branches.append({"from": self.tip, "route": ["pick", choice, *ways], "paths": ways})
        self.gather(ways)

    def side_by_side(self, focus: str) -> None:
        tails = self.arms([1] * self.rng.randint(2, 3))
        for i, spec in enumerate(self.nodes[-len(tails) :]):
            slot = "both" if focus == "same_entry" else f"arm{i}"
            self.write(spec, [slot, obj(by=spec["name"], saw=["keys", get("info")])])
        if focus == "fail":
            self.nodes[-1]["fails"] = {"times": 1, "escapes": True}
        self.gather(tails)

    def block(self, focus: str) -> None:
        match focus:
            case "router":
                self.routed()
            case "parallel" | "same_entry" | "fail":
                self.side_by_side(focus)
            case "send":
                entry = [["cat", "job", ["mod", get("item"), 2]], obj(item=get("item"))]
                name = self.write(self.worker(), entry)["name"]
                route = ["sends", 3, name, obj(item=["index"])]
                self.branches.append({"from": self.tip, "route": route, "paths": [name]})
                self.gather([name])
            case "subgraph":
                inner = _Sketch(self.rng, self.tags, self.names, self.keys, depth=1)
                inner.follow(inner.reader())
                self.nodes.append(self.follow({"name": self.names.pop(), "graph": inner}))
            case "interrupt":
                spec = self.follow(self.reader())
                add_questions(spec, 1)
                spec["returns"][1]["info"] = ["entries", ["reply", obj(said=["answers"])]]
            case "static":
                self.before.append(self.follow(self.reader())["name"])
            case "list_entry":
                self.write(self.follow(self.node()), ["odd", ["list", 1, 2]])
            case _:
                for spec in [self.writer() for _ in range(self.rng.randint(0, 2))]:
                    if self.rng.random() < 0.2:
                        spec["returns"] = ["command", {"update": spec["returns"]}]
                        self.tags.add("shared_command")


def scenario(rng: Random, index: int) -> Spec:
    focuses = _FOCUS.split()
    focus = focuses[index % len(focuses)]
    tags, keys = {f"shared_{focus}"}, {"info": "user_id"}
    if focus == "scopes" or rng.random() < 0.2:
        keys.update(rng.sample([("team", "org_id"), ("prefs", "user_id")], rng.randint(1, 2)))
        tags.add("shared_scopes")
    root = _Sketch(rng, tags, rng.sample(NAMES, len(NAMES)), keys)
    if rng.random() < 0.5:
        root.follow(root.reader())
    root.writer()
    root.block(focus)
    root.follow(root.reader())
    saved = focus in (*_PAUSES, "thread_reuse") or rng.random() < 0.7
    script = Script(root)
    return script.export(root.export(), _calls(script, focus, saved), saved, store=True)


def _calls(s: Script, focus: str, saved: bool) -> list[Spec]:
    rng = s.rng
    users = rng.sample(["ann", "bob", "cy.z", "d:e", "e f", 41], 3)
    people = [{"user_id": u, "org_id": o} for u, o in zip(users, ["north", "north", "south"], strict=True)]
    peeks: list[Spec] = [{"op": "peek", "cfg": person} for person in people]

    def start(cfg: Spec, thread: str) -> Spec:
        return s.run(thread=thread, cfg=cfg, input={"log": ["in"], "total": rng.randint(0, 5)})

    calls = [start(people[0], "t1"), peeks[0]]
    if focus == "missing_scope":
        nobody: list[Spec] = [{}, {"user_id": ""}, {"user_id": None}]
        calls.append(start({"org_id": "north", **rng.choice(nobody)}, "t9"))
    if focus in _PAUSES:
        if rng.random() < 0.6:
            calls.append(start(people[rng.choice([0, 0, 1])], "side"))
        calls += [s.state(cfg=people[0]), s.finish(cfg=people[0], answers=["yes", ["x"]], by_id=False)]
    for turn in range(1, rng.randint(2, 4)):
        who = rng.randrange(3)
        thread = "t1" if focus == "thread_reuse" else f"v{turn}" if focus in _PAUSES else f"u{who}_{turn % 2}"
        calls.append(start(people[who], thread))
    calls += peeks
    if saved:
        calls.append(rng.choice([s.state, s.history])(cfg=people[0]))
    return calls
