from functools import partial

import pytest
from hypothesis import settings

from tests.backends import BACKENDS, fresh_backend
from tests.support import HAS_MCP, Through

collect_ignore = [] if HAS_MCP else ["agents/test_mcp.py"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(params=["sync", "async"])
def through(request):
    return partial(Through, use_async=request.param == "async")


@pytest.fixture(params=BACKENDS)
def backend(request):
    """An empty saver and store, as keywords for `compile`."""
    with fresh_backend(request.param) as made:
        yield made
