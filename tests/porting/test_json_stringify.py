import json
import subprocess
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from sharedgraph import SerializationError, json_stringify
from tests.support import service

KEYS = st.text(max_size=3) | st.sampled_from(["0", "2", "10", "01", "-1", "4294967294", "4294967295"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
)
EDGES = [1.0, -0.0, 1e21, 1e20, 1.5e-7, 1e-6, 123456789.125, 5e-324, "\ud800 \u2028 \x7f \x1f é😀", [[], {}]]


def test_it_equals_node():
    service("SHAREDGRAPH_TEST_NODE")
    cases = [(EDGES, indent) for indent in (None, 0, 2, 20, "\t")]

    @settings(max_examples=300)
    @given(VALUES, st.sampled_from([None, 2]))
    def collect(value, indent):
        cases.append((value, indent))

    collect()
    # As source code, so that NaN and Infinity arrive.
    script = (
        f"console.log(JSON.stringify({json.dumps(cases)}.map(([v, gap]) => JSON.stringify(v, null, gap))))"
    )
    printed = subprocess.run(["node", "-"], input=script.encode(), capture_output=True, check=True).stdout
    assert [json_stringify(*case) for case in cases] == json.loads(printed)


def test_python_types_become_what_js_had():
    class Size(Enum):
        BIG = "big"

    @dataclass
    class Part:
        size: Size
        price: Decimal

    class Order(BaseModel):
        placed_at: datetime = Field(alias="placedAt")
        parts: tuple[Part, ...]
        id: UUID

    placed = datetime(2024, 3, 1, 13, tzinfo=timezone(timedelta(hours=1)))
    order = Order(placedAt=placed, parts=[Part(Size.BIG, Decimal("2.50"))], id=UUID(int=0))
    assert json_stringify({"order": order, 7: True}) == (
        '{"7":true,"order":{"placedAt":"2024-03-01T12:00:00.000Z","parts":[{"size":"big","price":2.5}],'
        '"id":"00000000-0000-0000-0000-000000000000"}}'
    )


def test_what_it_cannot_write_is_named():
    with pytest.raises(SerializationError, match="cannot write a set"):
        json_stringify([{1}])
    loop = []
    loop.append(loop)
    with pytest.raises(SerializationError, match="contains itself"):
        json_stringify(loop)
