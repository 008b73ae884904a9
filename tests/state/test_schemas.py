import html
import operator
from dataclasses import dataclass, field
from typing import Annotated

import numpy
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.dataclasses import dataclass as pydantic_dataclass
from typing_extensions import NotRequired, TypeAliasType, TypedDict

from sharedgraph import (
    END,
    START,
    Annotation,
    InvalidGraphError,
    InvalidUpdateError,
    MessagesAnnotation,
    MessagesState,
    Overwrite,
    StateGraph,
)
from tests.support import chain, side_by_side, thread


class AsDict(TypedDict):
    log: Annotated[list[str], operator.add] = ["first"]  # noqa: RUF012
    count: int = 1


@dataclass
class AsDataclass:
    log: Annotated[list[str], operator.add] = field(default_factory=lambda: ["first"])
    count: int = 1


class AsModel(BaseModel):
    log: Annotated[list[str], operator.add] = ["first"]
    count: int = 1


AS_ROOT = Annotation.Root(
    {
        "log": Annotation(reducer=lambda a, b: a + b, default=lambda: ["first"]),
        "count": Annotation(default=lambda: 1),
    }
)


@pytest.mark.parametrize(
    ("schema", "given"), [(AsDict, dict), (AsDataclass, AsDataclass), (AsModel, AsModel), (AS_ROOT, dict)]
)
def test_every_kind_of_schema_has_reducers_and_unshared_defaults(schema, given, backend, through):
    def step(state):
        assert type(state) is given
        values = state if given is dict else vars(state)
        values["log"].append("never returned")
        return {"log": ["step"], "count": values["count"] + 1}

    graph = through(chain(schema, step, **backend))
    for name in ("one", "two"):
        assert graph.invoke({"log": ["in"]}, thread(name)) == {"log": ["first", "in", "step"], "count": 2}


def test_class_defaults_and_qualifiers_are_inherited():
    class Base(MessagesState):
        items: str = "base"
        total: NotRequired[Annotated[int, operator.add]]

    class Child(Base):
        done: bool = False

    result = chain(Child, ("add", lambda state: {"total": 2})).invoke({"total": 3})
    assert result == {"messages": [], "items": "base", "total": 5, "done": False}


def test_roots_combine():
    schema = Annotation.Root({**MessagesAnnotation.spec, "topic": Annotation()})
    result = chain(schema, ("name", lambda state: {"topic": state["messages"][0].text})).invoke(
        {"messages": "hi"}
    )
    assert result["topic"] == "hi"


def test_a_reducer_without_a_default_starts_from_its_first_update():
    schema = Annotation.Root({"low": Annotation(reducer=min)})
    assert chain(schema, ("step", lambda state: {"low": 7})).invoke({"low": 5}) == {"low": 5}


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("width", [1, 2])
def test_a_reducer_that_works_in_place_is_applied_once(saved, width, backend):
    def extend(left, right):
        left["items"].extend(right)
        return left

    builder = StateGraph(Annotation.Root({"bag": Annotation(reducer=extend, default=lambda: {"items": []})}))
    for name in "ab"[:width]:
        builder.add_node(name, lambda state, name=name: {"bag": [name]})
        builder.add_edge(START, name).add_conditional_edges(name, lambda state: END)
    graph = builder.compile(**backend if saved else {})
    assert graph.invoke({}, thread()) == {"bag": {"items": list("ab"[:width])}}


def test_overwrite_bypasses_the_reducer_and_only_one_may():
    def clear(state):
        return {"log": Overwrite([])}

    def reset(state):
        return {"log": {"__overwrite__": ["reset"]}}

    assert chain(AsDict, clear).invoke({})["log"] == []
    assert chain(AsDict, reset).invoke({})["log"] == ["reset"]
    with pytest.raises(InvalidUpdateError, match='"clear" and node "reset" both overwrote "log"'):
        side_by_side(AsDict, clear, reset).invoke({})


class Item(BaseModel):
    price: int


class Order(BaseModel):
    customer: str
    items: Annotated[list[Item], operator.add] = []
    note: str = Field("", alias="Note")

    @field_validator("note")
    @classmethod
    def mark(cls, note):
        return note + "!"


class Range(BaseModel):
    model_config = ConfigDict(frozen=True)
    low: int = 0
    high: int = 0

    @model_validator(mode="after")
    def ordered(self):
        assert self.low <= self.high, "low is above high"
        return self


