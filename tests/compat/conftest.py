from tests.client.conftest import client, ctl, own_settings, relay
from tests.contract.conftest import backend, harness

__all__ = ["backend", "client", "ctl", "harness", "own_settings", "relay"]
