"""A run that cannot start says why. It queues for room, and a start timeout ends the rest."""

import time

import pytest

from tests.contract.programs import HANG, causes, outcomes
from tests.kubernetes.support import wait_for_reason, wait_until_active
from tests.support.service import Run
from tests.support.waiting import wait_for

pytestmark = pytest.mark.kubernetes

NO_SUCH_IMAGE = "localhost:1/no-such-image:1"


@pytest.mark.parametrize(
    ("spec", "reason", "named"),
    [
        ({"image": NO_SUCH_IMAGE}, "IMAGE_PULL", NO_SUCH_IMAGE),
        ({"kubernetes": {"env_from_secrets": ["absent"]}}, "MISSING_CONFIG", "absent"),
        (
            {"kubernetes": {"volumes": [{"mount_path": "/c", "config_map": "absent"}]}},
            "MISSING_CONFIG",
            "absent",
        ),
        ({"kubernetes": {"checkpoint_claim": "absent"}}, "MISSING_CONFIG", "absent"),
        ({"kubernetes": {"priority_class": "absent"}}, "MISSING_CONFIG", "absent"),
    ],
    ids=["image", "secret", "config-map", "claim", "priority-class"],
)
def test_what_is_missing_is_named_and_the_start_timeout_ends_the_run(backend, spec, reason, named):
    run = backend.launch(HANG, retries=3, **spec)
    waiting = wait_for_reason(backend, run, reason)
    assert named in waiting.status.message

    waiting.etag, waiting.spec.start_timeout.seconds = "", 1
    backend.service.update(waiting, "spec")

    run = backend.service.wait_until_finished(run)
    assert (run.run_phase, outcomes(run)[-1]) == (Run.FAILED, "START_FAILED")
    assert not [each for each in backend.service.stream_logs(run) if each.text or each.gap]
    backend.assert_nothing_left(run)


def test_a_secret_that_arrives_late_lets_the_run_start(backend, admin):
    options = {"secret_env": {"KEY": {"secret": "late", "key": "key"}}}
    run = backend.launch("echo $KEY", kubernetes=options)
    wait_for_reason(backend, run, "MISSING_CONFIG")

    admin.create("secrets", "late", stringData={"key": "here"})

    assert backend.service.wait_until_finished(run, timeout=150).run_phase == Run.COMPLETED
    assert backend.service.log_lines(run) == ["here"]


@pytest.fixture
def offer(harness):
    """Gives the node some of a resource that only this test asks for, as a GPU plug-in would."""
    node = harness.admin.call("GET", "/api/v1/nodes")["items"][0]["metadata"]["name"]
    offered = set()

    def set_amount(name, amount):
        offered.add(name)
        amounts = {f"{harness.namespace}.example/{name}": amount and str(amount)}
        status = {"capacity": amounts, "allocatable": amounts}
        harness.admin.patch(f"/api/v1/nodes/{node}/status", status=status)
        return next(iter(amounts))

    yield set_amount
    for name in list(offered):
        set_amount(name, None)


def test_waiting_for_room_spends_no_timeout_and_a_follower_is_told_why(start_backend, offer):
    backend = start_backend()
    device = offer("device", 0)
    limits = {"start_timeout": {"seconds": 1}, "timeout": {"seconds": 1}}
    waiting = backend.launch(HANG, resources={device: "1"}, **limits)
    run = backend.launch("echo started", resources={device: "1"})
    stream = backend.service.stream_logs(run, follow=True)

    assert next(each.notice for each in stream if "Insufficient" in each.notice)
    assert device in wait_for_reason(backend, waiting, "UNSCHEDULABLE").status.message
    time.sleep(2.5)  # longer than its timeouts
    assert outcomes(backend.service.get(waiting)) == ["OUTCOME_UNSPECIFIED"]
    backend.service.call("Cancel", waiting)
    cancelled = backend.service.wait_until_finished(waiting)
    assert causes(cancelled.status.attempts[0]) == {"worker-0": "STOPPED"}
    offer("device", 1)

    assert "".join(each.text for each in stream) == "started\n"
    backend.assert_nothing_left(waiting)


def test_two_gangs_with_room_for_one_both_complete_oldest_first(start_backend, offer):
    backend = start_backend("--gang-timeout", "8")
    slot, gate = offer("slot", 2), offer("gate", 0)
    roles = {
        "master": {"replicas": 1, "resources": {slot: "1"}},
        "worker": {"replicas": 1, "resources": {slot: "1", gate: "1"}},
    }

    # Each master takes one of the two slots before any worker can: a deadlock.
    older, younger = (backend.launch("echo trained", roles=roles) for _ in range(2))
    for run in (older, younger):
        backend.service.wait_until(
            run, lambda now: any(each.host for each in now.status.attempts[-1].replicas)
        )
    offer("gate", 2)

    older, younger = (backend.service.wait_until_finished(run, 150) for run in (older, younger))
    assert outcomes(younger)[0] == "REQUEUED"
    for run in (older, younger):
        assert set(outcomes(run)[:-1]) <= {"REQUEUED"}
        assert run.run_phase == Run.COMPLETED
        assert backend.service.log_lines(run) == ["trained", "trained"]
    placed = [run.status.attempts[-1].placed_time.ToNanoseconds() for run in (older, younger)]
    assert placed == sorted(placed)


def set_quota(admin, **hard):
    admin.create("resourcequotas", "quota", spec={"hard": hard})
    wait_for(lambda: admin.call("GET", "resourcequotas/quota")["status"].get("used"), "the quota")


def test_a_run_over_quota_queues_and_can_be_cancelled(harness, start_backend):
    backend = start_backend()
    set_quota(harness.admin, **{"limits.cpu": "10m", "limits.memory": "1Gi"})
    resources = {"cpu": "10m", "memory": "64Mi"}
    first = wait_until_active(backend, backend.launch(HANG, resources=resources))
    second, third = (backend.launch("echo ran", resources=resources) for _ in range(2))

    for run in (second, third):
        assert "exceeded quota" in wait_for_reason(backend, run, "QUOTA").status.message
    backend.service.call("Cancel", third)
    assert backend.service.wait_until_finished(third).run_phase == Run.CANCELLED
    backend.service.call("Cancel", first)

    assert backend.service.wait_until_finished(second).run_phase == Run.COMPLETED
    assert backend.service.log_lines(third) == []


def test_a_gang_whose_jobs_exceed_a_quota_holds_nothing_while_it_waits(harness, start_backend):
    backend = start_backend()
    set_quota(harness.admin, **{"count/jobs.batch": "1"})
    run = backend.launch("echo ran", roles={"master": 1, "worker": 1})

    backend.service.wait_until(run, lambda now: "exceeded quota" in now.status.message)
    wait_for(lambda: not harness.leftovers(run), "the first Job to be taken back")
    harness.admin.delete("resourcequotas/quota")

    assert outcomes(backend.service.wait_until_finished(run)) == ["SUCCEEDED"]
    assert backend.service.log_lines(run) == ["ran", "ran"]


def test_what_the_api_server_refuses_fails_the_run_with_its_words(backend):
    run = backend.finish(HANG, kubernetes={"tolerations": [{"key": "no spaces"}]})

    assert outcomes(run) == ["START_FAILED"]
    assert "tolerations[0].key" in run.error_details
    backend.assert_nothing_left(run)
