"""Which specs this backend accepts, and where it sends them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from mlrun_api.v1.spec_pb2 import KubernetesOptions, RunSpec, Volume
from mlrun_service.backends.base import AttemptPlan, LaunchInputs
from mlrun_service.backends.kubernetes import names
from mlrun_service.backends.kubernetes.kubeconfig import Kubeconfig, NoCluster, Site
from mlrun_service.backends.kubernetes.layout import absolute, code_dir, output_dir
from mlrun_service.backends.kubernetes.manifests import attempt_manifests
from mlrun_service.backends.kubernetes.policy import Policy
from mlrun_service.runs.errors import (
    FailedPrecondition,
    InvalidArgument,
    PermissionDenied,
    quoted,
    suggest,
)
from mlrun_service.runs.names import RunName
from mlrun_service.runs.quantity import parse_quantity
from mlrun_service.runs.replicas import role_resources

_OPTIONS = "spec.kubernetes"
_OBJECT_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_LABEL_KEY = re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?(?=.){_LABEL_VALUE.pattern}")
_OUR_KEYS = re.compile(
    rf"{names.KEY_PREFIX}.*|batch\.kubernetes\.io/.*|{names.MANAGED_BY}|job-name|controller-uid"
)
# These annotations can lift a container's confinement.
_SECURITY_KEYS = re.compile(r"([a-z.]+\.)?security\.(alpha|beta)\.kubernetes\.io/.*")
_OUR_DIRS = (names.STATE_DIR, names.SIGNALS_DIR, names.CHECKPOINT_DIR, names.SHARED_MEMORY_DIR)


class KubernetesAdmission:
    def __init__(
        self, installation: str, kubeconfig: Kubeconfig, namespaces: Sequence[str], policy: Policy
    ) -> None:
        self._installation = installation
        self._kubeconfig = kubeconfig
        self._namespaces = namespaces
        self._policy = policy

    def check(self, run: RunName, spec: RunSpec) -> list[str]:
        try:
            self.site_for(run, spec)
        except NoCluster as error:
            raise FailedPrecondition(
                f"This run needs Kubernetes. {error} To run the command on the service's machine"
                " instead, add `--on local`.",
                reason="NO_CLUSTER",
            ) from None
        check_spec(spec, self._policy)
        if spec.retries and not self._policy.options(spec).checkpoint_claim:
            return [
                "Each retry starts afresh, because MLRUN_CHECKPOINT_DIR is lost with its pod."
                f" Set {_OPTIONS}.checkpoint_claim to keep it."
            ]
        return []

    def preview(self, plan: AttemptPlan) -> str:
        import yaml

        class Dumper(yaml.SafeDumper):
            def ignore_aliases(self, data: object) -> bool:
                return True

        def text(dumper: Dumper, value: str) -> yaml.Node:
            style = "|" if "\n" in value else None
            return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

        Dumper.add_representer(str, text)
        inputs = LaunchInputs(
            secrets=dict.fromkeys(plan.spec.secrets, ""),
            time_limit=plan.spec.timeout.ToNanoseconds() / 1e9 or None,
        )
        namespace = self.site_for(plan.run, plan.spec).namespace
        manifests = attempt_manifests(self._installation, namespace, self._policy, plan, inputs)
        return yaml.dump_all(manifests, Dumper=Dumper, sort_keys=False, allow_unicode=True)

    def site_for(self, run: RunName, spec: RunSpec) -> Site:
        """Where a run that has not started yet would go."""
        default = self._kubeconfig.default_site()
        return default._replace(namespace=self.choose_namespace(run, spec.kubernetes.namespace))

    def choose_namespace(self, run: RunName, asked: str) -> str:
        """The one asked for, or the default. Raises PermissionDenied."""
        if projects := self._policy.projects:
            allowed = projects.get(run.project, projects.get("*", ()))
            user, remedy = f"project {run.project}", "list it under `projects` in the policy"
        else:
            allowed = self._namespaces or [self._kubeconfig.default_site().namespace]
            user, remedy = "this service", "start the service with another --namespace"
        if not allowed:
            raise _denied(f"{_OPTIONS}.namespace", f"{user} has no namespace.", remedy)
        if asked and asked not in allowed:
            problem = f"{user} may not use {quoted(asked)}. {suggest(asked, allowed)}"
            raise _denied(f"{_OPTIONS}.namespace", problem, remedy)
        return asked or allowed[0]


def check_spec(spec: RunSpec, policy: Policy) -> None:
    """Raises InvalidArgument or PermissionDenied. The operator's own defaults are not judged."""
    options = spec.kubernetes
    for name, role in spec.roles.items():
        image = role.image or spec.image
        if not image:
            raise InvalidArgument(
                "spec.image", "a run on Kubernetes needs one. Add `--image IMAGE` or `--on local`."
            )
        if re.search(r"\s", image):
            raise InvalidArgument("spec.image", f"{quoted(image)} has white space in it.")
        _check_resources(spec, name, policy)
    replicas = sum(role.replicas for role in spec.roles.values())
    if policy.max_replicas and replicas > policy.max_replicas:
        problem = f"{replicas} replicas are more than the limit of {policy.max_replicas}."
        raise _denied("spec.roles", problem, "raise limits.replicas")
    _check_choice("image_pull_policy", options.image_pull_policy, "Always IfNotPresent Never")
    for toleration in options.tolerations:
        _check_choice("tolerations.operator", toleration.operator, "Equal Exists")
        _check_choice(
            "tolerations.effect", toleration.effect, "NoSchedule PreferNoSchedule NoExecute"
        )
    if options.shared_memory:
        _check_quantity("shared_memory", options.shared_memory)
    if options.checkpoint_claim:
        _check_name("checkpoint_claim", options.checkpoint_claim)
    for name in options.secret_env:
        if not re.fullmatch(r"[-._A-Za-z][-._A-Za-z0-9]*", name):
            raise InvalidArgument(f"{_OPTIONS}.secret_env", f"{quoted(name)} is no variable name.")
        if not options.secret_env[name].key:
            raise InvalidArgument(f"{_OPTIONS}.secret_env", f"{quoted(name)} needs a `key`.")
    _check_metadata(options, policy)
    _check_paths(spec)
    for volume in options.volumes:
        _check_volume(volume, policy)
    _check_allowances(options, policy)


