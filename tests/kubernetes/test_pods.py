"""What a spec and the operator's policy make of real pods."""

import json

import pytest

from mlrun_service.backends.kubernetes import names
from tests.contract.programs import HANG, outcomes
from tests.kubernetes.support import away, wait_until_active
from tests.support.cluster import CHECKOUT, CLAIM, HELPER_IMAGE
from tests.support.service import Run
from tests.support.waiting import wait_for

pytestmark = pytest.mark.kubernetes


def test_secrets_volumes_and_placement_reach_the_pod(backend, admin):
    admin.create("secrets", "keys", stringData={"WHOLE": "from-all", "one": "from-one"})
    admin.create("configmaps", "settings", data={"file": "from-map\n"})
    options = {
        "env_from_secrets": ["keys"],
        "secret_env": {"PICKED": {"secret": "keys", "key": "one"}},
        "volumes": [
            {"mount_path": "/settings", "config_map": "settings"},
            {"mount_path": "/data", "claim": CLAIM, "sub_path": "data", "read_only": True},
            {"mount_path": "/scratch", "scratch": "1Gi"},
        ],
        "shared_memory": "200Mi",
        "node_selector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "labels": {"team": "vision"},
        "annotations": {"example.com/note": "any $(text)"},
    }
    script = f"""
        echo $WHOLE $PICKED $OMP_NUM_THREADS "$TOKEN" | tr a-z A-Z; cat /settings/file
        touch /scratch/file && ! touch /data/file 2> /dev/null && echo mounted
        df -m /dev/shm | awk 'END {{ print $2 }}'
        [ -e /var/run/secrets/kubernetes.io ] || echo no token; {HANG}"""

    run = backend.launch(
        script, kubernetes=options, resources={"cpu": "20m"}, secrets={"TOKEN": "hush$(HOME)$$"}
    )

    backend.wait_for_lines(run, "ready")
    assert backend.service.log_lines(run) == [
        *("FROM-ALL FROM-ONE 1 HUSH$(HOME)$$", "from-map", "mounted", "200", "no token", "ready")
    ]
    [job], [pod] = admin.objects("jobs", run), admin.objects("pods", run)
    assert "hush" not in json.dumps([job, pod, admin.objects("events")])
    for item in (job, pod):
        assert item["metadata"]["labels"]["team"] == "vision"
        assert item["metadata"]["annotations"]["example.com/note"] == "any $(text)"
    assert {"key": "gpu", "operator": "Exists"} in pod["spec"]["tolerations"]
    details = backend.service.get(run).workload_details.gke
    assert (details.kind, details.id) == ("Job", job["metadata"]["name"])
    assert details.namespace == backend.harness.namespace
    assert details.labels.items() <= pod["metadata"]["labels"].items()
    backend.service.call("Cancel", run)
    backend.assert_nothing_left(backend.service.wait_until_finished(run))


def test_the_launcher_takes_nothing_from_the_image_or_its_path(backend):
    program = "import os; print(os.environ['code'], os.environ['size'], os.environ['PATH'])"
    python = backend.service.log_lines(backend.finish("command -v python3"))[0]

    env = {"PATH": "/nothing", "code": "kept", "size": "kept"}
    run = backend.finish([python, "-c", program], env=env)

    assert backend.service.log_lines(run) == ["kept kept /nothing"]


def test_a_peer_that_has_already_finished_keeps_no_replica_waiting(backend, admin):
    late = {"replicas": 1, "command": ["echo", "late"]}
    run = backend.launch(
        HANG, roles={"master": {"replicas": 1, "command": ["true"]}, "worker": late}
    )
    [service] = wait_for(lambda: admin.objects("services", run), "the Service")
    hosts = f"pods/{admin.pod(run, 'master-0')}"

    # Without their Service no name resolves, as that of a finished pod does not.
    admin.delete(f"services/{service['metadata']['name']}")
    admin.patch(hosts, metadata={"annotations": {names.GO: "true"}})

    assert outcomes(backend.service.wait_until_finished(run)) == ["SUCCEEDED"]
    assert backend.service.log_lines(run) == ["late"]


def test_a_namespace_that_enforces_the_restricted_standard(harness, start_backend):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    harness.admin.patch(f"/api/v1/namespaces/{harness.namespace}", metadata={"labels": labels})
    backend = start_backend()
    run = backend.describe("id -u; touch $MLRUN_CHECKPOINT_DIR/file", image=HELPER_IMAGE)
    run.spec.kubernetes.checkpoint_claim = ""
    run = backend.service.create(spec=run.spec)
    refused = backend.service.wait_until(run, lambda now: now.status.reason == "REFUSED")
    assert "PodSecurity" in refused.status.message

    with away(backend.service):
        harness.policy_file.write_text("run_as_user: 1234\n")
    backend.service.call("Suspend", run)
    backend.service.call("Resume", run)

    assert backend.service.wait_until_finished(run).run_phase == Run.COMPLETED
    assert backend.service.log_lines(run) == ["1234"]


