"""The data dir: its lock, its credentials and the announcement that clients read."""

import contextlib
import fcntl
import hashlib
import json
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from mlrun_client import home
from mlrun_service.settings import CannotStart, Settings

KEY_FILE = "secret.key"
# The databases beside this file came from a backup, and have not served since.
RESTORED_FILE = "restored"

# Clients take the lock for an instant, to see whether a service holds it.
_LOCK_PATIENCE_SECONDS = 1.0
_SHORTEST_CREDENTIAL = 24


class DataDir:
    def __init__(self, settings: Settings) -> None:
        self.path = settings.data_dir
        self._settings = settings

    def admin_token(self) -> str:
        return self._credential(self._settings.admin_token_file, home.TOKEN_FILE)

    def secret_key(self) -> bytes:
        text = self._credential(self._settings.secret_key_file, KEY_FILE)
        return hashlib.sha256(text.encode()).digest()

    def identity(self) -> str:
        """Tells this data dir's service from other replicas, across restarts."""
        return self._credential(None, "identity")

    def _credential(self, given: Path | None, name: str) -> str:
        file = given or self.path / name
        if not file.exists():
            _write_privately(file, f"mlrun_{secrets.token_urlsafe(32)}\n".encode())
        text = file.read_text("utf-8-sig", errors="backslashreplace").strip()
        if len(text) < _SHORTEST_CREDENTIAL:
            raise CannotStart(
                f"{file} is too short. Put {_SHORTEST_CREDENTIAL} or more random characters in it."
            )
        return text

    def announce(self, address: str) -> None:
        announcement = json.dumps({"pid": os.getpid(), "address": address})
        _write_privately(self.path / home.SERVER_FILE, announcement.encode())


@contextlib.contextmanager
def own_data_dir(settings: Settings) -> Iterator[DataDir]:
    with lock_data_dir(settings.data_dir):
        announcement = settings.data_dir / home.SERVER_FILE
        announcement.unlink(missing_ok=True)
        try:
            yield DataDir(settings)
        finally:
            announcement.unlink(missing_ok=True)


@contextlib.contextmanager
def lock_data_dir(path: Path) -> Iterator[None]:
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
        yield


def _write_privately(file: Path, content: bytes) -> None:
    """All of it or none, even across a power loss."""
    draft = file.with_suffix(".new")
    with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)
    flush(file.parent)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
