"""Copies what a server keeps beside checkpoints: its threads' metadata and its assistants.

Both keep their ids, their times and JS's names, because only clients and the server's translation read them.
"""

from dataclasses import dataclass, replace

from sharedgraph.porting.importer.records import (
    AssistantRecord,
    ThreadError,
    ThreadRecord,
    VersionRecord,
)
from sharedgraph.storage.items import microseconds
from sharedgraph.storage.sql.assistants import Assistant, AssistantVersion
from sharedgraph.storage.sql.listings import Listing
from sharedgraph.storage.sql.saver import SqlSaver


@dataclass
class Catalog:
    """The listings and assistants of the port's database. The port's own changes are never undone."""

    saver: SqlSaver
    dry_run: bool

    def check_id_is_free(self, record: ThreadRecord) -> None:
        """Refuse to fill an empty thread that a client of the port has made, which may be another user."""
        listed = self.saver.listings.get(record.thread_id)
        if listed and not listed.saved and listed.listing.created != _listing(record).created:
            raise ThreadError("The port's thread of this id is another one. It is kept.")

    def copy_listing(self, record: ThreadRecord) -> None:
        """Give an imported thread its metadata."""
        if not self.dry_run:
            self.saver.listings.catch_up(_listing(record))

    def copy_unused(self, record: ThreadRecord, user: str | None) -> bool:
        """List a thread that has had no run, and say whether it is new."""
        listing = replace(_listing(record), user=user)
        listed = self.saver.listings.get(record.thread_id)
        if listed is None:
            return self.dry_run or self.saver.listings.add(listing, if_saved=False)
        if listed.listing.created != listing.created:
            raise ThreadError("The port's thread of this id is another one. It is kept.")
        if not self.dry_run:
            self.saver.listings.catch_up(listing)
        return False

    def copy_assistant(self, record: AssistantRecord, user: str | None) -> bool:
        """Add an assistant or bring it up to date, and say whether that changed anything."""
        new = _assistant(record, user)
        table = self.saver.assistants
        old = table.get(new.id)
        if old is None:
            return self.dry_run or table.add(new)
        if _caught_up(old, new) == old:
            return False
        if not self.dry_run:
            table.update(new.id, lambda current: _caught_up(current, new))
        return True


def _listing(record: ThreadRecord) -> Listing:
    created = microseconds(record.created_at) if record.created_at else 0
    updated = microseconds(record.updated_at) if record.updated_at else created
    return Listing(record.thread_id, record.metadata or {}, created=created, updated=updated)


def _assistant(record: AssistantRecord, user: str | None) -> Assistant:
    versions = {each.version: _version(each) for each in record.versions}
    current = _version(record)
    # The assistant's own fields are what its runs get, even where its version's differ.
    created = versions.get(record.version, current).created
    versions[record.version] = replace(current, created=created)
    oldest_first = [versions[number] for number in sorted(versions)]
    return Assistant(record.assistant_id, oldest_first, record.version, user, microseconds(record.updated_at))


def _version(record: VersionRecord) -> AssistantVersion:
    fields = record.model_dump(include=set(AssistantVersion.__dataclass_fields__), exclude_none=True)
    return AssistantVersion(**fields, created=microseconds(record.created_at))


def _caught_up(old: Assistant, new: Assistant) -> Assistant:
    """What the port's assistant becomes, given JS's."""
    has_other_user = old.user and new.user and old.user != new.user
    if has_other_user or old.created != new.created:
        raise ThreadError("The port's assistant of this id is another one, or another user's. It is kept.")
    user = old.user or new.user
    in_js = {(each.version, each.created) for each in new.versions}
    in_port = {(each.version, each.created) for each in old.versions}
    if in_port - in_js and in_js - in_port:
        raise ThreadError("Both JS and the port have changed it. It is left as it is.")
    if in_port - in_js or (in_port == in_js and old.updated >= new.updated):
        return replace(old, user=user)
    return replace(new, user=user)
