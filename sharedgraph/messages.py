"""Chat messages, and the other shapes that stand for them.

A message keeps in its `__dict__` only the fields that were given or touched. A long thread is
rebuilt on every turn, so a message must cost little more than the dict it was decoded from.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from sharedgraph.errors import InvalidMessageError

if TYPE_CHECKING:
    from typing_extensions import Self, TypedDict, Unpack

    class MessageDetails(TypedDict, total=False):
        name: str | None
        additional_kwargs: dict[str, Any] | None
        response_metadata: dict[str, Any] | None

    class MessageFields(MessageDetails, total=False):
        id: str | None

    class AIMessageFields(MessageFields, total=False):
        tool_calls: Sequence[Mapping[str, Any]] | None
        invalid_tool_calls: list[dict[str, Any]] | None
        usage_metadata: dict[str, Any] | None

    class ToolMessageFields(MessageFields, total=False):
        artifact: Any
        status: Literal["success", "error"]


T = TypeVar("T")
Content: TypeAlias = str | list[Any]

REMOVE_ALL_MESSAGES = "__remove_all__"
"""The id with which a `RemoveMessage` deletes every message."""


class _Empty(Generic[T]):
    """A list or dict field that is made on first use."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, message: object, owner: type) -> T:
        return self._make() if message is None else vars(message).setdefault(self._name, self._make())

    if TYPE_CHECKING:

        def __set__(self, message: object, value: T) -> None: ...


class _Serializer:
    """How pydantic writes a message that is typed as `Any`. It is made on first use, as pydantic is heavy."""

    def __get__(self, message: object, owner: type) -> Any:
        if message is None:
            raise AttributeError("__pydantic_serializer__")  # Or pydantic takes the class for one of its own.
        from pydantic_core import SchemaSerializer, core_schema

        dump = core_schema.plain_serializer_function_ser_schema(BaseMessage.model_dump)
        return SchemaSerializer(core_schema.any_schema(serialization=dump))


class BaseMessage:
    """What all messages have. `content` is text or a list of blocks, and `text` is the text in it."""

    type: ClassVar[str]
    content: Content
    id: str | None = None
    name: str | None = None
    additional_kwargs = _Empty[dict[str, Any]](dict)
    response_metadata = _Empty[dict[str, Any]](dict)
    _optional: ClassVar[frozenset[str]] = frozenset({"id", "name", "additional_kwargs", "response_metadata"})
    __pydantic_serializer__ = _Serializer()

    def __init__(self, content: Content = "", **fields: "Unpack[MessageFields]") -> None:
        self._fill(content, fields)

    def _fill(self, content: object, fields: Mapping[str, Any]) -> None:
        if not isinstance(content, (str, list)):
            raise InvalidMessageError(
                f"A message's content is text or a list of blocks, not {type(content).__name__}."
            )
        own: dict[str, Any] = self.__dict__
        own["content"] = content
        for name, value in fields.items():
            if name not in self._optional:
                raise InvalidMessageError(
                    f"{type(self).__name__} has no field {name!r}. Put it in additional_kwargs."
                )
            if value is None:
                continue
            if name == "id" and not isinstance(value, (str, int)):
                raise InvalidMessageError(f"A message's id is text, not {value!r}. Use str(...).")
            own[name] = value

    @property
    def text(self) -> str:
        """The content's text, without images, reasoning or other blocks."""
        if isinstance(self.content, str):
            return self.content
        return "".join(
            block if isinstance(block, str) else block.get("text", "")
            for block in self.content
            if isinstance(block, str) or block.get("type") == "text"
        )

    def fields(self) -> dict[str, Any]:
        """The fields that differ from their defaults: `type(m)(**m.fields()) == m`."""
        cls = type(self)
        own = self.__dict__
        fields = own.copy()
        # Testing for truth is the quick way, but an artifact may be an array, which refuses that.
        if "artifact" in own or not all(own.values()):
            for name, value in own.items():
                may_be_default = name == "artifact" or not (value or name == "content")
                if may_be_default and _is_default(value, getattr(cls, name, ...)):
                    del fields[name]
        return fields

    def model_copy(self, *, update: Mapping[str, Any] | None = None) -> "Self":
        """A shallow copy, with the fields in `update` replaced."""
        return type(self)(**{**self.fields(), **(update or {})})

    def model_dump(self) -> dict[str, Any]:
        """A plain dict, which is accepted wherever a message is."""
        return {"type": self.type, **self.fields()}

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """The items of `model_dump`. FastAPI writes an object that it does not know as `dict(object)`."""
        return iter(self.model_dump().items())

    def pretty_print(self) -> None:
        """Print the speaker, the text and any tool calls."""
        print(f"[{self.type}] {self.text}")
        for call in getattr(self, "tool_calls", ()):
            print(f"  calls {call['name']}({call['args']})")

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return import_module("sharedgraph.view.notebook").show_value(self)

    def __eq__(self, other: object) -> bool:
        # `__class__`, unlike `type`, sees through what stands in for a message of a long conversation.
        if not (isinstance(other, BaseMessage) and other.__class__ is type(self)):
            return False
        return other.__dict__ == self.__dict__ or other.fields() == self.fields()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.fields().items())})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema as core

        instance = core.is_instance_schema(cls)
        converted = core.no_info_before_validator_function(to_message, instance)
        either = core.union_schema([instance, converted], mode="left_to_right")
        return core.json_or_python_schema(
            json_schema=core.no_info_after_validator_function(to_message, core.dict_schema()),
            python_schema=core.no_info_before_validator_function(_unshared, either),
            serialization=core.plain_serializer_function_ser_schema(BaseMessage.model_dump),
        )


