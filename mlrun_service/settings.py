"""What the operator chose. `command.py` has the flags and their defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


class CannotStart(Exception):
    """Its text tells the operator what to change."""


@dataclass(frozen=True, repr=False)
class Settings:
    listen: str
    data_dir: Path
    backends: Sequence[str]
    tls_cert: Path | None
    tls_key: Path | None
    tls_ca: Path | None
    behind_tls_proxy: bool
    database: str | None
    advertise: str | None
    admin_token_file: Path | None
    secret_key_file: Path | None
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
    metrics_listen: str | None
    keep_finished: float | None
    keep_deleted: float | None

    def __post_init__(self) -> None:
        if self.database and not self.database.startswith(("postgresql://", "postgres://")):
            raise CannotStart("--database: write it as postgresql://USER@HOST/NAME, or omit it.")
        if self.advertise:
            self._check_replica()

    def _check_replica(self) -> None:
        if "local" in self.backends:
            raise CannotStart(
                "--advertise: replicas cannot use the local backend, whose runs only one machine"
                " can see. Give only --backend kubernetes."
            )
        shared = ("database", "blob_store", "admin_token_file", "secret_key_file")
        if missing := [f"--{name.replace('_', '-')}" for name in shared if not getattr(self, name)]:
            raise CannotStart(f"--advertise: replicas must share these too: {', '.join(missing)}.")
