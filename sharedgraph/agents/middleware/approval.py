"""`HumanInTheLoopMiddleware`: a person decides on each tool call that needs approval.

- A guarded call runs only after a decision that is exactly "approve" or "edit", and that its tool allows.
- Any other answer is refused as a whole. No call runs, and the interrupt stays open.
- Interrupts and decisions have JS's keys, since a front end reads and writes them.
"""

import json
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, Literal, TypeAlias

from typing_extensions import NotRequired, TypedDict

from sharedgraph.agents.injection import runtime_for
from sharedgraph.agents.middleware.base import AgentMiddleware
from sharedgraph.agents.middleware.decorators import hook_config
from sharedgraph.agents.middleware.hooks import Handler, native
from sharedgraph.agents.middleware.requests import ToolCallRequest
from sharedgraph.agents.tool_node import Call, conversation_in, latest_turn, open_calls
from sharedgraph.concurrency.host import Host, call_user
from sharedgraph.control import Command
from sharedgraph.engine import NodeContext, Runtime, SubtaskSpec, require_context, start_subtask
from sharedgraph.errors import ConfigError, ResumeError, nearest
from sharedgraph.messages import AIMessage, ToolMessage
from sharedgraph.models.pairing import new_call_id
from sharedgraph.models.schemas import json_text
from sharedgraph.program.callables import Action, Native
from sharedgraph.state.isolation import copy_value

Decision: TypeAlias = Mapping[str, Any]
DecisionType: TypeAlias = Literal["approve", "edit", "reject", "respond"]

_DECISIONS: Sequence[DecisionType] = ("approve", "edit", "reject", "respond")
EDIT_NOTICE = "A person changed this call on purpose before it ran, so do not send your own version again."


class InterruptOnConfig(TypedDict):
    """How the calls of one tool are reviewed. `when` picks the calls that need it."""

    allowed_decisions: Sequence[DecisionType]
    description: NotRequired[str | Callable[[Any, Any, Runtime[Any]], str | Awaitable[str]]]
    args_schema: NotRequired[Mapping[str, Any]]
    when: NotRequired[Callable[[ToolCallRequest], bool | Awaitable[bool]]]


