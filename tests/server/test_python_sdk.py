"""The API, through LangGraph's Python SDK."""

from uuid import uuid4

import pytest

from tests.server.support import DONE, texts

langgraph_sdk = pytest.importorskip("langgraph_sdk", reason="It needs Python 3.11.")
INPUT = {"log": ["in"]}


@pytest.fixture
def sdk(server):
    with langgraph_sdk.get_sync_client(url=server.url, api_key=None) as client:
        yield client


def new_thread(sdk, **options):
    return sdk.threads.create(**options)["thread_id"]


def test_assistants(sdk):
    tag = str(uuid4())
    id = sdk.assistants.create("steps", name="One", metadata={"tag": tag}, context={"a": 1})["assistant_id"]
    changed = sdk.assistants.update(id, name="Two", metadata={"more": 1})
    assert (changed["version"], changed["metadata"], changed["context"]) == (
        2,
        {"tag": tag, "more": 1},
        {"a": 1},
    )
    assert [each["name"] for each in sdk.assistants.get_versions(id)] == ["Two", "One"]
    assert sdk.assistants.set_latest(id, 1)["name"] == sdk.assistants.get(id)["name"] == "One"
    assert sdk.assistants.search(metadata={"tag": tag}, select=["name"]) == [{"name": "One"}]
    assert sdk.assistants.search(limit=1, response_format="object")["next"] == "1"
    assert "log" in sdk.assistants.get_schemas(id)["input_schema"]["properties"]
    assert "inner:tools" in [node["id"] for node in sdk.assistants.get_graph("nested", xray=True)["nodes"]]
    assert list(sdk.assistants.get_subgraphs("nested", namespace="inner")) == ["inner"]
    sdk.assistants.delete(id)
    assert sdk.assistants.count(metadata={"tag": tag}) == 0


def test_threads(sdk):
    tag = {"tag": str(uuid4())}
    seeded = [{"updates": [{"values": INPUT, "as_node": "first"}]}]
    paused = new_thread(sdk, metadata=tag, graph_id="steps", supersteps=seeded)
    done = sdk.threads.copy(paused)["thread_id"]
    assert sdk.runs.wait(done, "steps") == {"log": ["in", "second", "third"]}
    empty = new_thread(sdk, metadata=tag)

    def found(**query):
        return [thread["thread_id"] for thread in sdk.threads.search(metadata=tag, **query)]

    assert found() == [empty, done, paused]
    assert found(status="interrupted") == [paused]
    assert found(values={"log": ["third"]}) == [done]
    assert found(ids=[paused, "missing"]) == [paused]
    assert found(sort_by="status", limit=1) == [paused]
    sdk.threads.update(paused, metadata={"title": "Tea"})
    assert found(sort_by="updated_at", limit=1) == [paused]
    assert sdk.threads.search(metadata=tag, select=["thread_id"], offset=2) == [{"thread_id": paused}]
    assert sdk.threads.count(metadata=tag, status="idle") == 2

    sdk.threads.update_state(paused, None, as_node="__end__")
    assert sdk.threads.get(paused)["status"] == "idle"
    newest, *older = sdk.threads.get_history(done)
    assert sdk.threads.get_history(done, before=newest["checkpoint"]) == older
    assert sdk.threads.get_state(done, older[0]["checkpoint"])["next"] == ["third"]


def test_stream_modes(sdk):
    def stream(mode, **options):
        ask = {"messages": [{"role": "user", "content": "weather in Rome"}]}
        return list(sdk.runs.stream(None, "chat", input=ask, stream_mode=mode, **options))

    parts = stream("messages")
    shown = [(name, data[0]["content"]) for name, data, _ in parts if name.endswith(("partial", "complete"))]
    assert shown[-4:] == [
        ("messages/partial", "It "),
        ("messages/partial", "It is "),
        ("messages/partial", "It is sunny"),
        ("messages/complete", "It is sunny"),
    ]
    assert [part.event for part in parts].count("messages/metadata") == 3
    assert [data["event"] for name, data, _ in stream("tools") if name == "tools"] == [
        "on_tool_start",
        "on_tool_end",
    ]
    values = [part["data"] for part in stream("values", version="v2") if part["type"] == "values"]
    assert texts(values[-1]) == ["weather in Rome", "", "sunny", "It is sunny"]


def test_an_interrupt_in_a_subgraph_is_read_and_answered(sdk):
    thread = new_thread(sdk)
    [asked] = sdk.runs.wait(thread, "nested", input={"messages": "weather in Oslo"})["__interrupt__"]
    assert list(sdk.threads.get(thread)["interrupts"].values()) == [[asked]]
    [task] = sdk.threads.get_state(thread)["tasks"]
    assert sdk.threads.get_state(thread, task["checkpoint"])["next"] == ["tools"]
    result = sdk.runs.wait(thread, "nested", command={"resume": {asked["id"]: "cold"}})
    assert texts(result)[-1] == "It is cold"


def test_goto(sdk):
    command = {"update": INPUT, "goto": {"node": "third", "input": {}}}
    assert sdk.runs.wait(new_thread(sdk), "steps", command=command) == {"log": ["in", "third"]}


@pytest.mark.parametrize(
    ("strategy", "log", "statuses"),
    [("interrupt", ["in", "first", *DONE], ["success", "interrupted"]), ("rollback", DONE, ["success"])],
)
def test_a_second_run_stops_the_first(sdk, client, gate, strategy, log, statuses):
    thread = new_thread(sdk)
    client.hold(f"/threads/{thread}", gate)
    with pytest.raises(Exception, match="has not ended"):
        sdk.runs.create(thread, "steps", input=INPUT, multitask_strategy="reject")
    assert sdk.runs.wait(thread, "steps", input=INPUT, multitask_strategy=strategy) == {"log": log}
    assert sdk.runs.list(thread, select=["status"]) == [{"status": status} for status in statuses]


def test_joining(sdk, client, gate):
    thread = new_thread(sdk)
    run = client.hold(f"/threads/{thread}", gate).split("/")[-1]
    gate.touch()
    assert sdk.runs.join(thread, run) == {"log": DONE}
    replayed = sdk.runs.join_stream(thread, run, last_event_id="-1", stream_mode=["custom"])
    assert [part.data for part in replayed if part.event == "custom"] == ["first", "second"]
    assert [part.event for part in sdk.runs.join_stream(thread, run)] == ["end"]


def test_a_failure_is_raised(sdk):
    with pytest.raises(Exception, match="RuntimeError: broken"):
        sdk.runs.wait(None, "steps", input=INPUT, config={"configurable": {"fail": "broken"}})


def test_the_store(sdk):
    top = str(uuid4())
    for number in range(3):
        sdk.store.put_item([top, "notes"], str(number), {"n": number}, ttl=60)
    sdk.store.delete_item([top, "notes"], "2")
    assert sdk.store.get_item([top, "notes"], "1")["value"] == {"n": 1}
    assert [item["key"] for item in sdk.store.search_items([top], filter={"n": {"$gt": 0}})["items"]] == ["1"]
    assert sdk.store.list_namespaces(prefix=[top], max_depth=1) == {"namespaces": [[top]]}


def test_the_thread_protocol(sdk):
    with sdk.threads.stream(assistant_id="chat") as thread:
        thread.run.start(input={"messages": [{"role": "user", "content": "hi"}]})
        assert texts(thread.output) == ["hi", "Echo: hi"]
