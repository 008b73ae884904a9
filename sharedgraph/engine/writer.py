"""Checks what a node returned, and turns it into writes and routes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.control import END, START, UNSET, Command, Send
from sharedgraph.engine.job import Job, ToParent
from sharedgraph.engine.plan import Packet
from sharedgraph.errors import InvalidMessageError, InvalidUpdateError, nearest
from sharedgraph.state.arguments import without_entries
from sharedgraph.state.entries import Pending, SharedWrite
from sharedgraph.state.merge import Rejected, State, Write
from sharedgraph.state.reducers import Overwrite, with_ids
from sharedgraph.state.schema import Key, fields_of
from sharedgraph.storage.deltas import Blob, pack

_MAY_OVERWRITE = frozenset({dict, Overwrite})


class Writer(Job):
    """A job whose result is an update. An input and an `update_state` are read in the same way."""

    sent = False
    arg: Any = None  # What a `Send` gave it.
    shown: Sequence[tuple[str, Any]] = ()  # Its update as returned, for the `updates` stream.
    writes: Sequence[Write] = ()
    shared: Sequence[SharedWrite] = ()
    goto: Sequence[str] = ()
    sends: Sequence[Packet] = ()
    merged: State | None = None  # The state after this task, if it is alone and that is known already.
    speaker: str | None = None  # Who writes in its name, if not the node.
    _first_send: Blob | None = None

    @property
    def label(self) -> str:
        return self.speaker or ("the input" if self.node.name == START else f'node "{self.node.name}"')

    def accept(self, output: Any) -> None:
        """Check what the node returned, and encode it as it now is."""
        self.shown, self.writes, self.shared = [], [], ()
        if type(output) is dict:
            self._write(output.items())
            return
        parts = (
            output
            if isinstance(output, (list, tuple)) and any(isinstance(p, (Command, Send)) for p in output)
            else [output]
        )
        if escaping := [part for part in parts if isinstance(part, Command) and part.graph is not None]:
            raise self._escape(escaping)
        for part in parts:
            if isinstance(part, Command):
                if part.resume is not UNSET:
                    raise InvalidUpdateError(
                        f"{self.label} returned Command(resume=...), which is only for a run's input."
                    )
                self._write(self._pairs(part.update, in_command=True))
                self.go(part.goto if isinstance(part.goto, (list, tuple)) else [part.goto or END], "goto")
            elif isinstance(part, Send):
                self.go([part], "Send")
            else:
                self._write(self._pairs(part))

    def _pairs(self, update: Any, in_command: bool = False) -> Iterable[tuple[str, Any]]:
        if update is None:
            return ()
        if isinstance(update, Mapping):
            return update.items()
        if (
            in_command
            and isinstance(update, (list, tuple))
            and all(isinstance(p, (list, tuple)) and len(p) == 2 for p in update)
        ):
            return update
        fields = fields_of(update, self.run.program.keys)
        if fields is None:
            raise InvalidUpdateError(
                f"An update is a dict of state keys, a Command or None, "
                f"but {self.label} gave {type(update).__name__}."
            )
        return fields.items()

    def _escape(self, commands: list[Command[Any]]) -> BaseException:
        if any(command.graph != Command.PARENT for command in commands):
            return InvalidUpdateError(f"{self.label} returned a Command whose graph is not Command.PARENT.")
        if self.run.parent is None:
            return InvalidUpdateError(
                f"{self.label} returned a Command for the parent graph, but there is none."
            )
        return ToParent([Command(update=command.update, goto=command.goto) for command in commands])

    def _write(self, pairs: Iterable[tuple[str, Any]]) -> None:
        run = self.run
        at_start = self.node.name == START
        keys, blobs = run.program.keys, run.state.blobs
        shown, writes = self.shown, self.writes
        assert isinstance(shown, list) and isinstance(writes, list)
        for pair in pairs:
            name, value = pair
            key = keys.get(name)
            if key is None:
                self._drop(name)
                continue
            if (
                at_start
                and self.speaker is None
                and (name not in run.program.input.keys or (key.shared and run.parent))
            ):
                continue
            if key.shared:
                self._write_shared(name, value, shown)
                continue
            shown.append(pair)
            if key.holds_messages or type(value) in _MAY_OVERWRITE:
                value = self._prepare(key, value)
            blob = None
            if blobs is not None or self.node.cache:
                data = encode(value, f'the key "{name}" from {self.label}')
                # What a reducer adds is unlike the value, unless it is the whole value again.
                like = run.like(name, at_start)
                blob = pack(data, None if like and key.reducer and len(data) * 2 < len(like[1]) else like)
            writes.append((name, value, blob))

    def _write_shared(self, name: str, value: Any, shown: list[tuple[str, Any]]) -> None:
        entries = self.run.entries[name]
        namespace = entries.namespace
        if type(value) is Pending:
            namespace, value = value.namespace, dict(value)
        if namespace == entries.namespace:  # Whoever resumes is not shown another's entries.
            shown.append((name, value))
        if edits := entries.edits(value, self.label):
            self.shared = (*self.shared, (name, namespace, edits))

    def _prepare(self, key: Key, value: Any) -> Any:
        if key.reducer and type(value) is dict and len(value) == 1 and "__overwrite__" in value:
            value = Overwrite(value["__overwrite__"])
        try:
            if type(value) is not Overwrite:
                return with_ids(value) if key.holds_messages else value
            if key.holds_messages:
                return Overwrite(with_ids(value.value))
        except InvalidMessageError as error:
            raise InvalidMessageError(f'In "{key.name}" from {self.label}: {error}') from None
        return value if key.reducer else value.value

    def _drop(self, name: str) -> None:
        """Let an undeclared key go where JS's filtering is meant, and raise where it would lose data."""
        program = self.run.program
        if program.drops_unknown_keys or name in self.passed_keys:
            return
        if self.sent and name in (self.arg if isinstance(self.arg, Mapping) else fields_of(self.arg) or ()):
            return
        if (
            self.node.name == START
            and not self.speaker
            and (self.run.parent or program.input is not program.state)
        ):
            return
        raise InvalidUpdateError(
            f"{self.label} wrote {name!r}, which is not a key of the state. {nearest(name, program.keys)} "
            'Declare it, or use compile(unknown_keys="drop") to ignore such keys as JS does.'
        )

    def go(self, targets: Iterable[Any], how: str) -> None:
        program, blobs = self.run.program, self.run.state.blobs
        goto, sends = list(self.goto), list(self.sends)
        for target in targets:
            is_send = isinstance(target, Send)
            if not is_send and target == END:
                continue
            name = target.node if is_send else target
            if type(name) is not str or name not in program.nodes or name == START:
                name = program.node(name, f"The {how} of {self.label}", but=START).name
            if not is_send:
                goto.append(name)
            elif blobs is None and not self.node.cache:
                sends.append((name, target.arg, b""))
            else:
                # Arguments often repeat a large key of the state, or each other.
                like = self._first_send or max(
                    (blobs or {}).values(), key=lambda blob: len(blob[1]), default=None
                )
                arg = without_entries(target.arg, self.run.entries) if self.run.entries else target.arg
                blob = pack(encode(arg, f'the argument that {self.label} sent to "{name}"'), like)
                self._first_send = self._first_send or blob
                sends.append((name, target.arg, blob[0]))
        self.goto, self.sends = goto, sends

    def preview(self) -> State:
        """The state with this task's writes alone. For a lone task that is the step's result too."""
        run = self.run
        if self.merged:
            return self.merged
        alone = len(run.tasks) == 1
        try:
            state = run.state.merge(run.program.keys, [self], run.program.validate, preview=not alone)
        except Rejected as rejected:
            raise rejected.error from rejected.error.__cause__
        self.merged = state if alone else None
        return state
