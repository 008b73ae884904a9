"""The bodies and queries that routes take. Unknown fields are ignored, and a null is the default."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from sharedgraph.program.config import Durability
from sharedgraph.storage.sql.run_records import Action, Status, Strategy

MAX_PAGE = 1000
_YEAR_SECONDS = 365 * 24 * 3600

Json = dict[str, Any]
Id = Annotated[str, Field(pattern=r"^[^/\x00-\x1f]{1,256}$")]
Limit = Annotated[int, Field(ge=0, le=MAX_PAGE)]
Offset = Annotated[int, Field(ge=0, le=2**31)]
Minutes = Annotated[float, Field(gt=0, le=100 * _YEAR_SECONDS / 60)]
IfExists = Literal["raise", "do_nothing"]
RunMode = Literal[
    "values",
    "updates",
    "custom",
    "messages",
    "messages-tuple",
    "tasks",
    "checkpoints",
    "debug",
    "events",
    "tools",
]
RunModes = Annotated[list[RunMode], BeforeValidator(lambda modes: [modes] if type(modes) is str else modes)]


class Body(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        if isinstance(fields, dict):
            return {name: value for name, value in fields.items() if value is not None}
        return fields


class Page(Body):
    limit: Limit = 10
    offset: Offset = 0
    select: list[str] | None = None


class Config(Body):
    configurable: Json = {}
    recursion_limit: int | None = Field(default=None, ge=1)
    tags: list[str] | None = None
    metadata: Json = {}


class Checkpoint(Body):
    checkpoint_id: str | None = None
    checkpoint_ns: str | None = None
    checkpoint_map: dict[str, str] | None = None


class AtCheckpoint(Body):
    checkpoint: Checkpoint = Checkpoint()
    checkpoint_id: str | None = None

    def address(self) -> Json:
        """The keys of `configurable` that name the checkpoint."""
        named = {"checkpoint_id": self.checkpoint_id, **self.checkpoint.model_dump(exclude_none=True)}
        return {key: value for key, value in named.items() if value}


# Assistants


class AssistantPatch(Body):
    graph_id: str | None = None
    name: str | None = None
    description: str | None = None
    config: Json | None = None
    context: Json | None = None
    metadata: Json = {}


class AssistantCreate(AssistantPatch):
    graph_id: str
    assistant_id: Id | None = None
    if_exists: IfExists = "raise"


class AssistantSearch(Page):
    graph_id: str | None = None
    name: str = ""
    metadata: Json = {}
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"


class AssistantLatest(Body):
    version: int


class GraphQuery(Body):
    xray: int | bool = False
    recurse: bool = False


# Threads


class ThreadTtl(Body):
    ttl: Minutes | None = None
    strategy: Literal["delete"] = "delete"


class Update(Body):
    values: Any = None
    command: Json | None = None
    as_node: str | None = None


class Superstep(Body):
    updates: list[Update]


class ThreadPatch(Body):
    metadata: Json = {}


class ThreadCreate(ThreadPatch):
    thread_id: Id | None = None
    if_exists: IfExists = "raise"
    supersteps: list[Superstep] = Field([], max_length=MAX_PAGE)
    ttl: ThreadTtl = ThreadTtl()


class ThreadSearch(Page):
    metadata: Json = {}
    values: Json = {}
    ids: list[str] | None = Field(None, max_length=MAX_PAGE)
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    sort_by: Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"


class StateRead(AtCheckpoint):
    subgraphs: bool = False


class StateEdit(AtCheckpoint, Update):
    pass


class History(AtCheckpoint):
    limit: Limit = 10
    before: str | Json | None = None
    metadata: Json | None = None


# Runs


class RunCreate(AtCheckpoint):
    assistant_id: str
    input: Any = None
    command: Json | None = None
    config: Config = Config()
    context: Json | None = None
    metadata: Json = {}
    stream_mode: RunModes = []
    stream_subgraphs: bool = False
    on_disconnect: Literal["cancel", "continue"] = "continue"
    on_completion: Literal["delete", "keep"] = "delete"
    multitask_strategy: Strategy = "enqueue"
    if_not_exists: Literal["reject", "create"] = "reject"
    interrupt_before: list[str] | Literal["*"] | None = None
    interrupt_after: list[str] | Literal["*"] | None = None
    after_seconds: float = Field(0, ge=0, le=_YEAR_SECONDS)
    durability: Durability | None = None
    webhook: Any = None


class RunList(Page):
    status: Status | None = None


class RunCancel(Body):
    wait: bool = False
    action: Action = "interrupt"


class RunJoin(Body):
    stream_mode: RunModes = []
    cancel_on_disconnect: bool = False
    replay: bool = False  # For a client that was cut off before its first event.


# The thread protocol


class ThreadCommand(Body):
    id: int
    method: str
    params: Json = {}


class Answer(Body):
    interrupt_id: str
    response: Any = None


class Respond(Body):
    responses: list[Answer] = Field(min_length=1)
    update: Any = None
    goto: Any = None


class Subscription(Body):
    channels: list[str] = Field(min_length=1, max_length=100)
    namespaces: list[list[str]] = Field([], max_length=100)
    depth: int | None = None
    since: int = 0


# The store


class ItemPlace(Body):
    namespace: list[str] = Field(min_length=1)
    key: str
    refresh_ttl: bool | None = None


class ItemPut(ItemPlace):
    value: Json
    index: list[str] | Literal[False] | None = None
    ttl: Minutes | None = None


class ItemSearch(Page):
    namespace_prefix: list[str] = []
    filter: Json | None = None
    query: str | None = None
    refresh_ttl: bool | None = None


class NamespaceList(Page):
    prefix: list[str] = []
    suffix: list[str] = []
    max_depth: int | None = Field(None, ge=1)
    limit: Limit = 100