def _check_resources(spec: RunSpec, role: str, policy: Policy) -> None:
    for name, amount in role_resources(spec, role).items():
        if amount > policy.max_resources.get(name, amount):
            problem = f"role {role} asks for more {name} than the limit for a replica"
            most = f"{policy.max_resources[name]:f}"
            raise _denied("spec.resources", f"{problem}, {most}.", "raise limits.resources")


def _check_metadata(options: KubernetesOptions, policy: Policy) -> None:
    maps: Mapping[str, Mapping[str, str]] = {
        "labels": options.labels,
        "annotations": options.annotations,
        "node_selector": options.node_selector,
    }
    for field, pairs in maps.items():
        where = f"{_OPTIONS}.{field}"
        for key, value in pairs.items():
            if not _LABEL_KEY.fullmatch(key):
                raise InvalidArgument(where, f"{quoted(key)} is not a key like example.com/team.")
            if field != "annotations" and not _LABEL_VALUE.fullmatch(value):
                raise InvalidArgument(
                    where,
                    f"{quoted(value)} is not a label value. Use up to 63 letters, digits, '-',"
                    " '_' and '.', with a letter or digit at each end.",
                )
            if field != "node_selector" and _OUR_KEYS.fullmatch(key):
                raise InvalidArgument(where, f"{quoted(key)} is reserved. Choose another key.")
            if _SECURITY_KEYS.fullmatch(key) and not policy.privileged:
                raise _denied(where, f"{quoted(key)} raises privileges.", "set allow.privileged")


def _check_paths(spec: RunSpec) -> None:
    mounts = [(f"{_OPTIONS}.volumes.mount_path", v.mount_path) for v in spec.kubernetes.volumes]
    if spec.HasField("code"):
        mounts.append(("spec.code.mount_path", spec.code.mount_path or code_dir(spec)))
    taken: set[str] = set()
    for field, path in mounts:
        if not path.startswith("/"):
            raise InvalidArgument(field, f"{quoted(path)} is not an absolute path.")
        if absolute(path) in taken:
            raise InvalidArgument(field, f"two things are mounted at {quoted(path)}.")
        taken.add(absolute(path))
    if spec.output_dir:
        mounts.append(("spec.output_dir", output_dir(spec)))
    for field, path in mounts:
        normal = PurePosixPath(absolute(path))
        ours = _OUR_DIRS[:2] if field == "spec.output_dir" else _OUR_DIRS
        if not normal.name or any(normal.is_relative_to(each) for each in ours):
            raise InvalidArgument(field, f"{quoted(path)} is reserved. Choose another directory.")


