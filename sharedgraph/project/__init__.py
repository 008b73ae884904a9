"""An app as its `langgraph.json` describes it. Nothing here needs the `server` extra.

| Module | Job |
|---|---|
| `settings.py` | What the file may say, and how it and its env file are read |
| `loading.py` | `Project`: import the graphs, factories and other objects that the file names |
| `translation.py` | The renames that the file declares, from JS's names to Python's and back |
| `wire.py` | `Wire`: the one translation between a client's JSON and a graph's values |
| `json_text.py`, `conversation_json.py` | Write a value as JSON; write each saved message only once |
| `redaction.py` | Hide the secrets in an error's text |
"""
