"""`import_js`: copies the threads and store items that LangGraph.js saved into a graph's saver and store."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import blake2b
from time import monotonic
from typing import Any, NamedTuple, TypeAlias

from sharedgraph.errors import ConfigError, SharedGraphError
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.porting.importer.catalog import Catalog
from sharedgraph.porting.importer.channels import Channels
from sharedgraph.porting.importer.items import Entry, LatestEntries, copy_item, read_item, shared_keys
from sharedgraph.porting.importer.owners import SET_BY_SERVER, Owners, Ownership, user_in
from sharedgraph.porting.importer.records import AssistantRecord, SourceError, ThreadError, ThreadRecord
from sharedgraph.porting.importer.report import ImportReport
from sharedgraph.porting.importer.rows import ThreadRows
from sharedgraph.porting.importer.saving import Converted, has_version, save, save_new
from sharedgraph.porting.importer.sources.base import Source
from sharedgraph.porting.importer.sources.opening import open_source
from sharedgraph.porting.importer.steps import JsThread
from sharedgraph.porting.renames import Renames
from sharedgraph.project.translation import Translation
from sharedgraph.scope import id_text
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.sql.saver import SqlSaver

Progress: TypeAlias = Callable[[int, int], object]

_MOST_NOTES = 100
# A transaction for each thread would take as long as all the rest. A batch's time bounds its memory.
_BATCH_SECONDS = 0.3


def import_js(
    source: str | os.PathLike[str],
    graph: CompiledStateGraph[Any, Any],
    threads: Iterable[Any] | None = None,
    *,
    rename: Mapping[str, str] | Translation | None = None,
    owners: Owners | None = None,
    owner_from_metadata: Mapping[str, str] | None = None,
    allow_unowned: bool = False,
    items: bool = True,
    schema: str = "public",
    graph_id: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    """Copy `threads` (by default all) and store items from LangGraph.js. The source is only read.

    It is a SQLite file, a Postgres URL, a `.langgraph_api` folder, or the URL of an Agent Server, which is
    sent `api_key` and `headers`. `graph_id` picks the threads and assistants of one of a server's graphs.

    `owners` maps a thread id to its scope, such as `{"user_id": "1"}`, or is a function of the id and the
    thread's values. `owner_from_metadata={"user_id": "owner"}` takes it from a server's thread metadata
    instead. If the graph's threads have owners, one whose owner is unknown fails unless `allow_unowned`.
    `progress` gets the number of threads done and their total.

        report = import_js("checkpoints.sqlite", graph, owners={"t1": {"user_id": "1"}})
    """
    if not isinstance(graph, CompiledStateGraph):
        raise ConfigError(
            f"import_js takes the source and then a compiled graph, not {type(graph).__name__}."
        )
    saver = graph.program.require_saver()
    if isinstance(threads, str):
        raise ConfigError(f'threads= takes a list of ids, such as ["{threads}"].')
    ownership = _ownership(owners, owner_from_metadata, allow_unowned)
    renames = Renames(declared=rename) if isinstance(rename, Translation) else Renames(rename)
    headers = dict(headers or {})
    if api_key is not None:
        headers["x-api-key"] = api_key
    with closing(open_source(source, schema, headers)) as opened, closing(LatestEntries()) as entries:
        if (graph_id or owner_from_metadata) and not opened.is_server:
            raise ConfigError("Only a server or its .langgraph_api folder has graph ids and thread metadata.")
        catalog = Catalog(saver, dry_run) if opened.is_server and isinstance(saver, SqlSaver) else None
        report = ImportReport(dry_run=dry_run)
        job = _Import(opened, graph, saver, catalog, renames, ownership, items, report)
        records = job.choose_threads(threads, graph_id)
        job.check_store()
        job.copy_threads(records, entries, progress)
        if threads is not None and any(entries.changes()):
            job.note("Shared entries come from these threads alone. Import all of a user's threads together.")
        job.copy_items(entries)
        if catalog:
            graph_ids = {graph_id, *[record.graph_id for record in records.values()]}
            job.copy_assistants(catalog, {str(each) for each in graph_ids if each})
        if opened.is_server:
            job.note_what_stays_behind()
        return report


def _ownership(
    owners: Owners | None, from_metadata: Mapping[str, str] | None, allow_unowned: bool
) -> Ownership:
    if isinstance(owners, Mapping):
        owners = {id_text(thread_id): owner for thread_id, owner in owners.items()}
    elif not (owners is None or callable(owners)):
        raise ConfigError(f"owners= takes a dict by thread id, or a function, not {type(owners).__name__}.")
    if from_metadata is not None and not isinstance(from_metadata, Mapping):
        raise ConfigError('owner_from_metadata= takes a dict such as {"user_id": "owner"}.')
    if owners and from_metadata:
        raise ConfigError("Give either owners= or owner_from_metadata=.")
    return Ownership(owners, from_metadata or {}, allow_unowned)


class _Ready(NamedTuple):
    """A thread that has been read and checked, with the shared writes that its store lacks."""

    thread: Converted
    record: ThreadRecord
    entries: list[Entry]


@dataclass
class _Import:
    """One call of `import_js`."""

    source: Source
    graph: CompiledStateGraph[Any, Any]
    saver: BaseSaver
    catalog: Catalog | None  # If the source is a server, and the saver can hold what one keeps.
    renames: Renames
    ownership: Ownership
    items: bool
    report: ImportReport

    def note(self, note: str) -> None:
        if note not in self.report.notes and len(self.report.notes) < _MOST_NOTES:
            self.report.notes.append(note)

    def choose_threads(self, ids: Iterable[Any] | None, graph_id: str | None) -> dict[str, ThreadRecord]:
        records = self.source.threads()
        graph_ids = sorted({str(record.graph_id) for record in records.values() if record.graph_id})
        if graph_id and graph_ids and graph_id not in graph_ids:
            raise ConfigError(f'The source has no thread of the graph "{graph_id}", only of {graph_ids}.')
        if ids is not None:
            texts = [id_text(id) or repr(id) for id in ids]
            return {text: records.get(text) or ThreadRecord(thread_id=text) for text in texts}
        if graph_id:
            return {id: record for id, record in records.items() if record.graph_id in (graph_id, None)}
        if len(graph_ids) > 1:
            raise ConfigError(
                f"The source has threads of the graphs {graph_ids}. Say which this is the port of, with "
                "--graph-id or graph_id=."
            )
        return records

    def check_store(self) -> None:
        if self.graph.store is None and (
            shared_keys(self.graph.program) or (self.items and next(self.source.items(), None))
        ):
            raise ConfigError(
                "The graph has no store for the source's items or its own shared keys. Pass store= to "
                "compile. To leave out items that it does not use, pass --no-items or items=False."
            )

    def copy_threads(
        self, records: Mapping[str, ThreadRecord], entries: LatestEntries, progress: Progress | None
    ) -> None:
        """Import or report each thread, and add to `entries` the shared writes of those imported."""
        seconds = _BATCH_SECONDS if isinstance(self.saver, SqlSaver) else 0
        batch = []
        due = monotonic() + seconds
        for done, (thread_id, record) in enumerate(records.items(), 1):
            with self._reporting_failure(thread_id):
                if ready := self._read(thread_id, record):
                    batch.append(ready)
            if done == len(records) or monotonic() >= due:
                self._write(batch, entries)
                batch.clear()
                due = monotonic() + seconds
            if progress:
                progress(done, len(records))

    @contextmanager
    def _reporting_failure(self, thread_id: str) -> Iterator[None]:
        try:
            yield
        except ThreadError as error:
            self.report.failed[thread_id] = str(error)

    def _read(self, thread_id: str, record: ThreadRecord) -> _Ready | None:
        """None if the thread has no checkpoints to write."""
        version = self._version(thread_id, record)
        if version and has_version(self.saver, thread_id, version):
            self._finish(thread_id, record, is_new=False)
            return None
        thread = JsThread(self.graph.program, Channels(thread_id, self.renames))
        with _blaming_the_thread():
            self.source.read(record.thread_id, thread)
            if not thread.steps and record.is_unused:
                self._copy_unused(thread_id, record)
                return None
            if "" not in thread.spaces:
                raise ThreadError("The source has no checkpoint of this thread.")
            rows = ThreadRows(thread, self.note, self._safe_metadata(record))
        try:
            given = self.ownership.given(thread_id, record, rows.head.values)
            scope, owner = self.ownership.find(thread, record, given)
            entries = rows.settle_shared(scope, self.source.has_store or not self.items)
        except (SharedGraphError, ValueError) as error:
            raise ThreadError(str(error)) from error
        if extra := sorted(owner.keys() - set(thread.root.owner_keys)):
            self.note(f"The graph does not declare the owner keys {extra}, but runs must now name them.")
        thread.discard()
        if self.catalog:
            self.catalog.check_id_is_free(record)
        return _Ready(Converted(thread_id, rows.rows, rows.head.id, owner, version), record, entries)

    def _write(self, batch: list[_Ready], entries: LatestEntries) -> None:
        dry_run = self.report.dry_run
        added = set() if dry_run else save_new(self.saver, [each.thread for each in batch])
        for thread, record, shared in batch:
            with self._reporting_failure(thread.id):
                is_new = thread.id in added or save(self.saver, thread, dry_run)
                self._finish(thread.id, record, is_new)
                entries.add(shared)

    def _finish(self, thread_id: str, record: ThreadRecord, is_new: bool) -> None:
        if self.catalog and record.created_at:
            self.catalog.copy_listing(record)
        self.report.count(thread_id, is_new)

    def _copy_unused(self, thread_id: str, record: ThreadRecord) -> None:
        if self.catalog:
            user = user_in(self.ownership.given(thread_id, record, {}))
            self.report.count(thread_id, self.catalog.copy_unused(record, user))

    def _version(self, thread_id: str, record: ThreadRecord) -> str | None:
        """A digest of the source's thread and of what the caller says about it, if one can be had quickly."""
        if callable(self.ownership.owners):
            return None
        version = self.source.version(record.thread_id)
        if version is None:
            return None
        given = self.ownership.given(thread_id, record, {})
        facts = version, given, self.ownership.from_metadata, self.ownership.allow_unowned, self.renames.given
        return blake2b(ascii(facts).encode(), digest_size=16).hexdigest()

    def _safe_metadata(self, record: ThreadRecord) -> set[str] | None:
        """A server mixes each run's config and headers, API keys and all, into its checkpoints' metadata."""
        if not self.source.is_server:
            return None
        return {*(record.metadata or ()), *SET_BY_SERVER}

    def copy_items(self, entries: LatestEntries) -> None:
        store = self.graph.store
        report = self.report
        if store is None:
            return
        keys = shared_keys(self.graph.program)
        try:
            for item in self.source.items() if self.items else ():
                try:
                    change = read_item(item, keys, self.renames)
                except (SharedGraphError, ValueError) as error:
                    report.failed_items[f"{':'.join(item.namespace)}/{item.key}"] = str(error)
                else:
                    report.items += copy_item(store, change, report.dry_run)
        except ThreadError as error:
            report.failed_items["the rest of the store"] = str(error)
        report.items += sum(copy_item(store, change, report.dry_run) for change in entries.changes())

    def copy_assistants(self, catalog: Catalog, graph_ids: Collection[str]) -> None:
        """Copy those of these graphs, or all if there are none."""
        try:
            for record in self.source.assistants():
                if not graph_ids or record.graph_id in graph_ids:
                    self._copy_assistant(catalog, record)
        except ThreadError as error:
            self.report.failed_assistants["the rest"] = str(error)

    def _copy_assistant(self, catalog: Catalog, record: AssistantRecord) -> None:
        if record.is_default:  # The port's server makes it too, with the same id.
            if (record.config or {}).get("configurable") or record.context:
                self.note(f'The settings of the default assistant of "{record.graph_id}" are not imported.')
            return
        try:
            user = user_in(self.ownership.in_metadata(record.metadata or {}))
            self.report.assistants += catalog.copy_assistant(record, user)
        except SharedGraphError as error:
            self.report.failed_assistants[record.assistant_id] = str(error)
            return
        if user is None:
            self.note("A server with auth hides assistants that have no user. See --owner-from-metadata.")

    def note_what_stays_behind(self) -> None:
        self.report.notes += self.source.notes
        self.report.notes.append("Runs and crons are not imported.")
        if self.catalog is None:
            self.report.notes.append(
                "Assistants, thread metadata and threads that have had no run need a SQLite or Postgres "
                "saver, and are left out."
            )


@contextmanager
def _blaming_the_thread() -> Iterator[None]:
    """Turn what goes wrong in reading one thread into its reason for failing."""
    try:
        yield
    except SourceError:
        raise
    except SharedGraphError as error:
        raise ThreadError(str(error)) from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ThreadError(f"Its rows are not as LangGraph.js writes them ({error!r}).") from error
