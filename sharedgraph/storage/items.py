"""What a store holds, the operations of a batch, and the names that items go by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from enum import Enum
from time import time_ns
from typing import Any, Literal, NamedTuple, TypeAlias

from sharedgraph.codec import decode
from sharedgraph.errors import ConfigError, SerializationError
from sharedgraph.scope import id_text, scope_of
from sharedgraph.storage.rows import Namespace

MAX_NAMESPACE_BYTES = 2000  # Postgres indexes at most 2,704.
MANY_ENTRIES = 100  # From here on a shared key's namespace has a `Version`, which a write must keep up.
SCOPE_TOKEN = "__scope__"  # In the place of a shared key's name; see `scope_tokens.py`.

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)


class Default(Enum):
    TTL = "the store's default_ttl"


Labels: TypeAlias = Sequence[object]  # Each is text, an integer or a UUID.
Fields: TypeAlias = Sequence[str] | Literal[False] | None
Ttl: TypeAlias = float | Default | None
Vector: TypeAlias = tuple[float, ...]


@dataclass(slots=True)
class Item:
    """A stored value, as the caller's own copy. `score` is its cosine similarity to a search's `query`."""

    namespace: Namespace
    key: str
    value: Any
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None = None
    score: float | None = None

    def dict(self) -> dict[str, Any]:
        """Its fields, with the namespace as a list and the times as ISO text."""
        return {
            "namespace": list(self.namespace),
            "key": self.key,
            "value": self.value,
            "created_at": self.created_at.isoformat(),
            "updated_at": self.updated_at.isoformat(),
            "expires_at": self.expires_at and self.expires_at.isoformat(),
            "score": self.score,
        }


class Record(NamedTuple):
    """An item as a backend keeps it. Times, and the `ttl` that a read may restart, are in microseconds.

    `fields` is the item's own `index=` as JSON. It is None if that is not known, as in format 1.
    """

    namespace: Namespace
    key: str
    value: bytes
    created: int
    updated: int
    expires: int | None
    ttl: int | None
    fields: bytes | None = None

    def own_fields(self) -> Fields:
        fields: Fields = decode(self.fields) if self.fields else None
        return fields

    def decoded(self) -> Any:
        try:
            return decode(self.value)
        except SerializationError:  # Naming the item beforehand would cost as much as decoding it.
            return decode(self.value, describe(self.namespace, self.key))

    def item(self, value: Any, score: float | None) -> Item:
        created = moment(self.created)
        updated = created if self.updated == self.created else moment(self.updated)
        expires = None if self.expires is None else moment(self.expires)
        return Item(self.namespace, self.key, value, created, updated, expires, score)


class Changed(NamedTuple):
    """What has changed in a namespace: the encoded entries, in the order first written.

    If it `is_whole` they are all the entries, and otherwise those written since the version that was given.
    """

    entries: dict[str, bytes]
    is_whole: bool
    version: "Version | None"


class Version(NamedTuple):
    """A state of a shared key's namespace. Each write raises the `number`, and a delete begins an `epoch`."""

    epoch: int
    number: int
    expires: float  # When the first of its entries expires, which no write announces.


class GetOp(NamedTuple):
    """`store.get`, for `store.batch`."""

    namespace: Labels
    key: object
    refresh_ttl: bool | None = None


class PutOp(NamedTuple):
    """`store.put`, for `store.batch`. A `value` of None deletes the item."""

    namespace: Labels
    key: object
    value: Any
    index: Fields = None  # type: ignore[assignment]
    ttl: Ttl = Default.TTL


class SearchOp(NamedTuple):
    """`store.search`, for `store.batch`."""

    namespace_prefix: Labels
    filter: Mapping[str, Any] | None = None
    limit: int | None = 10
    offset: int = 0
    query: str | None = None
    refresh_ttl: bool | None = None


class ListNamespacesOp(NamedTuple):
    """`store.list_namespaces`, for `store.batch`."""

    prefix: Labels | None = None
    suffix: Labels | None = None
    max_depth: int | None = None
    limit: int | None = 100
    offset: int = 0


Op: TypeAlias = GetOp | PutOp | SearchOp | ListNamespacesOp


def now() -> int:
    return time_ns() // 1000


def moment(microseconds: int) -> datetime:
    return _EPOCH + _MICROSECOND * microseconds


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def is_shared(namespace: Namespace) -> bool:
    return namespace[0] == "scoped"


def shared_key_of(namespace: Namespace) -> str:
    return namespace[len(namespace) // 2]


def with_shared_key(namespace: Namespace, key: str) -> Namespace:
    """The namespace of another shared key of the same scope."""
    middle = len(namespace) // 2
    return (*namespace[:middle], key, *namespace[middle + 1 :])


def describe(namespace: Namespace, key: str) -> str:
    return f"the item {key!r} in {namespace!r}"


def shared_entry(record: Record, value: Any) -> dict[str, Any]:
    """An entry of a shared key, as an export shows it."""
    return {
        "scope": scope_of(record.namespace),
        "key": shared_key_of(record.namespace),
        "name": record.key,
        "value": value,
        "created_at": moment(record.created).isoformat(),
        "updated_at": moment(record.updated).isoformat(),
    }


def name_of(value: object, what: str) -> str:
    """The one spelling of a key, a label or an id, so that `1` and `"1"` are the same."""
    text = id_text(value)
    if text is None:
        raise ConfigError(f"{what} is non-empty text, an integer or a UUID, not {value!r}.")
    return text


def key_of(key: object) -> str:
    return "" if key == "" else name_of(key, "A key")


def labels_of(labels: Labels) -> Namespace:
    if not isinstance(labels, (tuple, list)):
        raise ConfigError(f'A namespace is a tuple of labels, such as ("users", "1"), not {labels!r}.')
    return tuple([name_of(label, "A namespace label") for label in labels])


def namespace_of(labels: Labels) -> Namespace:
    namespace = labels_of(labels)
    if not namespace:
        raise ConfigError('A namespace needs at least one label, such as ("users",).')
    check_size(namespace)
    return namespace


def path_of(namespace: Namespace) -> bytes:
    """Bytes that sort as namespaces do, and start with the path of each whole prefix and of no other."""
    plain = "".join(namespace)
    if "\0" not in plain and "\1" not in plain:
        return "\0".join((*namespace, "")).encode(errors="surrogatepass")
    escaped = [label.replace("\1", "\1\2").replace("\0", "\1\1") + "\0" for label in namespace]
    return "".join(escaped).encode(errors="surrogatepass")


def namespace_at(path: bytes) -> Namespace:
    labels = path.decode(errors="surrogatepass").split("\0")[:-1]
    return tuple([label.replace("\1\1", "\0").replace("\1\2", "\1") for label in labels])


def check_size(namespace: Namespace) -> None:
    if 4 * len("".join(namespace)) + len(namespace) <= MAX_NAMESPACE_BYTES:
        return  # No character takes more than four bytes.
    if (size := len(path_of(namespace))) > MAX_NAMESPACE_BYTES:
        raise ConfigError(
            f"The namespace {str(namespace)[:80]}... takes {size:,} bytes, and the limit is "
            f"{MAX_NAMESPACE_BYTES:,}. Use shorter labels or scope values."
        )