def test_a_pydantic_state_converts_each_write_once(backend, through):
    graph = through(
        chain(
            Order,
            ("a", lambda s: {"items": [{"price": "3"}], "note": "hi"}),
            ("b", lambda s: None),
            **backend,
        )
    )
    expected = {"customer": "x", "items": [Item(price=1), Item(price=3)], "note": "hi!"}
    assert graph.invoke(Order(customer="x", items=[Item(price=1)]), thread()) == expected
    assert graph.get_state(thread()).values == expected


def test_an_update_that_fails_validation_names_its_node_and_the_thread_goes_on(backend, through):
    def price(state):
        return {"items": [{"price": state.customer}]}

    graph = through(chain(Order, price, **backend))
    with pytest.raises(InvalidUpdateError, match=r'node "price".*items\.0\.price'):
        graph.invoke({"customer": "free"}, thread())
    assert graph.get_state(thread()).next == ("price",)
    assert graph.invoke({"customer": "4"}, thread())["items"] == [Item(price=4)]


@pytest.mark.parametrize("given", [{"customer": 5}])
def test_invalid_input_leaves_no_thread(given, backend):
    graph = chain(Order, ("noop", lambda state: None), **backend)
    with pytest.raises(InvalidUpdateError, match=r"(?i)input.*customer"):
        graph.invoke(given, thread())
    assert list(graph.get_state_history(thread())) == []


def test_model_validators_see_the_whole_step():
    assert chain(Range, ("move", lambda s: {"low": 5, "high": 6})).invoke({}) == {"low": 5, "high": 6}
    with pytest.raises(InvalidUpdateError, match=r'"move".*low is above high'):
        chain(Range, ("move", lambda s: {"low": 5})).invoke({})


def test_a_node_may_return_an_instance_of_the_state_class():
    assert chain(AsModel, ("a", lambda state: AsModel(count=9))).invoke({}) == {"log": ["first"], "count": 9}


class Question(TypedDict):
    question: str


class Answer(TypedDict):
    answer: str


class Scratch(TypedDict):
    draft: str


def test_input_output_and_private_keys():
    def think(state: Question):
        assert state == {"question": "why"}
        return {"draft": "because"}

    def reply(state: "Scratch"):
        return {"answer": state["draft"]}

    class Both(Question, Answer):
        pass

    builder = StateGraph(Both, input_schema=Question, output_schema=Answer)
    graph = builder.add_sequence([think, reply]).add_edge(START, "think").compile()
    assert graph.invoke({"question": "why", "answer": "ignored", "other": 1}) == {"answer": "because"}


def test_bad_schemas_are_named():
    class Unresolved(TypedDict):
        value: "Missing"  # noqa: F821

    class Other(TypedDict):
        log: Annotated[list[str], max]

    with pytest.raises(InvalidGraphError, match="TypedDict"):
        StateGraph(dict)
    with pytest.raises(InvalidGraphError, match="Missing"):
        StateGraph(Unresolved)
    with pytest.raises(InvalidGraphError, match='"log" different reducers'):
        StateGraph(AsDict).add_node("a", print, input_schema=Other).add_edge(START, "a").compile()


class Early(BaseModel):
    later: "Annotated[list[Later], operator.add]" = []


class Later(BaseModel):
    n: int


Log = TypeAliasType("Log", Annotated[list, operator.add])


def test_a_reducer_is_found_behind_a_forward_reference_an_alias_or_optional():
    class Hidden(TypedDict):
        alias: Log
        optional: Annotated[list, operator.add] | None

    add = ("add", lambda state: {"later": [{"n": 2}]})
    assert chain(Early, add).invoke({"later": [{"n": 1}]}) == {"later": [Later(n=1), Later(n=2)]}
    both = {"alias": [1], "optional": [1]}
    assert chain(Hidden, ("add", lambda state: both)).invoke(both) == {"alias": [1, 1], "optional": [1, 1]}


class Page(BaseModel):
    lines: Annotated[list[Annotated[str, AfterValidator(html.escape)]], operator.add] = []
    scores: Annotated[list[int], AfterValidator(sorted), operator.add] = []
    items: Annotated[list[Item], operator.add] = []


def test_old_items_of_a_validated_list_stay_as_they_were_saved(backend):
    def node(state):
        state.items[0].price = 99
        return {"lines": ["<"], "scores": [1], "items": [{"price": 2}]}

    graph = chain(Page, node, **backend)
    graph.invoke({"lines": ["&"], "scores": [5], "items": [{"price": 1}]}, thread())
    saved = {"lines": ["&amp;", "&lt;"], "scores": [1, 5], "items": [Item(price=1), Item(price=2)]}
    assert graph.get_state(thread()).values == saved


