"""Runs attempts as processes on the service's machine."""

from mlrun_service.backends.local.backend import LocalBackend

__all__ = ["LocalBackend"]
