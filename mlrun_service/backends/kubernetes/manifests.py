"""The objects that make up an attempt: a Job for each role, a headless Service and a Secret."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from mlrun_api.v1.spec_pb2 import KubernetesOptions
from mlrun_service.backends.base import AttemptPlan, LaunchInputs
from mlrun_service.backends.kubernetes import layout, names
from mlrun_service.backends.kubernetes.launcher import script, settings_script, split_environments
from mlrun_service.backends.kubernetes.names import Json
from mlrun_service.backends.kubernetes.policy import Policy
from mlrun_service.runs.replicas import GPU, ReplicaPlan, roles_by_rank, stop_grace_seconds
from mlrun_service.runs.wiring import CONVENTIONAL_PORTS, Address, Environment

# The launcher sends SIGKILL itself, and needs a moment more to report the ending.
_REPORT_SECONDS = 3
# A pod's deadline also counts pulling the image and waiting for peers.
_START_ALLOWANCE_SECONDS = 3600
_HELPER_RESOURCES = {"cpu": Decimal("0.1"), "memory": Decimal(64 * 2**20)}


def attempt_manifests(
    installation: str, namespace: str, policy: Policy, plan: AttemptPlan, inputs: LaunchInputs
) -> list[Json]:
    """The Jobs by rank, then the rest."""
    attempt = _Attempt(installation, namespace, policy, plan, inputs)
    jobs = [attempt.job(role) for role in roles_by_rank(plan.spec)]
    has_secret = inputs.secrets or attempt.is_alone
    return [*jobs, attempt.service(), *([attempt.secret()] if has_secret else [])]


def checkpoint_removal_job(policy: Policy, uid: str, claim: str) -> Json:
    """It has no attempt's labels, and the cluster deletes it."""
    options = policy.default_options
    container = {
        "name": "remove",
        "image": policy.helper_image,
        "command": ["rm", "-rf", f"/claim/{names.checkpoint_sub_path(uid)}"],
        "resources": _requirements(_HELPER_RESOURCES),
        "securityContext": _container_security(policy),
        "volumeMounts": [{"name": "claim", "mountPath": "/claim"}],
    }
    pod = {
        **_pod_settings(policy, options),
        "containers": [container],
        "volumes": [{"name": "claim", "persistentVolumeClaim": {"claimName": claim}}],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"generateName": f"{names.NAME_PREFIX}forget-{uid}-"},
        "spec": {
            "backoffLimit": 2,
            "activeDeadlineSeconds": 3600,
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": pod},
        },
    }


