"""What `import_js` promises besides parity: values, owners, repeats, and a reason for each refusal."""

import json
import operator
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timezone
from enum import Enum
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel

from parity.threads import graphs
from parity.threads.graphs import State, ask, asking, chain, line, port, remembering, say
from parity.threads.recording import recorded, unpack
from sharedgraph import (
    START,
    Command,
    ConfigError,
    MemorySaver,
    MemoryStore,
    ResumeError,
    ScopeMismatchError,
    SharedGraphError,
    SharedValue,
    SqliteSaver,
    SystemMessage,
    entrypoint,
    import_js,
    interrupt,
    task,
)
from tests.support import service, thread

ANN = {"user_id": "ann"}
FACTS = ("scoped", "user_id", "user_facts", "ann")


@pytest.fixture
def js(tmp_path):
    return unpack("1.7.5", tmp_path)


@pytest.fixture
def old_js(tmp_path):
    return unpack("0.3.12", tmp_path)


def compiled(builder, **options):
    return builder.compile(checkpointer=MemorySaver(), store=MemoryStore(), **options)


def edit(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement, parameters)


def edit_json(path, id, column, change):
    edit(
        path,
        f"UPDATE checkpoints SET {column} = {change.format(f'CAST({column} AS TEXT)')} WHERE thread_id = ?",
        id,
    )


def refusal(source, graph, id, **options):
    report = import_js(source, graph, [id], **options)
    assert not report.ok
    assert graph.checkpointer.list_threads() == []
    return report.failed[id]


def test_js_values_become_python_values(js, backend):
    schema = TypedDict("Odd", {**State.__annotations__, "odd_values": Any, "raw_bytes": bytes})
    graph = chain({"fill": say("fill")}, schema).compile(**backend)
    assert import_js(js, graph, ["odd_values"]).ok
    values = graph.get_state(thread("odd_values")).values
    assert values == {
        "step_log": [],
        "raw_bytes": b"\x01\x02\xc8",
        "odd_values": {
            "set": {"a"},
            "map": {1: {2}},
            "bytes": b"\x00\xff",
            "pattern": "/a+/gi",
            "error": {"name": "Error", "message": "no"},
            "when": "1970-01-01T00:00:00.000Z",
            "holes": [None, None],
            "text": "\0 \ud800 é",
            "message": SystemMessage("hi"),
            "lookalike": {"lc": 1, "$": "set"},
        },
    }


@dataclass
class Stop:
    city_name: str


class Plan(BaseModel):
    starts_at: datetime
    all_stops: list[Stop] = []


class ShortPlan(BaseModel):
    starts_at: datetime


class PlanDict(TypedDict):
    starts_at: datetime
    all_stops: list[Stop]


class Trip(BaseModel):
    step_log: Annotated[list[str], operator.add] = []
    topic_name: str = ""
    trip_plan: Plan | None = None


def planning(hint):
    schema = hint if hint is Trip else TypedDict("Typed", {**State.__annotations__, "trip_plan": hint})
    return compiled(chain({"fill": say("fill"), "ask_user": ask("q")}, schema))


FIELDS = {"starts_at": datetime.fromtimestamp(0, timezone.utc), "all_stops": [Stop("Oslo")]}


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        (Plan, Plan(**FIELDS)),
        (Trip, Plan(**FIELDS)),
        (ShortPlan | Plan | None, Plan(**FIELDS)),
        (PlanDict | None, FIELDS),
        (dict, {"startsAt": "1970-01-01T00:00:00.000Z", "allStops": [{"cityName": "Oslo"}]}),
    ],
)
def test_a_value_gets_its_declared_type(js, hint, expected):
    graph = planning(hint)
    assert import_js(js, graph, ["typed"]).ok
    assert graph.invoke(Command(resume="yes"), thread("typed"))["trip_plan"] == expected


def test_a_field_that_the_declared_type_would_lose_is_reported(js):
    assert 'ShortPlan has no field "allStops"' in refusal(js, planning(ShortPlan), "typed")


def test_a_sent_argument_becomes_the_class_that_its_node_takes(js):
    @dataclass
    class Work:
        topic_name: str

    def work(state: Work):
        return {"step_log": [state.topic_name]}

    graph = compiled(graphs.fan_out(work))
    assert import_js(js, graph, ["fan_out_failed"]).ok
    assert graph.invoke(None, thread("fan_out_failed"))["step_log"] == ["plan", "x", "y", "z", "sum"]