def _check_volume(volume: Volume, policy: Policy) -> None:
    where = f"{_OPTIONS}.volumes"
    source = volume.WhichOneof("source")
    if source is None:
        raise InvalidArgument(
            where, "each needs a claim, config_map, secret, host_path or scratch."
        )
    if volume.sub_path.startswith("/") or ".." in volume.sub_path.split("/"):
        raise InvalidArgument(f"{where}.sub_path", "give a relative path without '..'.")
    if source == "scratch":
        _check_quantity("volumes.scratch", volume.scratch)
    elif source != "host_path":
        _check_name(f"volumes.{source}", getattr(volume, source))
    else:
        path = PurePosixPath(volume.host_path)
        if ".." in path.parts or not any(map(path.is_relative_to, policy.host_paths)):
            problem = f"{quoted(volume.host_path)} is not an allowed path."
            raise _denied(f"{where}.host_path", problem, "add it to allow.host_paths")


def _check_allowances(options: KubernetesOptions, policy: Policy) -> None:
    defaults = policy.default_options
    if options.privileged and not (policy.privileged or defaults.privileged):
        raise _denied(f"{_OPTIONS}.privileged", "it is not allowed.", "set allow.privileged")
    if (account := options.service_account) not in ("", defaults.service_account):
        _check_allowed("service_account", account, policy.service_accounts, "service_accounts")
    if (priority := options.priority_class) not in ("", defaults.priority_class):
        # The system's classes outrank the cluster's own pods, so no pattern stands for them.
        exact = priority.startswith("system-")
        patterns = [each for each in policy.priority_classes if each == priority or not exact]
        _check_allowed("priority_class", priority, patterns, "priority_classes")
    for field, secret in _named_secrets(options):
        if secret.startswith(names.NAME_PREFIX):
            raise PermissionDenied(
                f"{_OPTIONS}.{field}: Secrets named {names.NAME_PREFIX}* belong to the service."
                " Use one with another name.",
                field=f"{_OPTIONS}.{field}",
            )
        _check_allowed(field, secret, policy.secrets, "secrets")


def _named_secrets(options: KubernetesOptions) -> Iterator[tuple[str, str]]:
    yield from (("image_pull_secrets", name) for name in options.image_pull_secrets)
    yield from (("env_from_secrets", name) for name in options.env_from_secrets)
    yield from (("secret_env", each.secret) for each in options.secret_env.values())
    yield from (("volumes.secret", each.secret) for each in options.volumes if each.secret)


def _check_allowed(field: str, name: str, patterns: Sequence[str], setting: str) -> None:
    _check_name(field, name)
    if not any(fnmatchcase(name, pattern) for pattern in patterns):
        remedy = f"add it to allow.{setting}"
        raise _denied(f"{_OPTIONS}.{field}", f"{quoted(name)} is not allowed.", remedy)


def _check_name(field: str, name: str) -> None:
    if not _OBJECT_NAME.fullmatch(name):
        raise InvalidArgument(
            f"{_OPTIONS}.{field}",
            f"{quoted(name)} is not a Kubernetes name. Use lower-case letters, digits, '-', '.'.",
        )


def _check_choice(field: str, value: str, choices: str) -> None:
    if value and value not in choices.split():
        problem = f"{quoted(value)} is not known. {suggest(value, choices.split())}"
        raise InvalidArgument(f"{_OPTIONS}.{field}", problem)


def _check_quantity(field: str, text: str) -> None:
    try:
        parse_quantity(text)
    except ValueError as error:
        raise InvalidArgument(f"{_OPTIONS}.{field}", str(error)) from None


def _denied(field: str, problem: str, remedy: str) -> PermissionDenied:
    return PermissionDenied(f"{field}: {problem} The operator can {remedy}.", field=field)
