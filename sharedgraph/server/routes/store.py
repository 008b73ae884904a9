"""The graphs' own store. With auth, a caller gets their own shared entries and what a handler opens."""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any

from sharedgraph.server.bodies import ItemPlace, ItemPut, ItemSearch, NamespaceList
from sharedgraph.server.errors import HttpError
from sharedgraph.server.request import ApiRequest, checked
from sharedgraph.server.responses import json_response
from sharedgraph.storage.items import Default, Item, labels_of
from sharedgraph.storage.rows import Namespace
from sharedgraph.storage.store import fits_pattern

_SHARED = "scoped"  # The first label of every shared key's namespace.


async def _authorize(request: ApiRequest, action: str, value: dict[str, Any]) -> tuple[Namespace, bool]:
    """The namespace as the handler leaves it in `value`, and whether all under it is open to the caller."""
    value["namespace"] = tuple(value["namespace"])
    is_open = await request.caller.opens_store(action, value)
    return labels_of(value["namespace"] or ()), is_open


def _may_use(request: ApiRequest, namespace: Namespace, is_open: bool) -> bool:
    if request.caller.identity is not None and namespace[:1] == (_SHARED,):
        return request.caller.owns_namespace(namespace)
    return is_open


async def _place(request: ApiRequest, action: str, value: dict[str, Any]) -> tuple[Namespace, str]:
    namespace, is_open = await _authorize(request, action, value)
    if not _may_use(request, namespace, is_open):
        raise _closed()
    return namespace, value["key"]


def _closed() -> HttpError:
    return HttpError(
        403, "This namespace is closed. An @auth.on.store handler can open one that is not shared."
    )


async def put(request: ApiRequest) -> None:
    body = await request.body(ItemPut)
    value = body.model_dump()
    namespace, key = await _place(request, "put", value)
    await request.service.store.aput(
        namespace, key, value["value"], value["index"], ttl=body.ttl or Default.TTL
    )


async def get(request: ApiRequest) -> Any:
    query = request.http.query_params
    body = checked(ItemPlace, {**query, "namespace": query.get("namespace", "").split(".")})
    namespace, key = await _place(request, "get", body.model_dump())
    item = await request.service.store.aget(namespace, key, refresh_ttl=body.refresh_ttl)
    return json_response(item and item.dict())


async def delete(request: ApiRequest) -> None:
    body = await request.body(ItemPlace)
    await request.service.store.adelete(*await _place(request, "delete", body.model_dump()))


async def search(request: ApiRequest) -> Any:
    body = await request.body(ItemSearch)
    value = {**body.model_dump(exclude={"namespace_prefix"}), "namespace": body.namespace_prefix}
    prefix, is_open = await _authorize(request, "search", value)
    find = partial(
        request.service.store.search,
        query=value["query"],
        filter=value["filter"],
        refresh_ttl=body.refresh_ttl,
    )

    def find_items() -> list[Item]:
        if _is_all_open(request, prefix, is_open):
            return find(prefix, limit=body.limit, offset=body.offset)
        end = body.offset + body.limit
        items = [item for part in _open_parts(request, prefix, is_open) for item in find(part, limit=end)]
        # A longer namespace that begins with one of the caller's can be another scope's.
        own = {
            (item.namespace, item.key): item for item in items if _may_use(request, item.namespace, is_open)
        }
        return sorted(own.values(), key=lambda item: (-(item.score or 0), item.created_at))[body.offset : end]

    return {"items": [item.dict() for item in await request.blocking(find_items)]}


async def list_namespaces(request: ApiRequest) -> Any:
    body = await request.body(NamespaceList)
    value = {**body.model_dump(exclude={"prefix"}), "namespace": body.prefix}
    prefix, is_open = await _authorize(request, "list_namespaces", value)
    suffix = labels_of(value["suffix"] or ())
    store = request.service.store

    def find_namespaces() -> list[Namespace]:
        # Here "*" stands for any label. An id that a handler has put in the prefix must not.
        if "*" in prefix and "*" not in body.prefix:
            raise _closed()
        if _is_all_open(request, () if prefix[:1] == ("*",) else prefix, is_open):
            return store.list_namespaces(
                prefix=prefix, suffix=suffix, max_depth=body.max_depth, limit=body.limit, offset=body.offset
            )
        usable = _own_namespaces(request)
        if is_open:
            usable.update(*[store.namespaces(part, None) for part in _unshared_parts(request)])
        own = [
            each[: body.max_depth]
            for each in sorted(usable)
            if fits_pattern(each, prefix) and fits_pattern(each[::-1], suffix[::-1])
        ]
        return list(dict.fromkeys(own))[body.offset : body.offset + body.limit]

    return {"namespaces": await request.blocking(find_namespaces)}


def _is_all_open(request: ApiRequest, prefix: Namespace, is_open: bool) -> bool:
    """Whether all under a prefix is the caller's to see, or only parts. If nothing can be, this raises."""
    if request.caller.identity is None:
        return True
    if prefix[:1] in ((), (_SHARED,)):
        return False
    if not is_open:
        raise _closed()
    return True


def _open_parts(request: ApiRequest, prefix: Namespace, is_open: bool) -> Iterator[Namespace]:
    if request.caller.owns_namespace(prefix):
        yield prefix
        return
    yield from (each for each in _own_namespaces(request) if each[: len(prefix)] == prefix)
    if is_open and not prefix:
        yield from _unshared_parts(request)


def _unshared_parts(request: ApiRequest) -> list[Namespace]:
    return [(label,) for label in request.service.store.labels_after(()) if label != _SHARED]


def _own_namespaces(request: ApiRequest, keys: tuple[str, ...] = ()) -> set[Namespace]:
    """The caller's shared namespaces whose scope begins with these keys, found without reading others'.

    Such a namespace has its scope's keys, then a shared key's name, and then the scope's values.
    """
    store = request.service.store
    caller = request.caller
    values = [caller.scope[key] for key in takewhile(caller.scope.__contains__, keys)]
    found: set[Namespace] = set()
    for label in store.labels_after((_SHARED, *keys)):
        if label not in keys and caller.may_be_scoped_by(label):
            found |= _own_namespaces(request, (*keys, label))
        if caller.is_own_scope(keys):
            candidates = store.namespaces((_SHARED, *keys, label, *values), None)
            found.update(filter(caller.owns_namespace, candidates))
    return found


ROUTES = {
    "PUT /store/items": put,
    "GET /store/items": get,
    "DELETE /store/items": delete,
    "POST /store/items/search": search,
    "POST /store/namespaces": list_namespaces,
}