class Receipt(str, Enum):
    FEE = "paid fee"


def test_a_finished_task_is_found_by_its_rename_and_gives_its_declared_type(js, backend):
    @task
    def bill(what) -> Receipt:
        raise AssertionError("JS has run it.")

    def ask_user(_):
        return {"step_log": [bill("other arguments").result().name, interrupt("q")]}

    graph = chain({"ask_user": ask_user}).compile(**backend)
    assert "--rename" in refusal(js, graph, "functional_task")
    assert import_js(js, graph, ["functional_task"], rename={"chargeCard": "bill"}).ok
    assert graph.invoke(Command(resume="yes"), thread("functional_task"))["step_log"] == ["FEE", "yes"]


def test_a_tasks_result_never_goes_to_another_task_in_its_place(js):
    def ask_user(_):
        return {"step_log": [graphs.log_it().result(), graphs.charge_card("later").result(), interrupt("q")]}

    graph = compiled(chain({"ask_user": ask_user}))
    assert import_js(js, graph, ["functional_task"]).ok
    log = graph.invoke(Command(resume="yes"), thread("functional_task"))["step_log"]
    assert log == [None, "paid later", "yes"]


def test_the_ids_and_times_of_js_are_kept(js, backend):
    graph, left = port("ask_once", **backend), recorded("1.7.5")["asked"]["left"]
    import_js(js, graph, ["asked"])
    with closing(sqlite3.connect(js)) as db:
        for each in left["history"]:
            [(body,)] = db.execute("SELECT checkpoint FROM checkpoints WHERE checkpoint_id = ?", [each["id"]])
            found = graph.get_state(thread("asked", checkpoint_id=each["id"]))
            saved_at = datetime.fromisoformat(json.loads(body)["ts"].replace("Z", "+00:00"))
            assert found.metadata["step"] == each["step"]
            assert abs(datetime.fromisoformat(found.created_at) - saved_at).total_seconds() < 1
    answer = Command(resume={left["asking"][0]["id"]: "yes"})
    assert graph.invoke(answer, thread("asked"))["step_log"] == ["a", "q=yes", "c"]
    with pytest.raises(ResumeError):
        graph.invoke(answer, thread("asked"))


def test_a_failure_and_a_subgraphs_history_can_be_read(js):
    graph = compiled(graphs.around(asking(1).compile()))
    import_js(js, graph, ["nested_failed"])
    [task] = graph.get_state(thread("nested_failed")).tasks
    assert (task.name, task.error, task.interrupts) == ("child_graph", "TypeError: c is down", ())
    inner = list(graph.get_state_history(task.state))
    assert [each.next for each in inner] == [("third_step",), ("ask_user",), ("first_step",), (START,)]
    assert inner[1].tasks[0].result == {"step_log": ["q=yes"]}


def test_a_thread_that_stopped_before_its_input_was_applied_goes_on(js):
    edit(js, "DELETE FROM writes WHERE thread_id = 'asked'")
    edit(js, "DELETE FROM checkpoints WHERE thread_id = 'asked' AND parent_checkpoint_id IS NOT NULL")
    graph = compiled(line())
    import_js(js, graph, ["asked"])
    assert graph.invoke(None, thread("asked")) == {"step_log": ["a", "b", "c"], "topic_name": "t"}


def test_an_answer_never_goes_to_a_tool_call_that_asks_something_else(js):
    edit(js, "UPDATE writes SET value = replace(value, 'Rome', 'Bern') WHERE channel = '__interrupt__'")
    graph = port("agent_two_calls", checkpointer=MemorySaver())
    import_js(js, graph, ["two_tool_calls"], rename=graphs.RENAME)
    [asked] = graph.invoke(Command(resume="yes"), thread("two_tool_calls"))["__interrupt__"]
    assert asked.value == {"city": "Rome"}


# Owners


