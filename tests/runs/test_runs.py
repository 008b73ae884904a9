"""Recorded runs without Celery, as a server uses them. A second saver stands for another process."""

import asyncio
import os
import shutil
import signal
import threading
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg_pool import ConnectionPool

from benchmarks.load_app import add
from sharedgraph import (
    Command,
    DeliveryError,
    MessagesState,
    MissingScopeError,
    PostgresSaver,
    RunNotFoundError,
    ScopeMismatchError,
    SharedValue,
    ThreadBusyError,
    interrupt,
)
from sharedgraph.codec import decode
from sharedgraph.concurrency.host import BLOCKING, AsyncHost, run_sync
from sharedgraph.runs import loop_worker
from sharedgraph.runs.failures import unpack_error
from sharedgraph.runs.loop_worker import LoopWorker
from sharedgraph.runs.queue import Runs
from sharedgraph.runs.reporting import Reporter
from sharedgraph.runs.runner import GraphRunner, NotYet, Prepared
from sharedgraph.storage.sql import leases, run_events
from sharedgraph.storage.sql import runs as run_table
from sharedgraph.storage.sql.migrations import FORMAT, MIGRATIONS
from tests.backends import Place, fresh_place
from tests.storage.graphs import child, sql
from tests.support import chain, service, side_by_side, thread

ANN = thread(user_id="ann")
WAIT = 30


class State(MessagesState):
    counts: Annotated[dict[str, dict], SharedValue.on("user_id", reducer=add)]


def count(state):
    return {"counts": {"all": {"turns": 1}}}


def say(state, writer):
    writer(state["messages"][-1].text)


async def hang(state, writer):
    """Streams the message. The message "hang" then waits until it is cancelled."""
    say(state, writer)
    if state["messages"][-1].text == "hang":
        await asyncio.Event().wait()


class Process:
    """A graph on connections of its own."""

    def __init__(self, place, *nodes, build=chain, **options):
        self.saver = place.saver()
        self.store = place.store()
        self.graph = build(State, *nodes, checkpointer=self.saver, store=self.store, **options)
        self.runs = Runs(self.saver)
        self.runner = GraphRunner(self.graph, "chat", max_attempts=2)

    def submit(self, given, config=ANN, **options):
        given = {"messages": given} if isinstance(given, str) else given
        return self.runs.submit(self.graph, "chat", given, {"stream_mode": "custom", **config}, **options)

    def execute(self, record):
        return run_sync(self.runner.execute(record, BLOCKING))

    def now(self, record):
        return self.runs.get(record.submission.id)

    def history(self):
        return [message.text for message in self.graph.get_state(ANN).values.get("messages", [])]

    def turns(self):
        return self.store.get(("scoped", "user_id", "counts", "ann"), "all").value["turns"]

    async def follow(self, record, host=None, after=0):
        events = []
        with self.runs.follow(record, host or AsyncHost(), after) as follower:
            while not follower.done:
                read = await follower.read(WAIT)
                assert read or follower.done
                events += read
        return follower, events

    async def first_events(self, record):
        with self.runs.follow(record, AsyncHost()) as follower:
            return await follower.read(WAIT)

    @asynccontextmanager
    async def working(self):
        worker = LoopWorker(self.runs, [self.runner])
        worker.start()
        try:
            yield worker
        finally:
            await worker.drain(0)


@pytest.fixture(params=["sqlite", "postgres"])
def place(request):
    with fresh_place(request.param) as made:
        yield made


@pytest.fixture
def start(place):
    started = []

    def start(*nodes, **options):
        started.append(Process(place, *nodes, **options))
        return started[-1]

    yield start
    for process in started:
        process.saver.close()
        process.store.close()


def chunks(events):
    return [decode(event.data) for event in events]


def test_only_the_first_unfinished_run_may_begin(start):
    here = start(count, say)
    first, second = here.submit("1"), here.submit("2")
    with pytest.raises(NotYet):
        here.execute(second)
    assert here.execute(first).next.key == second.key
    assert here.execute(second).next is None
    with pytest.raises(NotYet):
        here.execute(here.now(first))
    assert (here.history(), here.turns()) == (["1", "2"], 2)
    listed = here.saver.runs.of_thread("t")
    assert [(run.key, run.status, run.attempt) for run in listed] == [
        (second.key, "success", 1),
        (first.key, "success", 1),
    ]


