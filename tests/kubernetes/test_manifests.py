import json
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlrun_api.v1.spec_pb2 import KubernetesOptions
from mlrun_service.backends.base import LaunchInputs
from mlrun_service.backends.kubernetes import names
from mlrun_service.backends.kubernetes.launcher import settings_script, split_environments
from mlrun_service.backends.kubernetes.manifests import attempt_manifests
from mlrun_service.backends.kubernetes.policy import Policy
from mlrun_service.runs import limits
from mlrun_service.runs.names import RunName
from mlrun_service.runs.replicas import parse_resources
from mlrun_service.runs.wiring import Address
from tests.kubernetes.support import INSTALLATION, plan_of

DNS_LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


def manifests(plan, policy=None, **inputs):
    return attempt_manifests(INSTALLATION, "ml", policy or Policy(), plan, LaunchInputs(**inputs))


def pod_of(plan, policy=None, **inputs):
    return manifests(plan, policy, **inputs)[0]["spec"]["template"]["spec"]


@pytest.mark.parametrize("framework", ["PYTORCH", "TENSORFLOW", "JAX", "XGBOOST"])
def test_one_template_gives_each_replica_its_own_variables(framework):
    leader = {} if framework == "JAX" else {"master": {"replicas": 1}}
    plan = plan_of(
        framework=framework,
        roles={**leader, "worker": {"replicas": 12}},
        env={"ODD": "it's $(x) `y` 1"},
    )
    wanted = plan.environments({r.name: Address(f"j{r.index}'s.net", 1) for r in plan.replicas})
    workers = [wanted[f"worker-{index}"] for index in range(12)]
    shared, indexed = split_environments(workers)

    for index in (0, 5, 11):
        env = {**shared, "JOB_COMPLETION_INDEX": str(index)}
        script = settings_script({}, indexed) + "/usr/bin/env"
        lines = subprocess.check_output(["/bin/sh", "-c", script], env=env, text=True).splitlines()
        assert workers[index].items() <= dict(each.split("=", 1) for each in lines).items()


def test_the_largest_tensorflow_gang_fits_in_an_argument():
    run = RunName("default", "default", "x" * 63)
    roles = {"worker": {"replicas": limits.REPLICAS}}
    plan = plan_of(run, limits.ATTEMPTS, framework="TENSORFLOW", roles=roles)

    assert len(json.dumps(manifests(plan)[0])) < limits.VARIABLE_BYTES


@settings(max_examples=40)
@given(
    run_id=st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", fullmatch=True),
    role=st.from_regex(r"[a-z][a-z0-9_-]{0,60}", fullmatch=True),
)
def test_names_are_valid_and_distinct_for_any_run_and_role(run_id, role):
    roles = {role: {"replicas": 1}, role + "_": {"replicas": 1}}
    plan = plan_of(RunName("p", "l", run_id), limits.ATTEMPTS, roles=roles)

    first, second, service = (each["metadata"] for each in manifests(plan))

    assert first["name"] != second["name"]
    for hostname in (f"{first['name']}-1023", f"{second['name']}-1023", service["name"]):
        assert DNS_LABEL.fullmatch(hostname)
    assert first["labels"][names.RUN_ID][-1].isalnum()


def test_secrets_are_only_in_the_secret():
    *others, secret = manifests(plan_of(secrets={"KEY": ""}), secrets={"KEY": "hush"})

    assert secret["data"] == {"KEY": "aHVzaA=="}
    assert not re.search("hush|aHVzaA", json.dumps(others))


def test_resources_are_requested_and_limited_alike():
    policy = Policy(
        default_resources=parse_resources({"cpu": "2"}),
        max_resources=parse_resources({"memory": "8Gi", "gpu": "8"}),
    )
    plan = plan_of(resources={"cpu": "0.5", "example.com/fpga": "1"})

    resources = pod_of(plan, policy)["containers"][0]["resources"]

    expected = {"cpu": "500m", "memory": "8Gi", "example.com/fpga": "1"}
    assert resources == {"requests": expected, "limits": expected}


def test_pods_get_no_token_or_privilege_by_default():
    pod = pod_of(plan_of(output_dir="/out"))

    assert pod["automountServiceAccountToken"] is False
    for container in pod["initContainers"] + pod["containers"]:
        assert container["securityContext"] == {"allowPrivilegeEscalation": False}


def test_the_spec_overrides_the_operators_defaults_and_neither_overrides_our_labels():
    defaults = KubernetesOptions(
        labels={"team": "default", "cost": "ml", names.ATTEMPT: "99"},
        image_pull_secrets=["registry"],
        volumes=[{"mount_path": "/data/", "claim": "shared"}],
        checkpoint_claim="mine",
    )
    options = {"labels": {"team": "vision"}, "volumes": [{"mount_path": "/data", "claim": "mine"}]}

    [job, *_] = manifests(plan_of(kubernetes=options), Policy(default_options=defaults))

    expected = {"team": "vision", "cost": "ml", names.ATTEMPT: "1"}
    assert expected.items() <= job["metadata"]["labels"].items()
    pod = job["spec"]["template"]["spec"]
    assert pod["imagePullSecrets"] == [{"name": "registry"}]
    claims = [each for each in pod["volumes"] if "persistentVolumeClaim" in each]
    assert [each["persistentVolumeClaim"]["claimName"] for each in claims] == ["mine"]


def test_the_deadline_is_the_pods_so_that_time_in_a_queue_does_not_count():
    [job, *_] = manifests(plan_of(), time_limit=90.5)

    assert "activeDeadlineSeconds" not in job["spec"]
    assert job["spec"]["template"]["spec"]["activeDeadlineSeconds"] > 90.5
    assert "activeDeadlineSeconds" not in pod_of(plan_of())
