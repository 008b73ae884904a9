"""Shows graphs, threads and replays as HTML and SVG. It needs the `view` extra.

Users' text reaches a page only through the templates, which escape it. No page loads anything.

| Module | Job |
|---|---|
| `thread_page.py`, `replay_page.py` | The pages that `sharedgraph view` writes |
| `notebook.py` | What Jupyter shows for a graph, a message or a snapshot |
| `timeline.py` | A thread's rows as steps, and the path that they took |
| `changes.py` | What a step changed in the state |
| `entries.py` | The shared entries of a thread's owner |
| `diagram.py` | Where a graph's nodes and edges stand |
| `values.py` | Values as text, cut and folded |
| `rendering.py` | Fills in the files in `templates/` |
"""
