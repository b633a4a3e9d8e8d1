"""The data dir: its lock, its credentials and the announcement that clients read."""

import contextlib
import fcntl
import json
import os
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from mlrun_client import home
from mlrun_service.settings import CannotStart

# Clients take the lock for an instant, to see whether a service holds it.
_LOCK_PATIENCE_SECONDS = 1.0


class DataDir:
    def __init__(self, path: Path) -> None:
        self.path = path

    def admin_token(self) -> str:
        file = self.path / home.TOKEN_FILE
        token = _read_or_create(file, lambda: f"mlrun_{secrets.token_urlsafe(32)}\n".encode())
        if not token.strip():
            raise CannotStart(f"{file} is empty. Delete it, and a new token is made.")
        return token.decode("utf-8-sig").strip()

    def secret_key(self) -> bytes:
        return _read_or_create(self.path / "secret.key", lambda: secrets.token_bytes(32))

    def announce(self, address: str) -> None:
        announcement = json.dumps({"pid": os.getpid(), "address": address})
        _write_privately(self.path / home.SERVER_FILE, announcement.encode())


@contextlib.contextmanager
def own_data_dir(path: Path) -> Iterator[DataDir]:
    try:
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o700)
        lock = (path / home.LOCK_FILE).open("a")
    except OSError as error:
        raise CannotStart(f"--data-dir: cannot use {path}: {error.strerror}.") from None
    with lock:
        deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise CannotStart(
                        f"Another mlrun-service is using the data dir {path}."
                        " Stop it (mlrunctl server stop), or choose another --data-dir."
                    ) from None
                time.sleep(0.02)
        announcement = path / home.SERVER_FILE
        announcement.unlink(missing_ok=True)
        try:
            yield DataDir(path)
        finally:
            announcement.unlink(missing_ok=True)


def _read_or_create(file: Path, make: Callable[[], bytes]) -> bytes:
    if not file.exists():
        _write_privately(file, make())
    return file.read_bytes()


def _write_privately(file: Path, content: bytes) -> None:
    """All of it or none, even across a power loss."""
    draft = file.with_suffix(".new")
    with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)
    directory = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
