"""The operator's defaults, limits and allowances."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from mlrun_api.v1.spec_pb2 import KubernetesOptions, RunSpec
from mlrun_service.runs.errors import suggest
from mlrun_service.runs.replicas import parse_resources

# It must be linked statically, since it also runs inside the trainer's image.
_HELPER_IMAGE = "busybox:1.37.0-musl"
# A container that does not ask for these may use all that the node has.
_UNBOUNDED = ("cpu", "memory", "ephemeral-storage")


@dataclass(frozen=True)
class Policy:
    helper_image: str = _HELPER_IMAGE
    output_hold_seconds: int = 24 * 3600
    run_as_user: int | None = None
    default_options: KubernetesOptions = field(default_factory=KubernetesOptions)
    default_resources: Mapping[str, Decimal] = field(default_factory=dict)
    max_replicas: int | None = None
    max_resources: Mapping[str, Decimal] = field(default_factory=dict)
    projects: Mapping[str, Sequence[str]] = field(default_factory=dict)  # to their namespaces
    privileged: bool = False
    host_paths: Sequence[str] = ()
    # These three hold shell-style patterns.
    service_accounts: Sequence[str] = ()
    secrets: Sequence[str] = ("*",)
    priority_classes: Sequence[str] = ("*",)

    def options(self, spec: RunSpec) -> KubernetesOptions:
        """The spec's options over the defaults. Lists add up, and maps merge."""
        options = KubernetesOptions()
        options.CopyFrom(self.default_options)
        options.MergeFrom(spec.kubernetes)
        return options

    def resources(self, asked: Mapping[str, Decimal]) -> dict[str, Decimal]:
        bounds = {name: most for name, most in self.max_resources.items() if name in _UNBOUNDED}
        merged = {**bounds, **self.default_resources, **asked}
        return {name: amount for name, amount in merged.items() if amount}


def load_policy(file: Path | None) -> Policy:
    """Raises ValueError for a file that is not a policy."""
    settings = _read(file) if file else {}
    if image := os.environ.get("MLRUN_HELPER_IMAGE"):
        settings["helper_image"] = image
    return Policy(**settings)


def check_namespace(where: str, name: str) -> None:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise ValueError(f"{where}: {name!r} is no namespace. Use a-z, 0-9 and '-'.")


def _read(file: Path) -> dict[str, Any]:
    import yaml

    try:
        # Every scalar stays text, so that a label such as `1.10` or `no` is kept as written.
        return _settings(yaml.load(file.read_bytes(), yaml.BaseLoader))
    except OSError as error:
        raise ValueError(f"Cannot read the Kubernetes policy {file}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ValueError(f"The Kubernetes policy {file} is not valid. {error}") from None


def _settings(document: object) -> dict[str, Any]:
    scalars = {"helper_image": _text, "output_hold_seconds": _count, "run_as_user": _count}
    lists = ("host_paths", "service_accounts", "secrets", "priority_classes")
    option_names = set(KubernetesOptions.DESCRIPTOR.fields_by_name) - {"namespace"}
    top = _mapping("the top level", document, [*scalars, "projects", "defaults", "limits", "allow"])
    defaults = _mapping("defaults", top.get("defaults"), ["resources", *option_names])
    limits = _mapping("limits", top.get("limits"), ["replicas", "resources"])
    allow = _mapping("allow", top.get("allow"), ["privileged", *lists])

    settings: dict[str, Any] = {
        **{name: read(name, top[name]) for name, read in scalars.items() if name in top},
        **{name: _texts(f"allow.{name}", allow[name]) for name in lists if name in allow},
        "default_resources": _resources("defaults.resources", defaults.pop("resources", None)),
        "projects": _projects(top.get("projects")),
        "default_options": _options(defaults),
        "max_resources": _resources("limits.resources", limits.get("resources")),
        "privileged": _flag("allow.privileged", allow.get("privileged", "false")),
    }
    if "replicas" in limits:
        settings["max_replicas"] = _count("limits.replicas", limits["replicas"])
    for path in settings.get("host_paths", ()):
        if not path.startswith("/"):
            raise ValueError(f"allow.host_paths: {path!r} is not an absolute path.")
    for name, amount in settings["default_resources"].items():
        if amount > settings["max_resources"].get(name, amount):
            raise ValueError(f"defaults.resources: {name} is above its limit.")
    return settings


def _mapping(where: str, value: object, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not value:
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"{where}: write it as `key: value` lines.")
    for key in value:
        if keys is not None and key not in keys:
            raise ValueError(f"{where}: there is no setting {key!r}. {suggest(key, keys)}")
    return dict(value)


def _text(where: str, value: object) -> str:
    if not (isinstance(value, str) and value):
        raise ValueError(f"{where}: give one value.")
    return value


def _texts(where: str, value: object) -> list[str]:
    if value and not isinstance(value, list):
        raise ValueError(f"{where}: write it as a list, such as [{value}].")
    return [_text(where, each) for each in value] if isinstance(value, list) else []


def _count(where: str, value: object) -> int:
    if not ((text := _text(where, value)).isdecimal() and int(text)):
        raise ValueError(f"{where}: {text!r} is not a whole number above 0.")
    return int(text)


def _flag(where: str, value: object) -> bool:
    if (text := _text(where, value).lower()) not in ("true", "false"):
        raise ValueError(f"{where}: write true or false.")
    return text == "true"


def _resources(where: str, value: object) -> dict[str, Decimal]:
    texts = {name: _text(f"{where}.{name}", each) for name, each in _mapping(where, value).items()}
    try:
        return parse_resources(texts)
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


def _projects(value: object) -> dict[str, list[str]]:
    projects = {}
    for project, listed in _mapping("projects", value).items():
        projects[project] = _texts(f"projects.{project}", listed)
        for namespace in projects[project]:
            check_namespace(f"projects.{project}", namespace)
    return projects


def _options(defaults: dict[str, Any]) -> KubernetesOptions:
    from google.protobuf import json_format

    if "privileged" in defaults:
        defaults["privileged"] = _flag("defaults.privileged", defaults["privileged"])
    for volume in defaults.get("volumes", ()):
        if isinstance(volume, dict) and "read_only" in volume:
            volume["read_only"] = _flag("defaults.volumes.read_only", volume["read_only"])
    try:
        options = json_format.ParseDict(defaults, KubernetesOptions())
    except json_format.ParseError as error:
        raise ValueError(f"defaults: {error}") from None
    if not all(each.mount_path and each.WhichOneof("source") for each in options.volumes):
        raise ValueError("defaults.volumes: each needs a mount_path and a source, such as claim.")
    return options
