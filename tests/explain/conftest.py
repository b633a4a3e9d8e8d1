from tests.client.conftest import client, ctl, own_settings

__all__ = ["client", "ctl", "own_settings"]
