"""What Redis holds for one submitted run: its request until it ends, and a stream of its progress.

The Celery message is only the record's id. So no input or context gets into Celery's logs and events,
and a message may be sent any number of times: once the run has ended, it finds no request.
That matters because Celery's Redis transport loses a message that it hands to a worker which has just died.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any, Literal, TypeAlias

from sharedgraph.codec import encode
from sharedgraph.deploy.failures import BrokerError, DeliveryError, pack_error
from sharedgraph.errors import MissingExtraError

try:
    from celery import Celery, states
    from celery.exceptions import NotRegistered
    from kombu.exceptions import OperationalError
    from redis import RedisError
except ImportError as error:
    raise MissingExtraError('Workers need Celery. Run: pip install "sharedgraph[celery]"') from error

Kind: TypeAlias = Literal["chunk", "unsent", "result", "error"]  # An unsent chunk leaves an error instead.
Event: TypeAlias = tuple[Kind, bytes]

OUTAGE = "outage"
_DAY = 24 * 3600  # How long a request outlives its latest delivery.

# Runs commands, each given after its length, unless the run has ended. So it ends once, and stays ended.
_WHILE_PENDING = """
if redis.call('EXISTS', KEYS[1]) == 0 then return false end
local replies, at = {}, 1
while at <= #ARGV do
    local last = at + tonumber(ARGV[at])
    replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, last))
    at = last + 1
