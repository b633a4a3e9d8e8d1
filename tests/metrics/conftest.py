import pytest

from mlrun_api.v1.metrics_pb2_grpc import MetricServiceStub
from tests.client.conftest import client, ctl, own_settings, relay, spawn  # noqa: F401


@pytest.fixture
def stub(service):
    return MetricServiceStub(service.channel)


@pytest.fixture
def run(client):  # noqa: F811
    return client.create()
