"""Backs up and restores a data dir that holds SQLite files."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from mlrun_client import home
from mlrun_service.data_dir import KEY_FILE, RESTORED_FILE, flush, lock_data_dir
from mlrun_service.settings import CannotStart
from mlrun_service.store.sqlite_backup import FILES, check_file, snapshot_of

_OBJECTS = "blobs/objects"
# Says where Jobs may be, so that a restored service can find and report them.
_CLUSTER_LEDGER = "kubernetes"
_CREDENTIALS = (KEY_FILE, home.TOKEN_FILE)
_TRIES = 5


def back_up(data_dir: Path, target: Path) -> list[str]:
    """Returns what the operator must save separately."""
    if not all((data_dir / name).exists() for name in FILES):
        raise CannotStart(
            f"--data-dir: {data_dir} has no SQLite database. For PostgreSQL, use pg_dump."
        )
    with _explained("The backup failed, and is not usable"):
        target.mkdir(parents=True, exist_ok=True)
        if any(each.name != "lost+found" for each in target.iterdir()):
            raise CannotStart(f"{target} is not empty. Give a new directory.")
        target.chmod(0o700)
        _copy(data_dir, target, [*_CREDENTIALS, *_files_under(data_dir, _CLUSTER_LEDGER)])
        notes = _copy_databases_and_blobs(data_dir, target)
        _flush(target)
        # Last, so that only a whole backup has it.
        (target / RESTORED_FILE).touch()
        _flush(target / RESTORED_FILE)
    if not (target / KEY_FILE).exists():
        notes.append("The --secret-key-file is not in it, and runs' secrets need that key.")
    return notes


def _copy_databases_and_blobs(data_dir: Path, target: Path) -> list[str]:
    # Most blobs go first, so that the snapshot, which makes the WAL grow, is held briefly.
    _copy(data_dir, target, _files_under(data_dir, _OBJECTS))
    for tries_left in reversed(range(_TRIES)):
        with snapshot_of(data_dir) as snapshot:
            blobs = snapshot.blobs()
            wanted = {f"{_OBJECTS}/{blob.key}" for blob in blobs if not blob.place}
            copied = set(_files_under(target, _OBJECTS))
            # One that has gone was deleted since the snapshot began, and the next will not name it.
            if not (missing := _copy(data_dir, target, wanted - copied)) or not tries_left:
                snapshot.copy_to(target)
                break
    for name in copied - wanted:
        (target / name).unlink()
    places = sorted({blob.place for blob in blobs if blob.place})
    return [
        *(f"The snapshots and artifacts at {place} are not in it." for place in places),
        *(f"{data_dir / name} is missing, so it is not in it." for name in missing),
    ]


def restore_backup(source: Path, data_dir: Path) -> Path | None:
    """Returns where the files that it replaced now are, if there were any."""
    if not (source / RESTORED_FILE).exists() or source == data_dir:
        raise CannotStart(f"{source} is not a whole backup. Make one with: mlrun-service backup")
    for name in FILES:
        with _explained(f"{source / name} cannot be restored, and nothing was changed"):
            check_file(source / name)
    with lock_data_dir(data_dir), _explained("The restore failed. Run it again"):
        in_the_way = [f"{name}{suffix}" for name in FILES for suffix in ("", "-wal", "-shm")]
        credentials = [name for name in _CREDENTIALS if (source / name).exists()]
        names = [*_files_under(source, _OBJECTS), *_files_under(source, _CLUSTER_LEDGER)]
        _copy(source, data_dir, [name for name in names if not (data_dir / name).exists()])
        with tempfile.TemporaryDirectory(dir=data_dir) as scratch:
            _copy(source, Path(scratch), [*FILES, *credentials])
            _flush(Path(scratch))
            (data_dir / RESTORED_FILE).touch()
            aside = _set_aside(data_dir, [*in_the_way, *credentials])
            for name in (*credentials, *FILES):
                Path(scratch, name).replace(data_dir / name)
        _flush(data_dir / "blobs")
        _flush(data_dir / RESTORED_FILE)
        return aside


def _set_aside(data_dir: Path, names: list[str]) -> Path | None:
    if not (present := [name for name in names if (data_dir / name).exists()]):
        return None
    aside = Path(tempfile.mkdtemp(prefix="replaced-", dir=data_dir))
    for name in present:
        (data_dir / name).replace(aside / name)
    return aside


def _files_under(root: Path, folder: str) -> list[str]:
    walk = os.walk(root / folder)
    return [str(Path(at, name).relative_to(root)) for at, _, names in walk for name in names]


def _copy(source: Path, target: Path, names: Iterable[str]) -> list[str]:
    """Returns the names that were not there. A file that is cut short never has its name."""
    missing = []
    draft = target / "copying"
    for name in names:
        try:
            shutil.copy(source / name, draft)
        except FileNotFoundError:
            missing.append(name)
        else:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target / name)
    return missing


def _flush(path: Path) -> None:
    """The path, all that is under it, and its entry in its parent."""
    for each in (*path.rglob("*"), path, path.parent):
        with contextlib.suppress(FileNotFoundError):
            flush(each)


@contextlib.contextmanager
def _explained(outcome: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise CannotStart(f"{outcome}: {error}") from None
