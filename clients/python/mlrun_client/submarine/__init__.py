"""Apache Submarine's experiment SDK, as a translation to mlrun-service's API."""

from typing import TYPE_CHECKING

from mlrun_client.submarine.models import (
    CodeSpec,
    EnvironmentSpec,
    ExperimentMeta,
    ExperimentSpec,
    ExperimentTaskSpec,
    GitCodeSpec,
    KernelSpec,
)
from mlrun_client.submarine.tracking import log_metric, log_param

if TYPE_CHECKING:
    from mlrun_client.submarine.client import ExperimentClient

__all__ = [
    "CodeSpec",
    "EnvironmentSpec",
    "ExperimentClient",
    "ExperimentMeta",
    "ExperimentSpec",
    "ExperimentTaskSpec",
    "GitCodeSpec",
    "KernelSpec",
    "log_metric",
    "log_param",
]


def __getattr__(name: str) -> object:
    # Loaded on first use: training images log metrics without grpc or protobuf installed.
    if name != "ExperimentClient":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mlrun_client.submarine.client import ExperimentClient

    return ExperimentClient
