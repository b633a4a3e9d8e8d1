"""A namespace of the tests' own on the cluster that KUBECONFIG names.

MLRUN_TEST_IMAGE has `python3` and `sh` (and the frameworks, for their tests), and
MLRUN_TEST_HELPER_IMAGE is a static busybox. Services get only the access of deploy/rbac.yaml.
"""

import asyncio
import json
import os
import secrets
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

from mlrun_service.backends.kubernetes import names
from mlrun_service.backends.kubernetes.credentials import load_credentials
from mlrun_service.backends.kubernetes.kubeconfig import Kubeconfig
from tests.support.service import Run
from tests.support.waiting import wait_for

CHECKOUT = Path(__file__).resolve().parents[2]
IMAGE = os.environ.get("MLRUN_TEST_IMAGE", "python:3.11-slim")
HELPER_IMAGE = os.environ.get("MLRUN_TEST_HELPER_IMAGE", "busybox:1.37.0-musl")
CLAIM = "checkpoints"


def kubectl(*arguments, **options):
    done = subprocess.run(["kubectl", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Admin:
    """The test's own access. Paths are relative to the namespace unless they start with `/`."""

    def __init__(self, namespace, scratch):
        self.namespace = namespace
        kubeconfig = Kubeconfig(None, None)
        loading = load_credentials(kubeconfig, kubeconfig.default_site(), scratch)
        with ThreadPoolExecutor(1) as thread:  # the test may have an event loop running
            self.credentials = thread.submit(asyncio.run, loading).result()

    def open(self, method, path, body=None, **query):
        if not path.startswith("/"):
            group = "apis/batch/v1" if path.startswith("jobs") else "api/v1"
            path = f"/{group}/namespaces/{self.namespace}/{path}"
        media = "strategic-merge-patch+json" if method == "PATCH" else "json"
        request = urllib.request.Request(
            f"{self.credentials.server}{path}?{urlencode(query)}",
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": f"application/{media}", **self.credentials.headers},
            method=method,
        )
        try:
            return urllib.request.urlopen(request, timeout=120, context=self.credentials.tls)
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{method} {path}: {error.read().decode()}") from None

    def call(self, method, path, body=None, **query):
        with self.open(method, path, body, **query) as response:
            return json.load(response)

    def create(self, path, name, **fields):
        return self.call("POST", path, {"metadata": {"name": name}, **fields})

    def patch(self, path, **fields):
        return self.call("PATCH", path, fields)

    def delete(self, path, **options):
        self.call("DELETE", path, {"propagationPolicy": "Background", **options})

    def objects(self, kind, run=None):
        query = {"labelSelector": f"{names.RUN_UID}={run.uid}"} if run else {}
        return self.call("GET", kind, **query)["items"]

    def pod(self, run, replica="worker-0"):
        """Waits for the replica's pod, and returns its name."""
        role, _, index = replica.rpartition("-")
        labels = {
            names.RUN_UID: run.uid,
            names.ROLE: role,
            "batch.kubernetes.io/job-completion-index": index,
        }
        query = {"labelSelector": names.selector(labels)}
        pods = wait_for(lambda: self.call("GET", "pods", **query)["items"], f"{replica}'s pod")
        newest = max(pods, key=lambda pod: int(pod["metadata"]["labels"][names.ATTEMPT]))
        return newest["metadata"]["name"]

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction"}
        self.create(f"pods/{pod}/eviction", pod, **eviction)

    def wait_until_gone(self, pod):
        query = {"fieldSelector": f"metadata.name={pod}"}
        wait_for(lambda: not self.call("GET", "pods", **query)["items"], f"{pod} to go", 120)


class KubernetesHarness:
    python = full_python = "python3"

    def __init__(self, scratch_dir, policy=None):
        self.scratch = Path(scratch_dir)
        self.namespace = f"mlrun-test-{secrets.token_hex(4)}"
        self.admin = Admin(self.namespace, self.scratch / "credentials")
        self._cluster_objects = []
        self.create_cluster_object("/api/v1/namespaces")
        kubectl("apply", "--namespace", self.namespace, "-f", CHECKOUT / "deploy/rbac.yaml")
        wait_for(lambda: len(self.admin.objects("serviceaccounts")) == 2, "the default account")
        self._create_claim()
        self.kubeconfig = self.write_kubeconfig("kubeconfig")
        self.policy_file = self.scratch / "policy.yaml"
        self.policy_file.write_text(
            json.dumps(policy or {"allow": {"host_paths": [str(CHECKOUT)]}})
        )
        self.flags = self.flags_for(self.kubeconfig)
        self.env = {"MLRUN_HELPER_IMAGE": HELPER_IMAGE}

    def flags_for(self, kubeconfig):
        return [
            *("--backend", "kubernetes"),
            *("--kubeconfig", str(kubeconfig)),
            *("--kubernetes-policy", str(self.policy_file)),
        ]

    def complete(self, run):
        run.orchestrator = Run.KUBERNETES
        run.spec.image = run.spec.image or IMAGE
        options = run.spec.kubernetes
        options.checkpoint_claim = options.checkpoint_claim or CLAIM
        commands = [run.spec.command, *(role.command for role in run.spec.roles.values())]
        if any(str(CHECKOUT) in word for command in commands for word in command):
            options.volumes.add(mount_path=str(CHECKOUT), host_path=str(CHECKOUT), read_only=True)

    def leftovers(self, run):
        return [
            f"{kind}/{item['metadata']['name']}"
            for kind in ("jobs", "pods", "services", "secrets")
            for item in self.admin.objects(kind, run)
        ]

    def close(self):
        for path in self._cluster_objects:
            self.admin.delete(path)

    def create_cluster_object(self, path, **fields):
        """It is named after the namespace, and deleted with it."""
        self.admin.create(path, self.namespace, **fields)
        self._cluster_objects.append(f"{path}/{self.namespace}")

    def new_token(self, **spec):
        request = "serviceaccounts/mlrun-service/token"
        body = {"spec": {"expirationSeconds": 4 * 3600, **spec}}
        return self.admin.call("POST", request, body)["status"]["token"]

    def write_kubeconfig(self, name, *, server=None, user=None):
        authority = self.scratch / "ca.crt"
        bundles = wait_for(lambda: self.admin.objects("configmaps"), "the cluster's certificate")
        authority.write_text(next(m["data"]["ca.crt"] for m in bundles if "ca.crt" in m["data"]))
        cluster = {
            "server": server or self.admin.credentials.server,
            "certificate-authority": str(authority),
            "tls-server-name": "kubernetes.default.svc",
        }
        context = {"cluster": "test", "user": "service", "namespace": self.namespace}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "service", "user": user or {"token": self.new_token()}}],
            "contexts": [{"name": "test", "context": context}],
        }
        (self.scratch / name).write_text(json.dumps(config))
        return self.scratch / name

    def _create_claim(self):
        shared = {"accessModes": ["ReadWriteMany"], "storageClassName": self.namespace}
        size = {"storage": "1Gi"}
        directory = {"path": f"/var/lib/{self.namespace}", "type": "DirectoryOrCreate"}
        self.create_cluster_object(
            "/api/v1/persistentvolumes",
            spec={**shared, "capacity": size, "hostPath": directory},
        )
        # A claim that comes sooner is bound only at the controller's next round.
        volume = f"/api/v1/persistentvolumes/{self.namespace}"
        wait_for(lambda: self.admin.call("GET", volume)["status"]["phase"] == "Available")
        self.admin.create(
            "persistentvolumeclaims",
            CLAIM,
            spec={**shared, "resources": {"requests": size}, "volumeName": self.namespace},
        )
