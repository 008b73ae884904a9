"""The three ported apps replay clean, and each planted slip is reported at the node that has it."""

import json
import sys
import types
from pathlib import Path

import pytest

from parity.apps.record import API_KEY, COMMANDS, HERE, record
from sharedgraph import SqliteSaver, SqliteStore, assert_replays, replay
from sharedgraph.porting.trace import read_trace
from tests.support import service

RENAME = {"auditLog": "history"}
COUNTS = {"memory": (5, 14, 7), "research": (2, 12, 12), "approval": (7, 18, 3)}


@pytest.fixture
def port(monkeypatch):
    """Loads an app's port, with one piece of its source replaced."""

    def load(app, right="", wrong=""):
        source = (HERE / app / "port.py").read_text(encoding="utf-8")
        assert not right or source.count(right) == 1
        module = types.ModuleType("port")
        monkeypatch.setitem(sys.modules, "port", module)
        exec(source.replace(right, wrong), vars(module))
        return module.graph

    return load


def trace_of(app):
    return HERE / app / "trace.jsonl"


@pytest.mark.parametrize("recorded_tools", [False, True])
@pytest.mark.parametrize("app", COMMANDS)
def test_a_port_replays_clean(port, app, recorded_tools):
    result = assert_replays(trace_of(app), port(app), rename=RENAME, recorded_tools=recorded_tools)
    assert (result.runs, result.nodes, result.model_calls) == COUNTS[app]
    assert result.unvisited == []


@pytest.mark.parametrize("app", COMMANDS)
def test_a_new_recording_of_real_js_replays_clean(port, app, tmp_path):
    trace = tmp_path / "trace.jsonl"
    record(app, Path(service("SHAREDGRAPH_TEST_NODE")), trace)
    result = assert_replays(trace, port(app), rename=RENAME)
    assert (result.runs, result.nodes, result.model_calls) == COUNTS[app]
    assert API_KEY not in trace.read_text(encoding="utf-8")


# The app, what the port has, what it has instead, and the run, node and path of the report.
SLIPS = {
    "a lost reducer": (
        *("memory", "turn_count: Annotated[int, operator.add]", "turn_count: int"),
        (1, "__start__", "state.turn_count"),
    ),
    "a wrong reducer": (
        *("memory", "Annotated[int, operator.add]", "Annotated[int, max]"),
        (2, "read_preferences", "state.turn_count"),
    ),
    "a reducer that keeps repeats": (
        *("approval", "list(dict.fromkeys([*log, *lines]))", "[*log, *lines]"),
        (6, "approval", "state.history[2]"),
    ),
    "a missed rename": (
        *("approval", '{"draft_reply": reply.text, "history": ["revised"]}', '{"draftReply": reply.text}'),
        (5, "approval/revise", "error"),
    ),
    "a changed prompt": (
        *("approval", "briefly and politely", "politely and briefly"),
        (1, "draft", "model[0].messages[0].content"),
    ),
    "json.dumps for JSON.stringify": (
        *("research", "{json_stringify(results)}", "{__import__('json').dumps(results)}"),
        (1, "research", "model[0].messages[0].content"),
    ),
    "a wrong scope key": (
        *("memory", 'SharedValue.on("user_id")', 'SharedValue.on("thread_id")'),
        (1, "read_preferences", "store.preferences.namespace"),
    ),
    "a write to the wrong namespace": (
        *(
            "memory",
            'runtime.config["configurable"]["user_id"]',
            'runtime.config["configurable"]["thread_id"]',
        ),
        (1, "tools", "store.put.namespace[1]"),
    ),
    "a read of every user's notes": (
        *("memory", 'store.search(("notes", config["configurable"]["user_id"]))', 'store.search(("notes",))'),
        (1, "call_model", "store.search.namespace"),
    ),
    "a new id in place of the given one": (
        *("memory", "noteId or str(uuid4())", "str(uuid4())"),
        (3, "tools", "store.put.key"),
    ),
    "seconds for milliseconds": (
        *("memory", "int(time.time() * 1000)", "int(time.time())"),
        (2, "read_preferences", "update.preferences.language.since"),
    ),
    "a changed tool schema": (
        *("memory", "Field(ge=0, le=1)", "Field(ge=0, le=10)"),
        (1, "call_model", "model[0].tools.save_note.parameters.properties.importance.maximum"),
    ),
    "a changed output schema": (
        *("research", "confidence: int", "confidence: float"),
        (1, "review", "model[0].output_schema.properties.confidence.type"),
    ),
    "a loop that is off by one": (
        *("research", "state.rounds < 2", "state.rounds <= 2"),
        (1, "review", "route"),
    ),
    "a wrong Send": (
        *("research", '{"query": query}) for', '{"query": query.title()}) for'),
        (1, "plan_searches", "sends[0].query"),
    ),
    "a lost output schema": (
        *("research", ", output_schema=Output", ""),
        (1, None, "output_keys"),
    ),
    "a wrong comparison": (
        *("approval", ">= 100", "> 100"),
        (4, "score_risk", "update.risk"),
    ),
    "edges in place of a join": (
        "approval",
        '.add_edge(["draft", "score_risk"], "triage")',
        '.add_edge("draft", "triage").add_edge("score_risk", "triage")',
        (1, "triage", "nodes"),
    ),
    "a changed question": (
        *("approval", '"amount": amount', '"amount": str(amount)'),
        (4, "approval/ask_manager", "interrupts[0].amount"),
    ),
    "a lost breakpoint": (
        *("approval", ', interrupt_before=["send_reply"]', ""),
        (1, "send_reply", "nodes"),
    ),
}


