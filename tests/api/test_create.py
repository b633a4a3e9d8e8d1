from concurrent.futures import ThreadPoolExecutor

import pytest

from mlrun_api.v1 import runs_pb2
from tests.support.errors import refused
from tests.support.service import Run

TRUE = {"command": ["true"]}


def create(service, parent, run=None, **fields):
    return service.runs.CreateMachineLearningRun(
        runs_pb2.CreateMachineLearningRunRequest(
            parent=parent, machine_learning_run=run or {}, **fields
        )
    )


def test_a_tracked_run_keeps_what_its_owner_wrote(service, parent):
    written = {
        "display_name": "Ünïcode 🙂",
        "run_set": "set",
        "run_group": "group",
        "labels": {"team": "vision"},
        "configs": {"user_configs": {"lr": "0.1"}, "hardware_configs": {"gpu": "none"}},
        "tools": [{"xprof": {"session_id": "s"}}],
        "artifacts": {"gcs_path": "gs://b/p"},
        "orchestrator": Run.SLURM,
        "workload_details": {"gke": {"id": "job", "labels": {"a": "b"}}},
    }

    run = service.create("one", parent, **written)

    assert run == service.get(run)
    assert run.name == f"{parent}/machineLearningRuns/one"
    assert (run.run_phase, run.state) == (Run.ACTIVE, runs_pb2.STATE_ACTIVE)
    assert run.create_time == run.update_time == run.start_time
    assert run.etag.startswith('"')
    for field in written:
        assert getattr(run, field) == getattr(Run(**written), field)


def test_output_only_fields_and_the_name_are_ignored(service, parent):
    run = service.create(
        "one",
        parent,
        name="projects/x/locations/y/machineLearningRuns/z",
        uid="mine",
        state=runs_pb2.STATE_FAILED,
        delete_time={"seconds": 5},
        metrics={"avg_mfu": 1},
        status={"reason": "LOST"},
        artifacts={"count": 9},
        tools=[{"smon": {"monitoring_summary": "made up"}}],
    )

    assert run.name.endswith("/one")
    assert run.uid != "mine"
    assert run.state == runs_pb2.STATE_ACTIVE
    assert not any(map(run.HasField, ["delete_time", "metrics", "status"]))
    assert (run.artifacts.count, run.tools[0].smon.monitoring_summary) == (0, "")


def test_a_taken_id_is_refused_with_the_resource(service, parent):
    run = service.create("one", parent)

    with refused("ALREADY_EXISTS", "another id") as error:
        service.create("one", parent)

    assert error.details["ResourceInfo"].resource_name == run.name


def test_creates_with_one_request_id_make_one_run(service, parent):
    with ThreadPoolExecutor(16) as pool:
        runs = list(pool.map(lambda _: create(service, parent, request_id="r"), range(32)))

    assert len({run.uid for run in runs}) == 1
    with refused("INVALID_ARGUMENT", runs[0].name, field="request_id"):
        create(service, parent, request_id="r", machine_learning_run_id="other")


def test_validate_only_stores_nothing(service, parent):
    run = create(service, parent, {"spec": TRUE}, machine_learning_run_id="v", validate_only=True)

    assert (run.run_phase, run.orchestrator) == (Run.ACCEPTED, Run.LOCAL)
    assert run.spec.roles["worker"].replicas == 1
    assert "true" in run.status.preview
    with refused("NOT_FOUND", "'v'", reason="RUN_NOT_FOUND"):
        service.get(run)


