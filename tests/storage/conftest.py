from contextlib import ExitStack

import pytest

from tests.backends import BACKENDS, DATABASES, fresh_backend, fresh_place


@pytest.fixture(params=DATABASES)
def place(request):
    with fresh_place(request.param) as made:
        yield made


@pytest.fixture(params=BACKENDS)
def make_store(request):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(fresh_backend(request.param, **options))["store"]


@pytest.fixture
def store(make_store):
    return make_store()