@dataclass(frozen=True)
class _Attempt:
    installation: str
    namespace: str
    policy: Policy
    plan: AttemptPlan
    inputs: LaunchInputs

    @cached_property
    def name(self) -> str:
        return names.attempt_name(self.installation, self.plan.key)

    @property
    def is_alone(self) -> bool:
        return len(self.plan.replicas) == 1

    @cached_property
    def options(self) -> KubernetesOptions:
        return self.policy.options(self.plan.spec)

    @cached_property
    def job_names(self) -> dict[str, str]:
        roles = roles_by_rank(self.plan.spec)
        return {role: names.job_name(self.installation, self.plan, role) for role in roles}

    @cached_property
    def environments(self) -> dict[str, Environment]:
        port = CONVENTIONAL_PORTS[self.plan.spec.framework]
        # A lone replica finds its own name in /etc/hosts, and so need not wait for DNS.
        domain = f".{self.name}" if len(self.plan.replicas) > 1 else ""
        return self.plan.environments(
            {
                each.name: Address(f"{self.job_names[each.role]}-{each.index}{domain}", port)
                for each in self.plan.replicas
            }
        )

    def service(self) -> Json:
        return {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": self.name, "namespace": self.namespace, **self._marks()},
            "spec": {
                "clusterIP": "None",
                "publishNotReadyAddresses": True,
                "selector": names.attempt_labels(self.installation, self.plan.key),
                "ports": [{"name": "tcp", "port": CONVENTIONAL_PORTS[self.plan.spec.framework]}],
            },
        }

    def secret(self) -> Json:
        return {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self.name, "namespace": self.namespace, **self._marks()},
            "immutable": True,
            "data": {
                name: base64.b64encode(value.encode()).decode()
                for name, value in sorted(self.inputs.secrets.items())
            },
        }

    def job(self, role: str) -> Json:
        replicas = [each for each in self.plan.replicas if each.role == role]
        ours = self._marks()
        marks = {
            "labels": {**self.options.labels, **ours["labels"], names.ROLE: role},
            "annotations": {**self.options.annotations, **ours["annotations"]},
        }
        # A Job that fails on an eviction names the pod, and that record outlives the pod.
        on_eviction = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.job_names[role], "namespace": self.namespace, **marks},
            "spec": {
                "completionMode": "Indexed",
                "completions": len(replicas),
                "parallelism": len(replicas),
                # Retries are the service's. `backoffLimit: 0` would also delete the peers of a
                # failed pod, and their logs with them.
                "backoffLimitPerIndex": 0,
                "podReplacementPolicy": "Failed",
                "podFailurePolicy": {"rules": [on_eviction]},
                "template": {"metadata": marks, "spec": self._pod(replicas)},
            },
        }

    def _marks(self) -> Json:
        labels = {
            names.MANAGED_BY: "mlrun-service",
            names.RUN_ID: self.plan.run.id.rstrip("-_."),
            **names.attempt_labels(self.installation, self.plan.key),
        }
        return {"labels": labels, "annotations": {names.RUN_NAME: str(self.plan.run)}}

    def _pod(self, replicas: Sequence[ReplicaPlan]) -> Json:
        spec = self.plan.spec
        volumes, setup_mounts, mounts = layout.pod_layout(self.plan, self.options)
        if self.is_alone:
            # A leader that froze while it sent the Job may deliver it long after the attempt is
            # over, but then sends nothing more. So a Job alone starts no trainer: a gang waits
            # for its Service, and a lone replica for its Secret.
            volumes.append({"name": "launched", "secret": {"secretName": self.name}})
            setup_mounts.append({"name": "launched", "mountPath": "/.mlrun-launched"})
        resources = self.policy.resources(replicas[0].resources)
        shared, indexed = split_environments([self.environments[each.name] for each in replicas])
        # A quota that makes the trainer state these makes every container state them.
        stated = {name: resources[name] for name in _HELPER_RESOURCES if name in resources}
        settings = self._settings(replicas[0], resources, indexed)
        setup = self._helper(names.SETUP, "setup", [settings, script("launcher")], stated)
        containers = [self._trainer(replicas[0], shared, resources) | {"volumeMounts": mounts}]
        hold = self.policy.output_hold_seconds if spec.output_dir else 0
        if hold:
            small = {name: _HELPER_RESOURCES[name] for name in stated}
            keeper = self._helper(names.KEEPER, "keeper", [str(hold)], small)
            containers.append(keeper | {"volumeMounts": mounts})
        grace = math.ceil(stop_grace_seconds(spec)) + _REPORT_SECONDS
        pod = {
            **_pod_settings(self.policy, self.options),
            "subdomain": self.name,
            "terminationGracePeriodSeconds": grace,
            "initContainers": [setup | {"volumeMounts": setup_mounts}],
            "containers": containers,
            "volumes": volumes,
        }
        if self.inputs.time_limit is not None:
            # The launcher keeps the exact limit; this holds if the launcher does not.
            start = max(_START_ALLOWANCE_SECONDS, spec.start_timeout.seconds)
            deadline = math.ceil(self.inputs.time_limit) + start + grace + hold
            pod["activeDeadlineSeconds"] = min(deadline, 2**31 - 1)
        return pod

    def _settings(
        self, replica: ReplicaPlan, resources: Mapping[str, Decimal], indexed: Mapping[str, str]
    ) -> str:
        spec, limit = self.plan.spec, self.inputs.time_limit
        peers = [f"{job}:{spec.roles[role].replicas}" for role, job in self.job_names.items()]
        settings = {
            "token": self.name,
            "peers": " ".join(peers) if len(self.plan.replicas) > 1 else "",
            "await_code": "yes" if layout.has_code(spec) else "",
            "output_link": layout.output_link(spec),
            "grace": f"{stop_grace_seconds(spec):.3f}",
            "time_limit": "" if limit is None else f"{max(limit, 0):.3f}",
        }
        secret = {*self.inputs.secrets, *self.options.secret_env}
        exports = {name: word for name, word in indexed.items() if name not in secret}
        if "cpu" in resources:
            # Libraries would start a thread for each core of the node, and be throttled.
            processes = replica.processes or int(resources.get(GPU, 1))
            threads = max(1, int(resources["cpu"] / processes))
            exports["OMP_NUM_THREADS"] = f'"${{OMP_NUM_THREADS:-{threads}}}"'
        return settings_script(settings, exports)

    def _trainer(
        self, replica: ReplicaPlan, shared: Environment, resources: Mapping[str, Decimal]
    ) -> Json:
        spec, options = self.plan.spec, self.options
        plain = {**layout.directory_variables(spec), **shared}
        references = {
            **{name: (each.secret, each.key) for name, each in options.secret_env.items()},
            **{name: (self.name, name) for name in self.inputs.secrets},
        }
        env: dict[str, Json] = {name: {"value": _literal(text)} for name, text in plain.items()}
        for name, (secret, key) in references.items():
            env[name] = {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
        security = {"privileged": True} if options.privileged else _container_security(self.policy)
        return _without_blanks(
            {
                "name": names.TRAINER,
                "image": replica.image,
                "imagePullPolicy": options.image_pull_policy,
                "command": [f"{names.STATE_DIR}/busybox", "sh", f"{names.STATE_DIR}/launcher.sh"],
                "args": [_literal(word) for word in replica.command],
                "workingDir": layout.code_dir(spec) if layout.has_code(spec) else "",
                "env": [{"name": name, **env[name]} for name in sorted(env)],
                "envFrom": [{"secretRef": {"name": each}} for each in options.env_from_secrets],
                "resources": _requirements(resources),
                "securityContext": security,
            }
        )

    def _helper(
        self, name: str, program: str, arguments: Sequence[str], resources: Mapping[str, Decimal]
    ) -> Json:
        return _without_blanks(
            {
                "name": name,
                "image": self.policy.helper_image,
                "imagePullPolicy": "IfNotPresent",
                "command": ["sh", "-c", *map(_literal, [script(program), name, *arguments])],
                "resources": _requirements(resources),
                "securityContext": _container_security(self.policy),
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }
        )


def _pod_settings(policy: Policy, options: KubernetesOptions) -> Json:
    user = policy.run_as_user
    restricted = {
        "runAsNonRoot": True,
        "runAsUser": user,
        "runAsGroup": user,
        "fsGroup": user,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return _without_blanks(
        {
            "restartPolicy": "Never",
            # A Service called `master` would otherwise set MASTER_PORT.
            "enableServiceLinks": False,
            "automountServiceAccountToken": bool(options.service_account),
            "serviceAccountName": options.service_account,
            "priorityClassName": options.priority_class,
            "nodeSelector": dict(sorted(options.node_selector.items())),
            "tolerations": [
                {field.name: value for field, value in each.ListFields()}
                for each in options.tolerations
            ],
            "imagePullSecrets": [{"name": each} for each in options.image_pull_secrets],
            "securityContext": restricted if user else {},
        }
    )


def _container_security(policy: Policy) -> Json:
    dropped = {"capabilities": {"drop": ["ALL"]}} if policy.run_as_user else {}
    return {"allowPrivilegeEscalation": False, **dropped}


def _requirements(resources: Mapping[str, Decimal]) -> Json:
    """Limits equal requests, as GPUs require and as any quota accepts."""
    amounts = {name: _quantity(amount) for name, amount in sorted(resources.items())}
    return {"requests": amounts, "limits": amounts} if amounts else {}


def _quantity(amount: Decimal) -> str:
    for unit, size in (("Gi", 2**30), ("Mi", 2**20)):
        if amount % size == 0:
            return f"{int(amount) // size}{unit}"
    return str(int(amount)) if amount % 1 == 0 else f"{math.ceil(amount * 1000)}m"


def _literal(text: str) -> str:
    """The kubelet expands $(NAME), and turns each $$ into $."""
    return text.replace("$", "$$")


def _without_blanks(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in ("", [], {})}
