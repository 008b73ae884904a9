"""How the JS app defined its graphs, tools and models, as `recorder/definitions.mjs` writes it down."""

from collections.abc import Hashable
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from sharedgraph.porting.trace import TraceError
from sharedgraph.state.schema import describe_invalid

JsonSchema = dict[str, Any]


class Definition(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class Code(Definition):
    """A JS function. It has no source if it is a `library`'s, or if the trace has no definitions."""

    name: str = ""
    library: bool = False
    file: str = ""
    source: str = ""
    uses: list["Use"] = []

    def identity(self) -> str:
        """The functions that one factory makes have the same source, and differ in their constants."""
        return repr((self.source, [use.value for use in self.uses if not use.code]))


class Constant(Definition):
    """JSON data, or the variable of the environment that a text came from, or neither if it is not data."""

    value: Any = None
    env: str | None = None

    @property
    def has_value(self) -> bool:
        return "value" in self.model_fields_set


class Tool(Definition):
    name: str
    description: str | None = None
    parameters: JsonSchema | None = None
    return_direct: bool = False
    response_format: str | None = None
    code: Code = Field(default_factory=Code)


class Use(Constant):
    """What a name in a function refers to. One of the other fields is set."""

    name: str
    code: Code | None = None
    json_schema: JsonSchema | None = None
    tools: list[Tool] = []
    graph: "Graph | None" = None


class Default(Constant):
    code: Code = Field(default_factory=Code)


class Key(Definition):
    name: str
    scope: str | None = None
    channel: str | None = None  # None if it is not known.
    reducer: Code | None = None
    reducer_text: str = ""
    default: Default | None = None
    json_schema: JsonSchema | None = None


class Node(Definition):
    """A function, a subgraph, or a `ToolNode` with these `tools`."""

    name: str
    code: Code = Field(default_factory=Code)
    graph: "Graph | None" = None
    tools: list[Tool] | None = None
    handle_tool_errors: bool = True
    ends: list[str] = []
    defer: bool = False
    retry: dict[str, Any] | None = None
    cache: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    inputs: list[str] | None = None
    others: list[str] = []  # The options that were set, but are not recorded.


class Router(Definition):
    source: str
    ends: list[tuple[str, str]] | None = None
    code: Code = Field(default_factory=Code)


class Prompt(Definition):
    text: str | None = None
    code: Code = Field(default_factory=Code)


class Middleware(Definition):
    name: str
    built_in: bool = False
    options: dict[str, Constant] = {}
    hooks: dict[str, Code] = {}
    tools: list[Tool] = []


class Agent(Definition):
    factory: Literal["createAgent", "createReactAgent"]
    name: str | None = None
    prompt: Prompt | None = None
    tools: list[Tool] = []
    response_format: JsonSchema | None = None
    middleware: list[Middleware] = []
    built_in_keys: list[str] = []  # The state keys that built-in middleware adds.
    version: str | None = None


class Export(Definition):
    name: str
    file: str
    description: str | None = None


class Server(Definition):
    """The app's langgraph.json."""

    graphs: list[Export] = []
    env: str | None = None
    settings: dict[str, dict[str, Any]] = {}
    others: list[str] = []  # The settings that name JS code.


class Graph(Definition):
    name: str | None = None
    keys: list[Key]
    state: list[str]
    inputs: list[str]
    outputs: list[str]
    nodes: list[Node]
    edges: list[tuple[str, str]]
    joins: list[tuple[list[str], str]] = []
    routers: list[Router] = []
    interrupt_before: list[str] | Literal["*"] | None = None
    interrupt_after: list[str] | Literal["*"] | None = None
    recursion_limit: int | None = None
    agent: Agent | None = None
    server: Server | None = None
    guesses: list[str] = []  # What was inferred from runs, rather than recorded.

    def signature(self) -> Hashable:
        """The same for each graph that one piece of JS builds, whatever its constants then were."""
        nodes = [
            (node.name, node.code.source, node.graph and node.graph.signature(), _names(node.tools or []))
            for node in self.nodes
        ]
        agent = self.agent and (self.agent.name, repr(self.agent.prompt), _names(self.agent.tools))
        return tuple(key.name for key in self.keys), tuple(nodes), tuple(self.edges), agent


def _names(tools: list[Tool]) -> tuple[str, ...]:
    return tuple(tool.name for tool in tools)


class Model(Definition):
    type: str | None = None
    name: Any = None
    settings: dict[str, Any] = {}
    address: Constant | None = None


D = TypeVar("D", bound=Definition)


def read_definition(kind: type[D], fields: Any) -> D:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise TraceError(
            f"The trace has a damaged definition of a {kind.__name__.lower()}: {describe_invalid(error)}. "
            "Record the app again."
        ) from None