def test_a_thread_of_unknown_owner_is_refused_unless_allowed(js):
    graph = compiled(line(), thread_owner=("user_id",))
    assert "Nothing says which user_id it belongs to" in refusal(js, graph, "finished")
    assert "non-empty" in refusal(js, graph, "finished", owners={"finished": {"user_id": ""}})
    assert "An owner is a dict" in refusal(js, graph, "finished", owners={"finished": "ann"})
    assert "KeyError('user')" in refusal(js, graph, "finished", owners=lambda _, values: values["user"])
    assert import_js(js, graph, ["finished"], allow_unowned=True).imported == ["finished"]
    assert import_js(js, graph, ["finished"], owners={"finished": ANN}).imported == ["finished"]
    assert [each.thread_id for each in graph.checkpointer.list_threads(**ANN)] == ["finished"]


@pytest.mark.parametrize("thread_owner", [None, ("user_id",)])
@pytest.mark.parametrize("owners", [{"asked": {"user_id": "t"}}, lambda _, v: {"user_id": v["topic_name"]}])
def test_only_the_given_owner_has_the_thread(js, backend, thread_owner, owners):
    graph = asking(1).compile(**backend, thread_owner=thread_owner)
    report = import_js(js, graph, ["asked"], owners=owners)
    assert report.ok and not report.notes
    with pytest.raises(ScopeMismatchError):
        graph.get_state(thread("asked", user_id="bob"))
    with pytest.raises(ScopeMismatchError):
        graph.invoke(Command(resume="yes"), thread("asked", user_id="bob"))
    moved = import_js(js, graph, ["asked"], owners={"asked": {"user_id": "bob"}})
    assert "belongs to another user_id" in moved.failed["asked"]
    assert graph.invoke(Command(resume="yes"), thread("asked", user_id="t"))["step_log"][-1] == "c"


def test_an_owner_in_the_sources_metadata_counts(js):
    edit_json(js, "finished", "metadata", "json_set({}, '$.userId', 'ann')")
    edit_json(js, "failed", "metadata", "json_set({}, '$.user_id', checkpoint_id)")
    graph = compiled(line(), thread_owner=("user_id",))
    assert 'the source says "ann"' in refusal(js, graph, "finished", owners={"finished": {"user_id": "bob"}})
    assert "Nothing says" in refusal(js, graph, "failed")
    assert import_js(js, graph, ["finished"]).ok
    assert graph.get_state(thread("finished", **ANN)).metadata["userId"] == "ann"
    with pytest.raises(ScopeMismatchError):
        graph.get_state(thread("finished", user_id="bob"))


def test_a_user_id_that_runs_left_undefined_or_empty_owns_nothing(js):
    edit_json(
        js, "finished", "metadata", """json_set({}, '$.user_id', json('{{"lc":2,"type":"undefined"}}'))"""
    )
    edit_json(js, "failed", "metadata", "json_set({}, '$.user_id', '')")
    graph = compiled(line())
    assert "Nothing says which user_id" in refusal(js, graph, "failed")
    assert import_js(js, graph, ["failed"], allow_unowned=True).ok
    assert import_js(js, graph, ["finished"]).ok
    assert "user_id" not in graph.get_state(thread("finished")).metadata


# Shared values


def facts(graph):
    return {item.key: item.value for item in graph.store.search(FACTS)}


@pytest.mark.parametrize("order", [1, -1])
def test_the_last_write_to_an_entry_wins_in_any_order_of_import(old_js, backend, order):
    graph = remembering().compile(**backend)
    for id in ["shared_finished", "shared_deleted"][::order]:
        assert import_js(old_js, graph, [id], owners={id: ANN}).ok
    # The thread that deleted "tea" may come first, so the two are also imported together.
    import_js(old_js, graph, ["shared_finished", "shared_deleted"], owners=lambda *_: ANN)
    assert facts(graph) == {"milk": {"times": 1}, "rice": {"times": 1}}


def test_a_repeat_leaves_the_ports_edits_to_entries(old_js, backend):
    graph, options = remembering().compile(**backend), {"owners": lambda *_: ANN}
    assert import_js(old_js, graph, ["shared_finished"], **options).items == 2
    graph.store.delete(FACTS, "tea")
    graph.store.put(FACTS, "milk", {"times": 5})
    assert import_js(old_js, graph, ["shared_finished"], **options).items == 0
    assert facts(graph) == {"milk": {"times": 5}}


