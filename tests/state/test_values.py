"""A saved value comes back equal and of the same type, or its write fails."""

import datetime as dt
import enum
import math
import subprocess
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field, make_dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, HttpUrl, PrivateAttr, RootModel, SecretStr, create_model
from typing_extensions import TypedDict

from sharedgraph import AIMessage, MemorySaver, SerializationError, ToolMessage, register_type
from sharedgraph.codec import decode, encode, limits
from sharedgraph.storage.deltas import extend, pack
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


class Sparse(BaseModel):
    item: Any = None


@dataclass
class Holder:
    item: Any


def alike(inner):
    """Values of a few shapes, so that a list of them has columns."""
    return (
        st.fixed_dictionaries({"a": inner}, optional={"b": inner})
        | st.lists(inner, max_size=2)
        | st.builds(Sparse, item=inner)
        | st.builds(Sparse)
        | st.builds(Holder, inner)
        | st.builds(ToolMessage, st.just(""), st.just("1"), artifact=inner)
    )


@given(st.lists(st.recursive(ATOMS, alike, max_leaves=4), min_size=1, max_size=3), st.booleans())
def test_a_long_list_or_dict_is_written_as_its_items_are(kinds, has_odd_one):
    items = kinds[:1] * 70 + kinds * (1 if has_odd_one else 40)
    before = repr(items)
    parts = [encode(item) for item in items]
    assert encode(items) == b"[%b]" % b",".join(parts)
    entries = [b'"%d":%b' % pair for pair in enumerate(parts)]
    assert encode({str(at): item for at, item in enumerate(items)}) == b"{%b}" % b",".join(entries)
    assert repr(decode(encode(items))) == repr(items) == before


@pytest.mark.parametrize(
    "odd",
    [
        *[{Colour.RED: 1.0}, {"$": 1.0}, {1: 1.0}, {"\ud800": 1.0}, {}, OrderedDict(red=1.0)],
        *[{"red": item} for item in (math.nan, math.inf, (1,), Colour.RED, UUID(int=1), 2**70, None)],
    ],
    ids=ascii,
)
def test_one_odd_row_among_many_comes_back(odd):
    rows = [{"red": 1.0}] * 50 + [odd]
    assert_same(decode(encode(rows)), rows)


def test_many_models_keep_which_fields_were_set():
    models = [Sparse(item=None)] * 50 + [Sparse()]
    assert [each.model_fields_set for each in decode(encode(models))] == [{"item"}] * 50 + [set()]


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


