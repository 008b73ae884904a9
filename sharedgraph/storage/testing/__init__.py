"""The tests that every saver and store must pass, for pytest. `docs/backends.md` shows their use."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.saver", f"{__name__}.search", f"{__name__}.store")

from sharedgraph.storage.testing.saver import SaverConformance  # noqa: E402
from sharedgraph.storage.testing.search import SearchConformance  # noqa: E402
from sharedgraph.storage.testing.store import StoreConformance  # noqa: E402

__all__ = ["SaverConformance", "SearchConformance", "StoreConformance"]
