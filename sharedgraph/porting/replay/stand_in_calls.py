"""Compares a port's model and tool calls with the recorded ones, and answers them as JS was answered."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sharedgraph.control import Command
from sharedgraph.engine import Instrument, ModelCall, ToolCall, interrupt
from sharedgraph.messages import AIMessage, ToolMessage
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.findings import CutShort
from sharedgraph.porting.replay.follower import Follower
from sharedgraph.porting.replay.json_schemas import canonical
from sharedgraph.porting.replay.matching import Mismatch
from sharedgraph.porting.replay.pending import claim, unanswerable
from sharedgraph.porting.replay.visit import describe_tool_use
from sharedgraph.porting.stringify import json_stringify


class RecordedError(Exception):
    """What a model or a tool raised in JS. A `RetryPolicy` would not retry a `SharedGraphError`."""

    def __init__(self, failure: trace.Failure) -> None:
        super().__init__(failure.message)
        self.status_code = failure.code


class StandInCalls(Instrument):
    def __init__(self, follower: Follower) -> None:
        self._follower, self._matcher = follower, follower.matcher

    @contextmanager
    def model(self, call: ModelCall) -> Iterator[None]:
        with self._follower.visiting() as visits:
            homes = [visit.models for visit in visits]
            claimed = claim(homes, call.messages, lambda each: self._compare(*each, call))
            if claimed is None:
                raise unanswerable(visits, "model")
            request = claimed[1][1]
            self._follower.result.model_calls += 1
            reply = self._matcher.carry(from_js(request.reply))
        if request.error:
            raise RecordedError(request.error)
        if not isinstance(reply, AIMessage):
            raise CutShort("JS did not wait for this reply.")
        if call.output_schema and (answer := _answer_tool(request, call)):
            for each in reply.tool_calls:
                if each["name"] == answer["name"]:
                    each["name"] = call.output_schema["name"]
        call.reply = reply
        yield

    def _compare(self, index: int, request: trace.Request, call: ModelCall) -> Mismatch | None:
        js: dict[str, Any] = {"messages": from_js(request.messages)}
        python: dict[str, Any] = {"messages": call.messages}
        # Either side may ask for structured output by a schema or by a tool, under a name of its own.
        answer = _answer_tool(request, call) if call.output_schema else None
        if schema := request.output_schema or (answer and answer.get("parameters")):
            js["output_schema"] = canonical(schema)
        if call.output_schema and (schema or request.tools is not None):
            python["output_schema"] = canonical(call.output_schema["parameters"])
        if request.tools is not None:
            js["tools"] = _by_name([tool for tool in request.tools if tool is not answer])
            python["tools"] = _by_name([tool for tool in call.tools if tool != call.output_schema])
        if request.tools and not call.output_schema:
            js["tool_choice"] = _choice(request.tool_choice, request.tools)
            python["tool_choice"] = _choice(call.options.get("tool_choice"), request.tools)
        return self._matcher.compare(f"model[{index}]", js, python, exact=True)

    @contextmanager
    def tool(self, call: ToolCall) -> Iterator[None]:
        if not self._follower.tools_run:
            call.result = self._recorded_result(call)
        yield

    def _recorded_result(self, call: ToolCall) -> Any:
        python = {"name": call.name, "args": call.args, "id": call.id}

        def differs(use: trace.ToolUse) -> Mismatch | None:
            js = {**describe_tool_use(use), "id": use.id or call.id}
            return self._matcher.compare("tool", js, {**python, "id": call.id or use.id}, exact=True)

        with self._follower.visiting() as visits:
            claimed = claim([visit.tools for visit in visits], python, differs)
            if claimed is None:
                raise unanswerable(visits, "tool")
            visit, use = claimed
            result = self._follower.given(visit.task.run.program, use, as_update=False)
            questions = self._matcher.carry([from_js(each.value) for each in use.interrupts])
        while questions:
            interrupt(questions[0])  # Any that was asked before has its answer, and returns.
        if use.error:
            raise RecordedError(use.error)
        if use.status not in ("done", "escaped"):
            raise CutShort("JS did not wait for this tool.")
        if call.id is None:
            return result.content if isinstance(result, ToolMessage) else result
        if isinstance(result, (ToolMessage, Command)):
            return result
        return ToolMessage(
            result if isinstance(result, str) else json_stringify(result), call.id, name=call.name
        )


def _answer_tool(request: trace.Request, call: ModelCall) -> dict[str, Any] | None:
    """The tool by which JS asked for structured output: the one that the port does not offer as a tool."""
    offered = {tool.get("name") for tool in call.tools if tool != call.output_schema}
    others = [
        tool for tool in request.tools or () if "parameters" in tool and tool.get("name") not in offered
    ]
    return others[0] if len(others) == 1 else None


def _choice(choice: Any, tools: list[dict[str, Any]]) -> Any:
    """`tool_choice` as `bind_tools` takes it, whichever provider's spelling it has."""
    if isinstance(choice, dict):
        choice = choice.get("function", choice).get("name") or choice.get("type")
    the_only_tool = [tool.get("name") for tool in tools] == [choice]
    return "any" if choice == "required" or (choice and the_only_tool) else choice or "auto"


def _by_name(tools: list[Any]) -> dict[str, Any]:
    return {
        tool.get("name") or tool.get("type"): (
            {"description": tool.get("description") or "", "parameters": canonical(tool["parameters"])}
            if "parameters" in tool
            else tool
        )
        for tool in tools
    }
