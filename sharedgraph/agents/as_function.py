"""Describes a tool as a function, which is the one way to show it to a LangChain model's `bind_tools`."""

from collections.abc import Mapping
from inspect import Parameter, Signature
from keyword import iskeyword
from typing import Annotated, Any

from pydantic import BaseModel, Field

from sharedgraph.control import UNSET
from sharedgraph.errors import ConfigError

# LangChain would leave these out of a function's schema without a word.
_DROPPED = ("args", "kwargs", "callbacks", "run_manager")
# A factory makes an argument optional without adding a default to its schema.
_OPTIONAL: Any = Field(default_factory=lambda: UNSET)


class _Argument:
    """An annotation that gives one argument the JSON schema that it has in its tool's."""

    def __init__(self, schema: Mapping[str, Any], name: str) -> None:
        self._schema = schema
        self._name = name

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> Any:
        from langchain_core.utils.json_schema import dereference_refs

        argument = self._schema["properties"][self._name]
        return (
            dereference_refs(argument, full_schema=dict(self._schema)) if isinstance(argument, dict) else {}
        )


def annotations_for(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The type hints of a function whose arguments have this JSON schema."""
    return {name: Annotated[Any, _Argument(schema, name)] for name in schema["properties"]}


def signature_for(tool: str, schema: Mapping[str, Any]) -> Signature:
    """The signature of that function."""
    parameters = []
    for name, hint in annotations_for(schema).items():
        is_taken = name in _DROPPED or name.startswith("_") or hasattr(BaseModel, name)
        if is_taken or iskeyword(name) or not name.isidentifier():
            raise ConfigError(
                f'LangChain cannot show a model the argument "{name}" of tool "{tool}". '
                "Use init_chat_model(their_model).bind_tools(...)."
            )
        default = Parameter.empty if name in schema.get("required", ()) else _OPTIONAL
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint))
    return Signature(parameters)