@pytest.mark.parametrize(("id", "given"), [("shared_asked", Command(resume="yes")), ("shared_failed", None)])
def test_a_pending_shared_write_is_not_doubled(old_js, backend, id, given):
    add = SharedValue.on("user_id", reducer=lambda a, b: {"times": (a or {"times": 0})["times"] + b["times"]})
    graph = remembering(Annotated[dict, add]).compile(**backend)
    import_js(old_js, graph, [id], owners={id: ANN})
    graph.invoke(given, thread(id, **ANN))
    assert list(facts(graph).values()) == [{"times": 1}]


@pytest.mark.parametrize(
    ("name", "id", "given", "entry"),
    [
        ("remembering", "shared_failed", None, "tea"),
        ("nested_remembering", "shared_nested", Command(resume=1), "ask"),
    ],
)
def test_a_shared_write_that_js_had_not_stored_waits_for_its_step(old_js, backend, name, id, given, entry):
    graph = port(name, **backend)
    import_js(old_js, graph, [id], owners={id: ANN})
    assert facts(graph) == {}
    graphs.ran.clear()
    graph.invoke(given, thread(id, **ANN))
    assert facts(graph) == {entry: {"times": 1}}
    assert "remember" not in graphs.ran


def test_history_is_stored_as_differences(js):
    long = "word " * 2000
    edit_json(js, "chat", "checkpoint", f"replace({{}}, 'hello', '{long}')")
    sizes = []
    for source in (js, unpack("0.3.12", js.parent)):
        with SqliteSaver(js.with_name(f"{len(sizes)}.db")) as saver:
            assert import_js(source, port("chat", checkpointer=saver), ["chat"]).ok
        sizes.append(js.with_name(f"{len(sizes)}.db").stat().st_size)
    # The three long messages are in the source 18 times.
    assert sizes[0] - sizes[1] < 6 * len(long)


def test_shared_entries_need_their_scope_and_their_type(old_js):
    graph = compiled(remembering())
    assert "for which user_id" in refusal(old_js, graph, "shared_finished", allow_unowned=True)
    typed = compiled(remembering(Annotated[dict[str, Stop], SharedValue.on("user_id")]))
    assert 'Stop has no field "times"' in refusal(old_js, typed, "shared_finished", owners=lambda *_: ANN)
    assert import_js(old_js, graph, ["shared_finished"], allow_unowned=True, items=False).ok
    assert graph.store.search(()) == []


def test_scoped_items_of_a_postgres_store_move_to_the_ports_names():
    import psycopg

    from tests.backends import fresh_place

    with fresh_place("postgres") as place, psycopg.connect(place.address, autocommit=True) as db:
        db.execute(
            f"""CREATE SCHEMA {place.schema}; SET search_path = {place.schema};
            CREATE TABLE store (namespace_path text, key text, value jsonb,
                created_at timestamptz DEFAULT now(),
                updated_at timestamptz DEFAULT now(), expires_at timestamptz);
            INSERT INTO store VALUES ('scoped:userId:userFacts:org:1', 'a', '{{"cityName": "Oslo"}}'),
                ('scoped:userId:userFacts:org', 'b', '{{"town": "Bern"}}')"""
        )
        graph = compiled(remembering(Annotated[dict[str, Stop], SharedValue.on("user_id")]))
        report = import_js(place.address, graph, schema=place.schema)
        with pytest.raises(SharedGraphError, match=r"no tables of LangGraph.js.*--schema"):
            import_js(place.address, graph, schema='no"; such')
        with pytest.raises(ConfigError, match="no store"):
            import_js(place.address, line().compile(checkpointer=MemorySaver()), schema=place.schema)
    assert list(report.failed_items) == ["scoped:userId:userFacts:org/b"]
    [item] = graph.store.search(())
    assert (item.namespace, item.value) == ((*FACTS[:3], "org:1"), {"city_name": "Oslo"})


# Repeats


def test_a_dry_run_and_the_source_are_left_unwritten(js, backend):
    graph, before, calls = port("line", **backend), js.read_bytes(), []
    dry = import_js(js, graph, dry_run=True, progress=lambda *counts: calls.append(counts))
    assert graph.checkpointer.list_threads() == []
    real = import_js(js, graph)
    assert (dry.imported, dry.failed) == (real.imported, real.failed)
    assert {*real.imported, *real.failed} == recorded("1.7.5").keys()
    assert calls == [(done + 1, len(calls)) for done in range(len(recorded("1.7.5")))]
    assert import_js(js, graph).unchanged == import_js(js, graph, dry_run=True).unchanged == real.imported
    assert js.read_bytes() == before


