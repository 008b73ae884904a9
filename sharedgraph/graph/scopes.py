"""Finds all that is kept for a scope, such as one user, to hand it over or to delete it."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from sharedgraph.codec import decode
from sharedgraph.errors import ConfigError, MissingScopeError, nearest
from sharedgraph.program.model import Program
from sharedgraph.scope import read_scope, scope_of, spellings, user_of
from sharedgraph.state.entry_cache import drop_copies
from sharedgraph.state.handouts import without_placeholders
from sharedgraph.storage.addresses import checkpoint_text, task_name
from sharedgraph.storage.cache import MemoryCache
from sharedgraph.storage.deltas import Ref, read
from sharedgraph.storage.items import moment, shared_entry
from sharedgraph.storage.rows import Checkpoint, Namespace, TaskRow
from sharedgraph.storage.saver import BUSY_TIMEOUT, BaseSaver, Lease, ThreadInfo
from sharedgraph.storage.sql.run_records import Request, RunRecord
from sharedgraph.storage.sql.saver import SqlSaver
from sharedgraph.storage.store import BaseStore


def export_scope(program: Program, given: Mapping[str, Any]) -> dict[str, Any]:
    scope = _scope(program, given)
    saver = program.saver
    entries = []
    threads = {}
    runs = {}
    for spelt in spellings(scope):
        for store in _stores(program):
            entries += [shared_entry(record, record.decoded()) for record in store.shared_records(spelt)]
        if isinstance(saver, BaseSaver):
            threads.update({info.thread_id: _export(saver, info, spelt) for info in saver.threads_of(spelt)})
        runs.update({run["run_id"]: run for run in _export_runs(saver, spelt)})
    owned = _owned_ids(saver, scope)
    for store in _stores(program):
        for namespace in _namespaces_of(store, owned):
            entries += [shared_entry(each, each.decoded()) for each in store.first_records(namespace, None)]
    if isinstance(saver, SqlSaver):
        for listed in saver.listings.of_scope(scope):
            if listed.saved and listed.thread_id not in threads:  # Its graph gives threads no owner.
                info = ThreadInfo(listed.thread_id, dict(listed.owner), moment(listed.updated))
                threads[info.thread_id] = _export(saver, info, {})
    exported = {"scope": scope, "entries": entries, "threads": [each for each in threads.values() if each]}
    if runs:
        exported["runs"] = list(runs.values())
    if isinstance(saver, SqlSaver):
        exported.update(_export_from_server(saver, scope, threads))
    return exported


def forget_scope(program: Program, given: Mapping[str, Any]) -> None:
    scope = _scope(program, given)
    saver = program.saver
    stores = _stores(program)
    owned = _owned_ids(saver, scope)
    if isinstance(saver, SqlSaver):
        # These may have no checkpoint yet, or a graph that gives its threads no owner.
        for listed in saver.listings.of_scope(scope):
            if not (listed.saved and user_of(saver.owner(listed.thread_id))):
                saver.delete_thread(listed.thread_id)
        for assistant in saver.assistants.of_scope(scope):
            saver.assistants.delete(assistant.id)
    for spelt in spellings(scope):
        _forget(program, spelt, stores)
    for store in stores:
        if namespaces := _namespaces_of(store, owned, expired=True):
            store.erase(namespaces, ())
            drop_copies(store, namespaces)
    if isinstance(saver, BaseSaver) and not any(map(saver.shares_database, stores)):
        saver.scrub()
    for store in stores:
        store.scrub()


def _owned_ids(saver: object, scope: Mapping[str, str]) -> dict[str, set[str]]:
    """The threads and assistants that a server has made for one user, by the scope key that names them."""
    if not (isinstance(saver, SqlSaver) and user_of(scope)):
        return {}
    return {
        "thread_id": {listed.thread_id for listed in saver.listings.of_scope(scope)},
        "assistant_id": {assistant.id for assistant in saver.assistants.of_scope(scope)},
    }


def _namespaces_of(store: BaseStore, owned: Mapping[str, set[str]], expired: bool = False) -> list[Namespace]:
    """The shared namespaces that go by such an id, and not by the user. Only their runs write there."""
    found = []
    for key, ids in owned.items():
        for namespace in store.namespaces(("scoped",), key, expired) if ids else ():
            scope = scope_of(namespace)
            if scope.get(key) in ids and user_of(scope) is None:
                found.append(namespace)
    return found


def _forget(program: Program, scope: Mapping[str, str], stores: list[BaseStore]) -> None:
    saver = program.saver
    timeout = program.config.get("busy_timeout", BUSY_TIMEOUT)
    while True:
        with ExitStack() as held:
            leases = []
            runs = []
            if isinstance(saver, BaseSaver):
                # A run that is under way would write back what it has read, so all must end first.
                # Taking the threads in order keeps two of these calls from waiting for each other.
                names = {info.thread_id for info in saver.threads_of(scope)}
                runs = _stop_runs(saver, scope, names)
                names.update(run.thread_id for run in runs)
                leases = [held.enter_context(saver.hold(name, timeout)) for name in sorted(names)]
                leases = [lease for lease in leases if scope.items() <= lease.owner.items()]
            for store in stores:
                namespaces = store.shared_namespaces(scope, expired=True)
                store.erase(namespaces, [each.thread_id for each in leases])
                drop_copies(store, namespaces)
                _fence_off(saver, store, leases)
            for cache in _caches(program):
                cache.clear(scope)
            if not isinstance(saver, BaseSaver):
                break
            if isinstance(saver, SqlSaver):
                saver.runs.forget(runs, scope)
            for lease in leases:
                saver.rewrite(lease, ())
        # A stalled process may have written just before its fence, and a graph that was left running in the
        # background writes for as long as it finds its thread.
        for store in stores if leases else ():
            store.erase(store.shared_namespaces(scope, expired=True), ())
        # A thread or a run that began meanwhile may have read the old entries, so look again.
        if not (saver.threads_of(scope, 0, 1) or _runs_of(saver, scope)):
            break


def _fence_off(saver: object, store: BaseStore, leases: Iterable[Lease]) -> None:
    """Stop a process that has stalled past its lease. Only a store in the saver's database checks leases."""
    if isinstance(saver, BaseSaver) and saver.durable and store.durable and not saver.shares_database(store):
        for lease in leases:
            store.apply([], lease.receipt("", 0).fence)


