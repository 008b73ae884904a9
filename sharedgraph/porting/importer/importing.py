"""`import_js`: copies the threads and store items that LangGraph.js saved into a graph's saver and store."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from sharedgraph.engine.snapshot import saver_of
from sharedgraph.errors import ConfigError, SharedGraphError
from sharedgraph.porting.importer.channels import Channels
from sharedgraph.porting.importer.items import Entry, LatestEntries, copy_item, read_item, shared_keys
from sharedgraph.porting.importer.owners import Owners, find_scope, owner_within
from sharedgraph.porting.importer.rows import ThreadRows
from sharedgraph.porting.importer.source import Source, SourceError, ThreadError, open_source
from sharedgraph.porting.importer.steps import JsThread
from sharedgraph.porting.renames import Renames
from sharedgraph.porting.wording import count_of
from sharedgraph.scope import id_text
from sharedgraph.storage.deltas import read
from sharedgraph.storage.rows import Checkpoint, OwnerRow, Row, RunRow, TaskRow

if TYPE_CHECKING:
    from sharedgraph.graph.compiled import CompiledStateGraph

# The import is on a thread's record as a run, with the digest and the newest checkpoint of what it wrote.
_RUN_ID = "sharedgraph:import_js"


@dataclass
class ImportReport:
    """What an import did, or in a dry run would do. Check `ok`: a thread that fails does not raise."""

    imported: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)  # Imported before, and no further in JS since.
    failed: dict[str, str] = field(default_factory=dict)  # The reason, by thread id.
    items: int = 0
    failed_items: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    dry_run: bool = False

    @property
    def ok(self) -> bool:
        """Whether no thread or item failed."""
        return not (self.failed or self.failed_items)

    def __str__(self) -> str:
        lines = [
            f"{'Would import' if self.dry_run else 'Imported'} {count_of(len(self.imported), 'thread')} and "
            f"{count_of(self.items, 'store item')}. {len(self.unchanged):,} unchanged, "
            f"{len(self.failed) + len(self.failed_items):,} failed."
        ]
        for noun, failed in (("thread", self.failed), ("item", self.failed_items)):
            by_reason: dict[str, list[str]] = {}
            for name, reason in failed.items():
                by_reason.setdefault(reason, []).append(name)
            for reason, names in by_reason.items():
                shown = ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")
                lines.append(f"{count_of(len(names), noun)} failed ({shown}): {reason}")
        return "\n".join([*lines, *[f"Note: {note}" for note in self.notes]])


def import_js(
    source: str | os.PathLike[str],
    graph: "CompiledStateGraph[Any, Any]",
    threads: Iterable[Any] | None = None,
    *,
    rename: Mapping[str, str] | None = None,
    owners: Owners | None = None,
    allow_unowned: bool = False,
    items: bool = True,
    schema: str = "public",
    dry_run: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> ImportReport:
    """Copy `threads` (by default all) and store items from a JS SQLite file or Postgres URL.

    `owners` maps a thread id to its scope, such as `{"user_id": "1"}`, or is a function of the id and the
    thread's values. If the graph's threads have owners, one whose owner is unknown fails unless
    `allow_unowned`. `progress` gets the number of threads done and their total. The source is only read.

        report = import_js("checkpoints.sqlite", graph, owners={"t1": {"user_id": "1"}})
    """
    if not hasattr(graph, "program"):
        raise ConfigError(
            f"import_js takes the source and then a compiled graph, not {type(graph).__name__}."
        )
    saver_of(graph.program)
    if isinstance(threads, str):
        raise ConfigError(f'threads= takes a list of ids, such as ["{threads}"].')
    if isinstance(owners, Mapping):
        owners = {id_text(thread_id): owner for thread_id, owner in owners.items()}
    elif not (owners is None or callable(owners)):
        raise ConfigError(f"owners= takes a dict by thread id, or a function, not {type(owners).__name__}.")
    with closing(open_source(source, schema)) as opened, closing(LatestEntries()) as entries:
        job = _Import(
            opened, graph, Renames(rename), owners, allow_unowned, items, ImportReport(dry_run=dry_run)
        )
        with opened.reading():
            ids = opened.thread_ids()
            if graph.store is None and (shared_keys(graph.program) or (items and next(opened.items(), None))):
                raise ConfigError(
                    "The graph has no store for the source's items or its own shared keys. Pass store= to "
                    "compile. To leave out items that it does not use, pass --no-items or items=False."
                )
        wanted = list(
            ids if threads is None else dict.fromkeys(id_text(each) or repr(each) for each in threads)
        )
        for done, thread_id in enumerate(wanted, 1):
            entries.add(job.thread(thread_id, ids.get(thread_id, thread_id)))
            if progress:
                progress(done, len(wanted))
        if threads is not None and any(entries.changes()):
            job.note("Shared entries come from these threads alone. Import all of a user's threads together.")
        job.copy_items(entries)
        return job.report


@dataclass
class _Import:
    source: Source
    graph: "CompiledStateGraph[Any, Any]"
    renames: Renames
    owners: Owners | None
    allow_unowned: bool
    items: bool
    report: ImportReport

    def thread(self, thread_id: str, js_id: str) -> list[Entry]:
        """Import one thread or report it, and return the shared writes that its store lacks."""
        try:
            rows, owner, entries = self._read(thread_id, js_id)
            written = self._save(thread_id, rows, owner)
        except ThreadError as error:
            self.report.failed[thread_id] = str(error)
            return []
        (self.report.imported if written else self.report.unchanged).append(thread_id)
        return entries

    def _read(self, thread_id: str, js_id: str) -> tuple[ThreadRows, dict[str, str], list[Entry]]:
        try:
            with self.source.reading():
                thread = JsThread(self.source, js_id, self.graph.program, Channels(thread_id, self.renames))
            rows = ThreadRows(thread, self.note)
        except SourceError:
            raise
        except SharedGraphError as error:
            raise ThreadError(str(error)) from error
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ThreadError(f"Its rows are not as LangGraph.js writes them ({error!r}).") from error
        try:
            scope = find_scope(thread, thread_id, rows.head.values, self.owners)
            owner = owner_within(thread, scope, self.allow_unowned)
            if extra := sorted(owner.keys() - set(thread.root.owner_keys)):
                self.note(f"The graph does not declare the owner keys {extra}, but runs must now name them.")
            return rows, owner, rows.settle_shared(scope, self.source.has_store or not self.items)
        except (SharedGraphError, ValueError) as error:
            raise ThreadError(str(error)) from error

    def note(self, note: str) -> None:
        if note not in self.report.notes and len(self.report.notes) < 100:
            self.report.notes.append(note)

    def _save(self, thread_id: str, rows: ThreadRows, owner: Mapping[str, str]) -> bool:
        """Say whether the thread was written."""
        saver = saver_of(self.graph.program)
        if self.report.dry_run:
            return bool(_news(saver.rows(thread_id), rows, owner))
        lease = saver.acquire(thread_id)
        if lease is None:
            raise ThreadError("A run of the port holds it.")
        try:
            had = saver.rows(thread_id)
            news = _news(had, rows, owner)
            if had and any(isinstance(row, Checkpoint) for row in news):
                saver.rewrite(lease, news)
            elif news:
                saver.commit(lease, news, last=True)
        finally:
            saver.release(lease)
        return bool(news)

    def copy_items(self, entries: LatestEntries) -> None:
        store, keys, report = self.graph.store, shared_keys(self.graph.program), self.report
        if store is None:
            return
        with self.source.reading():
            for item in self.source.items() if self.items else ():
                try:
                    change = read_item(item, keys, self.renames)
                except (SharedGraphError, ValueError) as error:
                    report.failed_items[f"{item.path}/{item.key}"] = str(error)
                else:
                    report.items += copy_item(store, change, report.dry_run)
        report.items += sum(copy_item(store, change, report.dry_run) for change in entries.changes())


def _news(had: list[Row], new: ThreadRows, owner: Mapping[str, str]) -> list[Row]:
    """What to write: a whole thread, only its owner, or nothing. What the port has done is never undone."""
    had_owner = next((row.owner for row in had if isinstance(row, OwnerRow)), {})
    if clash := [key for key, value in owner.items() if had_owner.get(key, value) != value]:
        raise ThreadError(f"The port's thread of this id belongs to another {clash[0]}.")
    owned: list[Row] = [OwnerRow({**had_owner, **owner})] if owner or had_owner else []
    digest = _digest(new.rows)
    if had:
        earlier = next((row for row in had if isinstance(row, RunRow) and row.id == _RUN_ID), None)
        ids = {row.id for row in new.rows if isinstance(row, Checkpoint)}
        if earlier is None or earlier.checkpoint not in ids:
            raise ThreadError(
                "The port's thread of this id is another one, or came from a newer copy. It is kept."
            )
        if earlier.digest == digest:
            return [] if owner.keys() <= had_owner.keys() else owned
        if earlier.digest != _digest(had):
            raise ThreadError("It has moved on in the port, and JS's copy differs too. It is left as it is.")
    return [*new.rows, *owned, RunRow(_RUN_ID, digest, "done", checkpoint=new.head.id)]


def _digest(rows: Sequence[Row]) -> str:
    """Sums up what a run or an update changes. Only a resume changes values, and only the newest."""
    checkpoints = [row for row in rows if isinstance(row, Checkpoint)]
    head = max((row for row in checkpoints if not row.ns), key=lambda row: row.id)
    facts = [
        *[(name, read(ref)) for name, ref in head.values.items()],
        *[(row.ns, row.id, row.nodes, len(row.sends), sorted(row.values)) for row in checkpoints],
        *[
            (row.ns, row.checkpoint, row.key, row.status, row.error, row.asked, len(row.answers))
            for row in rows
            if isinstance(row, TaskRow)
        ],
    ]
    return blake2b("".join(sorted(map(ascii, facts))).encode(), digest_size=16).hexdigest()
