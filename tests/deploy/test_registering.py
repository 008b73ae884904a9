"""What `register_graph` sets and refuses. It connects to nothing."""

import subprocess
import sys

import pytest
from celery import Celery

from sharedgraph import ConfigError, MemorySaver, MemoryStore, MessagesState, SqliteSaver, register_graph
from tests.support import chain

TIMEOUT = {"visibility_timeout": 60}


def talk(state):
    return {}


@pytest.fixture
def make_app(tmp_path):
    url = f"redis+socket://{tmp_path}/redis.sock"
    settings = {"broker": url, "backend": url, "broker_transport_options": dict(TIMEOUT)}
    return lambda **changes: Celery(**settings | changes)


@pytest.fixture
def saver(tmp_path):
    with SqliteSaver(tmp_path / "test.db") as made:
        yield made


def test_the_task_is_acknowledged_late_whatever_the_app_says(make_app, saver):
    app = make_app(task_acks_late=False, task_serializer="pickle")
    register_graph(app, chain(MessagesState, talk, checkpointer=saver, name="chat"), time_limit=5)
    task = app.tasks["chat"]
    assert (task.acks_late, task.reject_on_worker_lost, task.serializer, task.time_limit) == (
        True,
        True,
        "json",
        5,
    )
    assert not app.conf.task_acks_late
    assert "chat" not in make_app().tasks


def test_storage_in_memory_is_refused(make_app, saver):
    inner = chain(MessagesState, talk, store=MemoryStore())
    indexed = MemoryStore(index={"embed": lambda texts: [[1.0] for _ in texts], "dims": 1})
    for graph, words in [
        (chain(MessagesState, talk), "needs a checkpointer"),
        (chain(MessagesState, talk, checkpointer=MemorySaver()), "MemorySaver"),
        (chain(MessagesState, talk, checkpointer=saver, store=MemoryStore()), "MemoryStore"),
        (chain(MessagesState, talk, checkpointer=saver, store=indexed), "MemoryStore"),
        (chain(MessagesState, ("inner", inner), checkpointer=saver), "MemoryStore"),
    ]:
        with pytest.raises(ConfigError, match=words):
            register_graph(make_app(), graph)


@pytest.mark.parametrize(
    ("settings", "options", "words"),
    [
        ({"broker_transport_options": {}}, {}, "visibility_timeout"),
        ({"broker_transport_options": {**TIMEOUT, "ack_emulation": False}}, {}, "ack_emulation"),
        ({"backend": None}, {}, "Redis"),
        ({}, {"acks_late": False}, "acks_late"),
        ({}, {"max_deliveries": 0}, "max_deliveries"),
        ({}, {"name": "celery.chain"}, "already has"),
    ],
)
def test_settings_that_would_lose_runs_are_refused(make_app, saver, settings, options, words):
    with pytest.raises(ConfigError, match=words):
        register_graph(make_app(**settings), chain(MessagesState, talk, checkpointer=saver), **options)


@pytest.mark.parametrize(
    ("package", "name", "extra"),
    [("celery", "register_graph", "celery"), ("opentelemetry", "enable_tracing", "otel")],
)
def test_a_missing_extra_is_named(package, name, extra):
    script = f"import sys; sys.modules['{package}'] = None; from sharedgraph import {name}"
    assert (
        f"sharedgraph[{extra}]"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
