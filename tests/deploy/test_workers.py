"""Runs on real Celery workers, over Redis and Postgres."""

import json
import os
import signal
import subprocess
import sys
import threading
from datetime import datetime, timezone
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest
from celery import Celery
from opentelemetry.sdk.trace import TracerProvider

from benchmarks.load_servers import ROOT, Redis, Worker, free_port, wait_until
from sharedgraph import (
    AIMessage,
    BrokerError,
    Command,
    ConfigError,
    DeliveryError,
    HumanMessage,
    InvalidUpdateError,
    MissingScopeError,
    PostgresSaver,
    PostgresStore,
    RemoteError,
    ResumeError,
    RunCancelledError,
    RunConflictError,
    RunNotFoundError,
    ScopeMismatchError,
    SerializationError,
    StillRunningError,
    ThreadBusyError,
    enable_tracing,
    register_graph,
)
from tests.deploy.graphs import Context, Order, OutOfStock, State, connect
from tests.support import chain

WAIT = 60


class Site:
    """A caller, and one worker with two processes."""

    def __init__(self, folder, postgres, redis):
        self.folder, self.postgres, self.redis = folder, postgres, redis
        self.app, remotes = connect(postgres.url, redis.url)
        vars(self).update(vars(remotes))
        self.worker = Worker(folder, connect, postgres.url, redis.url, folder, concurrency=2)

    def in_redis(self, text):
        client = self.redis.client
        read = {
            b"hash": client.hgetall,
            b"string": client.get,
            b"list": lambda name: client.lrange(name, 0, -1),
        }
        return any(text in str(read.get(client.type(name), str)(name)) for name in client.scan_iter())

    def in_runs(self, text):
        return self.postgres.ask(
            "SELECT count(*) FROM (SELECT body || coalesce(request, '') || coalesce(outcome, '') AS data "
            f"FROM sharedgraph_runs UNION ALL SELECT body FROM sharedgraph_events) t "
            f"WHERE position('{text}' IN data) > 0"
        )


class Chat:
    """A new thread of a new user."""

    def __init__(self, site):
        self.site, self.name = site, uuid4().hex
        self.config = {"configurable": {"thread_id": self.name, "user_id": self.name}}
        self._trail = Path(site.folder, self.name)

    def say(self, text, *do, on="chat", value=None, **options):
        given = {"messages": text, "do": list(do), "value": value}
        return getattr(self.site, on).submit(given, self.config, **options)

    def answer(self, resume, **options):
        return self.site.chat.submit(Command(resume=resume), self.config, **options)

    def marks(self):
        return [int(pid) for pid in self._trail.read_text().split()] if self._trail.exists() else []

    def begun(self):
        return wait_until(self.marks, "the run to begin")[-1]

    def let_go(self):
        self._trail.with_suffix(".go").touch()

    def history(self):
        return [message.text for message in self.site.graph.get_state(self.config).values["messages"]]

    def turns(self):
        return self.site.graph.store.get(("scoped", "user_id", "counts", self.name), self.name).value["turns"]


@pytest.fixture(scope="module")
def site(own_servers):
    made = Site(*own_servers)
    with made.worker:
        yield made


@pytest.fixture
def chat(site):
    made = Chat(site)
    yield made
    made.let_go()


def test_typed_values_go_there_and_back(site, chat, through):
    value = [
        Order(item="tea", sizes=(1, 2)),
        {1: Decimal("0.1")},
        datetime.now(timezone.utc),
        b"\0",
        2**70,
        "\ud800",
    ]
    given = {"messages": [HumanMessage("hi", id="1")], "value": value, "do": ["write"]}
    run = through(site.chat).submit(given, chat.config, stream_mode="custom")
    result = through(run).result(WAIT)
    assert result == site.graph.get_state(chat.config).values
    assert result["value"] == value
    assert [type(message) for message in result["messages"]] == [HumanMessage, AIMessage]
    assert through(run).stream(WAIT) == [value]


def test_a_pause_and_its_resume(chat):
    [question] = chat.say("hi", "ask", value=(1, 2)).result(WAIT)["__interrupt__"]
    assert question.value == (1, 2)
    assert chat.answer({question.id: {3}}).result(WAIT)["value"] == {3}
    with pytest.raises(ResumeError, match="not paused"):
        chat.answer("again").result(WAIT)


