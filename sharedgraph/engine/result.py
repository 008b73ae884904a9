"""What a task, an input or an edit asks of its step, and how a row holds that."""

from collections.abc import Sequence
from typing import Any

from sharedgraph.codec import decode, encode
from sharedgraph.program.model import Packet
from sharedgraph.state.entries import SharedWrite
from sharedgraph.state.merge import State, Write
from sharedgraph.storage.deltas import Blob, Ref, pack, read
from sharedgraph.storage.notes import Notes
from sharedgraph.storage.rows import Namespace, TaskRow

_RECEIPT = ""  # No entry has this name. It holds the receipt, or a list of that and the token.


class TaskResult:
    """Checked writes and routes. Its values are the state's own, so users' code gets only copies of them."""

    __slots__ = ("cached", "goto", "label", "merged", "sends", "shared", "shown", "unchanged", "writes")

    def __init__(self, label: str, cached: bool = False) -> None:
        self.label = label  # Who wrote it, for errors.
        self.cached = cached  # It comes from the cache or an earlier call.
        self.shown: list[tuple[str, Any]] = []  # The update as it was returned, for streams.
        self.writes: list[Write] = []
        self.shared: tuple[SharedWrite, ...] = ()
        self.goto: Sequence[str] = ()
        self.sends: Sequence[Packet] = ()
        self.merged: State | None = None  # The state after it, if it is alone in its step and that is known.
        self.unchanged: tuple[
            str, ...
        ] = ()  # Plain keys that a graph only handed back. They yield to others.

    def add_unchanged(self, name: str) -> None:
        self.unchanged += (name,)

    def add_shared(self, write: SharedWrite) -> None:
        self.shared += (write,)

    def add_routes(self, goto: Sequence[str], sends: Sequence[Packet]) -> None:
        if goto:
            self.goto = [*self.goto, *goto]
        if sends:
            self.sends = [*self.sends, *sends]

    def keep_merged(self, state: State) -> None:
        self.merged = state

    def shared_landed(self) -> None:
        self.shared = ()

    def update_refs(self) -> tuple[tuple[str, Ref], ...]:
        refs = []
        for name, _, blob in self.writes:
            if blob:
                refs.append((name, blob[0]))
        return tuple(refs)

    def fill(self, row: TaskRow) -> TaskRow:
        """Put all of it in a new row."""
        row.update = self.update_refs()
        row.goto = tuple(self.goto)
        row.sends = tuple([(name, ref) for name, _, ref in self.sends])
        row.shared = dump_shared(self.shared)
        return row

    @classmethod
    def load(cls, label: str, row: TaskRow) -> "TaskResult":
        """The result in a row, as fresh objects."""
        result = cls(label, cached=True)
        for name, ref in row.update:
            blob = _blob(ref)
            value = decode(bytes(blob[1]), f'an update to "{name}"')
            result.writes.append((name, value, blob))
            result.shown.append((name, value))
        result.shared = load_shared(row)
        if row.notes:
            result.unchanged = tuple(Notes.load(row.notes).unchanged)
        result.goto = row.goto
        result.sends = [load_packet(name, _blob(ref)[0]) for name, ref in row.sends]
        return result


def load_packet(node: str, ref: Ref) -> Packet:
    return node, decode(read(ref), f'the argument sent to "{node}"'), ref


def dump_shared(writes: Sequence[SharedWrite]) -> tuple[tuple[str, Namespace, Ref], ...]:
    dumped = []
    for write in writes:
        texts: dict[str, Any] = {name: data and data.decode() for name, data in write.edits.items()}
        if write.token:
            texts[_RECEIPT] = [write.receipt, write.token]
        elif write.receipt:
            texts[_RECEIPT] = write.receipt
        dumped.append((write.key, write.namespace, pack(encode(texts))[0]))
    return tuple(dumped)


def load_shared(row: TaskRow) -> tuple[SharedWrite, ...]:
    writes = []
    for key, namespace, ref in row.shared:
        texts = decode(read(ref))
        receipt = texts.pop(_RECEIPT, None)
        token = ""
        if type(receipt) is list:
            receipt, token = receipt
        receipt = receipt or Notes.load(row.notes).receipt or None
        edits = {name: text and text.encode() for name, text in texts.items()}
        writes.append(SharedWrite(key, namespace, edits, receipt, token))
    return tuple(writes)


def _blob(ref: Ref) -> Blob:
    """A cached row holds each value whole, and a saver must get a long one as a delta."""
    return pack(ref) if isinstance(ref, bytes) else (ref, read(ref))
