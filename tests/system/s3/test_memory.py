"""Allocations of the driver fail in turn, as tests/e2e/test_client_memory.py has it for others."""

import pytest
from e2e.test_client_memory import server, starve  # noqa: F401


@pytest.mark.parametrize("operation", ["put", "get", "remove", "writer", "recall"])
@pytest.mark.exhaustive("get", "remove", "writer", "recall")
def test_allocations_may_fail(starve, store, operation):  # noqa: F811
    starve(operation, store.url(), 211, store.env)
