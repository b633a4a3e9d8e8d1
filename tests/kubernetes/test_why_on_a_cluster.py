"""What `why` says of the troubles that only a cluster has."""

import pytest

from mlrun_api.v1.runs_pb2 import RerunMachineLearningRunRequest
from tests.contract.programs import HANG
from tests.kubernetes.support import SAVE_AND_EXIT, wait_for_reason
from tests.support.cluster import IMAGE
from tests.support.explanations import Explanation, why
from tests.support.service import Run

pytestmark = pytest.mark.kubernetes


def test_a_missing_image_is_explained_while_the_run_waits_and_after(backend):
    run = backend.launch(HANG, image="localhost:1/no-such-image:1")
    run = wait_for_reason(backend, run, "IMAGE_PULL")
    waiting = why(backend.service, run)
    assert (waiting.waiting_for, waiting.cause) == ("IMAGE_PULL", Explanation.CAUSE_UNSPECIFIED)
    assert "--image IMAGE" in waiting.text

    run.etag, run.spec.start_timeout.seconds = "", 15
    backend.service.update(run, "spec")

    failed = why(backend.service, backend.service.wait_until_finished(run))
    assert (failed.cause, failed.finding) == (Explanation.COULD_NOT_START, "IMAGE_PULL")
    assert "image_pull_secrets" in failed.text


def test_a_run_that_waits_for_a_secret(backend):
    run = backend.launch(HANG, kubernetes={"env_from_secrets": ["absent"]})

    explanation = why(backend.service, wait_for_reason(backend, run, "MISSING_CONFIG"))

    assert "absent" in explanation.summary
    assert "Create the Secret" in explanation.suggestions[0]
    backend.service.call("Cancel", run)


def test_a_run_that_fits_on_no_node(backend):
    run = backend.launch(HANG, resources={"cpu": "4000"})

    explanation = why(backend.service, wait_for_reason(backend, run, "UNSCHEDULABLE"))

    assert explanation.waiting_for == "UNSCHEDULABLE"
    assert "Insufficient cpu" in explanation.summary
    assert "--resources" in explanation.suggestions[0]
    backend.service.call("Cancel", run)


def test_an_eviction_is_told_of_after_the_run_has_recovered(backend, admin):
    run = backend.launch(SAVE_AND_EXIT)
    backend.wait_for_lines(run, "ready")

    admin.evict(admin.pod(run))

    explanation = why(backend.service, backend.service.wait_until_finished(run))
    assert [each.cause for each in explanation.earlier_attempts] == [Explanation.EVICTION]
    assert "completed" in explanation.summary
    assert "1: worker-0 was evicted" in explanation.text


def test_a_pod_that_someone_deleted(backend, admin):
    run = backend.launch("echo ready; sleep 600")
    backend.wait_for_lines(run, "ready")

    admin.delete(f"pods/{admin.pod(run)}")

    explanation = why(backend.service, backend.service.wait_until_finished(run))
    assert (explanation.cause, explanation.replica) == (Explanation.DELETION, "worker-0")


def test_a_local_run_is_rerun_on_the_cluster_with_its_secret(start_backend):
    service = start_backend("--backend", "local").service
    spec = {"command": ["sh", "-c", "echo ${#KEY} {lr}"], "secrets": {"KEY": "hunter2hunter2"}}
    configs = {"user_configs": {"lr": "0.1"}}
    origin = service.create(spec=spec, configs=configs, orchestrator=Run.LOCAL)

    request = RerunMachineLearningRunRequest(name=origin.name, image=IMAGE)
    again = service.wait_until_finished(service.runs.RerunMachineLearningRun(request))

    assert (again.orchestrator, again.run_phase) == (Run.KUBERNETES, Run.COMPLETED)
    assert service.log_lines(again) == ["14 0.1"]
    assert "today's files in the image" in again.status.warnings[-1]
