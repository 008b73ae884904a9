"""Threads that release 0.1.0 paused inside `create_agent` go on."""

import gzip
from pathlib import Path

import pytest

from sharedgraph import Command, SqliteSaver
from tests.agents.paused_agents import THREADS, Total, build
from tests.agents.support import results
from tests.support import thread

FIXTURE = Path(__file__).with_name("paused_by_0_1_0.db.gz")


@pytest.mark.parametrize("thread_id", THREADS)
def test_it_goes_on_and_runs_no_finished_tool_again(thread_id, tmp_path, through):
    place, structured = THREADS[thread_id]
    path = tmp_path / "old.db"
    path.write_bytes(gzip.decompress(FIXTURE.read_bytes()))
    ran = []
    with SqliteSaver(path) as saver:
        agent = through(build(thread_id, saver, ran))
        config = thread(thread_id)
        assert agent.get_state_history(config)[0].next
        state = agent.invoke(None if place == "first step" else Command(resume="yes"), config)
        while "__interrupt__" in state:
            state = agent.invoke(Command(resume="yes"), config)
    assert results(state)[:2] == ["Seen.", "Paid."]
    assert sorted(ran) == {"pay": ["pay"], "Total": [], "after_agent": []}.get(place, ["look", "pay"])
    assert state.get("structured_response") == (Total(value=3) if structured else None)
