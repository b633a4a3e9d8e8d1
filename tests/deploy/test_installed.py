"""The chart on a real cluster, used over TLS with mlrunctl."""

import os
import re
import subprocess

import pytest
import yaml

from tests.deploy.chart import CHART, example, helm
from tests.deploy.release import Release
from tests.support.cluster import CHECKOUT, IMAGE, Admin, kubectl
from tests.support.postgres import Postgres, free_port
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(600)]

WAIT = ("--wait", "--timeout=4m")
GATED = """echo "before $WORD"
until [ -e /tmp/go ]; do sleep 0.2; done
echo after
mkdir -p out && echo weights > out/model
"""


@pytest.fixture
def release(tmp_path):
    own = Release(tmp_path)
    yield own
    own.close()


@pytest.fixture
def cluster_postgres():
    server = Postgres(os.environ["TEST_CLUSTER_HOST_IP"])
    yield server
    server.close()


def follow_manual(release, containing, flags=""):
    script = example("console", containing).strip()
    for written, here in {
        r"--namespace mlrun": f"--namespace {release.namespace}",
        r"registry\.example\.com\S+|python:3\.11-slim": IMAGE,
        r"deploy/helm": str(CHECKOUT / "deploy/helm"),
        r"50052": str(free_port()),
    }.items():
        script = re.sub(written, here, script)
    done = subprocess.run(
        ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || :' EXIT\n{script} {flags}"],
        cwd=release.scratch,
        env=release.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def start_gated_run(release):
    code = release.scratch / "code"
    code.mkdir()
    (code / "train.sh").write_text(GATED)
    release.env["WORD"] = "hidden"
    launch = ("run", "--detach", "--name=gated", "--image", IMAGE, "--secret=WORD")
    release.ctl(*launch, "--code", code, "--output-dir=out", "--", "sh", "train.sh")
    wait_for(lambda: "before" in release.ctl("logs", "gated"), "the first line", 180)


def finish_gated_run(release):
    runs = Admin(release.run_namespace, release.scratch / "credentials")
    pods = runs.call("GET", "pods", fieldSelector="status.phase=Running")["items"]
    [pod] = (each["metadata"]["name"] for each in pods if "gated" in each["metadata"]["name"])
    kubectl("exec", "-n", release.run_namespace, pod, "-c", "trainer", "--", "touch", "/tmp/go")

    release.ctl("wait", "gated")

    assert release.ctl("logs", "gated") == "[worker-0] before ***\n[worker-0] after\n"
    assert len(release.run("gated")["status"]["attempts"]) == 1
    release.ctl("artifacts", "download", "gated", "--to", release.scratch / "fetched")
    [model] = (release.scratch / "fetched").rglob("model")
    assert model.read_text() == "weights\n"


def test_on_sqlite_a_run_and_the_credentials_outlast_an_upgrade(release):
    """Promises true-state and whole-logs, across a change of pod."""
    release.offer_volume("ReadWriteOnce")
    values = release.scratch / "values.yaml"
    values.write_text(yaml.dump(release.values | {"sqlite": {"storageClass": release.namespace}}))
    follow_manual(release, "helm install", f"--values {values}")
    ranks = follow_manual(release, "port-forward")
    assert sorted(re.findall("rank [0-9]", ranks)) == ["rank 0", "rank 1"]
    release.sign_in()
    start_gated_run(release)
    old_pods, old_tls = release.pods(), release.secret("mlrun-tls")
    old_credentials = release.secret("mlrun-credentials")
    address = release.admin.call("GET", "services/mlrun")["spec"]["clusterIP"]

    follow_manual(release, "helm upgrade", f"--set 'tls.hosts={{{address}}}'")

    assert len(release.pods()) == 1
    assert release.pods().keys() != old_pods.keys()
    assert release.secret("mlrun-credentials") == old_credentials
    assert release.secret("mlrun-tls")["ca.crt"] == old_tls["ca.crt"]
    release.env["MLRUN_ADDRESS"] = f"grpcs://{address}:50051"
    finish_gated_run(release)


def test_on_postgres_both_replicas_serve_and_a_run_outlasts_a_rollout(cluster_postgres, release):
    """Promises launch-once and whole-logs, with every replica replaced."""
    release.offer_volume("ReadWriteMany")
    claim = {
        "accessModes": ["ReadWriteMany"],
        "storageClassName": release.namespace,
        "resources": {"requests": {"storage": "1Gi"}},
    }
    release.admin.create("persistentvolumeclaims", "files", spec=claim)
    release.admin.create("secrets", "database", stringData={"url": cluster_postgres.new_database()})
    release.apply(
        *WAIT,
        replicas=2,
        postgres={"existingSecret": "database"},
        blobStore={"existingClaim": "files"},
    )
    release.sign_in()
    start_gated_run(release)
    old_pods = release.pods()
    assert len(old_pods) == 2
    for pod in old_pods.values():
        inside = ["MLRUN_TOKEN=" + release.env["MLRUN_TOKEN"]]
        inside += ["MLRUN_ADDRESS=grpcs://localhost:50051", "MLRUN_CA_FILE=/etc/mlrun/tls/ca.crt"]
        where = ("--namespace", release.namespace, pod["metadata"]["name"])
        assert "before" in kubectl(
            "exec", *where, "--", "env", *inside, "mlrunctl", "logs", "gated"
        )

    release.apply(*WAIT, extraArgs=["--keep-deleted=7d"])

    wait_for(lambda: not release.pods().keys() & old_pods.keys(), "the old pods to go", 120)
    finish_gated_run(release)
    states = [pod["status"]["containerStatuses"][0] for pod in release.pods().values()]
    assert [(each["ready"], each["restartCount"]) for each in states] == [(True, 0)] * 2


def test_the_credentials_outlast_a_reinstall_and_a_blind_render(release):
    where = ("--namespace", release.namespace)
    release.admin.create("/api/v1/namespaces", release.run_namespace)  # not the chart's to own
    release.apply(replicas=0)
    first = [release.secret(each) for each in ("mlrun-credentials", "mlrun-tls")]

    helm("uninstall", "mlrun", *where)
    release.apply()
    only = "--show-only=templates/credentials.yaml"
    blind = helm("template", "mlrun", CHART, *where, only, values=release.values)
    with pytest.raises(AssertionError, match="immutable"):
        kubectl("apply", "-f", "-", input=blind)

    assert [release.secret(each) for each in ("mlrun-credentials", "mlrun-tls")] == first
