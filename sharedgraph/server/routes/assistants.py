"""Assistants: create, read, search, count, change and delete them, and describe their graphs."""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any

from starlette.responses import Response

from sharedgraph.project.loading import Graph
from sharedgraph.project.translation import Translator
from sharedgraph.server.bodies import (
    AssistantCreate,
    AssistantLatest,
    AssistantPatch,
    AssistantSearch,
    Config,
    GraphQuery,
    Json,
)
from sharedgraph.server.configuring import Configured, configure
from sharedgraph.server.errors import HttpError, not_found
from sharedgraph.server.lookup import check_graph, contains, find_assistant, is_common
from sharedgraph.server.request import ApiRequest, checked
from sharedgraph.server.responses import json_response, selected, time_text
from sharedgraph.state.reducers import new_id
from sharedgraph.storage.items import now
from sharedgraph.storage.sql.assistants import Assistant, AssistantVersion

MAX_VERSIONS = 100


def _show(assistant: Assistant, version: AssistantVersion | None = None) -> Json:
    """An assistant as it is now, or one of its versions."""
    shown = {"assistant_id": assistant.id, **vars(version or assistant.current)}
    created = shown.pop("created")
    shown["created_at"] = time_text(created if version else assistant.created)
    shown["updated_at"] = time_text(assistant.updated)
    return shown


def _settings(request: ApiRequest, value: Json) -> Json:
    """The fields of a version that a request gives, as its handler has left them."""
    body = checked(AssistantPatch, value)
    checked(Config, body.config or {})
    if body.graph_id is not None:
        check_graph(request, body.graph_id)
    return body.model_dump(exclude_none=True)


async def create(request: ApiRequest) -> Any:
    body = await request.body(AssistantCreate)
    service = request.service
    id = body.assistant_id or new_id()
    value = {**body.model_dump(), "assistant_id": id}
    await request.caller.authorize("assistants", "create", value)
    assistant = Assistant(id, [AssistantVersion(**_settings(request, value))], user=request.caller.identity)

    def add() -> bool:
        # Shared entries outlive their assistant, and must not pass to whoever takes its id next.
        if (
            request.caller.identity
            and body.assistant_id
            and service.store.shared_namespaces({"assistant_id": id})
        ):
            return False
        return service.default_assistant(id) is None and service.saver.assistants.add(assistant)

    if await request.blocking(add):
        return _show(assistant)
    if body.if_exists == "raise":
        raise HttpError(409, f'The assistant id "{id}" is taken.')
    return _show(await find_assistant(request, id, "read"))


async def get(request: ApiRequest) -> Any:
    return _show(await find_assistant(request, request.path["assistant_id"], "read"))


async def patch(request: ApiRequest) -> Any:
    value = (await request.body(AssistantPatch)).model_dump()
    found = await find_assistant(request, request.path["assistant_id"], "update", value)
    settings = _settings(request, value)

    def add_version(assistant: Assistant) -> Assistant:
        number = assistant.versions[-1].version + 1
        metadata = {**assistant.current.metadata, **settings["metadata"]}
        version = replace(
            assistant.current, **{**settings, "metadata": metadata}, version=number, created=now()
        )
        if len(assistant.versions) >= MAX_VERSIONS:
            del assistant.versions[1]  # The first says when the assistant was made.
        return replace(assistant, versions=[*assistant.versions, version], version=number)

    return await _change(request, found, add_version)


async def set_latest(request: ApiRequest) -> Any:
    number = (await request.body(AssistantLatest)).version
    value = {"version": number, "metadata": {}}
    found = await find_assistant(request, request.path["assistant_id"], "update", value)

    def choose_version(assistant: Assistant) -> Assistant:
        if all(each.version != number for each in assistant.versions):
            raise not_found("version", str(number))
        return replace(assistant, version=number)

    return await _change(request, found, choose_version)


async def _change(request: ApiRequest, found: Assistant, change: Callable[[Assistant], Assistant]) -> Json:
    def change_own(assistant: Assistant) -> Assistant:
        if assistant.user != found.user:  # It has been deleted, and another user has taken its id.
            raise not_found("assistant", found.id)
        return replace(change(assistant), updated=now())

    changed = await request.blocking(request.service.saver.assistants.update, found.id, change_own)
    if changed is None:
        raise not_found("assistant", found.id)
    return _show(changed)


