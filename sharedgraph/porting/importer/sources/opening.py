"""Tells which kind of source a path or a URL names."""

import os
from collections.abc import Mapping
from pathlib import Path

from sharedgraph.errors import ConfigError
from sharedgraph.porting.importer.records import SourceError
from sharedgraph.porting.importer.sources.base import Source
from sharedgraph.porting.importer.sources.databases import PostgresSource, SqliteSource
from sharedgraph.porting.importer.sources.dev_folder import DevFolderSource

_KINDS = "The source is the path of a SQLite file or a .langgraph_api folder, or a Postgres or http(s) URL"


def open_source(source: str | os.PathLike[str], schema: str, headers: Mapping[str, str]) -> Source:
    if not isinstance(source, (str, os.PathLike)):
        raise SourceError(f"{_KINDS}, not {type(source).__name__}.")
    scheme, is_url, _ = str(source).partition("://")
    if is_url and scheme.lower() in ("http", "https"):
        from sharedgraph.porting.importer.sources.server import ServerSource  # It needs an extra.

        return ServerSource(str(source), headers)
    if headers:
        raise ConfigError("A key is for a server, whose URL begins with http:// or https://.")
    if is_url and scheme in ("postgres", "postgresql"):
        return PostgresSource(str(source), schema)
    if is_url:
        raise SourceError(f"{_KINDS}, not {scheme}://.")
    path = Path(source)
    if path.is_dir():
        return DevFolderSource(path)
    if not path.is_file():
        raise SourceError(f'There is no file or folder "{path}".')
    return SqliteSource(path)
