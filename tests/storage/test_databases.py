"""Opening a database, what it costs to keep a thread there, and what happens when it is at fault."""

import gc
import os
import random
import shutil
import signal
import sqlite3
import string
import tracemalloc
from contextlib import closing
from pathlib import Path
from typing import Annotated, TypedDict

import pytest

from sharedgraph import (
    END,
    START,
    Command,
    ConfigError,
    MessagesState,
    SerializationError,
    SqliteSaver,
    SqliteStore,
    StateGraph,
    StorageError,
    interrupt,
)
from sharedgraph.storage.sql import delta_cache
from tests.backends import Place
from tests.storage.graphs import asking, chat, child, contents, counter, say, sql, succeeds, totals
from tests.storage.public_values import public_values
from tests.support import chain, thread

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
ANN = thread(user_id="u")


def talk(place, *texts):
    with place.saver() as saver, place.store() as store:
        graph = chat(checkpointer=saver, store=store)
        for text in texts:
            graph.invoke(say(text), ANN)
        return contents(graph, ANN)[::2]


def test_a_second_opening_remembers_the_first_and_leaves_other_tables_alone(place):
    other = f"{place.schema}.checkpoints" if place.schema else "checkpoints"
    if place.schema:
        sql(place, f"CREATE SCHEMA {place.schema}")
    sql(place, f"CREATE TABLE {other} AS SELECT 1 AS theirs")
    talk(place, "one " * 99)
    assert talk(place, "two") == ["one " * 99, "two"]
    assert sql(place, f"SELECT * FROM {other}") == [(1,)]


def test_a_saver_and_a_store_share_a_commit_and_close_apart(place):
    with place.store() as store:
        with place.saver() as saver:
            counter(checkpointer=saver, store=store).invoke({"until": 2}, ANN)
        with pytest.raises(StorageError, match="closed"):
            saver.list_threads()
        assert totals(store) == {"t": 2, "all": 2}
    assert sql(place, "SELECT * FROM {}receipts") == []


def test_format_1_still_opens(tmp_path):
    """The file has two turns of `chat`, a pause of `asking`, an item and a wide state. Never rewrite it."""
    place = Place(shutil.copy(Path(__file__).with_name("format1.db"), tmp_path))
    assert talk(place, "three") == ["one " * 99, "two " * 99, "three"]
    index = {"embed": lambda texts: [[1, 0]] * len(texts), "dims": 2}
    with place.saver() as saver, place.store(index=index) as store:
        result = asking(checkpointer=saver, store=store).invoke(
            Command(resume="yes"), thread("paused", user_id="v")
        )
        assert [message.content for message in result["messages"]] == ["may I?", "yes"]
        repeated = chat(checkpointer=saver, store=store).invoke(say("two " * 99), {**ANN, "run_id": "r"})
        assert len(repeated["messages"]) == 4
        [item] = store.search(("notes", "a\0b"), query="anything")
        assert (item.value, round(item.score, 3)) == ({"pair": (1, 2)}, 0.6)
        assert [each.thread_id for each in saver.list_threads(user_id="v")] == ["paused"]
        wide = saver.load("wide", "")[0].values
        assert (len(wide), wide["key_3"]) == (40, b"2")


def test_public_classes_load_from_the_modules_that_format_1_names(tmp_path):
    place = Place(shutil.copy(Path(__file__).with_name("format1_classes.db"), tmp_path))
    values = public_values()
    with place.store() as store:
        assert store.get(("classes",), "all").value["values"] == values


def test_a_newer_format_is_refused(place):
    talk(place, "hi")
    sql(place, "UPDATE {}format SET version = 99")
    with pytest.raises(StorageError, match=r"format 99.*Upgrade"):
        place.saver()
    assert sql(place, "SELECT version FROM {}format") == [(99,)]


@pytest.mark.parametrize("table", ["threads", "records", "pieces", "a lost piece"])
def test_a_damaged_row_is_named_and_never_read_as_data(place, table):
    talk(place, "one " * 99, "two " * 99)
    if table == "a lost piece":
        sql(place, "DELETE FROM {}pieces WHERE id = 1")
    else:
        for (body,) in sql(place, f"SELECT body FROM {{}}{table}"):
            sql(place, f"UPDATE {{}}{table} SET body = ? WHERE body = ?", body[:-9] + b"x" + body[-8:], body)
    before = sql(place, "SELECT * FROM {}records")
    for texts in (), ("three",):
        with pytest.raises(StorageError, match=r'damaged.*thread "t"'):
            talk(place, *texts)
    assert sql(place, "SELECT * FROM {}records") == before
    with place.saver() as saver:
        saver.delete_thread("t", busy_timeout=0)
    assert talk(place, "afresh") == ["afresh"]


@pytest.mark.parametrize("others_turns", [[], ["two " * 99]], ids=["own turn", "another's turn"])
def test_a_thread_whose_owner_is_damaged_is_refused_by_a_saver_that_remembers_it(others_turns, place):
    with place.saver() as saver:
        graph = chain(MessagesState, ("reply", lambda _: None), checkpointer=saver)
        graph.invoke(say("one " * 99), ANN)
        talk(place, *others_turns)
        sql(place, "UPDATE {}threads SET body = ?", b"damaged")
        with pytest.raises(StorageError, match=r'damaged.*thread "t"'):
            graph.invoke(say("hi"), thread(user_id="other"))


