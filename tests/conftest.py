from functools import partial

import pytest
from hypothesis import settings

import sharedgraph
from tests.support import Through

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(params=["sync", "async"])
def through(request):
    return partial(Through, use_async=request.param == "async")


@pytest.fixture(params=["memory"])
def backend(request):
    """An empty saver and store, as keywords for `compile`."""
    return {"checkpointer": sharedgraph.MemorySaver(), "store": sharedgraph.MemoryStore()}
