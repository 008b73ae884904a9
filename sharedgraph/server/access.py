"""Every rule about what an authenticated user may see and set. Without auth there is one caller, who may all.

- A thread, its runs and an assistant are their maker's alone. A handler can narrow that, never widen it.
- A scope key gets its value from authentication or from the server, never from the client.
- The store shows a user the shared entries of their own scopes. Only a handler that names the store opens
  other namespaces, and none opens another's shared entries.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from sharedgraph.concurrency.host import AsyncHost, call_user
from sharedgraph.engine import Instrument, Resources
from sharedgraph.errors import ScopeMismatchError
from sharedgraph.program.model import Program
from sharedgraph.project.translation import Translator
from sharedgraph.scope import USER_KEYS, id_text, scope_of, user_of
from sharedgraph.server.auth import Auth, AuthContext, Handler, User
from sharedgraph.server.errors import HttpError
from sharedgraph.storage.sql.assistants import Assistant
from sharedgraph.storage.sql.run_records import RunRecord

SERVER_KEYS = ("thread_id", "run_id", "assistant_id", "graph_id")
"""The keys of `configurable` that the server sets for each run."""

USER_KEY = "langgraph_auth_user"
"""The key of `configurable` that has the authenticated user."""

Filter = Callable[[Mapping[str, Any]], bool]  # Tests a thread's or an assistant's metadata.

_USER_FIELDS = ("identity", "display_name", "permissions", "is_authenticated")
# Nodes read these without declaring them, so a client may not fill one that authentication leaves out.
_ORG_KEYS = ("org_id", "orgId")


class Caller:
    """Who makes a request. `scope` is what authentication says of them: `user_id`, `org_id` and the like."""

    def __init__(self, auth: Auth | None = None, user: User | None = None) -> None:
        self.user = user
        self.identity: str | None = None
        self.scope: dict[str, str] = {}
        self._auth = auth
        if user is not None:
            self.identity = user["identity"]
            for key, value in user.items():
                if key not in (*_USER_FIELDS, *SERVER_KEYS) and (text := id_text(value)):
                    self.scope[key] = text
            self.scope.update(dict.fromkeys(USER_KEYS, user["identity"]))

    def has_handler(self, resource: str, action: str) -> bool:
        return bool(self._auth and self._auth.handler_for(resource, action))

    async def authorize(self, resource: str, action: str, value: dict[str, Any]) -> Filter:
        """Ask the handler, which may edit `value`. Raise if it refuses, and otherwise return its filter."""
        return partial(_passes, await self._ask(resource, action, value) or {})

    async def _ask(self, resource: str, action: str, value: dict[str, Any]) -> Mapping[str, Any] | None:
        handler = self._auth.handler_for(resource, action) if self._auth else None
        if handler is None or self.user is None:
            return None
        context = AuthContext(self.user, self.user["permissions"], resource, action)
        try:
            answer = await call_handler(handler, ctx=context, value=value)
        except AssertionError:
            answer = False
        if answer is None or answer is True:
            return None
        if not isinstance(answer, Mapping):
            raise HttpError(403)
        return answer

    async def opens_store(self, action: str, value: dict[str, Any]) -> bool:
        """Ask the handler, and say whether the namespace that it leaves in `value` is open.

        The usual handler for all resources returns a filter on metadata, which items do not have.
        """
        filter = await self._ask("store", action, value)
        return self._auth is None or (not filter and self._auth.names("store", action))

    def owns_thread(self, owner: Mapping[str, str]) -> bool:
        return self.identity is None or (user_of(owner) == self.identity and self._has(owner))

    def owns_run(self, record: RunRecord) -> bool:
        """Whether a run on the caller's thread is theirs. The thread may have had another owner."""
        return self.identity is None or user_of(record.submission.scope) in (None, self.identity)

    def owns_assistant(self, assistant: Assistant) -> bool:
        return self.identity is None or assistant.user == self.identity

    def owns_namespace(self, namespace: tuple[str, ...]) -> bool:
        """Whether it holds the entries of a shared key for one of the caller's own scopes."""
        scope = scope_of(namespace)
        return self.is_own_scope(scope) and self._has(scope)

    def _has(self, scope: Mapping[str, str]) -> bool:
        return all(self.scope.get(key) == value for key, value in scope.items() if key not in SERVER_KEYS)

    def may_be_scoped_by(self, key: str) -> bool:
        return key in self.scope or key in SERVER_KEYS

    def is_own_scope(self, keys: Collection[str]) -> bool:
        """A scope of the server's keys alone is other users' too. An org's thread may be a colleague's."""
        if "thread_id" in keys or "run_id" in keys:
            return any(key in USER_KEYS for key in keys)
        return any(key in self.scope for key in keys)

    def check_update(self, program: Program, update: Any) -> None:
        """Refuse an input or an edit that would write entries which other users' runs read."""
        if self.identity is None or not isinstance(update, (dict, list)):
            return
        names = (
            set(update) if isinstance(update, dict) else {pair[0] for pair in update if type(pair) is tuple}
        )
        for key in program.shared:
            assert key.shared
            if not (names.isdisjoint((key.name, *key.aliases)) or self.is_own_scope(key.shared.scope)):
                raise HttpError(
                    403, f'"{key.name}" is shared with other users, so only the graph may write it.'
                )

    def trust(self, settings: dict[str, Any], to_js: Translator, needed: Iterable[str] = ()) -> None:
        """Give authentication's values to the keys that a client has named, and to those `needed`.

        Authentication may know a renamed key by either of its names.
        """
        if self.user is None:
            return
        known = {key: value for key, value in self.user.items() if key not in (*_USER_FIELDS, *SERVER_KEYS)}
        known.update(self.scope)
        for key in {*settings, *needed}:
            js_key = to_js.name("config", key)
            if key in known:
                settings[key] = known[key]
            elif js_key in known:
                settings[key] = known[js_key]
            elif key in _ORG_KEYS or js_key in _ORG_KEYS:
                settings.pop(key, None)

    def check_scope_keys(self, program: Program) -> None:
        if self.identity is None:
            return
        for key in program.declared_keys:
            if key not in self.scope and key not in SERVER_KEYS:
                raise HttpError(
                    403, f'This graph needs "{key}", which authentication did not give this user.'
                )


