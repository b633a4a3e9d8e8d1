"""What the chart renders, without a cluster."""

import base64
import re
import tomllib

import pytest
import yaml
from cryptography import x509

from mlrun_service.backends.kubernetes.policy import load_policy
from mlrun_service.command import main
from tests.deploy.chart import CHART, PAGE, HelmFailed, example, helm
from tests.support.cluster import CHECKOUT

pytestmark = pytest.mark.tools

REPLICATED = yaml.safe_load(example("yaml", "replicas: 2"))
TEAMS = yaml.safe_load(example("yaml", "projects:"))


def render(release="mlrun", **values):
    text = helm("template", release, CHART, "--namespace=home", values={"image": "i"} | values)
    return [each for each in yaml.safe_load_all(text) if each]


def of_kind(objects, *kinds):
    return [each for each in objects if each["kind"] in kinds]


def pod_of(objects):
    [workload] = of_kind(objects, "Deployment", "StatefulSet")
    return workload["spec"]["template"]


def container_of(objects):
    [container] = pod_of(objects)["spec"]["containers"]
    return container


def policy_of(objects, directory):
    [config] = of_kind(objects, "ConfigMap")
    (directory / "policy.yaml").write_text(config["data"]["policy.yaml"])
    return load_policy(directory / "policy.yaml")


@pytest.mark.parametrize(
    "values",
    [
        {},
        TEAMS,
        REPLICATED | {"ipv6": True, "tls": {"existingSecret": "t", "publicAuthority": True}},
        {"tls": {"behindProxy": True}, "blobStore": {"existingClaim": "files"}},
    ],
    ids=["default", "teams", "replicated", "proxy"],
)
def test_it_lints_and_mounts_the_files_that_its_flags_name(values):
    helm("lint", "--strict", CHART, values={"image": "i"} | values)
    objects = render(**values)

    container = container_of(objects)
    flags = {each.partition("=")[0] for each in container["args"]}
    assert flags <= {flag for each in main.params for flag in each.opts}
    variables = {each["name"] for each in container["env"]} - {"POD_IP"}
    assert variables <= {each.envvar for each in main.params}
    mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    assert set(mounts) == {each["name"] for each in pod_of(objects)["spec"]["volumes"]}
    named = re.findall(r"(/etc/mlrun/\w+|/var/lib/[\w-]+)/", " ".join(container["args"]))
    assert set(mounts.values()) - set(named) == {"/var/lib/mlrun", "/tmp"}
    assert set(named) <= set(mounts.values())


@pytest.mark.parametrize(
    ("values", "namespaces"),
    [
        ({}, ["home-runs"]),
        ({"runs": {"namespaces": ["b", "123", "b"]}}, ["b", "123"]),
        (TEAMS, ["training", "vision-train", "vision-dev"]),
        ({"runs": {"namespaces": ["home"], "allowOwnNamespace": True}}, ["home"]),
    ],
    ids=["default", "listed", "projects", "own"],
)
def test_its_only_access_is_the_least_role_where_runs_may_go(values, namespaces):
    [least] = of_kind(yaml.safe_load_all((CHECKOUT / "deploy/rbac.yaml").read_text()), "Role")

    objects = render(**values)

    roles = {each["metadata"]["namespace"]: each["rules"] for each in of_kind(objects, "Role")}
    assert roles == dict.fromkeys(namespaces, least["rules"])
    account = [{"kind": "ServiceAccount", "name": "mlrun", "namespace": "home"}]
    bindings = of_kind(objects, "RoleBinding")
    subjects = {each["metadata"]["namespace"]: each["subjects"] for each in bindings}
    assert subjects == dict.fromkeys(namespaces, account)
    assert of_kind(objects, "ClusterRole", "ClusterRoleBinding") == []
    assert re.findall(r"--namespace=(\S+)", " ".join(container_of(objects)["args"])) == namespaces
    made = {each["metadata"]["name"] for each in of_kind(objects, "Namespace")}
    assert made == set(namespaces) - {"home"}


def test_uninstalling_keeps_whatever_cannot_be_made_again():
    lasting = of_kind(render(), "Secret", "PersistentVolumeClaim", "Namespace")

    policies = [each["metadata"]["annotations"]["helm.sh/resource-policy"] for each in lasting]
    assert policies == ["keep"] * 4


def test_nothing_is_generated_in_place_of_what_exists():
    objects = render(
        credentials={"existingSecret": "my-credentials"},
        tls={"existingSecret": "my-tls"},
        sqlite={"existingClaim": "my-data"},
        runs={"createNamespaces": False},
    )

    assert of_kind(objects, "Secret", "PersistentVolumeClaim", "Namespace") == []
    volumes = {each.pop("name"): each for each in pod_of(objects)["spec"]["volumes"]}
    assert volumes["credentials"] == {"secret": {"secretName": "my-credentials"}}
    assert volumes["tls"] == {"secret": {"secretName": "my-tls"}}
    assert volumes["data"] == {"persistentVolumeClaim": {"claimName": "my-data"}}


def test_replicas_roll_and_take_their_credentials_from_secrets():
    objects = render(**REPLICATED)

    [deployment], [budget] = of_kind(objects, "Deployment"), of_kind(objects, "PodDisruptionBudget")
    assert deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert budget["spec"]["selector"] == deployment["spec"]["selector"]
    assert of_kind(objects, "PersistentVolumeClaim") == []
    assert container_of(objects)["envFrom"] == [{"secretRef": {"name": "bucket"}}]
    assert "--blob-store=s3://training/mlrun" in container_of(objects)["args"]


