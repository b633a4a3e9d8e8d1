import json
import socket

import pytest

from tests.access.people import unique
from tests.support.service import Service

POLICY = """
projects:
  vision: [vision-train, vision-dev]
  speech: [speech]
  "*": [shared]
"""


@pytest.fixture
def project():
    return unique("p")


@pytest.fixture(scope="package")
def team_service(tmp_path_factory):
    """Launches on a cluster that never answers, so its runs are accepted and then wait."""
    directory = tmp_path_factory.mktemp("team")
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{closed_port.getsockname()[1]}"
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server}}],
            "users": [{"name": "test", "user": {"token": "dummy"}}],
        }
        (directory / "kubeconfig").write_text(json.dumps(kubeconfig))
        (directory / "policy.yaml").write_text(POLICY)
        service = Service(
            directory / "data",
            *("--backend", "kubernetes", "--backend", "local"),
            *("--kubeconfig", str(directory / "kubeconfig")),
            *("--kubernetes-policy", str(directory / "policy.yaml")),
        ).start()
        yield service
        service.stop()
