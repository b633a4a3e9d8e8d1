"""Calls that span projects, and projects' namespaces."""

import pytest

from mlrun_api.v1 import artifacts_pb2, artifacts_pb2_grpc, metrics_pb2, metrics_pb2_grpc, runs_pb2
from mlrun_service.api.google import schema
from tests.access.people import parent_of, person, unique
from tests.support.errors import refused

EVERYWHERE = "projects/-/locations/-"


def page(caller, **fields):
    request = runs_pb2.ListMachineLearningRunsRequest(parent=EVERYWHERE, **fields)
    return caller.runs.ListMachineLearningRuns(request)


def test_a_list_across_projects_counts_and_pages_only_the_callers(service):
    first, second, hidden = projects = [unique("p") for _ in range(3)]
    label = {"batch": unique("b")}
    runs = [service.create(parent=parent_of(each), labels=label) for each in projects * 2]
    visible = [run.name for run in reversed(runs) if hidden not in run.name]
    caller = person(service, {first: "VIEWER", second: "EDITOR"})
    everything = f"labels.batch = {label['batch']} OR NOT labels.batch:*"

    one = page(caller, page_size=3, count_total=True, filter=everything)
    two = page(caller, page_size=3, page_token=one.next_page_token, filter=everything)

    assert [run.name for run in [*one.machine_learning_runs, *two.machine_learning_runs]] == visible
    assert (one.total_size, two.next_page_token) == (4, "")
    with refused("INVALID_ARGUMENT", field="page_token"):
        page(caller, page_token=page(service, page_size=1).next_page_token)
    viewer_of_all = person(service, {"*": "VIEWER"})
    same_batch = f"labels.batch = {label['batch']}"
    assert page(viewer_of_all, filter=same_batch, count_total=True).total_size == 6


def test_googles_list_across_projects_shows_only_the_callers(service, project):
    ours = service.create(parent=parent_of(project))
    service.create(parent=parent_of(unique("p")))
    call = person(service, {project: "VIEWER"}).channel.unary_unary(
        f"/{schema.RUNS_SERVICE.full_name}/ListMachineLearningRuns"
    )

    reply = call(runs_pb2.ListMachineLearningRunsRequest(parent=EVERYWHERE).SerializeToString())

    listed = runs_pb2.ListMachineLearningRunsResponse.FromString(reply).machine_learning_runs
    assert [run.name for run in listed] == [ours.name]


def test_a_watch_across_projects_shows_only_the_callers(service, project):
    caller, other = person(service, {project: "VIEWER"}), parent_of(unique("p"))
    request = runs_pb2.WatchMachineLearningRunsRequest(parent=EVERYWHERE)
    events = caller.runs.WatchMachineLearningRuns(request, timeout=60)
    request.cursor = next(events).cursor

    service.call("Expunge", service.create(parent=other, run_phase="COMPLETED"))
    first = service.create(parent=parent_of(project))
    service.create(parent=other)
    second = service.create(parent=parent_of(project))

    for stream in (events, caller.runs.WatchMachineLearningRuns(request, timeout=60)):
        assert [next(stream).machine_learning_run for _ in range(2)] == [first, second]
        stream.cancel()
    with refused("PERMISSION_DENIED"):
        next(caller.runs.WatchMachineLearningRuns(type(request)(parent=other), timeout=60))


def test_no_parent_means_the_default_project_and_needs_a_role_there(service, project):
    caller = person(service, {project: "ADMIN"})

    with refused("PERMISSION_DENIED", "editor", "'default'", project, reason="ROLE_REQUIRED"):
        caller.create(parent="")
    with refused("PERMISSION_DENIED"):
        caller.runs.ListMachineLearningRuns(runs_pb2.ListMachineLearningRunsRequest())


def test_reading_many_runs_metrics_needs_a_role_for_each(service, project):
    runs = [service.create(parent=parent_of(each)).name for each in (project, unique("p"))]
    metrics = metrics_pb2_grpc.MetricServiceStub(person(service, {project: "VIEWER"}).channel)

    with refused("PERMISSION_DENIED"):
        next(metrics.ReadMetrics(metrics_pb2.ReadMetricsRequest(runs=runs)))


def test_an_upload_goes_to_the_run_that_its_first_message_names(service, project):
    ours, theirs = (service.create(parent=parent_of(each)) for each in (project, unique("p")))
    artifacts = artifacts_pb2_grpc.ArtifactServiceStub(person(service, {project: "EDITOR"}).channel)
    request = artifacts_pb2.UploadArtifactsRequest
    parts = [{"path": "a", "data": b"a"}]

    artifacts.UploadArtifacts(
        iter([request(run=ours.name), request(run=theirs.name, parts=parts, complete=True)])
    )

    assert [service.get(run).artifacts.count for run in (ours, theirs)] == [1, 0]


def preview(caller, project, namespace=""):
    spec = {"image": "train:1", "command": ["train"], "kubernetes": {"namespace": namespace}}
    request = runs_pb2.CreateMachineLearningRunRequest(
        parent=parent_of(project), machine_learning_run={"spec": spec}, validate_only=True
    )
    return caller.runs.CreateMachineLearningRun(request).status.preview


@pytest.mark.parametrize(
    ("project", "asked", "namespace"),
    [
        ("vision", "", "vision-train"),
        ("vision", "vision-dev", "vision-dev"),
        ("speech", "", "speech"),
        ("unlisted", "", "shared"),
    ],
)
def test_a_project_launches_in_its_own_namespaces(team_service, project, asked, namespace):
    editor = person(team_service, {project: "EDITOR"})

    assert f"namespace: {namespace}\n" in preview(editor, project, asked)


@pytest.mark.parametrize("namespace", ["vision-train", "shared", "default"])
def test_a_project_cannot_launch_or_move_a_run_elsewhere(team_service, namespace):
    admin = person(team_service, {"speech": "ADMIN"})
    run = admin.create(parent=parent_of("speech"), spec={"image": "train:1", "command": ["train"]})
    run.spec.kubernetes.namespace = namespace

    with refused("PERMISSION_DENIED", "namespace"):
        preview(admin, "speech", namespace)
    with refused("PERMISSION_DENIED", "namespace"):
        admin.update(type(run)(name=run.name, spec=run.spec), "spec")
