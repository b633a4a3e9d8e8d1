from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from mlrun_api.v1 import runs_pb2
from tests.support.errors import refused
from tests.support.service import Run

SLEEP = {"command": ["sleep", "600"]}


@pytest.fixture
def run(service, parent):
    return service.create(
        "r",
        parent,
        display_name="first",
        labels={"a": "1", "b.c": "2", "Big_Key": "3"},
        configs={"user_configs": {"lr": "0.1"}, "software_configs": {"python": "3"}},
    )


@pytest.fixture
def live(service, parent):
    spec = SLEEP | {
        "secrets": {"TOKEN": "hunter2-hunter2"},
        "resources": {"cpu": "1m"},
        "local": {"environment": {"PATH": "/usr/bin:/bin"}},
    }
    run = service.create("live", parent, spec=spec)
    yield service.wait_until(run, lambda now: now.run_phase == Run.ACTIVE)
    service.call("Delete", run, force=True, allow_missing=True)


def test_a_mask_reaches_single_map_keys(service, run):
    sent = Run(name=run.name, display_name="no", labels={"a": "9", "new": "n", "unmasked": "x"})

    updated = service.update(sent, "labels.a", "labels.new", "labels.`b.c`")

    assert dict(updated.labels) == {"a": "9", "new": "n", "Big_Key": "3"}
    assert updated.display_name == "first"
    assert updated.etag != run.etag
    assert updated == service.get(run)


def test_no_mask_replaces_only_what_is_populated(service, run):
    updated = service.update(Run(name=run.name, configs={"user_configs": {"seed": "1"}}))

    assert dict(updated.configs.user_configs) == {"seed": "1"}
    assert updated.configs.software_configs == run.configs.software_configs
    assert updated.labels == run.labels


def test_a_star_replaces_everything_and_needs_an_etag(service, run):
    with refused("INVALID_ARGUMENT", field="etag"):
        service.update(Run(name=run.name), "*")

    updated = service.update(Run(name=run.name, etag=run.etag, run_set="s"), "*")

    assert (updated.display_name, dict(updated.labels), updated.run_set) == ("", {}, "s")
    assert (updated.uid, updated.run_phase) == (run.uid, Run.ACTIVE)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("lables", "'labels'"),
        ("tools.0", "replaced whole"),
        ("display_name.x", "no fields"),
        ("labels..a", "single dots"),
        ("spec.roles.worker.replica", "'replicas'"),
    ],
)
def test_a_bad_mask_is_refused(service, run, path, text):
    with refused("INVALID_ARGUMENT", text, field="update_mask"):
        service.update(run, path)


def test_output_only_fields_in_a_mask_are_ignored(service, run):
    sent = Run(name=run.name, uid="x", state=runs_pb2.STATE_FAILED, artifacts={"count": 3})

    assert service.update(sent, "uid", "state", "create_time", "artifacts.count") == run


def test_validate_only_changes_nothing(service, run):
    request = runs_pb2.UpdateMachineLearningRunRequest(
        machine_learning_run=Run(name=run.name, run_set="s"), validate_only=True
    )

    assert service.runs.UpdateMachineLearningRun(request).run_set == "s"
    assert service.get(run) == run


def test_of_writers_holding_one_etag_exactly_one_wins(service, run):
    """Promise no-lost-update."""

    def write(number):
        try:
            return service.update(Run(name=run.name, etag=run.etag, run_set=str(number))).run_set
        except grpc.RpcError as error:
            return error.code()

    with ThreadPoolExecutor(32) as pool:
        results = list(pool.map(write, range(32)))

    assert results.count(grpc.StatusCode.ABORTED) == 31
    assert service.get(run).run_set in results


@pytest.mark.parametrize("verb", ["Cancel", "Suspend", "Resume", "Delete", "Undelete", "Expunge"])
def test_every_method_refuses_a_stale_etag(service, run, verb):
    """Promise no-lost-update."""
    newer = service.update(Run(name=run.name, run_set="s"))

    with refused("ABORTED", "Get it again", reason="STALE_ETAG"):
        service.call(verb, run, etag=run.etag)

    assert service.get(run) == newer


def test_a_tracked_run_ends_once(service, run):
    failed = service.update(Run(name=run.name, run_phase=Run.FAILED, error_details="why"))

    assert (failed.state, failed.end_time) == (runs_pb2.STATE_FAILED, failed.update_time)
    with refused("FAILED_PRECONDITION", "final"):
        service.update(Run(name=run.name, run_phase=Run.ACTIVE))
    assert service.update(Run(name=run.name, run_set="s")).end_time == failed.end_time


def test_a_run_neither_gains_nor_loses_its_spec(service, run, live):
    with refused("INVALID_ARGUMENT", field="spec"):
        service.update(Run(name=run.name, spec=SLEEP))
    with refused("INVALID_ARGUMENT", field="spec"):
        service.update(Run(name=live.name), "spec")


@pytest.mark.parametrize("mask", [(), ("*",), ("spec", "run_phase", "labels")])
def test_sending_a_live_run_back_is_harmless(service, live, mask):
    assert service.update(live, *mask).etag == live.etag

    live.labels["seen"] = "yes"
    live.spec.resources["cpu"] = "0.001"
    updated = service.update(live, *mask)

    assert (updated.run_phase, len(updated.status.attempts)) == (Run.ACTIVE, 1)
    assert not updated.status.attempts[0].outcome
    assert dict(updated.spec.secrets) == {"TOKEN": ""}


def test_a_new_secret_value_starts_an_attempt_and_an_omitted_one_is_kept(service, live):
    show = ["sh", "-c", 'echo "${#TOKEN} ${#OTHER} $PATH"']
    spec = {"command": show, "secrets": {"OTHER": "abc"}}

    service.update(Run(name=live.name, spec=spec), "spec.command", "spec.secrets.OTHER")

    assert service.wait_until_finished(live).run_phase == Run.COMPLETED
    assert service.log_lines(live, attempt=2) == ["15 3 /usr/bin:/bin"]
    with refused("FAILED_PRECONDITION", "spec can no longer change"):
        service.update(Run(name=live.name, spec={"retries": 1}), "spec.retries")


def test_the_service_owns_a_managed_runs_phase_and_backend(service, live):
    with refused("FAILED_PRECONDITION", "Cancel"):
        service.update(Run(name=live.name, run_phase=Run.COMPLETED))
    with refused("INVALID_ARGUMENT", field="orchestrator"):
        service.update(Run(name=live.name, orchestrator=Run.KUBERNETES))

    assert service.update(Run(name=live.name, error_details="mine")).etag == live.etag
