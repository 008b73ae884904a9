"""Gives a graph's plain nodes something to do: ask, fail, emit, overwrite or return nothing."""

from random import Random

from parity.oracle.scenarios.sketch import Sketch, get, obj
from parity.oracle.values import Spec


def take(rng: Random, sketches: list[Sketch], prefer_inner: float = 0.6) -> tuple[Sketch, Spec] | None:
    """Claim one undecorated node, often from a subgraph when there is one."""
    pool = [s for s in sketches if s.plain]
    inner = [s for s in pool if s.depth]
    if not pool:
        return None
    owner = rng.choice(inner if inner and rng.random() < prefer_inner else pool)
    return owner, owner.plain.pop(rng.randrange(len(owner.plain)))


def add_questions(spec: Spec, count: int) -> None:
    who = ["cat", spec["name"], "#", get("item"), "@", get("total")]
    spec["asks"] = [obj(who=who, n=i) if i % 2 else ["cat", who, "?", i] for i in range(count)]
    fields = spec["returns"][1]
    fields["log"] = ["join", fields.get("log", ["list"]), ["answers"]]


def decorate(root: Sketch, feature: str) -> None:
    rng, tags = root.rng, root.tags
    if feature == "interrupt_parallel":
        known = len(root.plain)
        (root.send if rng.random() < 0.4 else root.join)()
        for spec in root.plain[known:-1]:
            add_questions(spec, rng.choice([1, 1, 1, 2]))
        del root.plain[known:-1]
        tags.update(["interrupt", feature])
        return
    # Copies of one subgraph would race for a planned failure, so they never get one.
    sketches = [s for s in root.family() if not (s.copied and feature in ("fail_resume", "retry"))]
    taken = take(rng, sketches, 0.2 if feature.startswith("static") else 0.6)
    if taken is None:
        return
    owner, spec = taken
    tags.add(feature)
    if feature == "silent":
        spec["returns"] = rng.choice([None, None, obj(), obj(unknown_key=1)])
    elif feature == "custom":
        spec["emits"] = [obj(at=spec["name"], item=get("item"), n=i) for i in range(rng.randint(1, 2))]
    elif feature == "overwrite":
        if spec.get("sent"):
            return tags.discard(feature)
        spec["returns"][1]["log"] = ["overwrite", ["list", spec["name"] + "!"]]
    elif feature in ("interrupt", "interrupt_multi"):
        add_questions(spec, 1 if feature == "interrupt" else rng.randint(2, 3))
        tags.add("interrupt")
    elif feature in ("static_before", "static_after"):
        (owner.before if feature == "static_before" else owner.after).append(spec["name"])
    elif feature in ("fail_resume", "retry"):
        times = 1 if feature == "fail_resume" else rng.randint(1, 3)
        spec["fails"] = {"times": times, "escapes": feature == "fail_resume" or times == 3}
        if spec.get("sent"):
            spec["fails"]["item"] = 1
        if feature == "retry":
            spec["attempts"] = 3
    if owner.depth and feature.startswith(("interrupt", "static", "fail")):
        tags.add("subgraph_pause")
