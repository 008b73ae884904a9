"""The `general` family: control flow, subgraphs, pauses, failures and time travel, in random mixtures."""

from random import Random

from parity.oracle.scenarios.features import decorate
from parity.oracle.scenarios.script import Script
from parity.oracle.scenarios.sketch import Sketch, new_sketch
from parity.oracle.values import Json, Spec

SHAPES = ("parallel", "join", "cond", "cond", "cycle", "send", "command", "defer", "subgraph", "chain")
_FOCUS = (
    "plain plain plain subgraph subgraph command_parent conflict schema silent custom overwrite retry "
    "fail_resume recursion_limit static_before static_after interrupt interrupt interrupt_multi "
    "interrupt_parallel update update fork fork threads"
)
_PAUSES = {
    "fail_resume",
    "static_before",
    "static_after",
    "interrupt",
    "interrupt_multi",
    "interrupt_parallel",
}
_NEED_A_SAVER = {"update", "fork", "threads"}


def scenario(rng: Random, index: int) -> Spec:
    focuses = _FOCUS.split()
    focus, root = focuses[index % len(focuses)], new_sketch(rng)
    _grow(root, focus)
    features = _features(rng, focus)
    for feature in features:
        decorate(root, feature)
    graph = root.export()
    if focus == "schema":
        inputs: list[Json] = [["log"], ["log", "total"], ["note", "total"], None]
        outputs: list[Json] = [["log"], ["note"], ["total", "note"]]
        graph["input"] = rng.choice(inputs)
        graph["output"] = rng.choice(outputs + [None] * bool(graph["input"]))
        root.tags.add("schema")

    pauses = bool(_PAUSES & set(features)) or focus == "retry"
    saved = pauses or focus in _NEED_A_SAVER or rng.random() < 0.45
    script = Script(root)
    calls = _calls(script, focus, pauses, saved)
    if saved and rng.random() < (0.7 if focus in ("fork", "update") else 0.35):
        calls.append(script.history(limit=rng.choice([None, None, None, 3])))
    elif saved and calls[-1]["op"] != "state":
        calls.append(script.state())
    return script.export(graph, calls, saved)


def _grow(root: Sketch, focus: str) -> None:
    rng = root.rng
    if rng.random() < 0.7:
        root.chain()
    if focus == "recursion_limit" and rng.random() < 0.25:
        root.tags.add("recursion_default")
        root.cycle(laps=rng.choice([10, 11, 12, 13, 16]))
        return
    if focus in ("subgraph", "command_parent", "conflict"):
        getattr(root, focus)()
    elif focus in _PAUSES | {"custom"} and rng.random() < 0.3:
        root.subgraph()
    for _ in range(rng.choice([1, 1, 2]) - bool(root.children)):
        root.grow(*SHAPES)


def _features(rng: Random, focus: str) -> list[str]:
    features = [focus] if focus in _PAUSES | {"silent", "custom", "overwrite", "retry"} else []
    if focus in _NEED_A_SAVER and rng.random() < 0.55:
        features.append(rng.choice(["static_before", "static_after", "interrupt"]))
    if rng.random() < 0.15:
        features.append(rng.choice(["silent", "custom"]))
    return features


def _calls(s: Script, focus: str, pauses: bool, saved: bool) -> list[Spec]:
    rng, first = s.rng, s.start()
    if focus == "recursion_limit":
        if "recursion_default" not in s.tags:
            s.tags.add(focus)
            first["limit"] = rng.randint(1, 6)
        return [first, s.state(), s.finish()] if saved else [first]
    if focus == "update":
        return [*([] if rng.random() < 0.12 else [first]), s.update(), s.state(), s.finish()]
    if focus == "fork":
        return [first, s.finish(), *fork(s)]
    if focus == "threads":
        s.tags.add(focus)
        others = [s.start("t2"), s.finish("t2"), s.state(), s.finish(), s.start()]
        return [first, *others, s.state("t2"), s.state("unused")]
    if pauses:
        return [first, *_resume(s, focus)]
    return [first, s.start()] if rng.random() < 0.6 else [first]


def fork(s: Script) -> list[Spec]:
    """Replay from an earlier checkpoint, or edit it and go on from there."""
    s.tags.add("fork")
    rng, at = s.rng, s.rng.randrange(100)
    if rng.random() < 0.5:
        calls = [s.run(input=None, at=at)]
    else:
        calls = [s.update(at=at), {**s.run(input=None), "from_update": rng.random() < 0.6}]
    return [*calls, s.finish(), {**s.state(), "at": rng.randrange(100)} if rng.random() < 0.4 else s.state()]


def _resume(s: Script, focus: str) -> list[Spec]:
    rng = s.rng
    calls = [s.state()] if rng.random() < 0.5 else []
    finish = s.finish()
    if focus == "interrupt" and rng.random() < 0.25:
        finish["update"] = {"log": ["with_resume"]}
        s.tags.add("resume_with_update")
    elif rng.random() < 0.12:
        calls.append(s.start())
        s.tags.add("new_input_while_paused")
    return [*calls, finish]
