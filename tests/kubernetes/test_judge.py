"""States that a one-node test cluster does not produce. Promise true-state."""

import pytest

from mlrun_api.v1.status_pb2 import Replica
from mlrun_service.backends.kubernetes import names
from mlrun_service.backends.kubernetes.judge import judge
from mlrun_service.backends.kubernetes.objects import Job, Pod, parse_indexes
from tests.kubernetes.support import plan_of

[REPLICA] = plan_of().replicas
METADATA = {"uid": "u", "name": "n", "resourceVersion": "1", "labels": {names.ROLE: "worker"}}
JOB = Job.parse({"metadata": METADATA, "spec": {}})
RUNNING = {"running": {"startedAt": "2027-01-01T00:00:00Z"}}
DISRUPTED = [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]


def ended(code, message="", reason="Error", started="2027-01-01T00:00:00Z"):
    details = {"startedAt": started, "finishedAt": "2027-01-01T00:00:09Z"}
    return {"terminated": {"exitCode": code, "message": message, "reason": reason, **details}}


def pod(trainer=None, **status):
    containers = [{"name": "trainer", "state": trainer}] if trainer else []
    status = {"containerStatuses": containers, **status}
    return Pod.parse({"metadata": METADATA, "spec": {"nodeName": "node"}, "status": status})


@pytest.mark.parametrize(
    ("seen", "state", "cause"),
    [
        pytest.param(
            pod(RUNNING, conditions=DISRUPTED), "RUNNING", "EVICTED", id="being-preempted"
        ),
        pytest.param(
            pod(ended(0), conditions=DISRUPTED), "ENDED", "EVICTED", id="exit-0-unexplained"
        ),
        pytest.param(
            pod(ended(0, "mlrun exited 1.5 0 \n"), conditions=DISRUPTED),
            "ENDED",
            "EXITED",
            id="evicted-after-it-finished",
        ),
        pytest.param(
            pod(ended(137, reason="OOMKilled"), conditions=DISRUPTED),
            "ENDED",
            "OUT_OF_MEMORY",
            id="evicted-after-oom",
        ),
        pytest.param(
            pod(ended(0, "mlrun exited 1.5 0 \n", "OOMKilled")),
            "ENDED",
            "EXITED",
            id="it-outlived-a-child-that-was-oom-killed",
        ),
        pytest.param(
            pod(ended(143, "mlrun terminated 1.5 0 \n")), "ENDED", "SIGNALED", id="stray-sigterm"
        ),
        pytest.param(pod(phase="Failed", reason="OutOfcpu"), "ENDED", "EVICTED", id="turned-away"),
        pytest.param(
            pod(ended(137), phase="Failed", reason="Evicted", message="Usage exceeds the limit"),
            "ENDED",
            "SIGNALED",
            id="filled-its-own-disk",
        ),
        pytest.param(
            pod(ended(137), phase="Failed", reason="DeadlineExceeded"),
            "ENDED",
            "TIMED_OUT",
            id="deadline",
        ),
        pytest.param(
            pod(ended(137, reason="ContainerStatusUnknown", started=None), phase="Failed"),
            "ENDED",
            "LOST",
            id="node-rebooted",
        ),
        pytest.param(
            pod(ended(128, "no such file", "StartError", "1970-01-01T00:00:00Z")),
            "ENDED",
            "NOT_STARTED",
            id="helper-is-not-static",
        ),
    ],
)
def test_a_pods_state(seen, state, cause):
    replica = judge(REPLICA, JOB, [seen], None).replica

    assert (Replica.State.Name(replica.state), Replica.Cause.Name(replica.cause)) == (state, cause)


def test_a_replica_has_not_ended_while_a_pod_that_replaced_it_runs():
    first = pod(ended(143, "mlrun terminated 1.5 0 \n"))
    first.gone = True

    replica = judge(REPLICA, JOB, [first, pod(RUNNING)], None).replica

    assert (replica.state, replica.cause) == (Replica.RUNNING, Replica.EVICTED)


def test_the_launchers_time_is_finer_than_the_kubelets():
    seen = pod(ended(1, "mlrun exited 1798761609.250000 1 \n"))

    assert judge(REPLICA, JOB, [seen], None).replica.end_time.nanos == 250_000_000


def test_index_lists():
    assert (parse_indexes(""), parse_indexes("1,3-5")) == (set(), {1, 3, 4, 5})
