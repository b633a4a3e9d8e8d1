"""Waiting on conditions, with deadlines."""

import time


def wait_for(condition, what="the condition", timeout=60.0):
    """Return the first true result of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result