def test_an_answer_sent_twice_does_not_answer_the_next_question(site, chat):
    chat.say("hi", "ask", "wait", "ask").result(WAIT)
    runs = [chat.answer("yes"), chat.answer("yes")]
    chat.let_go()
    outcomes = []
    for run in runs:
        try:
            outcomes.append(run.result(WAIT)["__interrupt__"][0].value)
        except ResumeError:
            outcomes.append("refused")
    assert sorted(outcomes) == ["refused", "yes"]
    assert site.graph.get_state(chat.config).next == ("act",)


def test_async_nodes_run_and_pause(site, chat):
    run = site.asynchronous.submit({}, chat.config, stream_mode="custom")
    assert run.result(WAIT)["__interrupt__"][0].value == "Sure?"
    assert len(list(run.stream())) == 1
    result = site.asynchronous.submit(Command(resume=True), chat.config).result(WAIT)
    assert (result["value"], result["messages"][-1].text) == (True, "Done")


def test_errors_come_back_as_themselves(site, chat):
    with pytest.raises(OutOfStock, match="No tea") as caught:
        chat.say("hi", "run out").result(WAIT)
    assert caught.value.left == 0
    assert "in act" in str(caught.value.__cause__)
    with pytest.raises(FileNotFoundError) as missing:
        list(chat.say("hi", "open").stream(WAIT))
    assert missing.value.filename == "/no/such/file"
    with pytest.raises(RemoteError, match="ValidationError: 2 validation errors for Order"):
        chat.say("hi", "validate").result(WAIT)
    with pytest.raises(InvalidUpdateError, match="mesages"):
        site.chat.submit({"mesages": "hi"}, chat.config).result(WAIT)
    assert chat.say("still here").result(WAIT)["messages"][-1].text == "You said still here"


def test_every_stream_mode_arrives_even_when_a_node_fails(chat):
    modes, chunks = ["values", "updates", "custom", "tasks", "checkpoints", "debug"], []
    with pytest.raises(OutOfStock):
        for chunk in chat.say("hi", "write", "run out", stream_mode=modes, subgraphs=True).stream(WAIT):
            chunks.append(chunk)
    assert {mode for _, mode, _ in chunks} == set(modes)
    assert [chunk for _, mode, chunk in chunks if mode == "tasks"][-1]["error"] == "OutOfStock: No tea"


def test_a_chunk_that_cannot_be_sent_does_not_cost_the_turn(chat):
    run = chat.say("hi", "write a lock", stream_mode="custom")
    with pytest.raises(SerializationError, match="lock"):
        list(run.stream(WAIT))
    assert run.result(WAIT)["messages"][-1].text == "You said hi"


FOLLOWER = """
import sys
from tests.deploy.graphs import connect
postgres, redis, id, name = sys.argv[1:]
run = connect(postgres, redis)[1].chat.attach(id, {"configurable": {"thread_id": name, "user_id": name}})
for mode, chunk in run.stream(60):
    print(chunk if mode == "custom" else chunk[0].text, flush=True)
"""