class HumanInTheLoopMiddleware(AgentMiddleware):
    """Pauses before the tools in `interrupt_on` run, and goes on as a person decides.

    By default one interrupt lists all the guarded calls of a reply. With `interrupt_mode="per_call"`, each
    call has its own, and the others run meanwhile.
    """

    name = "HumanInTheLoopMiddleware"
    reviews_calls = True

    def __init__(
        self,
        interrupt_on: Mapping[str, bool | InterruptOnConfig],
        *,
        description_prefix: str = "Tool execution requires approval",
        interrupt_mode: Literal["batched", "per_call"] = "batched",
        edit_notice: str | None = EDIT_NOTICE,
    ) -> None:
        if interrupt_mode not in ("batched", "per_call"):
            raise ConfigError(f'interrupt_mode is "batched" or "per_call", not {interrupt_mode!r}.')
        if not isinstance(interrupt_on, Mapping):
            raise ConfigError(f'interrupt_on is a dict, such as {{"pay": True}}, not {interrupt_on!r}.')
        self._named = set(interrupt_on)
        self._rules = {name: _rule(name, each) for name, each in interrupt_on.items() if each is not False}
        self._prefix = description_prefix
        self._per_call = interrupt_mode == "per_call"
        self._edit_notice = edit_notice
        if not self._per_call:
            vars(self).update(wrap_tool_call=None, awrap_tool_call=None)

    def check_tools(self, names: Collection[str]) -> None:
        """A misspelt name would leave its tool unguarded. One that is like no tool may be for a later one."""
        unguarded = {_spelling(name): name for name in names if name not in self._named}
        for name in self._rules.keys() - set(names):
            for match in get_close_matches(_spelling(name), unguarded, n=1, cutoff=0.85):
                raise ConfigError(
                    f'interrupt_on names "{name}", but the tool is "{unguarded[match]}". Correct the name, '
                    f'or add "{unguarded[match]}": False if that tool needs no approval.'
                )

    @native
    @hook_config(can_jump_to=["model_request"])
    async def after_model(self, host: Host, state: Any) -> Any:
        latest, results = latest_turn(conversation_in(state))
        if self._per_call or not isinstance(latest, AIMessage):
            return None
        if not any(call["name"] in self._rules for call in vars(latest).get("tool_calls", ())):
            return None
        context = require_context(self.name).on(host)
        reply: AIMessage = copy_value(latest)
        needs = [await self._needs_review(context, call, state) for call in reply.tool_calls]
        guarded = [call for call, needed in zip(reply.tool_calls, needs, strict=True) if needed]
        if not guarded:
            return None
        question = {
            "actionRequests": [await self._action(context, call, state) for call in guarded],
            "reviewConfigs": [self._review(call) for call in guarded],
        }
        decisions = _ask(context, question, lambda answer: self._read_decisions(answer, guarded))

        # As in JS, the calls that needed no review come first.
        reply.tool_calls = [call for call, needed in zip(reply.tool_calls, needs, strict=True) if not needed]
        answered = {result.tool_call_id for result in results}
        refusals = []
        for call, decision in zip(guarded, decisions, strict=True):
            call["id"] = call["id"] or new_call_id()  # Without one, no result could keep it from running.
            if decision["type"] == "edit":
                call.update(_edited(decision))
            elif decision["type"] != "approve" and call["id"] not in answered:
                refusals.append(_result_for(call, decision))
            reply.tool_calls.append(call)
        update: dict[str, Any] = {"messages": [reply, *refusals]}
        if refusals and not open_calls(reply, refusals):
            update["jump_to"] = "model_request"
        return update

    @native
    async def wrap_tool_call(self, host: Host, request: ToolCallRequest, handler: Handler) -> Any:
        call = request.tool_call
        context = require_context(self.name).on(host)
        if "error" in call or not await self._needs_review(context, call, request.state):
            return await handler(host, request)
        action = await self._action(context, call, request.state)
        question = {"type": "tool_approval", "tool_call_id": call["id"], **action}
        schema = _decision_schema(self._rules[call["name"]]["allowed_decisions"], request)
        decision = _ask(context, question, lambda answer: self._read_decision(answer, call), schema)
        if decision["type"] == "approve":
            return await handler(host, request)
        if decision["type"] != "edit":
            return _result_for(call, decision)
        edited = {**call, **_edited(decision)}
        return self._with_notice(await handler(host, request.override(tool_call=edited)), edited)

    async def _needs_review(self, context: NodeContext, call: Call, state: Any) -> bool:
        rule = self._rules.get(call["name"])
        if rule is None or "when" not in rule:
            return rule is not None
        # A sub-task's result is saved. If `when` were asked again on the resume and said no, a call that
        # the person has just rejected would run.
        runtime = runtime_for(call["id"], {"state": state}, context)
        request = ToolCallRequest(copy_value(call), None, runtime.state, runtime)
        action = Action(_When(rule["when"]), self.name)
        needed = start_subtask(context, SubtaskSpec("when", call["id"], call["args"], action, request))
        return bool(await needed if context.host.is_async else needed.result())

    async def _action(self, context: NodeContext, call: Call, state: Any) -> dict[str, Any]:
        description = self._rules[call["name"]].get("description")
        if description is None:
            args = json.dumps(call["args"], indent=2, ensure_ascii=False, default=str)
            description = f"{self._prefix}\n\nTool: {call['name']}\nArgs: {args}"
        elif callable(description):
            label = f'The description of "{call["name"]}"'
            given = copy_value(call), state, context.runtime
            description = await call_user(context.host, label, description, *given)
        return {"name": call["name"], "args": call["args"], "description": description}

    def _review(self, call: Call) -> dict[str, Any]:
        rule = self._rules[call["name"]]
        review: dict[str, Any] = {
            "actionName": call["name"],
            "allowedDecisions": list(rule["allowed_decisions"]),
        }
        if "args_schema" in rule:
            review["argsSchema"] = rule["args_schema"]
        return review

    def _read_decisions(self, answer: Any, calls: Sequence[Call]) -> list[Decision]:
        decisions = answer.get("decisions") if isinstance(answer, Mapping) else None
        if not isinstance(decisions, (list, tuple)):
            raise ResumeError(f'Answer with {{"decisions": [{{"type": "approve"}}]}}, not {answer!r}.')
        if len(decisions) != len(calls):
            raise ResumeError(f"Give one decision for each of the {len(calls)} calls, not {len(decisions)}.")
        return [self._read_decision(each, call) for each, call in zip(decisions, calls, strict=True)]

    def _read_decision(self, decision: Any, call: Call) -> Decision:
        subject = f'The decision on "{call["name"]}"'
        allowed = list(self._rules[call["name"]]["allowed_decisions"])
        if not isinstance(decision, Mapping) or decision.get("type") not in allowed:
            raise ResumeError(f'{subject} needs a "type" that is one of {allowed}, but is {decision!r}.')
        kind = decision["type"]
        if kind == "edit":
            self._check_edit(subject, _edit_in(decision), call)
        elif kind == "approve" and _edit_in(decision) is not None:
            raise ResumeError(f'{subject} has an edit, so its "type" must be "edit".')
        message = decision.get("message")
        if not isinstance(message, str) and (kind == "respond" or message is not None):
            raise ResumeError(f'{subject} needs text as its "message", not {message!r}.')
        return decision

    def _check_edit(self, subject: str, edit: Any, call: Call) -> None:
        match edit:
            case {"name": str(name), "args": Mapping()}:
                allowed = self._rules[name]["allowed_decisions"] if name in self._rules else _DECISIONS
                may_run = "approve" in allowed or "edit" in allowed
                if name != call["name"] and (self._per_call or not may_run):
                    raise ResumeError(f'{subject} cannot change it to a call of "{name}".')
            case _:
                raise ResumeError(f'{subject} needs an "editedAction" with "name" and "args", not {edit!r}.')

    def _with_notice(self, result: Any, call: Call) -> Any:
        """The reply still shows the model's own arguments, so the result says which were used."""
        if isinstance(result, list):
            return [self._with_notice(each, call) for each in result]
        if isinstance(result, Command) and isinstance(result.update, Mapping) and "messages" in result.update:
            messages = self._with_notice(result.update["messages"], call)
            return replace(result, update={**result.update, "messages": messages})
        if not (self._edit_notice and isinstance(result, ToolMessage) and result.tool_call_id == call["id"]):
            return result
        notice = (
            f"{self._edit_notice} Executed instead: {call['name']} with arguments {json_text(call['args'])}."
        )
        content = result.content
        if not content:
            content = notice
        elif isinstance(content, str):
            content = f"{notice}\n\nTool response:\n{content}"
        else:
            content = [{"type": "text", "text": f"{notice}\n\nTool response:"}, *content]
        return result.model_copy(update={"content": content})


