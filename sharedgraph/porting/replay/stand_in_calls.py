"""Compares a port's model and tool calls with the recorded ones, and answers them as JS was answered."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, get_type_hints

from sharedgraph.control import Command
from sharedgraph.engine import Instrument, ModelCall, TaskView, ToolCall, interrupt
from sharedgraph.messages import AIMessage, ToolMessage
from sharedgraph.porting import trace
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.replay.findings import CutShort
from sharedgraph.porting.replay.follower import Follower
from sharedgraph.porting.replay.json_schemas import canonical
from sharedgraph.porting.replay.matching import MISSING, Mismatch
from sharedgraph.porting.replay.model_notes import model_notes
from sharedgraph.porting.replay.pending import claim, unanswerable
from sharedgraph.porting.replay.visit import Visit
from sharedgraph.porting.stringify import json_stringify


class RecordedError(Exception):
    """What a model or a tool raised in JS. A `RetryPolicy` would not retry a `SharedGraphError`."""

    def __init__(self, failure: trace.Failure) -> None:
        super().__init__(failure.message)
        self.status_code = failure.code


class StandInCalls(Instrument):
    """The instrument that takes the place of the port's models and, unless they are to run, of its tools."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._matcher = follower.matcher

    @contextmanager
    def model(self, call: ModelCall) -> Iterator[None]:
        with self._follower.visiting() as visits:
            homes = [visit.models for visit in visits]
            claimed = claim(homes, call.messages, lambda each: self._compare(*each, call))
            if claimed is None:
                raise unanswerable(visits, "model")
            visit, (_, request) = claimed
            self._follower.model_calls += 1
            self._follower.seen.notes.update(model_notes(visit.name, request, call))
            reply = self._matcher.carry(from_js(request.reply))
            visit.calls_made["models"].append({"messages": call.messages, "reply": reply})
        if request.error:
            raise RecordedError(request.error)
        if not isinstance(reply, AIMessage):
            raise CutShort("JS did not wait for this reply.")
        if call.output_schema and (answer := _answer_tool(request, call)):
            for each in reply.tool_calls:
                if each["name"] == answer["name"]:
                    each["name"] = call.output_schema["name"]
        for js_tool, name in _union_tools(request, call):
            for each in reply.tool_calls:
                if each["name"] == js_tool["name"]:
                    each["name"] = name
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
            for js_tool, name in _union_tools(request, call):
                described = python["tools"][name]["description"]
                js["tools"][name] = {**js["tools"].pop(js_tool["name"]), "description": described}
        if request.tools and not call.output_schema:
            js["tool_choice"] = _choice(request.tool_choice, request.tools)
            python["tool_choice"] = _choice(call.options.get("tool_choice"), request.tools)
        return self._matcher.compare(f"model[{index}]", js, python, exact=True)

    @contextmanager
    def tool(self, call: ToolCall) -> Iterator[None]:
        """A call is compared even if the tool is to run, since when it runs matters as much as its result."""
        follower = self._follower
        python = {"name": call.name, "args": call.args, "id": call.id}
        with follower.visiting() as visits:
            claimed = claim([visit.tools for visit in visits], python, lambda use: self._differs(use, call))
            if claimed is None:
                raise unanswerable(visits, "tool")
            visit, use = claimed
            visit.calls_made["tools"].append(python)
        try:
            if not follower.tools_run:
                follower.seen.tools_not_run.add(call.name)
                call.result = self._recorded_result(visit, use, call)
            yield
        except NotImplementedError as error:
            # A `ToolNode` would tell the model, and so hide that the tool is not written.
            with follower.visiting():
                visit.report(Mismatch("tool.error", MISSING, error))
            raise
        finally:
            if use.id and use.status != "paused":
                follower.findings.finished_tools.add((visit.record.id, use.id))

    @contextmanager
    def task(self, task: TaskView) -> Iterator[None]:
        """A task of the functional API is the port's own code, so it runs, and is only compared."""
        claimed = self._claim_task(task) if task.is_called else None
        yield
        if claimed and claimed[1].status == "done":
            visit, use = claimed
            with self._follower.visiting():
                visit.report(
                    self._matcher.compare(f"task.{task.node.name}", from_js(use.value), task.returned())
                )

    def _claim_task(self, task: TaskView) -> tuple[Visit, trace.TaskUse] | None:
        args, kwargs = task.called_with()
        name = task.node.name

        def differs(use: trace.TaskUse) -> Mismatch | None:
            if not self._matcher.renames.match("nodes", use.name, [name]):
                return self._matcher.mismatch("task.name", use.name, name)
            # JS has no keywords to pair them with.
            return None if kwargs else self._matcher.compare("task.args", from_js(use.args), args)

        with self._follower.visiting() as visits:
            if all(visit.record.tasks is None for visit in visits):
                return None
            python = {"name": name, "args": [*args, *kwargs.values()]}
            claimed = claim([visit.tasks for visit in visits], python, differs)
            if claimed is None:
                raise unanswerable(visits, "task")
            return claimed

    def _differs(self, use: trace.ToolUse, call: ToolCall) -> Mismatch | None:
        schemas = getattr(call.tool, "args", {})
        js_args = _arguments_seen(from_js(use.args), schemas, use.takes)
        python_args = _arguments_seen(call.args, schemas, use.takes)
        js = {"name": use.name, "args": js_args, "id": use.id or call.id}
        python = {"name": call.name, "args": python_args, "id": call.id or use.id}
        return self._matcher.compare("tool", js, python, exact=True)

    def _recorded_result(self, visit: Visit, use: trace.ToolUse, call: ToolCall) -> Any:
        feeder = self._follower.feeder
        run = visit.task.run
        with self._follower.visiting():
            questions = [feeder.value(each.value) for each in use.interrupts]
            if use.command is None:
                result = feeder.value(use.value)
            elif use.command.graph and run.caller:
                result = feeder.command(run.caller.run.program, use.command)
            else:
                result = feeder.command(run.program, use.command)
        while questions:
            interrupt(questions[0])  # Any that was asked before has its answer, and returns.
        if use.error:
            raise RecordedError(use.error)
        if use.status not in ("done", "escaped"):
            raise CutShort("JS did not wait for this tool.")
        if isinstance(result, Command):
            return result
        if isinstance(result, ToolMessage):
            return result if call.id else result.content
        if call.id is None:
            return feeder.typed(result, _return_type(call.tool))
        text = result if isinstance(result, str) else json_stringify(result)
        return ToolMessage(text, call.id, name=call.name)


