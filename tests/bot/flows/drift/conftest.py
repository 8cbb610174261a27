import pytest

from tests.support.drift_harness import DriftHarness


@pytest.fixture
def harness_class():
    return DriftHarness
