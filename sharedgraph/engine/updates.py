"""Checks what a node returned, or what an input or an edit gives, and makes a `TaskResult` of it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sharedgraph.codec import encode
from sharedgraph.codec.fields import is_model
from sharedgraph.control import END, START, UNSET, Command, Send, TimeoutPolicy, targets_of
from sharedgraph.engine.handoffs import hand_up
from sharedgraph.engine.result import TaskResult
from sharedgraph.engine.run import Run
from sharedgraph.engine.shared import unread_items
from sharedgraph.engine.signals import Handoff
from sharedgraph.engine.task import Task
from sharedgraph.errors import InvalidMessageError, InvalidUpdateError, nearest
from sharedgraph.program.model import Packet
from sharedgraph.state.conversations import all_have_ids
from sharedgraph.state.entries import Entries, SharedWrite
from sharedgraph.state.handouts import Pending, fill
from sharedgraph.state.isolation import ATOMS, are_equal, copy_value
from sharedgraph.state.marks import is_literal
from sharedgraph.state.merge import State
from sharedgraph.state.message_list import blob_if_it_continues
from sharedgraph.state.origins import Extent
from sharedgraph.state.reducers import Overwrite, with_ids
from sharedgraph.state.schema import Key, fields_of, key_with_alias
from sharedgraph.state.view import StateView
from sharedgraph.storage.deltas import INLINE_BYTES, Blob, pack

_MAY_OVERWRITE = frozenset({dict, Overwrite})


class UpdateReader:
    """Builds one result. `task` is the task that returned the update, or START's for an input.

    An edit has no task.
    """

    __slots__ = ("_encodes", "_is_input", "_run", "_task", "result")

    def __init__(self, run: Run, label: str, task: Task | None = None, result: TaskResult | None = None):
        self._run = run
        self._task = task
        self._is_input = task is not None and task.node.action is None
        self._encodes = run.committer is not None or (task is not None and task.node.cache is not None)
        self.result = result or TaskResult(label)

    def read(self, output: Any) -> TaskResult:
        """Take in an update, a command, or a list of those. Each value is copied as it now is."""
        if type(output) is dict:
            self._write(output.items(), output)
            return self.result
        if output is None:
            return self.result
        parts = [output]
        if isinstance(output, (list, tuple)) and any(isinstance(part, (Command, Send)) for part in output):
            parts = list(output)
        handoffs = [part for part in parts if _is_handoff(part)]
        if handoffs:
            self._check_handoffs(handoffs)
        for part in parts:
            if not _is_handoff(part):
                self._read_part(part)
        if handoffs:
            raise Handoff(self._hand_up(handoffs))
        return self.result

    def _read_part(self, part: Any) -> None:
        if isinstance(part, Send):
            self.result.add_routes(*self.routes([part], "Send"))
            return
        if not isinstance(part, Command):
            self._write_all(part)
            return
        if part.resume is not UNSET:
            raise InvalidUpdateError(
                f"{self.result.label} returned Command(resume=...), which is only for a run's input."
            )
        self._write_all(part.update, in_command=True)
        self.result.add_routes(*self.routes(targets_of(part), "goto"))

    def _write_all(self, update: Any, in_command: bool = False) -> None:
        # A view that reaches the outermost graph from outside is another run's, and is copied like any input.
        trusted = self._run.parent or (self._task and not self._is_input)
        if type(update) is StateView and trusted:
            for name, value, is_own in unread_items(update, self._run.shared):
                self._write([(name, value)], update, is_own)
            return
        pairs = update_pairs(update, self._run.call.program.keys, self.result.label, in_command)
        self._write(pairs, update if is_model(type(update)) else dict(pairs))

    def _write(self, pairs: Iterable[tuple[str, Any]], update: Any, is_own: bool = False) -> None:
        """Write these keys of `update`. A value that `is_own` never left the engine, so needs no copy."""
        run = self._run
        shared = run.shared
        result = self.result
        called_graphs = self._task and self._task.progress
        for name, value in pairs:
            key = shared.keys.get(name)
            if key is None:
                key = key_with_alias(shared.keys, name)
                if key is None:
                    self._drop(name)
                    continue
                name = key.name
            if self._is_input and (name not in run.call.program.input.keys or (key.shared and run.parent)):
                continue
            if key.shared:
                self._write_shared(name, value, update)
                continue
            if not (type(value) in ATOMS or is_own):
                if name in shared.lent:
                    value = self._strip_lent(name, value, update)
                value = copy_value(value)
            result.shown.append((name, value))
            if called_graphs and not key.reducer and self._is_handed_back(name, value):
                result.add_unchanged(name)
            if key.holds_messages or type(value) in _MAY_OVERWRITE:
                if is_own and (blob := self._saved_conversation(key, value)):
                    result.writes.append((name, value, blob))
                    continue
                value = self._prepare(key, value, is_own)
            result.writes.append(
                (name, value, self._encode(key, value) if self._encodes and not key.untracked else None)
            )

    def _is_handed_back(self, name: str, value: Any) -> bool:
        """Whether a graph that the task called, beside other tasks, returned this key as it got it."""
        task = self._task
        if not (task and task.progress and name in task.progress.passed_keys and len(self._run.tasks) > 1):
            return False
        given = task.position.state.values
        if task.packet:
            _, arg, _ = task.packet
            given = arg if isinstance(arg, dict) else fields_of(arg) or {}
        if name in given:
            return _is_same(given[name], value)
        keys = [program.keys[name] for program in task.node.subgraphs if name in program.keys]
        return any(key.default and _is_same(key.default(), value) for key in keys)

    def _similar_state(self) -> State:
        """The state that the update is likely to repeat. For a subgraph's input, that is its parent's."""
        run = self._run
        return (run.parent if self._is_input and run.parent else run).position.state

    def _saved_conversation(self, key: Key, value: Any) -> Blob | None:
        if not (key.holds_messages and self._run.committer) or self._run.shared.validate:
            return None
        return blob_if_it_continues(value, self._similar_state().values.get(key.name))

    def _encode(self, key: Key, value: Any) -> Blob:
        state = self._similar_state()
        like = state.blobs.get(key.name) if state.blobs else None
        if like and value is state.values.get(key.name, UNSET):
            return like  # It was handed on unread.
        data = encode(value, f'the key "{key.name}" from {self.result.label}')
        if len(data) <= INLINE_BYTES:
            return data, data
        # What a reducer adds is unlike the value, unless it is the whole value again.
        if like and key.reducer and len(data) * 2 < len(like[1]):
            like = None
        return pack(data, like)

    def _strip_lent(self, name: str, value: Any, update: Any) -> Any:
        shared = self._run.shared
        entries = shared.lent[name]
        writer = "" if self._is_input else self.result.label
        return shared.handouts.strip(value, entries, writer, extent_of(update, self._task, entries))

    def _write_shared(self, name: str, value: Any, update: Any) -> None:
        shared = self._run.shared
        entries = shared.entries[name]
        namespace = entries.namespace
        receipt = None
        token = shared.tokens.get(name, "")
        extent = extent_of(update, self._task, entries)
        if type(value) is Pending:
            namespace = value.namespace
            receipt = value.receipt
            token = value.token
            extent = Extent.PART  # Its copies were taken out before it was saved.
            value = dict(value)
        if edits := shared.handouts.edits(value, entries, self.result.label, extent):
            self.result.add_shared(SharedWrite(name, namespace, edits, receipt, token))
        if namespace == entries.namespace:  # Whoever resumes is not shown another's entries.
            self.result.shown.append((name, fill(value, entries)))

    def _prepare(self, key: Key, value: Any, is_own: bool) -> Any:
        if key.reducer and type(value) is dict and len(value) == 1 and "__overwrite__" in value:
            value = Overwrite(value["__overwrite__"])
        overwrites = type(value) is Overwrite
        if overwrites:
            value = value.value
        if key.holds_messages:
            if is_own and not all_have_ids(value):
                value = copy_value(value)
            try:
                value = with_ids(value)
            except InvalidMessageError as error:
                raise InvalidMessageError(f'In "{key.name}" from {self.result.label}: {error}') from None
        return Overwrite(value) if overwrites and key.reducer else value

    def _drop(self, name: str) -> None:
        """Let an undeclared key go where JS's filtering is meant, and raise where it would lose data."""
        program = self._run.call.program
        task = self._task
        if program.drops_unknown_keys or (task and task.progress and name in task.progress.passed_keys):
            return
        if task and task.packet:
            _, arg, _ = task.packet
            if name in (arg if isinstance(arg, Mapping) else fields_of(arg) or ()):
                return
        if self._is_input and (self._run.parent or program.input is not program.state):
            return
        raise InvalidUpdateError(
            f"{self.result.label} wrote {name!r}, which is not a key of the state. "
            f"{nearest(name, program.keys)} "
            'Declare it, or use compile(unknown_keys="drop") to ignore such keys as JS does.'
        )

    def routes(self, targets: Iterable[Any], how: str) -> tuple[list[str], list[Packet]]:
        """Check where a command or a router leads: the nodes, and the sends."""
        program = self._run.call.program
        goto: list[str] = []
        sends: list[Packet] = []
        copies: dict[int, Any] = {}
        like: Blob | None = None
        for target in targets:
            is_send = isinstance(target, Send)
            if not is_send and target == END:
                continue
            name = target.node if is_send else target
            if type(name) is not str or name not in program.nodes or name == START:
                name = program.node(name, f"The {how} of {self.result.label}", but=START).name
            if not is_send:
                goto.append(name)
                continue
            arg = self._run.shared.capture(target.arg, copies)
            saved = program.tracked(arg) if self._encodes else None
            if target.timeout is not None:
                arg = Send(name, arg, timeout=TimeoutPolicy.coerce(target.timeout))
                saved = replace(arg, arg=saved)
            if not self._encodes:
                sends.append((name, arg, b""))
                continue
            # Arguments often repeat a large key of the state, or each other.
            data = encode(saved, f'the argument that {self.result.label} sent to "{name}"')
            blob = pack(data, like or self._largest_blob())
            like = like or blob
            sends.append((name, arg, blob[0]))
        return goto, sends

    def _largest_blob(self) -> Blob | None:
        blobs = self._run.position.state.blobs or {}
        return max(blobs.values(), key=lambda blob: len(blob[1]), default=None)

    def _check_handoffs(self, commands: list[Command[Any]]) -> None:
        label = self.result.label
        if any(command.graph != Command.PARENT for command in commands):
            raise InvalidUpdateError(f"{label} returned a Command whose graph is not Command.PARENT.")
        if self._run.parent is None:
            raise InvalidUpdateError(f"{label} returned a Command for the parent graph, but there is none.")

    def _hand_up(self, commands: list[Command[Any]]) -> list[Command[Any]]:
        """The commands for the parent, and after them what the node returned beside them."""
        if self._task:
            self._task.set_result(self.result)
        handed = [replace(command, graph=None) for command in commands]
        return handed + hand_up(self._run, [self.result], keys_written(self._run, handed, self.result.label))


