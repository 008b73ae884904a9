"""An agent's state: its own keys, those that middleware adds, and which of them are private."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, get_args, get_type_hints

from typing_extensions import NotRequired, TypedDict

from sharedgraph.errors import InvalidGraphError
from sharedgraph.graph.builder import StateGraph
from sharedgraph.messages import AnyMessage
from sharedgraph.state.annotation import Annotation, Root
from sharedgraph.state.reducers import add_messages
from sharedgraph.state.schema import Key, combine, read_schema


class AgentState(TypedDict):
    """An agent's state. Subclass it to add keys, and pass that as `state_schema`."""

    messages: Annotated[list[AnyMessage], add_messages]
    structured_response: NotRequired[Any]


class OmitFromInput:
    """`Annotated[int, OmitFromInput]` marks a key of an agent's state that its input cannot set."""


class OmitFromOutput:
    """`Annotated[int, OmitFromOutput]` marks a key that is left out of an agent's result."""


class PrivateStateAttr(OmitFromInput, OmitFromOutput):
    """Marks a key that is in neither the input nor the result. So does a leading underscore, as in JS."""


def agent_builder(sources: Sequence[Any], context_schema: Any, structured: bool) -> StateGraph[Any, Any]:
    """A builder whose state has the keys of all these schemas."""
    state = _merged(sources, structured)
    keys = read_schema(state).keys

    def without(mark: type) -> Root | None:
        hidden = {name for name in keys if name.startswith("_")}
        for source in sources:
            hidden.update(_marked(source, mark))
        if not hidden:
            return None
        return _root({name: key for name, key in keys.items() if name not in hidden})

    return StateGraph(
        state, context_schema, input_schema=without(OmitFromInput), output_schema=without(OmitFromOutput)
    )


def _merged(sources: Sequence[Any], structured: bool) -> Any:
    """The first schema, with the keys that the others and the agent need if it lacks any."""
    schemas = [read_schema(source) for source in sources]
    needed = {"messages", *combine(schemas)}
    if structured:
        needed.add("structured_response")
    missing = needed - schemas[0].keys.keys()
    if not missing:
        return sources[0]
    if schemas[0].cls:
        raise InvalidGraphError(f'The agent needs the key "{min(missing)}". Add it to {sources[0].__name__}.')
    return with_keys(*sources)


def with_keys(*sources: Any) -> Root:
    """A schema with the keys of all these, and those of every agent."""
    return _root(combine([read_schema(source) for source in (*sources, AgentState)]))


def _root(keys: Mapping[str, Key]) -> Root:
    spec: dict[str, Any] = {}
    for name, key in keys.items():
        if key.shared:
            spec[name] = Annotated[dict[str, key.entry_type], key.shared]  # type: ignore[name-defined]
        else:
            spec[name] = Annotation(key.reducer, key.default)
    return Root(spec)


def _marked(source: Any, mark: type) -> Collection[str]:
    """The keys of a schema whose annotations have this mark."""
    if isinstance(source, Root):
        hints = source.spec
    elif fields := getattr(source, "__pydantic_fields__", None):
        hints = {name: field.rebuild_annotation() for name, field in fields.items()}
    else:
        hints = get_type_hints(source, include_extras=True)
    return [name for name, hint in hints.items() if _has_mark(hint, mark)]


def _has_mark(hint: Any, mark: type) -> bool:
    return hint in (mark, PrivateStateAttr) or any(_has_mark(each, mark) for each in get_args(hint))