def _runs_of(saver: object, scope: Mapping[str, str]) -> list[RunRecord]:
    if isinstance(saver, SqlSaver):
        return saver.runs.of_scope(scope)
    return []


def _stop_runs(saver: BaseSaver, scope: Mapping[str, str], thread_ids: Iterable[str]) -> list[RunRecord]:
    """Cancel the recorded runs of the scope and of its threads, and return the scope's."""
    runs = _runs_of(saver, scope)
    if isinstance(saver, SqlSaver):
        for run in runs:
            if not run.ended:
                saver.runs.stop_for_deletion(run.thread_id, run.key)
        for thread_id in thread_ids:
            saver.runs.stop_for_deletion(thread_id)
    return runs


def _export_runs(saver: object, scope: Mapping[str, str]) -> list[dict[str, Any]]:
    """A run's events and result repeat its thread. Its config and context may hold the server's keys."""
    if not isinstance(saver, SqlSaver):
        return []
    exported = []
    for run in saver.runs.of_scope(scope):
        submission = run.submission
        fields = {
            "run_id": submission.id,
            "thread_id": submission.thread_id,
            "graph": submission.graph,
            "status": run.status,
            "metadata": submission.metadata,
            "created_at": moment(run.created * 1000).isoformat(),
        }
        if request := saver.runs.request(run.key):
            fields["input"] = Request.load(request).input
        exported.append(fields)
    return exported


