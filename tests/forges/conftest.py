"""The parts of `adapter_harness` that most adapter tests use."""

import pytest


@pytest.fixture
def forge(adapter_harness):
    return adapter_harness.forge


@pytest.fixture
def repo(adapter_harness):
    return adapter_harness.repo


@pytest.fixture
def clone(adapter_harness):
    return adapter_harness.clone