def _unshared(value: Any) -> Any:
    """What stands in for a message of a long conversation is used again, so a model keeps a copy instead."""
    is_stand_in = isinstance(value, BaseMessage) and type(value) is not value.__class__
    return copy(value) if is_stand_in else value


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


class HumanMessage(BaseMessage):
    """What the user said."""

    type = "human"


class SystemMessage(BaseMessage):
    """Instructions for the model."""

    type = "system"


class AIMessage(BaseMessage):
    """A model's reply.

    Each of `tool_calls` is `{"name", "args", "id", "type"}`. A call whose arguments are not a JSON
    object is in `invalid_tool_calls` instead, with its raw `args` and an `error`. `usage_metadata`
    holds `input_tokens`, `output_tokens` and `total_tokens`.
    """

    type = "ai"
    tool_calls = _Empty[list[dict[str, Any]]](list)
    invalid_tool_calls = _Empty[list[dict[str, Any]]](list)
    usage_metadata: dict[str, Any] | None = None
    _optional = BaseMessage._optional | {"tool_calls", "invalid_tool_calls", "usage_metadata"}

    def __init__(self, content: Content = "", **fields: "Unpack[AIMessageFields]") -> None:
        self._fill(content, fields)
        if given := fields.get("tool_calls"):
            self.tool_calls = []
            for call in map(_read_tool_call, given):
                if "error" in call:
                    self.invalid_tool_calls = [*self.invalid_tool_calls, call]
                else:
                    self.tool_calls.append(call)


def _read_tool_call(call: Mapping[str, Any]) -> dict[str, Any]:
    """Accept our own shape, and OpenAI's, where the arguments are JSON text under `function`."""
    function = call.get("function", call) if isinstance(call, (dict, Mapping)) else {}
    if "name" not in function:
        raise InvalidMessageError(f'A tool call is a dict with "name", "args" and "id", not {call!r}.')
    args = function.get("args", function.get("arguments")) or {}
    read = {"name": function["name"], "args": args, "id": call.get("id"), "type": "tool_call"}
    if isinstance(args, dict):
        return read
    try:
        # orjson would turn a very long integer into a float.
        parsed = json.loads(args) if isinstance(args, str) else args
    except (ValueError, RecursionError) as error:
        return {**read, "type": "invalid_tool_call", "error": f"The arguments are not valid JSON: {error}"}
    if not isinstance(parsed, dict):
        return {**read, "type": "invalid_tool_call", "error": "The arguments are not a JSON object."}
    read["args"] = parsed
    return read


class ToolMessage(BaseMessage):
    """The result of the tool call `tool_call_id`. Its `artifact` is kept but never sent to a model."""

    type = "tool"
    tool_call_id: str
    artifact: Any = None
    status: Literal["success", "error"] = "success"
    _optional = BaseMessage._optional | {"tool_call_id", "artifact", "status"}

    def __init__(
        self, content: object = "", tool_call_id: str | None = None, **fields: "Unpack[ToolMessageFields]"
    ) -> None:
        if tool_call_id is None:
            raise InvalidMessageError("A tool message needs the tool_call_id of the call that it answers.")
        if fields.get("status") == "success":
            del fields["status"]
        if not isinstance(content, (str, list)):
            content = str(content)
        self._fill(content, fields)
        self.tool_call_id = tool_call_id


class RemoveMessage(BaseMessage):
    """Tells `add_messages` to delete the message with this id, or all with `REMOVE_ALL_MESSAGES`."""

    type = "remove"

    def __init__(self, id: str | None = None, **fields: "Unpack[MessageDetails]") -> None:
        if id is None:
            raise InvalidMessageError("A RemoveMessage needs the id of the message to remove.")
        super().__init__(id=id, **fields)


AnyMessage: TypeAlias = HumanMessage | AIMessage | SystemMessage | ToolMessage
"""Any message that a conversation can hold."""
MessageLike: TypeAlias = BaseMessage | Mapping[str, Any] | tuple[str, Content] | str

