"""What Google's paths and Submarine's SDK add to the calls beneath them."""

from benchmarks.harness import median_ms, running_service
from benchmarks.report import row
from mlrun_api.v1 import runs_pb2
from mlrun_client import submarine
from mlrun_service.api.google import schema
from tests.support.service import PARENT

RUNS = 1000
SPEC = {
    "meta": {"name": "bench", "framework": "TensorFlow", "cmd": "sleep 600"},
    "environment": {"image": "trainer:1"},
    "spec": {"Worker": {"resources": "cpu=1000"}},  # so that all but one wait in the queue
}


def google_against_ours(service, method, request, times):
    ours, google = (
        service.channel.unary_unary(f"/{name}/{method}")
        for name in ("mlrun_api.v1.MachineLearningRunService", schema.RUNS_SERVICE.full_name)
    )
    data = request.SerializeToString()
    assert PARENT.encode() in google(data)
    through_google = median_ms(lambda: google(data), times)
    return f"{through_google}; ours {median_ms(lambda: ours(data), times)}"


def measure(service, experiments):
    first = experiments.client.create(SPEC, on="local")
    for _ in range(RUNS - 1):
        experiments.client.create(SPEC, on="local")
    get = runs_pb2.GetMachineLearningRunRequest(name=first.name)
    row("Google's Get", google_against_ours(service, "GetMachineLearningRun", get, 500))
    page = runs_pb2.ListMachineLearningRunsRequest(page_size=100)
    row("Google's List of 100", google_against_ours(service, "ListMachineLearningRuns", page, 50))
    for status in ("Accepted", None):
        assert len(experiments.list_experiments(status)) >= RUNS - 1
    listing = median_ms(experiments.list_experiments, 5)
    beneath = median_ms(lambda: list(experiments.client.list()), 5)
    row(f"list_experiments of {RUNS:,}", f"{listing}; Client.list {beneath}")


def main():
    with (
        running_service() as service,
        submarine.ExperimentClient(service.address, token=service.token) as experiments,
    ):
        measure(service, experiments)


if __name__ == "__main__":
    main()
