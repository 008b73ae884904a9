"""Writes the models that the app called, and for each node what it binds to them."""

from collections.abc import Callable
from typing import Any

from sharedgraph.models.families import provider_of
from sharedgraph.porting.renames import snake_case
from sharedgraph.porting.scaffold.definitions import Model, read_definition
from sharedgraph.porting.scaffold.package import Package
from sharedgraph.porting.scaffold.schemas import Schemas
from sharedgraph.porting.scaffold.syntax import (
    INDENT,
    Expression,
    assignment,
    block,
    call,
    dict_of,
    flat,
    guess,
    identifier,
    list_of,
    literal,
    optional,
    string,
    todo,
)
from sharedgraph.porting.trace import Request

# By what `_llmType()` returns in JS.
_PROVIDERS = {
    "openai": "openai",
    "azure_openai": "azure_openai",
    "anthropic": "anthropic",
    "googlegenerativeai": "google_genai",
    "google": "google_genai",
    "chat_integration": "google_vertexai",
    "deepseek": "deepseek",
    "groq": "groq",
    "ollama": "ollama",
}
_OPTIONS = {"maxOutputTokens": "max_tokens", "maxCompletionTokens": "max_tokens"}


class Models:
    """The module `models.py` of the port. `tool_for` gives the name that an offered tool has in it."""

    def __init__(self, package: Package, schemas: Schemas, tool_for: Callable[[dict[str, Any]], str]) -> None:
        self._package = package
        self._schemas = schemas
        self._tool_for = tool_for
        self._names: dict[str, str] = {}

    def plain(self, request: Request | None) -> str:
        """The model that got this request."""
        model = read_definition(Model, request.definition or {"name": request.model}) if request else Model()
        if not isinstance(model.name, str) or not model.name:
            return self._unknown()
        provider = _PROVIDERS.get(model.type or "")
        notes = []
        if model.type is None:
            notes += guess("The trace has the model's name, but not its provider or settings.")
        elif provider is None:
            notes += guess(
                f'JS used a model of type "{model.type}". Pass its base_url and api_key if needed.'
            )
        if model.address and not model.address.env:
            notes += todo("JS gave this model an address, which is not recorded. Pass it as base_url.")
        provider = provider or provider_of(model.name) or "openai"
        options = {_option_name(name): literal(value) for name, value in model.settings.items()}
        if model.address and model.address.env:
            options["base_url"] = call("os.environ.get", string(model.address.env))
        if isinstance(model.settings.get("timeout"), (int, float)):
            options["timeout"] = literal(model.settings["timeout"] / 1000)
        return self._define(
            model.name, call("init_chat_model", string(f"{provider}:{model.name}"), **options), notes
        )

    def bound(self, owner: str, request: Request) -> str:
        """The model with the tools or the answer's schema that this request had."""
        model = self.plain(request)
        if request.streamed is False:
            model = self._define(f"{model}_unstreamed", call(f"{model}.with_config", tags='["nostream"]'), [])
        tools = request.tools or []
        forced = _forced_tool(request.tool_choice)
        is_answer = len(tools) == 1 and forced == tools[0].get("name") and "parameters" in tools[0]
        if is_answer:
            name = str(tools[0]["name"])
            shape = self._schemas.answer(
                owner + "_answer" if name == "extract" else name, tools[0]["parameters"]
            )
            named = offered_tool({**tools[0], "parameters": None}, shape)
            bound = call(f"{model}.with_structured_output", named, method=string("function_calling"))
        elif request.output_schema:
            shape = self._schemas.answer(owner + "_answer", request.output_schema)
            bound = call(f"{model}.with_structured_output", shape)
        elif tools:
            choice = forced or _choice(request.tool_choice)
            bound = call(
                f"{model}.bind_tools", list_of(map(self._tool_for, tools)), tool_choice=optional(choice)
            )
        else:
            return model
        return self._define(f"{owner.removesuffix('_model')}_llm", bound, [])

    def _define(self, wanted: str, value: Expression, notes: list[str]) -> str:
        key = flat(value)
        if key not in self._names:
            self._names[key] = self._package.shared_name("models", identifier(wanted, "model"))
            self._package["models"].add(*notes, assignment(self._names[key], value))
        return self._names[key]

    def _unknown(self) -> str:
        """A stand-in, which a replay answers from the trace like any model."""
        if "" not in self._names:
            self._names[""] = self._package.shared_name("models", "UnknownModel")
            note = todo("The trace names no model here. Use one of init_chat_model in place of this class.")
            failure = call("raise NotImplementedError", string("generate"))
            method = block("def generate(self, call)", [*note, failure], INDENT)
            self._package["models"].add(f"class {self._names['']}(ChatModel):", method)
        return self._define("model", call(self._names[""]), [])


def offered_tool(tool: dict[str, Any], shape: str) -> Expression:
    """A tool that is only a name and a schema, which the app's own code answers."""
    fields = [(key, literal(tool[key])) for key in ("name", "description") if tool.get(key)]
    return dict_of((string(key), value) for key, value in [*fields, ("schema", shape)])


def _option_name(name: str) -> str:
    return _OPTIONS.get(name) or identifier(snake_case(name), "option")


def _forced_tool(choice: Any) -> Any:
    if isinstance(choice, dict):
        function = choice.get("function")
        return function.get("name") if isinstance(function, dict) else choice.get("name")
    return None if choice in ("auto", "any", "required", "none") else choice


def _choice(choice: Any) -> str | None:
    kind = choice.get("type") if isinstance(choice, dict) else choice
    return {"any": "any", "required": "any", "none": "none"}.get(str(kind))
