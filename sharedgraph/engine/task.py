"""One node's part in a step: call it, or take its saved or cached result, and ask its routers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sharedgraph.codec import decode, encode
from sharedgraph.control import Send
from sharedgraph.engine.plan import Router
from sharedgraph.engine.sink import Stopped
from sharedgraph.engine.writer import Writer
from sharedgraph.errors import UnknownNodeError
from sharedgraph.messages import BaseMessage
from sharedgraph.state.entries import SharedWrite, changes_for, load_entry
from sharedgraph.state.merge import Rejected, Write
from sharedgraph.storage.cache import CacheKey
from sharedgraph.storage.deltas import Blob, Ref, pack, read
from sharedgraph.storage.rows import Namespace, TaskRow


class Task(Writer):
    cached = False
    _cache_key: CacheKey | None = None
    _hit: TaskRow | None = None

    @property
    def input(self) -> Any:
        return self.arg if self.sent else self.run.view(self.node.schema, self.run.state, self.run.entries)

    async def work(self) -> None:
        node, failures = self.node, 0
        listened = self.run.sinks and self.action and self.streams("messages")
        if listened:
            given = self.arg if self.sent else self.run.state.values
            values = given.values() if isinstance(given, Mapping) else [given]
            self.run.tree.streamed.update([message.id or id(message) for message in _messages_in(values)])
        while True:
            try:
                if self._hit:
                    self.restore(self._hit)
                elif self.action:
                    self.accept(await self.call(self.action, self.input))
                    if self._cache_key:
                        self._remember(self._cache_key)
                if listened:
                    self._stream_new_messages()
                if node.routers:
                    await self.route()
                return
            except Exception as error:
                failures += 1
                policy = next((policy for policy in node.retry if policy.covers(error)), None)
                if policy is None or failures >= policy.max_attempts:
                    raise
            await self.host.sleep(policy.delay(failures))
            if self.abandoned:
                raise Stopped
            self.rewind()

    def _stream_new_messages(self) -> None:
        """As in JS, the `messages` stream also has the messages that a node made without a model."""
        streamed = self.run.tree.streamed
        for message in _messages_in([value for _, value, _ in self.writes]):
            if message.type != "remove" and (message.id or id(message)) not in streamed:
                self.emit_message(message)

    def rewind(self) -> None:
        super().rewind()
        self.goto = self.sends = ()
        self.merged = None

    def look_up(self) -> bool:
        """Say whether the cache has this task's result."""
        run, policy = self.run, self.node.cache
        if not (policy and run.cache and self.action) or self.status == "done":
            return False
        from hashlib import blake2b

        keyed = policy.key_func(self.input) if policy.key_func else self.input
        data = encode(
            dict(sorted(keyed.items(), key=repr)) if type(keyed) is dict else keyed,
            f"the cache key of {self.label}",
        )
        self._cache_key = CacheKey(
            (self.node.name, _Identity(self.action.source)), run.whole_scope(), blake2b(data).digest()
        )
        self._hit = run.cache.get(self._cache_key)
        return self._hit is not None

    def _remember(self, key: CacheKey) -> None:
        run, policy = self.run, self.node.cache
        assert policy and run.cache
        # A person's answer is not to be reused, and the key does not cover a subgraph's shared entries.
        if not (self.answers or self.used_scope or run.tree.answers):
            row = self._result_row(0)
            update, sends = (
                tuple((name, read(ref)) for name, ref in refs) for refs in (row.update, row.sends)
            )
            shared = tuple((name, namespace, read(ref)) for name, namespace, ref in row.shared)
            run.cache.put(key, replace(row, update=update, sends=sends, shared=shared), policy.ttl)

    async def route(self) -> None:
        run, state = self.run, self.preview()
        entries = await run.read_entries(self.host) if self.wrote_shared else run.entries
        if self.shared:
            changes = changes_for(run.program.keys, [self])
            try:
                entries = {name: each.after(changes, predict=True) for name, each in entries.items()}
            except Rejected as rejected:
                raise rejected.error from rejected.error.__cause__
        for router in self.node.routers:
            chosen = await self.call(router.action, run.view(router.schema, state, entries), inline=True)
            targets = chosen if isinstance(chosen, (list, tuple)) else [chosen]
            self.go(targets if router.paths is None else [self._follow(router, t) for t in targets], "router")

    def _follow(self, router: Router, label: Any) -> Any:
        assert router.paths is not None
        if isinstance(label, Send):
            return label
        try:
            return router.paths[label]
        except (KeyError, TypeError):
            raise UnknownNodeError(
                f"The router of {self.label} returned {label!r}, but its paths are {list(router.paths)}."
            ) from None

    def row(self, checkpoint: int) -> TaskRow:
        if self.status == "done" or self.action is None:
            return self._result_row(checkpoint)
        return super().row(checkpoint)

    def _result_row(self, checkpoint: int) -> TaskRow:
        row = self.final_row(checkpoint)
        row.status, row.answers = self.status, self.answers
        if self.status == "failed":
            row.error = super().row(checkpoint).error
        else:
            row.goto = tuple(self.goto)
            row.sends = tuple([(name, ref) for name, _, ref in self.sends])
        row.shared = dump_shared(self.shared)
        return row

    def final_row(self, checkpoint: int) -> TaskRow:
        """What history keeps of it once its step is complete."""
        update = tuple([(name, blob[0]) for name, _, blob in self.writes if blob])
        row = TaskRow(self.run.ns, checkpoint, self.key, "done", update)
        if self.saved:
            row.questions, row.error = self.saved.questions, self.saved.error
        return row

    def resume_from(self, row: TaskRow) -> None:
        super().resume_from(row)
        program = self.run.program
        # A result that names a key or a node which the graph has since lost is worked out again.
        fits = all(name in program.keys for name, *_ in (*row.update, *row.shared)) and all(
            name in program.nodes for name in (*row.goto, *[name for name, _ in row.sends])
        )
        if fits and (row.status == "done" or self.action is None):
            self.restore(row)
            self.status = "done" if row.status == "done" else "due"

    def restore(self, row: TaskRow) -> None:
        """Take over a result that was saved or cached."""
        keys = self.run.program.keys
        self.cached, self.goto = True, row.goto
        self.writes = load_writes(row)
        self.sends = [self.run.packet(name, _blob(ref)[0]) for name, ref in row.sends]
        self.shared = load_shared(row)
        shown = [(name, value) for name, value, _ in self.writes]
        for name, namespace, edits in self.shared:
            # On a thread with several users, the one who resumes is not shown another's entries.
            if namespace == self.run.entries[name].namespace:
                load = (lambda _, __, data: decode(data)) if keys[name].entry_reducer else load_entry
                shown.append(
                    (name, {entry: data and load(keys[name], entry, data) for entry, data in edits.items()})
                )
        self.shown = shown


