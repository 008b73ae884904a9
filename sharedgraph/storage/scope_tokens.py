"""Keeps a thread that a scope does not own from writing to it after `forget_scope`.

`forget_scope` deletes a user's own threads, and their pending writes with them. It cannot find a group chat.
So a run there first reads a random *token* that is kept with the scope's entries, and its writes carry that.
`forget_scope` erases the token with the entries, and a write whose token is gone does not land.
"""

import os
from functools import partial

from sharedgraph.errors import StorageError
from sharedgraph.storage.items import SCOPE_TOKEN, with_shared_key
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store import BaseStore
from sharedgraph.storage.store_backend import Change

_NAME = "token"


def token_place(namespace: Namespace) -> Namespace:
    """Where the token is for a shared key's namespace. The keys of one scope have one token."""
    return with_shared_key(namespace, SCOPE_TOKEN)


def read_token(store: BaseStore, place: Namespace) -> str:
    """The scope's token, or empty text if it has none."""
    record = store.fetch(place, _NAME)
    return record.value.decode() if record else ""


def need_token(store: BaseStore, place: Namespace) -> str:
    """The scope's token, which is made if it has none."""
    if token := read_token(store, place):
        return token
    new = b'["%s"]' % os.urandom(8).hex().encode()
    change = Change(place, _NAME, compute=lambda stored: stored or new, ttl=None, index=False)
    store.apply([change])
    assert change.value
    return change.value.decode()


def guard(place: Namespace, token: str) -> Change:
    """A change that changes nothing, but fails those made with it if the token has gone."""
    return Change(place, _NAME, compute=partial(_require, token.encode()), ttl=None, index=False)


def _require(token: bytes, stored: bytes | None) -> bytes:
    if stored != token:
        raise StorageError(
            "A scope was forgotten just as this step was writing to it. "
            "Go on with invoke(None, config), which leaves those writes out."
        )
    return token
