"""The `backend` fixtures: one real service for each backend, and what differs between them."""

import pytest

from tests.contract.harness import Backend, Harness, LocalHarness
from tests.support.service import Service


@pytest.fixture(
    scope="session", params=["local", pytest.param("kubernetes", marks=pytest.mark.kubernetes)]
)
def harness(request, tmp_path_factory):
    chosen: Harness
    if request.param == "local":
        chosen = LocalHarness()
    else:
        from tests.support.cluster import KubernetesHarness

        chosen = KubernetesHarness(tmp_path_factory.mktemp("harness"))
    yield chosen
    chosen.close()


@pytest.fixture(scope="session")
def backend(harness, tmp_path_factory):
    """A service of these tests' own. A test that kills it starts it again."""
    data_dir = tmp_path_factory.mktemp("contract") / "data"
    service = Service(data_dir, *harness.flags, env=harness.env).start()
    yield Backend(service, harness)
    service.close()
