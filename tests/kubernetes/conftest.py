import pytest

from tests.contract.harness import Backend
from tests.support.cluster import KubernetesHarness
from tests.support.service import Service


@pytest.fixture(scope="session")
def backend(tmp_path_factory):
    """A service and a namespace that tests share. A test that kills the service starts it again."""
    harness = KubernetesHarness(tmp_path_factory.mktemp("harness"))
    data_dir = tmp_path_factory.mktemp("kubernetes") / "data"
    service = Service(data_dir, *harness.flags, env=harness.env).start()
    yield Backend(service, harness)
    service.close()
    harness.close()


@pytest.fixture
def admin(backend):
    return backend.harness.admin


@pytest.fixture
def harness(tmp_path):
    """A namespace of the test's own, for quotas and the like."""
    own = KubernetesHarness(tmp_path)
    yield own
    own.close()


@pytest.fixture
def start_backend(harness, tmp_path):
    """Starts a service in the test's own namespace."""
    services = []

    def start(*flags, kubeconfig=None):
        flags = [*harness.flags_for(kubeconfig or harness.kubeconfig), *flags]
        services.append(Service(tmp_path / f"data{len(services)}", *flags, env=harness.env).start())
        return Backend(services[-1], harness)

    yield start
    for each in services:
        each.close()
