"""Prepares an attempt's directory and starts its supervisor. These calls block."""

import contextlib
import fcntl
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

from mlrun_service.backends.base import LaunchRejected
from mlrun_service.backends.local.reservations import Reservation
from mlrun_service.backends.local.supervisor import protocol
from mlrun_service.backends.local.supervisor.journal import create_journal, read_journal

RESERVATION = "reservation.json"
SUPERVISOR_LOG = "supervisor.log"

_SUPERVISOR = Path(protocol.__file__).with_name("__main__.py")
# Some builds of Python cannot start without these.
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def start_once(
    directory: Path, job: protocol.Job, reservation: Reservation, snapshot: Path | None
) -> None:
    """Start a supervisor in `directory`, unless one runs there or ever claimed it.

    The directory's lock passes from here to the supervisor without ever being free.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:

        def descriptor(path: Path, flags: int) -> int:
            opened = os.open(path, flags | os.O_NONBLOCK)
            stack.callback(os.close, opened)
            return opened

        lock = descriptor(directory, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        if read_journal(str(directory / protocol.JOURNAL))[0]:
            return
        try:
            _prepare(directory, job, reservation)
            if snapshot:
                _unpack(snapshot, Path(job["working_dir"]))
        except (OSError, LaunchRejected):
            remove(directory)
            raise
        # A FIFO cannot be opened for writing until it has a reader.
        descriptor(directory / protocol.DOORBELL, os.O_RDONLY)
        subprocess.run(
            [sys.executable, "-I", "-S", "-X", "utf8", _SUPERVISOR, directory],
            input=json.dumps(job).encode(),
            stdout=descriptor(directory / protocol.DOORBELL, os.O_WRONLY),
            stderr=stack.enter_context((directory / SUPERVISOR_LOG).open("wb")),
            pass_fds=[lock],
            env={name: os.environ[name] for name in _LOADER_VARIABLES if name in os.environ},
            cwd="/",
            start_new_session=True,
        )


def _prepare(directory: Path, job: protocol.Job, reservation: Reservation) -> None:
    for leftover in directory.iterdir():
        remove(leftover)
    for rank in range(len(job["replicas"])):
        (directory / protocol.OUTPUT / str(rank)).mkdir(parents=True)
    (directory / RESERVATION).write_text(reservation.to_json())
    create_journal(str(directory / protocol.JOURNAL), len(job["replicas"]))
    os.mkfifo(directory / protocol.DOORBELL, 0o600)


def _unpack(snapshot: Path, destination: Path) -> None:
    destination.mkdir(parents=True)
    try:
        with tarfile.open(snapshot, "r:gz") as archive:
            archive.extractall(destination, filter="data")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise LaunchRejected(f"The code snapshot cannot be unpacked: {error}") from None


def remove(path: Path) -> None:
    """Delete a file or a tree if it exists, even directories that a run made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(0o700)
        for child in path.iterdir():
            remove(child)
        path.rmdir()