def test_two_workers_keep_one_order_and_a_reader_follows_the_thread(start):
    one, two = start(count, hang), start(count, hang)
    texts = [str(number) for number in range(10)]

    async def read_thread():
        events, position = [], 0
        for _ in texts:
            record = await one.runs.wait_for_run(AsyncHost(), "t", position, WAIT)
            events += (await one.follow(record))[1]
            position = record.position
        return events

    async def main():
        async with one.working() as first, two.working() as second:
            reader = asyncio.create_task(read_thread())
            for number, text in enumerate(texts):
                (first, second)[number % 2].wake(one.submit(text, delay=0.1 * (number == 3)))
            return await reader

    events = asyncio.run(main())
    assert chunks(events) == one.history() == texts
    assert [event.id for event in events] == sorted({event.id for event in events})
    assert one.turns() == 10


@pytest.mark.parametrize("place", ["sqlite", "postgres", "pgbouncer"], indirect=True)
def test_another_process_joins_and_cancels(start):
    here, there = start(count, hang), start(count, hang)

    async def main():
        async with here.working() as worker:
            record = here.submit("hang")
            worker.wake(record)
            [event] = await there.first_events(record)
            await there.runs.acancel(record)
            follower, later = await there.follow(record, after=event.id)
            assert (decode(event.data), later, follower.record.status) == ("hang", [], "interrupted")

    asyncio.run(main())
    assert (here.history(), here.turns()) == (["hang"], 1)


@pytest.mark.parametrize("place", ["postgres", "pgbouncer"], indirect=True)
def test_notifications_are_used_unless_there_is_a_pooler(place):
    with place.saver() as saver, saver._db.listen() as receive:
        assert (receive is None) == (place.address == service("SHAREDGRAPH_TEST_PGBOUNCER"))
        if receive:
            with saver._db.transaction() as transaction:
                saver._db.notify(transaction, "it's here")
            assert receive(WAIT) == ["it's here"]


@pytest.mark.parametrize(
    ("strategy", "history", "statuses"),
    [
        ("interrupt", ["before", "hang", "new"], ["success", "interrupted", "interrupted", "success"]),
        ("rollback", ["before", "new"], ["success", "success"]),
    ],
)
def test_a_new_run_displaces_those_ahead(start, strategy, history, statuses):
    here = start(count, hang)

    async def main():
        async with here.working() as worker:
            here.submit("before")
            running = here.submit("hang")
            worker.wake(here.submit("queued"))
            await here.first_events(running)
            with pytest.raises(ThreadBusyError):
                here.submit("refused", strategy="reject")
            new = here.submit("new", strategy=strategy)
            worker.wake(new)
            await here.follow(new)

    asyncio.run(main())
    assert here.history() == history
    assert [run.status for run in here.saver.runs.of_thread("t")] == statuses


def test_a_rolled_back_resume_leaves_the_thread_asking_and_doubles_no_write(start):
    def ask(state):
        return {"messages": interrupt("What?")}

    def build(schema, **options):
        step = side_by_side(schema, count, ask)
        return chain(schema, ("step", step), hang, **options)

    here = start(build=build)
    here.execute(here.submit("hi"))
    asking = here.graph.get_state(ANN, subgraphs=True)

    async def main():
        async with here.working() as worker:
            resume = here.submit(Command(resume="hang"))
            worker.wake(resume)
            await here.first_events(resume)
            await here.runs.acancel(resume, "rollback")
            with pytest.raises(RunNotFoundError):
                await here.follow(resume)
            restored = here.graph.get_state(ANN, subgraphs=True)
            assert (restored.config, restored.interrupts) == (asking.config, asking.interrupts)
            again = here.submit(Command(resume="fine"))
            worker.wake(again)
            assert (await here.follow(again))[0].record.status == "success"

    asyncio.run(main())
    assert (here.history(), here.turns()) == (["hi", "fine"], 1)


