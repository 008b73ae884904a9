"""Runs a LangChain tool as one of ours."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool

from sharedgraph.agents.tools import Tool
from sharedgraph.concurrency.host import Host, call_user
from sharedgraph.control import UNSET, Command, Send
from sharedgraph.messages import to_message
from sharedgraph.models.langchain_patches import to_langchain_config
from sharedgraph.models.signature import langchain_function, langchain_signature

_CONFIG = "sharedgraph:config"  # A hidden parameter that each of these tools has, and no function can.


class LangChainTool(Tool):
    """A LangChain tool. Its arguments are checked and its hidden parameters filled as for any other."""

    def __init__(self, source: Any) -> None:
        signature = langchain_signature(source)
        self._configs = [name for name, (kind, _) in signature.hidden.items() if kind == "RunnableConfig"]
        # A subclass may do anything in `invoke`, so it runs itself, unless it needs what only we can inject.
        self._runs_itself = type(source) is not StructuredTool and len(signature.hidden) == len(self._configs)
        signature.hidden[_CONFIG] = ("RunnableConfig", None)
        super().__init__(
            langchain_function(source),
            source.name,
            signature,
            source.description,
            source.return_direct,
            source.response_format,
        )
        self._source = source
        self._coroutine = _coroutine_of(source)
        self._only_async = self.is_async
        self.is_async = self._only_async or self._coroutine is not None

    async def apply(
        self, host: Host, args: Mapping[str, Any], keywords: dict[str, Any], id: str | None
    ) -> Any:
        config = to_langchain_config(keywords.pop(_CONFIG))
        shown = {name: value for name, value in args.items() if name not in self._signature.hidden}
        call = {"type": "tool_call", "name": self.name, "args": shown, "id": id or self.name}
        awaits = self._only_async or (self.is_async and host.loop is not None)
        label = f'Tool "{self.name}"'

        async def invoke(tool: Any, input: Any) -> Any:
            return await call_user(host, label, tool.ainvoke if awaits else tool.invoke, input, config)

        if self._runs_itself:
            # Only a whole call gets a message back, with an artifact or the status of a handled error.
            needs_message = self._source.handle_tool_error or self.response_format == "content_and_artifact"
            result = await invoke(self._source, call if needs_message else shown)
        else:
            stand_in = _StandIn(self._source, keywords, self._configs)
            function = (self._coroutine or self.func) if awaits else self.func
            handled = await invoke(stand_in.tool_for(function, awaits), call)
            result = handled if stand_in.result is UNSET else stand_in.result
        if inspect.iscoroutine(result):  # LangChain does not await a function that it was given as sync.
            result = await host.wait_for(result, label)
        return self._ours(result, id)

    def _ours(self, result: Any, id: str | None) -> Any:
        if isinstance(result, BaseMessage):
            if id:
                return to_message(result)
            if self.response_format == "content_and_artifact":
                return result.content, getattr(result, "artifact", None)
            return result.content
        if type(result).__name__ == "Command" and not isinstance(result, Command):
            targets = result.goto if isinstance(result.goto, (list, tuple)) else [result.goto]
            goto = [to if isinstance(to, str) else Send(to.node, to.arg) for to in targets]
            return Command(update=result.update, goto=goto, graph=result.graph)
        return result


def _coroutine_of(source: Any) -> Any:
    """The tool's async form, if it has one of its own."""
    if hasattr(source, "coroutine"):
        return source.coroutine
    return None if type(source)._arun is BaseTool._arun else source._arun


class _StandIn:
    """One call of a tool's function, under the callbacks and the error handling that LangChain gives it.

    LangChain sees only the model's arguments. It would refuse our store and runtime, trace the injected
    values, and turn a `Command` into text. `result` stays unset if the function raised.
    """

    def __init__(self, source: Any, keywords: dict[str, Any], configs: list[str]) -> None:
        self._source = source
        self._keywords = keywords
        self._configs = configs
        self.result: Any = UNSET

    def tool_for(self, function: Callable[..., Any], awaits: bool) -> StructuredTool:
        def run(**_: Any) -> Any:
            return self._keep(self._call(function))

        async def arun(**_: Any) -> Any:
            return self._keep(await self._call(function))

        settings = ("name", "description", "callbacks", "tags", "metadata", "verbose", "handle_tool_error")
        return StructuredTool(
            func=run,
            coroutine=arun if awaits else None,
            args_schema={"type": "object", "properties": {}},
            **{name: getattr(self._source, name) for name in settings},
        )

    def _call(self, function: Callable[..., Any]) -> Any:
        # What the function runs with these callbacks is traced as a part of this call.
        callbacks = ensure_config().get("callbacks")
        keywords = dict(self._keywords)
        for name in self._configs:
            keywords[name] = {**keywords[name], "callbacks": callbacks}
        if "callbacks" in inspect.signature(function).parameters:
            keywords["callbacks"] = callbacks
        return function(**keywords)

    def _keep(self, result: Any) -> Any:
        self.result = result
        return result
