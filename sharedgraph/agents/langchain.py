"""Runs a LangChain tool as one of ours."""

from collections.abc import Mapping
from typing import Any

from sharedgraph.agents.tools import Tool
from sharedgraph.concurrency.host import Host, call_user
from sharedgraph.control import Command, Send
from sharedgraph.messages import to_message
from sharedgraph.models.langchain import BaseMessage, tool_function, tool_signature


class LangChainTool(Tool):
    """Its arguments are checked and its hidden parameters filled as for any other tool."""

    def __init__(self, source: Any) -> None:
        super().__init__(
            tool_function(source),
            source.name,
            tool_signature(source),
            source.description,
            source.return_direct,
            source.response_format,
        )
        self._source = source

    async def apply(
        self, host: Host, args: Mapping[str, Any], keywords: dict[str, Any], id: str | None
    ) -> Any:
        source, hidden = self._source, self._signature.hidden
        if hidden.keys() - {"config"}:
            # LangChain's own validation would refuse our store and runtime, which are not its classes.
            result = await super().apply(host, args, keywords, id)
        else:
            input = {name: value for name, value in args.items() if name not in hidden}
            if self.response_format == "content_and_artifact":
                input = {"type": "tool_call", "name": self.name, "args": input, "id": id or self.name}
            config = {"configurable": keywords["config"]["configurable"]} if hidden else None
            invoke = source.ainvoke if self.is_async else source.invoke
            result = await call_user(host, f'Tool "{self.name}"', invoke, input, config)
        if isinstance(result, BaseMessage):
            return to_message(result) if id else (result.content, getattr(result, "artifact", None))
        if type(result).__name__ == "Command" and not isinstance(result, Command):
            targets = result.goto if isinstance(result.goto, (list, tuple)) else [result.goto]
            goto = [to if isinstance(to, str) else Send(to.node, to.arg) for to in targets]
            return Command(update=result.update, goto=goto, graph=result.graph)
        return result
