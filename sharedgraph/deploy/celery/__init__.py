"""Executes recorded runs (`sharedgraph.runs`) on Celery workers.

A Celery message is only the key of a run, and says "look at this one". It may be lost or repeated. So no
input, context or result gets into the broker, the result backend, or Celery's logs and events.
"""

from importlib.util import find_spec

from sharedgraph.errors import MissingExtraError

if find_spec("celery") is None:
    raise MissingExtraError('Workers need Celery. Run: pip install "sharedgraph[celery]"')
