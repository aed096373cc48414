import pytest

import jts
from tests.stats import reference


@pytest.fixture(scope="session")
def r():
    return reference.from_r()


@pytest.fixture(scope="session")
def series():
    """Four real monthly series of different lengths."""
    return reference.monthly()[:4]


@pytest.fixture
def panel():
    """Those four, padded on the left, and then the same with gaps."""
    return jts.stack(reference.monthly())
