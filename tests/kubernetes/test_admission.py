"""The kubeconfig, the operator's policy, and the specs that they let in."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from mlrun_service.backends.base import BackendHost, BackendUnavailable, LaunchInputs, NoTrace
from mlrun_service.backends.kubernetes import KubernetesBackend
from mlrun_service.backends.kubernetes.credentials import load_credentials
from mlrun_service.backends.kubernetes.kubeconfig import Kubeconfig, Site
from mlrun_service.backends.kubernetes.ledger import Ledger
from mlrun_service.backends.kubernetes.log_parser import Position
from mlrun_service.backends.kubernetes.policy import load_policy
from mlrun_service.runs.errors import FailedPrecondition, InvalidArgument, PermissionDenied
from tests.kubernetes.support import INSTALLATION, RUN, plan_of, spec_of


def write_kubeconfig(file, context="one", server="https://127.0.0.1:1", user=None):
    config = {
        "current-context": context,
        "clusters": [{"name": context, "cluster": {"server": server}}],
        "users": [{"name": "me", "user": user or {"token": "dummy"}}],
        "contexts": [
            {"name": context, "context": {"cluster": context, "user": "me", "namespace": "home"}}
        ],
    }
    file.write_text(json.dumps(config))
    return file


@pytest.fixture
def backend_with(tmp_path, monkeypatch):
    monkeypatch.delenv("MLRUN_HELPER_IMAGE", raising=False)

    def make(policy="", namespaces=()):
        (tmp_path / "policy").write_text(policy)
        return KubernetesBackend(
            BackendHost(INSTALLATION, tmp_path / "backend", lambda uid: None, None),
            kubeconfig=write_kubeconfig(tmp_path / "kubeconfig"),
            context=None,
            namespaces=namespaces,
            policy_file=tmp_path / "policy",
        )

    return make


def volume(**fields):
    return {"volumes": [{"mount_path": "/v", **fields}]}


@pytest.mark.parametrize(
    ("options", "allowance"),
    [
        ({"privileged": True}, "privileged: True"),
        (
            {"annotations": {"container.apparmor.security.beta.kubernetes.io/trainer": "x"}},
            "privileged: true",
        ),
        (volume(host_path="/mnt/data/images"), "host_paths: [/mnt/data]"),
        ({"service_account": "trainer-a"}, "service_accounts: [trainer-*]"),
        ({"priority_class": "system-node-critical"}, "priority_classes: [system-node-critical]"),
    ],
)
def test_what_raises_privileges_needs_an_allowance(backend_with, options, allowance):
    spec = spec_of(kubernetes=options)

    with pytest.raises(PermissionDenied, match=f"allow.{allowance.partition(':')[0]}"):
        backend_with().admission.check(RUN, spec)
    assert backend_with(f"allow:\n  {allowance}").admission.check(RUN, spec) == []


@pytest.mark.parametrize(
    "spec",
    [
        {"kubernetes": volume(host_path="/mnt/data/../../etc")},
        {"kubernetes": volume(host_path="/mnt/database")},
        {"kubernetes": volume(secret="mlrun-0123456789-1")},
        {"kubernetes": {"env_from_secrets": ["mlrun-0123456789-1"]}},
        {"kubernetes": {"image_pull_secrets": ["mlrun-x"]}},
        {"kubernetes": {"secret_env": {"A": {"secret": "mlrun-x", "key": "k"}}}},
        {"kubernetes": {"env_from_secrets": ["database"]}},
        {"kubernetes": {"namespace": "kube-system"}},
        {"roles": {"a": {"replicas": 3}, "b": {"replicas": 2}}},
        {"roles": {"a": {"resources": {"gpu": "3"}}}},
    ],
)
def test_the_policy_is_not_got_round(backend_with, spec):
    policy = """
