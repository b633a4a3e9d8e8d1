"""The replicas that a valid spec asks for, with role overrides and defaults applied."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_service.runs.quantity import parse_quantity

DEFAULT_ROLE = "worker"
GPU = "nvidia.com/gpu"
LEADER_ROLES = ("chief", "master")
FRAMEWORK_ROLES: Mapping[int, tuple[str, ...]] = {
    RunSpec.PYTORCH: ("master", "worker"),
    RunSpec.TENSORFLOW: ("chief", "master", "worker", "ps", "evaluator"),
    RunSpec.JAX: ("worker",),
    RunSpec.XGBOOST: ("master", "worker"),
}

_DEFAULT_STOP_GRACE_SECONDS = 30.0
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True)
class ReplicaPlan:
    role: str
    index: int
    rank: int
    image: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    resources: Mapping[str, Decimal]
    processes: int  # 0 if the spec leaves it open

    @property
    def name(self) -> str:
        return f"{self.role}-{self.index}"


def roles_by_rank(spec: RunSpec) -> list[str]:
    """The leader, then workers, then the rest by name; auxiliary roles come last."""
    return sorted(
        spec.roles,
        key=lambda role: (
            is_auxiliary(spec, role),
            role not in LEADER_ROLES,
            role != DEFAULT_ROLE,
            role,
        ),
    )


def is_auxiliary(spec: RunSpec, role: str) -> bool:
    if spec.framework == RunSpec.TENSORFLOW and role in ("ps", "evaluator"):
        return True
    return spec.roles[role].auxiliary


def replica_names(spec: RunSpec, roles: list[str] | None = None) -> list[str]:
    return [
        f"{role}-{index}"
        for role in roles or roles_by_rank(spec)
        for index in range(spec.roles[role].replicas)
    ]


def awaited_replicas(spec: RunSpec) -> list[str]:
    """The replicas that must all exit 0 for the run to complete."""
    roles = [role for role in roles_by_rank(spec) if not is_auxiliary(spec, role)]
    # Workers under a TensorFlow chief may serve for ever, by design.
    if spec.framework == RunSpec.TENSORFLOW and roles[0] in LEADER_ROLES:
        roles = roles[:1]
    return replica_names(spec, roles)


def parse_resources(resources: Mapping[str, str]) -> dict[str, Decimal]:
    return {
        GPU if name == "gpu" else name: parse_quantity(text) for name, text in resources.items()
    }


def role_resources(spec: RunSpec, role: str) -> dict[str, Decimal]:
    """What one replica of the role needs. Zero amounts are left out."""
    merged = parse_resources(spec.resources) | parse_resources(spec.roles[role].resources)
    return {name: amount for name, amount in merged.items() if amount}


def plan_replicas(spec: RunSpec, user_configs: Mapping[str, str]) -> list[ReplicaPlan]:
    """Every replica, by rank."""
    plans: list[ReplicaPlan] = []
    for name in roles_by_rank(spec):
        role = spec.roles[name]
        command = tuple(
            _PLACEHOLDER.sub(lambda match: user_configs.get(match[1], match[0]), word)
            for word in role.command or spec.command
        )
        image = role.image or spec.image
        env = {**spec.env, **role.env}
        resources = role_resources(spec, name)
        for index in range(role.replicas):
            plans.append(
                ReplicaPlan(
                    name,
                    index,
                    len(plans),
                    image,
                    command,
                    env,
                    resources,
                    role.processes_per_replica,
                )
            )
    return plans


def stop_grace_seconds(spec: RunSpec) -> float:
    if spec.HasField("stop_grace"):
        return spec.stop_grace.ToNanoseconds() / 1e9
    return _DEFAULT_STOP_GRACE_SECONDS