def _arguments_seen(args: Any, schemas: Mapping[str, Any], js_takes: list[str]) -> Any:
    """The arguments that reach a tool's code: with its defaults, less those that neither side takes."""
    if not isinstance(args, Mapping):
        # A tool with one argument may be given just its value.
        return dict.fromkeys(schemas, args) if len(schemas) == 1 else args
    if not schemas and not js_takes:
        return dict(args)
    defaults = {
        name: schema["default"] for name, schema in schemas.items() if schema.get("default") is not None
    }
    return defaults | {name: value for name, value in args.items() if name in schemas or name in js_takes}


def _return_type(tool: Any) -> Any:
    with suppress(NameError, TypeError):  # It names a local class, or the tool is no plain function.
        return get_type_hints(tool.func).get("return")
    return None


def _answer_tool(request: trace.Request, call: ModelCall) -> dict[str, Any] | None:
    """The tool by which JS asked for structured output: the one that the port does not offer as a tool."""
    offered = {tool.get("name") for tool in call.tools if tool != call.output_schema}
    others = [
        tool for tool in request.tools or () if "parameters" in tool and tool.get("name") not in offered
    ]
    return others[0] if len(others) == 1 else None


def _union_tools(request: trace.Request, call: ModelCall) -> Iterator[tuple[dict[str, Any], str]]:
    """JS's tool for each schema of a union, with the port's name for it. Both offer those last, in order."""
    return zip(reversed(request.tools or []), reversed(call.output_tools), strict=False)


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
