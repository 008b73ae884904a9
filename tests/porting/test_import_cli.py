"""`sharedgraph import-js`, run as a user does."""

import json
import sys

import pytest

from parity.threads.graphs import asking
from parity.threads.recording import unpack
from sharedgraph import Command, SqliteSaver
from sharedgraph.cli import main
from tests.support import thread

APP = """
from parity.threads.graphs import asking
from sharedgraph import MemorySaver, SqliteSaver

graph = asking(1).compile(checkpointer=SqliteSaver("port.db"), thread_owner=("user_id",))
forgetful = asking(1).compile(checkpointer=MemorySaver())
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "imported_app.py").write_text(APP)
    source = unpack("1.7.5", tmp_path).rename(tmp_path / "js 100% #1?.db")

    def run(*options, graph="graph"):
        status = main(["import-js", source.name, f"imported_app:{graph}", "--thread", "asked", *options])
        return status, *capsys.readouterr()

    yield run
    sys.modules.pop("imported_app").graph.checkpointer.close()


def test_a_dry_run_then_an_import_then_a_repeat(run, tmp_path):
    (tmp_path / "owners.csv").write_bytes(b'\xef\xbb\xbf\r\nuserId, thread_id\r\n\r\n"ann",asked\r\n,\r\n')
    status, out, _ = run("--dry-run", "--thread", "answered")
    assert status == 1 and "2 threads failed ('asked', 'answered'): Nothing says which user_id" in out
    assert run("--owners", "owners.csv", "--dry-run")[1].startswith(
        "Would import 1 thread and 0 store items."
    )
    assert run("--owners", "owners.csv") == (
        0,
        "Imported 1 thread and 0 store items. 0 unchanged, 0 failed.\n",
        "",
    )
    assert json.loads(run("--owners", "owners.csv", "--json")[1])["unchanged"] == ["asked"]
    with SqliteSaver("port.db") as saver:
        result = (
            asking(1).compile(checkpointer=saver).invoke(Command(resume=1), thread("asked", user_id="ann"))
        )
    assert result["step_log"] == ["a", "q=1", "c"]


def test_an_owner_from_the_state_and_a_progress_bar(run, monkeypatch):
    assert run("--owner-from-state", "user_id")[0] == 1
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    status, _, bar = run("--owner-from-state", "user_id=topic_name", "--thread", "answered")
    assert status == 0 and bar.endswith("#] 2/2 threads\n")
    with SqliteSaver("port.db") as saver:
        assert saver.owner("asked") == {"user_id": "t"}


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (b"", "must begin with a header"),
        (b"thread_id,user_id\nasked,1.23457E+15\n", "an id that a spreadsheet has rounded"),
        (b"thread_id,,user_id\nasked,bob,ann\n", "a column with no name"),
        (b"thread_id,user_id\n,ann\n", "Line 2 of owners.csv has no thread_id"),
        (b"thread_id,user_id\nasked,ann,bob\n", "Line 2 of owners.csv has 3 cells"),
        (
            b"thread_id,user_id\nasked,ann\nasked,bob\n",
            "Line 3 of owners.csv gives its thread a second owner",
        ),
        (b"thread_id,user_id\nasked,Jos\xe9\n", "UTF-8"),
    ],
)
def test_a_bad_table_of_owners_is_named(run, tmp_path, table, reason):
    (tmp_path / "owners.csv").write_bytes(table)
    status, _, error = run("--owners", "owners.csv")
    assert status == 2 and reason in error


@pytest.mark.parametrize(
    "table",
    [
        b"threadId,userId\nasked,ann",
        b"THREAD_ID,USER_ID\rasked,ann\r",
        b"Thread ID;User ID;;\r\nasked;ann;;\r\nother;Doe, Jo;;\r\n;;;\r\n",
        b'sep=;\r\n"thread_id";"user_id"\r\n"asked"; "ann"\r\n',
        "thread_id\tuser_id\r\nasked\tann\u00a0\r\n".encode("utf-16"),
    ],
)
def test_a_table_as_a_spreadsheet_or_a_database_saves_it(run, tmp_path, table):
    (tmp_path / "owners.csv").write_bytes(table)
    assert run("--owners", "owners.csv")[0] == 0
    with SqliteSaver("port.db") as saver:
        assert saver.owner("asked") == {"user_id": "ann"}


def test_an_import_into_memory_is_refused(run):
    status, _, error = run(graph="forgetful")
    assert status == 2 and "in memory" in error
    assert run("--dry-run", graph="forgetful")[0] == 0