def test_a_damaged_item_is_named(place):
    talk(place, "hi")
    sql(place, "UPDATE {}items SET value = ?", b'{"said":')
    with place.store() as store, pytest.raises(SerializationError, match="item 'last'"):
        store.search(())


def test_read_only_neither_creates_nor_writes(place):
    with pytest.raises(StorageError, match=r"read-only|no such file"):
        place.saver(read_only=True)
    assert not os.path.exists(place.address)
    talk(place, "hi")
    with place.saver(read_only=True) as saver, place.store(read_only=True) as store:
        for write in lambda: saver.delete_thread("t"), lambda: store.put(("a",), "k", {}):
            with pytest.raises(StorageError, match=r"read-?only"):
                write()
        assert contents(chat(checkpointer=saver, store=store), ANN) == ["hi", "ih"]


def test_a_file_that_is_no_database_is_left_as_it_is(tmp_path):
    notes = tmp_path / "notes?.txt"
    notes.write_text("Not a database.\n" * 99)
    for path, cause in (notes, "not a database"), (tmp_path, "a folder"), (notes / "a.db", "no such folder"):
        with pytest.raises(StorageError, match=cause) as caught:
            SqliteSaver(path)
        assert str(path) in str(caught.value)
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], "Not a database.\n" * 99)
    for path in ":memory:", "", "a\0.db", "postgresql://me:hunter2@host/app":
        with pytest.raises(ConfigError, match="path of a file"):
            SqliteStore(path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("place", ["sqlite"], indirect=True)
@pytest.mark.parametrize("fault", ["no space", "no permission"])
def test_a_write_that_the_disk_refuses_changes_nothing(place, fault):
    import resource

    talk(place, "kept")
    os.chmod(os.path.dirname(place.address), 0o755)

    def work():
        if fault == "no space":
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        elif os.getuid() == 0:
            os.setuid(65534)
        else:
            os.chmod(place.address, 0o444)
        with pytest.raises(StorageError, match=r"test\.db.*(disk|readonly)"):
            talk(place, "lost " * 100_000)

    with child(work) as process:
        assert succeeds(process)
    os.chmod(place.address, 0o644)
    with place.saver() as saver:
        assert contents(chat(checkpointer=saver), ANN) == ["kept", "tpek"]


def size_of_a_chat(path, turns):
    chance = random.Random(1)

    def text():
        return "".join(chance.choices(string.ascii_letters, k=600))

    with SqliteSaver(path) as saver:
        graph = chain(
            MessagesState, ("bot", lambda _: {"messages": [("assistant", text())]}), checkpointer=saver
        )
        for _ in range(turns):
            graph.invoke(say(text()), ANN)
    return path.stat().st_size


def test_a_chat_takes_space_in_line_with_its_text(tmp_path):
    short, long = size_of_a_chat(tmp_path / "short.db", 20), size_of_a_chat(tmp_path / "long.db", 200)
    assert long < min(700_000, 11 * short)


def test_an_update_that_a_reducer_keeps_whole_is_stored_once(tmp_path):
    class Search(TypedDict):
        pages: Annotated[list, lambda known, found: sorted({*known, *found})]

    pages = sorted(random.Random(seed).randbytes(500).hex() for seed in range(1000))
    with SqliteSaver(tmp_path / "app.db") as saver:
        chain(Search, ("search", lambda _: {"pages": pages}), checkpointer=saver).invoke({}, ANN)
    assert (tmp_path / "app.db").stat().st_size < 1_500_000  # The pages are 1 MB.
    with SqliteSaver(tmp_path / "app.db") as saver:
        graph = chain(Search, ("search", lambda _: None), checkpointer=saver)
        last, before, _ = graph.get_state_history(ANN)
        assert last.values == before.tasks[0].result == {"pages": pages}


def test_a_step_does_not_store_the_keys_that_it_left_alone(tmp_path):
    keys = [f"key_number_{n}" for n in range(500)]
    builder = StateGraph(TypedDict("Wide", dict.fromkeys(keys, int)))
    builder.add_node("step", lambda state: {keys[250]: state[keys[250]] + 1}).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: "step" if state[keys[250]] < 200 else END)
    with SqliteSaver(tmp_path / "wide.db") as saver:
        builder.compile(saver).invoke(dict.fromkeys(keys, 0), {**ANN, "recursion_limit": 999})
    assert (tmp_path / "wide.db").stat().st_size < 250_000  # Whole states would take 2 MB.
    with SqliteSaver(tmp_path / "wide.db") as saver:
        history = builder.compile(saver).get_state_history(ANN, limit=200)
        assert [each.values[keys[250]] for each in history] == list(range(200, 0, -1))


