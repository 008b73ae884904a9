"""Two changes to LangChain, for which it has no setting: it takes our messages, and finds a node's config.

Each replaces one name in a module of LangChain's, and does nothing to a call that has no message of
ours or is outside a node. If a release of LangChain drops the name, there is a warning and graphs run on.
"""

import re
import warnings
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from langchain_core import messages as lc
from langchain_core.callbacks import CallbackManager
from langchain_core.messages import utils
from langchain_core.runnables import config as runnable_config

from sharedgraph.engine import get_config
from sharedgraph.errors import ConfigError
from sharedgraph.messages import BaseMessage, to_message

_CLASSES: dict[str, Any] = {
    "human": lc.HumanMessage,
    "ai": lc.AIMessage,
    "system": lc.SystemMessage,
    "tool": lc.ToolMessage,
    "remove": lc.RemoveMessage,
}
# LangChain would move any other key, such as the context with its secrets, into `configurable`.
_CONFIG_KEYS = ("callbacks", "configurable", "max_concurrency", "metadata", "recursion_limit", "tags")
_SECRET_NAME = re.compile("key|token|secret|passw|auth|credential|cookie", re.IGNORECASE)


def to_langchain(message: BaseMessage) -> Any:
    """One of our messages as one of LangChain's."""
    whole = to_message(message)
    return _CLASSES[whole.type](**whole.fields())


def to_langchain_config(config: Mapping[str, Any]) -> Any:
    """The part of one of our configs that LangChain knows."""
    theirs = {key: config[key] for key in _CONFIG_KEYS if config.get(key) is not None}
    if isinstance(handlers := theirs.get("callbacks"), (list, tuple)):
        # Where LangChain merges two configs it joins their lists, and would call each handler twice.
        theirs["callbacks"] = CallbackManager(list(handlers), inheritable_handlers=list(handlers))
    # LangSmith traces each value in `configurable`, unless the metadata has one by that name.
    masks = {name: "(hidden)" for name in theirs.get("configurable", ()) if _SECRET_NAME.search(str(name))}
    if masks:
        theirs["metadata"] = {**masks, **theirs.get("metadata", {})}
    return theirs


class _NodeConfigVariable:
    """Stands in for the context variable in which a `Runnable` leaves its config for the calls inside it.

    In a node it starts out as the node's config, even if the graph itself was called by a `Runnable`.
    """

    def __init__(self, theirs: ContextVar[Any]) -> None:
        self._theirs = theirs
        self._set_in: ContextVar[str | None] = ContextVar("sharedgraph_runnable_node", default=None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._theirs, name)

    def set(self, config: Any) -> Any:
        self._set_in.set(_namespace(_node_config()))
        return self._theirs.set(config)

    def get(self, *default: Any) -> Any:
        enclosing = self._theirs.get(*default)
        node = _node_config()
        if node is None or (enclosing and self._set_in.get() == _namespace(node)):
            return enclosing
        return {**(enclosing or {}), **to_langchain_config(node)}


def _node_config() -> Mapping[str, Any] | None:
    try:
        return get_config()
    except ConfigError:
        return None


def _namespace(config: Mapping[str, Any] | None) -> str | None:
    return config["configurable"]["checkpoint_ns"] if config else None


def _accept_our_messages() -> None:
    convert = utils._convert_to_message

    def convert_ours_too(message: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(message, BaseMessage):
            return to_langchain(message)
        return convert(message, *args, **kwargs)

    utils._convert_to_message = convert_ours_too


def _share_node_configs() -> None:
    variable: Any = _NodeConfigVariable(runnable_config.var_child_runnable_config)
    runnable_config.var_child_runnable_config = variable


def install() -> None:
    for patch, remedy in [
        (_accept_our_messages, "take sharedgraph's messages. Pass it message.model_dump()"),
        (_share_node_configs, "find a node's config and callbacks by itself. Pass it the node's config"),
    ]:
        try:
            patch()
        except AttributeError as error:
            warnings.warn(
                f"This version of LangChain cannot {remedy}. ({error})", RuntimeWarning, stacklevel=1
            )
