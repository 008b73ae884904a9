"""Makes a case's calls in Python, and brings both sides' results to a form in which they are compared."""

import json
import re
from pathlib import Path

from parity.streams import graphs
from sharedgraph import BaseMessage, Command, Interrupt, Send, entrypoint

CASES = json.loads((Path(__file__).parent / "calls.json").read_text(encoding="utf-8"))
_METHODS = {"events": "stream_events", "stream": "stream"}


async def replay(case, runtime, saver):
    """What each call gave. `runtime` is the oracle's, which calls the sync or the async methods."""
    graph = getattr(graphs, case["graph"])(saver)
    results = []
    for call in case["calls"]:
        given = []
        try:
            await _make(runtime, graph, call, given)
        except ConnectionError as error:
            given.append({"raised": str(error)})
        results.append(json.loads(json.dumps(given, default=_plain)))
    return results


async def _make(runtime, graph, call, given):
    config = call.get("config", {"configurable": {"thread_id": call.get("thread", "t")}})
    input = Command(resume=call["resume"]) if "resume" in call else call.get("input")
    method = call["method"]
    if method == "invoke":
        given.append(await runtime.call(graph, "invoke", input, config))
    elif method == "update":
        await runtime.call(graph, "update_state", config, input)
    elif method == "history":
        async for each in runtime.each(graph, "get_state_history", config):
            results = [task.result for task in each.tasks]
            given.append([each.values, each.next, each.metadata["source"], each.metadata["step"], results])
    else:
        options = {"stream_mode": call.get("modes"), "subgraphs": call.get("subgraphs")}
        for name, value in call.get("filters", {}).items():
            options[re.sub("(?=[A-Z])", "_", name).lower()] = value
        async for chunk in runtime.each(graph, _METHODS[method], input, config, **options):
            given.append([chunk["event"], chunk["name"]] if "filters" in call else chunk)


def _plain(value):
    if isinstance(value, BaseMessage):
        return f"{value.type}: {value.content}"
    if isinstance(value, Command):
        return {"command": value.update or value.resume}
    if isinstance(value, entrypoint.final):
        return {"value": value.value, "save": value.save}
    if isinstance(value, Send):
        return {"send": value.node}
    if isinstance(value, Interrupt):
        return {"value": value.value}
    return str(value)


def comparable(results):
    """README.md lists what this leaves out."""
    return [_comparable_call(given) for given in results]


def _comparable_call(given):
    kept = [each for each in given if not _is_js_plumbing(each)]
    return _comparable(sorted(kept, key=_is_chunk_event), {})


def _is_chunk_event(item):
    return "on_chain_stream" in json.dumps(item)


def _is_js_plumbing(item):
    text = json.dumps(item)
    return '"name": "pluck' in text or '"checkpoints", {' in text


def _comparable(value, run_ids):
    if isinstance(value, str):
        return re.sub(r"(?<=:)[0-9a-f]{8}[^|]*", "*", value)
    if isinstance(value, list):
        return [_comparable(each, run_ids) for each in value]
    if not isinstance(value, dict):
        return value
    ignored = ("id", "parent_ids", "versions", "__lg_type")
    kept = {name: each for name, each in value.items() if name not in ignored and not name.startswith("ls_")}
    if "event" in kept and "run_id" in kept:
        kept["run_id"] = run_ids.setdefault(kept["run_id"], len(run_ids))
    if "tags" in kept:
        kept["tags"] = [tag for tag in kept["tags"] if not tag.startswith("seq:")]
    if "__interrupt__" in kept:
        kept["__interrupt__"] = list({each["value"]: each for each in kept["__interrupt__"]}.values())
    if kept.get("name", "") is None:
        del kept["name"]
    return {name: _comparable(each, run_ids) for name, each in kept.items()}
