"""What the operator chose. `command.py` has the flags and their defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


class CannotStart(Exception):
    """Its text tells the operator what to change."""


@dataclass(frozen=True)
class Settings:
    listen: str
    data_dir: Path
    backends: Sequence[str]
    tls_cert: Path | None
    tls_key: Path | None
    behind_tls_proxy: bool
    log_cap: int
    blob_store: str | None
    snapshot_limit: int
    git_timeout: float
    git_service_credentials: bool
    gang_timeout: float
    image_aliases: Sequence[tuple[str, str]]
    kubeconfig: Path | None
    kube_context: str | None
    namespaces: Sequence[str]
    kubernetes_policy: Path | None