def test_orphans_are_swept_and_another_installations_objects_are_not(harness, start_backend):
    """Promise no-orphans."""
    ours, theirs = start_backend(), start_backend()
    run, foreign = (wait_until_active(each, each.launch(HANG)) for each in (ours, theirs))
    [job] = harness.admin.objects("jobs", run)
    metadata = {"labels": dict(run.workload_details.gke.labels)}
    template = {"metadata": metadata, "spec": job["spec"]["template"]["spec"]}
    ours.service.call("Cancel", run)
    ours.service.wait_until_finished(run)
    ours.assert_nothing_left(run)

    with away(ours.service):
        manifest = {"metadata": {"name": "orphan", **metadata}, "spec": {"template": template}}
        harness.admin.call("POST", "jobs", manifest)
        wait_for(lambda: harness.admin.objects("pods", run), "the orphan's pod")

    ours.assert_nothing_left(run)
    assert theirs.service.get(foreign).status == foreign.status
    kinds = [each.partition("/")[0] for each in harness.leftovers(foreign)]
    assert kinds == ["jobs", "pods", "services", "secrets"]


def test_a_launch_that_a_crash_cut_short_is_finished_and_not_repeated(harness, start_backend):
    """Promise launch-once. A webhook that is down for the second Job holds the launch there."""
    backend, admin = start_backend(), harness.admin
    group = "/apis/admissionregistration.k8s.io/v1"
    rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"]}
    unreachable = {
        "name": "slow.example.com",
        "clientConfig": {"service": {"namespace": harness.namespace, "name": "absent"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": harness.namespace}},
        "objectSelector": {"matchLabels": {names.ROLE: "worker"}},
        "rules": [{**rule, "operations": ["CREATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    hooks = f"{group}/validatingwebhookconfigurations"
    harness.create_cluster_object(hooks, webhooks=[unreachable])
    wait_for(lambda: refuses_workers(admin), "the webhook")
    run = backend.launch("echo ran", roles={"master": 1, "worker": 1})
    backend.service.wait_until(run, lambda now: "webhook" in now.status.message)
    [first] = admin.objects("jobs", run)

    with away(backend.service):
        admin.patch(f"{hooks}/{harness.namespace}", webhooks=None)

    run = backend.service.wait_until_finished(run)
    assert outcomes(run) == ["SUCCEEDED"]
    assert (
        run.workload_details.gke.create_time.ToJsonString()
        == first["metadata"]["creationTimestamp"]
    )
    assert backend.service.log_lines(run) == ["ran", "ran"]


def refuses_workers(admin):
    pod = {"restartPolicy": "Never", "containers": [{"name": "probe", "image": HELPER_IMAGE}]}
    metadata = {"name": "probe", "labels": {names.ROLE: "worker"}}
    try:
        job = {"metadata": metadata, "spec": {"template": {"spec": pod}}}
        admin.call("POST", "jobs", job, dryRun="All")
    except AssertionError as error:
        return "webhook" in str(error)
    return False


def test_expunging_a_run_removes_its_checkpoints_and_no_others(backend):
    kept, expunged = runs = [backend.launch("touch $MLRUN_CHECKPOINT_DIR/file") for _ in range(2)]
    for run in runs:
        backend.service.wait_until_finished(run)

    backend.service.call("Delete", expunged)
    backend.service.call("Expunge", expunged)

    script = (
        f"while [ -e /claim/mlrun/{expunged.uid} ]; do sleep 0.2; done; ls /claim/mlrun/{kept.uid}"
    )
    run = backend.finish(script, kubernetes={"volumes": [{"mount_path": "/claim", "claim": CLAIM}]})
    assert backend.service.log_lines(run) == ["file"]


def test_the_role_allows_nothing_else(backend):
    def can(*action):
        account = f"system:serviceaccount:{backend.harness.namespace}:mlrun-service"
        attributes = dict(zip(("verb", "resource"), action, strict=True))
        spec = {
            "user": account,
            "resourceAttributes": {**attributes, "namespace": account.split(":")[2]},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return backend.harness.admin.call("POST", path, {"spec": spec})["status"]["allowed"]

    assert can("create", "secrets")
    assert not any(can(verb, "secrets") for verb in ("get", "list", "delete", "patch"))
    assert not can("create", "pods")


@pytest.mark.frameworks
def test_in_a_pod_the_service_uses_the_pods_own_account(harness, start_backend):
    """It needs an image that has the product installed."""
    harness.policy_file.write_text(
        json.dumps(
            {"allow": {"service_accounts": ["mlrun-service"], "host_paths": [str(CHECKOUT)]}}
        )
    )
    backend = start_backend()
    script = f"""cd {CHECKOUT}; export MLRUN_HOME=/tmp/home MLRUN_HELPER_IMAGE={HELPER_IMAGE}
        mlrunctl run --image {HELPER_IMAGE} -- echo from the inner pod"""

    run = backend.finish(script, kubernetes={"service_account": "mlrun-service"})

    log = "\n".join(backend.service.log_lines(run))
    assert (run.run_phase, "from the inner pod" in log) == (Run.COMPLETED, True), log
