"""Reads a function's parameters: which the model fills, with what schema, and which it must never see."""

import inspect
import json
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo

from sharedgraph.errors import ConfigError
from sharedgraph.models.field_notes import note_in
from sharedgraph.models.schemas import json_schema, portable

# Known by name, so that LangChain's marker for one of these hides a parameter just as ours does.
_MARKERS = ("InjectedState", "InjectedStore", "InjectedToolCallId", "InjectedToolArg")
_HIDDEN_TYPES = ("ToolRuntime", "RunnableConfig")

_ARGS_SECTION = re.compile(
    r"^(?:Args|Arguments|Parameters):\s*\n(.*?)(?=^(?:Returns?|Yields|Raises|Examples?|Notes?):|\n\n(?=\S)|\Z)",
    re.MULTILINE | re.DOTALL,
)


class Signature:
    """`hidden` maps each injected parameter to its kind and marker. `schema` describes all the others."""

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str,
        args_schema: Any = None,
        caller: FrameType | None = None,
    ) -> None:
        parameters = {
            p.name: p
            for p in inspect.signature(fn).parameters.values()
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        inner = inspect.unwrap(fn.func if isinstance(fn, partial) else fn)
        # What a partial has bound is the programmer's, and a model must not override it.
        self._bound = fn.keywords.keys() if isinstance(fn, partial) else set()
        for bound in self._bound:
            parameters.pop(bound, None)
        module = getattr(inner, "__globals__", None) or vars(
            sys.modules[getattr(inner, "__module__", __name__)]
        )
        # A postponed annotation may name a class that is local to the caller, if that is in the same module.
        names = dict(caller.f_locals) if caller and caller.f_globals is module else {}
        hints = {key: _resolve(p, name, module, names) for key, p in parameters.items()}
        self.optional = {key for key, p in parameters.items() if p.default is not p.empty}
        self.description, notes = _read_docstring(inspect.getdoc(inner) or "", list(parameters))
        fields = {key: (hints[key], p.default) for key, p in parameters.items()}
        self._model: type[BaseModel] | None = None
        if isinstance(args_schema, type) and issubclass(args_schema, BaseModel):
            self._model = args_schema
            fields = {key: (f.rebuild_annotation(), f) for key, f in args_schema.model_fields.items()}
        elif not isinstance(args_schema, Mapping | None):
            raise ConfigError(f'The args_schema of tool "{name}" is a pydantic model or a JSON schema.')
        every = [*hints.items(), *[(key, hint) for key, (hint, _) in fields.items()]]
        self.hidden = {key: mark for key, hint in every if (mark := _marker(hint))}
        for key, parameter in parameters.items():
            if mark := _kind(parameter.default, _MARKERS):
                raise ConfigError(
                    f'In tool "{name}", write "{key}: Annotated[..., {mark[0]}]", not a default.'
                )
        self._names = {key: key for key in self._shown(fields)}
        self._passes_default = set(fields) if self._model else set()
        try:
            if args_schema is None:
                self._build_model(name, fields, notes)
            elif self._model and len(self._names) < len(fields):
                blank: Any = {key: (Any, None) for key in fields if key not in self._names}
                self._model = create_model(name, __base__=self._model, __doc__=self._model.__doc__, **blank)
            if self._model:
                self._model.model_rebuild(raise_errors=False, _types_namespace=names)
            schema = json_schema(self._model) if self._model else dict(args_schema)
        except PydanticUserError as error:
            raise ConfigError(
                f'A model cannot fill the parameters of tool "{name}": {error.message.split(". ")[0]}. '
                "Give each a type that JSON can hold, or mark it with InjectedToolArg."
            ) from error
        self.description = self.description or schema.get("description", "")
        schema.pop("description", None)
        schema["properties"] = self._shown(schema.get("properties", {}))
        for key, note in notes.items():
            if isinstance(field := schema["properties"].get(key), Mapping):
                schema["properties"][key] = {**field, "description": field.get("description", note)}
        if "required" in schema:
            schema["required"] = list(self._shown(dict.fromkeys(schema["required"])))
        self.schema = schema

    def _build_model(self, name: str, fields: Mapping[str, Any], notes: Mapping[str, str]) -> None:
        # Fields are numbered because a parameter may have a name that pydantic keeps, such as `schema`.
        self._names = {f"f{index}": key for index, key in enumerate(self._names)}
        numbered: dict[str, Any] = {}
        for field, key in self._names.items():
            hint, default = fields[key]
            hint, *marks = get_args(hint) if get_origin(hint) is Annotated else [hint]
            note = note_in(marks) or notes.get(key)
            described = Annotated[(portable(hint), Field(alias=key, description=note), *marks)]  # type: ignore[valid-type]
            numbered[field] = described, ... if default is inspect.Parameter.empty else default
            if any(isinstance(each, FieldInfo) for each in (default, *marks)):
                self._passes_default.add(field)
        self._model = create_model(name, **numbered)

    def _shown(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: value for key, value in values.items() if key not in self.hidden and key not in self._bound
        }

    def read(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keywords for a model's arguments, or a `ValueError`. Unknown ones are dropped."""
        if self._model is None:
            if missing := [key for key in self.schema.get("required", ()) if key not in args]:
                raise ValueError(f"{missing[0]}: Field required")
            listed = self.schema["properties"]
            takes_any = self.schema.get("additionalProperties", not listed)
            return {key: value for key, value in self._shown(args).items() if takes_any or key in listed}
        valid = _validated(self._model, self._shown(args) if self.hidden or self._bound else dict(args))
        given = valid.model_fields_set
        values = valid.__dict__
        keywords = {}
        for field, key in self._names.items():
            if field in given or field in self._passes_default:
                keywords[key] = values[field]
        return keywords


def langchain_function(tool: Any) -> Callable[..., Any]:
    """The function behind one of LangChain's tools."""
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run  # type: ignore[no-any-return]


def langchain_signature(tool: Any) -> Signature:
    """The signature of one of LangChain's tools."""
    is_simple = any(cls.__module__ == "langchain_core.tools.simple" for cls in type(tool).__mro__)
    if is_simple:
        return Signature(_one_text_input, tool.name, tool.args_schema)
    return Signature(langchain_function(tool), tool.name, tool.args_schema or tool.tool_call_schema)


def _one_text_input(tool_input: str) -> None:
    # What LangChain's plain `Tool` takes, whatever its function calls that parameter.
    pass


def _validated(model: type[BaseModel], args: dict[str, Any]) -> BaseModel:
    """A model can send a date or an enum only as text, which a strict field takes only from JSON."""
    try:
        return model.model_validate(args)
    except ValidationError as error:
        try:
            text = json.dumps(args)
        except (TypeError, ValueError):
            raise error from None
    return model.model_validate_json(text)


def name_of(fn: Callable[..., Any]) -> str:
    """The name of a function, or of the one in a partial. A callable object has none."""
    return getattr(fn.func if isinstance(fn, partial) else fn, "__name__", "")


def _resolve(parameter: inspect.Parameter, tool: str, module: dict[str, Any], names: dict[str, Any]) -> Any:
    if parameter.kind is parameter.POSITIONAL_ONLY:
        raise ConfigError(f'Tool "{tool}" is called with keywords, so "{parameter.name}" must accept one.')
    if parameter.annotation is parameter.empty:
        return Any
    holder = type("_", (), {"__annotations__": {"hint": parameter.annotation}})
    try:
        return get_type_hints(holder, module, names, include_extras=True)["hint"]
    except NameError as error:
        raise ConfigError(
            f'Cannot read the type of "{parameter.name}" in tool "{tool}": {error}. '
            "Define or import that name before the tool."
        ) from error


def _marker(hint: Any, within: tuple[Any, ...] = ()) -> tuple[str, Any] | None:
    origin, args = get_origin(hint), get_args(hint)
    if type(origin or hint).__name__ == "TypeAliasType":  # Of `typing` or of `typing_extensions`.
        alias = origin or hint
        return None if alias in within else _marker(alias.__value__, (*within, alias))
    if origin is Union or origin is UnionType:
        return next(filter(None, [_marker(arg, within) for arg in args]), None)
    if origin is not Annotated:
        return _kind(origin or hint, _HIDDEN_TYPES)
    return next(filter(None, [_kind(mark, _MARKERS) for mark in args[1:]]), None) or _marker(args[0], within)


def _kind(mark: Any, kinds: tuple[str, ...]) -> tuple[str, Any] | None:
    lineage = (mark if isinstance(mark, type) else type(mark)).__mro__
    return next(((cls.__name__, mark) for cls in lineage if cls.__name__ in kinds), None)


def _read_docstring(text: str, parameters: list[str]) -> tuple[str, dict[str, str]]:
    """The text less its `Args:` section, and what that section says of each parameter."""
    section = _ARGS_SECTION.search(text)
    if not section or not parameters:
        return text, {}
    entry = rf"^\s*({'|'.join(parameters)})(?: *\(.*?\))?:"
    _, *parts = re.split(entry, section[1], flags=re.MULTILINE)
    notes = {key: " ".join(note.split()) for key, note in zip(parts[::2], parts[1::2], strict=True)}
    around = text[: section.start()].strip(), text[section.end() :].strip()
    return "\n\n".join(filter(None, around)), notes