def test_a_reporter_chooses_what_readers_get(start):
    class PlainRunner(GraphRunner):
        async def prepare(self, record, request, publish, host):
            return Prepared(self.graph, request.config, Plain(record, publish))

    class Plain(Reporter):
        def __init__(self, record, publish):
            super().__init__(record, publish)
            publish("attempt", str(record.attempt).encode())

        def chunk(self, chunk):
            self.publish("text", chunk.encode())

        def result(self, result):
            return b"done"

    here = start(say)
    record = here.submit("hi")
    run_sync(PlainRunner(here.graph, "chat").execute(record, BLOCKING))
    follower, events = run_sync(here.follow(record, BLOCKING))
    assert [event[1:] for event in events] == [("attempt", b"1"), ("text", b"hi")]
    assert follower.outcome == b"done"


def test_a_sync_run_stops_after_its_node(start):
    def cancel(state):
        here.runs.cancel(record)
        return {"messages": "kept"}

    here = start(cancel, count)
    record = here.submit("hi", {**ANN, "stream_mode": "updates"})
    here.execute(record)
    assert (here.now(record).status, here.history()) == ("interrupted", ["hi", "kept"])
    assert here.graph.get_state(ANN).next == ("count",)


def test_nobody_else_may_queue_on_a_thread_or_cancel_its_runs(start):
    here = start(count)
    record = here.submit("mine")
    for _ in ("before the thread has an owner", "and after"):
        with pytest.raises(ScopeMismatchError):
            here.submit("hers", thread(user_id="eve"), strategy="rollback")
        with pytest.raises(MissingScopeError):
            here.submit("nobody's", thread(), strategy="rollback")
        if not here.now(record).ended:
            here.execute(record)
    assert here.history() == ["mine"]


def test_a_state_that_is_published_at_each_step_is_stored_once(start, place, monkeypatch):
    monkeypatch.setattr(run_events, "_ROW_BYTES", 1000)
    monkeypatch.setattr(run_events, "_PAGE_BYTES", 120_000)
    long = " ".join(map(str, range(10_000)))
    written = [f"{step}: {long} {step}" for step in range(20)]
    written[5:5] = [written[0], "short", long[::-1][:9000]]

    def write(state, writer):
        for chunk in written:
            writer(chunk)

    here, there = start(write), start(write)
    record = here.submit(long)
    here.execute(record)
    follower, events = run_sync(there.follow(record, BLOCKING))
    assert chunks(events) == written
    assert decode(follower.outcome)["messages"][0].text == long
    for index, event in enumerate(events):
        assert run_sync(there.follow(record, BLOCKING, event.id))[1] == events[index + 1 :]
    [(of_events,)] = sql(place, "SELECT sum(length(body)) FROM {}events")
    [(of_outcome,)] = sql(place, "SELECT length(outcome) FROM {}runs")
    assert of_events + of_outcome < 2 * len(long)


def test_readers_rejoin_anywhere_in_a_long_log_that_memory_does_not_keep(start, monkeypatch):
    monkeypatch.setattr(run_events, "_UNWRITTEN_BYTES", 100_000)
    monkeypatch.setattr(run_events, "_ROW_BYTES", 10_000)
    written = [f"{number} " * 100 for number in range(1000)]
    all_written, may_end = threading.Event(), threading.Event()

    def write(state, writer):
        for chunk in written:
            writer(chunk)
        all_written.set()
        may_end.wait(WAIT)

    here, there = start(write), start(write)
    record = here.submit("hi")
    worker = threading.Thread(target=here.execute, args=[record])
    worker.start()
    all_written.wait(WAIT)
    assert here.saver.runs.logs.open[record.key].read(0) is None
    events = []
    while len(events) < len(written):
        with here.runs.follow(record, BLOCKING, events[-1].id if events else 0) as follower:
            events += run_sync(follower.read(WAIT))[:150]
    may_end.set()
    worker.join()
    assert chunks(events) == written
    assert run_sync(there.follow(record, BLOCKING, events[499].id))[1] == events[500:]


def crash(place, record):
    def die(state):
        os.kill(os.getpid(), signal.SIGKILL)

    leases.LEASE_SECONDS = 0.2
    Process(place, count, ("hang", die)).execute(record)


def crashed(place, here, record):
    def attempt():
        while True:
            try:
                crash(place, here.now(record))
            except NotYet:
                continue

    with child(attempt) as process:
        process.join(WAIT)
    return record