def keys_written(run: Run, commands: Iterable[Command[Any]], writer: str) -> set[str]:
    """The keys of the parent graph that these commands write."""
    assert run.parent
    keys = run.parent.call.program.keys
    return {name for command in commands for name, _ in update_pairs(command.update, keys, writer, True)}


def update_pairs(
    update: Any, keys: Mapping[str, Key], writer: str, in_command: bool = False
) -> list[tuple[str, Any]]:
    """An update in any of its forms, as keys and values. Only a command may give a list of pairs."""
    if update is None:
        return []
    if isinstance(update, Mapping):
        return list(update.items())
    if in_command and isinstance(update, (list, tuple)) and all(map(_is_pair, update)):
        return list(update)
    fields = fields_of(update, keys)
    if fields is None:
        raise InvalidUpdateError(
            f"An update is a dict of state keys, a Command or None, "
            f"but {writer} gave {type(update).__name__}."
        )
    return list(fields.items())


def extent_of(update: Any, task: Task | None, entries: Entries) -> Extent:
    """Whether an update, a dict or a model, has every key that its node was given. Only a reducer cares."""
    if task is None or not entries.key.entry_reducer:
        return Extent.PART
    values = task.position.state.values
    given = [name for name, key in task.node.schema.keys.items() if key.shared or name in values]
    written = update if isinstance(update, dict) else update.model_fields_set
    if len(given) < 2 or not all(name in written for name in given):
        return Extent.PART
    if written is not update:
        return Extent.MODEL
    if is_model(task.node.schema.cls):
        return Extent.DUMP
    is_spelt = any(name == entries.key.name and is_literal(name) for name in update)
    return Extent.PART if is_spelt else Extent.PARSED


def _is_same(before: Any, after: Any) -> bool:
    return type(before) is type(after) and are_equal(before, after)


def _is_pair(item: Any) -> bool:
    return isinstance(item, (list, tuple)) and len(item) == 2


def _is_handoff(part: Any) -> bool:
    return isinstance(part, Command) and part.graph is not None
