"""Converts the saved values of a dataclass state whose keys have been given other types since.

Nothing holds such a key to its annotation, so a value that does not match proves no change. As for the
fields of a saved instance (`codec/fields.py`), a checkpoint therefore has a stamp for each key.
"""

from typing import Any

from sharedgraph.codec.fields import layout_of, retyped_fields
from sharedgraph.codec.instances import convert_field
from sharedgraph.state.handouts import has_placeholders
from sharedgraph.state.schema import Schema


class Retyper:
    """The `Upgrader` of a state that is a plain dataclass."""

    reads_messages = False

    def __init__(self, schema: Schema) -> None:
        self._cls = schema.cls
        self._keys = schema.keys
        self.stamps = layout_of(schema.cls).stamps

    def outdated(self, stamps: str | None) -> list[str]:
        if stamps is None or stamps == self.stamps:
            return []
        return retyped_fields(self._cls, stamps)

    def upgrade(self, name: str, values: dict[str, Any]) -> Any:
        key = self._keys.get(name)
        value = values[name]
        if key is None or key.holds_messages or key.untracked or has_placeholders(value):
            return value
        if key.default and repr(value) == repr(key.default()):
            return value  # A default need not have its key's type.
        return convert_field(self._cls, name, value)
