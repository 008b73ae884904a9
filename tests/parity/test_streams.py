"""Compares events, stream metadata and the functional API with recordings of LangGraph.js."""

import json
from pathlib import Path

import pytest

from parity.oracle.runtime import Runtime
from parity.streams.record import RECORDING, record
from parity.streams.replay import CASES, comparable, replay
from sharedgraph import MemorySaver
from tests.support import service


def read(recording):
    return {name: comparable(results) for name, results in map(json.loads, recording.splitlines())}


RECORDED = read(RECORDING.read_text(encoding="utf-8"))


@pytest.mark.parametrize("use_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("name", CASES)
def test_a_case_agrees(name, use_async):
    runtime = Runtime(use_async)
    assert comparable(runtime.run(replay(CASES[name], runtime, MemorySaver()))) == RECORDED[name]


def test_a_new_recording_is_the_same():
    assert read(record(Path(service("SHAREDGRAPH_TEST_NODE")))) == RECORDED
