"""Writes the mechanical part of a port from a trace. Nothing in a trace is ever run.

| Module | Job |
|---|---|
| `definitions.py` | The JS app's graphs, nodes and tools, as the recorder describes them |
| `evidence.py` | What each graph was seen to do |
| `guesses.py` | A definition from evidence alone, for a trace that has none |
| `syntax.py`, `package.py` | Source in which recorded text stays text; its modules, names and imports |
| `schemas.py`, `state.py`, `models.py`, `prompts.py` | One module of the port each |
| `reducers.py`, `samples.py` | The usual reducers; recorded values in brief |
| `stubs.py` | What is left to write, with the constants, helpers and tools that it uses |
| `graphs.py`, `agents.py`, `module.py` | A module for each graph |
| `middleware.py` | The counterparts of built-in middleware |
| `project.py` | The folder: `langgraph.json`, `pyproject.toml` and the test |
"""
