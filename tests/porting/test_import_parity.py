"""JS leaves a thread, Python imports and continues it, and the outcome is what JS gets by continuing it."""

import json
from datetime import timedelta

import pytest

from parity.threads import graphs
from parity.threads.recording import VERSIONS, record, recorded, unpack
from sharedgraph import BaseMessage, Command, MemorySaver, MemoryStore, import_js
from sharedgraph.porting.renames import snake_case
from tests.backends import DATABASES, fresh_place
from tests.support import service, thread

RECORDED = {version: recorded(version) for version in VERSIONS}
CASES = [(version, id) for version in VERSIONS for id, case in RECORDED[version].items() if case["calls"]]


def ported(values):
    return {snake_case(name): value for name, value in values.items()} if values else values


def plain(value):
    def message(m: BaseMessage):
        return [m.type, m.content, [[c["name"], c["args"], c["id"]] for c in getattr(m, "tool_calls", ())]]

    return json.loads(json.dumps(value, default=message))


def assert_looks_like(js, graph, config):
    assert plain(graph.get_state(config).values) == ported(js["values"])
    history = list(graph.get_state_history(config))
    configs = [each.config for each in history]
    assert [
        {
            "parent": configs.index(each.parent_config) if each.parent_config else -1,
            "source": each.metadata["source"],
            "step": each.metadata["step"],
            "values": plain(each.values),
            "tasks": sorted(task.name for task in each.tasks),
        }
        for each in history
    ] == [
        {
            **{name: each[name] for name in ("parent", "source", "step")},
            "values": ported(each["values"]),
            "tasks": sorted(graphs.RENAME.get(name, snake_case(name)) for name in each["tasks"]),
        }
        for each in js["history"]
    ]


def by_value(interrupts):
    return sorted(interrupts, key=lambda each: json.dumps(each.value))


def check(source, cases, id, backend, wrap=lambda graph: graph, **options):
    case = cases[id]
    graph, left = graphs.port(case["graph"], **backend), case["left"]
    scope = {"user_id": case["user"]} if "user" in case else {}
    # A user's shared entries come from all of their threads.
    owners = {name: scope for name, other in cases.items() if scope and other.get("user") == case["user"]}
    report = import_js(source, graph, owners or [id], rename=graphs.RENAME, owners=owners, **options)
    assert report.ok and id in report.imported, report
    assert scope or not report.notes
    config, graph = thread(id, **scope), wrap(graph)
    assert_looks_like(left, graph, config)
    if left["asking"]:
        asking = by_value(graph.get_state(config).interrupts)
        assert [{"id": each.id, "value": each.value} for each in asking] == left["asking"]
    assert_goes_on_like(case, graph, id, scope)
    assert_looks_like(case["end"], graph, config)


def assert_goes_on_like(case, graph, id, scope=()):
    """Make the calls that JS made after the copy, and expect the same nodes, interrupts and results."""
    scope = dict(scope)
    config = thread(id, **scope)
    asking = by_value(graph.get_state(config).interrupts)
    for call in case["calls"]:
        step = call["step"]
        graphs.ran.clear()
        if "update" in step:
            graph.update_state(config, ported(step["update"]), step.get("as"))
            continue
        given = ported(step.get("input"))
        if "answer" in step:
            given = Command(
                resume={asking[int(place)].id: answer for place, answer in step["answer"].items()}
            )
        elif "resume" in step:
            given = Command(resume=step["resume"], update=ported(step.get("with")))
        at = {"checkpoint_id": case["left"]["history"][step["back"]]["id"]} if "back" in step else {}
        result = graph.invoke(given, thread(id, **scope, **at))
        asking = by_value(result.pop("__interrupt__", ()))
        assert sorted(graphs.ran) == call["ran"]
        assert [each.value for each in asking] == [each["value"] for each in call["asking"]]
        if asking and graphs.port(case["graph"], **in_memory()).program.is_entrypoint:
            continue  # JS repeats the result of the thread's last call.
        # When it pauses, 0.3.12 returns only the interrupts unless a node has finished.
        assert plain(result) == ported(call["result"]) or (asking and not call["result"])


def in_memory():
    return {"checkpointer": MemorySaver(), "store": MemoryStore()}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return {version: unpack(version, tmp_path_factory.mktemp("js")) for version in VERSIONS}


@pytest.mark.parametrize(("version", "id"), CASES)
def test_a_recorded_thread_goes_on_as_in_js(files, version, id):
    check(files[version], RECORDED[version], id, in_memory())


def test_on_every_backend(files, backend, through):
    for id in ("nested_deep", "fan_out_nested", "deferred_join_waiting", "chat", "one_tool_call", "forked"):
        check(files["1.7.5"], RECORDED["1.7.5"], id, backend, through)
    for id in ("shared_failed", "shared_finished"):
        check(files["0.3.12"], RECORDED["0.3.12"], id, backend, through)


@pytest.fixture(scope="module", params=[(v, kind) for v in VERSIONS for kind in DATABASES], ids="-".join)
def fresh(request, tmp_path_factory):
    """A database that real JS has just written: the source, what JS did next, and options for the import."""
    (version, kind), cache = request.param, service("SHAREDGRAPH_TEST_NODE")
    if kind == "sqlite":
        copy = tmp_path_factory.mktemp("js") / "copy"
        yield copy, record(cache, version, copy.with_name("js"), copy), {}
        return
    with fresh_place("postgres") as left, fresh_place("postgres") as going_on:
        cases = record(cache, version, left.address, left.schema, going_on.schema)
        yield left.address, cases, {"schema": left.schema}


@pytest.mark.timeout(900)  # It may have to compile better-sqlite3.
def test_the_threads_of_real_js_go_on_as_in_js(fresh):
    source, cases, options = fresh
    continued = [id for id, case in cases.items() if case["calls"]]
    assert len(continued) > 40
    for id in continued:
        print(id)
        check(source, cases, id, in_memory(), **options)
    report = import_js(source, graphs.port("line", **in_memory()), [7, "entrypoint"], **options)
    assert (report.imported, list(report.failed)) == (["7"], ["entrypoint"])


@pytest.mark.timeout(900)
@pytest.mark.parametrize("fresh", [("1.7.5", "postgres")], indirect=True, ids="-".join)
def test_the_items_of_a_real_postgres_store(fresh, backend):
    source, _, options = fresh
    graph, store = graphs.port("line", **backend), backend["store"]
    assert import_js(source, graph, [], dry_run=True, **options).items == 2
    assert store.search(()) == []
    assert import_js(source, graph, [], **options).items == 2
    first, second = store.search(())
    assert (first.namespace, first.key, second.key) == (("memories", "ann"), "z:first", "a:second")
    assert first.value == {"likes": "coffee", "nested": {"camelCase": [1, None]}}
    assert first.created_at < second.created_at < first.updated_at
    assert first.expires_at is None
    assert abs(second.expires_at - second.created_at - timedelta(hours=1)) < timedelta(minutes=1)

    store.put(first.namespace, first.key, {"likes": "cocoa"})
    store.delete(second.namespace, second.key)
    assert import_js(source, graph, [], **options).items == 0
    assert [item.value for item in store.search(())] == [{"likes": "cocoa"}]
