"""`sharedgraph replay`, and what it says to bad input. None of this needs Node."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from parity.apps.approval.port import graph
from parity.apps.record import HERE
from sharedgraph import SharedGraphError, replay
from sharedgraph.cli import main

# As release 0.1.0 recorded it. It is never recorded again.
TRACE = Path(__file__).with_name("format1_trace.jsonl")
TEXT = TRACE.read_text(encoding="utf-8")
LINES = TEXT.splitlines(keepends=True)
PORT = ["parity.apps.approval.port:graph", "--rename", "auditLog=history"]


def test_a_match_needs_no_node_key_or_sdk():
    script = "import sys; sys.modules['openai'] = None; from sharedgraph.cli import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", script, "replay", TRACE, *PORT],
        cwd=HERE.parent.parent,
        env={},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.splitlines()[0]) == (
        0,
        "The port matches JS in 7 runs, 18 node calls, 3 model calls.",
    )


def test_a_difference_as_json_and_as_text(tmp_path, capsys):
    trace = tmp_path / "trace.jsonl"
    trace.write_text(TEXT.replace("briefly and politely.", "briefly and politely." + " More." * 100))
    assert main(["replay", str(trace), *PORT, "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert result["ok"] is False
    assert result["difference"] == {
        "run": 1,
        "thread_id": "small",
        "step": 2,
        "node": "draft",
        "path": "model[0].messages[0].content",
        "js": "You answer refund requests, briefly and politely." + " More." * 100,
        "python": "You answer refund requests, briefly and politely.",
    }
    assert main(["replay", str(trace), *PORT]) == 1
    assert capsys.readouterr().out.splitlines()[1].endswith(' More."...')
    assert main(["replay", str(trace), *PORT, "--ignore", "model[*].messages[0]"]) == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT[: len(TEXT) // 2], "is cut short or damaged"),
        ("".join(LINES[:-1]), "lacks its end mark"),
        ("".join([*LINES[:2], *LINES[3:]]), "lacks the 7 runs"),
        (TEXT + TEXT, "Line 10"),
        ("", "is not a trace"),
        ('{"messages": []}\n', "is not a trace"),
        ("[" * 100_000, "is not a trace"),
        (TEXT.replace('"format": 1', '"format": 3'), "has trace format 3"),
        (TEXT.replace('"format": 1', '"format": "1"'), "has trace format '1'"),
        (TEXT.replace('"started":', '"started":Infinity,"was":', 1), "started: Input should be a finite"),
        (TEXT.replace("mug", "caf\udce9"), "UTF-8"),
        (TEXT.replace('"steps":[', '"steps":[1,', 1), "Line 2 of"),
        (LINES[0] + '{"type": "end", "runs": 0}', "nothing was compared"),
        (TEXT.replace("scoreRisk", "rateRisk"), 'lacks the JS node "rateRisk". The nearest is "score_risk"'),
        (TEXT.replace("askManager", "askBoss"), 'lacks the JS node "askBoss"'),
        (TEXT.replace("draftReply", "draftText"), 'lacks the JS state key "draftText"'),
        (TEXT.replace('"request"', '"claim"'), 'lacks the JS state key "claim"'),
    ],
    ids=range(17),
)
def test_bad_input_is_named(tmp_path, capsys, content, cause):
    trace = tmp_path / "trace.jsonl"
    trace.write_text(content, encoding="utf-8", errors="surrogateescape")
    assert main(["replay", str(trace), *PORT]) == 2
    assert cause in capsys.readouterr().err


def test_a_trace_as_an_editor_saves_it(tmp_path):
    trace = tmp_path / "trace.jsonl"
    trace.write_bytes(("\n" + TEXT.replace("\n", "\r\n\r\n")).encode("utf-8-sig"))
    assert main(["replay", str(trace), *PORT]) == 0


def test_a_function_that_is_named_in_place_of_the_graph(capsys):
    assert main(["replay", str(TRACE), "parity.apps.approval.port:ask_manager"]) == 2
    assert "must be a compiled graph, or a function without arguments" in capsys.readouterr().err


def test_a_pattern_that_is_not_valid():
    with pytest.raises(SharedGraphError, match="pattern of a fresh id"):
        replay(TRACE, graph, fresh=["("])


def test_under_a_running_event_loop():
    async def main():
        return replay(TRACE, graph, rename={"auditLog": "history"})

    assert asyncio.run(main()).runs == 7