def _messages_in(values: Iterable[Any]) -> list[BaseMessage]:
    lists = [value if isinstance(value, list) else [value] for value in values]
    return [item for items in lists for item in items if isinstance(item, BaseMessage)]


@dataclass(eq=False)
class Recorded:
    """An update as a row has it, with no task behind it."""

    label: str
    writes: Sequence[Write] = ()
    shared: Sequence[SharedWrite] = ()


def dump_shared(shared: Sequence[SharedWrite]) -> tuple[tuple[str, Namespace, Ref], ...]:
    return tuple(
        (name, namespace, pack(encode({entry: data and data.decode() for entry, data in edits.items()}))[0])
        for name, namespace, edits in shared
    )


def load_shared(row: TaskRow) -> list[SharedWrite]:
    return [
        (name, namespace, {entry: text and text.encode() for entry, text in decode(read(ref)).items()})
        for name, namespace, ref in row.shared
    ]


def load_writes(row: TaskRow) -> list[Write]:
    blobs = [(name, _blob(ref)) for name, ref in row.update]
    return [(name, decode(blob[1], f'an update to "{name}"'), blob) for name, blob in blobs]


def _blob(ref: Ref) -> Blob:
    return pack(ref) if isinstance(ref, bytes) else (ref, read(ref))


class _Identity:
    """Keys a cache by which function a node has, whether or not that is hashable."""

    def __init__(self, source: object) -> None:
        self._source = source

    def __hash__(self) -> int:
        return id(self._source)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._source is self._source