def test_a_model_validator_may_derive_a_key():
    class Named(BaseModel):
        name: Annotated[str, AfterValidator(lambda name: name + "!")]
        slug: str = ""
        count: int = 0

        @model_validator(mode="after")
        def derive(self):
            self.slug = self.name.strip("!").lower()
            return self

    result = chain(Named, ("count", lambda state: {"count": len(state.slug)})).invoke({"name": "AB"})
    assert result == {"name": "AB!", "slug": "ab", "count": 2}


class Priced(BaseModel):
    count: int
    total: int = 0


class SelfPriced(Priced):
    @model_validator(mode="after")
    def price(self):
        self.total = self.count * 3
        return self


def with_totals(lines):
    for line in lines:
        line.total = line.count * 3
    return lines


class ByModel(BaseModel):
    lines: list[Priced] = []

    @model_validator(mode="after")
    def price(self):
        with_totals(self.lines)
        return self


class ByField(BaseModel):
    lines: Annotated[list[Priced], AfterValidator(with_totals)] = []


class ByItem(BaseModel):
    lines: list[SelfPriced] = []
    more: list[SelfPriced] = []  # So that pydantic refers to the class by a definition.


@pytest.mark.parametrize("schema", [ByModel, ByField, ByItem])
def test_what_a_validator_edits_in_place_is_saved(schema, backend):
    def recount(state):
        state.lines[0].count = 2
        return {"lines": state.lines}

    graph = chain(schema, recount, **backend)
    result = graph.invoke({"lines": [{"count": 1}]}, thread())
    assert result["lines"][0].total == 6
    assert graph.get_state(thread()).values == result


def test_a_model_validator_may_edit_a_key_that_the_step_did_not_write(backend):
    class Order(BaseModel):
        lines: list[Priced] = []
        price: int = 1

        @model_validator(mode="after")
        def reprice(self):
            for line in self.lines:
                line.total = line.count * self.price
            return self

    graph = chain(Order, ("raise", lambda state: {"price": 5}), **backend)
    graph.invoke({"lines": [Priced(count=2)]}, thread())
    now, before, _ = graph.get_state_history(thread())
    assert [each.values["lines"][0].total for each in (before, now)] == [2, 10]


def test_a_validated_state_may_hold_arrays(backend):
    class Embedded(BaseModel):
        vectors: Annotated[list, operator.add] = []
        count: int = 0

        @model_validator(mode="after")
        def counted(self):
            self.count = len(self.vectors)
            return self

    graph = chain(
        Embedded,
        ("add", lambda state: {"vectors": [numpy.ones(2)]}),
        ("wait", lambda state: {"count": 0}),
        **backend,
    )
    assert graph.invoke({"vectors": [numpy.zeros(2)]}, thread())["count"] == 2


@pytest.mark.parametrize(
    "hint, config, written, kept",
    [
        (str, {"str_strip_whitespace": True}, " a ", "a"),
        (Annotated[int, Field(le=3)], {}, 4, None),
        (float, {"allow_inf_nan": False}, float("inf"), None),
        (float, {}, 1, 1.0),
        (int, {}, True, 1),
    ],
)
def test_a_plain_field_keeps_its_rules(hint, config, written, kept):
    graph = chain(create_model("Plain", __config__=config, x=hint), ("noop", lambda state: None))
    if kept is None:
        with pytest.raises(InvalidUpdateError):
            graph.invoke({"x": written})
    else:
        assert repr(graph.invoke({"x": written})["x"]) == repr(kept)


def test_an_instance_as_input_resets_plain_keys(backend):
    graph = chain(AsModel, ("add", lambda state: {"count": state.count + 1}), **backend)
    assert [graph.invoke(AsModel(), thread()) for _ in range(2)] == [{"log": ["first"], "count": 2}] * 2


def test_a_pydantic_dataclass_is_validated_at_the_write():
    @pydantic_dataclass
    class Counted:
        count: int = 0

    assert chain(Counted, ("set", lambda state: {"count": "3"})).invoke({}) == {"count": 3}
    with pytest.raises(InvalidUpdateError, match=r'"set".*count'):
        chain(Counted, ("set", lambda state: {"count": "many"})).invoke({})
