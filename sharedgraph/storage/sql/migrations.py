"""The tables, as numbered steps that are never edited once released. `docs/format.md` describes them.

The words in braces are filled in by each dialect. A database's format is the number of steps it has had.
"""

MIGRATIONS = [
    [
        """CREATE TABLE {threads} (
            slot {bytes} PRIMARY KEY, id BIGINT NOT NULL UNIQUE, writer BIGINT NOT NULL,
            pieces BIGINT NOT NULL, updated BIGINT NOT NULL, body {bytes} NOT NULL) {clustered}""",
        """CREATE TABLE {owners} (
            slot {bytes} NOT NULL, thread BIGINT NOT NULL, PRIMARY KEY (slot, thread)) {clustered}""",
        """CREATE TABLE {leases} (
            slot {bytes} PRIMARY KEY, holder BIGINT NOT NULL, expires BIGINT NOT NULL) {clustered}""",
        """CREATE TABLE {records} (
            thread BIGINT NOT NULL, ns {bytes} NOT NULL, checkpoint BIGINT NOT NULL, slot {bytes} NOT NULL,
            body {bytes} NOT NULL, PRIMARY KEY (thread, ns, checkpoint, slot)) {clustered}""",
        """CREATE TABLE {pieces} (
            thread BIGINT NOT NULL, id BIGINT NOT NULL, base BIGINT, body {bytes} NOT NULL,
            PRIMARY KEY (thread, id))""",
        """CREATE TABLE {items} (
            seq {serial}, slot {bytes} NOT NULL UNIQUE, namespace {bytes} NOT NULL, key {bytes} NOT NULL,
            created BIGINT NOT NULL, updated BIGINT NOT NULL, expires BIGINT, ttl BIGINT, dims INTEGER,
            value {bytes} NOT NULL, vectors {floats})""",
        "CREATE INDEX sharedgraph_items_in_order ON {items} (namespace, seq, expires)",
        "CREATE INDEX sharedgraph_items_by_expiry ON {items} (expires) WHERE expires IS NOT NULL",
        """CREATE TABLE {receipts} (
            thread {bytes} NOT NULL, ns {bytes} NOT NULL, step BIGINT NOT NULL,
            PRIMARY KEY (thread, ns, step)) {clustered}""",
    ],
    [
        # A table that is published for replication cannot be updated without a key or this.
        "{on_postgres} ALTER TABLE {format} REPLICA IDENTITY FULL",
        """CREATE TABLE {queues} (
            thread {bytes} PRIMARY KEY, version BIGINT NOT NULL, position BIGINT NOT NULL,
            last_event BIGINT NOT NULL) {clustered}""",
        """CREATE TABLE {runs} (
            run {bytes} PRIMARY KEY, thread {bytes} NOT NULL, position BIGINT NOT NULL,
            graph {bytes} NOT NULL, status TEXT NOT NULL, cancel TEXT,
            attempt INTEGER NOT NULL, holder BIGINT, base BIGINT,
            created BIGINT NOT NULL, updated BIGINT NOT NULL, due BIGINT NOT NULL, ended BIGINT,
            expires BIGINT, keep BIGINT NOT NULL, stays INTEGER NOT NULL,
            body {bytes} NOT NULL, request {bytes}, undo {bytes}, outcome {bytes})""",
        "CREATE INDEX sharedgraph_runs_in_order ON {runs} (thread, position)",
        "CREATE INDEX sharedgraph_runs_unfinished ON {runs} (thread, ended, position) WHERE ended IS NULL",
        "CREATE INDEX sharedgraph_runs_by_expiry ON {runs} (expires) WHERE ended IS NOT NULL",
        """CREATE TABLE {events} (
            run {bytes} NOT NULL, last BIGINT NOT NULL, body {bytes} NOT NULL, PRIMARY KEY (run, last))""",
        # Events last for minutes, and compressing them would take longer than the rest of their run.
        "{on_postgres} ALTER TABLE {events} ALTER COLUMN body SET STORAGE EXTERNAL",
        """CREATE TABLE {submitters} (
            thread {bytes} NOT NULL, slot {bytes} NOT NULL, PRIMARY KEY (thread, slot)) {clustered}""",
        "CREATE INDEX sharedgraph_submitters_by_slot ON {submitters} (slot)",
        "ALTER TABLE {items} ADD COLUMN fields {bytes}",
        "ALTER TABLE {items} ADD COLUMN version BIGINT",
        "CREATE INDEX sharedgraph_items_by_version ON {items} (namespace, version) WHERE version IS NOT NULL",
        """CREATE TABLE {versions} (
            slot {bytes} PRIMARY KEY, epoch BIGINT NOT NULL, number BIGINT NOT NULL) {clustered}""",
        """CREATE TABLE {listings} (
            thread {bytes} PRIMARY KEY, created BIGINT NOT NULL, updated BIGINT NOT NULL, expires BIGINT,
            body {bytes} NOT NULL) {clustered}""",
        "CREATE INDEX sharedgraph_listings_by_expiry ON {listings} (expires) WHERE expires IS NOT NULL",
        """CREATE TABLE {labels} (
            slot {bytes} NOT NULL, thread {bytes} NOT NULL, PRIMARY KEY (slot, thread)) {clustered}""",
        "CREATE INDEX sharedgraph_labels_by_thread ON {labels} (thread)",
        "CREATE TABLE {assistants} (slot {bytes} PRIMARY KEY, maker {bytes} NOT NULL, body {bytes} NOT NULL)",
        "CREATE INDEX sharedgraph_assistants_by_maker ON {assistants} (maker)",
    ],
]

FORMAT = len(MIGRATIONS)
TABLES = (
    "format",
    "threads",
    "owners",
    "leases",
    "records",
    "pieces",
    "items",
    "receipts",
    "versions",
    "queues",
    "runs",
    "events",
    "submitters",
    "listings",
    "labels",
    "assistants",
)