def _export_from_server(saver: SqlSaver, scope: Mapping[str, str], owned: Iterable[str]) -> dict[str, Any]:
    """The metadata of the scope's threads, and its assistants, where it has any."""
    threads = {listed.thread_id: listed for listed in saver.listings.of_scope(scope)}
    threads.update({listed.thread_id: listed for listed in saver.listings.with_ids(owned)})
    exported = {
        "thread_metadata": {
            id: each.listing.metadata for id, each in threads.items() if each.listing.metadata
        },
        "assistants": [assistant.fields() for assistant in saver.assistants.of_scope(scope)],
    }
    return {name: value for name, value in exported.items() if value}


def _scope(program: Program, given: Mapping[str, Any]) -> dict[str, str]:
    scope = read_scope(given, given, None)
    if not scope:
        raise MissingScopeError('Name the scope, such as user_id="1".')
    known = program.owner_keys
    saver = program.saver
    if isinstance(saver, SqlSaver) and (saver.listings.of_scope(scope) or saver.assistants.of_scope(scope)):
        return scope  # A server keeps a user's threads on any graph.
    for key in scope:
        # A misspelt key would find nothing, and pass for a user who has been forgotten.
        if key not in known and not _in_use(program, key):
            raise ConfigError(
                f'"{key}" is not a scope key of this graph, so nothing can be found by it. '
                + nearest(key, program.declared_keys or known)
            )
    return scope


def _in_use(program: Program, key: str) -> bool:
    """Whether anything is kept under this key, as by a graph that a node calls."""
    if any(key in scope_of(each) for store in _stores(program) for each in store.shared_namespaces({})):
        return True
    return isinstance(program.saver, BaseSaver) and any(key in t.owner for t in program.saver.list_threads())


def _stores(program: Program) -> list[BaseStore]:
    """The stores that its runs write to. A subgraph uses its own only if the graphs around it have none."""
    if store := program.config.get("store", program.store):
        return [store]
    if program.shared:
        raise ConfigError(
            f'This graph has no store in which to look for "{program.shared[0].name}". '
            "Pass store= to compile, or use graph.with_config(store=store)."
        )
    below = [store for node in program.nodes.values() for each in node.subgraphs for store in _stores(each)]
    return list(dict.fromkeys(below))


def _caches(program: Program) -> Iterable[MemoryCache]:
    if program.cache:
        yield program.cache
    for node in program.nodes.values():
        for subgraph in node.subgraphs:
            yield from _caches(subgraph)


def _export(saver: BaseSaver, info: ThreadInfo, scope: Mapping[str, str]) -> dict[str, Any] | None:
    """A thread's state, and each update once. The state at every checkpoint would grow quadratically."""
    rows = saver.rows(info.thread_id)
    if not scope.items() <= saver.owner(info.thread_id).items():
        return None  # It has been deleted since it was listed, and its id may now be another's.

    def load(pairs: Iterable[tuple[str, Ref]]) -> list[tuple[str, Any]]:
        loaded = [{name: decode(read(ref), f'"{name}" in thread "{info.thread_id}"')} for name, ref in pairs]
        return [pair for each in loaded for pair in without_placeholders(each).items()]

    own = [row for row in rows if isinstance(row, Checkpoint) and not row.ns]
    tasks = [row.for_people() for row in rows if isinstance(row, TaskRow)]
    return {
        "thread_id": info.thread_id,
        "owner": info.owner,
        "updated_at": info.updated_at.isoformat(),
        "values": dict(load(max(own, key=lambda row: row.id).state_values().items())) if own else {},
        "updates": [
            {
                "checkpoint_ns": row.ns,
                "checkpoint_id": checkpoint_text(row.checkpoint),
                "task": task_name(row.key),
                "writes": load(row.update),
                "interrupts": [value for _, value in load(row.questions)],
            }
            for row in sorted(tasks, key=lambda row: (row.checkpoint, row.ns, row.key))
            if row.update or row.questions
        ],
    }