def rewind(path, id):
    """Take away the newest checkpoint, as if JS had not got that far."""
    newest = "(SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = ?)"
    for table in ("writes", "checkpoints"):
        edit(path, f"DELETE FROM {table} WHERE checkpoint_id = {newest}", id)


def test_a_repeat_brings_what_js_has_done_since(js, backend, tmp_path_factory):
    earlier, graph = unpack("1.7.5", tmp_path_factory.mktemp("earlier")), port("ask_once", **backend)
    rewind(earlier, "asked")
    import_js(earlier, graph, ["asked"], owners={"asked": ANN})
    assert not graph.get_state(thread("asked")).interrupts
    assert import_js(js, graph, ["asked"]).imported == ["asked"]
    assert "newer copy" in import_js(earlier, graph, ["asked"]).failed["asked"]
    assert graph.checkpointer.owner("asked") == ANN
    assert graph.invoke(Command(resume="yes"), thread("asked", **ANN))["step_log"] == ["a", "q=yes", "c"]


@pytest.mark.parametrize(("name", "id"), [("ask_thrice", "asked_second"), ("nested_deep", "nested_deep")])
def test_a_thread_that_has_moved_on_is_never_overwritten(js, backend, name, id):
    graph = port(name, **backend)
    import_js(js, graph, [id])
    graph.invoke(Command(resume="two"), thread(id))  # This adds no checkpoint.
    moved = graph.get_state(thread(id), subgraphs=True)
    assert import_js(js, graph, [id]).unchanged == [id]
    edit(js, "UPDATE writes SET value = '[\"one\", \"other\"]' WHERE channel = '__resume__'")
    assert "moved on in the port" in import_js(js, graph, [id]).failed[id]
    assert graph.get_state(thread(id), subgraphs=True) == moved


def test_a_thread_that_the_port_began_or_holds_is_left_alone(js, backend):
    graph = port("line", **backend)
    graph.invoke({"topic_name": "own"}, thread("finished"))
    with graph.checkpointer.hold("failed"):
        failed = import_js(js, graph, ["finished", "failed"]).failed
    assert "another one" in failed["finished"] and "holds it" in failed["failed"]
    assert graph.get_state(thread("finished")).values["topic_name"] == "own"


# What cannot be imported


class Renamed(graphs.Log):
    subject: str


def test_renames(js):
    graph = compiled(chain({"first_step": say("a"), "review": ask("q"), "third_step": say("c")}, Renamed))
    assert 'lacks the JS node "askUser"' in refusal(js, graph, "asked")
    assert 'lacks the JS state key "topicName"' in refusal(js, graph, "asked", rename={"askUser": "review"})
    assert 'would become "step_log"' in refusal(js, graph, "asked", rename={"topicName": "step_log"})
    assert import_js(js, graph, ["asked"], rename={"askUser": "review", "topicName": "subject"}).ok
    assert graph.invoke(Command(resume=1), thread("asked")) == {"step_log": ["a", "q=1", "c"], "subject": "t"}


def test_a_node_that_only_history_has_is_a_note(js):
    report = import_js(js, compiled(line()), ["answered"])
    assert report.imported == ["answered"]
    [note] = report.notes
    assert "history only" in note and '"askUser"' in note


def test_a_key_is_let_go_if_the_graph_drops_unknown_keys(js):
    graph = compiled(asking(1, graphs.Log), unknown_keys="drop")
    assert import_js(js, graph, ["asked"]).ok
    assert graph.invoke(Command(resume="yes"), thread("asked")) == {"step_log": ["a", "q=yes", "c"]}


class Unreduced(TypedDict):
    step_log: list[str]
    topic_name: str


class SharedTopic(graphs.Log):
    topic_name: Annotated[dict, SharedValue.on("user_id")]


