"""Runs other people's programs where they can reach only loopback, with dummy credentials."""

import os
import socket
import subprocess
import sys

from tests.support.service import clean_environment

ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"

_INSIDE = "TEST_LOOPBACK_ONLY"
_CLOUD_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_")


def run_isolated(command, **options):
    """`subprocess.run` in a new network namespace. Servers must be started inside it too."""
    env = {
        name: value
        for name, value in clean_environment().items()
        if not name.startswith(_CLOUD_PREFIXES) and not name.lower().endswith("_proxy")
    }
    env |= {
        _INSIDE: "1",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "DO_NOT_TRACK": "1",
    }
    enter = ["unshare", "--net"] + (["--map-root-user"] if os.geteuid() else [])
    with_loopback = ["sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "-"]
    return subprocess.run([*enter, *with_loopback, *command], env=env, **options)


def isolated(test):
    """Run a test and its fixtures in a pytest of their own, through `run_isolated`.

    Put it below the test's marks. The test cannot be parametrized.
    """
    if os.environ.get(_INSIDE):
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        return test

    def from_outside(request):
        done = run_isolated(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", request.node.nodeid],
            cwd=request.config.rootpath,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "1 passed" in done.stdout, done.stdout

    from_outside.__doc__ = test.__doc__
    return from_outside
