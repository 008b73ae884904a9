"""Lets a model be a step of a LangChain chain, as in `prompt | model`, without importing LangChain."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from sharedgraph.errors import ConfigError


class ChainStep:
    """Something with `invoke` and `ainvoke` that may stand on either side of LangChain's `|`."""

    def __call__(self, input: Any, config: Mapping[str, Any] | None = None) -> Any:
        """For LangChain only. It takes any callable as a step, and runs the `Runnable` that one returns."""
        if config is None:
            raise ConfigError("A model is not called like a function. Use model.invoke(...).")
        return import_module("sharedgraph.models.langchain_chain").as_runnable(self, config)
