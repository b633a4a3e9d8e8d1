"""Submarine's experiment spec. In dicts and files the same fields are written in camelCase."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(kw_only=True)
class Model:
    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(kw_only=True)
class ExperimentMeta(Model):
    name: str | None = None
    namespace: str | None = None
    framework: str | None = None
    cmd: str | None = None
    env_vars: dict[str, str] | None = None
    tags: list[str] | None = None
    experiment_id: str | None = None


@dataclass(kw_only=True)
class KernelSpec(Model):
    name: str | None = None
    channels: list[str] | None = None
    conda_dependencies: list[str] | None = None
    pip_dependencies: list[str] | None = None


@dataclass(kw_only=True)
class EnvironmentSpec(Model):
    """An image, or the name that the operator gave to one."""

    name: str | None = None
    docker_image: str | None = None
    kernel_spec: KernelSpec | None = None
    description: str | None = None
    image: str | None = None


@dataclass(kw_only=True)
class ExperimentTaskSpec(Model):
    """One role. Its `image`, `cmd` and `env_vars` replace the experiment's."""

    replicas: int | None = None
    resources: str | None = None
    name: str | None = None
    image: str | None = None
    cmd: str | None = None
    env_vars: dict[str, str] | None = None
    resource_map: dict[str, str] | None = None
    cpu: str | None = None
    memory: str | None = None
    gpu: str | None = None


@dataclass(kw_only=True)
class GitCodeSpec(Model):
    url: str | None = None
    branch: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    trust_certs: bool | None = None


@dataclass(kw_only=True)
class CodeSpec(Model):
    """Submarine took `url` up to 0.7, and `git` from 0.8."""

    sync_mode: str | None = None
    url: str | None = None
    git: GitCodeSpec | None = None


@dataclass(kw_only=True)
class ExperimentSpec(Model):
    meta: ExperimentMeta | None = None
    environment: EnvironmentSpec | None = None
    spec: dict[str, ExperimentTaskSpec] | None = None
    code: CodeSpec | None = None
    experiment_handler_spec: dict[str, str] | None = None
