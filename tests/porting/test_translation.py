"""The renames that a project declares in `langgraph.json`."""

import pytest

from sharedgraph import ConfigError
from sharedgraph.project.translation import read_renames

NAMES = {
    "nodes": {"agent": "model"},
    "state": {"noteText": "note_text"},
    "config": {"userId": "user_id"},
    "fields": {"forUser": "for_user"},
}


@pytest.fixture
def translation():
    return read_renames({"app": NAMES}, ["app"])["app"]


def test_each_kind_of_name_goes_there_and_back(translation):
    js = {"noteText": [{"forUser": {"noteText": 1}}], "model": "userId"}
    python = {"note_text": [{"for_user": {"noteText": 1}}], "model": "userId"}
    assert translation.to_python.state(js) == python
    assert translation.to_js.state(python) == js
    assert translation.to_python.config({"userId": "u", "agent": 1}) == {"user_id": "u", "agent": 1}
    assert translation.to_js.node("model") == "agent"


def test_a_message_is_left_alone(translation):
    message = {"type": "ai", "content": "", "tool_calls": [{"args": {"forUser": 1}}]}
    assert translation.to_python.state({"messages": [message]}) == {"messages": [message]}


def test_a_name_in_both_spellings_loses_neither_value(translation):
    both = {"forUser": 1, "for_user": 2}
    assert translation.to_python.value(both) == translation.to_js.value(both) == both


def test_a_graph_without_renames():
    assert not read_renames(None, ["app"])["app"]


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ([], '"renames" in langgraph.json must be an object'),
        ({"ap": {}}, 'names "ap", which is not one of its graphs'),
        ({"app": {"keys": {}}}, "takes only nodes, state, config, fields"),
        ({"app": {"state": {"a": 1}}}, "maps JS names to Python ones"),
        ({"app": {"state": {"a": "c", "b": "c"}}}, 'renames both "a" and "b" to "c"'),
    ],
)
def test_a_bad_section_is_named(section, cause):
    with pytest.raises(ConfigError, match=cause):
        read_renames(section, ["app"])
