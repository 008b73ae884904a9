"""Turns what JS was given into what the port is given: inputs, commands, states and configs.

A graph of `langgraph.json` gets just what the server would give it.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, get_type_hints

from sharedgraph.control import UNSET, Command, Send
from sharedgraph.porting import trace
from sharedgraph.porting.importer.typed import fit
from sharedgraph.porting.js_values import from_js
from sharedgraph.porting.renames import snake_case
from sharedgraph.porting.replay.matching import Matcher
from sharedgraph.program.config import POSITION
from sharedgraph.program.model import Program
from sharedgraph.state.reducers import Overwrite

_NOT_SETTINGS = frozenset({*POSITION, "threadId", "checkpointId", "checkpointNs"})


class Feeder:
    """The maker of the port's inputs. `places` has the port's id for each JS interrupt."""

    def __init__(self, matcher: Matcher, places: Mapping[str, str]) -> None:
        self._matcher = matcher
        self._renames = matcher.renames
        self._places = places

    def value(self, js: Any) -> Any:
        return self._matcher.carry(from_js(js))

    def typed(self, value: Any, hint: Any) -> Any:
        """A value as the type that the port declares for it, as the import would give it, if it fits."""
        with suppress(ValueError):
            return fit(value, hint, self._renames)
        return value

    def input(self, program: Program, given: trace.Given) -> Any:
        if given.command:
            return self.command(program, given.command)
        if program.is_entrypoint:
            return self.value(given.value)
        return self.update(program, given.value)

    def update(self, program: Program, js: Any, keep_unknown: bool = False) -> Any:
        """JS drops the keys that its state lacks, and so do we if the port lacks them too."""
        if not isinstance(js, dict):
            return self.value(js)
        update = {}
        for key, value in js.items():
            name = self._renames.match("state", key, program.keys)
            if name:
                update[name] = self.value(value)
            elif keep_unknown:
                update |= self.value({key: value})
        return update

    def state(self, program: Program, js: Mapping[str, Any]) -> dict[str, Any]:
        """The update that puts a thread in a recorded state."""
        update = {}
        for name, value in self.update(program, dict(js)).items():
            key = program.keys[name]
            if not (key.shared or (value is None and key.reducer)):
                update[name] = Overwrite(value if key.holds_messages else self.typed(value, key.hint))
        return update

    def command(self, program: Program, command: trace.Commanded) -> Command[Any]:
        goto: list[str | Send] = []
        for target in command.goto:
            if isinstance(target, str):
                goto.append(self._renames.match("nodes", target, program.nodes) or target)
            else:
                goto.append(self.send(program, target))
        graph = Command.PARENT if command.graph else None
        update = self.update(program, command.update)
        return Command(update=update, goto=goto, resume=self._answer(command), graph=graph)

    def send(self, program: Program, sent: trace.Sent) -> Send:
        return Send(self._renames.node(program, sent.node), self.update(program, sent.arg, keep_unknown=True))

    def _answer(self, command: trace.Commanded) -> Any:
        if "resume" not in command.model_fields_set:
            return UNSET
        resume = command.resume
        if isinstance(resume, dict) and resume and resume.keys() <= self._places.keys():
            return {self._places[id]: self.value(answer) for id, answer in resume.items()}
        return self.value(resume)

    def config(self, program: Program, recorded: trace.Config) -> dict[str, Any]:
        """The config of a call, less the checkpoint that it starts from."""
        settings = self._settings(recorded.configurable)
        context = None if recorded.context is None else self._settings(recorded.context)
        if self._renames.is_declared:
            if context and is_dataclass(program.context_schema):
                # The server drops the keys that such a class would refuse.
                fields = fields_of_context(program.context_schema)
                context = {name: value for name, value in context.items() if name in fields}
        elif program.context_schema:
            # What JS took from `configurable`, a port may take from its context.
            given = {**settings, **(context or {})}
            fields = fields_of_context(program.context_schema)
            context = {name: given[name] for name in fields if name in given} or None
        config = {"configurable": settings, "context": context, "recursion_limit": recorded.recursion_limit}
        for option in ("interrupt_before", "interrupt_after"):
            nodes = getattr(recorded, option)
            if isinstance(nodes, list):
                nodes = [self._renames.node(program, node) for node in nodes]
            config[option] = nodes
        return config

    def _settings(self, recorded: dict[str, Any]) -> dict[str, Any]:
        renames = self._renames
        js = {key: value for key, value in from_js(recorded).items() if key not in _NOT_SETTINGS}
        if renames.is_declared:
            return dict(self._matcher.with_ids(renames.declared.to_python.config(js)))
        # Nothing declares the keys that nodes read from the config, so they get both spellings.
        settings = {}
        for key, value in js.items():
            name = renames.given.get(key, key)
            renames.note("config", key, snake_case(name))
            settings[name] = self._matcher.carry(value)
            settings.setdefault(snake_case(name), settings[name])
        return settings


def fields_of_context(schema: Any) -> Collection[str]:
    return getattr(schema, "model_fields", None) or get_type_hints(schema)
