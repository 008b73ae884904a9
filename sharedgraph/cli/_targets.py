"""Loads the graph that a command line names."""

import argparse
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, TypeAlias

from sharedgraph.errors import ConfigError

if TYPE_CHECKING:
    from sharedgraph.graph.compiled import CompiledStateGraph

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def load_graph(target: str) -> "CompiledStateGraph":
    """`module:name`, where the name is a compiled graph or a function without arguments that makes one."""
    from inspect import signature

    from sharedgraph.graph.compiled import CompiledStateGraph
    from sharedgraph.project.loading import describe_failure

    module, _, name = target.rpartition(":")
    if not (module and name):
        raise ConfigError(f'Name the graph as module:name, such as "app:graph", not "{target}".')
    folder = os.getcwd()
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module.removesuffix(".py")))
    sys.path.insert(0, folder)
    try:
        found = getattr(import_module(module), name, None)
    except ModuleNotFoundError as error:
        raise ConfigError(f'Cannot import "{module}": {error}.') from error
    except Exception as error:
        raise ConfigError(f'Cannot import "{module}": {describe_failure(error)}') from error
    if callable(found):
        try:
            signature(found).bind()
        except TypeError as error:
            raise ConfigError(
                f'"{name}" in {module} must be a compiled graph, or a function without arguments: {error}.'
            ) from None
    graph = found() if callable(found) else found
    if not isinstance(graph, CompiledStateGraph):
        raise ConfigError(f'"{name}" in {module} must be a compiled graph, but it is {graph!r}.')
    return graph
