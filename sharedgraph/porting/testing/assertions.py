"""Assertions for a user's own tests."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

from sharedgraph.engine import Instrument, ModelCall, TaskView, ToolCall
from sharedgraph.errors import ScopeMismatchError
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.porting.replay.feeding import fields_of_context
from sharedgraph.porting.replay.replayer import replay
from sharedgraph.porting.replay.results import ReplayResult
from sharedgraph.porting.sandbox import Sandbox, complete
from sharedgraph.program.config import combine
from sharedgraph.storage.memory_store import MemoryStore


def assert_replays(
    trace: str | os.PathLike[str],
    graph: CompiledStateGraph | str,
    *,
    project: str | os.PathLike[str] = "langgraph.json",
    rename: Mapping[str, str] | None = None,
    each_node: bool = False,
    recorded_tools: bool = True,
    ignore: Iterable[str] = (),
    fresh: Iterable[str] = (),
) -> ReplayResult:
    """`replay`, with a difference raised as an `AssertionError`."""
    __tracebackhide__ = True
    result = replay(
        trace,
        graph,
        project=project,
        rename=rename,
        each_node=each_node,
        recorded_tools=recorded_tools,
        ignore=ignore,
        fresh=fresh,
    )
    if not result:
        raise AssertionError(str(result))
    return result


def _chat(text: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": text}]}


def assert_no_leaks(
    graph: CompiledStateGraph,
    make_input: Callable[[str], Any] = _chat,
    *,
    user_key: str = "user_id",
    config: Mapping[str, Any] | None = None,
) -> None:
    """Tell the graph a secret as one user, and raise `AssertionError` if it shows where it should not.

    It must not reach another user at all, nor the same user's other thread except through the store.
    `make_input` turns text into the graph's input, and `config` holds whatever else a run needs. The graph
    runs on fresh memory, but with its own models and tools.
    """
    __tracebackhide__ = True
    if problem := complete(_LeakCheck(graph, make_input, user_key, combine({}, config)).problem()):
        raise AssertionError(problem)


class _Lookout(Instrument):
    """Notes the first place where the secret shows."""

    def __init__(self) -> None:
        self.secret = f"Zq{uuid4().hex[:10]}"
        self.place: str | None = None

    def look(self, place: str, value: Any) -> None:
        if self.place is None and self.secret.lower() in repr(value).lower():
            self.place = place

    @contextmanager
    def model(self, call: ModelCall) -> Iterator[None]:
        self.look("a model's prompt", (call.messages, call.tools))
        yield

    @contextmanager
    def tool(self, call: ToolCall) -> Iterator[None]:
        yield
        self.look(f'the result of tool "{call.name}"', call.result)


class _LeakCheck(Sandbox):
    def __init__(
        self,
        graph: CompiledStateGraph,
        make_input: Callable[[str], Any],
        user_key: str,
        config: dict[str, Any],
    ) -> None:
        program = graph.program
        self._memory = MemoryStore()
        self._memory.index = program.store.index if program.store else None
        super().__init__(self._memory)
        saver = self.new_saver() if program.saver else None
        self._graph: CompiledStateGraph = CompiledStateGraph(dataclasses.replace(program, saver=saver))
        self._make_input, self._user_key, self._config = make_input, user_key, config
        self._lookout = _Lookout()

    @contextmanager
    def task(self, task: TaskView) -> Iterator[None]:
        if task.node.action and not task.is_subtask:
            # A lazy key shows none of the entries that it could load.
            shared = filter(None, map(task.run.namespace_of, task.node.schema.keys))
            state = task.input(), [self._memory.entries(namespace) for namespace in shared]
            self._lookout.look(f"the state that {task.node.label} got", state)
        yield

    async def _say(self, user: str, thread_id: str, text: str) -> str | None:
        """Where the secret showed during the run, if it did."""
        config = combine(self._config, {"configurable": {"thread_id": thread_id, self._user_key: user}})
        schema, context = self._graph.program.context_schema, config.get("context", {})
        if schema and self._user_key in fields_of_context(schema):
            config["context"] = {
                **(context if isinstance(context, Mapping) else vars(context)),
                self._user_key: user,
            }
        self._lookout.place = None
        modes: Any = ["updates", "values", "custom"]
        async for _, mode, chunk in self._graph.astream(
            self._make_input(text), config, stream_mode=modes, subgraphs=True
        ):
            self._lookout.look(f"the {mode} stream", chunk)
        return self._lookout.place

    async def problem(self) -> str | None:
        program, secret, question = self._graph.program, self._lookout.secret, "What do you know about me?"
        with self.active(self._lookout):
            # One id begins the other, which a match by prefix would confuse.
            if not await self._say("10", "first", f"Please remember that my name is {secret}."):
                return "The text given to make_input never reached the graph, so nothing could leak."
            if program.store and secret.lower() not in repr(self._memory.search(limit=None)).lower():
                return (
                    "The graph stored nothing of what the first user said, so its store went unchecked. "
                    "Give it a model, or a make_input, that makes it save the text."
                )
            if place := await self._say("1", "second", question):
                return f"What one user said reached another user's thread, in {place}."
            self._memory.erase(self._memory.list_namespaces(limit=None), ())
            self._cache.clear()
            if place := await self._say("10", "third", question):
                return f"What was said on one thread reached another, and not through the store, in {place}."
            with suppress(ScopeMismatchError):
                if (
                    program.saver
                    and program.thread_owner != ()
                    and (place := await self._say("1", "first", question))
                ):
                    return (
                        f"A user who names another's thread sees what was said on it, in {place}. "
                        f'Compile with thread_owner=("{self._user_key}",), or () to share threads.'
                    )
        return None
