"""Reads and checks `langgraph.json` and its env file, without importing anything that they name."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, PositiveFloat, ValidationError

from sharedgraph.errors import ConfigError

_ENV_LINE = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*=[ \t]*
    (?: '(?P<single>[^']*)' | "(?P<double>(?:\\.|[^"\\])*)" | (?P<bare>.*?) )
    (?:[ \t]+\#.*|[ \t]*)$""",
    re.MULTILINE | re.VERBOSE,
)
_ESCAPES = {"n": "\n", "r": "\r", '"': '"', "\\": "\\"}


class GraphEntry(BaseModel):
    """One of `graphs`. Its `path` is `./file.py:name` or `module:name`."""

    path: str
    description: str | None = None


class AuthSettings(BaseModel):
    path: str


class CorsSettings(BaseModel):
    """The options of Starlette's `CORSMiddleware`."""

    allow_origins: list[str] = []
    allow_origin_regex: str | None = None
    allow_methods: list[str] = ["*"]
    allow_headers: list[str] = ["*"]
    allow_credentials: bool = False
    expose_headers: list[str] = []
    max_age: int = 600


class HttpSettings(BaseModel):
    app: str | None = None
    enable_custom_route_auth: bool = False
    cors: CorsSettings | None = None
    disable_assistants: bool = False
    disable_threads: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_meta: bool = False


class IndexSettings(BaseModel):
    """Semantic search. `embed` is `provider:model`, or the path of a function or an embeddings object."""

    embed: str
    dims: int
    fields: list[str] | None = None


class StoreTtl(BaseModel):
    default_ttl: PositiveFloat | None = None  # Minutes.
    refresh_on_read: bool = True


class StoreSettings(BaseModel):
    index: IndexSettings | None = None
    ttl: StoreTtl | None = None


class ThreadTtl(BaseModel):
    strategy: Literal["delete"] = "delete"
    default_ttl: PositiveFloat | None = None  # Minutes.


class CheckpointerSettings(BaseModel):
    ttl: ThreadTtl = ThreadTtl()


def _as_entry(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


class Settings(BaseModel):
    """The contents of `langgraph.json`. Keys that only matter to a build are ignored."""

    graphs: dict[str, Annotated[GraphEntry, BeforeValidator(_as_entry)]] = Field(min_length=1)
    dependencies: list[str] = []
    env: str | dict[str, str] | None = None
    auth: AuthSettings | None = None
    http: HttpSettings = HttpSettings()
    store: StoreSettings = StoreSettings()
    checkpointer: CheckpointerSettings = CheckpointerSettings()
    renames: Any = None  # `translation.py` checks it.


def read_settings(path: Path) -> Settings:
    try:
        # Given bytes, `json` works out the encoding and skips a byte order mark.
        return Settings.model_validate(json.loads(path.read_bytes()))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        raise ConfigError(f"{path} is not valid. {describe_mistakes(error)}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not JSON: {error}.") from None


def describe_mistakes(error: ValidationError) -> str:
    """Where each mistake is and what was expected. The values are left out, as they may be secret."""
    mistakes = []
    for mistake in error.errors()[:5]:
        place = ".".join(map(str, mistake["loc"])) or "The top level"
        mistakes.append(f"{place}: {mistake['msg']}.")
    return " ".join(mistakes)


def read_env_file(path: Path) -> dict[str, str]:
    """The `NAME=value` lines of a `.env` file. As in JS, a value is not expanded."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"The env file {path} is not UTF-8. Save it in that encoding.") from None
    variables = {}
    for line in _ENV_LINE.finditer(text):
        value = line["single"] or line["bare"] or ""
        if line["double"]:
            value = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), line["double"])
        variables[line["name"]] = value
    return variables
