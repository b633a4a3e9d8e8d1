"""What differs between the backends: where evidence goes, what may be left, what can be harmed."""

import contextlib
import re
from pathlib import Path

import psutil

from mlrun_service.backends.kubernetes import names
from tests.contract.harness import LocalHarness
from tests.kubernetes.support import Link
from tests.support.cluster import CLAIM, HELPER_IMAGE, KubernetesHarness
from tests.support.waiting import wait_for


def processes_with(variable, value):
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(variable) == value
    ]


def kill_all(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class Local(LocalHarness):
    def __init__(self, directory):
        super().__init__()
        self._directory = directory
        self._evidence = directory / "evidence"
        self._evidence.mkdir()

    def complete(self, run):
        super().complete(run)
        run.spec.env["EVIDENCE"] = str(self._evidence)

    def evidence(self):
        return "".join(file.read_text() for file in self._evidence.iterdir())

    def remains(self):
        """(run uid or name, description) of every supervisor and replica that lives."""
        return [(uid, str(process)) for process, uid, _ in self.supervisors()] + [
            (process.info["environ"]["MLRUN_RUN"], str(process)) for process in self._replicas()
        ]

    def close(self):
        kill_all([process for process, _, _ in self.supervisors()] + self._replicas())

    def _replicas(self):
        return processes_with("EVIDENCE", str(self._evidence))

    def supervisors(self):
        """(process, run uid, attempt)"""
        ours = re.escape(str(self._directory))
        command = re.compile(rf"supervisor/__main__.py {ours}/\S*/([0-9a-f]{{32}})-(\d+)$")
        return [
            (process, match[1], int(match[2]))
            for process in psutil.process_iter(["cmdline"])
            if (match := command.search(" ".join(process.info["cmdline"] or ())))
        ]


class Kubernetes(KubernetesHarness):
    """The services reach the API server through a link that can be cut."""

    def __init__(self, directory):
        scratch = Path(directory) / "cluster"
        scratch.mkdir()
        super().__init__(scratch)
        self.link = Link(self.admin.credentials.server)
        self.flags = self.flags_for(self.write_kubeconfig("linked", server=self.link.server))

    def complete(self, run):
        run.spec.image = HELPER_IMAGE
        super().complete(run)

    def evidence(self):
        """It is on the checkpoint claim, which only a pod can read."""
        container = {
            "name": "reader",
            "image": HELPER_IMAGE,
            "command": ["sh", "-c", "find /claim -name '*.evidence' -exec cat {} +"],
            "volumeMounts": [{"name": "claim", "mountPath": "/claim"}],
        }
        volume = {"name": "claim", "persistentVolumeClaim": {"claimName": CLAIM}}
        spec = {"restartPolicy": "Never", "containers": [container], "volumes": [volume]}
        self.admin.create("pods", "evidence", spec=spec)
        wait_for(
            lambda: self.admin.call("GET", "pods/evidence")["status"]["phase"] == "Succeeded",
            "the evidence",
            180,
        )
        with self.admin.open("GET", "pods/evidence/log") as log:
            return log.read().decode()

    def remains(self):
        return [
            (uid, f"{kind}/{item['metadata']['name']}")
            for kind in ("jobs", "pods", "services", "secrets")
            for item in self.admin.objects(kind)
            if (uid := item["metadata"].get("labels", {}).get(names.RUN_UID))
        ]

    def pods(self):
        """(name, run uid, attempt)"""
        metadata = [pod["metadata"] for pod in self.admin.objects("pods")]
        return [
            (each["name"], each["labels"][names.RUN_UID], int(each["labels"][names.ATTEMPT]))
            for each in metadata
            if "deletionTimestamp" not in each
        ]

    def close(self):
        self.link.close()
        super().close()
