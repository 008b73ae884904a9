"""Finds the first place where a port's value differs from the JS one, and carries JS values over."""

import math
import re
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import from_json, to_json

from sharedgraph.errors import InvalidMessageError
from sharedgraph.messages import BaseMessage, to_message
from sharedgraph.models.media import blocks_of, media_url
from sharedgraph.porting.renames import Renames
from sharedgraph.porting.replay.agents import is_cleared
from sharedgraph.porting.replay.fresh import UUID, Fresh
from sharedgraph.porting.stringify import as_js, json_stringify
from sharedgraph.porting.wording import is_same_wording
from sharedgraph.project.translation import Kind
from sharedgraph.state.reducers import Overwrite

Path: TypeAlias = "str | tuple[Path, str | int]"  # Linked, so that it costs nothing until it is shown.

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "nothing"})()
_SCALARS = frozenset({str, int, bool, type(None)})
_MADE_ID = re.compile(f"(?:run-)?{UUID.pattern}")  # JS's `messages` stream mode adds the prefix.
_MEDIA_FIELDS = frozenset(
    {"type", "image_url", "source", "source_type", "file", "file_data", "url", "data", "base64"}
    | {"mime_type", "mimeType", "media_type"}
)


class Mismatch(NamedTuple):
    path: str
    js: Any
    python: Any
    parting: tuple[int, int] = (0, 0)  # Where two texts part.


class Matcher:
    """The rules by which two values are equal. JS values come to it as `from_js` gives them."""

    def __init__(
        self, renames: Renames, fresh: Fresh, ignore: Iterable[str], signers: Container[str]
    ) -> None:
        """`signers` are the names of the port's agents that give a structured answer."""
        self._signers = signers
        self.renames = renames
        self.fresh = fresh
        globs = [".*".join(map(re.escape, path.split("*"))) for path in ignore]
        self._ignored = re.compile(rf"(?:{'|'.join(globs) or '(?!)'})(?:$|[.\[])", re.DOTALL)

    def compare(
        self, path: str, js: Any, python: Any, exact: bool = False, kind: Kind = "fields"
    ) -> Mismatch | None:
        """The first mismatch, in which case no id stays paired.

        `exact` is for values whose keys may not be renamed, such as what a model reads. `kind` says what
        the outermost keys are.
        """
        count = len(self.fresh.paired)
        found = self._compare(path, js, python, exact, kind)
        if found:
            self.fresh.unpair_after(count)
        return found

    def mismatch(
        self, path: Path, js: Any, python: Any, parting: tuple[int, int] = (0, 0)
    ) -> Mismatch | None:
        """None if the user has asked to ignore the path."""
        text = _spell(path)
        return None if self._ignored.match(text) else Mismatch(text, js, python, parting)

    def _compare(
        self, path: Path, js: Any, python: Any, exact: bool, kind: Kind = "fields"
    ) -> Mismatch | None:
        if isinstance(js, BaseMessage) or isinstance(python, BaseMessage):
            return self._messages(path, js, python, exact)
        if type(python) not in _SCALARS:
            python = {"__overwrite__": python.value} if isinstance(python, Overwrite) else as_js(python)
        if isinstance(js, str) and isinstance(python, str):
            parting = js != python and self.fresh.parting(js, python)
            if parting and is_same_wording(js, python):
                return None
            return self.mismatch(path, js, python, parting) if parting else None
        if isinstance(js, dict) and isinstance(python, dict):
            return self._dicts(path, as_js(js), python, exact, kind)
        if isinstance(js, list) and isinstance(python, list):
            for index in range(max(len(js), len(python))):
                if found := self._compare((path, index), _at(js, index), _at(python, index), exact):
                    return found
            return None
        return None if self._same(js, python) else self.mismatch(path, js, python)

    def _same(self, js: Any, python: Any) -> bool:
        if isinstance(js, bool) or isinstance(python, bool):
            return js is python
        if isinstance(js, (int, float)) and isinstance(python, (int, float)):
            if js == python or (isinstance(js, float) and math.isclose(js, python, rel_tol=1e-13)):
                return True
            return (
                js > 1e9
                and self.fresh.parting(str(int(js)), str(int(python))) is None
                and int(js) != int(python)
            )
        if isinstance(js, set) and isinstance(python, (set, frozenset)):
            return bool(self.carry(js) == python)
        return type(js) is type(python) and bool(js == python)

    def _dicts(
        self, path: Path, js: dict[str, Any], python: dict[str, Any], exact: bool, kind: Kind = "fields"
    ) -> Mismatch | None:
        surplus = {key: value for key, value in python.items() if key not in js}
        for key, value in js.items():
            name = self._renamed(kind, key, python, surplus, exact)
            if name is None:
                name = self._with_other_ids(key, surplus)
            if name is None:
                found = self._compare((path, key), value, MISSING, exact)
            else:
                surplus.pop(name, None)
                found = self._compare((path, name), value, python[name], exact)
            if found:
                return found
        for key, value in surplus.items():
            # None is the only way for a class to leave a field `undefined`.
            if value is not None and (found := self.mismatch((path, key), MISSING, value)):
                return found
        return None

    def _renamed(
        self, kind: Kind, key: str, python: Mapping[str, Any], surplus: Mapping[str, Any], exact: bool
    ) -> str | None:
        if self.renames.is_declared and not exact:
            return self.renames.match(kind, key, python)
        if key in python:
            return key
        return None if exact else self.renames.match(kind, key, surplus)

    def _with_other_ids(self, key: str, others: Mapping[str, Any]) -> str | None:
        if (known := self.fresh.translate(key)) in others:
            return known
        return next((other for other in others if not self.fresh.parting(key, other)), None)

    def _messages(self, path: Path, js: Any, python: Any, exact: bool) -> Mismatch | None:
        try:
            left = to_message(js)
            right = to_message(python)
        except InvalidMessageError:
            return self.mismatch(path, js, python)
        if left.type != right.type:
            return self.mismatch(path, left, right)
        if not exact and is_cleared(left):
            return None
        ours = _compared(left, exact)
        theirs = _compared(right, exact)
        if left.type == "tool" and not (left.name and right.name):
            ours["name"] = theirs["name"] = None
        if left.type == "ai" and left.name is None and right.name in self._signers:
            theirs["name"] = None
        if left.type == "tool" and ours["content"] != theirs["content"]:
            theirs["content"] = _in_the_layout_of(left.text, theirs["content"])
        if (
            left.id
            and right.id
            and not exact
            and right.id not in (left.id, self.fresh.translate(str(left.id)))
        ):
            # Early versions of JS give a message a new id each time that they load it.
            if left.type != "remove" and _MADE_ID.fullmatch(str(left.id)) and UUID.fullmatch(str(right.id)):
                self.fresh.pair(left.id, right.id)
            else:
                ours["id"] = left.id
                theirs["id"] = right.id
        if ours == theirs:
            return None
        # The arguments of a call are the model's own, so no key in them is renamed.
        return self._dicts(path, ours, theirs, exact=True)

    def carry(self, value: Any) -> Any:
        """A JS value as the port should get it: with the keys that were renamed, and the port's ids."""
        return self.with_ids(self.renames.fields(value))

    def with_ids(self, value: Any) -> Any:
        """A copy of a JS value, with the port's ids."""
        if isinstance(value, str):
            return self.fresh.translate(value, given=True)
        if isinstance(value, BaseMessage):
            return type(value)(**self.with_ids(value.fields()))
        if isinstance(value, dict):
            return {self.with_ids(key): self.with_ids(item) for key, item in value.items()}
        if isinstance(value, (list, set)):
            return type(value)(self.with_ids(item) for item in value)
        return value


