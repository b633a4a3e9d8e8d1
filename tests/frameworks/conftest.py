from tests.contract.conftest import backend, harness

__all__ = ["backend", "harness"]
