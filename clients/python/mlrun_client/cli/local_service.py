"""Starts and stops the background service of a home."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from mlrun_client import errors
from mlrun_client.cli.output import say
from mlrun_client.endpoint import Address, Owner, find_owner, is_locked
from mlrun_client.home import DEFAULT_ADDRESS

LOG_FILE = "service.log"

_START_LOCK_FILE = "start.lock"
_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.02


def start_unless_another_is_meant(home: Path) -> None:
    """A token and a listener at the default address mean a service with another data dir."""
    if not (os.environ.get("MLRUN_TOKEN") and _is_taken(Address.parse(DEFAULT_ADDRESS))):
        start(home)


def start(home: Path) -> Owner:
    """Return the home's service, after starting it if there is none."""
    home = home.absolute()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (home / _START_LOCK_FILE).open("ab") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if owner := _await_owner(home):
            return owner
        log = home / LOG_FILE
        log.touch(mode=0o600)
        logged_before = log.stat().st_size
        owner = _await_owner(home, _spawn(home, log))
    if not owner:
        last_words = log.read_bytes()[logged_before:][-2000:].decode(errors="replace").strip()
        raise errors.Unavailable(f"The local service did not start. {log} says:\n{last_words}")
    say(
        f"Started the local service at {owner.address} (pid {owner.pid}, data in {home})."
        " Stop it with `mlrunctl server stop`."
    )
    return owner


def stop(home: Path) -> Owner | None:
    """Return the service that was stopped, if there was one."""
    owner = _await_owner(home)
    if not owner:
        return None
    with contextlib.suppress(ProcessLookupError):
        os.kill(owner.pid, signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while is_locked(home) and find_owner(home) in (owner, None):
        if time.monotonic() > deadline:
            raise errors.DeadlineExceeded(f"The service (pid {owner.pid}) is still stopping.")
        time.sleep(_POLL_SECONDS)
    return owner


def _spawn(home: Path, log: Path) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-m", "mlrun_service", "--data-dir", str(home)]
    if not os.environ.get("MLRUN_BACKEND"):
        command += ["--backend", "local", "--backend", "kubernetes"]
    if not os.environ.get("MLRUN_LISTEN"):
        usual = Address.parse(DEFAULT_ADDRESS)
        command += ["--listen", f"{usual.host}:{0 if _is_taken(usual) else usual.port}"]
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            cwd=home,
            env={name: value for name, value in os.environ.items() if name != "MLRUN_TOKEN"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def _await_owner(home: Path, starting: "subprocess.Popen[bytes] | None" = None) -> Owner | None:
    """Wait out a service that is starting or stopping."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (owner := find_owner(home)):
        if not (is_locked(home) or (starting and starting.poll() is None)):
            return None
        if time.monotonic() > deadline:
            raise errors.Unavailable(f"The local service is stuck. See {home / LOG_FILE}.")
        time.sleep(_POLL_SECONDS)
    return owner


def _is_taken(address: Address) -> bool:
    try:
        socket.create_server((address.host, address.port)).close()
    except OSError:
        return True
    return False