class CalledGraphGuard(Instrument):
    """Keeps a client's value from a scope key that only a graph which a node calls declares.

    The server cannot see such a key beforehand. The engine refuses it, except under `thread_owner=`.
    """

    edits_messages = False

    def __init__(self, config: Mapping[str, Any]) -> None:
        configurable = config["configurable"]
        named = {*configurable, *(config.get("context") or ())}
        self._untrusted = named.difference(Caller(user=User(configurable[USER_KEY])).scope, SERVER_KEYS)

    def resources(self, program: Program, resources: Resources, nested: bool) -> Resources:
        if keys := self._untrusted.intersection(program.declared_keys):
            raise ScopeMismatchError(f'"{min(keys)}" is a scope key, which only authentication may give.')
        return resources


async def call_handler(handler: Handler, **arguments: Any) -> Any:
    """Call a function of an `Auth`. It may refuse with the `HTTPException` of any library."""
    try:
        return await call_user(AsyncHost(), "An auth handler", handler, **arguments)
    except Exception as error:
        refusal: Any = error
        if hasattr(refusal, "status_code") and hasattr(refusal, "detail"):
            raise HttpError(refusal.status_code, refusal.detail, getattr(refusal, "headers", None)) from None
        raise


def _passes(filter: Mapping[str, Any], metadata: Mapping[str, Any]) -> bool:
    return all(key in metadata and _meets(metadata[key], wanted) for key, wanted in filter.items())


def _meets(value: Any, wanted: Any) -> bool:
    match wanted:
        case {"$eq": equal}:
            return bool(value == equal)
        case {"$contains": list(items)}:
            return isinstance(value, list) and all(item in value for item in items)
        case {"$contains": item}:
            return isinstance(value, list) and item in value
    return bool(value == wanted)