def test_savers_that_take_turns_see_each_others_steps(place):
    with place.saver() as one, place.saver() as other, place.store() as store:
        for until, saver in enumerate([one, one, other, one, other, other], 1):
            result = counter(checkpointer=saver, store=store).invoke({"until": until}, ANN)
            assert result["steps"] == list(range(until))


def test_savers_that_take_turns_on_a_long_chat_see_each_others_messages_and_edits(place):
    chance = random.Random(0)
    with place.saver() as one, place.saver() as other, place.store() as store:
        graphs = [chat(checkpointer=saver, store=store) for saver in (one, other)]
        expected = []
        for turn in range(60):
            graph = chance.choice(graphs)
            if turn % 7 == 6:
                index = chance.randrange(len(expected))
                message = graph.get_state(ANN).values["messages"][index]
                message.content = expected[index] = f"edit {turn}"
                graph.update_state(ANN, {"messages": [message]})
            else:
                said = f"turn {turn} " * 10
                expected += [said, said[::-1]]
                assert [each.content for each in graph.invoke(say(said), ANN)["messages"]] == expected
            assert contents(chance.choice(graphs), ANN) == expected


@pytest.mark.parametrize("lengths", [[100], [20_000], [100, 20_000, 100], [100] * 40])
def test_a_saver_catches_up_on_any_turns_that_another_took(lengths, place):
    said = ["first " * 20, *[str(turn).ljust(length, "x") for turn, length in enumerate(lengths)], "last"]
    with place.saver() as saver, place.store() as store:
        graph = chat(checkpointer=saver, store=store)
        graph.invoke(say(said[0]), ANN)
        talk(place, *said[1:-1])
        assert [each.content for each in graph.invoke(say(said[-1]), ANN)["messages"]][::2] == said


class Document(TypedDict):
    text: str
    note: str


@pytest.mark.parametrize("how", ["amended", "answered elsewhere"])
def test_paused_threads_stay_within_the_savers_memory(how, tmp_path, monkeypatch):
    def ask_twice(state):
        interrupt("First?")
        interrupt("Second?")

    monkeypatch.setattr(delta_cache, "_CACHE_BYTES", 500_000)
    with SqliteSaver(tmp_path / "app.db") as one, SqliteSaver(tmp_path / "app.db") as other:
        graph, elsewhere = [chain(Document, ask_twice, checkpointer=saver) for saver in (one, other)]

        def pause(config):
            graph.invoke({"text": "x" * 200_000}, config)
            if how == "amended":
                graph.invoke(Command(resume=1, update={"note": "seen"}), config)
            else:
                elsewhere.invoke(Command(resume=1), config)
                graph.invoke(None, config)

        pause(thread("first"))
        tracemalloc.start()
        try:
            for number in range(20):
                pause(thread(str(number)))
            gc.collect()
            kept, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert kept < 2_000_000


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
        one.backup(other)


@pytest.mark.parametrize("runs_next", [False, True])
def test_a_saver_forgets_the_turns_that_a_restore_from_a_backup_undid(runs_next, tmp_path):
    place = Place(str(tmp_path / "app.db"))
    kept, undone, later = "kept " * 20, "undone " * 20, "latest " * 20
    said = [kept, later, later]
    with place.saver() as saver, place.store() as store:
        graph = chat(checkpointer=saver, store=store)
        graph.invoke(say(kept), ANN)
        copy_database(tmp_path / "app.db", tmp_path / "backup.db")
        graph.invoke(say(undone), ANN)
        copy_database(tmp_path / "backup.db", tmp_path / "app.db")
        talk(place, later, later)  # Another saver gives the numbers of the lost deltas to its own.
        if runs_next:
            assert [each.content for each in graph.invoke(say("next"), ANN)["messages"]][:-2:2] == said
        else:
            assert contents(graph, ANN)[::2] == said


def test_a_saver_forgets_the_end_of_a_turn_that_a_restore_from_a_backup_undid(tmp_path):
    place = Place(str(tmp_path / "app.db"))
    asked, later = "asked " * 20, "latest " * 20
    with place.saver() as saver, place.store() as store:
        options = {"checkpointer": saver, "store": store}
        chat(lambda: copy_database(tmp_path / "app.db", tmp_path / "backup.db"), **options).invoke(
            say(asked), ANN
        )
        copy_database(tmp_path / "backup.db", tmp_path / "app.db")
        sql(place, "UPDATE {}leases SET expires = 0")
        chat(**options).invoke(say(later), ANN)
    with place.saver() as saver, place.store() as store:
        assert contents(chat(checkpointer=saver, store=store), ANN) == [asked, later, later[::-1]]


def test_a_read_only_store_reads_items_that_expire_and_leaves_their_time(place):
    with place.store(ttl={"default_ttl": 60}) as store:
        store.put(("a",), "k", [1])
        stored = store.get(("a",), "k", refresh_ttl=False)
    with place.store(ttl={"default_ttl": 60}, read_only=True) as store:
        assert store.search(("a",)) == [store.get(("a",), "k")] == [stored]


def test_a_run_learns_at_once_that_its_scope_is_too_long_to_store(store):
    with pytest.raises(ConfigError, match="limit is 2,000"):
        store.entries(("x" * 2000,))
