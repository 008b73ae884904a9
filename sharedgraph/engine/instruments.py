"""The one way to watch a run. Tracing, replay and the leak check are all instruments.

An instrument watches the whole process inside `with watching(instrument)`, or one call and all that it
calls with `config={"instruments": [instrument]}`. Where there is none, nothing here costs anything.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sharedgraph.control import UNSET
from sharedgraph.engine.views import RunView, TaskView
from sharedgraph.messages import AIMessage, BaseMessage
from sharedgraph.program.model import Program
from sharedgraph.storage.cache import MemoryCache
from sharedgraph.storage.saver import BaseSaver
from sharedgraph.storage.store import BaseStore


@dataclass(slots=True)
class ModelCall:
    """What a model is asked. This is the argument of `ChatModel.generate`.

    Each of `tools` is `{"name", "description", "parameters"}`, the last a JSON schema. `output_schema`
    has that form too, and is among `tools` if the model is to answer by calling it. `options` has
    `tool_choice` and any other keywords given to `bind` or `invoke`. `stream` says if chunks are wanted.
    `name`, `tags` and `metadata` are those of the call's config, and are filled in for instruments only.
    """

    model: Any
    messages: list[BaseMessage]
    tools: Sequence[Mapping[str, Any]]
    options: Mapping[str, Any]
    output_schema: Mapping[str, Any] | None = None
    stream: bool = False
    reply: AIMessage | None = None
    name: str | None = None
    tags: Sequence[str] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    output_tools: Sequence[str] = ()
    """The names of the `tools` by which the model may give its answer, if it has a choice of schemas."""

    @property
    def text_schema(self) -> Mapping[str, Any] | None:
        """The `output_schema`, if the answer is to be the reply's text rather than a call."""
        return None if self.output_schema in self.tools else self.output_schema


@dataclass(slots=True)
class ToolCall:
    """One use of a tool. `args` are the model's, not yet validated, and `id` is None in a direct call.

    `result` is a `ToolMessage` or a `Command`, or in a direct call whatever the function returned.
    """

    tool: Any
    name: str
    args: Mapping[str, Any]
    id: str | None
    result: Any = UNSET


@dataclass(slots=True)
class FunctionCall:
    """One call of a task's function, or of one of its routers. The values are the function's own."""

    task: TaskView
    input: Any
    is_router: bool
    result: Any = UNSET


class Resources(NamedTuple):
    """Where a run keeps things."""

    saver: BaseSaver | None
    store: BaseStore | None
    cache: MemoryCache | None


class Instrument:
    """A watcher of runs, tasks, model calls, tokens and tool calls. Override what you need.

    A method that returns a block has it entered in the work's own context, so it may set context variables.
    A block that sets `call.reply` or `call.result` on entry stands in for the model or the tool, which is
    then not called. On a normal exit that field holds the outcome, whoever supplied it.
    """

    wants_tokens = False
    """Whether models are to stream for its sake."""
    edits_messages = True
    """False promises that it neither edits nor keeps a model call's messages, which spares copying them."""

    def resources(self, program: Program, resources: Resources, nested: bool) -> Resources:
        """What a run of `program` is to use in the place of its own saver, store and cache."""
        return resources

    def run(self, run: RunView) -> AbstractContextManager[object]:
        """Around a graph's run, a nested one too."""
        return nullcontext()

    def task(self, task: TaskView) -> AbstractContextManager[object]:
        """Around a node's task or a sub-task, with all its attempts and routers."""
        return nullcontext()

    def function(self, call: FunctionCall) -> AbstractContextManager[object]:
        """Around each attempt's call of a task's function, and around each of its routers."""
        return nullcontext()

    def custom_event(self, name: str, data: Any) -> None:
        """At each `dispatch_custom_event`."""

    def model(self, call: ModelCall) -> AbstractContextManager[object]:
        """Around a model call, to the end of its stream."""
        return nullcontext()

    def token(self, call: ModelCall, chunk: AIMessage) -> None:
        """At each chunk of a model's reply."""

    def tool(self, call: ToolCall) -> AbstractContextManager[object]:
        """Around a tool call, with the validation of its arguments."""
        return nullcontext()

    def sending(self, name: str, carrier: dict[str, str]) -> AbstractContextManager[object]:
        """Around a run's submission to another process. What it puts in `carrier` on entry goes along."""
        return nullcontext()

    def receiving(self, carrier: Mapping[str, str]) -> AbstractContextManager[object]:
        """Around that run's execution there."""
        return nullcontext()


Block = Callable[[Instrument], AbstractContextManager[object]]

PROCESS_INSTRUMENTS: list[Instrument] = []


@contextmanager
def watching(instrument: Instrument) -> Iterator[None]:
    """Have an instrument watch everything in this process, on any thread, for the length of the block."""
    PROCESS_INSTRUMENTS.append(instrument)
    try:
        yield
    finally:
        PROCESS_INSTRUMENTS.remove(instrument)


def instruments_of(config: Mapping[str, Any]) -> Sequence[Instrument]:
    """Those of the process, and then those of one call."""
    if "instruments" in config:
        own: Sequence[Instrument] = config["instruments"]
        return [*PROCESS_INSTRUMENTS, *own] if PROCESS_INSTRUMENTS else own
    return PROCESS_INSTRUMENTS


def around(instruments: Sequence[Instrument], block: Block) -> AbstractContextManager[object]:
    """Enter each instrument's block, the first outermost."""
    return block(instruments[0]) if len(instruments) == 1 else _around_each(instruments, block)


@contextmanager
def _around_each(instruments: Sequence[Instrument], block: Block) -> Iterator[None]:
    with ExitStack() as stack:
        for instrument in list(instruments):
            stack.enter_context(block(instrument))
        yield
