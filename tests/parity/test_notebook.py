"""The graph of examples/shared_memory.py does what the notebook's graph did on LangGraph.js 0.2.5."""

import json
import re
from pathlib import Path

from examples.shared_memory import build
from parity.notebook.record import HERE, record
from sharedgraph import (
    GraphSnapshotExtension,
    MemorySaver,
    MemoryStore,
    ScriptedModel,
    SharedValue,
    assert_no_leaks,
    assert_replays,
    replay,
)
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.trace import read_trace
from tests.support import service, thread

TRACE = HERE / "trace.jsonl"
RUNS = read_trace(TRACE)
REQUESTS = [request for run in RUNS for step in run.steps for task in step.tasks for request in task.models]


def plain(value):
    """Data to compare, less the ids of messages, which 0.2.5 does not give, and with the UUIDs masked."""

    def fields(message):
        return {name: item for name, item in message.model_dump().items() if name != "id"}

    return json.loads(re.sub(r'"[0-9a-f-]{36}"', '"<uuid>"', json.dumps(value, default=fields)))


def js_chunks(folder):
    lines = (folder / "chunks.jsonl").read_text(encoding="utf-8").splitlines()
    return plain([from_js(json.loads(line)) for line in lines])


def talk(backend, through=lambda graph: graph):
    """Run the five turns as a user would, with nothing from the trace but the inputs and the replies."""
    model = ScriptedModel([from_js(request.reply) for request in REQUESTS])
    graph = build(model, **backend)
    configs = [{"configurable": run.config.configurable, "stream_mode": "updates"} for run in RUNS]
    chunks = [list(through(graph).stream(r.input.value, c)) for r, c in zip(RUNS, configs, strict=True)]
    return graph, plain(chunks), plain(model.prompts)


def on_memory():
    return {"checkpointer": MemorySaver(), "store": MemoryStore()}


def js_prompts():
    return plain([from_js(request.messages) for request in REQUESTS])


def test_the_trace_replays():
    result = assert_replays(TRACE, build(ScriptedModel([]), **on_memory()))
    assert (result.runs, result.nodes, result.model_calls) == (5, 7, 5)
    assert {run.graph.version for run in RUNS} == {"0.2.5"}


def test_every_chunk_and_every_prompt_equals_js(backend, through):
    _, chunks, prompts = talk(backend, through)
    assert chunks == js_chunks(HERE)
    assert prompts == js_prompts()


def test_each_thread_and_each_user(snapshot):
    snapshot, (graph, _, _) = snapshot.use_extension(GraphSnapshotExtension), talk(on_memory())
    for thread_id in "123":
        assert graph.get_state(thread(thread_id)) == snapshot(name=f"thread {thread_id}")
    for user_id in "12":
        assert graph.store.search(("scoped", "user_id", "info", user_id)) == snapshot(name=f"user {user_id}")


def test_nothing_leaks():
    def save(messages):
        return {"role": "ai", "tool_calls": [{"name": "Info", "args": {"fact": messages[-1].text}}]}

    assert_no_leaks(build(ScriptedModel(save), **on_memory()))


def differing_turns():
    prompts = zip(talk(on_memory())[2], js_prompts(), strict=True)
    return [turn for turn, (python, js) in enumerate(prompts, 1) if python != js]


def test_they_go_red_if_users_share_entries(monkeypatch):
    monkeypatch.setattr(SharedValue, "namespace", lambda self, key, scope: ("scoped", "user_id", key, "1"))
    assert differing_turns() == [5]
    found = replay(TRACE, build(ScriptedModel([]), **on_memory())).difference
    assert (found.run, found.node, found.path) == (5, "call_model", "model[0].messages[0].content")
    assert "pepperoni" in found.python


def test_they_go_red_if_threads_share_messages(monkeypatch):
    monkeypatch.setattr(
        "sharedgraph.engine.session.thread_id_of", lambda configurable: f"all of {configurable['user_id']}"
    )
    assert differing_turns() == [4]
    found = replay(TRACE, build(ScriptedModel([]), **on_memory())).difference
    assert (found.run, found.path) == (4, "state.messages[0].content")


def test_real_js_still_does_what_was_recorded(tmp_path):
    record(Path(service("SHAREDGRAPH_TEST_NODE")), tmp_path)
    assert js_chunks(tmp_path) == js_chunks(HERE)
    assert assert_replays(tmp_path / "trace.jsonl", build(ScriptedModel([]), **on_memory())).runs == 5
