"""Takes the secrets of a call's `configurable` and context out of an exception that quotes them.

The exception itself is edited, so that whoever saves, logs or shows it gets the safe text. Some classes make
their text from more than their arguments and attributes. Such an exception gets a stand-in for those uses.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from operator import is_
from typing import Any

_STAND_IN = "__sharedgraph_stand_in__"
_SHORTEST = 6
_LONGEST = 10_000  # Longer text is a document or an image, and slow to look for.
_DEPTH = 4
_WIDTH = 200  # A context may hold a large table, which is no place for a key.

# Patterns, which are compiled when an exception first needs them.
_SECRET_NAME = r"(?i)(key|token|secret|password|passwd|credential|authorization|cookie|dsn)s?$"
_ID_NAME = r"(^|_)(id|ns|map)$|Id$"
_LOOKUP_NAME = (
    r"(?i)((sort|order|group|cache|input|output|state|memory|messages?|partition|foreign|routing|idempotency"
    r"|s3|object|file)[_-]?key|page[_-]?token)s?$"
)
_FILE_NAME = r"^[^?@=]*\.[A-Za-z][A-Za-z\d]{1,4}$"
_LONG_WORD = r"[A-Za-z\d]{16,}"
_URL_PASSWORD = r"://[^/\s:@]*:([^/\s@]+)@"


def hide_secrets(error: BaseException, configurable: Mapping[str, Any], context: Any) -> None:
    """Put a secret's name, such as `<api_key>`, in its place, here and in the exception's causes."""
    secrets = dict(_secrets_in([configurable, context], "", False, _DEPTH))
    if not secrets:
        return
    from urllib.parse import quote

    secrets.update({quote(value, safe=""): name for value, name in secrets.items() if value.isascii()})
    hider = _Hider(secrets)
    chain = _chain(error)
    for each in chain:
        hider.edit(each)
    if any(map(hider.is_quoted_by, chain)):
        vars(error)[_STAND_IN] = hider.stand_in(safe_error(error), len(chain))


def safe_error(error: BaseException) -> BaseException:
    """What to save or log for an exception that has been through `hide_secrets`."""
    stand_in: BaseException = vars(error).get(_STAND_IN, error)
    return stand_in


def _secrets_in(value: Any, name: str, is_named: bool, depth: int) -> Iterator[tuple[str, str]]:
    """Each secret with its name. It is known by that name or one above it, by its shape, or by its class."""
    pydantic = sys.modules.get("pydantic.types")
    if pydantic and isinstance(value, (pydantic.SecretStr, pydantic.Secret)):
        value = value.get_secret_value()
        is_named = True
    if isinstance(value, str):
        yield from [(text, name) for text in _secret_texts(value, name, is_named) if len(text) >= _SHORTEST]
    elif depth:
        parts = []
        with suppress(Exception):  # An object of the user's must not raise in the place of the exception.
            parts = _parts(value, name)
        for inner, item in parts:
            names_secret = is_named or _is_secret_name(inner)
            yield from _secrets_in(item, inner, names_secret, depth - 1)


def _is_secret_name(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name)) and not re.search(_LOOKUP_NAME, name)


def _has_key_shape(word: str) -> bool:
    if word.startswith("sk-"):
        return True
    is_random = any(not (each.isalpha() or each.isdigit()) for each in re.findall(_LONG_WORD, word))
    return is_random and not re.search(_FILE_NAME, word)


def _secret_texts(text: str, name: str, is_named: bool) -> list[str]:
    if len(text) > _LONGEST or re.search(_ID_NAME, name):
        return []
    passwords = re.findall(_URL_PASSWORD, text)
    if is_named:
        return [text, text.removeprefix("Bearer "), *passwords]
    if len(words := text.removeprefix("Bearer ").split()) == 1 and _has_key_shape(words[0]):
        return [words[0], *passwords]
    return passwords


def _parts(value: Any, name: str) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(str(inner), item) for inner, item in islice(value.items(), _WIDTH)]
    if isinstance(value, (list, tuple)) and not hasattr(value, "_fields"):
        return [(name, item) for item in value[:_WIDTH]]
    if callable(value):
        return []
    cls = type(value)
    names = [
        *getattr(value, "__dict__", ()),
        *getattr(cls, "_fields", ()),
        *getattr(cls, "__dataclass_fields__", ()),
    ]
    return [(inner, getattr(value, inner, None)) for inner in dict.fromkeys(names)]


def _chain(error: BaseException) -> list[BaseException]:
    """The exception, and all that a traceback of it shows."""
    found = [error]
    for each in found:
        members: Any = ()
        with suppress(Exception):  # Only in a group is it sure to be a sequence.
            members = [*each.exceptions]  # type: ignore[attr-defined]
        for linked in each.__cause__, each.__context__, *members:
            if isinstance(linked, BaseException) and not any(linked is other for other in found):
                found.append(linked)
    return found


class _Hider:
    """Replaces these secrets with their names."""

    def __init__(self, secrets: dict[str, str]) -> None:
        self._names = secrets
        self._pattern = re.compile("|".join(map(re.escape, sorted(secrets, key=len, reverse=True))))

    def hide(self, value: Any, depth: int = _DEPTH) -> Any:
        """Text or plain data without the secrets. It is the same object if it had none."""
        if type(value) is str:
            return self._pattern.sub(lambda found: f"<{self._names[found[0]]}>", value)
        if depth and type(value) in (list, tuple):
            items = [self.hide(item, depth - 1) for item in value]
            return value if all(map(is_, items, value)) else type(value)(items)
        if depth and type(value) is dict:
            items = list(value.values())
            hidden = self.hide(items, depth)
            return value if hidden is items else dict(zip(value, hidden, strict=True))
        return value

    def edit(self, error: BaseException) -> None:
        builtin = ("args", "filename", "filename2", "strerror") if isinstance(error, OSError) else ("args",)
        for name in (*builtin, *vars(error)):
            with suppress(Exception):  # Its class may be frozen.
                value = getattr(error, name)
                if (hidden := self.hide(value)) is not value:
                    setattr(error, name, hidden)

    def is_quoted_by(self, error: BaseException) -> bool:
        return self._pattern.search(_text_of(error) + repr(error.args)) is not None

    def stand_in(self, error: BaseException, depth: int) -> Exception:
        """An exception with the same name, traceback and causes, and with safe text."""
        cls = type(error)
        named = type(
            cls.__name__, (Exception,), {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        )
        stand_in: Exception = named(self.hide(_text_of(error)))
        vars(stand_in)["__notes__"] = self.hide(list(getattr(error, "__notes__", ())))
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if cause and depth > 1:
            stand_in.__cause__ = self.stand_in(cause, depth - 1)
        return stand_in.with_traceback(error.__traceback__)


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