def test_the_certificate_has_the_hosts():
    objects = render(tls={"hosts": ["*.example.com", "192.0.2.7", "2001:db8::7"]})

    [data] = (each["data"] for each in of_kind(objects, "Secret") if "tls.crt" in each["data"])
    leaf, authority = (
        x509.load_pem_x509_certificate(base64.b64decode(data[key])) for key in ("tls.crt", "ca.crt")
    )
    leaf.verify_directly_issued_by(authority)
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert "*.example.com" in names.get_values_for_type(x509.DNSName)
    addresses = {str(each) for each in names.get_values_for_type(x509.IPAddress)}
    assert addresses == {"127.0.0.1", "192.0.2.7", "2001:db8::7"}


def test_the_service_reads_the_policy_and_a_change_replaces_the_pod(tmp_path):
    before = render(**TEAMS)
    after = render(policy=TEAMS["policy"] | {"output_hold_seconds": 10_000_000})

    assert policy_of(before, tmp_path).max_resources["cpu"] == 32
    assert policy_of(after, tmp_path).output_hold_seconds == 10_000_000
    assert pod_of(before)["metadata"] != pod_of(after)["metadata"]


@pytest.mark.parametrize(
    "text",
    ["1.10", "no", "a\"b': #c\n---\nkind: Pod\n", "{{ .Release.Name }} <é🙂> \\n $(POD_IP) $$"],
)
def test_text_stays_text(text, tmp_path):
    objects = render(
        "no",
        image=text,
        extraArgs=[text],
        extraEnv=[{"name": "A", "value": text}],
        podAnnotations={"a": text},
        priorityClassName=text,
        service={"annotations": {"a": text}},
        credentials={"existingSecret": text},
        tls={"behindProxy": True},
        policy={"defaults": {"annotations": {"a": text}}},
    )

    pod, container, [service] = pod_of(objects), container_of(objects), of_kind(objects, "Service")
    [credentials] = (each for each in pod["spec"]["volumes"] if each["name"] == "credentials")
    assert {
        container["image"],
        pod["metadata"]["annotations"]["a"],
        pod["spec"]["priorityClassName"],
        service["metadata"]["annotations"]["a"],
        credentials["secret"]["secretName"],
        policy_of(objects, tmp_path).default_options.annotations["a"],
    } == {text}
    assert container["args"][-1] == container["env"][-1]["value"] == text.replace("$", "$$")
    assert service["metadata"]["name"] == "no"


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"image": ""}, "image: build deploy/Dockerfile"),
        ({"release": "my.runs"}, "Start it with a letter"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"replicas": 2}, "replicas: SQLite allows one"),
        ({"runs": {"namespaces": ["a", "home"]}}, "could mount its Secrets"),
        ({"policy": {"projects": {"a": ["a"], "b": ["home"]}}}, "could mount its Secrets"),
        ({"runs": {"namespaces": ["Home"]}}, "namespaces.0"),
        ({"runs": {"allowOwnNamespace": "false"}}, "allowOwnNamespace"),
        (TEAMS | {"runs": {"namespaces": ["a"]}}, "policy.projects replaces it"),
        ({"extraArgs": ["--namespace", "home"]}, "see the value runs.namespaces"),
        ({"extraArgs": ["--database=postgresql://a"]}, "see the value postgres"),
        ({"extraEnv": [{"name": "MLRUN_DATA_DIR", "value": "/tmp"}]}, "see the value sqlite"),
        ({"postgres": {"existingSecret": "a"}}, "Set blobStore.url or"),
        (REPLICATED | {"postgres": {"existingSecret": "postgresql://a"}}, "URL in a Secret"),
        (REPLICATED | {"sqlite": {"existingClaim": "a"}}, "not used with postgres"),
        ({"sqlite": {"existingClaim": "a", "storageClass": "b"}}, "has its own"),
        ({"sqlite": {"size": "50"}}, "size"),
        ({"blobStore": {"url": "file:///tmp"}}, "set blobStore.existingClaim"),
        ({"blobStore": {"url": "s3://a", "existingClaim": "b"}}, "not both"),
        ({"tls": {"behindProxy": True, "existingSecret": "a"}}, "has no certificate"),
        ({"tls": {"existingSecret": "a", "hosts": ["b"]}}, "for a generated certificate"),
        ({"tls": {"publicAuthority": True}}, "in tls.existingSecret"),
        ({"tls": {"hosts": ["example.com:443"]}}, "no scheme or port"),
        ({"podLabels": {"app.kubernetes.io/name": "a"}}, "the chart sets"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_values_are_refused_with_the_remedy(values, remedy):
    with pytest.raises(HelmFailed, match=remedy):
        render(**values)


def test_the_manual_has_every_value():
    paths = set()
    for name, default in yaml.safe_load((CHART / "values.yaml").read_text()).items():
        is_group = isinstance(default, dict) and name not in ("resources", "podSecurityContext")
        paths |= {f"{name}.{key}" for key in default} if is_group and default else {name}

    cells = re.findall(r"^\| (`.*?) \|", PAGE.partition("## Values")[2], re.MULTILINE)
    assert set(re.findall(r"`(.*?)`", "".join(cells))) == paths


def test_the_chart_has_the_package_s_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]

    assert chart["version"] == chart["appVersion"] == project["version"]
