"""Makes the graph and the config for a request, out of what the assistant, the client and the server say.

Each of those overrides the one before, and authentication overrides the client.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from sharedgraph.codec.fields import is_model
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.program.config import POSITION
from sharedgraph.program.model import Program
from sharedgraph.project.loading import Graph
from sharedgraph.project.translation import Translator
from sharedgraph.project.wire import Wire
from sharedgraph.server.access import SERVER_KEYS, USER_KEY
from sharedgraph.server.bodies import Config
from sharedgraph.server.request import ApiRequest, checked
from sharedgraph.storage.sql.assistants import Assistant

_RESERVED_PREFIXES = ("__", "langgraph_auth")


class Configured(NamedTuple):
    """A graph on the server's storage, the config to call it with, and its translation."""

    graph: Graph
    config: dict[str, Any]
    wire: Wire

    def for_subgraph(self, program: Program) -> "Configured":
        wire = Wire(program.name, program, self.wire.translation)
        return Configured(CompiledStateGraph(program), self.config, wire)


async def configure(
    request: ApiRequest,
    assistant: Assistant,
    ids: Mapping[str, str],
    config: Config | None = None,
    context: Mapping[str, Any] | None = None,
) -> Configured:
    """`ids` are the server's own keys, such as the `thread_id`. `config` and `context` are the client's."""
    settings = assistant.current
    ids = {**ids, "assistant_id": assistant.id, "graph_id": settings.graph_id}
    configs = [checked(Config, settings.config), config or Config()]
    given = {
        "configurable": {**_without_position(configs[0].configurable), **configs[1].configurable},
        "context": {**settings.context, **(context or {})},
    }
    translation = request.service.runners[settings.graph_id].source.translation
    given = {name: translation.to_python.config(values) for name, values in given.items()}
    to_js = translation.to_js
    # A factory is users' code too, and must not be told of another user either.
    graph = await request.service.graph(settings.graph_id, _trusted(request, given, ids, to_js, None))
    wire = Wire(settings.graph_id, graph.program, translation)
    made = _trusted(request, given, ids, to_js, graph.program)
    for each in configs:
        made.update(each.model_dump(include={"recursion_limit", "tags"}, exclude_none=True))
    return Configured(graph, made, wire)


def trusted_metadata(request: ApiRequest, wire: Wire, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """A run's metadata as nodes, checkpoints and traces get it. They take its `user_id` for the user."""
    trusted = _without_reserved(metadata)
    request.caller.trust(trusted, wire.translation.to_js)
    return trusted


def _without_position(configurable: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in configurable.items() if key not in POSITION}


def _trusted(
    request: ApiRequest,
    given: Mapping[str, Mapping[str, Any]],
    ids: Mapping[str, str],
    to_js: Translator,
    program: Program | None,
) -> dict[str, Any]:
    caller = request.caller
    configurable = _without_reserved(given["configurable"])
    caller.trust(configurable, to_js, ["user_id", *(program.declared_keys if program else ())])
    configurable.update(ids)
    if caller.user is not None:
        configurable[USER_KEY] = dict(caller.user)
        configurable["langgraph_auth_user_id"] = caller.identity
        configurable["langgraph_auth_permissions"] = caller.user["permissions"]

    context = _without_reserved(given["context"])
    schema = program.context_schema if program else None
    names = _field_names(schema)
    caller.trust(context, to_js, names)
    context.update({key: value for key, value in ids.items() if key in names or key in given["context"]})
    if is_dataclass(schema):  # It would refuse the keys that a front end sends to any graph.
        context = {key: value for key, value in context.items() if key in names}
    if is_model(schema):
        _follow_aliases(schema, context, {*caller.scope, *ids})
    return {"configurable": configurable, "context": context or None}


def _without_reserved(settings: Mapping[str, Any]) -> dict[str, Any]:
    kept = [key for key in settings if key not in SERVER_KEYS and not key.startswith(_RESERVED_PREFIXES)]
    return {key: settings[key] for key in kept}


def _field_names(schema: Any) -> list[str]:
    if is_dataclass(schema):
        return [field.name for field in fields(schema) if field.init]
    if is_model(schema):
        return list(schema.model_fields)
    return list(getattr(schema, "__annotations__", ()))


def _follow_aliases(schema: Any, context: dict[str, Any], trusted: set[str]) -> None:
    """A pydantic field is filled by its alias, so a trusted value must stand there too."""
    for name, field in schema.model_fields.items():
        if name in trusted:
            for alias in getattr(field.validation_alias, "choices", [field.validation_alias]):
                if isinstance(alias, str):
                    context[alias] = context[name]