@pytest.mark.parametrize(("app", "right", "wrong", "expected"), SLIPS.values(), ids=SLIPS)
def test_a_slip_is_reported_where_it_is(port, app, right, wrong, expected):
    found = replay(trace_of(app), port(app, right, wrong), rename=RENAME, recorded_tools=False).difference
    assert (found.run, found.node, found.path) == expected


def test_a_failed_assertion_shows_the_place_and_both_values(port):
    with pytest.raises(AssertionError) as failure:
        assert_replays(trace_of("approval"), port("approval", ">= 100", "> 100"), rename=RENAME)
    assert str(failure.value).splitlines() == [
        'The port differs in run 4 (thread "large"), step 1, node "score_risk", at update.risk:',
        '  JS:     "high"',
        '  Python: "low"',
    ]


def test_tools_do_not_run_unless_asked(port):
    graph = port("research", '    """Search the web."""', '    """Search the web."""\n    raise OSError')
    assert replay(trace_of("research"), graph, recorded_tools=False).difference.path == "error"
    result = assert_replays(trace_of("research"), graph)
    assert result.tools_not_run == ["web_search"]
    assert 'The code of these tools did not run: "web_search".' in str(result)


def test_a_recorded_tool_must_be_asked_the_same(port):
    graph = port("research", '{"query": sent["query"]}', '{"query": "anything"}')
    found = replay(trace_of("research"), graph).difference
    assert (found.node, found.path, found.python) == ("research", "tool.args.query", "anything")


def test_a_replay_leaves_the_real_saver_and_store_alone(port, tmp_path):
    with SqliteSaver(tmp_path / "db") as saver, SqliteStore(tmp_path / "db") as store:
        graph = port("memory", "runtime.store.put(", "graph.store.put(")  # It goes round the injected one.
        graph.program.saver, graph.program.store = saver, store
        store.put(("notes", "ana"), "real", {"text": "Not for replays"})
        assert_replays(trace_of("memory"), graph)
        assert [item.key for item in store.search()] == ["real"]
        assert graph.get_state({"configurable": {"thread_id": "a1"}}).values == {}


def test_a_trace_from_another_day_replays(port, tmp_path):
    """The clock of the recording and the date in its prompts are both set back to a known day."""
    header, *runs, end = map(json.loads, trace_of("research").read_text(encoding="utf-8").splitlines())
    prompt = read_trace(trace_of("research"))[0].steps[1].tasks[0].models[0].messages[0]["kwargs"]["content"]
    noon = 1_709_294_400_000  # 1 March 2024
    for place, run in enumerate(line for line in runs if "started" in line):
        run.update(launched=noon, started=noon + place, ended=noon + 9)
    for day, matches in (("2024-03-01", True), ("2024-02-20", False)):
        text = "\n".join(map(json.dumps, [header, *runs, end])).replace(prompt[9:19], day)
        (tmp_path / "trace.jsonl").write_text(text)
        assert bool(replay(tmp_path / "trace.jsonl", port("research"))) is matches
