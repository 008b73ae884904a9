"""Every saver and store passes the suite that we ship, and so does the example of a user's own."""

import runpy
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

import pytest

from sharedgraph import (
    Command,
    MemorySaver,
    MemoryStore,
    SaverConformance,
    SearchConformance,
    StoreConformance,
)
from tests.backends import BACKENDS, fresh_place
from tests.storage.graphs import asking, chat, contents, say
from tests.support import service, thread

EXAMPLE = Path(__file__).parents[2] / "examples" / "redis_saver.py"


@pytest.fixture
def open_redis():
    url, prefix = service("SHAREDGRAPH_TEST_REDIS"), f"{uuid4().hex}:"
    saver_class = runpy.run_path(str(EXAMPLE))["RedisSaver"]
    with ExitStack() as stack, saver_class(url, prefix) as cleaner:
        yield lambda: stack.enter_context(saver_class(url, prefix))
        for key in cleaner.redis.scan_iter(f"{prefix}*", 1000):
            cleaner.redis.delete(key)


class TestSavers(SaverConformance):
    @pytest.fixture(params=[*BACKENDS, "redis"])
    def open_saver(self, request):
        if request.param == "memory":
            saver = MemorySaver()
            yield lambda: saver
        elif request.param == "redis":
            yield request.getfixturevalue("open_redis")
        else:
            with fresh_place(request.param) as place, ExitStack() as stack:
                yield lambda: stack.enter_context(place.saver())


class TestStores(StoreConformance, SearchConformance):
    """`make_store` comes from conftest.py."""


def test_the_redis_saver_stays_small_on_a_long_chat(open_redis):
    saver, store, config = open_redis(), MemoryStore(), thread(user_id="ann")
    graph = chat(checkpointer=saver, store=store)
    for turn in range(200):
        graph.invoke(say(f"{turn:04} " * 100), config)
    said = contents(chat(checkpointer=open_redis(), store=store), config)
    assert len(said) == 400
    keys = list(saver.redis.scan_iter(f"{saver.prefix}*", 1000))
    assert sum(saver.redis.memory_usage(key, samples=0) for key in keys) < 8 * len("".join(said))
    graph.forget_scope(user_id="ann")
    assert list(saver.redis.scan_iter(f"{saver.prefix}*", 1000)) == []


def test_a_subgraph_resumes_on_the_redis_saver(open_redis, through):
    first, second = [asking(checkpointer=open_redis(), store=MemoryStore()) for _ in range(2)]
    config = thread(user_id="ann")
    through(first).invoke(say("may I?"), config)
    through(second).invoke(Command(resume="yes"), config)
    assert contents(first, config) == ["may I?", "yes"]
