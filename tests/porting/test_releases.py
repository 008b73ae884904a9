"""A release of LangGraph.js from each minor line is recorded, replayed and imported."""

import json
import sqlite3
import subprocess
from contextlib import closing
from urllib.parse import urlsplit
from uuid import uuid4

import psycopg
import pytest

from parity.apps.record import record_with
from parity.threads.releases import NEWEST, RELEASES, install
from parity.threads.small_app import builder
from sharedgraph import Command, MemorySaver, assert_replays, import_js
from tests.support import service, thread

pytestmark = pytest.mark.timeout(900)  # The first may have to compile better-sqlite3.


@pytest.fixture
def sources(tmp_path):
    """A SQLite file and a whole Postgres database, because the first savers take no schema."""
    server = service("SHAREDGRAPH_TEST_POSTGRES")
    name = f"js_{uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
        yield {"sqlite": str(tmp_path / "js.db"), "postgres": urlsplit(server)._replace(path=name).geturl()}
        db.execute(f"DROP DATABASE {name} WITH (FORCE)")


def folder_of(version):
    return install(service("SHAREDGRAPH_TEST_NODE"), version)


def run(version, actions, sources):
    command = ["node", "small_app.mjs", actions, *sources.values()]
    return json.loads(subprocess.check_output(command, cwd=folder_of(version)))


def shown(values):
    return {"log": values["step_log"], "said": [message.content for message in values["messages"]]}


def assert_goes_on_as_in_js(version, sources, left):
    ports = {kind: builder.compile(checkpointer=MemorySaver()) for kind in sources}
    for kind, graph in ports.items():
        report = import_js(sources[kind], graph)
        assert (sorted(report.imported), report.failed, report.notes) == (sorted(left[kind]), {}, [])
    for kind, finished in run(version, "finish", sources).items():
        for id, js in finished.items():
            assert shown(ports[kind].get_state(thread(id)).values) == left[kind][id] != js
            given = Command(resume="yes") if id == "asking" else None
            assert shown(ports[kind].invoke(given, thread(id))) == js
    return ports


@pytest.mark.parametrize("version", RELEASES)
def test_a_release_is_recorded_and_replayed(version, tmp_path):
    command = ["node", "small_app.mjs", "turn,finish", tmp_path / "js.db"]
    threads = json.loads(record_with(folder_of(version), command, tmp_path / "trace.jsonl"))["sqlite"]
    result = assert_replays(tmp_path / "trace.jsonl", builder.compile(checkpointer=MemorySaver()))
    assert (result.runs, result.model_calls, result.unvisited) == (2 * len(threads), len(threads), [])


@pytest.mark.parametrize("version", RELEASES)
def test_the_threads_of_a_release_go_on(version, sources):
    assert_goes_on_as_in_js(version, sources, run(version, "turn,turn", sources))


def test_a_node_that_only_an_abandoned_branch_of_an_early_release_ran(tmp_path):
    sources = {"sqlite": str(tmp_path / "js.db")}
    run("0.2.5", "turn,finish", sources)
    with closing(sqlite3.connect(sources["sqlite"])) as db, db:
        db.execute("DELETE FROM writes WHERE channel = 'sumUp'")  # Some releases do not save these.
        # A fork, as JS saves it: the newest checkpoint is a copy of the one before `sumUp`.
        db.execute(
            """INSERT INTO checkpoints SELECT thread_id, checkpoint_ns, '1fa' || substr(checkpoint_id, 4),
                checkpoint_id, type, checkpoint, json_set(CAST(metadata AS TEXT), '$.source', 'update')
            FROM checkpoints WHERE thread_id = 'sends' AND checkpoint_ns = ''
                AND json_extract(CAST(metadata AS TEXT), '$.step') = 2"""
        )
    graph = builder.compile(checkpointer=MemorySaver())
    assert import_js(sources["sqlite"], graph).ok
    assert graph.get_state(thread("sends")).next == ("sum_up",)


# JS itself cannot take every path: 0.4.9 fails on the Sends of a thread that an earlier release wrote.
@pytest.mark.parametrize(
    "versions",
    [["0.2.5", "0.2.44", "0.2.74", "0.3.12", "1.5.3", NEWEST], ["0.4.9", "1.0.7", "1.4.7", "1.6.0", NEWEST]],
    ids=lambda versions: versions[0],
)
def test_a_thread_that_several_releases_wrote_goes_on(versions, sources):
    for version in versions:
        left = run(version, "turn" if version == NEWEST else "turn,finish", sources)
    for graph in assert_goes_on_as_in_js(NEWEST, sources, left).values():
        history = list(graph.get_state_history(thread("edge")))[::-1]
        turn = [
            ["__start__"],
            ["make_plan", "side_job"],
            ["do_work"] * 2,
            ["sum_up"],
            ["review"],
            ["wrap_up"],
            [],
        ]
        assert [sorted(task.name for task in each.tasks) for each in history] == turn * len(versions)