@pytest.mark.parametrize(
    ("spec", "field", "remedy"),
    [
        ({}, "spec.command", "python"),
        (TRUE | {"resources": {"memory": "1 gig"}}, "spec.resources.memory", "'1Gi'"),
        (TRUE | {"resources": {"memory": "512m"}}, "spec.resources.memory", "512Mi"),
        (TRUE | {"resources": {"memroy": "1Gi"}}, "spec.resources", "'memory'"),
        (TRUE | {"resources": {"gpu": "0.5"}}, "spec.resources.gpu", "whole number"),
        (TRUE | {"framework": "PYTORCH", "roles": {"wroker": {}}}, "spec.roles", "'worker'"),
        (TRUE | {"framework": "JAX", "roles": {"ps": {}}}, "spec.roles", "worker"),
        (TRUE | {"framework": "TENSORFLOW", "roles": {"ps": {}}}, "spec.roles", "Add a worker"),
        (TRUE | {"roles": {"Worker": {}}}, "spec.roles", "'worker'"),
        (TRUE | {"roles": {"worker": {"replicas": 0}}}, "spec.roles.worker.replicas", "1 to"),
        (TRUE | {"roles": {r: {"replicas": 1000} for r in "ab"}}, "spec.roles", "1,024"),
        (
            TRUE | {"framework": "PYTORCH", "roles": {"master": {"replicas": 2}}},
            "spec.roles.master.replicas",
            "workers",
        ),
        (TRUE | {"retries": -1}, "spec.retries", "0 to 100"),
        (TRUE | {"timeout": {"seconds": -1}}, "spec.timeout", "positive"),
        (TRUE | {"env": {"A B": "c"}}, "spec.env", "letters"),
        (TRUE | {"env": {"MLRUN_RUN": "c"}}, "spec.env.MLRUN_RUN", "Remove"),
        (TRUE | {"secrets": {"TOKEN": ""}}, "spec.secrets.TOKEN", "Send the value"),
        (TRUE | {"output_dir": "."}, "spec.output_dir", "outputs"),
        (TRUE | {"local": {"working_dir": "here"}}, "spec.local.working_dir", "in full"),
        ({"command": ["a\0b"]}, "spec.command[0]", "NUL"),
    ],
)
def test_a_mistake_in_a_spec_names_the_field_and_the_remedy(service, parent, spec, field, remedy):
    with refused("INVALID_ARGUMENT", remedy, field=field):
        service.create("bad", parent, spec=spec)

    with refused("NOT_FOUND"):
        service.get(Run(name=f"{parent}/machineLearningRuns/bad"))


@pytest.mark.parametrize(
    ("run", "field"),
    [
        ({"labels": {"": "x"}}, "labels"),
        ({"labels": {"a": "x" * 1025}}, "labels.a"),
        ({"labels": {str(n): "" for n in range(257)}}, "labels"),
        ({"configs": {"user_configs": {"a": "\0"}}}, "configs.user_configs.a"),
        ({"configs": {"user_configs": {str(n): "é" * 9000 for n in range(99)}}}, None),
        ({"display_name": "🙂" * 9000}, "display_name"),
        ({"run_phase": Run.SUSPENDED}, "run_phase"),
        ({"run_set_parallelism": 2}, "run_set_parallelism"),
        ({"spec": TRUE, "orchestrator": Run.SLURM}, "orchestrator"),
    ],
)
def test_a_run_past_a_limit_is_refused(service, parent, run, field):
    with refused("INVALID_ARGUMENT", field=field or "machine_learning_run"):
        service.create("bad", parent, **run)


@pytest.mark.parametrize("run_id", ["-a", "a/b", "a b", "a" * 64, "a\n", "🙂" * 5000])
def test_a_bad_id_is_refused(service, parent, run_id):
    with refused("INVALID_ARGUMENT", "letters", field="machine_learning_run_id"):
        service.create(run_id, parent)


def test_an_image_never_runs_on_the_host_by_surprise(service, parent):
    spec = TRUE | {"image": "python:3.11"}

    with refused("FAILED_PRECONDITION", "--on local"):
        service.create("a", parent, spec=spec)

    run = service.create("a", parent, spec=spec, orchestrator=Run.LOCAL)
    assert service.wait_until_finished(run).run_phase == Run.COMPLETED
