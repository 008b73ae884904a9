"""The tagged forms of standard types, and of those that a program registers."""

import sys
from binascii import a2b_base64, b2a_base64
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from typing import Any, NamedTuple, TypeVar

from sharedgraph.codec.limits import check_bytes
from sharedgraph.errors import SerializationError

T = TypeVar("T")


class Form(NamedTuple):
    """How one type is saved: under which tag, as what data, and how it is rebuilt."""

    tag: str
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]
    nests: bool = False  # Counts as a level of its own, so that a dump that never ends is caught.


PLAIN = ""  # The tag of a form that leaves no trace.

_by_class: dict[type, Form | None] = {}  # None for a class that is known to have none.
_loaders: dict[str, Callable[[Any], Any]] = {
    "dict": lambda flat: dict(_pairs(flat)),
    "float": float,
    "int": lambda digits: int(digits, 16),
    "str": lambda digits: bytes.fromhex(digits).decode(errors="surrogatepass"),
}


def register_type(
    cls: type[T], dump: Callable[[T], Any], load: Callable[[Any], T], *, name: str | None = None
) -> None:
    """Let instances of `cls` be saved: `dump` turns one into savable data, and `load` turns it back.

    `name` is stored with each value. It defaults to the class's module and name, so set it if the
    class may move.

        register_type(Money, lambda m: [m.cents, m.currency], lambda data: Money(*data))
    """
    add_form(cls, Form(f"type:{name or f'{cls.__module__}.{cls.__qualname__}'}", dump, load, nests=True))


def add_form(cls: type, form: Form) -> None:
    _by_class[cls] = form
    _loaders[form.tag] = form.load


def add_plain_form(cls: type, dump: Callable[[Any], Any]) -> None:
    """Have an instance saved as the plain value that `dump` gives, since it stands for nothing more."""
    _by_class[cls] = Form(PLAIN, dump, lambda value: value)


def form_of(cls: type) -> Form | None:
    if cls not in _by_class:
        _add_rare_forms()
        if cls.__module__ == "numpy":
            _add_numpy_forms()
        _by_class.setdefault(cls, None)
    return _by_class[cls]


def load(tag: str, body: Any) -> Any:
    if tag not in _loaders:
        _add_rare_forms()
        if tag in ("ndarray", "numpy scalar"):
            _add_numpy_forms()
    if tag not in _loaders:
        raise SerializationError(
            f"it holds a {tag.removeprefix('type:')}, which this program has not given to register_type."
        )
    return _loaders[tag](body)


def _pairs(flat: list[Any]) -> Iterable[tuple[Any, Any]]:
    return zip(flat[::2], flat[1::2], strict=True)


def _unpair(mapping: Mapping[Any, Any]) -> list[Any]:
    return [part for pair in mapping.items() for part in pair]


def _base64(data: bytes) -> str:
    check_bytes(len(data) * 4 // 3)
    return b2a_base64(data, newline=False).decode()


def _dump_clock(value: datetime | time) -> list[Any]:
    zone = value.tzinfo
    if zone is not None and type(zone).__module__.startswith("pydantic_core"):
        zone = timezone(value.utcoffset() or timedelta())  # The fixed offset of a time that pydantic parsed.
    return [value.replace(tzinfo=None).isoformat(), zone, value.fold]


def _load_clock(cls: type[datetime] | type[time]) -> Callable[[list[Any]], Any]:
    return lambda parts: cls.fromisoformat(parts[0]).replace(tzinfo=parts[1], fold=parts[2])


def _dump_zone(zone: Any) -> str:
    if zone.key is None:
        raise SerializationError("it holds a ZoneInfo that was read from a file and has no key.")
    return str(zone.key)


def _add_forms(forms: Mapping[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]]) -> None:
    for cls, (dump, load) in forms.items():
        form = Form(cls.__name__, dump, load)
        _by_class.setdefault(cls, form)
        _loaders[form.tag] = load


def _add_rare_forms() -> None:
    """These need modules that most programs never load, so they wait until a type is not found."""
    if "HttpUrl" not in _loaders and hasattr(networks := sys.modules.get("pydantic.networks"), "HttpUrl"):
        urls = [
            cls for cls in vars(networks).values() if isinstance(cls, type) and hasattr(cls, "unicode_string")
        ]
        _add_forms({cls: (str, cls) for cls in urls})
    if "Decimal" in _loaders:
        return
    from decimal import Decimal
    from fractions import Fraction
    from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
    from uuid import UUID
    from zoneinfo import ZoneInfo

    native = WindowsPath if sys.platform == "win32" else PosixPath
    _add_forms({ZoneInfo: (_dump_zone, ZoneInfo)})
    _add_forms({Fraction: (lambda f: list(f.as_integer_ratio()), lambda parts: Fraction(*parts))})
    _add_forms({cls: (str, cls) for cls in (UUID, native, PurePosixPath, PureWindowsPath, Decimal)})


def _add_numpy_forms() -> None:
    try:
        import numpy

        from sharedgraph.codec import arrays
    except ImportError:
        raise SerializationError("it holds a numpy value. Run: pip install numpy") from None
    _add_forms({numpy.ndarray: (arrays.dump_array, arrays.load_array)})
    scalar = Form("numpy scalar", arrays.dump_array, arrays.load_scalar)
    _loaders[scalar.tag] = scalar.load
    for cls in arrays.SCALAR_TYPES:
        _by_class.setdefault(cls, scalar)


_add_forms(
    {
        tuple: (list, tuple),
        set: (lambda items: sorted(items, key=repr), set),
        frozenset: (lambda items: sorted(items, key=repr), frozenset),
        bytes: (_base64, a2b_base64),
        bytearray: (_base64, lambda text: bytearray(a2b_base64(text))),
        complex: (repr, complex),
        range: (lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
        deque: (lambda d: [d.maxlen, *d], lambda parts: deque(parts[1:], parts[0])),
        Counter: (_unpair, lambda flat: Counter(dict(_pairs(flat)))),
        OrderedDict: (_unpair, lambda flat: OrderedDict(_pairs(flat))),
        date: (date.isoformat, date.fromisoformat),
        datetime: (_dump_clock, _load_clock(datetime)),
        time: (_dump_clock, _load_clock(time)),
        timedelta: (lambda d: [d.days, d.seconds, d.microseconds], lambda parts: timedelta(*parts)),
        timezone: (lambda zone: list(zone.__getinitargs__()), lambda parts: timezone(*parts)),
    }
)
