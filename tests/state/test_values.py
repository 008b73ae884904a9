"""A saved value comes back equal and of the same type, or its write fails."""

import datetime as dt
import enum
import math
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field, make_dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, HttpUrl, PrivateAttr, RootModel, create_model
from typing_extensions import TypedDict

from sharedgraph import AIMessage, MemorySaver, SerializationError, ToolMessage, register_type
from tests.support import chain, thread

T = TypeVar("T")


class State(TypedDict):
    value: Any


class Colour(str, enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: tuple = ()


@dataclass(frozen=True, slots=True)
class Frozen:
    items: tuple


@dataclass
class Derived:
    base: int

    def __post_init__(self):
        self.base += 1
        self.double = self.base * 2


class Model(BaseModel):
    model_config = ConfigDict(extra="allow")
    at: dt.datetime
    link: HttpUrl | None = None
    _hidden: int = PrivateAttr(0)


class Box(BaseModel, Generic[T]):
    item: T


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __eq__(self, other):
        return self.cents == other.cents


register_type(Money, lambda money: money.cents, Money)


def keep(value, **backend):
    graph = chain(
        State, ("write", lambda state: {"value": value}), **backend or {"checkpointer": MemorySaver()}
    )
    graph.invoke({}, thread())
    return graph


def assert_same(got, sent):
    assert type(got) is type(sent)
    if isinstance(sent, (list, tuple)):
        for pair in zip(got, sent, strict=True):
            assert_same(*pair)
    elif type(sent) is dict:
        assert_same(list(got.items()), list(sent.items()))
    else:
        assert got == sent or repr(got) == repr(sent)


def test_awkward_values_come_back(backend):
    model = Model(at="2026-03-01T10:00:00+02:00", link="https://example.com/a", other=(1,))
    model._hidden = 3
    values = [
        *[(1, [2]), {1}, frozenset({(1,)}), b"\0\xff", bytearray(b"x"), range(1, 9, 2), deque([1], 3), 1j],
        *[
            2**70,
            -(2**63) - 1,
            10**400,
            math.nan,
            -math.inf,
            -0.0,
            1.0,
            True,
            Decimal("1.10"),
            Fraction(1, 3),
        ],
        *["\0", "\ud800", "\ud83d\ude00", {"\udfff": 1}, {1: "a", None: "b", (1, 2): "c"}, {Colour.RED: 1}],
        *[{"$": "tuple", "v": [1]}, {"a": {"$": "human"}}, '{"$":', {"__overwrite__": 1}],
        *[dt.date(2026, 1, 2), dt.time(1, 2, tzinfo=dt.timezone.utc), dt.timedelta(-1, 2, 3), UUID(int=5)],
        *[Counter("aab"), OrderedDict(b=1, a=2), Path("a/b"), Colour.RED, Point(1), Frozen((1,)), Derived(1)],
        *[model, Box[int](item=1), RootModel[list[int]]([1]), Money(5)],
        AIMessage("", tool_calls=[{"name": "f", "args": {"at": (1, 2)}, "id": "1"}]),
        ToolMessage("x", "1", artifact={"$": b""}),
        ToolMessage("", "1", artifact=0),
    ]
    assert_same(keep(values, **backend).get_state(thread()).values["value"], values)


def test_a_time_keeps_its_zone_and_its_side_of_a_clock_change():
    sent = dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo"))
    got = keep(sent).get_state(thread()).values["value"]
    assert (got.tzinfo, got.utcoffset(), got.isoformat()) == (sent.tzinfo, sent.utcoffset(), sent.isoformat())


KEYS = st.text(st.characters(), max_size=3) | st.sampled_from(["$", "v", "t"]) | st.integers()
ATOMS = (
    st.none()
    | st.booleans()
    | st.floats()
    | st.binary()
    | st.datetimes()
    | st.decimals(allow_nan=False)
    | KEYS
)


@given(st.recursive(ATOMS, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(KEYS, inner)))
def test_any_mix_comes_back(value):
    assert_same(keep(value).get_state(thread()).values["value"], value)


def nested(depth, wrap):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "wrap", [lambda v: [v], lambda v: (v,), lambda v: {1: v}, lambda v: Frozen(v), Money]
)
def test_nesting_is_limited(wrap):
    assert keep(nested(45, wrap)).get_state(thread()).values["value"] == nested(45, wrap)
    with pytest.raises(SerializationError, match="100 levels"):
        keep(nested(150, wrap))


class Text(str):
    pass


@dataclass
class Failure(Exception):
    code: int


@pytest.mark.parametrize(
    "bad", [object(), print, Text("x"), Failure(1), defaultdict(lambda: 1), (x for x in "")]
)
def test_what_would_not_come_back_is_refused_and_the_thread_goes_on(bad, backend, through):
    graph = through(
        chain(State, ("write", lambda state: {"value": [bad] if state["value"] else "ok"}), **backend)
    )
    with pytest.raises(SerializationError, match=f'key "value" from node "write".*{type(bad).__name__}'):
        graph.invoke({"value": True}, thread())
    assert graph.get_state(thread()).values == {"value": True}
    assert graph.invoke({"value": False}, thread()) == {"value": "ok"}


@pytest.fixture
def module(monkeypatch, request):
    made = types.ModuleType(request.node.name)
    monkeypatch.setitem(sys.modules, made.__name__, made)
    return made


def define(module, kind, **defaults):
    """Put a class `Note` in the module, as a new release of a program would. A default of ... is none."""
    if kind == "pydantic":
        cls = create_model("Note", **{name: (int, default) for name, default in defaults.items()})
    else:
        cls = make_dataclass(
            "Note", [(n, int) if d is ... else (n, int, field(default=d)) for n, d in defaults.items()]
        )
    cls.__module__, module.Note = module.__name__, cls
    return cls


@pytest.mark.parametrize("kind", ["pydantic", "dataclass"])
def test_a_class_may_gain_a_field_that_has_a_default(kind, module):
    graph = keep(define(module, kind, a=...)(a=1))
    newer = define(module, kind, a=..., b=2)
    assert graph.get_state(thread()).values["value"] == newer(a=1, b=2)
    define(module, kind, a=..., b=...)
    with pytest.raises(SerializationError, match='Note has gained the field "b"'):
        graph.get_state(thread())


@pytest.mark.parametrize("name", ["this:s", "os:system", "subprocess:Popen", "gone.module:Note"])
def test_stored_data_cannot_import_or_call(name):
    from sharedgraph.codec import decode

    with pytest.raises(SerializationError, match=name.replace(":", ".")):
        decode(b'{"$":"object","t":"%s","v":{}}' % name.encode())
    assert "this" not in sys.modules


def test_classes_that_share_a_name_are_kept_apart():
    values = [create_model("Out", a=(int, 0))(a=1), create_model("Out", b=(int, 0))(b=2)]
    assert_same(keep(values).get_state(thread()).values["value"], values)
