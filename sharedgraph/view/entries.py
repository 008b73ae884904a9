"""Reads the shared entries that a thread's page shows: its owner's, and only the first of a large key."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sharedgraph.program.model import Program
from sharedgraph.storage.store import BaseStore
from sharedgraph.view.values import load

MAX_ENTRIES = 100


class SharedKey(NamedTuple):
    """A shared key. It has no `entries` if the thread's owner `lacks` a part of its scope."""

    name: str
    scope: tuple[str, ...]
    lacks: list[str]
    entries: dict[str, Any]
    has_more: bool


def shared_keys(program: Program, owner: Mapping[str, str]) -> list[SharedKey]:
    """Each shared key of the graph and its subgraphs, once."""
    return list({(key.name, key.scope): key for key in _shared_keys(program, owner, None)}.values())


def _shared_keys(program: Program, owner: Mapping[str, str], store: BaseStore | None) -> Iterator[SharedKey]:
    store = store or program.config.get("store", program.store)
    for key in program.shared:
        assert key.shared
        lacks = [name for name in key.shared.scope if name not in owner]
        records = []
        if store and not lacks:
            records = list(store.first_records(key.shared.namespace(key.name, owner), MAX_ENTRIES + 1))
        entries = {record.key: load(record.value) for record in records[:MAX_ENTRIES]}
        yield SharedKey(key.name, key.shared.scope, lacks, entries, len(records) > MAX_ENTRIES)
    for node in program.nodes.values():
        for subgraph in node.subgraphs:
            yield from _shared_keys(subgraph, owner, store)
