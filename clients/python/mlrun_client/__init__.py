"""The Python SDK of mlrun-service: `Client`, `AsyncClient`, and `init()` for tracking."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlrun_client import errors as errors
    from mlrun_client.client import AsyncClient as AsyncClient
    from mlrun_client.client import Client as Client
    from mlrun_client.spec_files import load_run as load_run
    from mlrun_client.tracking import init as init

# Loaded on first use: training images call `init()` without grpc or protobuf installed.
_MODULE_OF = {
    "AsyncClient": "client",
    "Client": "client",
    "init": "tracking",
    "load_run": "spec_files",
}

__all__ = ["AsyncClient", "Client", "errors", "init", "load_run"]


def __getattr__(name: str) -> object:
    if name == "errors":
        return importlib.import_module(f"{__name__}.errors")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
