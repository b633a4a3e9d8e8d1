import pytest

from tests.contract.conftest import backend, harness
from tests.tracking.scripts import Scripts

__all__ = ["backend", "harness"]


@pytest.fixture
def scripts(service, tmp_path):
    with Scripts(service, tmp_path) as made:
        yield made


@pytest.fixture
def own_scripts(start_service, tmp_path):
    """With a service that the test may stop."""
    with Scripts(start_service(), tmp_path) as made:
        yield made