async def delete(request: ApiRequest) -> None:
    assistant = await find_assistant(request, request.path["assistant_id"], "delete")
    await request.blocking(request.service.saver.assistants.delete, assistant.id)


async def versions(request: ApiRequest) -> Any:
    body = await request.body(AssistantSearch)
    assistant = await find_assistant(request, request.path["assistant_id"], "read")
    found = [each for each in reversed(assistant.versions) if contains(each.metadata, body.metadata)]
    return [_show(assistant, each) for each in found[body.offset : body.offset + body.limit]]


async def search(request: ApiRequest) -> Response:
    body = await request.body(AssistantSearch)
    found = await _matching(request, body)
    found.sort(key=itemgetter(body.sort_by), reverse=body.sort_order == "desc")
    end = body.offset + body.limit
    headers = {"X-Pagination-Next": str(end)} if end < len(found) else None
    return json_response([selected(each, body.select) for each in found[body.offset : end]], headers=headers)


async def count(request: ApiRequest) -> Any:
    return len(await _matching(request, await request.body(AssistantSearch)))


async def _matching(request: ApiRequest, body: AssistantSearch) -> list[Json]:
    service = request.service
    caller = request.caller
    value = body.model_dump(include={"graph_id", "metadata", "limit", "offset"})
    passes = await caller.authorize("assistants", "search", value)
    table = service.saver.assistants
    if caller.identity is None:
        stored = await request.blocking(table.all)
    else:
        stored = await request.blocking(lambda: table.of_user(caller.identity) + table.of_user(None))
    stored = [each for each in stored if service.default_assistant(each.id) is None]
    found = []
    for assistant in [*service.default_assistants.values(), *stored]:
        settings = assistant.current
        # A handler that stamps the owner on a search would otherwise hide the graphs' own assistants.
        if is_common(assistant):
            matches = contains(settings.metadata, body.metadata)
        else:
            is_own = caller.owns_assistant(assistant) and passes(settings.metadata)
            matches = is_own and contains(settings.metadata, value["metadata"] or {})
        if (
            matches
            and body.graph_id in (None, settings.graph_id)
            and body.name.lower() in settings.name.lower()
        ):
            found.append(_show(assistant))
    return found


async def _configured(request: ApiRequest) -> Configured:
    assistant = await find_assistant(request, request.path["assistant_id"], "read")
    check_graph(request, assistant.current.graph_id)
    return await configure(request, assistant, {})


async def graph(request: ApiRequest) -> Any:
    graph, _, wire = await _configured(request)
    return wire.show_drawing(graph.get_graph(xray=request.query(GraphQuery).xray).to_json())


async def schemas(request: ApiRequest) -> Any:
    assistant = await find_assistant(request, request.path["assistant_id"], "read")
    graph, _, wire = await _configured(request)
    return {"graph_id": assistant.current.graph_id, **_schemas(graph, wire.translation.to_js)}


async def subgraphs(request: ApiRequest) -> Any:
    graph, _, wire = await _configured(request)
    to_js = wire.translation.to_js
    namespace = request.path.get("namespace")
    if namespace:
        namespace = wire.translation.to_python.namespace(namespace)
    found = graph.get_subgraphs(namespace=namespace, recurse=request.query(GraphQuery).recurse)
    return {to_js.namespace(name): {"graph_id": each.name, **_schemas(each, to_js)} for name, each in found}


def _schemas(graph: Graph, to_js: Translator) -> Json:
    context = to_js.schema("config", graph.get_context_jsonschema())
    return {
        "input_schema": to_js.schema("state", graph.get_input_jsonschema()),
        "output_schema": to_js.schema("state", graph.get_output_jsonschema()),
        "state_schema": to_js.schema("state", graph.get_state_jsonschema()),
        "config_schema": context,
        "context_schema": context,
    }


ROUTES = {
    "POST /assistants": create,
    "POST /assistants/search": search,
    "POST /assistants/count": count,
    "GET /assistants/{assistant_id}": get,
    "PATCH /assistants/{assistant_id}": patch,
    "DELETE /assistants/{assistant_id}": delete,
    "POST /assistants/{assistant_id}/versions": versions,
    "POST /assistants/{assistant_id}/latest": set_latest,
    "GET /assistants/{assistant_id}/graph": graph,
    "GET /assistants/{assistant_id}/schemas": schemas,
    "GET /assistants/{assistant_id}/subgraphs": subgraphs,
    "GET /assistants/{assistant_id}/subgraphs/{namespace}": subgraphs,
}