def test_another_process_follows_a_run_as_it_goes(site, chat):
    run = chat.say("hi", "write", "wait", value="halfway", stream_mode=["custom", "messages"])
    command = [sys.executable, "-c", FOLLOWER, site.postgres.url, site.redis.url, run.id, chat.name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as follower:
        assert follower.stdout.readline() == "halfway\n"
        with pytest.raises(StillRunningError):
            run.result(0)
        chat.let_go()
        assert follower.stdout.read().splitlines() == ["You ", "said ", "hi"]


def test_a_run_is_only_its_own_users(site, chat, through):
    run = chat.say("secret", run_id="1")
    result = run.result(WAIT)
    assert through(site.chat).attach(run.id, chat.config).result(WAIT) == result
    eve = {"configurable": {"thread_id": chat.name, "user_id": "eve"}}
    for id, config in [
        (run.id, eve),
        (run.id, Chat(site).config),
        (run.task_id, chat.config),
        ("1", chat.config),
    ]:
        with pytest.raises(RunNotFoundError):
            through(site.chat).attach(id, config)
    with pytest.raises(MissingScopeError):
        site.chat.attach(run.id, {"configurable": {"thread_id": chat.name}})
    with pytest.raises(ScopeMismatchError):
        site.chat.submit({"messages": "secret", "do": [], "value": None}, eve, run_id="1").result(WAIT)
    assert site.app.AsyncResult(run.task_id).result is None


def test_the_context_is_kept_only_until_the_run_ends_and_never_in_redis(site, chat):
    key = "sk-" + uuid4().hex
    run = chat.say("hi", "mark", "wait", "show key", context=Context(key))
    chat.begun()
    assert site.in_runs(key) == 1
    assert not site.in_redis(key)
    assert key not in str(site.app.control.inspect(limit=1, timeout=WAIT).active())
    chat.let_go()
    assert run.result(WAIT)["value"] == len(key)
    assert site.in_runs(key) == 0
    assert key not in site.worker.log.read_text() + Path(site.folder, "spans").read_text()


def test_another_process_forgets_a_user_whose_runs_are_done_running_and_queued(site, chat):
    secret = uuid4().hex
    failed = chat.say(secret, "run out")
    with pytest.raises(OutOfStock):
        failed.result(WAIT)
    runs = [failed, chat.say(secret, "mark", "wait", stream_mode="messages"), chat.say(secret)]
    runs.append(
        site.unserved.submit(
            {"messages": secret}, {"configurable": {"thread_id": secret, "user_id": chat.name}}
        )
    )
    chat.begun()
    with PostgresSaver(site.postgres.url) as saver, PostgresStore(site.postgres.url) as store:
        unregistered = chain(State, ("idle", lambda state: {}), checkpointer=saver, store=store)
        unregistered.forget_scope(user_id=chat.name)
        chat.let_go()
        for run in runs:
            with pytest.raises(RunNotFoundError):
                run.result(WAIT)
        Chat(site).say("hi").result(WAIT)
        assert unregistered.export_scope(user_id=chat.name) == {
            "scope": {"user_id": chat.name},
            "entries": [],
            "threads": [],
        }
    assert not (site.in_runs(secret) or site.in_redis(secret) or site.in_redis("No tea"))


def test_a_run_is_cancelled_from_another_process(site, chat, through):
    running = chat.say("first", "mark", "wait", stream_mode="messages")
    queued = chat.say("second")
    chat.begun()
    for run in (queued, running):
        through(run).cancel()
        with pytest.raises(RunCancelledError):
            run.result(WAIT)
    chat.say("third").result(WAIT)
    assert chat.history() == ["first", "third", "You said third"]


def test_a_run_id_makes_a_submission_safe_to_repeat(chat):
    runs = [chat.say("hi", run_id="once") for _ in range(3)]
    assert [run.result(WAIT) for run in runs] == [runs[0].result()] * 3
    with pytest.raises(RunConflictError):
        chat.say("other", run_id="once").result(WAIT)
    assert (chat.history(), chat.turns()) == (["hi", "You said hi"], 1)


def test_a_result_expires(site, chat):
    run = chat.say("hi", on="brief")
    left = f"SELECT count(*) FROM sharedgraph_runs WHERE run = decode('{run.task_id}', 'hex')"
    wait_until(lambda: Chat(site).say("hi").result(WAIT) and not site.postgres.ask(left), "it to expire")
    with pytest.raises(RunNotFoundError, match="run_id"):
        run.result(WAIT)
    assert chat.say("hi", run_id=run.id).result(WAIT)["messages"][-1].text == "You said hi"
    assert chat.turns() == 1


def test_runs_on_a_busy_thread_keep_their_order_and_hold_no_worker(site, chat):
    first = chat.say("first", "mark", "wait")
    chat.begun()
    waiting = [chat.say(f"turn {n}") for n in range(4)]
    assert Chat(site).say("hi").result(WAIT)["messages"][-1].text == "You said hi"
    with pytest.raises(ThreadBusyError):
        chat.say("impatient", busy_timeout=0).result(WAIT)
    chat.let_go()
    for run in (first, *waiting):
        run.result(WAIT)
    assert chat.history()[::2] == ["first", "turn 0", "turn 1", "turn 2", "turn 3"]


def test_a_run_whose_process_dies_goes_on_from_its_checkpoint(chat):
    assert chat.say("hi", "mark", "die once").result(WAIT)["messages"][-1].text == "You said hi"
    assert (chat.history(), chat.turns(), len(chat.marks())) == (["hi", "You said hi"], 1, 2)


@pytest.mark.parametrize("resuming", [False, True])
def test_the_next_run_waits_for_one_whose_whole_worker_died(site, chat, resuming):
    """The broker would keep the first for a minute, so the second is delivered before it."""
    first = chat.say("first", *["ask"] * resuming, "mark", "wait")
    if resuming:
        first.result(WAIT)
        first = chat.answer("yes")
    chat.begun()
    site.worker.stop()
    wait_until(lambda: not site.redis.client.info()["blocked_clients"], "Redis to notice")
    second = chat.say("second")
    chat.let_go()
    site.worker.start()
    second.result(WAIT)
    assert first.result(0)["messages"][-1].text == "You said first"
    assert (chat.history(), chat.turns()) == (["first", "You said first", "second", "You said second"], 2)


def test_a_run_that_always_kills_its_worker_stops_and_frees_its_thread(chat):
    poison = chat.say("poison", "mark", "die")
    chat.begun()
    assert chat.say("next").result(WAIT)["messages"][-1].text == "You said next"
    with pytest.raises(DeliveryError, match="its 3 deliveries"):
        poison.result(0)
    assert len(chat.marks()) == 3


def test_so_does_one_that_kills_it_before_it_begins(chat):
    with pytest.raises(DeliveryError, match="worker died"):
        chat.say("hi", context={"api_key": "poison"}).result(3 * WAIT)


def test_an_edit_waits_for_a_run_that_awaits_redelivery(site, chat):
    run = chat.say("first", "mark", "wait")
    chat.begun()
    site.worker.stop()
    with pytest.raises(ThreadBusyError):
        site.graph.update_state({**chat.config, "busy_timeout": 1.5}, {"value": 1})
    chat.let_go()
    site.worker.start()
    assert run.result(WAIT)["messages"][-1].text == "You said first"
    site.graph.update_state(chat.config, {"value": 1})


def test_cancelling_a_run_that_no_worker_takes_lets_the_next_one_go(chat):
    first = chat.say("first", on="unserved")
    second = chat.say("second")
    with pytest.raises(StillRunningError):
        second.result(0.3)
    first.cancel()
    assert [message.text for message in second.result(WAIT)["messages"]] == ["second", "You said second"]


def test_a_time_limit_reaches_the_caller_and_frees_the_thread(chat):
    slow = chat.say("slow", "mark", "wait", on="hasty")
    chat.begun()
    assert chat.say("next").result(WAIT)["messages"][-1].text == "You said next"
    with pytest.raises(DeliveryError, match="TimeLimitExceeded"):
        slow.result(WAIT)


def test_a_revoked_run_reaches_the_caller(site, chat):
    run = chat.say("hi", "mark", "wait")
    chat.begun()
    site.app.control.revoke(run.task_id, terminate=True, signal=signal.SIGKILL)
    with pytest.raises(DeliveryError, match="TaskRevokedError"):
        run.result(WAIT)


def test_a_stalled_worker_cannot_double_a_turn(site, chat):
    first = chat.say("first", "mark", "wait")
    stalled = chat.begun()
    os.kill(stalled, signal.SIGSTOP)
    try:
        chat.let_go()
        chat.say("second").result(WAIT)
    finally:
        os.kill(stalled, signal.SIGCONT)
    inspect = site.app.control.inspect(limit=1, timeout=WAIT)
    wait_until(lambda: first.task_id not in str(inspect.active()), "the stalled attempt to end")
    assert first.result(0)["messages"][-1].text == "You said first"
    assert (chat.history(), chat.turns()) == (["first", "You said first", "second", "You said second"], 2)


def test_a_run_outlasts_a_crash_of_postgres(site, chat):
    run = chat.say("hi", "mark", "wait")
    chat.begun()
    site.postgres.restart()
    chat.let_go()
    run.result(WAIT)
    assert (chat.history(), chat.turns()) == (["hi", "You said hi"], 1)


def test_a_run_outlasts_a_restart_of_redis(site, chat):
    run = chat.say("hi", "mark", "wait")
    chat.begun()
    site.redis.stop()
    chat.let_go()
    assert run.result(WAIT)["messages"][-1].text == "You said hi"
    site.redis.restart()
    site.worker.restart()  # Celery 5.7.0 exits if it loses Redis during a task.
    assert chat.say("next").result(WAIT)["messages"][-1].text == "You said next"
    assert (chat.turns(), len(chat.marks())) == (2, 1)


def test_a_graph_that_the_workers_lack(site, chat):
    run = register_graph(site.app, site.graph, "brand new").submit({}, chat.config, context=Context("sk-1"))
    with pytest.raises(DeliveryError, match='no graph "brand new"'):
        run.result(WAIT)
    assert "sk-1" not in site.worker.log.read_text()


@pytest.mark.parametrize(
    ("given", "options", "error", "words"),
    [
        ({"value": threading.Lock()}, {}, SerializationError, "lock"),
        ({}, {"context": {"api_key": object()}}, SerializationError, "context"),
        ({}, {"context": {"apiKey": "x"}}, ConfigError, "Context"),
        ({}, {"stream_mode": "tokens"}, ConfigError, "tokens"),
        ({}, {"recursionLimit": 3}, ConfigError, "recursion_limit"),
        ({}, {"configurable": {"user_id": ""}}, MissingScopeError, "user_id"),
        ({}, {"configurable": {"thread_id": None}}, ConfigError, "thread_id"),
    ],
)
def test_a_bad_submission_is_refused_before_it_is_queued(site, chat, given, options, error, words):
    with pytest.raises(error, match=words):
        site.chat.submit(given, chat.config, **options)
    assert "runs" not in site.graph.export_scope(user_id=chat.name)


def test_a_broker_that_is_down(site, chat, tmp_path):
    with Redis(tmp_path) as stopped:
        pass
    app = Celery(broker=stopped.url, backend=stopped.url, broker_transport_options={"visibility_timeout": 60})
    with pytest.raises(BrokerError, match="Celery's broker cannot be used"):
        register_graph(app, site.graph).submit({}, chat.config)
    assert "runs" not in site.graph.export_scope(user_id=chat.name)


def test_a_trace_goes_from_caller_to_worker(site, chat):
    provider = TracerProvider()
    with enable_tracing(provider), provider.get_tracer("web").start_as_current_span("request") as request:
        chat.say("hi").result(WAIT)

    def spans():
        lines = Path(site.folder, "spans").read_text().split("\n")[:-1]
        ours = [json.loads(line) for line in lines if f"{request.get_span_context().trace_id:032x}" in line]
        return [span["name"] for span in ours] if len(ours) == 5 else None

    expected = ["node count", "node act", "chat scripted", "node reply", "invoke_workflow graph"]
    assert wait_until(spans, "the worker's spans") == expected


def test_lost_messages_are_sent_again_and_twins_repeat_nothing(site, chat, tmp_path):
    with Redis(tmp_path) as redis:
        url = redis.url + "?protocol=3"
        app, remotes = connect(site.postgres.url, redis.url, visibility_timeout=0.5, backend=url)
        run = remotes.chat.submit({"messages": "hi", "do": ["mark", "wait"]}, chat.config)
        unwatched = Chat(site)
        remotes.chat.submit({"messages": "hi", "do": ["mark"]}, unwatched.config)
        assert redis.client.delete("celery") == 1
        with Worker(site.folder, connect, site.postgres.url, redis.url, site.folder, 0.5, concurrency=2):
            while not chat.marks():
                with pytest.raises(StillRunningError):
                    run.result(0.2)
            for _ in range(3):
                app.tasks["chat"].apply_async(task_id=run.task_id)
            unwatched.begun()
            chat.let_go()
            run.result(WAIT)
            wait_until(lambda: not redis.client.exists("celery", "unacked"), "the twins to drain")
    assert (chat.history(), chat.turns(), len(chat.marks())) == (["hi", "You said hi"], 1, 1)


def test_a_clustered_redis_keeps_celerys_results(site, chat, tmp_path):
    with Redis(tmp_path, "--cluster-enabled", "yes", "--cluster-port", str(free_port())) as cluster:
        cluster.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: cluster.client.cluster("INFO")["cluster_state"] == "ok", "the cluster")
        _, remotes = connect(site.postgres.url, site.redis.url, backend=cluster.url)
        run = remotes.chat.submit({"messages": "hi", "do": ["wait"]}, chat.config)
        with pytest.raises(StillRunningError):
            run.result(0)
        chat.let_go()
        assert run.result(WAIT)["messages"][-1].text == "You said hi"