end
return replies"""


def digest(*parts: object) -> str:
    return blake2b(encode(list(parts)), digest_size=16).hexdigest()


@contextmanager
def _reaching(what: str = "result backend") -> Iterator[None]:
    try:
        yield
    except (RedisError, OperationalError) as error:
        raise BrokerError(f"Celery's {what} cannot be used. Check its address and state: {error}") from error


class Record:
    """Its `id` is the Celery task's. The methods that may return None do so once the run has ended."""

    PAGE = 1000  # The most events that one `read` gives.

    def __init__(self, app: Celery, id: str) -> None:
        self._app, self.id = app, id
        # Whatever precedes Celery's own prefix is the user's `global_keyprefix`.
        self._prefix = app.backend.task_keyprefix.decode().removesuffix("celery-task-meta-") + "sharedgraph-"
        self._request, self._progress = f"{self._prefix}request-{id}", f"{self._prefix}progress-{id}"

    @property
    def _redis(self) -> Any:
        return self._app.backend.client  # Celery keeps one for each thread.

    def _do(self, *commands: Sequence[Any]) -> list[Any] | None:
        words = [word for command in commands for word in (len(command), *command)]
        with _reaching():
            return self._redis.eval(_WHILE_PENDING, 2, self._request, self._progress, *words)  # type: ignore[no-any-return]

    def _get(self, *fields: str) -> list[Any] | None:
        replies = self._do(("HMGET", self._request, *fields))
        return replies and replies[0]

    def submit(self, name: str, request: bytes, keep: int) -> None:
        fields = {"name": name, "request": request, "keep": keep, "heard": time.time()}
        with _reaching():
            both = self._redis.pipeline().hset(self._request, mapping=fields).expire(self._request, _DAY)
            both.zadd(self._pending(name), {self.id: time.time()}).execute()
        try:
            self._send(name)
        except BaseException:
            # The message may have gone out all the same, and the caller is about to hear that it did not.
            self._do(("DEL", self._request))
            raise

    def _send(self, name: str) -> None:
        with _reaching("broker"):
            self._app.tasks[name].apply_async(task_id=self.id)

    def send_again(self, quiet_for: float) -> None:
        """Send another message if no worker has had one for that many seconds."""
        name, heard = self._get("name", "heard") or (b"", 0)
        if name and time.time() - float(heard) > quiet_for and name.decode() in self._app.tasks:
            self._do(("HSET", self._request, "heard", time.time()))
            self._send(name.decode())

    def resend_neighbours(self, name: str, quiet_for: float) -> None:
        """Check the few runs of a graph that were checked longest ago, in case no caller is waiting."""
        index, now = self._pending(name), time.time()
        with _reaching():
            for id in self._redis.zrangebyscore(index, 0, now - quiet_for, start=0, num=3):
                other = Record(self._app, id.decode())
                if other.is_pending():
                    self._redis.zadd(index, {id: now}, xx=True)
                    other.send_again(quiet_for)
                else:
                    self._redis.zrem(index, id)

    def _pending(self, name: str) -> str:
        return f"{self._prefix}pending-{name}"

    def is_pending(self) -> bool:
        """Whether the run has yet to end. If Celery has ended its task behind our back, it ends here."""
        fields = self._get("name")
        if fields is None:
            return False
        with _reaching():
            task = self._app.backend.get_task_meta(self.id, cache=False)
        if task["status"] not in states.PROPAGATE_STATES:
            return True
        name, cause = fields[0].decode(), task["result"]
        error = DeliveryError(
            f'The worker that got this run has no graph "{name}". Every worker on its queue must import the '
            "module that calls register_graph."
            if isinstance(cause, NotRegistered)
            else f'Celery stopped this run of "{name}": {cause!r}. Read the thread to see how far it came.'
        )
        self.end([("error", pack_error(error))])
        return False

    def arrive(self) -> tuple[bytes, int] | None:
        """The request, and how many messages have reached a worker and not gone back, with this one."""
        replies = self._do(
            ("HGET", self._request, "request"),
            ("HINCRBY", self._request, "unreturned", 1),
            ("HSET", self._request, "heard", time.time()),
            ("EXPIRE", self._request, _DAY),
        )
        return (replies[0], replies[1]) if replies else None

    def go_back(self) -> None:
        self._do(("HINCRBY", self._request, "unreturned", -1))

    def waited(self, reason: str) -> float:
        """The seconds since the run was first held up for this reason. Any other reason ends an `OUTAGE`."""
        now, over = time.time(), [] if reason == OUTAGE else [("HDEL", self._request, OUTAGE)]
        replies = self._do(("HSETNX", self._request, reason, now), ("HGET", self._request, reason), *over)
        return now - float(replies[1]) if replies else 0

    def deliveries(self) -> int:
        return int((self._get("deliveries") or [0])[0] or 0)

    def predecessor(self, thread_id: str) -> "Record | None":
        """The other run that was last to begin on the thread. Only the thread's holder may ask."""
        with _reaching():
            id = self._redis.get(self._thread(thread_id))
        return Record(self._app, id.decode()) if id and id.decode() != self.id else None

    def begin(self, thread_id: str) -> int | None:
        """Note that the run is about to change the thread, which it holds. Return its count of deliveries."""
        replies = self._do(
            ("HINCRBY", self._request, "deliveries", 1),
            ("HDEL", self._request, OUTAGE),
            ("SET", self._thread(thread_id), self.id, "EX", _DAY),
        )
        return replies[0] if replies else None

    def _thread(self, thread_id: str) -> str:
        return f"{self._prefix}thread-{digest(thread_id)}"

    def publish(self, events: Sequence[Event]) -> None:
        self._do(*self._adding(events), ("EXPIRE", self._progress, _DAY))

    def end(self, events: Sequence[Event]) -> None:
        """Publish the last events, and delete the request with the context in it."""
        if fields := self._get("keep", "name"):
            self._do(
                *self._adding(events),
                ("EXPIRE", self._progress, fields[0]),
                ("ZREM", self._pending(fields[1].decode()), self.id),
                ("DEL", self._request),
            )

    def _adding(self, events: Sequence[Event]) -> list[Sequence[Any]]:
        return [("XADD", self._progress, "*", *event) for event in events]

    def exists(self) -> bool:
        with _reaching():
            return bool(self._redis.exists(self._request, self._progress))

    def read(self, after: bytes, seconds: float) -> list[tuple[bytes, str, bytes]]:
        """The next events, each after its position, waiting that long for the first."""
        with _reaching():
            block = max(0, round(seconds * 1000)) or None  # To Redis, 0 is for ever.
            streams = self._redis.xread({self._progress: after}, count=self.PAGE, block=block)
        entries = streams[0][1] if streams else ()
        return [(at, kind.decode(), data) for at, event in entries for kind, data in event.items()]
