"""A saver on Redis, as an example of writing your own. `docs/backends.md` explains the contract.

    python examples/redis_saver.py redis://localhost:6379/0

It wants one Redis server with `appendfsync always` and no eviction. Its keys, after the prefix:

    lease:THREAD     The holder's token, which expires unless it is renewed
    thread:THREAD    A `Meta`. Every commit sets it, so watching it makes a read consistent
    threads          The ids of all threads
    GEN:deltas       Deltas by number. GEN is new after each rewrite
    GEN:STEP         The rows of one checkpoint, or the thread's runs, by key
    GEN:steps        The names of all steps, sorted. Those with a checkpoint are in GEN:checkpoints too
"""

import json
import secrets
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import redis

from sharedgraph import (
    START,
    BaseSaver,
    Lease,
    LeaseLostError,
    MessagesState,
    OwnerRow,
    PackedRow,
    RowSerializer,
    StateGraph,
    StorageError,
    ThreadInfo,
    group_rows,
)

LEASE_SECONDS = 10


@dataclass
class Meta:
    birth: int = field(default_factory=lambda: secrets.randbits(63))
    generation: str = field(default_factory=secrets.token_hex)
    owner: dict = field(default_factory=dict)
    delta_count: int = 0
    updated: int = 0


def step_name(ns, checkpoint):
    """JSON spells any text safely, and the padding makes a namespace's steps sort by id."""
    return f"{json.dumps(ns)} {checkpoint:020}"


