"""The commands that look inside a database."""

import json
import subprocess
import sys
from dataclasses import dataclass

import pytest

from sharedgraph.cli import main
from tests.storage.graphs import asking, chat, say
from tests.support import thread


@dataclass
class OnlyTheAppHasThis:
    n: int


@pytest.fixture
def where(place):
    with place.saver() as saver, place.store() as store:
        chat(checkpointer=saver, store=store).invoke(say("red \x1b[31m\n"), thread("a", user_id=1))
        asking(checkpointer=saver, store=store).invoke(say("may I?"), thread("b", user_id=10))
        store.put(("scoped", "user_id", "info", "10"), "object", OnlyTheAppHasThis(3))
    return [place.address, *([f"--schema={place.schema}"] if place.schema else [])]


@pytest.fixture
def run(where, capsys):
    def call(command, *args, status=0):
        assert main([command, where[0], *args, *where[1:]]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in args else printed.out + printed.err

    return call


def test_threads(run):
    assert [line.split()[0] for line in run("threads").splitlines()] == ["THREAD_ID", "b", "a"]
    assert [(row["thread_id"], row["owner"]) for row in run("threads", "user_id=1", "--json")] == [
        ("a", {"user_id": "1"})
    ]


def test_history(run):
    newest, _, first = run("history", "a", "--json")
    assert [message["content"] for message in newest["values"]["messages"]] == [
        "red \x1b[31m\n",
        "\nm13[\x1b der",
    ]
    assert (first["step"], first["next"], first["tasks"][0]["writes"][0][0]) == (
        -1,
        ["__start__"],
        "messages",
    )
    [_, paused] = run("history", "b", "--limit=1").splitlines()
    assert "inner" in paused and 'asks: [{"question": "Go on?' in paused
    assert "no thread 'c'" in run("history", "c", status=2)


def test_history_shows_the_start_of_a_long_write(place, run):
    long = 'é"' * 5000
    with place.saver() as saver, place.store() as store:
        chat(checkpointer=saver, store=store).invoke(say(long), thread("long", user_id=1))
    whole = dict(run("history", "long", "--json")[-1]["tasks"][0]["writes"])
    assert whole["messages"][0]["content"] == long
    assert run("history", "long").endswith(json.dumps(whole, ensure_ascii=False)[:77] + "...\n")


def test_entries_are_one_users_and_reach_the_terminal_as_text(run):
    table = run("entries", "user_id=1")
    assert len(table.splitlines()) == 2 and "red " in table and "\x1b" not in table


def test_the_apps_classes_are_not_needed(where):
    command = [sys.executable, "-m", "sharedgraph", "entries", where[0], "user_id=10", "--json", *where[1:]]
    [entry] = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (entry["key"], entry["name"], entry["value"]["v"]) == ("info", "object", {"n": 3})


def test_a_missing_file_is_not_created(tmp_path, capsys):
    assert main(["threads", str(tmp_path / "typo.db")]) == 2
    assert "typo.db" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_set_owners_from_a_spreadsheet(run, tmp_path):
    def owners():
        return {row["thread_id"]: row["owner"] for row in run("threads", "--json")}

    table = tmp_path / "owners.csv"
    table.write_text(
        "Thread ID;user_id;org\r\na;1;x\r\n\r\nb;2;x\r\ngone\x1b[0m;3;x\r\n", "utf-8-sig", newline=""
    )
    printed = run("set-owners", str(table), status=1)
    assert "1 of 3" in printed and 'belongs to user_id "10"' in printed and "gone\\x1b" in printed
    assert owners() == {"a": {"user_id": "1", "org": "x"}, "b": {"user_id": "10"}}
    table.write_text("thread_id,user_id\nb,2\n")
    run("set-owners", str(table), "--replace")
    assert owners()["b"] == {"user_id": "2"}
    assert main(["set-owners", str(tmp_path / "typo.db"), str(table)]) == 2
    assert not (tmp_path / "typo.db").exists()
