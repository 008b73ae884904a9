"""The page of a replay, on traces that real JS recorded."""

import re
from pathlib import Path

import pytest

from tests.view.pages import text_of, view

APPS = Path(__file__).parents[2] / "parity" / "apps"


def view_port(app, name, changes=(), options=()):
    source = (APPS / app / "port.py").read_text(encoding="utf-8")
    for old, new in changes:
        assert old in source
        source = source.replace(old, new)
    Path(f"{name}.py").write_text(source, encoding="utf-8")
    return view(f"{name}:graph", "--replay", APPS / app / "trace.jsonl", *options)


@pytest.mark.parametrize("app", ["memory", "research", "approval"])
def test_a_right_port_has_no_mark(app):
    page = view_port(
        app, f"viewed_{app}", options=["--rename", "auditLog=history"] if app == "approval" else []
    )
    assert re.search(r"matches (\d+) of \1 node calls match", text_of(page, "header"))
    assert "<mark>" not in page


def test_each_difference_is_marked_on_both_sides():
    changes = [('"turn_count": 1', '"turn_count": 2'), ("a personal assistant", "a <b> assistant")]
    page = view_port("memory", "viewed_faults", changes)
    text = text_of(page)
    assert text.startswith("The first difference 1 read_preferences run 1, thread a1 update.turn_count 1 2")
    assert "update differs {'turnCount': 1, 'preferences': {}} {'turn_count': 2, 'preferences': {}}" in text
    assert "models differs" in text
    assert "You are a <mark>personal</mark> assistant" in page
    assert "You are a <mark>&lt;b&gt;</mark> assistant" in page
    assert "read_preferences differs call_model differs tools matches" in text_of(page, "nav")


def test_a_stub_says_where_it_is():
    stub = ("def read_preferences(state):", "def read_preferences(state):\n    raise NotImplementedError")
    page = view_port("memory", "viewed_stub", [stub])
    assert "read_preferences not written" in text_of(page, "nav")
    assert re.search(r"Raised at .*viewed_stub.py:\d+, in read_preferences", page)


def test_it_takes_the_options_of_replay():
    changes = [('"turn_count": 1', '"turn_count": 2')]
    assert "<mark>" not in view_port("memory", "viewed_ignored", changes, ["--ignore", "*.turn_count"])