def test_a_killed_run_keeps_its_thread_and_is_taken_up(place, start, monkeypatch):
    monkeypatch.setattr(loop_worker, "SWEEP_SECONDS", 0.05)
    here = start(count, hang)
    first = crashed(place, here, here.submit("first"))
    second = here.submit("second")
    with pytest.raises(ThreadBusyError):
        here.graph.update_state({**ANN, "busy_timeout": 0.4}, {"messages": "too early"})

    async def main():
        edit = asyncio.create_task(here.graph.aupdate_state(ANN, {"messages": "edit"}, "hang"))
        await asyncio.sleep(0)
        async with here.working():
            await here.follow(second)
            await edit

    asyncio.run(main())
    assert (here.history()[0], sorted(here.history()), here.turns()) == (
        "first",
        ["edit", "first", "second"],
        2,
    )
    assert (here.now(first).status, here.now(first).attempt) == ("success", 2)


def test_a_run_that_keeps_killing_its_process_fails(place, start):
    here = start(count, hang)
    record = crashed(place, here, crashed(place, here, here.submit("poison")))

    async def main():
        async with here.working() as worker:
            worker.wake(record)
            return (await here.follow(record))[0]

    assert isinstance(unpack_error(asyncio.run(main()).outcome), DeliveryError)


@pytest.mark.parametrize("how", ["forget_scope", "delete_thread"])
def test_deleting_leaves_no_run_behind(place, start, how):
    here = start(count, say)
    here.execute(here.submit("done", metadata={"title": "mine"}))
    killed = crashed(place, here, here.submit("killed"))
    here.saver.runs.cancel("t", "rollback", killed.key)
    queued = here.submit("queued", {**ANN, "context": {"api_key": "sk-1"}})
    exported = here.graph.export_scope(user_id="ann")["runs"]
    assert [(run["status"], run["metadata"], run.get("input")) for run in exported] == [
        ("success", {"title": "mine"}, None),
        ("running", {}, {"messages": "killed"}),
        ("pending", {}, {"messages": "queued"}),
    ]
    assert "sk-1" not in str(exported)
    if how == "forget_scope":
        here.graph.forget_scope(user_id="ann")
    else:
        here.saver.delete_thread("t")
    with pytest.raises(NotYet):
        here.execute(queued)
    for table in ("threads", "queues", "runs", "events", "submitters"):
        assert sql(place, f"SELECT 1 FROM {{}}{table}") == []


def test_forgetting_takes_only_that_users_runs_from_a_shared_thread(start):
    here = start(count, thread_owner=())
    anns, bobs = here.submit("ann"), here.submit("bob", thread(user_id="bob"))
    here.graph.forget_scope(user_id="ann")
    assert here.now(anns) is None
    here.execute(bobs)
    assert here.history() == ["bob"]


def test_events_expire_and_a_record_stays_only_if_asked(place, start):
    here = start(say)
    gone, kept = here.submit("1", keep_events=0), here.submit("2", keep_events=0, keep_record=True)
    here.execute(gone)
    here.execute(kept)
    follower, events = run_sync(here.follow(kept, BLOCKING))
    assert (events, follower.outcome) == ([], None)
    here.runs.delete_expired()
    assert (here.now(gone), here.now(kept).status) == (None, "success")
    assert sql(place, "SELECT request, outcome FROM {}runs") == [(None, None)]
    assert sql(place, "SELECT 1 FROM {}events") == []


def test_a_run_that_no_worker_takes_is_given_up(start, monkeypatch):
    here = start(say)
    with monkeypatch.context() as patch:
        patch.setattr(run_table, "GIVE_UP_SECONDS", 0)
        abandoned = here.submit("1")
    following = here.submit("2")
    assert [run.key for run in here.runs.stalled(["chat"], 0)] == [following.key]
    assert here.runs.stalled(["another graph"], 0) == []
    assert "No worker" in str(unpack_error(run_sync(here.follow(abandoned, BLOCKING))[0].outcome))


def test_format_1_is_read_as_it_is_and_gains_runs_when_opened_to_write(tmp_path):
    place = Place(shutil.copy(Path(__file__).parent.parent / "storage/format1.db", tmp_path))
    with place.saver(read_only=True) as saver, place.store(read_only=True) as store:
        exported = chain(State, say, checkpointer=saver, store=store).export_scope(user_id="v")
    assert [each["thread_id"] for each in exported["threads"]] == ["paused"]
    assert sql(place, "SELECT version FROM {}format") == [(1,)]
    before = sql(place, "SELECT * FROM {}records")
    here = Process(place, say)
    with here.saver, here.store:
        assert sql(place, "SELECT version FROM {}format") == [(FORMAT,)]
        assert sql(place, "SELECT * FROM {}records") == before
        here.execute(here.submit("hi", thread("new", user_id="v")))
        assert here.saver.runs.of_thread("new")[0].status == "success"


