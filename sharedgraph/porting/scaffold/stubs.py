"""Writes the functions that are left to port, and the constants, helpers and tools that they use."""

import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from textwrap import dedent
from typing import Any

from sharedgraph.control import END, START
from sharedgraph.porting.scaffold.definitions import Code, Constant, Graph, Tool, Use, read_definition
from sharedgraph.porting.scaffold.evidence import Evidence
from sharedgraph.porting.scaffold.models import Models, offered_tool
from sharedgraph.porting.scaffold.package import Package
from sharedgraph.porting.scaffold.prompts import Template, common_template, system_texts, templates_in
from sharedgraph.porting.scaffold.samples import tool_samples
from sharedgraph.porting.scaffold.schemas import Schemas
from sharedgraph.porting.scaffold.syntax import (
    Brackets,
    Expression,
    assignment,
    block,
    call,
    comment,
    flat,
    guess,
    identifier,
    lay_out,
    literal,
    long_text,
    optional,
    string,
    todo,
)
from sharedgraph.porting.trace import Request

_REDACTED = "[redacted"


class Stubs:
    """Writes each stub's body, and each thing that stubs share, once.

    `graph_for` writes a graph that a function calls, and returns its name.
    """

    def __init__(self, package: Package, evidence: Evidence, graph_for: Callable[[Graph, str], str]) -> None:
        self.package = package
        self.evidence = evidence
        self.schemas = Schemas(package)
        self.models = Models(package, self.schemas, self._offered)
        self._graph_for = graph_for
        self._written: dict[tuple[str, ...], str] = {}
        self._tools: dict[str, Tool] = dict(evidence.tool_definitions)

    def know(self, tools: Iterable[Tool]) -> None:
        """Note definitions, for when a model's request names one of these tools."""
        for tool in tools:
            if tool.code.source or tool.code.library:
                self._tools.setdefault(tool.name, tool)

    def body(
        self, name: str, code: Code, samples: Sequence[str] = (), requests: Sequence[Request] = ()
    ) -> list[Expression]:
        """The JS, the recorded values and what is ready for the port, then a `raise`."""
        ready = [each for use in code.uses for each in self._use(use)]
        ready += [self.template(name, template) for template in templates_in(code.source)]
        texts = [] if code.source else system_texts(requests)
        if texts and (template := common_template("prompt", texts)):
            note = guess("From recorded requests, so it may hold text that was true of those runs only.")
            ready.append(self.template(name, template, note))
        ready += [f"models.{self.models.bound(name, request)}" for request in _distinct(requests)]
        lines = [*source_comment(code), *samples]
        if ready:
            lines += comment(lay_out(Brackets("Ready to use: ", [*dict.fromkeys(ready)], "")).rstrip())
        return [*lines, call("raise NotImplementedError", string(name))]

    def template(self, owner: str, template: Template, notes: Sequence[str] = ()) -> str:
        slots = [line for slot, source in template.slots.items() for line in comment(f"{{{slot}}}: {source}")]
        if slots:
            slots.insert(0, "# For str.format.")
        name = f"{owner}_{identifier(template.name, 'text')}"
        return f"prompts.{self.constant(name, Constant(value=template.text), [*notes, *slots])}"

    def constant(self, wanted: str, constant: Constant, notes: Sequence[str] = ()) -> str:
        wanted = identifier(wanted, "value").upper()
        value = constant.value
        expression = long_text(value) if isinstance(value, str) else literal(value)
        if constant.env:
            expression = call("os.environ.get", string(constant.env))
        elif isinstance(value, str) and re.fullmatch(r"\[redacted[-\w]*\]", value):
            expression = call("os.environ.get", string(wanted))
            notes = guess("The value looked like a secret, so it was not recorded.")
        elif _REDACTED in flat(expression):
            notes = [*notes, *todo("Part of this looked like a secret, and was not recorded.")]
        key = ("constant", wanted, flat(expression))
        if key not in self._written:
            self._written[key] = self.package.shared_name("prompts", wanted)
            self.package["prompts"].add(*notes, assignment(self._written[key], expression))
        return self._written[key]

    def tool(self, tool: Tool) -> str:
        """The function for a tool, which has the name, description and arguments that models saw in JS."""
        notes = []
        if tool.parameters is None:
            tool = self._complete(tool.name)
        if tool.parameters is None:
            tool = self._from_call(tool)
            notes = guess("The trace has no schema for this tool, so its arguments are those of one call.")
        key = ("tool", tool.name, tool.code.source)
        if key in self._written:
            return self._written[key]
        name = self.package.shared_name("tools", identifier(tool.name, "tool"))
        self._written[key] = name
        shape, types = self.schemas.arguments(f"{name}_args", tool.parameters or {})
        parameters: list[Expression] = [f"{field}: {annotation}" for field, annotation in types.items()]
        uses = self.evidence.tool_uses[tool.name]
        reads_run = re.search(r"\b(?:config|runtime|getCurrentTaskInput|getStore)\b", tool.code.source)
        if reads_run or any(use.store for use in uses):
            parameters.append("tool_runtime: ToolRuntime" if "runtime" in types else "runtime: ToolRuntime")
        decorator = call(
            "@tool",
            string(tool.name),
            description=optional(tool.description),
            args_schema=shape,
            return_direct=optional(tool.return_direct),
            response_format=optional(tool.response_format != "content" and tool.response_format),
        )
        body = self.body(name, tool.code, tool_samples(uses), [each for use in uses for each in use.models])
        self.package["tools"].add(*notes, lay_out(decorator), block(call(f"def {name}", *parameters), body))
        return name

    def _complete(self, name: str) -> Tool:
        """The most that the trace says of a tool."""
        known = self._tools.get(name, Tool(name=name))
        if known.parameters is not None:
            return known
        if name in self.evidence.offered:
            shown = read_definition(Tool, {**self.evidence.offered[name], "name": name})
            return known.model_copy(update={"description": shown.description, "parameters": shown.parameters})
        return known

    def _from_call(self, tool: Tool) -> Tool:
        calls = [use.args for use in self.evidence.tool_uses[tool.name] if isinstance(use.args, dict)]
        given = calls[0] if calls else {}
        schema = {"properties": {key: {} for key in given}, "required": list(given)}
        return tool.model_copy(update={"parameters": schema})

    def _offered(self, tool: dict[str, Any]) -> str:
        """The name for a tool of a request: a stub if JS has code for it, and otherwise its description."""
        name = str(tool.get("name") or tool.get("type"))
        has_code = name in self._tools or any(key[:2] == ("tool", name) for key in self._written)
        if "parameters" in tool and (has_code or self.evidence.tool_uses[name]):
            return self.tool(Tool(name=name))
        key = ("offered", name)
        if key not in self._written:
            value = literal(tool)
            if isinstance(tool.get("parameters"), dict):
                value = offered_tool(tool, self.schemas.answer(name, tool["parameters"]))
            self._written[key] = self.package.shared_name("tools", f"{identifier(name, 'tool')}_tool")
            self.package["tools"].add(assignment(self._written[key], value))
        return self._written[key]

    def _use(self, use: Use) -> list[str]:
        """Write what a JS name refers to, and return where the port finds it."""
        if use.code:
            return [f"helpers.{self._helper(use.name, use.code)}"]
        if use.graph:
            return [self._graph_for(use.graph, use.name)]
        if use.json_schema and use.json_schema.get("properties"):
            return [f"schemas.{self.schemas.answer(use.name, use.json_schema)}"]
        if use.env or (use.has_value and use.value not in (START, END)):
            return [f"prompts.{self.constant(use.name, use)}"]
        return [f"tools.{self.tool(tool)}" for tool in use.tools]

    def _helper(self, js_name: str, code: Code) -> str:
        key = ("helper", js_name, code.identity())
        if key not in self._written:
            name = self.package.shared_name("helpers", identifier(js_name, "helper"))
            self._written[key] = name
            body = self.body(name, code)
            self.package["helpers"].add(block(call(f"def {name}", *_parameters_of(code.source)), body))
        return self._written[key]


def source_comment(code: Code) -> list[str]:
    if code.library:
        return comment(f"JS uses a library's {code.name or 'function'} here.")
    if not code.source:
        return []
    first, _, rest = code.source.partition("\n")
    # A function that begins in the middle of a line has lost that line's indent.
    source = dedent(code.source) if first[:1].isspace() else f"{first}\n{dedent(rest)}"
    return [*comment(f"JS, in {code.file}:"), *comment(source.rstrip(), margin="| ")]


def _distinct(requests: Sequence[Request]) -> list[Request]:
    """One request for each way in which a model was set up."""
    setups = {
        repr((each.model, each.definition, each.tools, each.tool_choice, each.output_schema)): each
        for each in requests
    }
    return list(setups.values())


def _parameters_of(source: str) -> list[str]:
    """A helper's parameters, if they are plain names."""
    listed = re.match(r"[^(){}]*\(([^(){}<]*)\)", source)
    if not listed:
        return ["*args"]
    names = re.findall(r"(?:^|,)\s*([\w$]+)", listed[1])
    distinct = dict.fromkeys(identifier(name, "value") for name in names)
    return [f"{name}_" if keyword.iskeyword(name) or name == "l" else name for name in distinct]
