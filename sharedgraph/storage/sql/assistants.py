"""A server's assistants: graphs with saved settings. Each is one row, which holds all of its versions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sharedgraph.codec import decode, encode
from sharedgraph.scope import USER_KEYS, user_of
from sharedgraph.storage.bodies import Damaged, seal, unseal
from sharedgraph.storage.items import now
from sharedgraph.storage.sql.database import Database, Rows, Transaction, slot


@dataclass(frozen=True)
class AssistantVersion:
    """The settings that an assistant had at one time. `created` is in microseconds since 1970."""

    graph_id: str
    version: int = 1
    name: str = "Untitled"
    description: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    created: int = field(default_factory=now)


@dataclass(frozen=True)
class Assistant:
    """An assistant with its `versions`, oldest first, of which `version` is in use."""

    id: str
    versions: list[AssistantVersion]
    version: int = 1
    user: str | None = None  # Who made it, if they were authenticated.
    updated: int = field(default_factory=now)

    @property
    def current(self) -> AssistantVersion:
        return next(each for each in self.versions if each.version == self.version)

    @property
    def created(self) -> int:
        return self.versions[0].created

    def fields(self) -> dict[str, Any]:
        return {**vars(self), "versions": [vars(each) for each in self.versions]}


class AssistantTable:
    """The assistants in a saver's database, as `saver.assistants`. Its methods block, and check no rights."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, id: str) -> Assistant | None:
        return self._first(self._database.read("SELECT body FROM {assistants} WHERE slot = ?", slot(id)))

    def all(self) -> list[Assistant]:
        return self._load(self._database.read("SELECT body FROM {assistants}"))

    def of_user(self, user: str | None) -> list[Assistant]:
        """The assistants that this user has made, or that have no user."""
        return self._load(
            self._database.read("SELECT body FROM {assistants} WHERE maker = ?", slot(user or ""))
        )

    def of_scope(self, scope: Mapping[str, str]) -> list[Assistant]:
        """The assistants of a scope that is one user or one assistant."""
        if len(scope) != 1 or not self._database.has_table(self._database.read, "assistants"):
            return []
        if not scope.keys().isdisjoint(USER_KEYS):
            return self.of_user(user_of(scope))
        found = self.get(scope["assistant_id"]) if "assistant_id" in scope else None
        return [found] if found else []

    def add(self, assistant: Assistant) -> bool:
        """Save an assistant, and say whether that happened. One that has its id is left as it is."""
        with self._database.transaction() as transaction:
            if self._locked(transaction, assistant.id):
                return False
            self._write(transaction, assistant)
        return True

    def update(self, id: str, change: Callable[[Assistant], Assistant | None]) -> Assistant | None:
        """Replace an assistant, if there is one, with what `change` makes of it. None deletes it."""
        with self._database.transaction() as transaction:
            before = self._locked(transaction, id)
            after = before and change(before)
            self._database.erase(transaction, "assistants", "slot = ?", slot(id))
            if after:
                self._write(transaction, after)
        return after

    def delete(self, id: str) -> None:
        self.update(id, lambda _: None)

    def _locked(self, transaction: Transaction, id: str) -> Assistant | None:
        self._database.lock(transaction, [slot(id)])
        return self._first(transaction.ask("SELECT body FROM {assistants} WHERE slot = ?", slot(id)))

    def _write(self, transaction: Transaction, assistant: Assistant) -> None:
        body = seal(encode(assistant.fields(), "the assistant"))
        transaction.insert("{assistants}", [(slot(assistant.id), slot(assistant.user or ""), body)])

    def _first(self, rows: Rows) -> Assistant | None:
        return next(iter(self._load(rows)), None)

    def _load(self, rows: Rows) -> list[Assistant]:
        assistants = []
        for (body,) in rows:
            try:
                fields = decode(unseal(body), "an assistant")
            except Damaged:
                raise self._database.damaged("an assistant") from None
            fields["versions"] = [AssistantVersion(**each) for each in fields["versions"]]
            assistants.append(Assistant(**fields))
        return assistants