class _When(Native):
    def __init__(self, predicate: Callable[[ToolCallRequest], Any]) -> None:
        self._predicate = predicate

    async def run_in(self, context: NodeContext, state: Any) -> bool:
        needed = await call_user(context.host, "The when function", self._predicate, state)
        return needed is None or bool(needed)  # A function that forgot to return has not waived the review.


def _rule(name: str, given: Any) -> InterruptOnConfig:
    if given is True:
        return {"allowed_decisions": _DECISIONS}
    subject = f'interrupt_on["{name}"]'
    if not isinstance(given, Mapping):
        raise ConfigError(f"{subject} is True, False or a dict, not {given!r}.")
    known = InterruptOnConfig.__annotations__
    for key in given.keys() - known:
        raise ConfigError(f'{subject} has no option "{key}". {nearest(key, known)}')
    allowed = given.get("allowed_decisions")
    if not allowed or not set(allowed) <= set(_DECISIONS):
        raise ConfigError(f'{subject} needs "allowed_decisions" out of {list(_DECISIONS)}, not {allowed!r}.')
    rule: Any = {key: value for key, value in given.items() if value is not None}
    return rule  # type: ignore[no-any-return]


def _spelling(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _ask(context: NodeContext, question: Any, read: Callable[[Any], Any], schema: Any = None) -> Any:
    answer = context.interrupt(question, schema)
    try:
        return read(answer)
    except ResumeError:
        context.refuse_answer()
        raise


def _decision_schema(allowed: Sequence[DecisionType], request: ToolCallRequest) -> dict[str, Any]:
    """The `response_schema` of one call's interrupt, from which a front end can make its form."""

    def record(fields: dict[str, Any], optional: str = "") -> dict[str, Any]:
        return {
            "type": "object",
            "properties": fields,
            "required": [key for key in fields if key != optional],
        }

    def exactly(text: str) -> dict[str, str]:
        return {"type": "string", "const": text}

    args = dict(request.tool.tool_call_schema) if request.tool else {"type": "object"}
    definitions = {"$defs": args.pop("$defs")} if "$defs" in args else {}
    edit = record({"name": exactly(request.tool_call["name"]), "args": args})
    forms = {
        "approve": record({"type": exactly("approve")}),
        "edit": record({"type": exactly("edit"), "edited_action": edit}),
        "reject": record({"type": exactly("reject"), "message": {"type": "string"}}, optional="message"),
        "respond": record({"type": exactly("respond"), "message": {"type": "string"}}),
    }
    return {"oneOf": [forms[kind] for kind in allowed], **definitions}


def _edit_in(decision: Decision) -> Any:
    return decision.get("editedAction", decision.get("edited_action"))


def _edited(decision: Decision) -> dict[str, Any]:
    edit = _edit_in(decision)
    return {"name": edit["name"], "args": dict(edit["args"])}


def _result_for(call: Call, decision: Decision) -> ToolMessage:
    """What the model is told in place of a call that the person rejected or answered."""
    text = decision.get("message")
    if text is None:
        text = f"User rejected the tool call for `{call['name']}` with id {call['id']}"
    return ToolMessage(
        text,
        call["id"] or "",
        name=call["name"],
        status="success" if decision["type"] == "respond" else "error",
        additional_kwargs={"lc_source": "hitl_interrupt_decision", "lc_data": {"decision": decision["type"]}},
    )
