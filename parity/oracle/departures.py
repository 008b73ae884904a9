"""What becomes of a trace in which JS does something that sharedgraph departs from on purpose.

In order of preference: the graph is compiled with the option that restores JS's behaviour; or the
expected value is corrected by a rule, and compared exactly; or, if all that follows would differ too,
the trace is set aside. docs/differences.md lists the departures.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import sharedgraph
from parity.oracle.expressions import evaluate
from parity.oracle.values import Spec, canon


def compile_options(trace: Spec, lib: Any) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if lib is sharedgraph and "unknown_key" in canon(trace["graph"]):
        options["unknown_keys"] = "drop"
    if lib is sharedgraph and "shared_thread_reuse" in trace["tags"]:
        options["thread_owner"] = ()
    return options


def corrected(trace: Spec) -> Spec:
    """The trace as it would be if JS behaved as sharedgraph says it does."""
    trace = deepcopy(trace)
    for step in trace["steps"]:
        _show_routers_their_nodes_shared_write(trace["graph"], step)
    return trace


def _show_routers_their_nodes_shared_write(graph: Spec, step: Spec) -> None:
    """The write is worked out from the node's expression and the state that JS gave the node."""
    shared = [key for key, kind in graph["channels"].items() if isinstance(kind, dict)]
    saw = step["expect"]["saw"]
    views = dict(saw)  # With shared keys, a node that has a router runs once in a call.
    for node in graph["nodes"] if shared else ():
        if (view := views.get(node["name"] + "?")) and node["name"] in views:
            env = {"state": views[node["name"]], "config": {"configurable": step["call"]["cfg"]}}
            update = evaluate(node["returns"], env)
            for key in update.keys() & shared:
                view[key] = {name: e for name, e in {**view[key], **update[key]}.items() if e is not None}
    saw.sort(key=canon)


def departure(trace: Spec) -> str | None:
    """Why the trace is set aside, if it is."""
    return next((reason for reason, applies in SET_ASIDE.items() if applies(trace)), None)


def _tagged(*tags: str) -> Callable[[Spec], bool]:
    return lambda trace: any(tag in trace["tags"] for tag in tags)


def _reads_a_rejected_update(trace: Spec) -> bool:
    tags = trace["tags"]
    bad_entry = "shared_bad_entry" in tags and "quirk_list_entry_accepted" not in tags
    return bad_entry or ("conflict" in tags and trace["checkpointer"])


def _lists_a_silent_node(trace: Spec) -> bool:
    tags = set(trace["tags"])
    return {"silent", "get_state_history"} <= tags and bool(
        tags & {"parallel", "send", "cond_list", "command"}
    )


SET_ASIDE: dict[str, Callable[[Spec], bool]] = {
    "JS runs shared keys without a store": _tagged("shared_no_store"),
    "JS ignores a shared key in the input": _tagged("quirk_input_ignored"),
    "JS ignores a shared key in update_state": _tagged("quirk_update_state_ignored"),
    "JS routes on a shared key without its node's write": _tagged("quirk_router_misses_own_write"),
    "JS hides a subgraph's shared write from its parent": _tagged("quirk_parent_misses_child_write"),
    "JS keeps half of a rejected update": _reads_a_rejected_update,
    "JS's history leaves a node that wrote nothing out of next": _lists_a_silent_node,
}
