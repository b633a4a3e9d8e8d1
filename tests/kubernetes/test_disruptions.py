"""Evictions, deletions and kills, with the service there and away. Promise true-state."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.contract.programs import HANG, causes, outcomes
from tests.kubernetes.support import (
    SAVE_AND_EXIT,
    UNTIL_GATE_OPENS,
    away,
    gaps,
    open_gate,
    wait_for_reason,
    wait_until_active,
)
from tests.support.service import Run
from tests.support.waiting import wait_for

pytestmark = pytest.mark.kubernetes

GRACE = {"stop_grace": {"seconds": 30}}


def started(backend, script, replicas=1, **spec):
    run = backend.launch(script, roles={"worker": replicas}, **spec)
    backend.wait_for_lines(run, "ready", replicas)
    return wait_until_active(backend, run)


def wait_until_pod_ends(admin, pod):
    def phase():
        return admin.call("GET", f"pods/{pod}")["status"]["phase"]

    wait_for(lambda: phase() in ("Succeeded", "Failed"), f"{pod} to end")


def test_an_evicted_trainer_that_exits_0_is_no_success_and_spends_no_retry(backend, admin):
    run = started(backend, SAVE_AND_EXIT, 2, **GRACE)

    admin.evict(admin.pod(run, "worker-1"))

    run = backend.service.wait_until_finished(run)
    assert (run.run_phase, outcomes(run)) == (Run.COMPLETED, ["PREEMPTED", "SUCCEEDED"])
    first = run.status.attempts[0]
    assert causes(first) == {"worker-0": "STOPPED", "worker-1": "EVICTED"}
    assert (first.blamed_replica, first.replicas[1].exit_code) == ("worker-1", 0)
    for replica in ("worker-0", "worker-1"):
        assert backend.service.log_lines(run, replica=replica) == ["ready", "saved", "resumed"]
    assert gaps(backend, run) == []


def test_a_pod_that_was_evicted_and_vanished_while_the_service_was_away(backend, admin):
    run = started(backend, SAVE_AND_EXIT, **GRACE)
    pod = admin.pod(run)

    with away(backend.service):
        admin.evict(pod)
        admin.wait_until_gone(pod)

    run = backend.service.wait_until_finished(run)
    assert outcomes(run) == ["PREEMPTED", "SUCCEEDED"]
    assert run.status.attempts[0].replicas[0].workload == pod
    assert backend.service.log_lines(run) == ["ready", "resumed"]
    [gap] = gaps(backend, run)
    assert "deleted" in gap


def test_pods_that_vanished_while_the_service_was_away_get_what_they_earned(backend, admin):
    runs = [backend.launch(script) for script in (UNTIL_GATE_OPENS, SAVE_AND_EXIT, SAVE_AND_EXIT)]
    succeeded, deleted, without_job = (wait_until_active(backend, run) for run in runs)
    for run in runs:
        backend.wait_for_lines(run, "ready")
    pods = [admin.pod(run) for run in runs]

    with away(backend.service):
        open_gate(backend, succeeded)
        wait_until_pod_ends(admin, pods[0])
        admin.delete(f"pods/{pods[0]}")
        admin.delete(f"pods/{pods[1]}")
        admin.delete(f"jobs/{without_job.workload_details.gke.id}")
        for pod in pods:
            admin.wait_until_gone(pod)

    assert outcomes(backend.service.wait_until_finished(succeeded)) == ["SUCCEEDED"]
    for run in map(backend.service.wait_until_finished, (deleted, without_job)):
        assert (run.run_phase, outcomes(run)) == (Run.FAILED, ["LOST"])


@pytest.mark.parametrize("how", ["job", "job-only", "pod", "pod-by-force"])
def test_a_deletion_from_outside_is_reported(backend, admin, how):
    run = started(backend, SAVE_AND_EXIT, **GRACE)
    job, pod = f"jobs/{run.workload_details.gke.id}", f"pods/{admin.pod(run)}"

    {
        "job": lambda: admin.delete(job),
        "job-only": lambda: admin.delete(job, propagationPolicy="Orphan"),
        "pod": lambda: admin.delete(pod),
        "pod-by-force": lambda: admin.delete(pod, gracePeriodSeconds=0),
    }[how]()

    run = backend.service.wait_until_finished(run)
    assert (run.run_phase, outcomes(run)) == (Run.FAILED, ["FAILED"])
    assert "worker-0 was deleted from outside" in run.error_details
    if how == "job-only":  # the Service was cut loose too
        wait_for(lambda: not admin.objects("pods", run), "the pod to go")
    else:
        backend.assert_nothing_left(run)


def test_the_time_limit_holds_while_the_service_is_away(backend, admin):
    run = backend.launch(HANG, timeout={"seconds": 2}, retries=1)
    backend.service.wait_until(run, lambda now: now.status.attempts[0].HasField("launch_time"))

    with away(backend.service):
        wait_until_pod_ends(admin, admin.pod(run))

    assert outcomes(backend.service.wait_until_finished(run)) == ["TIMED_OUT"]
    assert backend.service.log_lines(run) == ["ready"]


def test_a_failure_while_the_service_is_away_costs_no_peer_its_log(backend, admin):
    """Promise whole-logs."""
    script = f"{UNTIL_GATE_OPENS}; echo unseen; [ $MLRUN_INDEX = 1 ] && exit 9; sleep 600"
    run = started(backend, script, 2)

    with away(backend.service):
        open_gate(backend, run, "worker-0")
        open_gate(backend, run, "worker-1")
        wait_until_pod_ends(admin, admin.pod(run, "worker-1"))

    run = backend.service.wait_until_finished(run)
    assert causes(run.status.attempts[0]) == {"worker-0": "STOPPED", "worker-1": "EXITED"}
    assert sorted(backend.service.log_lines(run)) == ["ready", "ready", "unseen", "unseen"]


def test_the_rank_that_ran_out_of_memory_is_blamed_and_not_its_peers(backend, admin):
    """Not every test cluster enforces limits, so the test reports for a kubelet."""
    nowhere = {"node_selector": {"no-such": "node"}}
    run = backend.launch(HANG, roles={"worker": 4}, kubernetes=nowhere)
    wait_for_reason(backend, run, "UNSCHEDULABLE")
    now = datetime.now(UTC)

    with away(backend.service):
        for index in range(4):
            ending = {"exitCode": 137, "reason": "OOMKilled"} if index == 3 else {"exitCode": 1}
            times = {"startedAt": now - timedelta(seconds=9), "finishedAt": now}
            ending |= {name: f"{time:%Y-%m-%dT%H:%M:%SZ}" for name, time in times.items()}
            trainer = {"name": "trainer", "state": {"terminated": ending}}
            status = {"phase": "Failed", "containerStatuses": [trainer]}
            admin.patch(f"pods/{admin.pod(run, f'worker-{index}')}/status", status=status)

    run = backend.service.wait_until_finished(run)
    assert run.status.attempts[0].blamed_replica == "worker-3"
    assert run.error_details.startswith("worker-3 ran out of memory")


def test_a_memory_limit_kills_where_the_cluster_enforces_one(backend):
    program = """
import glob
files = glob.glob("/sys/fs/cgroup/memory.max") + glob.glob("/sys/fs/cgroup/*/memory.limit_in_bytes")
print(any(open(file).read().strip() == str(64 << 20) for file in files))
hoard = b"x" * (256 << 20)
"""
    run = backend.finish(backend.python(program), resources={"memory": "64Mi"})

    expected = {"True": "OUT_OF_MEMORY", "False": "EXITED"}[backend.service.log_lines(run)[0]]
    assert causes(run.status.attempts[0]) == {"worker-0": expected}


def test_sigterm_reaches_a_trainer_behind_a_wrapper_and_it_has_time_to_save(backend):
    inner = "trap 'sleep 1; echo saved; exit' TERM; echo ready; sleep 600 & wait"
    run = started(backend, ["sh", "-c", 'sh -c "$1"; echo never', "sh", inner], **GRACE)

    backend.service.call("Cancel", run)

    backend.service.wait_until_finished(run)
    assert backend.service.log_lines(run) == ["ready", "saved"]


def test_a_trainer_killed_by_a_signal_says_which(backend):
    run = backend.finish("kill -SEGV $$")

    assert run.error_details.startswith("worker-0 was killed by SIGSEGV")