MESSAGE_CLASSES: dict[str, type[BaseMessage]] = {
    cls.type: cls for cls in (HumanMessage, AIMessage, SystemMessage, ToolMessage, RemoveMessage)
}
_WHOLE = frozenset(MESSAGE_CLASSES.values())
_ROLES: dict[str, type[BaseMessage]] = {
    **MESSAGE_CLASSES,
    "user": HumanMessage,
    "assistant": AIMessage,
    "developer": SystemMessage,
    # LangChain's class names, which are also the types of its chunks.
    **{cls.__name__ + suffix: cls for cls in MESSAGE_CLASSES.values() for suffix in ("", "Chunk")},
}
# What LangChain and LangChain.js keep on a message for their own use.
_BOOKKEEPING = ("chunk_position", "lc_serializable", "lc_kwargs", "lc_namespace", "lc_direct_tool_output")


def to_message(value: Any) -> BaseMessage:
    """Read a message, a role/content dict, a `(role, content)` pair, text or a LangChain message.

    A dict may be in any form in which LangChain or LangChain.js writes one. A chunk becomes a whole message.
    """
    if type(value) in _WHOLE:  # This runs for each message of a thread, on every turn.
        return value  # type: ignore[no-any-return]
    if isinstance(value, BaseMessage):
        return _from_fields(value.model_dump()) if hasattr(value, "tool_call_chunks") else value
    if isinstance(value, str):
        return HumanMessage(value)
    if isinstance(value, (dict, Mapping)):
        return _from_fields(_unwrapped(value))
    if isinstance(value, (tuple, list)) and len(value) == 2:
        return _from_fields({"role": value[0], "content": value[1]})
    if hasattr(value, "type") and hasattr(value, "additional_kwargs"):
        return _from_fields(dict(vars(value)))
    raise InvalidMessageError(
        f"Cannot read {type(value).__name__} as a message. "
        'Pass a message or a dict such as {"role": "user", "content": "hi"}.'
    )


def _unwrapped(data: Mapping[str, Any]) -> dict[str, Any]:
    """A new dict of a message's fields, out of the envelope that LangChain may have put them in."""
    if "content" in data:
        return dict(data)
    match data:
        case {"lc": 1, "id": [*_, class_name], "kwargs": dict(fields)}:  # `dumpd`, or JS's `JSON.stringify`.
            return {"type": class_name, **fields}
        case {"type": kind, "data": dict(fields)}:  # `message_to_dict`, or JS's `toDict`.
            return {"type": kind, **fields}
    return dict(data)


def _from_fields(fields: dict[str, Any]) -> BaseMessage:
    kind = fields.pop("type", None)
    role = fields.pop("role", None) or kind
    cls = _ROLES.get(role) if isinstance(role, str) else None
    if cls is None:
        raise InvalidMessageError(f"A message's role is user, assistant, system or tool, not {role!r}.")
    if "content" not in fields:
        _find_content(cls, role, fields)
    content = fields.pop("content", None)
    if not fields.keys() <= cls._optional:
        _place_extras(cls, fields)
    return cls(content="" if content is None else content, **fields)


def _find_content(cls: type[BaseMessage], role: str, fields: dict[str, Any]) -> None:
    """Refuse a message that would be read as empty because its content goes by a name that is not known."""
    if "content_blocks" in fields:
        fields["content"] = fields.pop("content_blocks")
        return
    has_unknown = any(fields[name] for name in fields.keys() - cls._optional)
    has_calls = fields.get("tool_calls") or fields.get("tool_call_chunks")
    if cls is HumanMessage or (has_unknown and not has_calls):
        raise InvalidMessageError(
            f'A {role} message needs "content", but this one has only {sorted(fields)}.'
        )


def _place_extras(cls: type[BaseMessage], fields: dict[str, Any]) -> None:
    """Move the fields that `cls` lacks to `additional_kwargs`, and read the pieces of calls as calls."""
    for name in _BOOKKEEPING:
        fields.pop(name, None)
    pieces = fields.pop("tool_call_chunks", None)
    if pieces and not (fields.get("tool_calls") or fields.get("invalid_tool_calls")):
        fields["tool_calls"] = [piece for piece in pieces if piece.get("name")]
    if extras := {name: fields.pop(name) for name in sorted(fields.keys() - cls._optional)}:
        fields["additional_kwargs"] = {**(fields.get("additional_kwargs") or {}), **extras}


def to_messages(value: MessageLike | Iterable[MessageLike]) -> list[BaseMessage]:
    """Read one message or several as a new list of messages."""
    if type(value) is list and _WHOLE.issuperset(map(type, value)):
        return value.copy()
    if isinstance(value, list):
        return list(map(to_message, value))
    if isinstance(value, tuple) and not (
        len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES
    ):
        return list(map(to_message, value))
    if read_prompt := getattr(value, "to_messages", None):  # What a LangChain prompt template returns.
        return to_messages(read_prompt())
    return [to_message(value)]