def _at(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else MISSING


def _compared(message: BaseMessage, for_model: bool) -> dict[str, Any]:
    """A message without what the provider or the library adds, such as usage and metadata."""
    own = vars(message)
    content = message.content
    if isinstance(content, list) and all(
        isinstance(b, dict) and b.keys() == {"type", "text"} for b in content
    ):
        content = message.text
    elif isinstance(content, list):
        content = [_block(block) for block in blocks_of(content)]
    # JS's `createAgent` signs the replies of an agent that has no name as "model".
    fields: dict[str, Any] = {"content": content, "name": None if message.name == "model" else message.name}
    if message.type == "ai":
        calls = own.get("tool_calls", ())
        fields["tool_calls"] = [
            {"name": each["name"], "args": each["args"], "id": each["id"]} for each in calls
        ]
    elif message.type == "tool":
        fields["tool_call_id"] = own["tool_call_id"]
    if not for_model:
        fields["additional_kwargs"] = own.get("additional_kwargs", {})
        fields["artifact"] = own.get("artifact")
    return fields


def _block(block: dict[str, Any]) -> dict[str, Any]:
    """An image or a file is the same in every form that the model adapters read."""
    url = media_url(block)
    if url is None:
        return block
    inner = block.get("image_url") or block.get("source") or block.get("file")
    fields = {**block, **(inner if isinstance(inner, dict) else {})}
    rest = {name: value for name, value in fields.items() if name not in _MEDIA_FIELDS}
    return {"type": "image" if block["type"].startswith("image") else "file", "url": url, **rest}


def _in_the_layout_of(js: str, content: Any) -> Any:
    """Each library lays out the object that a tool returns in its own way, and JS's did indent it.

    Text in any other layout is the tool's own work, and stays as it is.
    """
    with suppress(ValueError, TypeError):
        result = from_json(content)
        if isinstance(result, (dict, list)) and to_json(result).decode() == content:
            return json_stringify(result, 2 if "\n" in js else None)
    return content


def _spell(path: Path) -> str:
    if isinstance(path, str):
        return path
    above, part = path
    return f"{_spell(above)}[{part}]" if isinstance(part, int) else f"{_spell(above)}.{part}"
