"""The examples of docs/kubernetes.md."""

import re
import shlex
import subprocess

import pytest
import yaml

from mlrun_client import load_run
from mlrun_service.backends.base import AttemptKey, AttemptPlan, LaunchInputs
from mlrun_service.backends.kubernetes.admission import check_spec
from mlrun_service.backends.kubernetes.manifests import attempt_manifests
from mlrun_service.backends.kubernetes.policy import load_policy
from tests.kubernetes.support import INSTALLATION, RUN
from tests.support.cluster import CHECKOUT, IMAGE
from tests.support.service import Service, clean_environment

pytestmark = pytest.mark.kubernetes

PAGE = (CHECKOUT / "docs/kubernetes.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_from_a_kubeconfig_to_a_first_run(harness, tmp_path):
    namespace = f"{harness.namespace}-manual"
    first_runs, setup, listing, _ = (
        re.findall(
            r"\$ (.*)", each.replace("training", namespace).replace("python:3.11-slim", IMAGE)
        )
        for each in blocks("console")
    )
    for name in ("deploy", "examples"):
        (tmp_path / name).symlink_to(CHECKOUT / name)
    kubeconfig = tmp_path / "mlrun.kubeconfig"

    def shell(command, env):
        return subprocess.check_output(command, shell=True, cwd=tmp_path, env=env, text=True)

    try:
        for command in setup[:-1]:
            shell(command, clean_environment())
        flags = shlex.split(setup[-1].replace(kubeconfig.name, str(kubeconfig)))[1:]
        service = Service(tmp_path / "data", *flags, env=harness.env).start()
        try:
            ranks, files, preview = (
                shell(each, service.client_environment()) for each in first_runs
            )
            shell(listing[0], clean_environment())
        finally:
            service.close()
    finally:
        harness.admin.delete(f"/api/v1/namespaces/{namespace}")

    assert [each["name"] for each in yaml.safe_load(kubeconfig.read_text())["users"]] == ["mlrun"]
    assert sorted(re.findall("rank [0-9]", ranks)) == ["rank 0", "rank 1"]
    assert "pytorch.yaml" in files
    assert [each["kind"] for each in yaml.safe_load_all(preview)] == ["Job", "Service", "Secret"]


def test_the_policy_admits_the_spec_and_the_api_server_its_manifests(harness, tmp_path):
    for name, text in zip(("spec.yaml", "policy.yaml"), blocks("yaml"), strict=True):
        (tmp_path / name).write_text(text)
    spec, policy = load_run(tmp_path / "spec.yaml").spec, load_policy(tmp_path / "policy.yaml")
    plan = AttemptPlan(AttemptKey("f" * 32, 1), RUN, spec, {})

    check_spec(spec, policy)
    job, *_ = attempt_manifests(INSTALLATION, harness.namespace, policy, plan, LaunchInputs())
    job = harness.admin.call("POST", "jobs", job, dryRun="All", fieldValidation="Strict")

    pod = job["spec"]["template"]["spec"]
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert (pod["serviceAccountName"], pod["priorityClassName"]) == ("trainer", "research")
