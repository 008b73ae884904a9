"""Imports what a `langgraph.json` names."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from inspect import signature
from pathlib import Path
from traceback import extract_tb
from typing import Any

from sharedgraph.concurrency.host import Host, call_user
from sharedgraph.errors import ConfigError, nearest
from sharedgraph.graph.builder import StateGraph
from sharedgraph.graph.compiled import CompiledStateGraph
from sharedgraph.project.settings import read_env_file, read_settings
from sharedgraph.project.translation import Translation, read_renames

Graph = CompiledStateGraph[Any, Any]

_JS_SUFFIXES = (".ts", ".mts", ".cts", ".js", ".mjs", ".cjs")


class GraphSource:
    """A graph of the project, or the factory that makes it.

    A factory without parameters is called once. One that `takes_config` is called whenever it is needed.
    """

    def __init__(self, name: str, export: Any, translation: Translation | None = None) -> None:
        self.name = name
        self.translation = translation or Translation()
        self.takes_config = False
        self._factory = export
        self._graph: Graph | None = None
        if isinstance(export, (CompiledStateGraph, StateGraph)) or not callable(export):
            self._graph = self._compiled(export)
        else:
            self.takes_config = bool(signature(export).parameters)

    async def make(self, host: Host, config: Mapping[str, Any]) -> Graph:
        """The graph for a call with this config. A sync caller uses `run_sync` and a blocking host."""
        if self._graph is not None:
            return self._graph
        label = f'The factory of "{self.name}"'
        if self.takes_config:
            return self._compiled(await call_user(host, label, self._factory, config))
        self._graph = self._compiled(await call_user(host, label, self._factory))
        return self._graph

    def _compiled(self, value: Any) -> Graph:
        if isinstance(value, StateGraph):
            return value.compile()
        if not isinstance(value, CompiledStateGraph):
            kind = f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
            raise ConfigError(
                f'The graph "{self.name}" must be a sharedgraph graph, or a function that returns one. '
                f"It is a {kind}."
            )
        return value


class Project:
    """A `langgraph.json`, given by its path or its folder. Making one only reads that file.

    project = Project("langgraph.json")
    project.apply_env()
    graph = run_sync(project.graph("agent").make(BLOCKING, config))
    """

    def __init__(self, path: str | os.PathLike[str] = "langgraph.json") -> None:
        self.path = Path(path).absolute()
        if self.path.is_dir():
            self.path /= "langgraph.json"
        self.folder = self.path.parent
        self.settings = read_settings(self.path)
        self._translations = read_renames(self.settings.renames, self.settings.graphs)

    def apply_env(self) -> None:
        """Set the variables of `env` that are not set already. Its file may be missing, as in production."""
        env = self.settings.env or {}
        if isinstance(env, str):
            file = self.folder / env
            env = read_env_file(file) if file.is_file() else {}
        for name, value in env.items():
            os.environ.setdefault(name, value)

    def graph(self, name: str) -> GraphSource:
        graphs = self.settings.graphs
        if name not in graphs:
            raise ConfigError(f'{self.path} has no graph "{name}". {nearest(name, graphs)}')
        return GraphSource(name, self.load(graphs[name].path), self._translations[name])

    def default_database(self) -> str:
        """Where the server keeps its threads, unless it is told otherwise."""
        return os.environ.get("SHAREDGRAPH_DB") or str(self.folder / "sharedgraph.db")

    def store_options(self) -> dict[str, Any]:
        """The `index` and `ttl` keywords for the project's store."""
        store = self.settings.store
        options = store.model_dump(exclude_none=True)
        if store.index:
            options["index"]["embed"] = self._embedder(store.index.embed)
        return options

    def _embedder(self, embed: str) -> Any:
        from sharedgraph.models.providers import init_embeddings
        from sharedgraph.models.services import SERVICES

        if embed.partition(":")[0] in SERVICES:
            return init_embeddings(embed)
        return self.load(embed)

    def load(self, target: str) -> Any:
        """The object at `./file.py:name` or `module:name`."""
        place, _, name = target.rpartition(":")
        if not (place and name):
            raise ConfigError(f'{self.path} names "{target}". Write it as "./file.py:name".')
        if place.endswith(_JS_SUFFIXES):
            raise ConfigError(f'{self.path} names the JS file "{place}". Point it to the Python port.')
        for dependency in (".", *self.settings.dependencies):
            if (self.folder / dependency).is_dir():
                _add_to_path((self.folder / dependency).resolve())
        file = (self.folder / place).resolve() if place.endswith(".py") else None
        module_name = _module_name(file) if file else place
        try:
            module = import_module(module_name)
        except Exception as error:
            raise ConfigError(f'Cannot import "{place}": {describe_failure(error)}') from error
        if file and Path(module.__file__ or "").resolve() != file:
            raise ConfigError(f'"{place}" is hidden by another module called "{module_name}". Rename it.')
        if not hasattr(module, name):
            raise ConfigError(f'"{place}" has no "{name}". {nearest(name, vars(module))}')
        return getattr(module, name)


def describe_failure(error: Exception) -> str:
    """An error of the project's own code, with the line that raised it."""
    frames = [frame for frame in extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    return f"{type(error).__name__}: {error} ({frames[-1].filename}, line {frames[-1].lineno})"


def _module_name(file: Path) -> str:
    """The name that the project's own imports give this file. Saved values find their classes by it."""
    if not file.is_file():
        raise ConfigError(f"There is no file {file}.")
    root = file.parent
    # A "src" folder is no part of the name, even if it has an `__init__.py` by mistake.
    while (root / "__init__.py").is_file() and root.name != "src":
        root = root.parent
    _add_to_path(root)
    return ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