@pytest.mark.parametrize(
    ("id", "builder", "reason"),
    [
        ("nowhere", line, "no checkpoint of this thread"),
        ("big_integer", line, "BigInt"),
        ("delta_asked", lambda: line(Unreduced), 'keeps "step_log" as a DeltaChannel'),
        ("delta_chat", line, 'lacks the JS state key "messages"'),
        ("entrypoint", line, "entrypoint()"),
        ("functional_task", lambda: asking(1), "task() or an entrypoint() whose name"),
        ("finished", lambda: line(SharedTopic), "makes it a SharedValue"),
        ("nested_asked", lambda: graphs.around(say("hidden")), "add_node(subgraphs=[...])"),
        ("nested_asked", graphs.nested_keeping, "checkpointer=True on one side only"),
        ("keeping_finished", graphs.GRAPHS["nested"], "checkpointer=True on one side only"),
        ("join_waiting", graphs.GRAPHS["deferred"], 'join from slow_two+quick_one to "meet_up"'),
        ("deferred_waiting", graphs.GRAPHS["join"], "lacks defer=True"),
    ],
)
def test_a_thread_that_could_not_go_on_is_reported(js, id, builder, reason):
    assert reason in refusal(js, compiled(builder()), id, allow_unowned=True)


@pytest.mark.parametrize(
    ("column", "change", "reason"),
    [
        ("checkpoint", "substr({}, 1, 50)", "not readable JSON"),
        ("checkpoint", "json_set({}, '$.v', 5)", "format 5"),
        ("checkpoint", "json_remove({}, '$.versions_seen')", "not as LangGraph.js writes them"),
        (
            "checkpoint",
            f"json_set({{}}, '$.channel_values.topicName', json('{'[' * 150}{']' * 150}'))",
            "nested",
        ),
        ("metadata", "NULL", "not as LangGraph.js writes them"),
        ("type", "'msgpack'", "LangGraph Python"),
    ],
)
def test_a_damaged_thread_is_reported_and_the_others_are_imported(js, column, change, reason):
    edit_json(js, "failed", column, change)
    report = import_js(js, compiled(line()), ["failed", "finished"])
    assert reason in report.failed["failed"]
    assert report.imported == ["finished"]


def test_a_source_that_is_not_one_is_named(js, tmp_path):
    (tmp_path / "text").write_text("thread_id,user_id\n" * 100)
    (tmp_path / "cut").write_bytes(js.read_bytes()[:100_000])
    edit(tmp_path / "other", "CREATE TABLE checkpoints (id)")
    for source, reason in [
        (tmp_path / "missing", "There is no file"),
        (tmp_path, "not the .langgraph_api folder"),
        (tmp_path / "text", "not a database"),
        (tmp_path / "cut", "malformed"),
        (tmp_path / "other", "lacks the tables"),
        ("mysql://me:secret@localhost/db", r"not mysql://\.$"),
    ]:
        with pytest.raises(SharedGraphError, match=reason):
            import_js(source, compiled(line()))
    assert not (tmp_path / "missing").exists()


def test_a_postgres_error_does_not_quote_the_url():
    url = service("SHAREDGRAPH_TEST_POSTGRES").partition("?")[0]
    for bad in (f"{url}?password=secret%zz", f"{url}_missing?password=secret"):
        with pytest.raises(SharedGraphError) as caught:
            import_js(bad, compiled(line()))
        assert "secret" not in str(caught.value)


def test_wrong_arguments_are_named(js):
    with pytest.raises(ConfigError, match="checkpointer="):
        import_js(js, line().compile())
    with pytest.raises(ConfigError, match="compiled graph"):
        import_js(js, line())
    with pytest.raises(ConfigError, match="list of ids"):
        import_js(js, compiled(line()), "finished")


def test_an_entrypoint_goes_on_without_repeating_its_tasks(js, backend):
    fetched = []

    @task
    def fetch_page(topic):
        fetched.append(topic)
        return "new page"

    @task
    def confirm(page):
        return [page, interrupt(page)]

    @task
    def review(topic):
        return confirm(fetch_page(topic).result())

    @entrypoint(**backend)
    def main_flow(topic, previous):
        return [previous, fetch_page("news").result(), review(topic).result(), interrupt("Done?")]

    report = import_js(js, main_flow, ["nested_tasks", "finished"])
    assert (report.imported, list(report.failed)) == (["nested_tasks"], ["finished"])
    config = thread("nested_tasks")
    state = main_flow.get_state(config)
    assert (state.next, [each.value for each in state.interrupts]) == (("main_flow",), ["page on figs"])
    assert main_flow.invoke(Command(resume="fine"), config)["__interrupt__"][0].value == "Done?"
    assert main_flow.invoke(Command(resume="done"), config) == [
        [None, "page on news", "yes"],
        "page on news",
        ["page on figs", "fine"],
        "done",
    ]
    assert not fetched
