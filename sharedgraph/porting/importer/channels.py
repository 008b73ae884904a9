"""Turns what a JS channel holds, or is sent, into a stored value of the port."""

import marshal
from collections.abc import Iterable
from typing import Any, NamedTuple
from uuid import NAMESPACE_OID

from sharedgraph.codec import encode
from sharedgraph.messages import to_messages
from sharedgraph.porting.importer.ids import uuid5
from sharedgraph.porting.importer.records import ThreadError
from sharedgraph.porting.importer.typed import fit
from sharedgraph.porting.js_values import UNDEFINED, from_js
from sharedgraph.porting.renames import Renames
from sharedgraph.program.model import Node, Program
from sharedgraph.state.reducers import Overwrite
from sharedgraph.state.schema import Key, describe_invalid
from sharedgraph.storage.deltas import Blob, Ref, extend, pack

_MADE_IDS = str(NAMESPACE_OID)
_LIST_HEADER = 5  # What `marshal` puts before a list's items.


class _Converted(NamedTuple):
    source: bytes
    blob: Blob


class Channels:
    """Serves one thread, whose values must come oldest first to be stored as differences.

    A name that the port lacks is left as it is, and a value that does not fit its type is listed in
    `misfits`. Those only matter if the thread's future depends on them, which the caller knows.
    """

    def __init__(self, thread_id: str, renames: Renames) -> None:
        self._thread_id, self.renames = thread_id, renames
        self.misfits: dict[tuple[str, Ref], str] = {}
        self.js_names: dict[tuple[Program | None, str], str] = {}
        self._latest: dict[tuple[Program | None, str], _Converted] = {}
        self._like: dict[tuple[str, int], Blob] = {}
        self._ids_made = 0

    def key(self, program: Program | None, name: str) -> Key:
        found = self.renames.find(name, program.keys) if program else None
        return program.keys[found] if program and found else Key(name)

    def node(self, program: Program | None, name: str) -> str:
        node = (self.renames.find(name, program.nodes) if program else None) or name
        if self.js_names.setdefault((program, node), name) != name:
            raise ThreadError(f'Two of its nodes would become "{node}". Rename one.')
        return node

    def state(self, program: Program | None, key: Key, value: Any) -> Ref:
        """A key's value. The part that it has in common with its last one is not converted again."""
        source = marshal.dumps(value, 2)  # Unlike `==`, this tells 1 from true.
        latest = self._latest.get((program, key.name))
        if latest and latest.source == source:
            return latest.blob[0]
        blob = (latest and self._appended(key, latest, source, value)) or self._convert(key, value)
        self._latest[program, key.name] = _Converted(source, blob)
        self._like[key.name, len(blob[1]).bit_length()] = blob
        return blob[0]

    def _appended(self, key: Key, latest: _Converted, source: bytes, value: Any) -> Blob | None:
        old, blob = latest
        if not (
            source[:1] == old[:1] == bytes(blob[1])[:1] == b"["
            and source.startswith(old[_LIST_HEADER:], _LIST_HEADER)
        ):
            return None
        tail = self._convert(key, value[int.from_bytes(old[1:_LIST_HEADER], "little") :])
        sound = bytes(tail[1])[:1] == b"[" and self.misfits.keys().isdisjoint(
            [(key.name, blob[0]), (key.name, tail[0])]
        )
        return extend(blob, [tail]) if sound else None

    def _convert(self, key: Key, value: Any) -> Blob:
        value, misfit = self._typed(key, from_js(value))
        blob = self._pack(key.name, value)
        if misfit:
            self.misfits[key.name, blob[0]] = misfit
        return blob

    def _typed(self, key: Key, value: Any) -> tuple[Any, str | None]:
        try:
            if not key.holds_messages:
                return fit(self.renames.stored(value), key.hint, self.renames), None
            messages = to_messages([] if value is None else value)
        except ValueError as error:
            return (
                value,
                f'The value of "{key.name}" does not fit its type in the port: {describe_invalid(error)}',
            )
        for message in messages:
            if message.id is None:
                # Not random, so that a repeated import gives the same thread.
                self._ids_made += 1
                message.id = uuid5(_MADE_IDS, f"{self._thread_id}:{self._ids_made}")
        return messages, None

    def update(self, key: Key, value: Any) -> Ref:
        """What a task wrote to a key."""
        overwrites = type(value) is dict and value.keys() == {"__overwrite__"}
        value, misfit = self._typed(key, from_js(value["__overwrite__"] if overwrites else value))
        ref = self.plain(key.name, Overwrite(value) if overwrites and key.reducer else value)
        # A reducer's update need not have the type of its key.
        if misfit and (overwrites or key.holds_messages or key.joins_lists or not key.reducer):
            self.misfits[key.name, ref] = misfit
        return ref

    def result(self, task: str, hint: Any, value: Any) -> Any:
        """What a call of `task()` returned, as the port's task would have."""
        result, misfit = self._typed(Key(task, hint=hint), from_js(value))
        if misfit:
            raise ThreadError(misfit)
        return result

    def folded(self, key: Key, value: Any, parts: Iterable[Ref | None]) -> Ref:
        """What the port's reducer made of `parts`, which does not fit its type if one of them does not."""
        ref = self.plain(key.name, value)
        for part in parts:
            if part and (misfit := self.misfits.get((key.name, part))):
                self.misfits[key.name, ref] = misfit
        return ref

    def send(self, program: Program | None, packet: dict[str, Any]) -> tuple[str, Ref]:
        name, arg = self.node(program, packet["node"]), from_js(packet.get("args", UNDEFINED))
        misfit = None
        if program and name in program.nodes and type(arg) is dict:
            try:
                arg = self._argument(program, program.nodes[name], arg)
            except ValueError as error:
                misfit = f'The argument sent to "{name}" does not fit its type: {describe_invalid(error)}'
        ref = self.plain(name, arg)
        if misfit:
            self.misfits[name, ref] = misfit
        return name, ref

    def _argument(self, program: Program, node: Node, given: dict[str, Any]) -> Any:
        if given.keys() == {"lg_tool_call"}:  # `createAgent` sends the call alone.
            return {**given["lg_tool_call"], "type": "tool_call"}
        keys = {**program.keys, **(node.subgraphs[0].keys if node.subgraphs else {}), **node.schema.keys}
        arg = {}
        for name, value in given.items():
            name = self.renames.find(name, keys) or self.renames.given.get(name, name)
            value = self.renames.stored(value)
            arg[name] = fit(value, keys[name].hint, self.renames) if name in keys else value
        if "lg_tool_call" in arg:
            # `createReactAgent` sends each call beside the whole state. A ToolNode runs the last reply's.
            *earlier, reply = to_messages(arg["messages"])
            arg["messages"] = [*earlier, reply.model_copy(update={"tool_calls": [arg.pop("lg_tool_call")]})]
        schema = node.schema
        hint = node.action and node.action.hint
        takes_class = schema.cls and (
            schema is not program.state or hint in (schema.cls, schema.cls.__name__)
        )
        if takes_class and set(schema.required) <= arg.keys() <= schema.keys.keys():
            return schema.build(arg)
        return arg

    def plain(self, kind: str, value: Any) -> Ref:
        return self._pack(kind, value)[0]

    def _pack(self, kind: str, value: Any) -> Blob:
        """Store a value as its difference from the last of its kind and size.

        The size matters because copies of a whole conversation alternate with single messages.
        """
        data = encode(value, f'"{kind}"')
        place = kind, len(data).bit_length()
        blob = self._like[place] = pack(data, self._like.get(place))
        return blob
