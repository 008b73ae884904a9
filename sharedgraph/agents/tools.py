"""`@tool`: a function that a model can call."""

import inspect
import sys
from collections.abc import Callable, Mapping
from inspect import isasyncgenfunction, iscoroutinefunction, isfunction, isgeneratorfunction
from types import MethodType
from typing import Any, Literal, TypeAlias, TypedDict, overload

from typing_extensions import Unpack

from sharedgraph.agents.as_function import annotations_for, signature_for
from sharedgraph.agents.injection import injected
from sharedgraph.agents.progress import adrain, drain, reporter
from sharedgraph.agents.results import content_of
from sharedgraph.concurrency.host import AsyncHost, Host, call_user, run_sync
from sharedgraph.control import UNSET, Command
from sharedgraph.engine import ToolCall, around, blocking_host, current_instruments
from sharedgraph.errors import ConfigError, SharedGraphError
from sharedgraph.messages import ToolMessage
from sharedgraph.models.signature import Signature, name_of
from sharedgraph.state.schema import describe_invalid

ResponseFormat: TypeAlias = Literal["content", "content_and_artifact"]


class ToolArgumentsError(SharedGraphError, ValueError):
    """A call names no tool that exists, or its arguments do not fit. `ToolNode` tells the model so."""


class ToolServerError(SharedGraphError):
    """A tool's server reported a failure, was too slow or was out of reach. `ToolNode` tells the model."""


class Tool:
    """A function with the name, description and schema that a model is shown. `@tool` makes one."""

    def __init__(
        self,
        func: Callable[..., Any],
        name: str,
        signature: Signature,
        description: str | None = None,
        return_direct: bool = False,
        response_format: ResponseFormat = "content",
    ) -> None:
        if response_format not in ("content", "content_and_artifact"):
            raise ConfigError(
                f'response_format is "content" or "content_and_artifact", not {response_format!r}.'
            )
        self.func, self.name, self._signature = func, name, signature
        self.description = self.__doc__ = description or signature.description
        self.return_direct, self.response_format = return_direct, response_format
        self.is_async = iscoroutinefunction(func) or isasyncgenfunction(func)
        self._yields = isgeneratorfunction(func) or isasyncgenfunction(func)
        # LangChain's `bind_tools` reads it as a function, through these and `__signature__`.
        self.__name__ = self.__qualname__ = name
        self.__annotations__ = annotations_for(signature.schema)

    @property
    def __signature__(self) -> inspect.Signature:
        return signature_for(self.name, self.tool_call_schema)

    @property
    def tool_call_schema(self) -> dict[str, Any]:
        """The JSON schema of the arguments that a model gives."""
        return self._signature.schema

    @property
    def args(self) -> dict[str, Any]:
        """The schema of each of those arguments."""
        return dict(self._signature.schema["properties"])

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function itself, with no validation and nothing injected."""
        # A caller that follows `__signature__` passes UNSET for an argument that was left out.
        return self.func(*args, **{name: value for name, value in kwargs.items() if value is not UNSET})

    def invoke(self, input: Any = None, /, config: Any = None, **given: Any) -> Any:
        """Return the function's result for a dict of arguments, or a `ToolMessage` for a whole tool call.

        Injected parameters come from keywords: `store=`, `state=`, `context=`, or a parameter's own name.
        """
        return run_sync(self._invoke(blocking_host(), input, config, given))

    async def ainvoke(self, input: Any = None, /, config: Any = None, **given: Any) -> Any:
        """`invoke` on the running event loop."""
        return await self._invoke(AsyncHost(), input, config, given)

    async def _invoke(self, host: Host, input: Any, config: Any, given: dict[str, Any]) -> Any:
        known = {"state", "context", "store", "tool_call_id", *self._signature.hidden}
        if unknown := given.keys() - known:
            raise ConfigError(
                f'Tool "{self.name}" has no injected parameter "{min(unknown)}". '
                "The model's arguments go in a dict, as the first argument."
            )
        args, id = {} if input is None else input, None
        if not isinstance(args, Mapping):
            if len(self.args) != 1:
                raise ToolArgumentsError(f'Tool "{self.name}" takes a dict of arguments, not {args!r}.')
            args = dict.fromkeys(self.args, args)
        elif "args" in args and "id" in args and (args.get("type") == "tool_call" or "args" not in self.args):
            args, id = args["args"], args["id"]
        return await self.use(host, args, id, {**given, "config": config})

    async def use(self, host: Host, args: Mapping[str, Any], id: str | None, given: Mapping[str, Any]) -> Any:
        """The body of every call."""
        if not (instruments := current_instruments()):
            return await self._result(host, args, id, given)
        call = ToolCall(self, self.name, args, id)
        with around(instruments, lambda each: each.tool(call)):
            if call.result is UNSET:
                call.result = await self._result(host, args, id, given)
        return call.result

    async def _result(
        self, host: Host, args: Mapping[str, Any], id: str | None, given: Mapping[str, Any]
    ) -> Any:
        try:
            keywords = self._signature.read(args)
        except ValueError as error:
            raise ToolArgumentsError(
                f'The arguments of "{self.name}" do not fit its schema: {describe_invalid(error)}.'
            ) from error
        if self._signature.hidden:
            keywords.update(injected(self.name, self._signature, id, given))
        result = await self.apply(host, args, keywords, id)
        if isinstance(result, (Command, ToolMessage)):
            return result
        if isinstance(result, list) and any(isinstance(each, (Command, ToolMessage)) for each in result):
            if not all(isinstance(each, (Command, ToolMessage)) for each in result):
                raise ConfigError(
                    f'Tool "{self.name}" returned a list that mixes Commands or ToolMessages with other '
                    "values. Put those values in a ToolMessage."
                )
            return result
        artifact = None
        if self.response_format == "content_and_artifact":
            if not (isinstance(result, (tuple, list)) and len(result) == 2):
                raise ConfigError(
                    f'Tool "{self.name}" must return (content, artifact), not {type(result).__name__}.'
                )
            result, artifact = result
        return (
            result if id is None else ToolMessage(content_of(result), id, name=self.name, artifact=artifact)
        )

    async def apply(
        self, host: Host, args: Mapping[str, Any], keywords: dict[str, Any], id: str | None
    ) -> Any:
        """Call the function with `keywords`, which were made from the model's `args`."""
        label = f'Tool "{self.name}"'
        if self._yields:
            finish = adrain if self.is_async else drain
            return await call_user(host, label, finish, self.func(**keywords), reporter(self.name, id))
        return await call_user(host, label, self.func, **keywords)


