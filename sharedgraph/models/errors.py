"""The errors that calling a model can raise. An SDK's own errors pass through as they are."""

from sharedgraph.errors import SharedGraphError


class ModelError(SharedGraphError):
    """A model gave no reply that can be used."""


class IncompleteReplyError(ModelError, ConnectionError):
    """A reply's stream ended before the model had finished."""


class StructuredOutputError(ModelError, ValueError):
    """A reply does not fit the schema that was asked for."""
