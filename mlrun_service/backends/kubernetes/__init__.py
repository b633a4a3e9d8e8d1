"""Runs attempts as Indexed Jobs on any Kubernetes cluster."""

from mlrun_service.backends.kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]