class RedisSaver(BaseSaver):
    def __init__(self, url, prefix="sharedgraph:"):
        self.redis: Any = redis.Redis.from_url(url)
        self.prefix = prefix
        # By lease. One that nothing refers to is left to expire.
        self.locks: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self.serializer = lru_cache(1000)(lambda generation: RowSerializer())
        self.closed = threading.Event()
        threading.Thread(target=self.renew_leases, daemon=True).start()

    def close(self):
        self.closed.set()
        self.redis.close()

    def key(self, kind, thread_id):
        return f"{self.prefix}{kind}:{json.dumps(thread_id)}"

    def part(self, meta, name):
        return f"{self.prefix}{meta.generation}:{name}"

    def meta(self, client, thread_id):
        stored = client.get(self.key("thread", thread_id))
        return stored and Meta(**json.loads(stored))

    # Leases

    def acquire(self, thread_id):
        lock = self.redis.lock(self.key("lease", thread_id), LEASE_SECONDS, thread_local=False)
        if not lock.acquire(blocking=False):
            return None
        meta = self.meta(self.redis, thread_id) or Meta()
        lease = Lease(thread_id, meta.owner, meta.birth)
        self.locks[lease] = lock
        return lease

    def release(self, lease):
        if lock := self.locks.pop(lease, None):
            with suppress(redis.RedisError):  # It expires in any case.
                lock.release()

    def renew_leases(self):
        while not self.closed.wait(LEASE_SECONDS / 5):
            for reference in self.locks.keyrefs():
                with suppress(KeyError, TypeError, redis.RedisError):  # Its run has ended, or will find out.
                    self.locks[reference()].reacquire()

    # Writing

    def commit(self, lease, rows, changes=(), last=False):
        self.write(lease, rows, replace=False)

    def rewrite(self, lease, rows):
        self.write(lease, rows, replace=True)
        self.release(lease)

    def write(self, lease, rows, replace):
        thread_key = self.key("thread", lease.thread_id)

        def attempt(pipe):
            lock = self.locks.get(lease)
            if not (lock and lock.owned()):
                raise LeaseLostError(f'This run no longer holds thread "{lease.thread_id}".')
            meta = self.meta(pipe, lease.thread_id) or Meta(lease.birth)
            old = [*self.steps(pipe, meta), "steps", "checkpoints", "deltas"] if replace else []
            pipe.multi()
            if replace:
                pipe.delete(thread_key, *[self.part(meta, name) for name in old])
                pipe.srem(f"{self.prefix}threads", json.dumps(lease.thread_id))
                meta = Meta(lease.birth)
                if not rows:
                    return None
            packed = self.serializer(meta.generation).dump(rows, meta.delta_count)
            meta.delta_count = packed.count
            for delta in packed.deltas:
                pipe.hset(self.part(meta, "deltas"), delta.number, delta.body)
            for row in packed.rows:
                step = step_name(row.ns, row.checkpoint)
                pipe.hset(self.part(meta, step), json.dumps(row.key), row.body)
                pipe.zadd(self.part(meta, "steps"), {step: 0})
                if row.key is None:
                    pipe.zadd(self.part(meta, "checkpoints"), {step: 0})
                    meta.updated = max(meta.updated, row.checkpoint)
            for row in rows:
                if isinstance(row, OwnerRow):
                    meta.owner = dict(row.owner)
            pipe.set(thread_key, json.dumps(asdict(meta)))
            pipe.sadd(f"{self.prefix}threads", json.dumps(lease.thread_id))
            return packed

        # Redis runs it again if the lease or the thread changes before the writes land.
        watched = thread_key, self.key("lease", lease.thread_id)
        if packed := self.redis.transaction(attempt, *watched, value_from_callable=True):
            packed.confirm()

    # Reading

    def steps(self, client, meta):
        return [step.decode() for step in client.zrange(self.part(meta, "steps"), 0, -1)]

    def read(self, thread_id, choose_steps, only_key=None):
        """The owner and the rows of the steps that `choose_steps(client, meta)` names, at one moment."""

        def attempt(pipe):
            meta = self.meta(pipe, thread_id)
            if not meta:
                return []
            packed = []
            for step in choose_steps(pipe, meta):
                ns, checkpoint = step.rsplit(" ", 1)
                for key, body in pipe.hgetall(self.part(meta, step)).items():
                    if only_key in (None, json.loads(key)):
                        packed.append(PackedRow(json.loads(ns), int(checkpoint), json.loads(key), body))

            def fetch(numbers):
                return zip(numbers, pipe.hmget(self.part(meta, "deltas"), numbers), strict=True)

            try:
                return [OwnerRow(meta.owner), *self.serializer(meta.generation).load(packed, fetch)]
            except StorageError:
                pipe.execute()  # If the thread was rewritten meanwhile, this has Redis try again.
                raise

        return self.redis.transaction(attempt, self.key("thread", thread_id), value_from_callable=True)

    def history(self, thread_id, ns, before, limit):
        def newest(client, meta):
            end = step_name(ns, 2**63 if before is None else before)
            index = self.part(meta, "checkpoints")
            found = client.zrevrangebylex(index, f"({end}", f"[{step_name(ns, 0)}", 0, limit)
            return [step.decode() for step in found]

        return group_rows(self.read(thread_id, newest))

    def load(self, thread_id, ns, checkpoint=None):
        if checkpoint is None:
            found = self.history(thread_id, ns, None, 1)
        else:
            found = group_rows(self.read(thread_id, lambda *_: [step_name(ns, checkpoint)]))
        return found[0] if found else None

    def find_run(self, thread_id, run_id):
        found = self.read(thread_id, lambda *_: [step_name("", RowSerializer.RUNS)], only_key=run_id)
        return found[1] if len(found) > 1 else None

    def rows(self, thread_id):
        return self.read(thread_id, self.steps)

    def owner(self, thread_id):
        return (self.meta(self.redis, thread_id) or Meta()).owner

    def threads_of(self, scope, start=0, end=None):
        # This reads every thread. With many users, keep a set of threads for each owner.
        found = []
        for thread_id in map(json.loads, self.redis.smembers(f"{self.prefix}threads")):
            meta = self.meta(self.redis, thread_id)
            if meta and scope.items() <= meta.owner.items():
                updated_at = datetime.fromtimestamp(meta.updated / 1e9, timezone.utc)
                found.append(ThreadInfo(thread_id, meta.owner, updated_at))
        return sorted(found, key=lambda info: (info.updated_at, info.thread_id), reverse=True)[start:end]


if __name__ == "__main__":

    def reply(state):
        return {"messages": [("assistant", f"That makes {len(state['messages'])} messages.")]}

    with RedisSaver(sys.argv[1]) as saver:
        graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(saver)
        config = {"configurable": {"thread_id": "demo"}}
        print(graph.invoke({"messages": f"It is {time.ctime()}."}, config)["messages"][-1].content)
