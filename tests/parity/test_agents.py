"""Agents do what LangChain.js did: call by call, under `replay`, and on the threads that it left paused."""

import pytest

from parity.agents.play import World, comparable
from parity.agents.recording import recorded_calls, unpack
from parity.agents.scenarios import APPS, SUMMARY
from sharedgraph import SqliteSaver, import_js, replay

RECORDED = {each["scenario"]["id"]: each for each in recorded_calls()}


def check(world, calls, through):
    for call in calls:
        seen = world.call(call, through(world.agent).stream)
        assert comparable(seen, world.ignore) == comparable(call["seen"], world.ignore)


@pytest.mark.parametrize("name", RECORDED)
def test_each_call_does_what_it_did_in_js(name, through):
    check(World(RECORDED[name]["scenario"]), RECORDED[name]["calls"], through)


@pytest.mark.parametrize("name", APPS)
def test_a_recorded_app_replays(name, tmp_path):
    agent = World(RECORDED[name]["scenario"]).agent
    result = replay(unpack(f"{name}.jsonl", tmp_path), agent, rename={"model_request": "model"})
    assert result, str(result)


@pytest.mark.parametrize(
    ("name", "slip"),
    [
        ("todos", ["todos", {"system_prompt": "Plan ahead."}]),
        ("todos", ["todos", {"tool_description": "Plan."}]),
        ("summary", ["summary", {**SUMMARY[1], "summary_prompt": "Shorten {messages}"}]),
        ("summary", ["summary", {**SUMMARY[1], "keep": {"messages": 4}}]),
        ("selector", ["selector", {"max_tools": 2, "always_include": ["file"]}]),
        ("approval", ["approval", {"interrupt_on": {"add": True}}]),
    ],
)
def test_a_port_with_other_options_or_its_own_wording_differs(name, slip, tmp_path):
    agent = World({**RECORDED[name]["scenario"], "middleware": [slip]}).agent
    assert not replay(unpack(f"{name}.jsonl", tmp_path), agent, rename={"model_request": "model"})


@pytest.mark.parametrize("name", ["approval", "per-call", "help-desk"])
def test_a_thread_that_js_paused_goes_on(name, tmp_path, through):
    with SqliteSaver(tmp_path / "port.db") as saver:
        world = World(RECORDED[name]["scenario"], saver)
        source = unpack("paused.sqlite", tmp_path)
        report = import_js(source, world.agent, threads=[name], rename={"model_request": "model"})
        assert report.ok, str(report)
        check(world, RECORDED[name]["calls"][1:], through)