@pytest.mark.parametrize("from_format_1", [False, True])
def test_a_database_that_publishes_all_tables(from_format_1, monkeypatch):
    url, name = service("SHAREDGRAPH_TEST_POSTGRES"), f"published_{uuid4().hex}"
    place = Place(make_conninfo(url, dbname=name))
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            if from_format_1:
                with monkeypatch.context() as patch:
                    patch.setattr("sharedgraph.storage.sql.database.FORMAT", 1)
                    patch.setattr("sharedgraph.storage.sql.database.MIGRATIONS", MIGRATIONS[:1])
                    PostgresSaver(place.address).close()
            with psycopg.connect(place.address, autocommit=True) as connection:
                connection.execute("CREATE PUBLICATION everything FOR ALL TABLES")
            with PostgresSaver(place.address) as saver:
                graph = chain(MessagesState, say, checkpointer=saver)
                record = Runs(saver).submit(
                    graph, "chat", {"messages": "hi"}, {**ANN, "stream_mode": "custom"}
                )
                assert run_sync(GraphRunner(graph, "chat").execute(record, BLOCKING)).error is None
                saver.delete_thread("t")
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Refused(Exception):
    def __str__(self):
        return "Bad key " + "".join(self.args)


@pytest.mark.parametrize("make", [lambda key: ValueError(f"Bad key {key}"), lambda key: Refused(*key)])
def test_a_key_that_an_exception_quotes_is_neither_recorded_nor_logged(make, start, caplog):
    def call(state, config):
        raise make(config["configurable"]["api_key"])

    here = start(call)
    record = here.submit("hi", thread(user_id="ann", api_key="hunter2"))
    here.execute(record)
    follower, _ = asyncio.run(here.follow(record))
    assert str(unpack_error(follower.outcome)).endswith("Bad key <api_key>")
    assert "Bad key <api_key>" in caplog.text
    assert "hunter2" not in caplog.text + repr(follower.outcome)


def test_a_write_that_rolled_back_input_has_landed_is_not_made_again(start):
    def ask(state):
        if state["messages"][-1].text == "hi":
            return {"messages": interrupt("What?")}

    def count_first(state):
        return count(state) if state["messages"][-1].text == "hi" else None

    def build(schema, **options):
        return chain(schema, ("step", side_by_side(schema, count_first, ask)), hang, **options)

    here = start(build=build)
    here.execute(here.submit("hi"))

    async def main():
        async with here.working() as worker:
            dropping = here.submit("hang")
            worker.wake(dropping)
            await here.first_events(dropping)
            await here.runs.acancel(dropping, "rollback")
            with pytest.raises(RunNotFoundError):
                await here.follow(dropping)
            resume = here.submit(Command(resume="fine"))
            worker.wake(resume)
            assert (await here.follow(resume))[0].record.status == "success"

    asyncio.run(main())
    assert (here.history(), here.turns()) == (["hi", "fine"], 1)


def test_a_process_that_stalls_while_it_saves_large_events_cannot_hold_locks_for_good():
    limits = []

    class Watched(psycopg.Connection):
        def wait(self, *args, **kwargs):
            result = super().wait(*args, **kwargs)
            if self.pgconn.transaction_status == psycopg.pq.TransactionStatus.INTRANS:
                limits.append(self.pgconn.exec_(b"SHOW idle_in_transaction_session_timeout").get_value(0, 0))
            return result

    def show(_, writer):
        writer(os.urandom(200_000).hex())

    with (
        fresh_place("postgres") as place,
        ConnectionPool(place.address, min_size=1, connection_class=Watched, open=True) as pool,
        PostgresSaver(pool, schema=place.schema) as saver,
    ):
        graph = chain(MessagesState, show, checkpointer=saver)
        runs = Runs(saver)
        record = runs.submit(graph, "chat", {"messages": "hi"}, {"stream_mode": "custom", **ANN})
        run_sync(GraphRunner(graph, "chat").execute(record, BLOCKING))
        assert runs.get(record.submission.id).status == "success"
    assert set(limits) == {b"30s"}