allow: {host_paths: [/mnt/data], secrets: [mlrun-*, team-*]}
limits: {replicas: 4, resources: {nvidia.com/gpu: 2}}
"""
    with pytest.raises(PermissionDenied):
        backend_with(policy).admission.check(RUN, spec_of(**spec))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"image": ""}, "spec.image: .*--on local"),
        ({"kubernetes": {"labels": {"mlrun-service/installation": "x"}}}, "labels: .* reserved"),
        ({"kubernetes": {"annotations": {"mlrun-service/stop": "x"}}}, "annotations: .* reserved"),
        ({"kubernetes": {"labels": {"owner": "a@b"}}}, "labels: .* not a label value"),
        ({"kubernetes": {"node_selector": {"a b": "c"}}}, "node_selector: .* not a key"),
        ({"kubernetes": {"image_pull_policy": "always"}}, "Did you mean 'Always'"),
        ({"kubernetes": {"shared_memory": "2 GB"}}, "shared_memory: .*Did you mean '2Gi'"),
        ({"kubernetes": {"checkpoint_claim": "My Claim"}}, "checkpoint_claim: .* not a Kubernetes"),
        ({"kubernetes": volume()}, "volumes: each needs"),
        ({"kubernetes": volume(claim="c", sub_path="../x")}, "sub_path"),
        ({"kubernetes": volume(claim="c", mount_path="data")}, "mount_path: .* not an absolute"),
        ({"kubernetes": volume(claim="c", mount_path="//.mlrun/x")}, "mount_path: .* reserved"),
        ({"kubernetes": volume(claim="c"), "code": {"mount_path": "/v/"}}, "two things"),
        ({"output_dir": "/"}, "output_dir: .* reserved"),
    ],
)
def test_a_bad_spec_is_refused_by_field(backend_with, spec, message):
    with pytest.raises(InvalidArgument, match=message):
        backend_with().admission.check(RUN, spec_of(**spec))


def test_retries_without_a_claim_are_warned_of(backend_with):
    spec = spec_of(retries=1)

    [warning] = backend_with().admission.check(RUN, spec)

    assert "afresh" in warning
    assert backend_with("defaults: {checkpoint_claim: shared}").admission.check(RUN, spec) == []


@pytest.mark.parametrize(
    ("namespaces", "asked", "expected"), [([], "", "home"), ("ab", "", "a"), ("ab", "b", "b")]
)
def test_the_preview_is_the_manifests_in_the_chosen_namespace(
    backend_with, namespaces, asked, expected
):
    plan = plan_of(secrets={"KEY": ""}, timeout={"seconds": 5}, kubernetes={"namespace": asked})

    objects = list(yaml.safe_load_all(backend_with("", namespaces).admission.preview(plan)))

    assert [each["kind"] for each in objects] == ["Job", "Service", "Secret"]
    assert {each["metadata"]["namespace"] for each in objects} == {expected}
    assert objects[2]["data"] == {"KEY": ""}


def test_each_project_keeps_to_its_own_namespaces(backend_with):
    admission = backend_with("projects: {vision: [v1, v2], speech: [s]}", ["flag"]).admission
    vision, other = (RUN._replace(project=name) for name in ("vision", "other"))

    assert [admission.choose_namespace(vision, asked) for asked in ("", "v2")] == ["v1", "v2"]
    for run, asked in ((vision, "s"), (vision, "flag"), (other, "")):
        with pytest.raises(PermissionDenied, match=f"project {run.project}"):
            admission.check(run, spec_of(kubernetes={"namespace": asked}))
    assert backend_with("projects: {'*': [all]}").admission.choose_namespace(other, "") == "all"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("helper_imgae: x", "Did you mean 'helper_image'"),
        ("- a", "top level"),
        ("projects: {vision: [Vision]}", "projects.vision: 'Vision' is no namespace"),
        ("a: [", "line 1"),
        ("allow: {privileged: maybe}", "allow.privileged: write true or false"),
        ("allow: {host_paths: /mnt}", "allow.host_paths: write it as a list"),
        ("allow: {host_paths: [mnt]}", "not an absolute path"),
        ("limits: {replicas: -1}", "limits.replicas"),
        ("limits: {resources: {memory: 4GB}}", "Did you mean '4Gi'"),
        ("defaults: {tolerations: [{kee: a}]}", "kee"),
        ("defaults: {volumes: [{claim: a}]}", "mount_path"),
        ("{defaults: {resources: {cpu: 2}}, limits: {resources: {cpu: 1}}}", "above its limit"),
    ],
)
def test_a_bad_policy_is_refused_with_the_place(backend_with, text, message):
    with pytest.raises(ValueError, match=f"(?s)policy .*{message}"):
        backend_with(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_policy_is_read_as_it_was_written(tmp_path, encoding):
    text = "defaults:\r\n  labels: {version: 1.10, spot: no}\r\n  resources: {cpu: 2}\r\n"
    (tmp_path / "policy").write_bytes(text.encode(encoding))

    policy = load_policy(tmp_path / "policy")

    assert policy.default_options.labels == {"version": "1.10", "spot": "no"}
    assert policy.default_resources == {"cpu": 2}


@pytest.mark.parametrize("content", [None, "", "users: [{token: hush", "current-context: gone"])
def test_without_a_usable_kubeconfig_the_remedy_is_to_run_locally(backend_with, tmp_path, content):
    admission = backend_with().admission
    (tmp_path / "kubeconfig").unlink()
    if content is not None:
        (tmp_path / "kubeconfig").write_text(content)

    with pytest.raises(FailedPrecondition, match="--on local") as refusal:
        admission.check(RUN, spec_of())

    assert "hush" not in str(refusal.value)
    write_kubeconfig(tmp_path / "kubeconfig")
    assert admission.check(RUN, spec_of()) == []


def test_the_first_file_in_kubeconfig_wins_and_a_run_keeps_its_cluster(tmp_path, monkeypatch):
    files = [write_kubeconfig(tmp_path / n, f"a {n}", f"https://{n}.invalid") for n in "xy"]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "absent", *files])))
    kubeconfig = Kubeconfig(None, None)

    site = kubeconfig.default_site()

    assert site == Site.parse(str(site)) == Site("home", "https://x.invalid", "a x")
    assert kubeconfig.context_for(Site("home", "https://y.invalid", "renamed")) == "a y"


async def test_a_complaint_about_credentials_does_not_quote_them(tmp_path):
    plugin = {"apiVersion": "v1", "command": "false", "env": [{"name": "A"}, {"value": "hush"}]}
    kubeconfig = Kubeconfig(write_kubeconfig(tmp_path / "k", user={"exec": plugin}), None)

    with pytest.raises(BackendUnavailable, match="Expected key value") as error:
        await load_credentials(kubeconfig, kubeconfig.default_site(), tmp_path)

    assert "hush" not in str(error.value)


async def test_an_attempt_that_never_reached_its_cluster_has_left_no_trace(backend_with):
    backend, plan = backend_with(), plan_of()

    with pytest.raises(BackendUnavailable, match="Cannot reach"):
        await backend.launch(plan, LaunchInputs())

    with pytest.raises(NoTrace, match="Cannot reach"):
        await backend.observe(plan)
    await backend.release(plan.key)
    await backend.close()


async def test_a_follower_at_the_end_of_a_log_does_not_spin_in_an_outage(backend_with, tmp_path):
    backend, plan = backend_with(), plan_of()
    Ledger(tmp_path / "backend").enter(plan.key, Site("home", "https://127.0.0.1:1", "one"))

    with pytest.raises(BackendUnavailable, match="Cannot reach"):
        await anext(backend.read_logs(plan, "worker-0", str(Position("pod", complete=True))))

    await backend.close()


def test_an_unused_backend_imports_no_client(tmp_path):
    program = """
import asyncio, pathlib, sys
from mlrun_service.backends.base import BackendHost
from mlrun_service.backends.kubernetes import KubernetesBackend

async def main():
    host = BackendHost("0" * 16, pathlib.Path(sys.argv[1]), print, None)
    unset = dict.fromkeys(("kubeconfig", "context", "policy_file"))
    backend = KubernetesBackend(host, namespaces=[], **unset)
    await backend.open()
    await backend.list_attempts()
    await backend.forget("0" * 32)
    await backend.close()

asyncio.run(main())
print({"kubernetes_asyncio", "aiohttp", "yaml"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)

    assert output == "set()\n"
