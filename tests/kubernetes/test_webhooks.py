"""Clusters whose admission webhooks change our objects: a service mesh, and a queue like Kueue."""

import base64
import subprocess

import pytest

from tests.contract.programs import causes, outcomes
from tests.kubernetes.support import SAVE_AND_EXIT, away, wait_for_reason
from tests.support.cluster import HELPER_IMAGE, IMAGE
from tests.support.service import Run
from tests.support.waiting import wait_for

pytestmark = pytest.mark.kubernetes

QUEUE = {"labels": {"kueue.x-k8s.io/queue-name": "research"}}
WEBHOOK = f"""
import base64, http.server, json, ssl

SIDECAR = {{"name": "mesh", "image": {HELPER_IMAGE!r}, "command": ["sleep", "inf"]}}

class Mutate(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        if request["object"]["kind"] == "Pod":
            patch = [{{"op": "add", "path": "/spec/containers/0", "value": SIDECAR}}]
        elif "kueue.x-k8s.io/queue-name" in request["object"]["metadata"]["labels"]:
            patch = [{{"op": "add", "path": "/spec/suspend", "value": True}}]
        else:
            patch = []
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        review["response"] = dict(uid=request["uid"], allowed=True)
        review["response"].update(patchType="JSONPatch", patch=encoded)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())

server = http.server.ThreadingHTTPServer(("", 8443), Mutate)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/tls/pem")
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


def install_webhook(harness):
    admin, host = harness.admin, f"webhook.{harness.namespace}.svc"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout -"
    subject = ["-subj", "/CN=webhook", "-addext", f"subjectAltName=DNS:{host}"]
    pem = subprocess.check_output([*request.split(), *subject], stderr=subprocess.DEVNULL)
    admin.create("secrets", "webhook", stringData={"pem": pem.decode()})
    container = {
        "name": "webhook",
        "image": IMAGE,
        "command": ["python3", "-c", WEBHOOK],
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
    }
    pod = {
        "containers": [container],
        "volumes": [{"name": "tls", "secret": {"secretName": "webhook"}}],
        "terminationGracePeriodSeconds": 0,
    }
    metadata = {"name": "webhook", "labels": {"app": "webhook"}}
    admin.call("POST", "pods", {"metadata": metadata, "spec": pod})
    ports = [{"port": 443, "targetPort": 8443}]
    admin.create("services", "webhook", spec={"selector": {"app": "webhook"}, "ports": ports})
    rule = {"apiGroups": ["*"], "apiVersions": ["v1"], "resources": ["pods", "jobs"]}
    webhook = {
        "name": host,
        "clientConfig": {
            "service": {"namespace": harness.namespace, "name": "webhook"},
            "caBundle": base64.b64encode(pem[pem.index(b"-----BEGIN CERT") :]).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": harness.namespace}},
        "rules": [{**rule, "operations": ["CREATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    harness.create_cluster_object(
        "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", webhooks=[webhook]
    )

    def injects():
        probe = {"metadata": {"name": "probe"}, "spec": pod}
        try:
            return len(admin.call("POST", "pods", probe, dryRun="All")["spec"]["containers"]) == 2
        except AssertionError:
            return False

    wait_for(injects, "the webhook", timeout=120)


@pytest.fixture
def backend(harness, start_backend):
    install_webhook(harness)
    return start_backend()


def set_suspended(backend, run, attempt, suspend):
    def job():
        now = backend.service.get(run)
        launched = len(now.status.attempts) == attempt and now.status.attempts[-1].site
        return launched and now.workload_details.gke.id

    backend.harness.admin.patch(f"jobs/{wait_for(job)}", spec={"suspend": suspend})


def test_a_sidecar_that_never_exits_does_not_hold_up_the_run(backend):
    runs = [backend.launch(f"echo done; exit {code}") for code in (0, 4)]
    pod = backend.harness.admin.call("GET", f"pods/{backend.harness.admin.pod(runs[0])}")

    good, bad = map(backend.service.wait_until_finished, runs)

    assert [each["name"] for each in pod["spec"]["containers"]] == ["mesh", "trainer"]
    assert (good.run_phase, bad.status.attempts[0].replicas[0].exit_code) == (Run.COMPLETED, 4)
    assert backend.service.log_lines(good) == ["done"]
    backend.assert_nothing_left(good)


def test_a_queue_holds_a_run_back_and_its_preemption_spends_no_retry(backend):
    run = backend.launch(SAVE_AND_EXIT, kubernetes=QUEUE)
    assert "queue research" in wait_for_reason(backend, run, "QUEUED").status.message
    set_suspended(backend, run, 1, False)
    backend.wait_for_lines(run, "ready")

    set_suspended(backend, run, 1, True)
    set_suspended(backend, run, 2, False)

    run = backend.service.wait_until_finished(run)
    assert outcomes(run) == ["PREEMPTED", "SUCCEEDED"]
    assert causes(run.status.attempts[0]) == {"worker-0": "EVICTED"}
    assert backend.service.log_lines(run) == ["ready", "saved", "resumed"]


def test_a_pod_that_the_job_replaced_while_the_service_was_away_is_followed(backend):
    """Promise whole-logs."""
    admin = backend.harness.admin
    script = """cd $MLRUN_CHECKPOINT_DIR; [ -e begun ] && echo again && exit
        touch begun; echo ready; sleep 600"""
    run = backend.launch(script, kubernetes=QUEUE)
    set_suspended(backend, run, 1, False)
    backend.wait_for_lines(run, "ready")
    job, pod = f"jobs/{backend.service.get(run).workload_details.gke.id}", admin.pod(run)

    with away(backend.service):
        admin.patch(job, spec={"suspend": True})
        admin.wait_until_gone(pod)
        admin.patch(job, spec={"suspend": False})

    assert outcomes(backend.service.wait_until_finished(run)) == ["SUCCEEDED"]
    log = [each.text or bool(each.gap) for each in backend.service.stream_logs(run)]
    assert log == ["ready\n", True, "again\n"]