class _MethodTool(Tool):
    """A tool that was made of a method. Each instance of its class gives one that is bound to it."""

    def __get__(self, instance: object, owner: type) -> Tool:
        if instance is None:
            return self
        bound = MethodType(self.func, instance)
        return Tool(
            bound, self.name, self._signature, self.description, self.return_direct, self.response_format
        )

    async def apply(
        self, host: Host, args: Mapping[str, Any], keywords: dict[str, Any], id: str | None
    ) -> Any:
        raise ConfigError(f'Tool "{self.name}" is a method. Take it from an instance, not from the class.')


def _is_method(fn: Callable[..., Any]) -> bool:
    """Whether this is a function in the body of a class, and so takes `self` first."""
    if not isfunction(fn):
        return False
    scope = fn.__qualname__.rpartition(".")[0]
    in_class = bool(scope) and not scope.endswith("<locals>")
    return in_class and list(inspect.signature(fn).parameters)[:1] == ["self"]


class ToolOptions(TypedDict, total=False):
    description: str | None
    args_schema: Any
    return_direct: bool
    response_format: ResponseFormat
    parse_docstring: bool


@overload
def tool(
    target: Callable[..., Any], /, *, name: str | None = None, **options: Unpack[ToolOptions]
) -> Tool: ...
@overload
def tool(
    target: str | None = None, /, *, name: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(target: Any = None, /, *, name: str | None = None, **options: Unpack[ToolOptions]) -> Any:
    """Make a `Tool` of a sync or async function: `@tool`, `@tool("name")` or `@tool(return_direct=True)`.

    The schema comes from the type hints, or from `args_schema` (a pydantic model or a JSON schema), and the
    descriptions from the docstring and its `Args:` section.
    """
    caller = sys._getframe(1)
    settings: dict[str, Any] = dict(options)
    args_schema = settings.pop("args_schema", None)
    settings.pop("parse_docstring", None)  # LangChain's switch for what is always done here.

    def make(fn: Callable[..., Any], name: str | None) -> Tool:
        name = name or name_of(fn)
        if not name or name == "<lambda>":
            raise ConfigError(f"{fn!r} has no name for a model to call it by. Use tool(function, name=...).")
        if _is_method(fn):
            without_self = MethodType(fn, object())
            return _MethodTool(fn, name, Signature(without_self, name, args_schema, caller), **settings)
        return Tool(fn, name, Signature(fn, name, args_schema, caller), **settings)

    return make(target, name) if callable(target) else lambda fn: make(fn, target or name)
