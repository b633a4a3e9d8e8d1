"""A release of the chart on the test cluster, in namespaces of its own.

MLRUN_TEST_IMAGE stands in for the service's image, so it must have this package installed.
"""

import base64
import json
import os
import secrets
import subprocess

from tests.deploy.chart import CHART, helm
from tests.support.cluster import HELPER_IMAGE, IMAGE, Admin, kubectl
from tests.support.service import clean_environment
from tests.support.waiting import wait_for


class Release:
    def __init__(self, scratch):
        self.scratch = scratch
        self.namespace = f"mlrun-chart-{secrets.token_hex(4)}"
        self.run_namespace = f"{self.namespace}-runs"
        self.admin = Admin(self.namespace, scratch / "credentials")
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.admin.call(
            "POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace, "labels": labels}}
        )
        self.values = {
            "image": IMAGE,
            "command": ["python3", "-m", "mlrun_service"],
            "policy": {"helper_image": HELPER_IMAGE},
            # Other tests need the node's room.
            "resources": {"requests": {"cpu": "1m", "memory": "1Mi"}},
        }
        self.env = clean_environment() | {
            "MLRUN_HOME": str(scratch / "home"),
            "MLRUN_ADDRESS": f"grpcs://mlrun.{self.namespace}.svc.cluster.local:50051",
        }

    def offer_volume(self, access_mode):
        """Its storage class is the namespace's name. Unlike a host path, it obeys `fsGroup`."""
        (self.scratch / "volume").mkdir()
        on_linux = {"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}
        spec = {
            "accessModes": [access_mode],
            "storageClassName": self.namespace,
            "capacity": {"storage": "50Gi"},
            "local": {"path": str(self.scratch / "volume")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_linux]}]}},
        }
        self.admin.create("/api/v1/persistentvolumes", self.namespace, spec=spec)
        # A claim that comes sooner is bound only at the controller's next round.
        volume = f"/api/v1/persistentvolumes/{self.namespace}"
        wait_for(lambda: self.admin.call("GET", volume)["status"]["phase"] == "Available")

    def apply(self, *flags, **values):
        self.values |= values
        where = ("mlrun", CHART, "--namespace", self.namespace)
        helm("upgrade", "--install", *where, *flags, values=self.values)

    def secret(self, name):
        data = self.admin.call("GET", f"secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def sign_in(self):
        (self.scratch / "ca.crt").write_text(self.secret("mlrun-tls")["ca.crt"])
        self.env["MLRUN_CA_FILE"] = str(self.scratch / "ca.crt")
        self.env["MLRUN_TOKEN"] = self.secret("mlrun-credentials")["admin-token"]

    def ctl(self, *arguments):
        done = subprocess.run(
            ["mlrunctl", *map(os.fspath, arguments)], env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(self, name):
        return json.loads(self.ctl("get", name, "--json"))

    def pods(self):
        return {each["metadata"]["uid"]: each for each in self.admin.objects("pods")}

    def close(self):
        # Pytest shows these if the test failed.
        print(kubectl("get", "pods,events", "--namespace", self.namespace))
        pods = ("--namespace", self.namespace, "--selector=app.kubernetes.io/name=mlrun-service")
        subprocess.run(["kubectl", "logs", *pods, "--prefix", "--tail=40"])
        kubectl(
            "delete",
            "--wait=false",
            "--ignore-not-found",
            *(f"namespace/{each}" for each in (self.namespace, self.run_namespace)),
            f"persistentvolume/{self.namespace}",
        )