@pytest.mark.parametrize("wrap, levels", [(lambda v: [v], 1), (lambda v: {"a": v}, 1), (Holder, 2)])
@pytest.mark.parametrize("count", [1, 50])
def test_the_limit_of_nesting_is_the_same_for_many_items(wrap, levels, count):
    fits = [nested(100 // levels, wrap)] * count
    assert decode(encode(fits)) == fits
    with pytest.raises(SerializationError, match="100 levels"):
        encode([nested(100 // levels + 1, wrap)] * count)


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
def module(monkeypatch):
    made = types.ModuleType(f"app_{uuid4().hex}")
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
    with pytest.raises(SerializationError, match=name.replace(":", ".")):
        decode(b'{"$":"object","t":"%s","v":{}}' % name.encode())
    assert "this" not in sys.modules


def test_classes_that_share_a_name_are_kept_apart():
    values = [create_model("Out", a=(int, 0))(a=1), create_model("Out", b=(int, 0))(b=2)]
    assert_same(keep(values).get_state(thread()).values["value"], values)


KINDS = ["class Note(BaseModel):", "@dataclass\nclass Note:", "class Note(NamedTuple):"]
PRELUDE = """
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import *
from pydantic import *
class Size(Enum):
    BIG = "big"
class Address(BaseModel):
    zip: int
    @model_validator(mode="after")
    def never(self): raise AssertionError("A validator ran.")
"""


def deploy(module, *fields, kind=KINDS[0]):
    exec(PRELUDE + kind + "".join(f"\n    {field}" for field in fields), vars(module))
    return module.Note


@pytest.mark.parametrize(
    "alias",
    [
        "alias='amount'",
        "validation_alias=AliasChoices('total', 'amount')",
        "validation_alias=AliasPath('old', 0)",
    ],
)
def test_a_field_that_was_renamed_with_an_alias_keeps_its_value(module, alias):
    graph = keep(deploy(module, "amount: int", "old: list")(amount=500, old=[500]))
    deploy(module, f"total: int = Field(0, {alias})")
    assert graph.get_state(thread()).values["value"].model_dump(exclude_unset=True) == {"total": 500}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("old", "saved", "new", "expected"),
    [
        ("str", "5", "int", "5"),
        ("int", 5, "float", "5.0"),
        ("str", "5", "int | str", "'5'"),
        ("str", "1.10", "Optional[Decimal]", "Decimal('1.10')"),
        ("str", "2020-01-02", "PastDate", "date(2020, 1, 2)"),
        ("str", "big", "Size", "Size.BIG"),
        ("list[str]", ["2026-01-02"], "tuple[date, ...]", "(date(2026, 1, 2),)"),
        ("dict", {"a": {"zip": "1"}}, "dict[str, Address]", "{'a': Address.model_construct(zip=1)}"),
    ],
)
def test_a_retyped_field_arrives_as_its_new_type(module, kind, old, saved, new, expected):
    data = encode(deploy(module, f"x: {old}", kind=kind)(x=saved))
    deploy(module, f"x: {new}", kind=kind)
    assert_same(decode(data).x, eval(expected, vars(module)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("new", ["int", "list[str]", "Size", "Address", "Literal['a']"])
def test_a_retyped_field_that_does_not_convert_names_the_remedy(module, kind, new):
    data = encode(deploy(module, "x: str", kind=kind)(x="five"))
    deploy(module, f"x: {new}", kind=kind)
    with pytest.raises(SerializationError, match=r'field "x" of .*Note has changed.*allow the old type'):
        decode(data)


def test_a_retyped_field_imports_nothing(module):
    data = encode(deploy(module, "x: list[str]")(x=["this"]))
    deploy(module, "x: list[ImportString]")
    with pytest.raises(SerializationError):
        decode(data)
    assert "this" not in sys.modules


def test_a_field_that_never_matched_its_unchanged_annotation_is_left_alone(module):
    data = encode(deploy(module, "x: int", "y: str = None", kind=KINDS[1])(x="5"))
    newer = deploy(module, "x: int", "y: str = None", "z: int = 0", kind=KINDS[1])
    assert decode(data) == newer(x="5")


def test_another_spelling_of_a_type_is_no_change(module):
    data = encode(
        deploy(module, "x: Optional[List[Annotated[int, AfterValidator(lambda n: str(n))]]]")(x=[5])
    )
    deploy(module, "x: None | list[Annotated[int, AfterValidator(lambda n: str(n))]]")
    assert decode(data).x == ["5"]


def test_a_model_that_was_saved_without_stamps_is_converted_where_it_can_be(module):
    deploy(module, "x: int", "y: int")
    note = decode(b'{"$":"object","t":"%s:Note","v":{"x":"5","y":"five"}}' % module.__name__.encode())
    assert (note.x, note.y) == (5, "five")
    deploy(module, "model_config = ConfigDict(use_enum_values=True)", "x: Size")
    assert decode(b'{"$":"object","t":"%s:Note","v":{"x":"big"}}' % module.__name__.encode()).x == "big"


@pytest.mark.parametrize("kind", KINDS[:2])
def test_an_old_worker_keeps_a_field_that_it_does_not_know(module, kind):
    fields = "n: int", "plan: str = 'free'"
    data = encode(deploy(module, *fields, kind=kind)(n=1, plan="pro"))
    older = deploy(module, fields[0], kind=kind)
    note = decode(data)
    assert note == older(n=1) and "pro" not in repr(note)
    if isinstance(note, BaseModel):
        assert note.model_dump() == {"n": 1}
        note = note.model_copy()
    note.n = 2
    data = encode(note)
    newer = deploy(module, *fields, kind=kind)
    assert decode(data) == newer(n=2, plan="pro")


def test_a_model_may_gain_a_private_attribute(module):
    data = encode(deploy(module, "n: int")(n=1))
    deploy(module, "n: int", "_seen: int = 3")
    assert decode(data)._seen == 3


@pytest.mark.parametrize(
    "sent",
    [
        numpy.arange(6, dtype=">i2").reshape(2, 3).T,
        numpy.zeros((0, 3)),
        numpy.array(1.5),
        numpy.array(["a", "é"]),
        numpy.array([(1, 2.5)], dtype=[("n", "i4"), ("x", "f4")]),
        numpy.array([{"a": (1,)}, [2], None], dtype=object),
        *[numpy.float32(1.1), numpy.float64(2), numpy.int64(3), numpy.bool_(True), numpy.str_("")],
        numpy.datetime64("2026-01-02"),
    ],
    ids=repr,
)
def test_numpy_values_come_back(sent):
    got = keep(ToolMessage("", "1", artifact=sent)).get_state(thread()).values["value"].artifact
    assert (type(got), got.dtype, got.shape, got.tolist()) == (
        type(sent),
        sent.dtype,
        sent.shape,
        sent.tolist(),
    )
    assert not isinstance(got, numpy.ndarray) or got.flags.writeable


def test_stored_bytes_are_never_taken_for_numpy_objects():
    with pytest.raises(SerializationError, match="dtype object"):
        decode(encode(numpy.array([1], "<i8")).replace(b"<i8", b"|O"))


def test_a_secret_is_not_saved():
    with pytest.raises(SerializationError, match="a secret is never saved") as refused:
        keep(ToolMessage("", "1", artifact=SecretStr("hunter2")))
    assert "hunter2" not in str(refused.value)


OVERSIZED = """
import functools, resource, sys
from sharedgraph import MemoryStore, SerializationError
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for make in [
    lambda: "x" * (300 << 20),
    lambda: {"x" * (300 << 20): 1},
    lambda: bytes(200 << 20),
    lambda: "\\0" * (50 << 20),
    lambda: ["x" * (1 << 20)] * 5000,
    lambda: [{"a": "x" * (1 << 20)}] * 5000,
    lambda: [{"x" * (1 << 20): 1}] * 5000,
    lambda: functools.reduce(lambda part, _: [part] * 50, range(20), []),
    lambda: [[10**18] * 1000] * 100_000,
    lambda: functools.reduce(lambda half, _: [half, half], range(60), []),
]:
    try:
        MemoryStore().put(("a",), "b", make())
    except SerializationError as error:
        print("the limit is" in str(error))
print("numpy" not in sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It caps the memory of a process.")
def test_an_oversized_value_is_refused_without_being_built():
    assert subprocess.check_output([sys.executable, "-c", OVERSIZED], text=True).split() == ["True"] * 11


def test_a_large_value_within_the_limit_comes_back():
    text = 'é"\0' * (3 << 20)
    value = [AIMessage(text), {text: 2**70, "\ud800": 1.5}, text]
    assert decode(encode(value)) == value


def test_appending_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", len(b"[1,2,3]"))
    full = extend(pack(b"[]"), [pack(b"[1]"), pack(b"[2,3]")])
    assert extend(pack(b"[1]"), [pack(b"[2]"), pack(b"[]"), pack(b"[3]")]) == full
    with pytest.raises(SerializationError, match="at least 9 bytes"):
        extend(full, [pack(b"[4]")])
