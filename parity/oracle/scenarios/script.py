"""Makes the calls of a scenario's script."""

from collections.abc import Sequence
from random import Random

from parity.oracle.scenarios.sketch import Sketch
from parity.oracle.values import Json, Spec

_ANSWERS: list[Json] = ["yes", "no", 7, 0, False, "", ["x", "y"], {"ok": True}]
_OPS = {"state": "get_state", "history": "get_state_history", "update": "update_state"}


class Script:
    """`options` go with every run, and a stream asks for one or all of `modes`."""

    def __init__(self, root: Sketch) -> None:
        self.root, self.tags = root, root.tags
        self.rng: Random = root.rng
        self.modes: Sequence[str] = ("values", "updates")
        self.options: Spec = {}
        self.answers = _ANSWERS

    def style(self) -> Spec:
        """How a run is made: `invoke`, or `stream` with some mode."""
        rng, custom = self.rng, "custom" in self.tags
        if rng.random() < (0.1 if custom else 0.4):
            return {"op": "invoke", **self.options}
        choices: list[Json] = [*self.modes, *self.modes, list(self.modes), None]
        if custom:
            choices = ["custom", ["custom", "updates"], ["values", "custom", "updates"], ["custom"]]
        call = {"op": "stream", "mode": rng.choice(choices), **self.options}
        if rng.random() < (0.6 if self.root.children else 0.05):
            call["subgraphs"] = True
        return call

    def run(self, **fields: Json) -> Spec:
        return {**self.style(), "thread": "t1", **fields}

    def start(self, thread: str = "t1") -> Spec:
        rng, call = self.rng, self.run(thread=thread)
        values = {"log": [rng.choice(["in", "hi"])], "total": rng.randint(0, 5), "note": "given"}
        return {**call, "input": {key: values[key] for key in rng.sample(sorted(values), rng.randint(1, 3))}}

    def finish(self, thread: str = "t1", **fields: Json) -> Spec:
        """The recorder turns this into as many resumes as the thread needs."""
        rng = self.rng
        return {
            "op": "finish",
            "thread": thread,
            "how": self.style(),
            "by_id": rng.random() < 0.25,
            "one_at_a_time": rng.random() < 0.4,
            "inspect": rng.random() < 0.4,
            "answers": rng.sample(self.answers, 4),
            **fields,
        }

    def state(self, thread: str = "t1", **fields: Json) -> Spec:
        # JS leaves out the inner state of a subgraph that failed, which a port need not copy.
        deep = (
            bool(self.root.children) and self.rng.random() < 0.6 and not self.tags & {"fail_resume", "retry"}
        )
        return {"op": "state", "thread": thread, "subgraphs": deep, **fields}

    def history(self, **fields: Json) -> Spec:
        return {"op": "history", "thread": "t1", "limit": None, **fields}

    def update(self, graph: Sketch | None = None, **fields: Json) -> Spec:
        rng = self.rng
        edits: list[Spec] = [{"log": ["edit"]}, {"total": 1, "note": "edit"}, {"log": ["edit"], "total": 2}]
        call = {"op": "update", "thread": "t1", "values": rng.choice(edits), **fields}
        if rng.random() < 0.6:
            call["as_node"] = rng.choice((graph or self.root).nodes)["name"]
        return call

    def export(self, graph: Spec, calls: list[Spec], checkpointer: bool, store: bool = False) -> Spec:
        tags = self.tags.union(*map(_tags_of, calls))
        return {
            "graph": graph,
            "checkpointer": checkpointer,
            "store": store,
            "script": calls,
            "tags": sorted(tags),
        }


def _tags_of(call: Spec) -> set[str]:
    how, tags = call.get("how", call), set()
    if how["op"] == "stream":
        mode = how["mode"]
        tags.add("stream_multi" if isinstance(mode, list) else f"stream_{mode or 'default'}")
        if how.get("subgraphs"):
            tags.add("stream_subgraphs")
    elif how["op"] != "peek":
        tags.add(_OPS.get(how["op"], how["op"]))
    if call.get("inspect"):
        tags.add("get_state")
    if call["op"] == "update" and "as_node" not in call:
        tags.add("update_state_inferred")
    return tags
